//! Finding and counting jobs by their heads, which are a small part of their records.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use super::nodes::Nodes;
use super::{Client, JobStatus, LaneStatus};
use crate::Name;
use crate::job::{Spec, later, task};
use crate::limits::{PAGE, POLLED_HEADS};
use crate::store::{Flags, Head, Kind};
use crate::{Lane, Result, pattern};

/// Few enough not to hold up Redis, which does one thing at a time.
pub(super) const HEADS: usize = 2000;
/// How many of a lane's jobs are read to show its queue.
const LANE_JOBS: usize = 5 * PAGE;

/// Which jobs [`Client::jobs`] gives. Default: the first 100, in the byte order of their names.
#[derive(Clone, Debug)]
#[must_use]
pub struct JobFilter {
    after: Arc<str>,
    search: String,
    pattern: Option<String>,
    only: Option<Condition>,
    limit: usize,
    pub(crate) skips_unreadable: bool,
    shows_unused_names: bool,
}

/// Something that can be true of a job, to [filter](JobFilter::only) by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Condition {
    /// It has [troubles](JobStatus::troubles), ended or not.
    Troubled,
    /// It is paused.
    Paused,
    /// A run is running or stuck.
    Running,
    /// A run is pending.
    Pending,
    /// It is [unattended](JobStatus::is_unattended).
    Unattended,
}

impl JobFilter {
    /// The default filter.
    pub fn new() -> Self {
        Self {
            after: Arc::default(),
            search: String::new(),
            pattern: None,
            only: None,
            limit: 100,
            skips_unreadable: false,
            shows_unused_names: false,
        }
    }

    /// Only names that come after this one.
    pub fn after(mut self, name: impl AsRef<str>) -> Self {
        // No name holds a NUL, and not every store can be asked about one.
        self.after = name.as_ref().split('\0').next().unwrap_or_default().into();
        self
    }

    /// Only names that hold this text, in either letter case.
    pub fn search(mut self, text: impl AsRef<str>) -> Self {
        self.search = text.as_ref().to_lowercase();
        self
    }

    /// Only names that match this as a whole, in which `*` stands for any text.
    pub fn matching(mut self, pattern: impl AsRef<str>) -> Self {
        self.pattern = Some(pattern.as_ref().into());
        self
    }

    /// Only jobs in this condition.
    pub fn only(mut self, condition: Condition) -> Self {
        self.only = Some(condition);
        self
    }

    /// Leaves out the jobs whose records are damaged, rather than fail.
    #[doc(hidden)]
    pub fn readable(mut self) -> Self {
        self.skips_unreadable = true;
        self
    }

    /// As [`readable`](Self::readable), and with a renamed job's names that no live node uses.
    #[doc(hidden)]
    pub fn with_unused_names(mut self) -> Self {
        self.shows_unused_names = true;
        self
    }

    /// At most this many, and never more than [`PAGE`].
    pub fn limit(mut self, limit: usize) -> Self {
        self.limit = limit.min(PAGE);
        self
    }

    /// The filter for what follows `page`, which this one gave; `None` if that was not full.
    ///
    /// ```
    /// # async fn list(client: tickonce::Client) -> tickonce::Result<()> {
    /// let mut next = Some(tickonce::JobFilter::new());
    /// while let Some(filter) = next {
    ///     let page = client.jobs(&filter).await?;
    ///     page.iter().for_each(|status| println!("{}", status.job().name()));
    ///     next = filter.next_page(&page);
    /// }
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn next_page(self, page: &[JobStatus]) -> Option<Self> {
        let last = page.last().filter(|_| page.len() >= self.limit)?;
        Some(self.after(last.job().name()))
    }
}

impl Default for JobFilter {
    fn default() -> Self {
        Self::new()
    }
}

/// Whether no node can run the job; `None` if only its record can tell.
fn is_unattended(head: &Head, nodes: &Nodes) -> Option<bool> {
    let (route, _) = Spec::split_route(head.route);
    match nodes.undrained().any(|node| node.can_run(route, None)) {
        _ if head.flags.contains(Flags::Done) || head.flags.contains(Flags::Dormant) => Some(false),
        true if head.flags.contains(Flags::Narrowed) => None,
        false if head.flags.contains(Flags::Busy) => None,
        served => Some(!served),
    }
}

/// Whether a run may have gone on, or a due job waited, for long enough to be a trouble.
fn may_be_held_up(head: &Head, nodes: &Nodes) -> bool {
    let has = |flag| head.flags.contains(flag);
    match head.wake {
        // Every job falls overdue then, and none is late.
        _ if nodes.is_in_maintenance() => has(Flags::Busy) || has(Flags::Standby),
        _ if has(Flags::Waiting) || has(Flags::Standby) => true,
        // A dependent's head hides its times. Reading every one is worth it only if some node is behind.
        Some(_) if head.is_always_awake() => {
            has(Flags::Busy) || nodes.all.iter().any(|node| node.saturated)
        }
        Some(wake) => later(wake, nodes.patience()) <= nodes.read && !has(Flags::Done),
        None => false,
    }
}

impl Condition {
    fn may_hold(self, head: &Head, nodes: &Nodes) -> bool {
        let unattended = || is_unattended(head, nodes) != Some(false);
        let paused = head.flags.contains(Flags::Paused);
        match self {
            Self::Troubled => {
                head.flags.contains(Flags::Troubled)
                    || (!paused && unattended())
                    || may_be_held_up(head, nodes)
            }
            Self::Paused => paused,
            Self::Running => head.flags.contains(Flags::Busy),
            Self::Pending => head.flags.contains(Flags::Waiting),
            Self::Unattended => unattended(),
        }
    }

    fn holds(self, job: &JobStatus) -> bool {
        match self {
            Self::Troubled => !job.troubles().is_empty(),
            Self::Paused => job.is_paused(),
            Self::Running => job.running() > 0,
            Self::Pending => job.pending() > 0,
            Self::Unattended => job.is_unattended(),
        }
    }
}

/// How many jobs there are, and how many are in each [`Condition`].
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Census {
    jobs: usize,
    running: usize,
    pending: usize,
    paused: usize,
    unattended: usize,
}

impl Census {
    /// All of them.
    pub fn jobs(&self) -> usize {
        self.jobs
    }

    /// Those with a run that is running or stuck.
    pub fn running(&self) -> usize {
        self.running
    }

    /// Those with a pending run.
    pub fn pending(&self) -> usize {
        self.pending
    }

    /// Those that are paused.
    pub fn paused(&self) -> usize {
        self.paused
    }

    /// Those that no live node can run.
    pub fn unattended(&self) -> usize {
        self.unattended
    }
}

impl Client {
    /// A page of the jobs. A search or a condition may take a look at every job's name.
    /// A record that cannot be read meets no condition, and without a condition is an error.
    pub async fn jobs(&self, filter: &JobFilter) -> Result<Vec<JobStatus>> {
        let (nodes, limit) = (self.live_nodes().await?, filter.limit);
        let is_plain =
            filter.search.is_empty() && filter.pattern.is_none() && filter.only.is_none();
        let step = if is_plain { limit.max(100) } else { HEADS };
        let may_match = |(name, head): &(Name, Head)| {
            filter.only.is_none_or(|only| only.may_hold(head, &nodes))
                && filter
                    .pattern
                    .as_ref()
                    .is_none_or(|pattern| pattern::matches(pattern, name))
                && (filter.search.is_empty() || name.to_lowercase().contains(&filter.search))
        };
        let (mut after, mut found) = (Some(filter.after.clone()), Vec::new());
        while found.len() < limit && after.is_some() {
            let heads = self.heads(&mut after, step).await?.into_iter();
            let names: Vec<Name> = heads.filter(may_match).map(|(name, _)| name).collect();
            for names in names.chunks(if is_plain { limit } else { limit.max(100) }) {
                let mut jobs = match filter.only.is_some() || filter.skips_unreadable {
                    _ if filter.shows_unused_names => {
                        self.load_each(names, &nodes).await?.flatten().collect()
                    }
                    true => self.load_readable(names, &nodes).await?,
                    false => self.load(names, &nodes).await?,
                };
                jobs.retain(|job| filter.only.is_none_or(|only| only.holds(job)));
                jobs.sort_by(|a, b| a.job().name().cmp(b.job().name()));
                found.append(&mut jobs);
                if found.len() >= limit {
                    break;
                }
            }
        }
        found.truncate(limit);
        Ok(found)
    }

    /// The jobs that have live runs or are next due by `until`, the earliest
    /// first: at most `limit`, and never more than [`PAGE`].
    pub async fn soonest(&self, until: Timestamp, limit: usize) -> Result<Vec<JobStatus>> {
        let limit = limit.min(PAGE);
        let mut heads = self.waking(until, limit + PAGE).await?;
        let (nodes, mut jobs) = (self.live_nodes().await?, Vec::new());
        heads.sort_by_key(|(_, head)| head.wake);
        let names: Vec<Name> = heads.into_iter().map(|(name, _)| name).collect();
        let is_live = |job: &JobStatus| job.running() + job.pending() > 0;
        for names in names.chunks(limit.max(100)) {
            jobs.append(&mut self.load_readable(names, &nodes).await?);
            jobs.retain(|job| is_live(job) || job.next().is_some_and(|next| next <= until));
            if jobs.len() >= limit {
                break;
            }
        }
        jobs.sort_by_key(|job| (!is_live(job), job.next()));
        jobs.truncate(limit);
        Ok(jobs)
    }

    /// The first `wanted` heads. Dependents wake at all times, so only a page of
    /// them counts, besides those with live runs.
    async fn waking(&self, until: Timestamp, wanted: usize) -> Result<Vec<(Name, Head)>> {
        let mut asked = wanted;
        loop {
            let poll = self.store.jobs().poll(Kind::Job, until, asked);
            let (_, mut heads) = self.store.call(poll).await?;
            let is_all = heads.len() < asked || asked == POLLED_HEADS;
            let mut dependents = 0;
            heads.retain(|(name, head)| {
                let is_live =
                    head.flags.contains(Flags::Busy) || head.flags.contains(Flags::Waiting);
                let only_follows = head.is_always_awake() && !is_live;
                dependents += usize::from(only_follows);
                !head.is_tombstone()
                    && !task::is_task(name)
                    && (!only_follows || dependents <= PAGE)
            });
            if is_all || heads.len() >= wanted {
                return Ok(heads);
            }
            asked = (asked * 4).min(POLLED_HEADS);
        }
    }

    /// Counts the jobs, by a look at every one's name.
    pub async fn census(&self) -> Result<Census> {
        let nodes = self.live_nodes().await?;
        let (mut after, mut census) = (Some(Name::default()), Census::default());
        while after.is_some() {
            let mut unsure = Vec::new();
            for (name, head) in self.heads(&mut after, HEADS).await? {
                let (route, _) = Spec::split_route(head.route);
                if head.flags.contains(Flags::Standby)
                    && !nodes.all.iter().any(|node| node.can_run(route, None))
                {
                    continue;
                }
                census.jobs += 1;
                census.running += usize::from(head.flags.contains(Flags::Busy));
                census.pending += usize::from(head.flags.contains(Flags::Waiting));
                census.paused += usize::from(head.flags.contains(Flags::Paused));
                match is_unattended(&head, &nodes) {
                    Some(unattended) => census.unattended += usize::from(unattended),
                    None => unsure.push(name),
                }
            }
            for names in unsure.chunks(PAGE) {
                let jobs = self.load_readable(names, &nodes).await?;
                census.unattended += jobs.iter().filter(|job| job.is_unattended()).count();
            }
        }
        Ok(census)
    }

    /// The lanes that live nodes define, by name, with the runs of up to 5,000 jobs.
    pub async fn lanes(&self) -> Result<Vec<LaneStatus>> {
        let nodes = self.live_nodes().await?;
        let mut lanes: Vec<&Lane> = nodes.all.iter().flat_map(|node| &node.lanes).collect();
        lanes.sort_by_key(|lane| &lane.name);
        lanes.dedup_by_key(|lane| &lane.name);
        let is_live =
            |head: &Head| head.flags.contains(Flags::Busy) || head.flags.contains(Flags::Waiting);
        let (mut after, mut names) = ((!lanes.is_empty()).then(Name::default), Vec::new());
        while after.is_some() && names.len() < LANE_JOBS {
            let heads = self.heads(&mut after, HEADS).await?.into_iter();
            let live = heads.filter(|(_, head)| Spec::split_route(head.route).1 && is_live(head));
            names.extend(live.map(|(name, _)| name));
        }
        names.truncate(LANE_JOBS);
        let mut jobs = Vec::new();
        for names in names.chunks(PAGE) {
            jobs.append(&mut self.load_readable(names, &nodes).await?);
        }
        Ok(lanes
            .into_iter()
            .map(|lane| LaneStatus::new(lane, &jobs))
            .collect())
    }

    /// Up to `most` jobs' heads that follow `after`, which moves on, and is `None` after the last.
    pub(super) async fn heads(
        &self,
        after: &mut Option<Name>,
        most: usize,
    ) -> Result<Vec<(Name, Head)>> {
        let from = after.take().unwrap_or_default();
        let heads = self
            .store
            .jobs()
            .heads(Kind::Job, task::LAST_NAME.max(&from), most);
        let mut heads = self.store.call(heads).await?;
        *after = heads.get(most - 1).map(|(name, _)| name.clone());
        heads.retain(|(_, head)| !head.is_tombstone());
        if after.is_some() {
            // A memory store never waits, and runs may share this thread.
            tokio::task::yield_now().await;
        }
        Ok(heads)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::{Job, Schedule, Store};

    #[tokio::test]
    async fn pages_follow_each_other_until_one_is_not_full() {
        let client = Client::new(Store::memory());
        for name in ["a1", "a2", "b", "a3", "a4"] {
            let job = Job::new(name, Schedule::on_demand());
            client.put(job.handler("work")).await.unwrap();
        }
        for (limit, expected) in [(0, ""), (2, "a1a2|a3a4|"), (3, "a1a2a3|a4")] {
            let mut next = Some(JobFilter::new().search("a").limit(limit));
            let mut pages: Vec<String> = Vec::new();
            while let Some(filter) = next {
                let page = client.jobs(&filter).await.unwrap();
                pages.push(page.iter().map(|status| status.job().name()).collect());
                next = filter.next_page(&page);
            }
            assert_eq!(pages.join("|"), expected);
        }
    }

    #[tokio::test]
    async fn a_long_scan_of_a_memory_store_lets_other_tasks_run() {
        let client = Client::new(Store::memory());
        for n in 0..=HEADS {
            let job = Job::new(n.to_string(), Schedule::on_demand());
            client.put(job.handler("work")).await.unwrap();
        }
        tokio::task::yield_now().await;
        assert!(client.census().now_or_never().is_none());
        assert_eq!(client.census().await.unwrap().jobs(), HEADS + 1);
    }
}
