//! The messages of xxl-job 2.3 to 3.5. Every spelling is sent, and any is read.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(super) const TOKEN_HEADER: &str = "xxl-job-access-token";
pub(super) const APP_HEADER: &str = "xxl-job-appname";

pub(super) const GOOD: i64 = 200;
pub(super) const BAD: i64 = 500;
pub(super) const TIMED_OUT: i64 = 502;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Trigger<'a> {
    pub(super) job_id: i32,
    pub(super) executor_handler: &'a str,
    pub(super) executor_params: &'a str,
    pub(super) executor_block_strategy: Block,
    /// In seconds; 0 for none. Given one, the Java executor runs the handler on a thread
    /// apart, and calls back on a timeout or a kill whether or not that thread has ended.
    pub(super) executor_timeout: i32,
    pub(super) log_id: i64,
    pub(super) log_date_time: i64,
    pub(super) glue_type: &'a str,
    pub(super) glue_source: &'a str,
    pub(super) glue_updatetime: i64,
    pub(super) broadcast_index: u32,
    pub(super) broadcast_total: u32,
}

/// Never `SERIAL_EXECUTION`. An executor can be asked about a job, or kill it,
/// but not about one run, so runs wait here and it never has two.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(super) enum Block {
    DiscardLater,
    CoverEarly,
}

#[derive(Debug, Deserialize)]
pub(super) struct Reply<T = IgnoredAny> {
    pub(super) code: i64,
    pub(super) msg: Option<String>,
    content: Option<T>,
    /// Since 3.3. Some executors send both.
    data: Option<T>,
}

impl<T> Reply<T> {
    /// Only the words tell it from other refusals, and they differ by version.
    pub(super) fn refuses_token(&self) -> bool {
        let mut words = self.msg.as_deref().unwrap_or_default().to_lowercase();
        words.retain(|c| c.is_ascii_alphabetic());
        let faults = ["wrong", "invalid", "error"];
        self.code != GOOD
            && words.contains("accesstoken")
            && faults.iter().any(|fault| words.contains(fault))
    }

    pub(super) fn payload(self) -> Option<T> {
        self.data.or(self.content).filter(|_| self.code == GOOD)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct LogPage {
    pub(super) to_line_num: i64,
    pub(super) log_content: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Registration {
    pub(super) registry_group: String,
    pub(super) registry_key: String,
    pub(super) registry_value: String,
}

/// How an executor says a run ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Verdict {
    pub(super) code: i64,
    pub(super) message: String,
}

/// The log id and verdict of each entry that has them. An executor sends a
/// refused batch again for ever, so one odd entry must not hold up the others.
pub(super) fn callbacks(body: &[u8]) -> Option<Vec<(i64, Verdict)>> {
    let body: Value = serde_json::from_slice(body).ok()?;
    let entries = body.get("callbackList").unwrap_or(&body).as_array()?;
    let number = |value: &Value| value.as_i64().or_else(|| value.as_str()?.parse().ok());
    let read = |entry: &Value| {
        let old = &entry["executeResult"];
        let (code, message) = match number(&entry["handleCode"]) {
            Some(code) => (code, &entry["handleMsg"]),
            None => (number(&old["code"])?, &old["msg"]),
        };
        // pyxxl passes on whatever the handler returned.
        let message = match message {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        Some((number(&entry["logId"])?, Verdict { code, message }))
    };
    Some(entries.iter().filter_map(read).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn callbacks_of_every_version_read_alike() {
        let verdict = Verdict {
            code: 502,
            message: "7".into(),
        };
        for body in [
            r#"[{"logId":3,"logDateTim":1,"handleCode":502,"handleMsg":"7"}]"#,
            r#"[{"logId":3,"executeResult":{"code":502,"msg":"7"}}]"#,
            r#"{"callbackList":[{"logId":3,"logDateTime":1,"handleCode":502,"handleMsg":"7"}]}"#,
            r#"[null,{"logId":4},{"logId":"3","handleCode":502,"handleMsg":7}]"#,
        ] {
            assert_eq!(
                callbacks(body.as_bytes()),
                Some(vec![(3, verdict.clone())]),
                "{body}"
            );
        }
        assert_eq!(callbacks(br#"{"logId":3}"#), None);
    }

    #[test]
    fn a_refused_token_is_told_from_other_refusals() {
        for (words, expected) in [
            ("The access token is wrong.", true),
            ("invalid request, accessToken or appname invalid.", true),
            ("job handler [renewAccessToken] not found.", false),
            ("job thread is running or has trigger queue.", false),
        ] {
            let reply = serde_json::json!({ "code": BAD, "msg": words });
            let reply: Reply = serde_json::from_value(reply).unwrap();
            assert_eq!(reply.refuses_token(), expected, "{words}");
        }
    }

    #[test]
    fn a_log_is_read_under_either_name_or_both() {
        let page = r#"{"fromLineNum":1,"toLineNum":2,"logContent":"a\nb\n","isEnd":false}"#;
        for names in [&["content"][..], &["data"], &["content", "data"]] {
            let fields = String::from_iter(names.iter().map(|name| format!(r#","{name}":{page}"#)));
            let reply: Reply<LogPage> =
                serde_json::from_str(&format!(r#"{{"code":200{fields}}}"#)).unwrap();
            assert_eq!(reply.payload().unwrap().to_line_num, 2);
        }
    }
}
