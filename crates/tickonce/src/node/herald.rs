//! Makes known what this node has stored: to the log, the metrics, the feed and the other nodes.

use tokio::sync::broadcast;

use super::calls::{Calls, Reply};
use super::committer::Sent;
use super::roster::Roster;
use crate::job::task::{self, Stage};
use crate::job::{Entry, Record};
use crate::store::{Announcement, Head};
use crate::{Reason, Run, RunId, RunState};

/// Past this many unsent announcements, polls tell of the rest.
const MOST_UNSENT: usize = 1000;

pub(super) struct Herald {
    feed: broadcast::Sender<Run>,
    unsent: Vec<Announcement>,
    is_sending: bool,
}

impl Herald {
    pub(super) fn new(feed: broadcast::Sender<Run>) -> Self {
        Self {
            feed,
            unsent: Vec::new(),
            is_sending: false,
        }
    }

    /// `sent` has taken the place of `old` in the store.
    pub(super) fn on_stored(&mut self, sent: &Sent, old: Option<&Record>, roster: &Roster) {
        let (name, record) = (&sent.name, &*sent.change.record);
        for (entry, _) in &sent.change.history {
            let name = entry.former_job.as_ref().unwrap_or(name);
            log(name, entry);
            let was_so =
                |old: &Entry| old.sequence == entry.sequence && old.state() == entry.state();
            if old.is_some_and(|old| old.live().iter().any(was_so)) {
                continue;
            }
            #[cfg(feature = "metrics")]
            crate::meter::METER.run(record.terms(), entry);
            if self.feed.receiver_count() > 0 {
                let (job, entry) = (name.clone(), Entry::clone(entry));
                self.feed.send(Run::new(job, entry)).ok();
            }
        }
        if record.parked().is_some() && old.is_none_or(|old| old.parked().is_none()) {
            tracing::warn!(
                job = &**name,
                "unattended: it is due, and no live node can run it"
            );
        }
        if let Some(head) = sent.head
            && self.unsent.len() < MOST_UNSENT
            && concerns_others(record, old, roster)
            && !self.repeats(name, &head)
        {
            self.unsent.push(Announcement::Job(name.clone(), head));
        }
    }

    /// Word of one task that waits has the others read its handler's whole line.
    fn repeats(&self, name: &str, head: &Head) -> bool {
        let waits = |name: &str, head: &Head| task::is_task(name) && head.wake.is_none();
        waits(name, head)
            && matches!(self.unsent.last(), Some(Announcement::Job(last, its)) if waits(last, its) && task::label(last) == task::label(name))
    }

    pub(super) fn send(&mut self, calls: &mut Calls) {
        if !self.unsent.is_empty() && !std::mem::replace(&mut self.is_sending, true) {
            let unsent = std::mem::take(&mut self.unsent);
            calls.spawn(|store| async move {
                store.announce(&unsent).await;
                Reply::Announcements
            });
        }
    }

    pub(super) fn on_sent(&mut self) {
        self.is_sending = false;
    }
}

/// Whether another node has something to do about the change. An ordinary firing is nobody else's business.
fn concerns_others(record: &Record, old: Option<&Record>, roster: &Roster) -> bool {
    let stops_theirs = || {
        record
            .running()
            .any(|run| run.stop().is_some() && run.session() != roster.me())
    };
    let has_work_for_them = || {
        if let Some(position) = record.position() {
            return matches!(position.stage, Stage::Waiting | Stage::Grouped(_));
        }
        record.live().iter().any(Entry::is_pending)
            && (record.terms().fans_out() || !roster.owns(record))
    };
    let has_succeeded = old.is_some_and(|old| old.successes() != record.successes());
    !roster.peers().is_empty()
        && (stops_theirs()
            || has_work_for_them()
            || (has_succeeded && roster.peers().follow(&record.terms().name)))
}

fn log(name: &str, run: &Entry) {
    let (job, task) = (task::label(name), task::split(name).map(|(_, key)| key));
    let (due, state) = (run.due, run.state());
    let id = || RunId::new(name, run.sequence);
    let reason = run.reason();
    let words = || reason.as_ref().map(Reason::to_string).unwrap_or_default();
    match state {
        RunState::Pending | RunState::Running => {}
        RunState::Succeeded => tracing::info!(job, task, %due, run = %id(), "{state}"),
        RunState::Skipped if reason == Some(Reason::TakenElsewhere) => {
            tracing::debug!(job, %due, reason = words())
        }
        RunState::Skipped => {
            let firings = run.span().map_or(1, |span| span.0);
            tracing::warn!(job, task, %due, firings, reason = words(), "{state}");
        }
        _ => tracing::warn!(job, task, %due, run = %id(), reason = words(), "{state}"),
    }
}
