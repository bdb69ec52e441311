//! The ways in which a record comes to be. From then on only `step` changes it.

use std::sync::Arc;

use jiff::Timestamp;

use super::clock_step::Progress;
use super::rename::Standby;
use super::{CLOSE_AHEAD, Change, Event, Record, Spec, State, parents, step};

/// What is known of the jobs that were deleted before a record is made.
#[derive(Clone, Copy, Debug, Default)]
pub struct Predecessor {
    /// A job of this very name was removed, so no write of that one's is missing from the new record.
    pub was_removed: bool,
    /// The highest sequence or token that a job of this name may have issued.
    pub last_id: i64,
}

/// What is left of a damaged record: its state if that can be read, and what its head says.
#[derive(Clone, Debug)]
pub struct Remains {
    pub state: Option<State>,
    /// The head has the route of the spec that is to be stored.
    pub is_same_job: bool,
    pub has_live_run: bool,
    pub is_done: bool,
    pub is_paused: bool,
}

impl Record {
    pub fn new(spec: Arc<Spec>, now: Timestamp) -> Self {
        let mut state = State {
            cursor: spec.terms().first(now),
            progress: Progress::new(spec.job.schedule(), now),
            revision: 0,
            runs: Default::default(),
            created: now,
            declarer: None,
            rare: Default::default(),
        };
        if let Some(standby) = Standby::for_former_name(spec.terms(), now) {
            state.rare.standby = Some(standby);
        }
        let mut record = Self { spec, state };
        if !record.terms().after.is_empty() {
            parents::follow(&mut record, now);
            parents::show_if_changed(&mut record, None, now);
            record.state.shrink();
        }
        record
    }

    /// A new record of a job that `last` fired elsewhere, and may have been due again since. It has not
    /// if `last` is none of its due times: the schedule is a new one then.
    pub fn resumed(spec: &Arc<Spec>, last: Timestamp, now: Timestamp) -> Self {
        let terms = spec.terms();
        let overdue = (terms.next_after(last)).filter(|next| *next < now && terms.is_due_at(last));
        let mut record = Self::new(spec.clone(), overdue.map_or(now, |_| last));
        record.state.cursor = overdue.or(record.state.cursor);
        record.state.rare.standby = None;
        record
    }

    /// A new record that issues no id that its predecessor may have.
    /// The clock alone sees to that once it has moved on.
    pub fn after(predecessor: Predecessor, spec: Arc<Spec>, now: Timestamp) -> Self {
        let (mut record, last_id) = (Self::new(spec, now), predecessor.last_id);
        let state = &mut record.state;
        if (0..CLOSE_AHEAD).contains(&(last_id - now.as_microsecond())) {
            (state.runs.sequence, state.runs.token) = (last_id, last_id as u64);
        }
        if predecessor.was_removed {
            state.rare.follows_removal = true;
        }
        record
    }

    /// The record that was stored as these two.
    pub fn from_stored(spec: Arc<Spec>, state: State) -> Self {
        Self { spec, state }
    }

    /// The record that takes the place of a damaged one. It fires nothing that the old one has.
    pub fn salvaged(spec: Arc<Spec>, remains: Remains, now: Timestamp) -> Self {
        let mut record = Self::new(spec.clone(), now);
        let (terms, first) = (spec.terms(), record.state.cursor);
        match remains.state {
            _ if !remains.is_same_job => {}
            Some(state) => {
                record.state = state;
                // An edit, which went with the spec, may have left it without a schedule.
                if terms.schedule.is_cron() || (terms.is_recurring() && !record.is_busy()) {
                    record.state.cursor = record.state.cursor.or(first);
                }
            }
            None => {
                // A run of a one-shot whose time is yet to come was asked for, and is not its firing.
                let may_be_past = terms.schedule.longest_wait().is_some() || first <= Some(now);
                let is_firing = !terms.is_recurring() && may_be_past && remains.has_live_run;
                if remains.is_done || is_firing {
                    record.state.cursor = None;
                }
            }
        }
        let mut change = Change::to(record);
        if remains.is_paused {
            step(&mut change, &Event::Pause(true), now);
        }
        change.record
    }
}
