//! What a node has seen of one handler's line, and which stretches of it to read next. Pure.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::Name;
use crate::host::Moment;
use crate::job::task::Stage;
use crate::job::{Group, Terms};
use crate::node::gates;
use crate::node::turns::Turns;
use crate::store::{InLine, Line, Stretch};

/// How many tasks are read ahead, to be taken as soon as there is room.
pub(super) const AHEAD: usize = 256;
/// The same of tasks that no limit holds up, of which a node takes more between two readings.
pub(super) const FAR_AHEAD: usize = 1024;
/// The most rows of one stretch.
const MOST_ROWS: usize = 4096;
/// The rows of one stretch in a search for groups, and the most stretches of a kind in one reading.
const SEARCH_ROWS: usize = 32;
const STRETCHES: usize = 32;
/// A search is followed by a rest this many times as long as it took.
const REST_AFTER_SEARCH: u32 = 2;

/// Why a stretch is read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// The first tasks that are due. Where there are groups: those that are in none yet.
    Due,
    /// The first that is not due.
    Next,
    /// To find out which groups have tasks.
    Search,
    /// The first tasks of one group.
    Refill,
}

pub(super) type Part = (Purpose, Stretch, usize);

/// A walk through all groups that passes over the bulk of each.
#[derive(Default)]
struct Search {
    is_wanted: bool,
    /// When the one that is under way began, or else when the next may.
    began: Option<Moment>,
    next: Moment,
    left: VecDeque<Stretch>,
    /// The groups at which stretches have filled up. The next search reads from each to the next at once.
    marks: BTreeSet<Group>,
}

pub(super) struct Feed {
    line: Line,
    pub(super) policy: Arc<Terms>,
    is_stale: bool,
    /// When a task that has been passed over is due, or overdue.
    pub(super) alarm: Option<Timestamp>,
    /// Due tasks that have yet to get a ticket, and whether the line has more.
    pub(super) found: VecDeque<Name>,
    has_more: bool,
    /// One of them has got a ticket since they were read.
    pub(super) was_served: bool,
    /// How many its tasks have, for each use.
    pub(super) tickets: [usize; 2],
    /// Since when it has had tasks to start, and no ticket for any.
    pub(super) starved_since: Option<Timestamp>,
    refills: Turns,
    search: Search,
}

impl Feed {
    pub(super) fn new(policy: Arc<Terms>) -> Self {
        let mut feed = Self {
            line: Line::of(&policy.name),
            policy,
            is_stale: true,
            alarm: None,
            found: VecDeque::new(),
            has_more: false,
            was_served: false,
            tickets: [0; 2],
            starved_since: None,
            refills: Turns::default(),
            search: Search::default(),
        };
        feed.poke();
        feed
    }

    pub(super) fn has_groups(&self) -> bool {
        self.policy.group_by().is_some()
    }

    /// How many tasks of a group wait at the gates.
    pub(super) fn depth(&self) -> usize {
        gates::width(&self.policy).clamp(2, AHEAD * 2)
    }

    /// Whether its tasks can start in any order, and none is known to be due.
    pub(super) fn is_quiet(&self) -> bool {
        !(self.policy.is_limited() || self.is_stale || self.has_more) && self.found.is_empty()
    }

    /// Anything in the line may have changed.
    pub(super) fn poke(&mut self) {
        self.is_stale = true;
        self.search.is_wanted = self.has_groups();
    }

    /// The first tasks of this stage have changed.
    pub(super) fn poke_at(&mut self, stage: Stage) {
        match stage {
            Stage::Grouped(group) if self.has_groups() => self.refills.insert(group),
            Stage::Grouped(_) | Stage::Waiting => self.is_stale = true,
            Stage::Running | Stage::Failed => {}
        }
    }

    pub(super) fn wake_by(&mut self, time: Timestamp) {
        self.alarm = Some(self.alarm.map_or(time, |alarm| alarm.min(time)));
    }

    fn is_running_out(&self) -> bool {
        self.has_more && self.was_served && self.found.len() < AHEAD / 2
    }

    /// From when it has something to read, apart from its alarm. `is_crowded` says that the gates take no more.
    pub(super) fn next_reading(&self, is_crowded: bool) -> Option<Moment> {
        if self.is_stale || self.is_running_out() || !self.refills.is_empty() {
            return Some(Moment::ZERO);
        }
        let search = &self.search;
        let next = (!search.left.is_empty()).then_some(Moment::ZERO);
        next.or(search.is_wanted.then_some(search.next))
            .filter(|_| !is_crowded)
    }

    /// What to read now. `sharers` is among how many nodes the due tasks are dealt, or `None` if they are all another's.
    pub(super) fn parts(
        &mut self,
        sharers: Option<usize>,
        is_crowded: bool,
        now: (Moment, Timestamp),
    ) -> Vec<Part> {
        let (mut parts, (moment, time)) = (Vec::new(), now);
        if self.alarm.take_if(|alarm| *alarm <= time).is_some() {
            self.poke();
        }
        if std::mem::take(&mut self.is_stale) || self.is_running_out() {
            let (due, wanted) = match (self.has_groups(), self.policy.is_limited()) {
                (true, _) => (self.line.until(Stage::Waiting, time), AHEAD * 2),
                // With room for some that cannot be read.
                (false, true) => (self.line.due(time), self.depth() + SEARCH_ROWS),
                (false, false) if self.is_running_out() => (self.line.due(time), FAR_AHEAD),
                (false, false) => (self.line.due(time), AHEAD),
            };
            (self.has_more, self.was_served, self.alarm) = (false, false, None);
            match sharers {
                Some(sharers) => parts.extend([
                    // Those that have tickets may not have left the line yet.
                    (
                        Purpose::Due,
                        due,
                        ((wanted + self.tickets.iter().sum::<usize>()) * sharers).min(MOST_ROWS),
                    ),
                    (Purpose::Next, self.line.not_due(time), 1),
                ]),
                None => self.found.clear(),
            }
        }
        if is_crowded {
            // The search comes round to them, and to the groups that it has yet to find.
            self.search.is_wanted |= !self.refills.is_empty();
            self.refills = Turns::default();
            return parts;
        }
        let rows = self.depth() * 2;
        let refill = |group| {
            (
                Purpose::Refill,
                self.line.stage(Stage::Grouped(group)),
                rows,
            )
        };
        parts.extend(
            std::iter::from_fn(|| self.refills.pop())
                .take(STRETCHES)
                .map(refill),
        );
        self.begin_search(moment);
        let left = self
            .search
            .left
            .drain(..self.search.left.len().min(STRETCHES));
        parts.extend(left.map(|stretch| (Purpose::Search, stretch, SEARCH_ROWS)));
        parts
    }

    fn begin_search(&mut self, now: Moment) {
        let search = &mut self.search;
        if search.is_wanted && search.left.is_empty() && now >= search.next {
            let mut rest = self.line.groups();
            for mark in std::mem::take(&mut search.marks) {
                let end = self.line.stage(Stage::Grouped(mark)).before;
                search.left.push_back(Stretch {
                    after: rest.after.clone(),
                    before: end.clone(),
                });
                rest = rest.after(&end);
            }
            search.left.push_back(rest);
            (search.is_wanted, search.began) = (false, Some(now));
        }
    }

    /// Notes where a part's `rows` have ended.
    pub(super) fn on_part(&mut self, (purpose, stretch, limit): Part, rows: &[InLine]) {
        let cut_at = rows.last().filter(|_| rows.len() == limit);
        match (purpose, cut_at.and_then(InLine::group)) {
            (Purpose::Next, _) => rows.iter().for_each(|row| self.wake_by(row.time())),
            (Purpose::Due, _) => self.has_more = cut_at.is_some() && !self.found.is_empty(),
            (Purpose::Search, Some(group)) => {
                self.search.marks.insert(group);
                let rest = stretch.after(&self.line.stage(Stage::Grouped(group)).before);
                self.search
                    .left
                    .extend((rest.after < rest.before).then_some(rest));
            }
            (Purpose::Search | Purpose::Refill, _) => {}
        }
    }

    /// A reading has been answered, or has failed.
    pub(super) fn on_read(&mut self, now: Moment) {
        let search = &mut self.search;
        if let Some(began) = search.began.take_if(|_| search.left.is_empty()) {
            let took: Duration = now.saturating_sub(began);
            search.next = now + (took * REST_AFTER_SEARCH).min(Duration::from_secs(10));
        }
    }
}
