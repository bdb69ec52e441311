//! Asks the store who is there and what is due, and listens for word of changes.
//!
//! One poll is on its way at a time. A store is polled steadily, and its
//! announcements only save waiting. The memory store announces every change, so a
//! node that is alone on it lists the jobs just once.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::brake::Obeyed;
use super::calls::{Calls, Reply};
use super::jobs::Jobs;
use super::membership::{Listing, Membership};
use super::roster::Roster;
use super::settings::Settings;
use super::store_clock::{Now, Sample};
use crate::host::Moment;
use crate::job::{SessionId, earlier, later};
use crate::limits::POLLED_HEADS;
use crate::store::{Bucket, Buckets, Due, Head, Hints, Share};
use crate::{Name, Result};

/// How far ahead a poll looks.
pub(super) const HORIZON: Duration = Duration::from_secs(2);
/// The most overdue jobs of other nodes that one poll shows.
const MOST_OVERDUE: usize = 512;

pub(super) struct Poll {
    pub(super) listing: Listing,
    /// `None` if announcements have told all.
    pub(super) heads: Option<Heads>,
    /// The node knew of no other when it asked, and none is listed.
    is_alone: bool,
}

impl Poll {
    /// The store's clock, as the poll's last call read it.
    pub(super) fn sample(&self) -> Sample {
        (self.heads.as_ref()).map_or(self.listing.sample(), |heads| heads.sample)
    }
}

pub(super) struct Heads {
    /// The poll's number, counted from the node's start.
    pub(super) number: u64,
    pub(super) sample: Sample,
    /// Every record in these buckets that wakes before `until` is in the list.
    pub(super) buckets: Buckets,
    pub(super) until: Timestamp,
    pub(super) list: Vec<(Name, Head)>,
}

/// When the next poll is needed.
#[derive(Clone, Copy, PartialEq)]
enum Pace {
    Steady,
    /// With the session in which the jobs were last listed, if the node was alone then.
    OnRequest {
        listed_alone: Option<SessionId>,
    },
}

pub(super) struct Poller {
    interval: Duration,
    lease: Duration,
    pace: Pace,
    hints: Arc<Hints>,
    /// How many polls have been sent, and the number of the last that was answered.
    sent: u64,
    answered: u64,
    is_polling: bool,
    is_wanted: bool,
    next: Moment,
    /// Once a lease, a poll is of all buckets.
    next_whole: Moment,
    /// Every poll is, until then.
    whole_until: Moment,
    /// When the last poll that was answered asked for the jobs.
    last_looked: Option<Moment>,
}

impl Poller {
    pub(super) fn new(settings: &Settings, calls: &mut Calls, is_private: bool) -> Self {
        let (hints, listening) = calls.store().listen();
        calls.spawn(|_| async {
            listening.await;
            Reply::Nothing
        });
        Self {
            interval: settings.poll_interval(),
            pace: match is_private {
                true => Pace::OnRequest { listed_alone: None },
                false => Pace::Steady,
            },
            hints,
            sent: 0,
            answered: 0,
            is_polling: false,
            is_wanted: false,
            next: Moment::ZERO,
            next_whole: Moment::ZERO,
            whole_until: Moment::ZERO,
            lease: settings.lease,
            last_looked: None,
        }
    }

    pub(super) fn sent(&self) -> u64 {
        self.sent
    }

    pub(super) fn answered(&self) -> u64 {
        self.answered
    }

    /// A job that wakes later than this shows in a poll that is yet to come.
    pub(super) fn horizon(&self, now: Timestamp) -> Timestamp {
        match self.pace {
            Pace::Steady => later(now, HORIZON),
            Pace::OnRequest { .. } => Timestamp::MAX,
        }
    }

    /// Has a poll come within the usual interval.
    pub(super) fn request(&mut self) {
        self.is_wanted = true;
    }

    /// Has a poll come now.
    pub(super) fn hurry(&mut self) {
        (self.is_wanted, self.next) = (true, Moment::ZERO);
    }

    /// Has a poll come now that shows all jobs, whatever has been announced.
    pub(super) fn start_afresh(&mut self) {
        if let Pace::OnRequest { listed_alone } = &mut self.pace {
            *listed_alone = None;
        }
        self.next_whole = Moment::ZERO;
        self.hurry();
    }

    /// Has every poll show all jobs, for as long as a session that has just ended can have runs.
    pub(super) fn look_at_all_for_a_lease(&mut self, now: Moment) {
        self.whole_until = now + self.lease;
    }

    pub(super) fn hints(&self) -> &Hints {
        &self.hints
    }

    /// The jobs that have been announced since the last call, and whether others may have changed too.
    pub(super) fn take_announcements(
        &mut self,
    ) -> (impl ExactSizeIterator<Item = (Name, Head)> + use<>, bool) {
        let (jobs, asks_for_poll) = self.hints.take();
        self.is_wanted |= asks_for_poll;
        (jobs.into_iter(), asks_for_poll)
    }

    pub(super) fn next_wake(&self, calls: &Calls) -> Option<Moment> {
        let is_wanted = self.is_wanted || self.pace == Pace::Steady;
        (is_wanted && !self.is_polling).then(|| self.next.max(calls.next_read()))
    }

    /// `spare` is how many workers the node could lend to others. If it is `wary`, it looks at every job.
    pub(super) fn poll(
        &mut self,
        calls: &Calls,
        (roster, membership, jobs, obeyed): (&mut Roster, &Membership, &Jobs, &Obeyed),
        (spare, wary): (usize, bool),
        now: Now,
    ) -> impl Future<Output = Result<Box<Poll>>> + use<> {
        (self.is_polling, self.is_wanted, self.next) = (true, false, now.moment + self.interval);
        if calls.store().polls().are_shared() {
            self.next = next_beat(now, self.interval);
        }
        self.sent += 1;
        let is_steady = self.pace == Pace::Steady;
        // A record outside the share may have a run under this node's session that the node does not know of.
        let looks_at_all = wary || now.moment >= self.next_whole || now.moment < self.whole_until;
        if looks_at_all {
            self.next_whole = now.moment + self.lease;
        }
        let mut buckets = match is_steady && !looks_at_all {
            true => roster.share(|peer| membership.is_silent(peer)),
            false => Buckets::all(),
        };
        let (mut referenced, is_whole) = (BTreeSet::new(), buckets == Buckets::all());
        for (name, slot) in jobs.slots() {
            let running = slot
                .record()
                .into_iter()
                .flat_map(|record| record.running());
            referenced.extend(running.filter_map(|run| run.session()));
            // Not for every job that it watches, or the share would spread to all buckets.
            if !is_whole && (slot.is_involved() || !slot.stand_in.is_watching) {
                buckets.add(Bucket::of_name(name));
            }
        }
        let share = Share {
            buckets,
            until: (obeyed.horizon().filter(|_| is_steady))
                .unwrap_or(Timestamp::MAX)
                .min(self.horizon(now.time)),
            limit: if is_steady { POLLED_HEADS } else { usize::MAX },
            overdue: overdue_by(now.time, calls.delays.head_start()),
            overdue_limit: if is_whole { 0 } else { spare.min(MOST_OVERDUE) },
        };
        let (store, number, obeyed) = (calls.store().clone(), self.sent, obeyed.version());
        let (me, known) = (membership.id(), roster.peers().versions());
        let has_heard_all = me.is_some() && self.pace == Pace::OnRequest { listed_alone: me };
        async move {
            let listing = Listing::read(&store, me, (&known, obeyed), referenced).await?;
            let is_alone = known.is_empty() && !listing.has_others_than(me);
            if has_heard_all && is_alone {
                return Ok(Box::new(Poll {
                    listing,
                    heads: None,
                    is_alone,
                }));
            }
            let due = store.polls().due(share);
            let (
                sample,
                Due {
                    own: mut list,
                    overdue,
                },
            ) = Sample::of(store.host(), due).await?;
            let last = list.last().filter(|_| list.len() == share.limit);
            let until = last.and_then(|(_, head)| head.wake).unwrap_or(share.until);
            list.extend(overdue);
            let heads = Some(Heads {
                number,
                sample,
                buckets,
                until,
                list,
            });
            Ok(Box::new(Poll {
                listing,
                heads,
                is_alone,
            }))
        }
    }

    pub(super) fn on_failure(&mut self) {
        (self.is_polling, self.is_wanted) = (false, true);
    }

    /// Says whether this poll came so long after the last that a head may have shown only in between.
    pub(super) fn on_answer(&mut self, poll: &Poll, me: Option<SessionId>) -> bool {
        (self.is_polling, self.answered) = (false, self.sent);
        let last = self.last_looked.replace(poll.sample().sent);
        let Pace::OnRequest { listed_alone } = &mut self.pace else {
            return last.is_some_and(|last| poll.sample().received > last + HORIZON);
        };
        let is_listed = poll.heads.is_some() || *listed_alone == me;
        *listed_alone = me.filter(|_| is_listed && poll.is_alone);
        false
    }
}

/// The latest wake of other nodes' jobs that a poll asks for. PostgreSQL's index knows only the second of a wake, so
/// this ends a second. Within one of the last two, every node's poll would read all jobs that are now at work.
fn overdue_by(now: Timestamp, head_start: Duration) -> Timestamp {
    let overdue = earlier(now, head_start);
    let second = Timestamp::from_second(overdue.as_second()).unwrap_or(overdue);
    match head_start < Duration::from_secs(2) {
        true => earlier(second, Duration::from_micros(1)),
        false => overdue,
    }
}

/// When the nodes of one process next poll together. With hundreds of them that keeps the process busy
/// for a while, so it is a little after the store's whole seconds, at which cron jobs are due.
fn next_beat(now: Now, interval: Duration) -> Moment {
    let (moment, period) = (now.moment.as_nanos() as i128, interval.as_nanos() as i128);
    // Coarse, so that the nodes' readings of the store's clock give one beat.
    let offset = now.time.as_nanosecond() - moment;
    let offset = offset - offset.rem_euclid(period / 10);
    let since_beat = (moment + offset - period / 5).rem_euclid(period);
    now.moment + interval - Duration::from_nanos(since_beat as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overdue_jobs_are_not_looked_for_in_a_second_that_may_be_busy() {
        let now = Timestamp::from_millisecond(10_900).unwrap();
        let by = |head_start| overdue_by(now, Duration::from_millis(head_start)).as_microsecond();
        assert_eq!(
            [by(250), by(1000), by(4000)],
            [9_999_999, 8_999_999, 6_900_000]
        );
    }

    #[test]
    fn nodes_of_one_process_poll_together_and_clear_of_whole_seconds() {
        let beat = |moment, time| {
            let now = Now {
                moment: Duration::from_millis(moment),
                time: Timestamp::from_millisecond(time).unwrap(),
            };
            next_beat(now, Duration::from_millis(500)).as_millis()
        };
        // The store's clock is 7,020 ms ahead, or 7,023 by another node's reading. So these are at 9.12 s and 9.62 s.
        assert_eq!(
            [beat(1_600, 8_620), beat(2_099, 9_122), beat(2_100, 9_120)],
            [2_100, 2_100, 2_600]
        );
    }
}
