//! A notice in words, cut to fit its channel. Pure.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::notice::EVENTS;
use super::{Event, Kind, Notice, Status};

/// How many events of a digest are told in full.
pub(super) const IN_FULL: usize = 10;
/// How much of the jobs' names a digest's subject holds.
const NAMES_BYTES: usize = 60;
/// Tried in turn until the text fits.
const ROOMS: [Room; 8] = [
    Room::new(IN_FULL, usize::MAX, EVENTS),
    Room::new(IN_FULL, 2000, EVENTS),
    Room::new(5, 1000, 30),
    Room::new(3, 500, 20),
    Room::new(1, 500, 10),
    Room::new(1, 200, 3),
    Room::new(1, 60, 1),
    Room::new(0, 0, 0),
];

#[derive(Clone, Copy)]
struct Room {
    in_full: usize,
    /// For each output and each cause.
    bytes: usize,
    events: usize,
}

impl Room {
    const fn new(in_full: usize, bytes: usize, events: usize) -> Self {
        Self {
            in_full,
            bytes,
            events,
        }
    }
}

pub(super) fn subject(notice: &Notice) -> String {
    let summary = match &notice.events[..] {
        [] => format!("Test of alert {}", notice.alert),
        [event] if notice.more() == 0 => headline(event, &notice.node),
        _ => tally(notice),
    };
    format!("[tickonce] {}", one_line(&summary))
}

/// At most `limit` bytes once it has been through `escape`.
pub(super) fn text(notice: &Notice, limit: usize, escape: impl Fn(&str) -> String) -> String {
    let mut text = String::new();
    for room in ROOMS {
        text = escape(&write(notice, room));
        if text.len() <= limit {
            break;
        }
    }
    text.truncate(text.floor_char_boundary(limit));
    text
}

fn write(notice: &Notice, room: Room) -> String {
    let mut lines = vec![subject(notice), String::new()];
    let total = notice.events.len() + notice.more();
    let shown = &notice.events[..notice.events.len().min(room.events)];
    for (place, event) in shown.iter().enumerate() {
        let headline = one_line(&headline(event, &notice.node));
        if place < room.in_full || (event.output.is_some() && room.events == EVENTS) {
            lines.extend((total > 1).then_some(headline));
            lines.extend(details(notice, event, room.bytes));
            lines.push(String::new());
        } else {
            let cause = (event.cause.as_ref()).map(|cause| format!(": {}", start(cause, 100)));
            lines.push(format!("- {headline}{}", cause.unwrap_or_default()));
        }
    }
    if total == 0 {
        lines.push("Nothing is wrong. Notices of this alert will come this way.".into());
    } else if total > shown.len() {
        lines.push(format!("... and {} more", total - shown.len()));
    }
    if total != 1 {
        lines.extend(notice.link.iter().map(|link| format!("Dashboard: {link}")));
    }
    if lines.last().is_some_and(|line| !line.is_empty()) {
        lines.push(String::new());
    }
    let (alert, node, time) = (&notice.alert, &notice.node, show(notice.time));
    lines.push(one_line(&format!(
        "Alert {alert}, sent by {node} at {time}"
    )));
    lines.join("\n")
}

fn headline(event: &Event, node: &str) -> String {
    let (wrong, right) = match event.kind {
        Kind::Failed => ("failed", "has recovered"),
        Kind::TimedOut => ("timed out", "has recovered"),
        Kind::Lost => ("lost a run", "has recovered"),
        Kind::Stuck => ("is stuck", "is no longer stuck"),
        Kind::Missed => ("missed a firing", "has run since"),
        Kind::Overlapped => ("skipped a firing for an overlap", "has run since"),
        Kind::Unattended => ("is unattended", "is attended again"),
        Kind::NoSuccess => ("has had no success for too long", "has succeeded"),
        Kind::Store => ("cannot use the store", "can use the store again"),
        Kind::Interrupted => ("was interrupted", "has recovered"),
        Kind::Hung => ("seems to hang", "no longer hangs"),
        Kind::Late => ("is due and does not start", "no longer waits"),
        Kind::LockBusy => ("does not get its lock", "no longer waits for its lock"),
        Kind::NoParent => ("has lost a parent", "no longer lacks a parent"),
        Kind::InvalidEdit => ("has an edit that is no longer valid", "has no invalid edit"),
        Kind::Clock => ("waits for the clock", "no longer waits for the clock"),
        Kind::Node => ("has died", "no longer counts as dead"),
        Kind::NotReloaded => ("still runs its old jobs", "no longer runs its old jobs"),
        Kind::LostWrites => (
            "found that the store has lost writes",
            "no longer reports lost writes",
        ),
        Kind::DeclaredDifferently => (
            "declares a job unlike another node",
            "no longer differs from another node",
        ),
        Kind::Output => ("wrote output", ""),
    };
    let node = event.node().unwrap_or(node);
    let of_tasks = event
        .handler()
        .map(|handler| format!("the handler {handler}"));
    let who = (event.job.clone().or(of_tasks)).unwrap_or_else(|| format!("node {node}"));
    match (event.status, event.kind) {
        (Status::Open, _) if event.flapping => format!("Again: {who} {wrong}"),
        (Status::Open, _) | (_, Kind::Output) => format!("{who} {wrong}"),
        (Status::Reminder, _) => format!("Reminder: {who} {wrong}"),
        (Status::Passed, _) => format!("Over by now: {who} {wrong}"),
        (Status::Cleared, _) => match event.closed {
            Some(why) => format!("Closed: {who}: {why}"),
            None => format!("All clear: {who} {right}"),
        },
    }
}

fn tally(notice: &Notice) -> String {
    let mut parts = BTreeMap::new();
    for (&(status, kind), count) in &notice.tally {
        let (rank, label) = match (status, kind) {
            (Status::Reminder, _) => (2, "still open".into()),
            (Status::Cleared, _) => (3, "all clear".into()),
            (_, Kind::Output) => (0, "runs with output".into()),
            (Status::Passed, _) => (1, "over by now".into()),
            (_, Kind::NoSuccess) => (0, "with no success".into()),
            (_, Kind::Node) => (0, "dead".into()),
            (Status::Open, kind) => (0, kind.to_string().replace('_', " ")),
        };
        *parts.entry((rank, label)).or_insert(0) += count;
    }
    let part = |((_, label), count): ((u8, String), usize)| format!("{count} {label}");
    let parts: Vec<String> = parts.into_iter().map(part).collect();
    let mut names: Vec<&str> = Vec::new();
    for job in notice
        .events
        .iter()
        .filter_map(|event| event.job().or(event.handler()).or(event.node()))
    {
        if !names.contains(&job) {
            names.push(job);
        }
    }
    let names = start(&names.join(", "), NAMES_BYTES);
    format!("{}: {names}", parts.join(", "))
}

fn details(notice: &Notice, event: &Event, bytes: usize) -> Vec<String> {
    let mut lines = Vec::new();
    let was = if event.status == Status::Cleared {
        " was"
    } else {
        ""
    };
    lines.extend((event.cause.iter()).map(|cause| format!("Cause{was}: {}", start(cause, bytes))));
    if let Some(run) = &event.run {
        let mut facts = vec![run.state().to_string(), format!("due {}", show(run.due()))];
        if run.attempt() > 1 {
            facts.push(format!("attempt {}", run.attempt()));
        }
        if run.shards() > 1 {
            facts.push(format!("shard {} of {}", run.shard(), run.shards()));
        }
        lines.push(format!("Run{was}: {} ({})", run.id(), facts.join(", ")));
        lines.extend(run.node().map(|node| format!("Node: {node}")));
    }
    if event.kind != Kind::Output {
        let span = event.ended.unwrap_or(notice.time).as_second() - event.since.as_second();
        let mut facts = vec![show(event.since)];
        if span > 0 {
            facts.push(format!("for {:#}", SignedDuration::from_secs(span)));
        }
        if event.count > 1 {
            let noun = if event.handler.is_some() {
                "tasks"
            } else {
                "times"
            };
            facts.push(format!("{} {noun}", event.count));
        }
        lines.push(format!("Since: {}", facts.join(", ")));
        lines.extend(event.ended.map(|ended| format!("Ended: {}", show(ended))));
    }
    if event.flapping && matches!(event.status, Status::Open | Status::Reminder) {
        let calm = SignedDuration::from_secs(notice.calm.as_secs() as i64);
        lines.push(format!(
            "It comes and goes, so the all-clear waits until it has stayed away for {calm:#}."
        ));
    }
    lines.extend(event.link.iter().map(|link| format!("Link: {link}")));
    if let Some(output) = &event.output {
        lines.push(format!("Output{was}:"));
        // Indented, so that no line of it can pass for one of ours.
        lines.extend(end(output, bytes).lines().map(|line| format!("  {line}")));
    }
    lines
}

fn show(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

/// The first `bytes` of `text`, on one line.
pub(super) fn start(text: &str, bytes: usize) -> String {
    let kept = &text[..text.floor_char_boundary(bytes)];
    one_line(kept) + if kept.len() < text.len() { "..." } else { "" }
}

/// The last `bytes` of `text`.
pub(super) fn end(text: &str, bytes: usize) -> String {
    match text.ceil_char_boundary(text.len().saturating_sub(bytes)) {
        0 => text.into(),
        cut => format!("...{}", &text[cut..]),
    }
}

fn one_line(text: &str) -> String {
    plain(text).trim().replace(['\n', '\t'], " ")
}

/// Without colours, control characters, and whatever would reorder the text around it.
pub(super) fn plain(text: &str) -> String {
    let (mut shown, mut chars) = (String::with_capacity(text.len()), text.chars().peekable());
    while let Some(c) = chars.next() {
        match c {
            '\x1b' if chars.next_if_eq(&'[').is_some() => {
                while chars.next_if(|c| (' '..'@').contains(c)).is_some() {}
                chars.next_if(|c| ('@'..='~').contains(c));
            }
            '\r' if chars.peek() == Some(&'\n') => {}
            '\r' | '\n' | '\u{2028}' | '\u{2029}' => shown.push('\n'),
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {}
            _ if c.is_control() && c != '\t' => {}
            _ => shown.push(c),
        }
    }
    shown
}
