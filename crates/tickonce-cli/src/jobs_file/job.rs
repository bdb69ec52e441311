//! One `[jobs.NAME]` table.

use std::time::Duration;

use jiff::Timestamp;
use tickonce::{Job, Misfire, Overlap, Schedule};
use toml::Spanned;
use toml::de::DeString;

use super::fields::Fields;
use super::report::Report;
use super::value::Value;
use super::{lock, schedule};
use crate::command::{self, Program, Spec};

#[rustfmt::skip]
pub(super) const KEYS: [&str; 22] = [
    "cron", "dialect", "timezone", "every", "delay", "at", "once_after", "initial_delay",
    "command", "shell", "env", "cwd", "stdin", "payload",
    "timeout", "grace", "overlap", "misfire", "catch_up_limit", "misfire_after", "carry_on",
    "lock",
];
const OVERLAPS: [(&str, Overlap); 4] = [
    ("skip", Overlap::Skip),
    ("queue", Overlap::Queue),
    ("replace", Overlap::Replace),
    ("allow", Overlap::Allow),
];
const MISFIRES: [(&str, Misfire); 3] = [
    ("run-once", Misfire::RunOnce),
    ("skip", Misfire::Skip),
    ("catch-up", Misfire::CatchUp),
];

/// The result is meaningless once a mistake has been reported.
pub(super) fn read(
    name: &Spanned<DeString<'_>>,
    value: Value<'_>,
    now: Timestamp,
    report: &mut Report,
) -> Option<Job> {
    let (heading, name) = (name.span().start, name.get_ref().as_ref());
    report.about(format!("job {name:?}: "));
    let Ok(table) = value.table() else {
        report.mistake(
            heading,
            "a job is a table with its name in the heading, such as [jobs.backup]",
        );
        return None;
    };
    let is_table = |(_, entry)| Value::new(value.source, entry).table().is_ok();
    if !table.is_empty() && table.iter().all(is_table) {
        let fix = "if its name has a dot, put the name in quotes, as in [jobs.\"db.backup\"]";
        report.mistake(
            heading,
            format_args!("it has no schedule and no command; {fix}"),
        );
        return None;
    }
    let advice = |_: &str| format!("a job's keys are {}", KEYS.join(", "));
    let mut fields = Fields::new(value.source, table, &KEYS, report, advice);

    // Stand-ins for what is wrong let the other keys be checked too.
    let schedule = schedule::read(&mut fields, heading, now);
    let schedule = schedule.unwrap_or_else(|| Schedule::every(Duration::from_secs(1)));
    let named = |name| Job::new(name, schedule.clone()).handler(command::HANDLER);
    let job = valid(named(name)).unwrap_or_else(|cause| {
        fields.report.mistake(heading, cause);
        named("job")
    });

    let mut job = policies(&mut fields, job);
    if let Some(lock) = lock::read(&mut fields, job.name()) {
        job = job.lock(lock);
    }
    if let Some(spec) = spec(&mut fields, heading) {
        job = valid(job.payload(spec))
            .map_err(|cause| {
                let fix = "the command, `env`, `stdin` and `payload` count together, so move the bulk to a file";
                fields.report.mistake(heading, format_args!("{cause}; {fix}"));
            })
            .ok()?;
    }
    Some(job)
}

/// The library's verdict, without the job's name, which the report adds.
fn valid(job: Job) -> Result<Job, String> {
    let Err(error) = job.validate() else {
        return Ok(job);
    };
    let message = error.to_string();
    let cause = message.strip_prefix(&format!("job {:?}: ", job.name()));
    Err(cause.unwrap_or(&message).to_owned())
}

fn policies(fields: &mut Fields<'_, '_>, mut job: Job) -> Job {
    // The library checks each key as it is added, so that its complaint gets the right line.
    let mut set = |key, add: &mut dyn FnMut(Job, Value<'_>) -> Result<Job, String>| {
        if let Some(changed) = fields.get(key, |value| valid(add(job.clone(), value)?)) {
            job = changed;
        }
    };
    let mut misfire = None;
    set("timeout", &mut |job, value| {
        Ok(job.timeout(value.duration()?))
    });
    set("grace", &mut |job, value| Ok(job.grace(value.duration()?)));
    set("overlap", &mut |job, value| {
        Ok(job.overlap(value.choice(&OVERLAPS)?))
    });
    set("misfire", &mut |job, value| {
        Ok(job.misfire(*misfire.insert(value.choice(&MISFIRES)?)))
    });
    set("misfire_after", &mut |job, value| {
        Ok(job.misfire_after(value.duration()?))
    });
    set("catch_up_limit", &mut |job, value| {
        Ok(job.catch_up_limit(value.number()?))
    });
    set(
        "carry_on",
        &mut |job, value| Ok(job.carry_on(value.flag()?)),
    );

    let unreadable = misfire.is_none() && (fields.has("misfire") || fields.is_misspelt("misfire"));
    if misfire != Some(Misfire::CatchUp) && !unreadable {
        fields.refuse(
            "catch_up_limit",
            "it has no effect without misfire = \"catch-up\"; add that, or remove it",
        );
    }
    job
}

fn spec(fields: &mut Fields<'_, '_>, heading: usize) -> Option<Spec> {
    if !fields.has("command") && !fields.is_misspelt("command") {
        fields.report.mistake(
            heading,
            "it has no command; add one, such as command = \"./backup.sh\"",
        );
    }
    let command = fields.get("command", program);
    let shell = fields.get("shell", Value::word);
    if let Some(Program::Arguments(_)) = command {
        fields.refuse("shell", "a command given as an array runs without a shell; remove this, or make the command one string");
    }
    let env = fields.get("env", |env| env.entries(variable));
    let cwd = fields.get("cwd", Value::word);
    let stdin = fields.get("stdin", |stdin| stdin.text().map(str::to_owned));
    let payload = fields.get("payload", Value::json);
    Some(Spec {
        command: command?,
        shell,
        env: env.unwrap_or_default(),
        cwd,
        stdin,
        payload: payload.unwrap_or_default(),
    })
}

fn program(value: Value<'_>) -> Result<Program, String> {
    let Some(mut words) = value.array() else {
        return value.word().map(Program::Shell);
    };
    let program = words
        .next()
        .ok_or("it is empty; the first item is the program")?
        .word();
    let words = std::iter::once(program).chain(words.map(Value::argument));
    words.collect::<Result<_, _>>().map(Program::Arguments)
}

fn variable(name: &str, value: Value<'_>) -> Result<String, String> {
    if name.is_empty() || name.contains(['=', '\0']) {
        Err("a variable's name cannot be empty or hold `=` or NUL; rename it".into())
    } else if command::VARIABLES.contains(&name) {
        Err("tickonce sets this variable for each run; choose another name".into())
    } else {
        value.argument()
    }
}
