//! Clears away what is left of sessions that are over, and keeps the list of deaths true.

use std::time::Duration;

use jiff::Timestamp;

use super::Node;
use super::request::Reply;
use crate::Result;
use crate::cluster::deaths;
use crate::cluster::session;
use crate::host::Moment;
use crate::job::SessionId;

/// Another node may note the death of this one's namesake just as it joins.
const SECOND_LOOK: u32 = 2;

#[derive(Default)]
pub(super) struct Burials {
    /// Sessions whose manifests are left over, with their last renewal.
    pub(super) dead: Vec<(SessionId, Option<Timestamp>)>,
    /// The same of this node's own earlier sessions, which are no deaths.
    pub(super) own: Vec<SessionId>,
    /// When to end the deaths that this node's joining makes good.
    returns: Vec<Moment>,
    in_flight: bool,
}

impl Burials {
    pub(super) fn on_join(&mut self, now: Moment, lease: Duration) {
        self.returns = vec![now + lease * SECOND_LOOK, now];
    }
}

impl Node {
    pub(super) fn send_burials(&mut self, now: Moment) {
        let burials = &mut self.burials;
        let has_returned =
            burials.returns.last().is_some_and(|at| *at <= now) && !self.store.is_local();
        let is_wanted = has_returned || !burials.dead.is_empty() || !burials.own.is_empty();
        if !is_wanted || burials.in_flight || now < self.writes.until {
            return;
        }
        burials.in_flight = true;
        let (dead, own) = (
            std::mem::take(&mut burials.dead),
            std::mem::take(&mut burials.own),
        );
        let (store, time) = (self.store.clone(), self.now());
        let me = has_returned.then(|| self.introduction());
        self.request(async move {
            let buried = async {
                for session in own {
                    session::publish(&store, session, None).await?;
                }
                for (session, renewed) in dead {
                    deaths::bury(&store, session, renewed).await?;
                }
                if let Some(me) = &me {
                    deaths::end(&store, time, |death| death.is_made_good_by(me)).await?;
                }
                Ok(())
            };
            Reply::Buried(has_returned, buried.await)
        });
    }

    pub(super) fn on_burials(&mut self, has_returned: bool, buried: Result<()>) {
        self.burials.in_flight = false;
        if self.after_write(buried).is_some() && has_returned {
            self.burials.returns.pop();
        }
    }
}
