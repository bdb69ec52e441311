use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use crate::job::Group;

/// Groups that wait for their turn, each at most once.
#[derive(Default)]
pub(super) struct Turns {
    order: VecDeque<Group>,
    waiting: FxHashSet<Group>,
}

impl Turns {
    pub(super) fn insert(&mut self, group: Group) {
        self.order
            .extend(self.waiting.insert(group).then_some(group));
    }

    pub(super) fn pop(&mut self) -> Option<Group> {
        self.order
            .pop_front()
            .inspect(|group| _ = self.waiting.remove(group))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.order.is_empty()
    }
}
