//! Decides which sessions are dead. Pure.
//!
//! A session's expiry is not believed: the store's clock may have jumped, or
//! the store may have been down. A session is dead once this node has watched
//! it go unrenewed for a whole lease, by which time its holder has stopped.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use crate::host::Moment;
use crate::job::{SessionId, earlier};
use crate::node::store_clock::Sample;

/// How often an outage makes a watch start again. That is a courtesy to nodes
/// with outcomes to report; without a limit, a link that keeps stalling would keep work stuck.
const REPRIEVES: u32 = 2;

pub(crate) struct Reaper {
    longest_silence: Duration,
    /// `None` after a step ahead.
    last_contact: Option<Moment>,
    watches: BTreeMap<SessionId, Watch>,
}

struct Watch {
    /// As last listed.
    expires: Option<Timestamp>,
    /// The last that was ever listed.
    last_expiry: Option<Timestamp>,
    since: Moment,
    reprieves: u32,
    dead: bool,
}

impl Reaper {
    pub(crate) fn new(longest_silence: Duration) -> Self {
        Self {
            longest_silence,
            last_contact: None,
            watches: BTreeMap::new(),
        }
    }

    pub(crate) fn is_dead(&self, session: SessionId) -> bool {
        self.watches.get(&session).is_some_and(|watch| watch.dead)
    }

    /// When the session was last renewed, if it has been seen unexpired.
    pub(crate) fn last_renewal(&self, session: SessionId) -> Option<Timestamp> {
        Some(earlier(
            self.watches.get(&session)?.last_expiry?,
            session.lease()?,
        ))
    }

    /// A step ahead expires sessions early, and so hides their latest renewals.
    pub(crate) fn on_step_ahead(&mut self) {
        self.last_contact = None;
    }

    /// Takes in a listing of the unexpired sessions. `known` are all others
    /// that anything refers to, from before the listing was asked for.
    pub(crate) fn observe(
        &mut self,
        sample: Sample,
        listed: &BTreeMap<SessionId, Timestamp>,
        mut known: BTreeSet<SessionId>,
    ) {
        // After an outage, nodes that outlived it get a lease to report their outcomes.
        let last_contact = self.last_contact.replace(sample.received);
        let broken = last_contact.is_none_or(|last| sample.received > last + self.longest_silence);
        known.extend(listed.keys());
        self.watches.retain(|session, _| known.contains(session));

        for session in known {
            let expires = listed.get(&session).copied();
            let watch = self.watches.entry(session).or_insert(Watch {
                expires,
                last_expiry: None,
                since: sample.received,
                reprieves: 0,
                dead: false,
            });
            let stirred = match expires {
                Some(_) => expires != watch.expires,
                // Gone before its time: it may have been renewed first, unseen.
                None => watch.expires.is_some_and(|expires| expires > sample.time),
            };
            (watch.expires, watch.last_expiry) = (expires, expires.or(watch.last_expiry));
            if stirred || (last_contact.is_none() && !watch.dead) {
                (watch.since, watch.reprieves) = (sample.received, 0);
            } else if broken && !watch.dead && watch.reprieves < REPRIEVES {
                (watch.since, watch.reprieves) = (sample.received, watch.reprieves + 1);
            }
            watch.dead = match session.lease() {
                Some(lease) => sample.sent >= watch.since + lease,
                None => expires.is_none(),
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Polls once a second over `seconds`, and returns when a 10 s session is first dead.
    fn death(
        seconds: impl Iterator<Item = u64>,
        expiry_listed_at: impl Fn(u64) -> Option<i64>,
    ) -> Option<u64> {
        let session = SessionId::new(1, Some(Duration::from_secs(10)));
        let mut reaper = Reaper::new(Duration::from_secs(3));
        seconds.into_iter().find(|&second| {
            let at = |second| Timestamp::from_second(second).unwrap();
            let sample = Sample {
                sent: Duration::from_secs(second),
                time: at(second as i64),
                received: Duration::from_secs(second),
            };
            let listed = expiry_listed_at(second).map(|expires| (session, at(expires)));
            reaper.observe(sample, &listed.into_iter().collect(), [session].into());
            reaper.is_dead(session)
        })
    }

    #[test]
    fn a_session_is_dead_one_lease_after_its_last_renewal() {
        let listed = |second: u64| (second < 15).then_some(second.min(5) as i64 + 10);
        assert_eq!(death(0..60, listed), Some(15));
    }

    #[test]
    fn a_session_that_renews_is_never_dead() {
        assert_eq!(death(0..60, |second| Some(second as i64 / 2)), None);
    }

    #[test]
    fn an_expiry_stranded_in_the_future_does_not_keep_a_session_alive() {
        assert_eq!(death(0..60, |_| Some(9999)), Some(10));
    }

    #[test]
    fn the_watch_starts_again_after_an_outage() {
        let listed = |second| (second < 10).then_some(10);
        assert_eq!(death((0..5).chain(30..60), listed), Some(40));
    }

    #[test]
    fn a_link_that_keeps_stalling_puts_the_reaping_off_only_twice() {
        let listed = |second| (second < 10).then_some(10);
        assert_eq!(death((0..600).step_by(4), listed), Some(20));
    }

    #[test]
    fn the_watch_starts_again_when_a_session_is_deleted() {
        assert_eq!(death(0..60, |second| (second < 4).then_some(10)), Some(14));
    }
}
