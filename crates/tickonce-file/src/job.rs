//! One `[jobs.NAME]` table.

use std::collections::BTreeSet;

use jiff::Timestamp;
use tickonce::Job;
use tickonce_core::keys::{self, Entry, Fault, Fields, Report, Value, set};

use super::links::Defined;
use super::{Needs, environment, http, xxl_job};
use crate::work;
use crate::work::command::{self, Program, Spec};

/// The result is meaningless once a mistake has been reported.
pub(super) fn read(
    Entry { name, at, value }: &Entry,
    defined: &mut Defined<'_>,
    now: Timestamp,
    report: &mut Report,
) -> Option<Job> {
    report.about(format!("job {name:?}: "));
    let known = keys::names(keys::all());
    let Ok(mut entries) = value.table() else {
        let fix = "a job is a table with its name in the heading, such as [jobs.backup]";
        report.mistake(*at, fix);
        return None;
    };
    let is_subtable = |entry: &Entry| entry.value.table().is_ok() && !known.contains(&&*entry.name);
    if entries.clone().next().is_some() && entries.all(is_subtable) {
        let fix = "if its name has a dot, put the name in quotes, as in [jobs.\"db.backup\"]";
        report.mistake(
            *at,
            format_args!("it has no schedule and no command; {fix}"),
        );
        return None;
    }
    let advice = |key: &str| match keys::nested(key) {
        Some(path) => format!("did you mean `{path}`?"),
        None => format!("a job's keys are {}", known.join(", ")),
    };
    let mut fields = Fields::new((*at, value), &known, report, advice);
    let kind = work_kind(&mut fields, defined.needs);
    // Code may give its job a setting that has no effect, and such a job must still be read back.
    fields.lenient = matches!(kind, None | Some("handler"));

    let job = keys::read(name, &mut fields, &|name| defined.calendar(name), now);
    defined.link(&job, &mut fields);
    let (job, keys) = work(&mut fields, job, kind, defined);
    let too_large = |Fault { text: cause, .. }| {
        let together = keys.map(|keys| format!("{keys} and `payload` count together, so "));
        let together = together.unwrap_or_default();
        fields.refuse_table(Fault::new(
            "too_large",
            format_args!("{cause}; {together}move the bulk to a file"),
        ));
    };
    keys::valid(job).map_err(too_large).ok()
}

/// The key that says what the job does. Reports any other such key.
fn work_kind(fields: &mut Fields<'_, '_>, needs: Needs) -> Option<&'static str> {
    let given: Vec<_> = work::keys().filter(|key| fields.has(key)).collect();
    let Some((&kind, others)) = given.split_last() else {
        let needed = needs == Needs::Work || work::command_keys().any(|key| fields.has(key));
        if needed && !work::keys().any(|key| fields.is_meant(key)) {
            fields.refuse_table(Fault::new(
                "no_work",
                "it has no command; add one, such as command = \"./backup.sh\", or else `http`",
            ));
        }
        fields.excuse("command");
        return needed.then_some("command");
    };
    for other in others {
        let cause = Fault::new(
            "two_works",
            format_args!("the job already has `{kind}`; keep one, or make two jobs"),
        );
        fields.refuse(other, cause);
    }
    Some(kind)
}

/// Adds the handler and its payload, and says which other keys the payload holds.
fn work(
    fields: &mut Fields<'_, '_>,
    mut job: Job,
    kind: Option<&str>,
    defined: &Defined<'_>,
) -> (Job, Option<&'static str>) {
    match kind {
        Some("command") => (
            job.handler(command::HANDLER)
                .payload(spec(fields, &defined.secrets)),
            Some("the command, `env`, `stdin`"),
        ),
        Some("http") => (
            job.handler(work::http::HANDLER).payload(http::read(fields)),
            Some("`http`"),
        ),
        Some("xxl_job") => (
            (job.handler(work::xxl_job::HANDLER)).payload(xxl_job::read(fields)),
            None,
        ),
        _ => {
            set(fields, &mut job, "handler", |job, value| {
                let name = value.text()?;
                match work::key_of(name) {
                    _ if defined.partial => Ok(job.handler(name)),
                    Some(key) => Err(format!("this one is built in; use the key `{key}` instead")),
                    None => Err(format!(
                        "the tickonce binary has no handler {name:?}; give the job a `command`, or store it with `tickonce jobs add --file` for the Rust program that has the handler"
                    )),
                }
            });
            let (_, payload) = fields.json("payload").unwrap_or_default();
            (job.payload(payload), None)
        }
    }
}

fn spec(fields: &mut Fields<'_, '_>, secrets: &BTreeSet<String>) -> Option<Spec> {
    let command = fields.get("command", program);
    let shell = fields.get("shell", Value::word);
    if let Some(Program::Arguments(_)) = command {
        fields.refuse("shell", Fault::new("shell_and_array", "a command given as an array runs without a shell; remove this, or make the command one string"));
    }
    let environment = environment::read(fields, secrets);
    let cwd = fields.get("cwd", Value::word);
    fields.warn("cwd", |cwd| {
        let fix = Fault::new(
            "tilde",
            "`~NAME` is not expanded here, only `~` and `~/`; write the whole path",
        );
        let rest = cwd.text().ok()?.strip_prefix('~')?;
        (!rest.is_empty() && !rest.starts_with('/')).then_some(fix)
    });
    fields.warn("command", |command| {
        let words = command.array()?;
        let (start, _) = words.first()?.text().ok()?.split_once(' ')?;
        // With arguments after it, a path with a space in it is likely meant.
        (words.len() == 1 || !start.contains('/')).then_some(
            Fault::new("program_with_space", "the whole first item is taken as the program's name; give each argument an item of its own, or drop the brackets to use the shell"),
        )
    });
    let stdin = fields.get("stdin", |stdin| stdin.text().map(str::to_owned));
    let (_, payload) = fields.json("payload").unwrap_or_default();
    Some(Spec {
        command: command?,
        shell,
        env: environment.env,
        clean_env: environment.clean_env,
        pass_env: environment.pass_env,
        user: fields.get("user", |user| Ok(user.word()?.trim().to_owned())),
        cwd,
        stdin,
        report: fields.get("report", Value::flag).unwrap_or(false),
        payload,
    })
}

fn program(value: &Value) -> Result<Program, String> {
    let Some(mut words) = value.array().map(<[_]>::iter) else {
        return value.word().map(Program::Shell);
    };
    let program = words
        .next()
        .ok_or("it is empty; the first item is the program")?
        .word();
    let words = std::iter::once(program).chain(words.map(Value::argument));
    words.collect::<Result<_, _>>().map(Program::Arguments)
}
