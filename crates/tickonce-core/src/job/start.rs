//! Which pending runs may start, when, and on which node.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::entry::{Phase, Reservation, Running};
use super::{
    Change, Entry, Group, Outcome, Overlap, Reason, Record, SessionId, Stop, Terms, later,
    lock_wait,
};
use crate::limits::{LIVE_PAYLOAD_BYTES, LIVE_RUNS};

/// How long a shard is left to the node that it is meant for: a few polls.
const RESERVED: Duration = Duration::from_millis(1500);

/// A node that offers to start runs.
#[derive(Clone, Debug)]
pub struct Claimant {
    pub node: Arc<str>,
    pub session: SessionId,
    /// How many it has room for.
    pub workers: usize,
    /// For a job that fans out: the live nodes that can run it.
    pub nodes: Vec<SessionId>,
    pub retention: Duration,
    /// Whether its handler for the job can take up a run that another node began.
    pub resumes: bool,
    /// For a job with limits: the group of each run that the node has leave to start.
    pub passes: Vec<Group>,
}

impl Terms {
    pub(super) fn lets_pass(&self, run: &Entry, passes: &[Group]) -> bool {
        !self.is_limited() || passes.contains(&self.group_of(run))
    }
}

impl Reservation {
    pub(super) fn new(node: SessionId, now: Timestamp) -> Self {
        let until = later(now, RESERVED);
        Self { node, until }
    }
}

impl Record {
    /// The pending runs that neither a pause nor another run of the job holds back.
    pub(super) fn eligible(&self) -> impl Iterator<Item = &Entry> {
        let (side_by_side, every_node) = (
            self.terms().overlap == Overlap::Allow,
            self.terms().is_per_node(),
        );
        let spreads_requests = self.terms().spreads_requests();
        // Runs in one line go one firing at a time. Each node has its own, for a job that runs on all.
        let line = move |run: &Entry| match run.assignee().filter(|_| every_node) {
            _ if !run.catching_up
                && (side_by_side || (spreads_requests && !run.is_scheduled())) =>
            {
                None
            }
            None if every_node => None,
            node => Some(node),
        };
        let pending =
            || (self.state.runs.live.iter()).filter(|run| run.is_pending() && !self.holds(run));
        pending().filter(move |run| {
            let is_in_line = |other: &&Entry| line(other) == line(run);
            let is_sibling = |other: &Entry| other.firing() == run.firing();
            // Several firings can be running, if they began before the job was changed.
            let mut running = self.running().filter(is_in_line).peekable();
            line(run).is_none()
                || match running.peek() {
                    Some(_) => running.all(is_sibling),
                    None => pending().find(is_in_line).is_some_and(is_sibling),
                }
        })
    }

    /// A firing that began whole is retried whole, even if the job has been given shards since.
    fn is_unsplit(&self, run: &Entry) -> bool {
        self.terms().fans_out() && run.can_be_split() && !run.has_run_before() && !run.awaits_lock()
    }

    /// The run that `node`, or any node, can start first, and from when.
    pub fn next_start(&self, node: Option<SessionId>) -> Option<(Timestamp, &Entry)> {
        self.starts(node).min_by_key(|(from, _)| *from)
    }

    /// The group of each run that `node` could start by `now`, if it had a pass for it.
    pub fn ready_groups(&self, node: SessionId, now: Timestamp) -> impl Iterator<Item = Group> {
        let ready = self
            .starts(Some(node))
            .filter(move |(from, _)| *from <= now);
        ready.map(|(_, run)| self.terms().group_of(run))
    }

    /// When another run that `node` can start is ready, after `now`.
    pub fn next_ready(&self, node: SessionId, now: Timestamp) -> Option<Timestamp> {
        self.starts(Some(node))
            .map(|(from, _)| from)
            .filter(|from| *from > now)
            .min()
    }

    /// Each run that `node`, or any node, can start, the oldest firing first, and from when.
    ///
    /// Not from its due time: it is ready even if the store's clock has stepped back.
    fn starts(&self, node: Option<SessionId>) -> impl Iterator<Item = (Timestamp, &Entry)> {
        let from = move |run: &Entry| {
            let from = run.not_before().unwrap_or(Timestamp::UNIX_EPOCH);
            match run
                .live()
                .reservation
                .filter(|reserved| node.is_some_and(|node| node != reserved.node))
            {
                Some(_) if self.terms().is_per_node() => None,
                Some(reserved) => Some(from.max(reserved.until)),
                None => Some(from),
            }
        };
        let runs = (self.eligible()).filter(|run| !self.is_unsplit(run) && !run.awaits_lock());
        runs.filter_map(move |run| Some((from(run)?, run)))
    }

    fn unsplit(&self) -> impl Iterator<Item = (Timestamp, &Entry)> {
        let has_room = self.state.runs.live.len() <= LIVE_RUNS;
        let runs = self
            .eligible()
            .filter(move |run| has_room && self.is_unsplit(run));
        runs.map(|run| (run.not_before().unwrap_or(Timestamp::UNIX_EPOCH), run))
    }

    /// The runs that only one node may start, and when to see whether it is still there.
    fn bound(&self) -> impl Iterator<Item = (SessionId, Timestamp, &Entry)> {
        let runs = self.eligible().filter(|_| self.terms().is_per_node());
        runs.filter_map(|run| {
            run.live()
                .reservation
                .map(|Reservation { node, until }| (node, until, run))
        })
    }

    /// When a firing is next to be split, or a node to be looked for.
    pub(super) fn next_split(&self) -> Option<Timestamp> {
        if !self.terms().fans_out() {
            return None;
        }
        let splits = self.unsplit().map(|(from, _)| from);
        splits.chain(self.bound().map(|(_, until, _)| until)).min()
    }
}

pub(super) fn start(change: &mut Change, claimant: &Claimant, now: Timestamp) {
    give_up_late(change, now);
    lock_wait::give_up(change, now);
    if change.record.terms().fans_out() {
        // A node with another declaration may act when no node has the stored one.
        let nodes = match &claimant.nodes[..] {
            [] => std::slice::from_ref(&claimant.session),
            nodes => nodes,
        };
        follow_workers(change, nodes);
        give_up_absent(change, nodes, now);
        split(change, nodes, now);
    }
    if change.record.terms().is_per_node() {
        // A retry from before the job ran on every node has to join some node's line.
        let live = change.record.state.runs.live.iter_mut();
        for run in live.filter(|run| run.has_run_before() && run.assignee().is_none()) {
            run.edit_live(|live| live.reservation = Some(Reservation::new(claimant.session, now)));
        }
    }
    let (spec, mut passes) = (change.record.spec.clone(), claimant.passes.clone());
    let terms = spec.terms();
    // Each of these ties a run to its node.
    let resumable = claimant.resumes
        && !(terms.is_per_node()
            || terms.carry_on
            || terms.lock.is_some()
            || terms.spreads_requests());
    for _ in 0..claimant.workers {
        // The oldest, or one that had to wait would lose to every new firing of a job that is behind.
        let next = (change.record.starts(Some(claimant.session)))
            .find(|(from, run)| *from <= now && terms.lets_pass(run, &passes));
        let Some((_, run)) = next else {
            break;
        };
        if let Some(used) = passes
            .iter()
            .position(|group| *group == terms.group_of(run))
        {
            passes.swap_remove(used);
        }
        let sequence = run.sequence;
        let state = &mut change.record.state;
        // The clock's floor keeps tokens growing even if the record was lost.
        state.runs.token = (state.runs.token + 1).max(now.as_microsecond().max(0) as u64);
        let token = state.runs.token;
        change.claimed += 1;
        change.update(sequence, None, |run| {
            run.phase = Phase::Running(Running {
                node: claimant.node.clone(),
                session: claimant.session,
                token,
                started: run.started().unwrap_or(now),
                resumable,
                resumes: run.resumable(),
                stuck: None,
                live: run.live().clone().into(),
            });
        });
    }
}

fn give_up_late(change: &mut Change, now: Timestamp) {
    if change.record.terms().deadline.is_none() {
        return;
    }
    let record = &change.record;
    let late = (record.waiting()).filter(|run| record.deadline_of(run) <= Some(now));
    let late: Vec<i64> = late.map(|run| run.sequence).collect();
    let outcome = Reason::DeadlineBeforeStart.into();
    change.end_all(|run| late.contains(&run.sequence), &outcome, now);
}

/// What is reserved for one of a worker's sessions passes to its next.
fn follow_workers(change: &mut Change, nodes: &[SessionId]) {
    for run in &mut change.record.state.runs.live {
        run.edit_live(|live| {
            if let Some(reserved) = &mut live.reservation
                && let Some(next) = nodes.iter().find(|node| node.follows(reserved.node))
            {
                reserved.node = *next;
            }
        });
    }
}

fn give_up_absent(change: &mut Change, nodes: &[SessionId], now: Timestamp) {
    let overdue = change.record.bound().filter(|(_, until, _)| *until <= now);
    let overdue: Vec<_> = overdue
        .map(|(session, _, run)| (session, run.sequence))
        .collect();
    for (session, sequence) in overdue {
        if !nodes.contains(&session) {
            let outcome = Outcome::from(Reason::NodeLeft);
            change.end(sequence, &outcome, now, None);
        } else if let Some(run) = change.live_mut(sequence) {
            run.edit_live(|live| live.reservation = Some(Reservation::new(session, now)));
        }
    }
}

/// Turns each firing whose turn has come into one run for each shard or node.
fn split(change: &mut Change, nodes: &[SessionId], now: Timestamp) {
    let nodes = &nodes[..nodes.len().min(LIVE_RUNS)];
    let shards = change
        .record
        .terms()
        .shards
        .unwrap_or(nodes.len().max(1) as u32);
    loop {
        let Some((_, first)) = change.record.unsplit().find(|(from, _)| *from <= now) else {
            return;
        };
        let mut previous = first.clone();
        let mut reservations = nodes
            .iter()
            .cycle()
            .map(|node| Reservation::new(*node, now));
        change.update(previous.sequence, None, |run| {
            run.shard = Some((0, shards));
            run.edit_live(|live| live.reservation = reservations.next());
        });
        for shard in 1..shards {
            previous.shard = Some((shard, shards));
            previous.edit_live(|live| live.reservation = reservations.next());
            previous.firing = Some(previous.firing());
            previous.sequence = change.enqueue_behind(previous.clone(), now);
        }
        if change.record.terms().is_per_node() && previous.is_scheduled() && !previous.catching_up {
            (nodes.iter()).for_each(|node| meet_overlap(change, previous.firing(), *node, now));
        }
    }
}

/// Makes a running run the first of `shards`, as its handler asks.
pub(super) fn split_running(change: &mut Change, token: u64, shards: u32, now: Timestamp) {
    let Some(first) = change
        .record
        .claimed(token)
        .filter(|run| run.can_be_split())
    else {
        return;
    };
    let (mut previous, stop) = (first.unclaimed(), first.stop());
    let live = &change.record.state.runs.live;
    let payloads = live.iter().map(Entry::payload_bytes).sum::<usize>()
        + first.payload_bytes() * (shards as usize - 1);
    let full = live.len() > LIVE_RUNS || payloads > LIVE_PAYLOAD_BYTES;
    let stopped = stop.or(change.record.state.rare.removed.then_some(Stop::Cancelled));
    let unwanted =
        (stopped.map(Stop::outcome)).or(full.then(|| Outcome::from(Reason::TooManyRuns)));

    change.update(previous.sequence, None, |run| run.shard = Some((0, shards)));
    previous.firing = Some(previous.firing());
    previous
        .edit_live(|live| (live.not_before, live.put_back, live.checkpoint) = (None, None, None));
    previous.edit_live(|live| live.written = 0);
    for shard in 1..shards {
        previous.shard = Some((shard, shards));
        previous.sequence = change.enqueue_behind(previous.clone(), now);
        if let Some(outcome) = &unwanted {
            change.end(previous.sequence, outcome, now, None);
        }
    }
}

/// Applies the overlap policy to one node's run of a firing, so that a slow or dead node holds up no other.
fn meet_overlap(change: &mut Change, firing: i64, node: SessionId, now: Timestamp) {
    let here = |run: &Entry| run.assignee() == Some(node);
    let earlier = |run: &Entry| here(run) && run.firing() != firing;
    let mut in_the_way = change
        .record
        .state
        .runs
        .live
        .iter()
        .filter(|run| earlier(run));
    let skips = match change.record.terms().overlap {
        Overlap::Allow => false,
        Overlap::Skip => in_the_way.next().is_some(),
        Overlap::Queue => in_the_way.any(Entry::is_pending),
        Overlap::Replace => {
            let replaced = Outcome::from(Reason::ReplacedBeforeStart);
            change.end_all(|run| earlier(run) && run.is_replaceable(), &replaced, now);
            let live = change.record.state.runs.live.iter_mut();
            for run in live.filter(|run| earlier(run) && !run.is_pending()) {
                run.ask_to_stop(Some(Stop::Replaced));
            }
            false
        }
    };
    if skips {
        let skipped = Outcome::from(Reason::Overlap);
        change.end_all(|run| here(run) && run.firing() == firing, &skipped, now);
    }
}
