//! Empties the inbox, in which applications leave tasks inside their own transactions.
//!
//! One node does so at each poll. The others look now and then, in case it does not.

use std::sync::Arc;
use std::time::Duration;

use super::calls::{Calls, Reply};
use super::catalog::Catalog;
use crate::Client;
use crate::host::Moment;

pub(super) struct Intake {
    catalog: Arc<Catalog>,
    interval: Duration,
    next_look: Moment,
    is_wanted: bool,
    is_sending: bool,
}

impl Intake {
    pub(super) fn new(catalog: Arc<Catalog>, lease: Duration) -> Self {
        Self {
            catalog,
            interval: lease / 4,
            next_look: Moment::ZERO,
            is_wanted: false,
            is_sending: false,
        }
    }

    pub(super) fn on_poll(&mut self, is_first_in_rank: bool, now: Moment) {
        self.is_wanted |= is_first_in_rank || now >= self.next_look;
    }

    pub(super) fn send(&mut self, calls: &mut Calls, now: Moment) {
        if self.is_wanted && !self.is_sending && now >= calls.next_write() {
            (self.is_wanted, self.is_sending, self.next_look) = (false, true, now + self.interval);
            let catalog = self.catalog.clone();
            calls.spawn(|store| async move {
                Reply::Inbox(Client::new(store).take_in(&catalog.policies).await)
            });
        }
    }

    /// With how many rows have been dealt with.
    pub(super) fn on_answer(&mut self, rows: usize) {
        (self.is_sending, self.is_wanted) = (false, self.is_wanted || rows > 0);
    }
}
