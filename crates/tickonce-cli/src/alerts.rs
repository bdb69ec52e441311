//! `tickonce alerts`, and making the file's alerts on this node.

use std::path::Path;

use futures_util::future::join_all;
use jiff::Timestamp;
use serde_json::json;
use tickonce::alert::{Alert, AlertStatus, Event};
use tickonce_file::alert::Spec;
use tickonce_file::time;

use crate::common::Common;
use crate::failure::Failure;
use crate::{log, source, text};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Send a test notice through each alert of a jobs file, without touching the store
    Test {
        #[command(flatten)]
        jobs: source::Args,
        /// Only this alert
        #[arg(long, value_name = "NAME")]
        alert: Option<String>,
    },
    /// List the nodes' alerts, the troubles that are open, and sends that failed
    ///
    /// An alert for `output` alone is listed once it has tried to send.
    List,
}

/// `link` is for those that have none of their own.
pub(crate) fn build(specs: &[Spec], link: Option<&str>) -> Result<Vec<Alert>, String> {
    specs
        .iter()
        .map(|spec| spec.build(link, tickonce_handlers::variables::read_secret))
        .collect()
}

/// A warning if the alert needs a `sendmail` that this host lacks.
pub(crate) fn doubt(spec: &Spec) -> Option<String> {
    let program = spec.sendmail().filter(|program| !has_sendmail(program))?;
    Some(format!(
        "alert {:?} cannot send, since this host has no {program}; install a mail system, or name an SMTP server with `smtp` (for a crontab, --smtp, and whole addresses in MAILTO)",
        spec.name
    ))
}

/// Looks where the library will.
pub(crate) fn has_sendmail(program: &str) -> bool {
    if program.contains('/') {
        return Path::new(program).is_file();
    }
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut folders = std::env::split_paths(&path).chain(["/usr/sbin".into(), "/usr/lib".into()]);
    folders.any(|folder| folder.join(program).is_file())
}

pub(crate) async fn run(common: &Common, command: Command) -> Result<(), Failure> {
    match command {
        Command::Test { jobs, alert } => test(common, alert.as_deref(), &jobs).await,
        Command::List => list(common).await,
    }
}

async fn test(common: &Common, name: Option<&str>, jobs: &source::Args) -> Result<(), Failure> {
    let mut specs = jobs.load()?.alerts;
    let names: Vec<String> = specs.iter().map(|spec| spec.name.clone()).collect();
    specs.retain(|spec| name.is_none_or(|name| name == spec.name));
    if specs.is_empty() {
        let fault = match name.filter(|_| !names.is_empty()) {
            Some(name) => format!("no alert {name:?}, only {}", names.join(", ")),
            None => "no alert; add a table such as [alerts.ops]".into(),
        };
        let file = jobs.path().display();
        return Err(Failure::bad_input(format_args!("{file} has {fault}")));
    }
    let alerts = build(&specs, None).map_err(Failure::BadInput)?;
    let outcomes = join_all(alerts.iter().map(Alert::test)).await;
    let errors = outcomes
        .into_iter()
        .map(|outcome| Some(outcome.err()?.to_string()));
    let outcomes: Vec<(&str, Option<String>)> =
        alerts.iter().map(Alert::name).zip(errors).collect();
    if common.json {
        let item = |(name, error): &(_, Option<_>)| json!({ "name": name, "sent": error.is_none(), "error": error });
        text::print_json(&outcomes.iter().map(item).collect::<Vec<_>>())?;
    } else {
        let sent = outcomes.iter().filter(|(_, error)| error.is_none());
        text::print_table(sent.map(|(name, _)| [format!("alert {name:?}: sent a test")]))?;
    }
    let mut errors: Vec<String> = outcomes
        .into_iter()
        .filter_map(|(_, error)| error)
        .collect();
    let last = errors.pop();
    for error in errors {
        text::note(&format!("error: {error}"));
    }
    last.map_or(Ok(()), |error| Err(Failure::Failed(error)))
}

async fn list(common: &Common) -> Result<(), Failure> {
    log::start(log::STORE_WARNINGS);
    let alerts = common.client().await?.alerts().await?;
    if common.json {
        return Ok(text::print_json(&alerts)?);
    }
    let header = [
        "ALERT",
        "NODE",
        "LOOKED",
        "OPEN",
        "UNSENT",
        "LAST SENT",
        "SENDING",
    ];
    text::print_table(
        [header.map(String::from)]
            .into_iter()
            .chain(alerts.iter().map(row)),
    )?;

    let mut rows = Vec::new();
    for alert in &alerts {
        for (events, told) in [(alert.open(), "yes"), (alert.unsent(), "not yet")] {
            rows.extend(events.iter().map(|event| trouble_row(alert, event, told)));
        }
    }
    if !rows.is_empty() {
        let header = ["ALERT", "ABOUT", "TROUBLE", "SINCE", "TIMES", "TOLD"].map(String::from);
        let blank = header.clone().map(|_| String::new());
        text::print_table([blank, header].into_iter().chain(rows))?;
    }
    text::note("An alert for `output` alone is listed once it has tried to send.");
    Ok(())
}

fn row(alert: &AlertStatus) -> [String; 7] {
    let show = |time: Option<Timestamp>| time.map_or("-".into(), time::show);
    let sending = alert.failure().map_or("ok".into(), |failure| {
        let is_past = alert.sent() > Some(failure.time());
        format!(
            "{}failed {}, last at {} on {}: {}",
            if is_past { "ok; had " } else { "" },
            text::count(failure.count() as usize, "time"),
            time::show(failure.time()),
            failure.node(),
            failure.error()
        )
    });
    [
        alert.name().into(),
        alert.node().unwrap_or("-").into(),
        show(alert.looked()),
        alert.open().len().to_string(),
        alert.unsent().len().to_string(),
        show(alert.sent()),
        sending,
    ]
}

fn trouble_row(alert: &AlertStatus, event: &Event, told: &str) -> [String; 6] {
    let ended = event.ended().map_or("", |_| " (ended)");
    [
        alert.name().into(),
        event
            .job()
            .or(event.handler())
            .or(event.node())
            .unwrap_or("-")
            .into(),
        format!("{}{ended}", event.kind()),
        time::show(event.since()),
        event.count().to_string(),
        told.into(),
    ]
}
