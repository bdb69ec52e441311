//! What an alert has seen and told, and what it must tell next. Pure.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Alert, Kind, Status};
use crate::job::{earlier, later, task};

/// While news keeps coming, it is gathered into one notice for up to this long.
const GATHER: Duration = Duration::from_secs(10);
/// A trouble that is back this soon after its all-clear is flapping, and its
/// next all-clear waits until it has stayed away as long.
const CALM: Duration = Duration::from_secs(1800);
/// After a burst of notices there is one for each `PACE`. Chat robots allow 20 a minute.
const BURST: u32 = 10;
const PACE: Duration = Duration::from_secs(30);
/// A new alert's first look comes a little after its node has begun to run jobs.
const LOOK_BACK: Duration = Duration::from_secs(10);

/// A job is late for a moment whenever it is resumed, or its node comes back.
const LATE_FOR: Duration = Duration::from_secs(3);

/// A job or node, a [family](Kind::family) of troubles, and whether they are of [undone](Sight::undone) work.
pub(super) type Key = (Arc<str>, Kind, bool);
pub(super) type News = Vec<(Key, Status)>;

/// A trouble, as one look found it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Sight {
    /// Or the node, if it is about one. For a handler's tasks, the name of one with an empty key.
    pub(super) job: Arc<str>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) former_names: Vec<Arc<str>>,
    pub(super) kind: Kind,
    pub(super) since: Timestamp,
    pub(super) count: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) ended: Option<Timestamp>,
    /// The sequence of the latest run that it hit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) run: Option<i64>,
    /// The job is paused or finished, so no firing will end the trouble, and reminders are no use.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) quiet: bool,
    /// It is about work that no other firing does. That can last, and must not hide the job's other troubles.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) undone: bool,
    /// A person has asked not to be told of it for now, or it has ended in that time.
    #[serde(skip)]
    pub(super) silenced: bool,
}

impl Sight {
    pub(super) fn key(&self) -> Key {
        (self.job.clone(), self.kind.family(), self.undone)
    }

    fn concerns(&self, alert: &Alert) -> bool {
        self.kind.is_about_node()
            || alert.covers_renamed(task::label(&self.job), self.former_names.iter())
    }
}

/// What was last sent about a trouble, and when.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Told {
    Nothing,
    Open(Timestamp),
    Over(Timestamp),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Incident {
    #[serde(flatten)]
    pub(super) sight: Sight,
    pub(super) told: Told,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) flapping: bool,
    /// It has outlasted its grace, and so is told even if it ends before a send succeeds.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    confirmed: bool,
    /// When it was first seen, by any watcher.
    #[serde(default)]
    pub(super) seen: Timestamp,
    /// When more of a handler's tasks were last seen to have failed.
    #[serde(skip)]
    pub(super) grown: Timestamp,
}

/// What an alert keeps that is not about one job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Times {
    /// What ended before this is older than the alert.
    began: Option<Timestamp>,
    reminded: Option<Timestamp>,
    /// When the notices so far would have ended, had they been sent at the pace.
    paced: Option<Timestamp>,
}

impl Times {
    /// Notes that the alert is there now, unless it has been before, and says since when it is.
    pub(super) fn begin(&mut self, now: Timestamp) -> Timestamp {
        *self.began.get_or_insert(earlier(now, LOOK_BACK))
    }
}

#[derive(Debug, Default)]
pub(super) struct Incidents {
    pub(super) times: Times,
    pub(super) by_key: BTreeMap<Key, Incident>,
    /// Since when news has waited, and how much the last look had.
    gathering: Option<(Timestamp, usize)>,
}

#[derive(Clone, Copy)]
pub(super) struct Rules<'a> {
    pub(super) alert: &'a Alert,
    /// How long a job may be unattended, as it is while its node restarts.
    pub(super) grace: Duration,
    /// How long it is until the next look.
    pub(super) rest: Duration,
    /// The node is leaving, so nothing is held back for a later notice.
    pub(super) last_chance: bool,
}

/// Someone who asks for frequent reminders does not want to wait longer for anything else.
fn within_remind(alert: &Alert, time: Duration) -> Duration {
    alert.remind.map_or(time, |remind| remind.min(time))
}

pub(super) fn calm(alert: &Alert) -> Duration {
    within_remind(alert, CALM)
}

impl Incident {
    fn new(sight: &Sight, flapping: bool, now: Timestamp) -> Self {
        let mut sight = sight.clone();
        if sight.kind == Kind::Unattended {
            // The store does not say since when, so the grace counts from this look.
            sight.since = now;
        }
        Self {
            sight,
            told: Told::Nothing,
            flapping,
            confirmed: false,
            seen: now,
            grown: now,
        }
    }

    fn see(&mut self, sight: &Sight, alert: &Alert, now: Timestamp) {
        let is_back = sight.ended.is_none() || sight.ended != self.sight.ended;
        if let Told::Over(at) = self.told {
            if is_back && alert.wants(sight.kind) && !sight.silenced {
                *self = Self::new(sight, now < later(at, calm(alert)), now);
            }
            return;
        }
        // Its all-clear was due, and can have arrived with no record of that.
        if matches!(self.told, Told::Open(_)) && is_back && self.is_over(alert, now) {
            *self = Self {
                confirmed: true,
                ..Self::new(sight, true, now)
            };
            return;
        }
        if matches!(self.told, Told::Open(_)) && self.sight.quiet && !sight.quiet {
            // Whoever resumed the job knows. Reminders start afresh.
            self.told = Told::Open(now);
        }
        // A failed task stays until it is seen to, and must not hide those that fail long after it.
        if let Told::Open(at) = self.told
            && sight.count > self.sight.count
            && task::is_task(&sight.job)
            && sight.kind.family() == Kind::Failed.family()
        {
            if now >= later(at.max(self.grown), calm(alert)) {
                self.told = Told::Nothing;
            }
            self.grown = now;
        }
        let since = match sight.kind {
            Kind::Unattended => self.sight.since,
            _ => sight.since,
        };
        self.sight = Sight {
            since,
            ..sight.clone()
        };
    }

    /// It is no longer to be seen. Says whether it is still worth keeping.
    fn miss(&mut self, alert: &Alert, now: Timestamp) -> bool {
        match self.told {
            Told::Over(at) => return now < later(at, calm(alert)),
            Told::Open(_) if self.sight.quiet && self.sight.ended.is_none() => return false,
            _ if self.is_tentative() => return false,
            _ => {}
        }
        self.sight.ended.get_or_insert(now);
        true
    }

    /// Whether it counts only while it is seen without a break.
    pub(super) fn is_tentative(&self) -> bool {
        matches!(
            self.sight.kind,
            Kind::Unattended | Kind::Late | Kind::NotReloaded
        ) && self.told == Told::Nothing
            && !self.confirmed
    }

    /// Whether the next watcher must know of it. Otherwise a grace would begin anew with each
    /// deploy. That of a late job is too short to be worth the writes. So is a first sight: a
    /// node that starts or stops finds all its own jobs unattended.
    pub(super) fn is_stored(&self, now: Timestamp) -> bool {
        !self.is_tentative() || (self.sight.kind != Kind::Late && self.seen < now)
    }

    /// Whether it has ended, and has stayed away for long enough to say so.
    fn is_over(&self, alert: &Alert, now: Timestamp) -> bool {
        let is_calm = |ended| !self.flapping || !(ended..later(ended, calm(alert))).contains(&now);
        self.sight.ended.is_some_and(is_calm)
    }

    fn news(&self, rules: Rules<'_>, now: Timestamp) -> Option<Status> {
        let grace = if self.sight.kind == Kind::Late {
            LATE_FOR
        } else {
            rules.grace
        };
        if self.is_tentative() && now < later(self.seen, grace) {
            return None;
        }
        match (self.told, self.is_over(rules.alert, now)) {
            (Told::Nothing, false) if self.sight.silenced => None,
            (Told::Nothing, false) => Some(Status::Open),
            (Told::Nothing, true) => Some(Status::Passed),
            (Told::Open(_), true) => Some(Status::Cleared),
            _ => None,
        }
    }
}

impl Incidents {
    pub(super) fn new(times: Times, incidents: impl IntoIterator<Item = Incident>) -> Self {
        let keyed = |incident: Incident| (incident.sight.key(), incident);
        Self {
            times,
            by_key: incidents.into_iter().map(keyed).collect(),
            gathering: None,
        }
    }

    /// Takes in all that a look has found, and gives what to send now, the
    /// most urgent first. It gives the same again until that is [told](Self::told).
    pub(super) fn decide<'a>(
        &mut self,
        rules: Rules<'_>,
        sights: impl IntoIterator<Item = &'a Sight>,
        now: Timestamp,
    ) -> News {
        self.bring_back(rules.alert, now);
        self.take_in(rules.alert, sights, now);
        let mut news: News = (self.by_key.iter())
            .filter_map(|(key, incident)| Some((key.clone(), incident.news(rules, now)?)))
            .collect();
        let (first, before) = self.gathering.unwrap_or((now, 0));
        self.gathering = (!news.is_empty()).then_some((first, news.len()));
        let more_may_come = news.len() > before
            && rules.rest < GATHER
            && (first..later(first, GATHER)).contains(&now);
        if (more_may_come || !self.keeps_pace(rules.alert, now)) && !rules.last_chance {
            return News::new();
        }
        for (key, _) in &news {
            self.by_key
                .entry(key.clone())
                .and_modify(|incident| incident.confirmed |= incident.is_tentative());
        }
        news.extend(self.reminders(rules, now));
        news.sort_by_key(|((_, family, _), status)| (*status, *family));
        news
    }

    /// A store's clock that was ahead, and has been put right, leaves times in the future.
    /// Whatever counts from them would wait for the clock to get there again.
    fn bring_back(&mut self, alert: &Alert, now: Timestamp) {
        let times = &mut self.times;
        times.began = times.began.min(Some(now));
        times.reminded = times.reminded.min(Some(now));
        times.paced = (times.paced).min(Some(later(now, within_remind(alert, PACE) * BURST)));
        for incident in self.by_key.values_mut() {
            if incident.is_tentative() {
                incident.sight.since = incident.sight.since.min(now);
                incident.seen = incident.seen.min(now);
            }
            if let Told::Open(at) | Told::Over(at) = &mut incident.told {
                *at = now.min(*at);
            }
        }
    }

    fn take_in<'a>(
        &mut self,
        alert: &Alert,
        sights: impl IntoIterator<Item = &'a Sight>,
        now: Timestamp,
    ) {
        let began = self.times.begin(now);
        let mut seen = BTreeSet::new();
        for sight in sights.into_iter().filter(|sight| sight.concerns(alert)) {
            // Of two with one key, the one that has not ended comes first.
            if seen.contains(&sight.key()) {
                continue;
            }
            self.follow_rename(sight);
            let is_news = !sight.silenced
                && alert.wants(sight.kind)
                && sight.ended.is_none_or(|end| end >= began);
            match self.by_key.entry(sight.key()) {
                Entry::Occupied(known) => known.into_mut().see(sight, alert, now),
                Entry::Vacant(new) if is_news => drop(new.insert(Incident::new(sight, false, now))),
                Entry::Vacant(_) => continue,
            }
            seen.insert(sight.key());
        }
        self.by_key.retain(|key, incident| {
            let is_wanted = incident.sight.concerns(alert) && alert.wants_family(key.1);
            is_wanted && (seen.contains(key) || incident.miss(alert, now))
        });
    }

    /// A trouble goes with its job to a new name, and so does what has been told of it.
    fn follow_rename(&mut self, sight: &Sight) {
        let is_same = |known: &Incident| known.sight.since == sight.since;
        for name in sight.former_names.iter().filter(|name| **name != sight.job) {
            let key = (name.clone(), sight.kind.family(), sight.undone);
            if let Entry::Occupied(former) = self.by_key.entry(key)
                && is_same(former.get())
            {
                let mut incident = former.remove();
                incident.sight.job = sight.job.clone();
                incident.sight.former_names.clone_from(&sight.former_names);
                // One look can find the trouble under both names.
                if !self.by_key.get(&sight.key()).is_some_and(is_same) {
                    self.by_key.insert(sight.key(), incident);
                }
            }
        }
    }

    /// One reminder covers all that is open, so that many troubles bring no more than one.
    fn reminders(&self, rules: Rules<'_>, now: Timestamp) -> News {
        let open = || {
            self.by_key.iter().filter_map(move |(key, incident)| {
                let lasts = !incident.sight.quiet
                    && !incident.sight.silenced
                    && incident.news(rules, now).is_none();
                match incident.told {
                    Told::Open(at) if lasts => Some((key, at)),
                    _ => None,
                }
            })
        };
        let last = open().map(|(_, at)| at).min().max(self.times.reminded);
        match last.zip(rules.alert.remind) {
            Some((last, interval)) if now >= later(last, interval) => {
                let reminder = |(key, _): (&Key, _)| (key.clone(), Status::Reminder);
                open().map(reminder).collect()
            }
            _ => News::new(),
        }
    }

    fn keeps_pace(&self, alert: &Alert, now: Timestamp) -> bool {
        let pace = within_remind(alert, PACE);
        self.times.paced <= Some(later(now, pace * (BURST - 1)))
    }

    /// Notes that `news` has been sent.
    pub(super) fn told(&mut self, alert: &Alert, news: &News, now: Timestamp) {
        for (key, status) in news {
            match (status, self.by_key.get_mut(key)) {
                (Status::Reminder, _) => self.times.reminded = Some(now),
                (Status::Open, Some(incident)) => incident.told = Told::Open(now),
                (_, Some(incident)) => incident.told = Told::Over(now),
                (_, None) => {}
            }
        }
        let from = self.times.paced.map_or(now, |paced| paced.max(now));
        self.times.paced = Some(later(from, within_remind(alert, PACE)));
        self.gathering = None;
    }
}
