//! A job's `xxl_job`, and the file's `[xxl_job]`.

use std::collections::BTreeMap;
use std::time::Duration;

use tickonce::Job;
use tickonce_core::keys::{self, Entry, Fault, Fields, Report, Value, fold};

use crate::work::variables::expand;
use crate::work::xxl_job::{self as spec, App, EXECUTORS_OF_APP, Route, Settings, Spec, Task};
use crate::work::{choices_of, keys_of};

pub(super) const SETTINGS: [&str; 7] = [
    "token",
    "run_path",
    "expiry",
    "lost_after",
    "kill_wait",
    "last_log_id",
    "apps",
];
pub(super) const APP_KEYS: [&str; 3] = ["token", "run_path", "addresses"];

/// Three of the Java executor's registrations.
const EXPIRY: Duration = Duration::from_secs(90);
/// Time for an executor to try a failed callback again, which it does every 30 s.
const LOST_AFTER: Duration = Duration::from_secs(120);
/// A killed run that goes on looks just like one whose executor has restarted unseen.
const KILL_WAIT: Duration = Duration::from_secs(3600);
const LONGEST_WAIT: Duration = Duration::from_secs(12 * 3600);

pub(super) fn read(job: &mut Fields<'_, '_>) -> Option<Spec> {
    for key in ["payload", "payload_json"] {
        job.refuse(
            key,
            Fault::new(
                "not_for_executors",
                "an executor is given text; move it to `params` in `xxl_job`",
            ),
        );
    }
    for key in ["shards", "every_node"] {
        job.refuse(
            key,
            Fault::new("not_for_executors", "it counts nodes, not executors; give `xxl_job` route = \"sharding-broadcast\" instead"),
        );
    }
    job.refuse(
        "carry_on",
        Fault::new(
            "not_for_executors",
            "a run on an executor carries on by itself; remove it",
        ),
    );
    let known = keys::names(keys_of("xxl_job"));
    let mut fields = job.table("xxl_job", &known, r#"{ app = "shop", handler = "report" }"#)?;
    let missing = match ["app", "handler", "glue", "source"].map(|key| fields.is_meant(key)) {
        [false, ..] => Some("`app`, the name under which its executors register"),
        [_, false, false, false] => Some("`handler`, or else `glue` and `source`"),
        [_, _, true, false] => Some("`source` to go with `glue`"),
        [_, _, false, true] => Some("`glue`, the language of `source`"),
        _ => None,
    };
    if let Some(missing) = missing {
        fields.refuse_table(Fault::new("incomplete", format_args!("it needs {missing}")));
    }
    if fields.has("glue") {
        fields.refuse("handler", "with `glue` the source runs instead; keep one");
    }
    let app = fields.get("app", |value| {
        let app = value.text()?.trim();
        spec::check_app(app).map(|()| app.to_owned())
    });
    let id = fields.get("id", |value| match value.number() {
        Ok(id @ 1..) => Ok(id),
        _ => Err(format!("expected a whole number from 1 to {}", i32::MAX)),
    });
    let text = |value: &Value| value.text().map(str::to_owned);
    let handler = fields.get("handler", |value| Ok(value.word()?.trim().to_owned()));
    let params = fields
        .get("params", text)
        .filter(|params| !params.is_empty());
    let route = fields.get("route", |value| value.choice(&Route::ALL));
    let (glue, source) = (fields.get("glue", glue), fields.get("source", text));
    let xxl_job = Task {
        app: app?,
        id,
        handler,
        params,
        route: route.unwrap_or_default(),
        glue,
        source,
    };
    Some(Spec { xxl_job })
}

fn glue(value: &Value) -> Result<String, String> {
    let glues = choices_of("xxl_job", "glue");
    match fold(value.text()?).strip_prefix("glue_") {
        Some(name) if glues.contains(&name) => Ok(name.to_owned()),
        _ => value.one_of(glues).map(str::to_owned),
    }
}

/// What only the whole file can tell about its jobs.
pub(super) struct Across {
    lacks_settings: bool,
    ids: BTreeMap<(String, i32), String>,
}

impl Across {
    pub(super) fn new(lacks_settings: bool) -> Self {
        Self {
            lacks_settings,
            ids: BTreeMap::new(),
        }
    }

    pub(super) fn check(&mut self, job: &Job, heading: usize, report: &mut Report) {
        if job.handler_name() != Some(spec::HANDLER) {
            return;
        }
        if std::mem::take(&mut self.lacks_settings) {
            report.mistake(heading, "`xxl_job` needs the executors' access token; add an [xxl_job] table with token = \"${XXL_JOB_TOKEN}\"");
        }
        let Ok(Spec { xxl_job: task }) = job.terms.payload.read() else {
            return;
        };
        let id = task.job_id(job.name());
        if let Some(other) = self.ids.insert((task.app, id), job.name().to_owned()) {
            report.mistake(heading, format_args!("executors would take it for job {other:?}, as both have the id {id}; give its `xxl_job` another `id`"));
        }
    }
}

pub(super) fn settings(sections: &mut Fields<'_, '_>) -> Option<Settings> {
    let at = sections.place("xxl_job")?;
    let table = sections.get("xxl_job", |value| value.table().map(|_| value))?;
    let advice = |key: &str| match keys::find(keys_of("xxl_job"), key).is_some() {
        true => "it belongs in a job's `xxl_job`".into(),
        false => format!("the keys of [xxl_job] are {}", SETTINGS.join(", ")),
    };
    let mut fields = Fields::new((at, table), &SETTINGS, sections.report, advice);
    if !fields.is_meant("token") {
        fields.refuse_table(
            "[xxl_job] needs the executors' access token, as in token = \"${XXL_JOB_TOKEN}\"",
        );
    }
    let token = fields.get("token", variable);
    let run_path = fields.get("run_path", path);
    let (expiry, lost_after) = (fields.get("expiry", wait), fields.get("lost_after", wait));
    let kill_wait = fields.get("kill_wait", wait);
    let last_log_id = fields.get("last_log_id", |value| match value.number() {
        Ok(id @ 0..9_000_000_000_000_000_000_i64) => Ok(id),
        _ => Err("expected the highest id in xxl_job_log, such as 12345".into()),
    });
    let mut apps = BTreeMap::new();
    for Entry { name, at, value } in fields.get("apps", Value::table).into_iter().flatten() {
        match spec::check_app(name).and_then(|()| value.table()) {
            Ok(_) => {
                let advice = |_: &str| format!("an app's keys are {}", APP_KEYS.join(", "));
                let mut fields = Fields::new((*at, value), &APP_KEYS, fields.report, advice);
                apps.insert(name.to_string(), app(&mut fields));
            }
            Err(cause) => fields
                .report
                .mistake(*at, format_args!("app {name:?}: {cause}")),
        }
    }
    Some(Settings {
        token: token?,
        run_path: run_path.unwrap_or_else(|| "run".into()),
        expiry: expiry.unwrap_or(EXPIRY),
        lost_after: lost_after.unwrap_or(LOST_AFTER),
        kill_wait: kill_wait.unwrap_or(KILL_WAIT),
        last_log_id: last_log_id.unwrap_or(0),
        apps,
    })
}

fn app(fields: &mut Fields<'_, '_>) -> App {
    let mut addresses = fields.list("addresses", |value| {
        let address = value.text()?.trim();
        spec::check_address(address).map(|()| address.to_owned())
    });
    fields.get("addresses", |value| match value.items().count() {
        0 => Err("it is empty; remove it to use the executors that register".into()),
        1..=EXECUTORS_OF_APP => Ok(()),
        _ => Err(format!(
            "an app may have at most {EXECUTORS_OF_APP} executors"
        )),
    });
    // A broadcast would give an executor that is listed twice two shards.
    let mut seen = std::collections::BTreeSet::new();
    addresses.retain(|address| seen.insert(address.trim_end_matches('/').to_owned()));
    App {
        token: fields.get("token", variable),
        run_path: fields.get("run_path", path),
        addresses,
    }
}

/// No error repeats the value, which may be the token itself.
fn variable(value: &Value) -> Result<String, String> {
    let text = value.text()?.trim();
    match expand(text, |name| Ok(name.to_owned())) {
        Ok(name) if text == format!("${{{name}}}") => Ok(name),
        _ => Err("the token stays out of the file; put it in a variable and name that, as in \"${XXL_JOB_TOKEN}\"".into()),
    }
}

fn path(value: &Value) -> Result<String, String> {
    let path = value.text()?.trim().trim_start_matches('/');
    match !path.is_empty() && path.bytes().all(|c| c.is_ascii_alphanumeric()) {
        true => Ok(path.to_owned()),
        false => Err("write \"/run\", or \"/trigger\" for executors of 3.5 and later".into()),
    }
}

fn wait(value: &Value) -> Result<Duration, String> {
    match value.duration()? {
        wait if (Duration::from_secs(1)..=LONGEST_WAIT).contains(&wait) => Ok(wait),
        _ => Err("it must be between 1s and 12h".into()),
    }
}
