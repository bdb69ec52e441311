//! Rolling deploys. The stored declaration holds for as long as a live node has it.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Change, Record, Spec, edit};

/// Whether other live nodes declare a job just as it is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Others {
    Do,
    DoNot,
    /// None is known to, but one may have stored it too lately for that.
    Unheard,
}

impl Record {
    /// Whether what is stored is another job than `declared`, edits aside.
    pub fn contests(&self, declared: &Spec) -> bool {
        self.is_removed() || self.spec.route != declared.route
    }

    /// Whether `declared` has yet to be stored.
    pub fn lacks(&self, declared: &Spec) -> bool {
        self.contests(declared) || self.is_retired()
    }

    /// Whether the job goes when one node that had added it takes it back.
    pub fn goes_with_withdrawal(&self, others: Others) -> bool {
        !self.terms().undeclared && others != Others::Do
    }
}

pub(super) fn declare(change: &mut Change, declared: &Arc<Spec>, others: Others, now: Timestamp) {
    let record = &change.record;
    let gives_way =
        !record.contests(declared) || record.terms().undeclared || others == Others::DoNot;
    if record.lacks(declared) && gives_way {
        edit::declare(change, declared, now);
    }
}

pub(super) fn leave_out(record: &mut Record, others: Others, now: Timestamp) {
    if others == Others::DoNot {
        edit::retire(record, now);
    }
}
