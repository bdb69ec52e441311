//! Carries runs between a node and the worker that it stands for, which is in another process.
//!
//! The node decides everything, as for code of its own. A run is only ever handed to the worker in the answer to a
//! wait, and from then on only the worker's word ends it here. Any other way of letting go leaves it, and its locks,
//! for the worker's next node to take over, or else to run out.

mod messages;
mod moved;
mod run;

pub use messages::{Deadline, Ending, Heard, Report, Start, Status, Verdict, Waited};
pub use moved::Ticket;
pub(super) use moved::{MovedRun, find_moved};

use std::collections::{BTreeSet, VecDeque};
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustc_hash::FxHashMap;
use tokio::sync::Notify;

use super::gates::Round;
use super::runner::End;
use crate::host::{Host, Moment};
use crate::job::{Entry, SessionId};
use crate::{RunId, locked};
use run::Relayed;

/// So that no proxy takes the connection for idle.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const LONGEST_SILENCE: Duration = Duration::from_secs(4);
const HEARTBEATS_IN_A_SILENCE: u32 = 4;
/// However soon a run's lock ends.
const SHORTEST_HEARTBEAT: Duration = Duration::from_millis(20);
/// How long a worker may take from one wait to the next, and still be given runs.
const BETWEEN_WAITS: Duration = Duration::from_millis(500);
/// How often jobs that are due look whether it is back.
const LOOK_AGAIN: Duration = Duration::from_millis(100);

/// One of a worker's sessions, as it was opened.
pub(crate) struct WorkerSession {
    /// The same in all of them.
    pub(crate) worker: u64,
    pub(crate) number: u32,
    pub(crate) lease: Duration,
    /// The worker has had no session yet, as far as it knows.
    pub(crate) is_first: bool,
    /// It may replace the stored jobs that have one of these.
    pub(crate) own_handlers: BTreeSet<String>,
    /// Of the runs that it brings along, each with whether it has ended.
    pub(crate) tickets: Vec<(Ticket, bool)>,
}

impl WorkerSession {
    pub(crate) fn id(&self) -> SessionId {
        SessionId::new(
            self.worker.wrapping_add(self.number.into()),
            Some(self.lease),
        )
    }
}

/// How a node stands with its worker.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Contact {
    #[default]
    Working,
    Leaving,
    /// It has left, and the store knows.
    Left,
    Lost,
}

/// One session's side of the protocol.
pub struct Relay {
    pub(crate) session: WorkerSession,
    host: Host,
    state: Mutex<State>,
    for_worker: Notify,
    for_node: Notify,
}

#[derive(Default)]
struct State {
    contact: Contact,
    /// `None` while the session is being opened.
    heard: Option<Moment>,
    /// How many waits are under way, and until when the next is expected.
    waits: usize,
    expected_until: Moment,
    /// A run is here from its offer until the worker has said how it ended. The node has one start of each at a time.
    runs: FxHashMap<RunId, Relayed>,
    /// The starts that the worker is not known to have, each with its number.
    offers: VecDeque<(u64, Start)>,
    offered: u64,
    /// By the key of their job, the tokens of the runs whose outcomes are not known to be stored.
    unstored: FxHashMap<i64, Vec<u64>>,
    /// The next heartbeat's answer has something new.
    has_news: bool,
}

impl State {
    fn is_over(&self) -> bool {
        matches!(self.contact, Contact::Left | Contact::Lost)
    }

    fn is_absent(&self, now: Moment) -> bool {
        self.is_over() || (self.waits == 0 && now >= self.expected_until)
    }

    /// Hands back the runs that no answer has had.
    fn withdraw_offers(&mut self) {
        self.runs.retain(|_, run| !run.is_unsent());
        self.offers
            .retain(|(_, start)| self.runs.contains_key(&start.cx.run_id()));
    }
}

/// Counts a wait for as long as it is under way. One that is dropped shows that the worker has hung up.
struct Waiting<'a> {
    relay: &'a Relay,
    is_answered: bool,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let mut state = locked(&self.relay.state);
        state.waits -= 1;
        state.expected_until = match self.is_answered {
            true => self.relay.host.now() + BETWEEN_WAITS,
            false => Moment::ZERO,
        };
    }
}

impl Relay {
    pub(crate) fn new(session: WorkerSession, host: Host) -> Self {
        Self {
            session,
            host,
            state: Mutex::default(),
            for_worker: Notify::new(),
            for_node: Notify::new(),
        }
    }

    fn longest_silence(&self) -> Duration {
        (self.session.lease / 3).min(LONGEST_SILENCE)
    }

    /// Waits for starts with a number above `after`, or for news. `None` once the session is over.
    pub async fn wait(&self, after: u64) -> Option<Waited> {
        let arrived = self.host.now();
        {
            let mut state = locked(&self.state);
            if state.is_absent(arrived) {
                self.for_node.notify_one();
            }
            state.waits += 1;
            state.offers.retain(|(number, _)| *number > after);
        }
        let mut waiting = Waiting {
            relay: self,
            is_answered: false,
        };
        loop {
            let changed = self.for_worker.notified();
            {
                let (mut state, now) = (locked(&self.state), self.host.now());
                if state.is_over() {
                    // That it has left is news, and no cause to open another session.
                    let left = Waited {
                        after,
                        runs: Vec::new(),
                        has_news: true,
                    };
                    return (state.contact == Contact::Left).then_some(left);
                } else if !state.offers.is_empty()
                    || state.has_news
                    || now >= arrived + LONGEST_WAIT
                {
                    waiting.is_answered = true;
                    return Some(self.answer_wait(&mut state, arrived));
                }
            }
            tokio::select! { biased; () = changed => {}, () = self.host.sleep_until(arrived + LONGEST_WAIT) => {} }
        }
    }

    fn answer_wait(&self, state: &mut State, arrived: Moment) -> Waited {
        let (now, usual) = (
            self.host.now(),
            self.longest_silence() / HEARTBEATS_IN_A_SILENCE,
        );
        let (mut runs, mut has_news) = (Vec::new(), std::mem::take(&mut state.has_news));
        for (_, start) in &state.offers {
            let run = state
                .runs
                .get_mut(&start.cx.run_id())
                .filter(|run| run.token() == start.cx.claim());
            if let Some(run) = run {
                run.on_sent();
                has_news |= run.heartbeat().is_some_and(|needed| needed < usual);
                runs.extend(
                    run.deadline(arrived, now)
                        .map(|deadline| (start.clone(), deadline)),
                );
            }
        }
        Waited {
            after: state.offered,
            runs,
            has_news,
        }
    }

    /// Takes in what the worker says, and answers each report. `None` if the node has lost touch with it.
    pub fn heartbeat(&self, reports: Vec<Report>, is_leaving: bool) -> Option<Heard> {
        let arrived = self.host.now();
        // The node's loop may not have run since this process thawed.
        if self.check(arrived) == Contact::Lost {
            return None;
        }
        let state = &mut *locked(&self.state);
        if state.contact == Contact::Lost {
            return None;
        } else if is_leaving && state.contact == Contact::Working {
            state.contact = Contact::Leaving;
            self.for_node.notify_one();
        }
        if state.heard.replace(arrived).is_none() {
            self.for_node.notify_one();
        }
        let runs = reports
            .into_iter()
            .map(|report| self.take_in(state, report, arrived))
            .collect();
        let needed = state.runs.values().filter_map(Relayed::heartbeat);
        let usual = self.longest_silence() / HEARTBEATS_IN_A_SILENCE;
        Some(Heard {
            heartbeat: needed.fold(usual, Duration::min).max(SHORTEST_HEARTBEAT),
            has_left: state.contact == Contact::Left,
            runs,
        })
    }

    fn take_in(&self, state: &mut State, mut report: Report, arrived: Moment) -> Status {
        let (id, token) = (report.run, report.token);
        let Some(run) = state
            .runs
            .get_mut(&id)
            .filter(|run| run.token() == token && !run.is_unsent())
        else {
            let is_unstored = state
                .unstored
                .get(&id.job_key)
                .is_some_and(|tokens| tokens.contains(&token));
            return Status::of_ended(&report, !is_unstored);
        };
        let ending = report.ending.take();
        let status = run.take_in(&report, arrived, self.host.now());
        if let Some((ending, run)) =
            ending.and_then(|ending| Some((ending, state.runs.remove(&id)?)))
        {
            state.unstored.entry(id.job_key).or_default().push(token);
            run.end(ending, arrived);
        }
        status
    }

    /// Has the worker start a run whose locks have been taken.
    pub(super) async fn offer(&self, mut end: End, round: Option<Arc<Round>>) {
        let start = Start::of(&mut end).await;
        let (run, mut state) = (Relayed::offered(end, round), locked(&self.state));
        if !state.is_over() {
            state.offered += 1;
            let number = state.offered;
            state.runs.insert(start.cx.run_id(), run);
            state.offers.push_back((number, start));
            self.for_worker.notify_waiters();
        }
        if state.waits == 0 {
            self.for_node.notify_one();
        }
    }

    /// For a run that the worker has brought along.
    pub(super) fn take_over(&self, end: End) {
        let mut state = locked(&self.state);
        if !state.is_over() {
            state.runs.insert(end.cx.run_id(), Relayed::moved(end));
        }
    }

    pub(super) fn forget(&self, id: RunId) {
        locked(&self.state).runs.remove(&id);
    }

    /// The record has the run so, or not at all.
    pub(super) fn on_stored(&self, id: RunId, stored: Option<&Entry>) {
        let is_ours = stored.and_then(Entry::session) == Some(self.session.id());
        let is_news = locked(&self.state)
            .runs
            .get_mut(&id)
            .is_some_and(|run| run.on_stored(is_ours));
        if is_news {
            self.on_news();
        }
    }

    /// Forgets those of the job's runs that have ended, and for whose token `is_stored` holds.
    pub(super) fn acknowledge(&self, job: &str, is_stored: impl Fn(u64) -> bool) {
        let (mut state, job) = (locked(&self.state), RunId::new(job, 0).job_key);
        if let Some(tokens) = state.unstored.get_mut(&job) {
            tokens.retain(|token| !is_stored(*token));
            if tokens.is_empty() {
                state.unstored.remove(&job);
            }
        }
    }

    /// Has the worker take the job's outcomes to another node, since this one cannot store them.
    pub(super) fn close_if_waiting_for(&self, job: &str) {
        if locked(&self.state)
            .unstored
            .contains_key(&RunId::new(job, 0).job_key)
        {
            self.close();
        }
    }

    /// Has the worker send a heartbeat now.
    pub(super) fn on_news(&self) {
        locked(&self.state).has_news = true;
        self.for_worker.notify_waiters();
    }

    /// Acts on the time that has passed.
    pub(super) fn check(&self, now: Moment) -> Contact {
        let heard = locked(&self.state).heard;
        if heard.is_some_and(|heard| now >= heard + self.longest_silence()) {
            self.close();
        }
        let mut state = locked(&self.state);
        if state.is_absent(now) {
            state.withdraw_offers();
        }
        state.contact
    }

    /// While the worker waits for no runs: when to look again.
    pub(super) fn absent_until(&self, now: Moment) -> Option<Moment> {
        locked(&self.state)
            .is_absent(now)
            .then_some(now + LOOK_AGAIN)
    }

    /// When [`check`](Self::check) has something to do.
    pub(super) fn next_wake(&self) -> Option<Moment> {
        let state = locked(&self.state);
        let silent = state
            .heard
            .filter(|_| !state.is_over())
            .map(|heard| heard + self.longest_silence());
        let has_unsent = state.offers.back().is_some_and(|(_, start)| {
            state
                .runs
                .get(&start.cx.run_id())
                .is_some_and(Relayed::is_unsent)
        });
        silent
            .into_iter()
            .chain((has_unsent && state.waits == 0).then_some(state.expected_until))
            .min()
    }

    pub(super) async fn changed(&self) {
        self.for_node.notified().await;
    }

    /// Ends the session here. The worker keeps the runs that it may have, and the others are handed back.
    pub(crate) fn close(&self) {
        self.end_as(Contact::Lost);
    }

    pub(super) fn on_left(&self) {
        self.end_as(Contact::Left);
    }

    fn end_as(&self, contact: Contact) {
        let mut state = locked(&self.state);
        if !state.is_over() {
            state.contact = contact;
            state.runs.clear();
            state.offers.clear();
            self.for_worker.notify_waiters();
            self.for_node.notify_one();
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        locked(&self.state).contact == Contact::Lost
    }

    /// Whether it has been over for long enough that its worker has heard of that, or never will.
    pub(crate) fn is_forgotten(&self) -> bool {
        let state = locked(&self.state);
        state.is_over()
            && state
                .heard
                .is_none_or(|heard| self.host.now() >= heard + LONGEST_SILENCE)
    }
}

impl fmt::Debug for Relay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Relay").field(&self.session.id()).finish()
    }
}
