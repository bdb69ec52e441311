use std::fmt;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Url, redirect};
use serde_json::json;
use sha2::{Digest, Sha256};
use tickonce_core::secrets::{SHORTEST_PART, Secrets};

use super::reply::judge;
use super::{Failure, Result, trust};
use crate::alert::{Notice, wording};
use crate::tls::{Trust, root_cause};

const SIGNATURE: &str = "x-tickonce-signature";
/// Slack splits a longer text into several messages.
const SLACK_BYTES: usize = 4000;
/// DingTalk and Feishu take a body of 20,000 bytes, and JSON can double a text.
const ROBOT_BYTES: usize = 9000;
const WECOM_BYTES: usize = 2048;
const REPLY_BYTES: usize = 16 << 10;

/// The shape of a [`Webhook`]'s request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// The [`Notice`] as JSON.
    Json,
    /// A Slack incoming webhook.
    Slack,
    /// A DingTalk custom robot.
    DingTalk,
    /// A Feishu or Lark custom bot.
    Feishu,
    /// A WeCom group robot.
    WeCom,
}

/// Where and how an [`Alert`](crate::alert::Alert) posts. `Debug` shows no secret.
#[derive(Clone, PartialEq)]
#[must_use]
pub struct Webhook {
    url: String,
    format: Option<Format>,
    secret: Option<String>,
    headers: Vec<(String, String)>,
    ca: Option<PathBuf>,
}

struct Request {
    url: Url,
    format: Format,
    headers: HeaderMap,
    body: String,
}

impl Webhook {
    /// Posts to this URL, following no redirect and using no proxy.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            format: None,
            secret: None,
            headers: Vec::new(),
            ca: None,
        }
    }

    /// Default: that of the chat service whose host the URL names, or else JSON.
    pub fn format(mut self, format: Format) -> Self {
        self.format = Some(format);
        self
    }

    /// Signs each request, as DingTalk or Feishu asks. JSON gets the header
    /// `X-Tickonce-Signature: sha256=HEX`, the HMAC-SHA256 of its body.
    pub fn secret(mut self, secret: impl Into<String>) -> Self {
        self.secret = Some(secret.into());
        self
    }

    /// Adds a header to each request.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Trusts the certificates in this PEM file instead of the system's: authorities, or the server's own.
    pub fn ca(mut self, file: impl Into<PathBuf>) -> Self {
        self.ca = Some(file.into());
        self
    }

    pub(super) fn check(&self) -> Result<()> {
        self.blank().map(drop)
    }

    /// A name for the robot that can be stored, since it does not give the URL away.
    pub(super) fn robot(&self) -> Option<String> {
        let Request { url, format, .. } = self.blank().ok()?;
        matches!(format, Format::DingTalk | Format::Feishu | Format::WeCom)
            .then(|| hex::encode(&Sha256::digest(url.as_str())[..8]))
    }

    /// A request with no body yet. No error repeats the URL, which is itself the key to most webhooks.
    fn blank(&self) -> Result<Request> {
        let url = Url::parse(self.url.trim()).ok();
        let url = (url.filter(|url| matches!(url.scheme(), "http" | "https")))
            .ok_or("the webhook's URL must start with https:// or http://, and name a host")?;
        let format = self.format.unwrap_or(match url.host_str() {
            Some("hooks.slack.com") => Format::Slack,
            Some("oapi.dingtalk.com") => Format::DingTalk,
            Some("open.feishu.cn" | "open.larksuite.com") => Format::Feishu,
            Some("qyapi.weixin.qq.com") => Format::WeCom,
            _ => Format::Json,
        });
        if self.secret.is_some() && matches!(format, Format::Slack | Format::WeCom) {
            return Err(format!(
                "{format:?} takes no secret besides its URL; remove it"
            ));
        }
        if self.ca.is_some() && url.scheme() == "http" {
            return Err("a CA needs TLS; write https://".into());
        }
        let json = HeaderValue::from_static("application/json; charset=utf-8");
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, json)]);
        for (name, value) in &self.headers {
            let wrong = || format!("the header {name:?} has a character that HTTP does not allow");
            let mut value = HeaderValue::try_from(value.trim()).map_err(|_| wrong())?;
            value.set_sensitive(true);
            headers.insert(HeaderName::try_from(name).map_err(|_| wrong())?, value);
        }
        Ok(Request {
            url,
            format,
            headers,
            body: String::new(),
        })
    }

    fn request(&self, notice: &Notice, now: Timestamp) -> Result<Request> {
        let (mut request, secret) = (self.blank()?, self.secret.as_deref());
        let robot_text = |limit| wording::text(notice, limit, defuse);
        let mut body = match request.format {
            Format::Json => json!(notice),
            Format::Slack => {
                let escape = |text: &str| {
                    (text.replace('&', "&amp;").replace('<', "&lt;")).replace('>', "&gt;")
                };
                let text = wording::text(notice, SLACK_BYTES, escape);
                json!({ "text": text, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false })
            }
            Format::DingTalk => {
                json!({ "msgtype": "text", "text": { "content": robot_text(ROBOT_BYTES) } })
            }
            Format::Feishu => {
                json!({ "msg_type": "text", "content": { "text": robot_text(ROBOT_BYTES) } })
            }
            Format::WeCom => {
                json!({ "msgtype": "text", "text": { "content": robot_text(WECOM_BYTES) } })
            }
        };
        match (request.format, secret) {
            (Format::Json, Some(secret)) => {
                let signature = format!("sha256={}", hex::encode(hmac(secret, &body.to_string())));
                let signature = HeaderValue::try_from(signature).expect("hex fits a header");
                request.headers.insert(SIGNATURE, signature);
            }
            (Format::DingTalk, Some(secret)) => {
                let time = now.as_millisecond().to_string();
                let sign = BASE64_STANDARD.encode(hmac(secret, &format!("{time}\n{secret}")));
                (request.url.query_pairs_mut()).extend_pairs([("timestamp", time), ("sign", sign)]);
            }
            (Format::Feishu, Some(secret)) => {
                // Unlike DingTalk: seconds, and the text is the key to an empty message.
                let time = now.as_second().to_string();
                body["sign"] =
                    (BASE64_STANDARD.encode(hmac(&format!("{time}\n{secret}"), ""))).into();
                body["timestamp"] = time.into();
            }
            _ => {}
        }
        request.body = body.to_string();
        Ok(request)
    }

    pub(super) async fn send(&self, notice: &Notice) -> Result<(), Failure> {
        let request = self.request(notice, Timestamp::now())?;
        let client = client(match request.url.scheme() {
            "https" => trust(self.ca.clone()).await?,
            _ => Trust::nobody(),
        })?;
        let (format, secrets) = (request.format, self.secrets(&request.url));
        let post = (client.post(request.url).headers(request.headers)).body(request.body);
        let exchange = async {
            let (mut response, mut reply) = (post.send().await.map_err(cause)?, Vec::new());
            while format != Format::Json
                && reply.len() < REPLY_BYTES
                && let Some(chunk) = response.chunk().await.map_err(cause)?
            {
                reply.extend(chunk);
            }
            judge(format, response.status(), &reply)
        };
        let explain = |cause: &str| format!("webhook: {}", secrets.hide(cause));
        (exchange.await).map_err(|it| it.blame.because(explain(&it.cause)))
    }

    fn secrets(&self, url: &Url) -> Secrets {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let path = url.path().split('/').map(decode);
        let query = url.query_pairs().map(|(_, value)| value.into_owned());
        let headers = self.headers.iter().map(|(_, value)| value.clone());
        let parts = path.chain(query).chain(headers);
        let parts = parts.filter(|part| part.len() >= SHORTEST_PART);
        let mut secrets = Secrets::default();
        for secret in parts
            .chain(url.password().map(decode))
            .chain(self.secret.clone())
        {
            secrets.add_with_words(&secret);
        }
        secrets
    }
}

fn client(trust: Trust) -> Result<Client> {
    let builder = Client::builder()
        .tls_backend_preconfigured(trust.for_http(None))
        .no_proxy()
        // It would take the headers, secrets and all, to wherever the server says.
        .redirect(redirect::Policy::none())
        .http1_only()
        .user_agent(concat!("tickonce/", env!("CARGO_PKG_VERSION")));
    builder.build().map_err(cause)
}

fn cause(error: reqwest::Error) -> String {
    root_cause(&error.without_url())
}

/// Feishu and WeCom find tags, mentions and markup even in plain text, and have no
/// escapes. A zero-width space breaks them up, and leaves the text looking the same.
fn defuse(text: &str) -> String {
    let (mut defused, mut chars) = (String::with_capacity(text.len()), text.chars().peekable());
    while let Some(c) = chars.next() {
        defused.push(c);
        match (c, chars.peek()) {
            (_, Some(' ' | '\n') | None) => {}
            ('<' | '@', _) | (']', Some('(')) | ('*', Some('*')) | ('~', Some('~')) => {
                defused.push('\u{200b}');
            }
            _ => {}
        }
    }
    defused
}

fn hmac(key: &str, message: &str) -> Vec<u8> {
    let mac = Hmac::<Sha256>::new_from_slice(key.as_bytes()).expect("HMAC takes any key");
    mac.chain_update(message).finalize().into_bytes().to_vec()
}

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut webhook = f.debug_struct("Webhook");
        webhook
            .field("format", &self.format)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::alert::tests::notices::{failure, notice};

    fn request(webhook: Webhook, notice: &Notice) -> (Request, Value) {
        let now = Timestamp::from_second(1_599_360_473).unwrap();
        let request = webhook.request(notice, now).unwrap();
        let body = serde_json::from_str(&request.body).unwrap();
        (request, body)
    }

    /// The expected values come from Python's `hmac`, by each service's own recipe.
    #[test]
    fn each_service_gets_its_own_signature() {
        let signed = |url: &str| request(Webhook::new(url).secret("secret"), &notice([]));
        let (dingtalk, _) = signed("https://oapi.dingtalk.com/robot/send?access_token=t");
        let query = "access_token=t&timestamp=1599360473000&sign=h%2F3f4uEADBeKkVuXX2NS1pXSEqARbYb1RV0kmXPBfn0%3D";
        assert_eq!(dingtalk.url.query(), Some(query));
        let (_, feishu) = signed("https://open.feishu.cn/open-apis/bot/v2/hook/t");
        assert_eq!(feishu["timestamp"], "1599360473");
        assert_eq!(
            feishu["sign"],
            "q4jswNiMy51J5JuQV566yJat0/lQ/c+22kINzUgKsGU="
        );
        let (plain, _) = signed("https://example.org/");
        let signature = format!("sha256={}", hex::encode(hmac("secret", &plain.body)));
        assert_eq!(plain.headers[SIGNATURE], signature);
    }

    #[test]
    fn users_text_stays_text_and_fits_each_service() {
        let nasty = "<!channel> <at user_id=\"all\"></at> <@all> [a](http://b) **c** \"\\ 日志\n";
        for (format, pointer, limit) in [
            (Format::Slack, "/text", 4000),
            (Format::DingTalk, "/text/content", 20_000),
            (Format::Feishu, "/content/text", 20_000),
            (Format::WeCom, "/text/content", 2048),
        ] {
            for jobs in [1, 3, 1000] {
                let output = nasty.repeat(70) + "the end";
                let event = failure(&nasty.trim().repeat(2), &nasty.repeat(20), &output);
                let webhook = Webhook::new("https://example.org/").format(format);
                let (request, body) = request(webhook, &notice(vec![event; jobs]));
                let text = body.pointer(pointer).unwrap().as_str().unwrap();
                assert!(
                    text.len() <= limit && request.body.len() <= 20_000,
                    "{format:?}"
                );
                for kept in [
                    "the end",
                    "Link: https://jobs.example.org/#/jobs/",
                    "Alert ops",
                ] {
                    assert!(text.contains(kept), "{format:?} {jobs} {text}");
                }
                let markup: &[&str] = match format {
                    Format::Slack => &["<", ">"],
                    _ => &["<at", "<@", "@all", "](", "**"],
                };
                assert!(!markup.iter().any(|it| text.contains(it)), "{text}");
            }
        }
    }

    #[test]
    fn secrets_that_a_server_repeats_are_hidden() {
        let webhook = Webhook::new("https://example.org/hook/Abc123xyz?key=k3y%2Fv4lue99");
        let secrets = webhook.secrets(&webhook.blank().unwrap().url);
        assert_eq!(
            secrets.hide("no /hook/Abc123xyz with k3y/v4lue99 or k3y%2Fv4lue99"),
            "no /hook/[hidden] with [hidden] or [hidden]"
        );
    }
}
