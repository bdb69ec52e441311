use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::book::{self, Head};
use super::incidents::{Incident, Told};
use super::{Event, Status};
use crate::limits::PAGE;
use crate::{Client, Documents, Result};

/// An alert that some node has had in the last 30 days, as it stood when it was read.
#[derive(Clone, Debug, Serialize)]
pub struct AlertStatus {
    name: String,
    node: Option<String>,
    looked: Option<Timestamp>,
    sent: Option<Timestamp>,
    failure: Option<SendFailure>,
    open: Vec<Event>,
    unsent: Vec<Event>,
}

impl AlertStatus {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The node that watches for it, or did last.
    pub fn node(&self) -> Option<&str> {
        self.node.as_deref()
    }

    /// When that node last looked, to within a few minutes.
    pub fn looked(&self) -> Option<Timestamp> {
        self.looked
    }

    /// When a notice was last sent.
    pub fn sent(&self) -> Option<Timestamp> {
        self.sent
    }

    /// The latest sends that failed, even if one has succeeded since.
    pub fn failure(&self) -> Option<&SendFailure> {
        self.failure.as_ref()
    }

    /// The troubles that have been told, and have had no all-clear. They carry no runs.
    pub fn open(&self) -> &[Event] {
        &self.open
    }

    /// The troubles that have been seen, and not yet told.
    pub fn unsent(&self) -> &[Event] {
        &self.unsent
    }
}

/// Sends that failed one after another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SendFailure {
    pub(super) time: Timestamp,
    pub(super) count: u64,
    pub(super) node: String,
    pub(super) error: String,
}

impl SendFailure {
    /// When the last one failed.
    pub fn time(&self) -> Timestamp {
        self.time
    }

    /// How many there were.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The node that tried last.
    pub fn node(&self) -> &str {
        &self.node
    }

    /// Why the last one failed.
    pub fn error(&self) -> &str {
        &self.error
    }
}

impl Client {
    /// The alerts of all nodes, by name: up to 1,000.
    pub async fn alerts(&self) -> Result<Vec<AlertStatus>> {
        let heads = Documents::rebuilt(self.store.clone(), book::HEADS);
        let mut alerts = Vec::new();
        for head in heads.list::<Head>("", None, PAGE).await? {
            let (name, head) = (head.key().to_owned(), head.into_value());
            let pages = book::read_pages(&self.store, &name).await?;
            let mut incidents: Vec<Incident> = pages.into_values().flatten().collect();
            incidents.sort_by_key(|incident| incident.sight.key());
            let (mut open, mut unsent) = (Vec::new(), Vec::new());
            for incident in incidents.iter().filter(|it| !it.is_tentative()) {
                match (incident.told, incident.sight.ended) {
                    (Told::Open(_), _) => open.push(Event::of(incident, Status::Open)),
                    (Told::Nothing, None) => unsent.push(Event::of(incident, Status::Open)),
                    (Told::Nothing, Some(_)) => unsent.push(Event::of(incident, Status::Passed)),
                    (Told::Over(_), _) => {}
                }
            }
            alerts.push(AlertStatus {
                name,
                node: head.node,
                looked: head.looked,
                sent: head.sent,
                failure: head.failure,
                open,
                unsent,
            });
        }
        Ok(alerts)
    }
}
