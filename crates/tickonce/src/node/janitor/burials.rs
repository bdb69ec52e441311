//! Clears away what is left of sessions that are over, and keeps the list of deaths true.

use std::time::Duration;

use jiff::Timestamp;

use super::Done;
use crate::cluster::members::Manifest;
use crate::cluster::{deaths, session};
use crate::host::Moment;
use crate::job::SessionId;
use crate::node::calls::{Calls, Reply};
use crate::node::store_clock::Now;

/// In leases. Another node may note the death of this one's namesake just as it joins.
const SECOND_LOOK: u32 = 2;

#[derive(Default)]
pub(super) struct Burials {
    /// Sessions whose manifests are left over, with their last renewal.
    dead: Vec<(SessionId, Option<Timestamp>)>,
    /// The same of this node's own earlier sessions, which are no deaths.
    own: Vec<SessionId>,
    /// When to end the deaths on record under this node's name, now that it is back.
    returns: Vec<Moment>,
    is_sending: bool,
}

impl Burials {
    pub(super) fn on_join(&mut self, now: Moment, lease: Duration) {
        self.returns = vec![now + lease * SECOND_LOOK, now];
    }

    /// Whether a look for the deaths under this node's name is still to come.
    pub(super) fn owes_return(&self) -> bool {
        !self.returns.is_empty()
    }

    pub(super) fn set(&mut self, dead: Vec<(SessionId, Option<Timestamp>)>, own: Vec<SessionId>) {
        (self.dead, self.own) = (dead, own);
    }

    pub(super) fn send(&mut self, calls: &mut Calls, me: impl FnOnce() -> Manifest, now: Now) {
        let has_returned = self.returns.last().is_some_and(|at| *at <= now.moment);
        let is_wanted = has_returned || !self.dead.is_empty() || !self.own.is_empty();
        if !is_wanted || self.is_sending || now.moment < calls.next_write() {
            return;
        }
        self.is_sending = true;
        let (dead, own) = (
            std::mem::take(&mut self.dead),
            std::mem::take(&mut self.own),
        );
        let me = has_returned.then(me);
        calls.spawn(|store| async move {
            let buried = async {
                for session in own {
                    session::publish(&store, session, None).await?;
                }
                for (session, renewed) in dead {
                    deaths::bury(&store, session, renewed).await?;
                }
                if let Some(me) = &me {
                    deaths::end(&store, now.time, |death| death.is_made_good_by(me)).await?;
                }
                Ok(())
            };
            Reply::Chore(Done::Burials(has_returned, buried.await))
        });
    }

    pub(super) fn on_sent(&mut self, has_noted_return: bool) {
        self.is_sending = false;
        if has_noted_return {
            self.returns.pop();
        }
    }
}
