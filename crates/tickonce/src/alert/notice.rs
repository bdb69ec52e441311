use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

use super::incidents::{self, Incident};
use super::{Alert, Kind, wording};
use crate::Run;
use crate::job::task;

/// The most events in one notice. The rest are counted.
pub(super) const EVENTS: usize = 50;
/// Room for all that is kept of several runs' output, and far below any mail server's limit.
const TEXT_BYTES: usize = 256 << 10;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// One message: a single event, a digest of several, or a [test](Alert::test), which has none.
///
/// It serializes as the body of a JSON webhook.
#[derive(Clone, Debug)]
pub struct Notice {
    pub(super) alert: String,
    pub(super) node: String,
    pub(super) time: Timestamp,
    pub(super) events: Vec<Event>,
    /// Of all events, those that are left out included.
    pub(super) tally: BTreeMap<(Status, Kind), usize>,
    /// The dashboard's address, up to its routes.
    pub(super) link: Option<String>,
    pub(super) calm: Duration,
}

/// Why an [`Event`] is told now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// It has begun.
    Open,
    /// It was over before it could be told, so no all-clear follows. Output is always this.
    Passed,
    /// It goes on.
    Reminder,
    /// It is over: the all-clear.
    Cleared,
}

/// What a [`Notice`] says of one trouble, or of one run's output.
#[derive(Clone, Debug, Serialize)]
pub struct Event {
    pub(super) job: Option<String>,
    pub(super) handler: Option<String>,
    pub(super) node: Option<String>,
    pub(super) kind: Kind,
    pub(super) status: Status,
    pub(super) since: Timestamp,
    pub(super) ended: Option<Timestamp>,
    pub(super) count: u64,
    pub(super) flapping: bool,
    pub(super) cause: Option<String>,
    pub(super) closed: Option<&'static str>,
    pub(super) run: Option<Run>,
    pub(super) output: Option<String>,
    pub(super) link: Option<String>,
}

/// The dashboard's address, up to its routes.
pub(super) fn link_of(alert: &Alert) -> Option<String> {
    let page = alert.link.as_ref()?.split('#').next().unwrap_or_default();
    let slash = if page.contains('?') { "" } else { "/" };
    Some(format!("{}{slash}#/", page.trim_end_matches('/')))
}

impl Notice {
    pub(super) fn new(alert: &Alert, node: &str, time: Timestamp) -> Self {
        Self {
            alert: alert.name.clone(),
            node: node.into(),
            time,
            events: Vec::new(),
            tally: BTreeMap::new(),
            link: link_of(alert),
            calm: incidents::calm(alert),
        }
    }

    /// Counts the event, and keeps it if there is room.
    pub(super) fn push(&mut self, mut event: Event) {
        *self.tally.entry((event.status, event.kind)).or_default() += 1;
        if self.is_full() {
            return;
        }
        let route = match (&event.run, &event.job) {
            (Some(run), _) if event.kind != Kind::NoSuccess => format!("runs/{}", run.id()),
            (_, Some(job)) => format!("jobs/{}", utf8_percent_encode(job, ESCAPED)),
            (_, None) if event.handler.is_some() => "tasks".into(),
            (_, None) => "nodes".into(),
        };
        event.link = self.link.as_ref().map(|base| format!("{base}{route}"));
        self.events.push(event);
    }

    pub(super) fn is_full(&self) -> bool {
        self.events.len() >= EVENTS
    }

    /// The name of its alert.
    pub fn alert(&self) -> &str {
        &self.alert
    }

    /// One line that sums it up.
    pub fn subject(&self) -> String {
        wording::subject(self)
    }

    /// All of it as plain text, which begins with the subject.
    pub fn text(&self) -> String {
        wording::text(self, TEXT_BYTES, str::to_owned)
    }

    /// Up to 50 events, the most urgent first.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// How many further events there were.
    pub fn more(&self) -> usize {
        self.tally.values().sum::<usize>() - self.events.len()
    }
}

impl Serialize for Notice {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut notice = serializer.serialize_struct("Notice", 7)?;
        notice.serialize_field("alert", &self.alert)?;
        notice.serialize_field("node", &self.node)?;
        notice.serialize_field("time", &self.time)?;
        notice.serialize_field("subject", &self.subject())?;
        notice.serialize_field("text", &self.text())?;
        notice.serialize_field("events", &self.events)?;
        notice.serialize_field("more", &self.more())?;
        notice.end()
    }
}

impl Event {
    pub(super) fn new(kind: Kind, status: Status, since: Timestamp) -> Self {
        Self {
            job: None,
            handler: None,
            node: None,
            kind,
            status,
            since,
            ended: None,
            count: 1,
            flapping: false,
            cause: None,
            closed: None,
            run: None,
            output: None,
            link: None,
        }
    }

    pub(super) fn of(incident: &Incident, status: Status) -> Self {
        let (sight, is_node) = (&incident.sight, incident.sight.kind.is_about_node());
        Self {
            job: (!is_node && !task::is_task(&sight.job)).then(|| sight.job.to_string()),
            handler: task::split(&sight.job).map(|(handler, _)| handler.into()),
            node: is_node.then(|| sight.job.to_string()),
            ended: sight.ended,
            count: sight.count,
            flapping: incident.flapping,
            ..Self::new(sight.kind, status, sight.since)
        }
    }

    /// The job's name; `None` if it is about tasks, a node or the store.
    pub fn job(&self) -> Option<&str> {
        self.job.as_deref()
    }

    /// The handler's name, if it is about that handler's tasks.
    pub fn handler(&self) -> Option<&str> {
        self.handler.as_deref()
    }

    /// The node's name, if it is about a node's [death](Kind::Node), [reload](Kind::NotReloaded) or [jobs](Kind::DeclaredDifferently),
    /// or the [lost writes](Kind::LostWrites) that it found.
    pub fn node(&self) -> Option<&str> {
        self.node.as_deref()
    }

    /// What it is about.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// Why it is told now.
    pub fn status(&self) -> Status {
        self.status
    }

    /// When it began. For [`NoSuccess`](Kind::NoSuccess), the last success or the job's creation.
    pub fn since(&self) -> Timestamp {
        self.since
    }

    /// When it ended.
    pub fn ended(&self) -> Option<Timestamp> {
        self.ended
    }

    /// How many firings, shards or tasks it has hit.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Whether it came back soon after an all-clear.
    pub fn is_flapping(&self) -> bool {
        self.flapping
    }

    /// What went wrong.
    pub fn cause(&self) -> Option<&str> {
        self.cause.as_deref()
    }

    /// Why it is [cleared](Status::Cleared), if not because the job has recovered.
    pub fn closed(&self) -> Option<&str> {
        self.closed
    }

    /// The latest run that it hit.
    pub fn run(&self) -> Option<&Run> {
        self.run.as_ref()
    }

    /// The end of that run's output, without control characters. In a digest, only the first ten have it.
    pub fn output(&self) -> Option<&str> {
        self.output.as_deref()
    }

    /// The run or job in the dashboard, if the alert has a [link](Alert::link).
    pub fn link(&self) -> Option<&str> {
        self.link.as_deref()
    }
}
