//! One row of xxl_job_info, as a job's keys.

use serde_json::json;
use tickonce::Timestamp;
use tickonce_file::work::xxl_job::Route;
use tickonce_file::{Keys, time};

use super::apps::Apps;
use super::{Import, Row, table, word};

/// How often the admin looks for failures to retry.
const BACKOFF: &str = "10s";
/// What only a schedule has.
const SCHEDULE: [&str; 8] = [
    "cron", "dialect", "timezone", "every", "delay", "start", "misfire", "paused",
];

pub(super) struct Draft<'a> {
    pub(super) row: &'a Row,
    pub(super) id: i64,
    pub(super) name: String,
    pub(super) keys: Keys,
    comments: Vec<String>,
    /// Why it is left out.
    pub(super) fault: Option<String>,
}

impl<'a> Draft<'a> {
    pub(super) fn new(import: &mut Import, row: &'a Row, apps: &Apps, zone: &str) -> Self {
        let id = row.number("id").unwrap_or_default();
        let about = word(row, "job_desc")
            .or(word(row, "name"))
            .unwrap_or_default();
        let telling = [about, word(row, "executor_handler").unwrap_or_default()];
        let telling = telling
            .into_iter()
            .find(|text| text.contains(char::is_alphanumeric));
        let author = word(row, "author").map(|author| format!(" (author: {author})"));
        let mut draft = Self {
            row,
            id,
            name: import.name(telling.unwrap_or(&format!("job-{id}"))),
            keys: Keys::new(),
            comments: vec![format!(
                "xxl_job_info id {id}: {about}{}",
                author.unwrap_or_default()
            )],
            fault: None,
        };
        draft.schedule(import, zone);
        draft.work(import, apps);
        draft.policies(import);
        draft
    }

    pub(super) fn place(&self) -> String {
        format!("xxl_job_info id {}", self.id)
    }

    /// Says whether it is in the file as a job.
    pub(super) fn write(&self, import: &mut Import) -> bool {
        let Self {
            name,
            keys,
            comments,
            ..
        } = self;
        let Some(fault) = &self.fault else {
            return import.job(self.place(), name, keys, comments);
        };
        import.leave_out(self.place(), fault, name, keys, comments);
        false
    }

    pub(super) fn follow(&mut self, import: &mut Import, parents: Vec<String>) {
        // A stopped job still runs as a child there, and a paused one would not here.
        if self.keys.contains_key("paused") {
            let conf = word(self.row, "schedule_conf").unwrap_or_default();
            let note = format!(
                "it is stopped but runs as a child, so its own schedule, {conf:?}, is left out"
            );
            import.warn(self.place(), &note);
            self.comments.push(format!("Warning: {note}"));
            self.keys.retain(|key, _| !SCHEDULE.contains(&key.as_str()));
        }
        self.keys.remove("on_demand");
        self.set(json!({ "any_parent": (parents.len() > 1).then_some(true), "after": parents }));
    }

    fn set(&mut self, keys: serde_json::Value) {
        self.keys.extend(table(keys));
    }

    fn choice(&self, column: &str) -> Option<String> {
        word(self.row, column).map(str::to_ascii_uppercase)
    }

    fn unknown(&self, import: &mut Import, column: &str, instead: &str) {
        let value = word(self.row, column).unwrap_or_default();
        import.warn(
            self.place(),
            format_args!("{column} {value:?} is unknown; {instead} is used"),
        );
    }

    fn schedule(&mut self, import: &mut Import, zone: &str) {
        let conf = word(self.row, "schedule_conf").unwrap_or_default();
        let period = (conf.parse::<u32>()).map_or(conf.to_owned(), |seconds| {
            time::duration(u64::from(seconds) * 1000)
        });
        let running = self.row.number("trigger_status") == Some(1);
        match self.choice("schedule_type").as_deref() {
            Some("CRON") => {
                self.set(json!({ "cron": conf, "dialect": "quartz", "timezone": zone }))
            }
            Some("FIX_RATE") => {
                // So that it keeps its rhythm.
                let next = self
                    .row
                    .number("trigger_next_time")
                    .filter(|next| running && *next > 0);
                let start = next.and_then(|next| Timestamp::from_millisecond(next).ok());
                self.set(json!({ "every": period, "start": start }));
            }
            Some("FIX_DELAY") => self.set(json!({ "delay": period })),
            Some("NONE") => return self.set(json!({ "on_demand": true })),
            Some(other) => return self.fault = Some(format!("schedule_type {other:?} is unknown")),
            None => {
                return self.fault = Some(
                    "it has no schedule_type; tables older than xxl-job 2.3 are not read".into(),
                );
            }
        }
        match self.choice("misfire_strategy").as_deref() {
            Some("FIRE_ONCE_NOW") => {}
            Some("DO_NOTHING") | None => self.set(json!({ "misfire": "skip" })),
            Some(_) => {
                self.unknown(import, "misfire_strategy", "DO_NOTHING");
                self.set(json!({ "misfire": "skip" }));
            }
        }
        self.set(json!({ "paused": (!running).then_some(true) }));
    }

    fn work(&mut self, import: &mut Import, apps: &Apps) {
        let row = self.row;
        let group = row.number("job_group").unwrap_or_default();
        let missing = Err(format!("its group, {group}, is not in xxl_job_group"));
        let app = apps.get(&group).unwrap_or(&missing);
        self.fault = self.fault.take().or(app.clone().err());

        let route = self
            .choice("executor_route_strategy")
            .unwrap_or("FIRST".into());
        let is_it = |(name, _): &(&str, _)| name.replace('-', "_").eq_ignore_ascii_case(&route);
        let route = Route::ALL.into_iter().find(is_it).map(|(_, route)| route);
        if route.is_none() {
            self.unknown(import, "executor_route_strategy", "FIRST");
        }
        let glue = self.choice("glue_type").filter(|glue| glue != "BEAN");
        let glue = glue.map(|glue| glue.trim_start_matches("GLUE_").to_ascii_lowercase());
        let task = table(json!({
            "app": app.as_ref().ok(),
            "id": self.id,
            "handler": word(row, "executor_handler").filter(|_| glue.is_none()),
            "params": row.text("executor_param").filter(|params| !params.is_empty()),
            "route": route.filter(|route| *route != Route::First),
            "source": row.text("glue_source").filter(|_| glue.is_some()),
            "glue": glue,
        }));
        self.set(json!({ "xxl_job": task }));
    }

    fn policies(&mut self, import: &mut Import) {
        let overlap = match self.choice("executor_block_strategy").as_deref() {
            Some("DISCARD_LATER") => "skip",
            Some("COVER_EARLY") => "replace",
            Some("SERIAL_EXECUTION") | None => "queue",
            Some(_) => {
                self.unknown(import, "executor_block_strategy", "SERIAL_EXECUTION");
                "queue"
            }
        };
        let count = |column| {
            (self.row.number(column))
                .and_then(|count| u32::try_from(count).ok())
                .filter(|count| *count > 0)
        };
        let timeout =
            count("executor_timeout").map(|seconds| time::duration(u64::from(seconds) * 1000));
        // The admin takes a lost run for a failed one.
        let retry = count("executor_fail_retry_count").map(|retries| {
            json!({ "attempts": u64::from(retries) + 1, "backoff": BACKOFF, "max_backoff": BACKOFF, "lost": true })
        });
        self.set(json!({ "overlap": overlap, "timeout": timeout, "retry": retry }));
    }
}
