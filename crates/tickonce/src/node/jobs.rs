//! The jobs that a node holds, and what each is waiting for. Pure.
//!
//! At most one call to the store is about a job at any time, and every job that
//! is woken is planned before it rests again. A job rests when its plan has nothing
//! to store. One that has nothing to do for a while is idle: it keeps only its record
//! and its alarm, and no poll iterates over it.

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::Timestamp;
use rustc_hash::FxHashMap;

use super::slot::{Known, PollMarks, Slot};
use super::timer::{Key, Need, Timer};
use crate::job::{Event, Record};
use crate::store::{Head, Version};
use crate::{DenseSet, Name};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Stage {
    #[default]
    Resting,
    /// In line to be planned.
    Ready,
    Loading,
    /// Like `Loading`, after a claim that may have applied unheard.
    Verifying,
    Committing,
}

#[derive(Default)]
struct Active {
    slot: Slot,
    stage: Stage,
    timer: Option<Key>,
    is_in_line_for_worker: bool,
    /// Announced while a call about the job was on its way.
    announced: Option<Head>,
}

struct Idle {
    version: Version,
    record: Arc<Record>,
    learnt: u64,
    timer: Option<Key>,
}

impl Idle {
    fn name(&self) -> &Name {
        &self.record.terms().name
    }
}

crate::keyed_by_name!(Idle);

/// A write that is not known to have applied. It may have all the same, even if it was refused: the driver may have sent it twice.
#[derive(Clone, Copy)]
pub(super) struct Failure {
    /// Else there was no answer.
    pub(super) was_refused: bool,
    pub(super) had_claims: bool,
}

/// How much is kept of a job that rests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Keep {
    Nothing,
    Record,
    Slot,
}

#[derive(Default)]
pub(super) struct Jobs {
    active: FxHashMap<Name, Box<Active>>,
    idle: DenseSet<Idle>,
    timer: Timer,
    to_plan: VecDeque<Name>,
    to_load: VecDeque<Name>,
    /// The line for a worker. Due jobs join it even when there are workers for them all, and are planned from it.
    worker_line: VecDeque<Name>,
}

impl Jobs {
    /// The job's slot, unless it is idle or not held.
    pub(super) fn get(&self, name: &str) -> Option<&Slot> {
        Some(&self.active.get(name)?.slot)
    }

    /// The job's slot, which is made if need be. It stays until the job next rests.
    pub(super) fn slot(&mut self, name: &Name) -> &mut Slot {
        &mut self.activate(name).slot
    }

    /// All but the idle ones.
    pub(super) fn slots(&self) -> impl Iterator<Item = (&Name, &Slot)> {
        self.active.iter().map(|(name, job)| (name, &job.slot))
    }

    pub(super) fn holds(&self, name: &str) -> bool {
        self.active.contains_key(name) || self.idle.contains(name)
    }

    /// The record that is held of the job, even if the job is idle.
    pub(super) fn record(&self, name: &str) -> Option<(Version, &Arc<Record>)> {
        match self.get(name) {
            Some(slot) => slot.version().zip(slot.record()),
            None => (self.idle.get(name)).map(|idle| (idle.version, &idle.record)),
        }
    }

    /// The names of all jobs that are held, the idle ones too.
    pub(super) fn names(&self) -> Vec<Name> {
        self.active
            .keys()
            .chain(self.idle.iter().map(Idle::name))
            .cloned()
            .collect()
    }

    fn activate(&mut self, name: &Name) -> &mut Active {
        self.active.entry(name.clone()).or_insert_with(|| {
            let mut job = Box::<Active>::default();
            if let Some(idle) = self.idle.swap_take(&**name) {
                job.slot.token = Some(idle.record.token());
                job.slot.known = Some(Known::Record(idle.version, idle.record));
                job.slot.polls = PollMarks {
                    learnt: idle.learnt,
                    route_learnt: idle.learnt,
                    shown: 0,
                };
                job.timer = idle.timer;
            }
            job
        })
    }

    /// Queues `event` for the job's next plan, and wakes the job.
    pub(super) fn push(&mut self, name: &Name, event: Event) {
        self.slot(name).push(event);
        self.wake(name);
    }

    /// Has the job planned soon. One that is being loaded or committed is planned when that ends.
    pub(super) fn wake(&mut self, name: &Name) {
        let job = self.activate(name);
        match job.stage {
            Stage::Resting if job.slot.known.is_none() => self.reload(name),
            Stage::Resting => {
                job.stage = Stage::Ready;
                self.to_plan.push_back(name.clone());
            }
            _ => {}
        }
    }

    pub(super) fn wake_all(&mut self) {
        self.names().iter().for_each(|name| self.wake(name));
    }

    /// Has the job read again before it is planned.
    pub(super) fn reload(&mut self, name: &Name) {
        let job = self.activate(name);
        if matches!(job.stage, Stage::Resting | Stage::Ready) {
            job.stage = Stage::Loading;
            self.to_load.push_back(name.clone());
        }
    }

    /// Has the job read again, unless it is known as `head` shows it.
    pub(super) fn on_announcement(&mut self, name: &Name, head: Head) {
        if self
            .idle
            .get(&**name)
            .is_some_and(|idle| idle.version == head.version)
        {
            return;
        }
        let job = self.activate(name);
        if !matches!(job.stage, Stage::Resting | Stage::Ready) {
            // The answer may be from before the change.
            job.announced = Some(head);
        } else if (job.slot.known.as_ref()).is_none_or(|known| !known.matches(&head)) {
            self.reload(name);
        }
    }

    pub(super) fn next_alarm(&self) -> Option<Timestamp> {
        self.timer.next()
    }

    /// Wakes the jobs whose time has come.
    pub(super) fn ring(&mut self, now: Timestamp) {
        while let Some((name, need)) = self.timer.pop_due(now) {
            let job = self.activate(&name);
            job.timer = None;
            match (need, job.stage) {
                (Need::Worker, Stage::Resting) => self.wait_for_worker(&name),
                _ => self.wake(&name),
            }
        }
    }

    pub(super) fn wait_for_worker(&mut self, name: &Name) {
        if !std::mem::replace(&mut self.activate(name).is_in_line_for_worker, true) {
            self.worker_line.push_back(name.clone());
        }
    }

    pub(super) fn waiting_for_worker(&self) -> usize {
        self.worker_line.len()
    }

    pub(super) fn waiting_for_plan(&self) -> usize {
        self.to_plan.len()
    }

    pub(super) fn has_loads(&self) -> bool {
        !self.to_load.is_empty()
    }

    /// The next of the first `left` in the line for a worker that can be planned now.
    pub(super) fn pop_worker_line(&mut self, left: &mut usize) -> Option<Name> {
        while *left > 0 {
            *left -= 1;
            let name = self.worker_line.pop_front()?;
            if let Some(job) = self.active.get_mut(&name) {
                job.is_in_line_for_worker = false;
                if matches!(job.stage, Stage::Resting | Stage::Ready) {
                    return Some(name);
                }
            }
        }
        None
    }

    pub(super) fn pop_to_plan(&mut self) -> Option<Name> {
        let is_ready = |name: &Name| {
            self.active
                .get(name)
                .is_some_and(|job| job.stage == Stage::Ready)
        };
        std::iter::from_fn(|| self.to_plan.pop_front()).find(is_ready)
    }

    pub(super) fn begin_load(&mut self, most: usize) -> Vec<Name> {
        let names = Vec::from_iter(self.to_load.drain(..most.min(self.to_load.len())));
        for name in &names {
            self.activate(name).announced = None;
        }
        names
    }

    pub(super) fn retry_load(&mut self, names: Vec<Name>) {
        self.to_load.extend(names);
    }

    /// Gives the events that the commit holds.
    pub(super) fn begin_commit(&mut self, name: &Name) -> Vec<Event> {
        let job = self.activate(name);
        (job.stage, job.announced) = (Stage::Committing, None);
        std::mem::take(&mut job.slot.events)
    }

    /// Has the job read again, and its events planned anew on what is stored by then.
    pub(super) fn retry_commit(&mut self, name: &Name, events: Vec<Event>, failure: Failure) {
        let job = self.activate(name);
        let newer = std::mem::replace(&mut job.slot.events, events);
        newer.into_iter().for_each(|event| job.slot.push(event));
        (job.slot.stand_in.may_act, job.slot.stand_in.replaced) = (false, None);
        if failure.was_refused {
            job.slot.refusals = job.slot.refusals.saturating_add(1);
        } else if failure.had_claims {
            job.slot.claimed_on = job.slot.version();
        }
        job.stage = match failure.had_claims {
            true => Stage::Verifying,
            false => Stage::Loading,
        };
        self.to_load.push_back(name.clone());
    }

    /// The call about the job has been answered. It is planned at once, or after a pause.
    pub(super) fn end_call(&mut self, name: &Name, pause_until: Option<Timestamp>) {
        let job = self.activate(name);
        job.stage = Stage::Resting;
        (job.announced).take_if(|head| {
            job.slot
                .known
                .as_ref()
                .is_some_and(|known| known.matches(head))
        });
        match (pause_until, self.active.get_mut(name)) {
            (Some(until), Some(job)) => {
                self.timer
                    .set(&mut job.timer, name, Some((until, Need::Plan)))
            }
            _ => self.wake(name),
        }
    }

    /// Whether it is being read, planned or stored.
    pub(super) fn is_in_call(&self, name: &str) -> bool {
        (self.active.get(name)).is_some_and(|job| job.stage != Stage::Resting)
    }

    pub(super) fn is_resting(&self, name: &str) -> bool {
        (self.active.get(name)).is_some_and(|job| job.stage == Stage::Resting)
    }

    /// Puts away a job that has nothing to store. Gives its record, if that is not kept.
    pub(super) fn rest(
        &mut self,
        name: &Name,
        alarm: Option<(Timestamp, Need)>,
        keep: Keep,
    ) -> Option<Arc<Record>> {
        let job = self.active.get_mut(name)?;
        (job.stage, job.slot.stand_in.may_act) = (Stage::Resting, false);
        if job.announced.is_some() {
            self.reload(name);
            return None;
        }
        (self.timer).set(
            &mut job.timer,
            name,
            alarm.filter(|_| keep != Keep::Nothing),
        );
        // After lost writes, the record alone does not tell which runs have been started.
        let is_all_on_record = !job.is_in_line_for_worker
            && (job.slot.record()).is_some_and(|record| job.slot.token == Some(record.token()));
        if keep == Keep::Slot || (keep == Keep::Record && !is_all_on_record) {
            return None;
        }
        let job = self.active.remove(name)?;
        // Polls go through the whole table, however empty it has become.
        if self.active.capacity() > 1024 + 8 * self.active.len() {
            self.active.shrink_to_fit();
        }
        let Some(Known::Record(version, record)) = job.slot.known else {
            return None;
        };
        if keep == Keep::Nothing {
            return Some(record);
        }
        let (learnt, timer) = (job.slot.polls.learnt, job.timer);
        self.idle.insert(Idle {
            version,
            record,
            learnt,
            timer,
        });
        None
    }

    /// How many have changes that are not known to be stored.
    pub(super) fn unsaved(&self) -> usize {
        let jobs = self.active.values();
        jobs.filter(|job| !job.slot.events.is_empty() || job.stage == Stage::Committing)
            .count()
    }

    pub(super) fn has_claims_in_doubt(&self) -> bool {
        self.active
            .values()
            .any(|job| job.stage == Stage::Verifying)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::Spec;
    use crate::store::Flags;
    use crate::{Job, Schedule};

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn head(version: Version) -> Head {
        Head {
            version,
            wake: None,
            route: 0,
            flags: Flags::default(),
        }
    }

    /// Answers the call about the job with this version.
    fn answer(jobs: &mut Jobs, name: &Name, version: Version) {
        let record = Record::new(Spec::new(Job::new(name, Schedule::on_demand())), NOW);
        (jobs.slot(name)).learn(Known::Record(version, record.into()), 0, None, NOW);
        jobs.end_call(name, None);
    }

    /// With one job, at version 1, that is being planned.
    fn loaded() -> (Jobs, Name) {
        let (mut jobs, name) = (Jobs::default(), Name::from("job"));
        jobs.wake(&name);
        assert_eq!(jobs.begin_load(10), std::slice::from_ref(&name));
        answer(&mut jobs, &name, 1);
        assert_eq!(jobs.pop_to_plan(), Some(name.clone()));
        (jobs, name)
    }

    #[test]
    fn an_idle_job_is_out_of_sight_until_its_alarm() {
        let (mut jobs, name) = loaded();
        let second = |second| Timestamp::from_second(second).unwrap();
        jobs.rest(&name, Some((second(5), Need::Plan)), Keep::Record);
        jobs.ring(second(4));
        assert!(jobs.holds(&name) && jobs.slots().next().is_none());
        jobs.ring(second(5));
        assert_eq!((jobs.pop_to_plan(), jobs.has_loads()), (Some(name), false));
    }

    #[test]
    fn no_second_call_is_made_about_a_job_and_a_failed_commit_keeps_its_events_in_order() {
        let (mut jobs, name) = loaded();
        jobs.push(&name, Event::Pause(true));
        let sent = jobs.begin_commit(&name);
        jobs.push(&name, Event::Pause(false));
        jobs.reload(&name);
        assert!(jobs.pop_to_plan().is_none() && !jobs.has_loads());
        let failure = Failure {
            was_refused: false,
            had_claims: true,
        };
        jobs.retry_commit(&name, sent, failure);
        assert!(jobs.has_loads() && jobs.has_claims_in_doubt());
        assert!(matches!(
            jobs.slot(&name).events[..],
            [Event::Pause(true), Event::Pause(false)]
        ));
    }

    #[test]
    fn a_change_that_is_announced_during_a_call_is_read_unless_the_answer_had_it() {
        for (announced, is_read) in [(2, false), (3, true)] {
            let (mut jobs, name) = loaded();
            jobs.begin_commit(&name);
            jobs.on_announcement(&name, head(announced));
            answer(&mut jobs, &name, 2);
            jobs.rest(&name, None, Keep::Record);
            assert_eq!(jobs.has_loads(), is_read);
        }
    }
}
