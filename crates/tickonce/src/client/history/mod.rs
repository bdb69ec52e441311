//! Finding runs.

mod search;

use std::cmp::Reverse;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{Client, HEADS, RunFilter};
use crate::cluster::{links, unmarked};
use crate::job::{later, task};
use crate::limits::{PAGE, POLLED_HEADS};
use crate::store::marks::first_of_firing;
use crate::store::{Among, Flags, Kind, Mark, Page, codec};
use crate::{Error, ErrorKind, Firing, Name, Result, Run, RunId, RunState};
use search::{Names, Search};

/// How many pages one search reads. They grow to [`PAGE`] runs.
const STEPS: usize = 24;
const READS_AT_ONCE: usize = 4;
/// A run's start can be this far ahead of the store's clock, as its node reckons that.
const AHEAD: std::time::Duration = std::time::Duration::from_secs(2);

/// What one [search](Client::find_runs) has found.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct FoundRuns {
    runs: Vec<Run>,
    rest: Option<RunId>,
}

impl FoundRuns {
    /// Newest first.
    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    /// Pass it to [`RunFilter::before`] to search on. `None` if there are no more.
    pub fn rest(&self) -> Option<RunId> {
        self.rest
    }
}

impl Client {
    /// A page of the history, newest first. Runs that have not ended are in it too.
    /// A [renamed](crate::Job::renamed_from) job's runs go on with those under its former names.
    pub async fn runs(&self, filter: &RunFilter) -> Result<Vec<Run>> {
        let (mut filter, mut runs) = (filter.clone().limit(filter.limit.min(PAGE)), Vec::new());
        loop {
            let mut found = self.find_runs(&filter).await?;
            filter.limit -= found.runs.len();
            runs.append(&mut found.runs);
            match found.rest.filter(|_| filter.limit > 0) {
                Some(rest) => filter = filter.before(rest),
                None => return Ok(runs),
            }
        }
    }

    /// Like [`runs`](Self::runs), but it stops short once it has read some 20,000. That takes conditions
    /// which many runs meet alone and few together, or a history that the first release stored.
    #[doc(hidden)]
    pub async fn find_runs(&self, filter: &RunFilter) -> Result<FoundRuns> {
        let (limit, names) = (filter.limit.min(PAGE), self.names_for(filter).await?);
        let search = Search { filter, names };
        let mut found = match filter.state {
            _ if limit == 0 => FoundRuns {
                runs: Vec::new(),
                rest: None,
            },
            Some(RunState::Running) => self.running(&search).await?,
            _ => self.search(&search, limit).await?,
        };
        if found.runs.len() > limit {
            found.runs.truncate(limit);
            found.rest = found.runs.last().map(Run::id);
        }
        Ok(found)
    }

    async fn search(&self, search: &Search<'_>, limit: usize) -> Result<FoundRuns> {
        let (marked, plain) = (search.ways(true), search.ways(false));
        let unmarked = match marked != plain && !search.filter.of_tasks {
            true => unmarked::last(&self.store).await?,
            false => 0,
        };
        let first_marked = RunId {
            sequence: unmarked + 1,
            job_key: 0,
        };
        let (mut runs, mut rest) = (Vec::new(), Some(search.start()));
        for step in 0..STEPS {
            let Some(before) = rest.filter(|_| runs.len() < limit) else {
                break;
            };
            let has_marks = before > first_marked;
            let ways = if has_marks { &marked } else { &plain };
            // One more than is wanted tells whether there are more.
            let size = ((limit + 1) << (step / ways.len())).min(PAGE);
            let (read, mut reached) = self
                .read_way(&ways[step % ways.len()], before, size)
                .await?;
            if has_marks && unmarked > 0 {
                reached = reached.max(Some(first_marked));
            }
            runs.extend(
                read.into_iter()
                    .filter(|run| Some(run.id()) >= reached && search.wants(run)),
            );
            rest = reached.filter(|reached| reached.sequence >= search.floor());
            // A memory store never waits, and runs may share this thread.
            if step > 0 {
                tokio::task::yield_now().await;
            }
        }
        Ok(FoundRuns { runs, rest })
    }

    /// About `size` runs of these indexes, newest first, and the id down to which none is missing; `None` if that is all the way.
    async fn read_way(
        &self,
        way: &[Among],
        before: RunId,
        size: usize,
    ) -> Result<(Vec<Run>, Option<RunId>)> {
        let limit = size.min(size * 4 / way.len().max(1) + 2);
        let reads = Vec::from_iter(way.iter().map(|&among| {
            self.history(Page {
                among,
                before,
                limit,
            })
        }));
        let pages: Vec<Vec<Run>> = stream::iter(reads)
            .buffered(READS_AT_ONCE)
            .try_collect()
            .await?;
        let reached = pages
            .iter()
            .filter_map(|page| page.get(limit - 1))
            .map(Run::id)
            .max();
        let mut runs = Vec::from_iter(pages.into_iter().flatten());
        runs.sort_by_key(|run| Reverse(run.id()));
        runs.dedup_by_key(|run| run.id());
        Ok((runs, reached))
    }

    /// They have no index of their own, since their jobs' records have them.
    async fn running(&self, search: &Search<'_>) -> Result<FoundRuns> {
        let poll = self
            .store
            .jobs()
            .poll(Kind::Job, later(self.now().await?, AHEAD), POLLED_HEADS);
        let heads = self.store.call(poll).await?.1.into_iter();
        let busy = heads.filter(|(name, head)| {
            head.flags.contains(Flags::Busy) && task::is_task(name) == search.filter.of_tasks
        });
        let mut runs = Vec::new();
        for names in Vec::from_iter(busy.map(|(name, _)| name)).chunks(PAGE) {
            for record in links::records(&self.store, names).await? {
                runs.extend(
                    record
                        .running()
                        .map(|run| record.run(run))
                        .filter(|run| search.wants(run)),
                );
            }
        }
        runs.sort_by_key(|run| Reverse(run.id()));
        Ok(FoundRuns { runs, rest: None })
    }

    async fn names_for(&self, filter: &RunFilter) -> Result<Option<Names>> {
        let is_found = |name: &Name| {
            filter
                .search
                .as_ref()
                .is_none_or(|(text, _)| name.to_lowercase().contains(text))
        };
        let mut present = match (&filter.job, &filter.search) {
            (None, None) => return Ok(None),
            (Some(job), _) => vec![job.clone()],
            (None, Some((_, whole))) => vec![whole.clone()],
        };
        if filter.job.is_none() && filter.of_tasks {
            present.extend(self.handlers_with_tasks().await?);
            present.extend(
                self.live_nodes()
                    .await?
                    .all
                    .into_iter()
                    .flat_map(|node| node.handlers.into_keys()),
            );
        } else if filter.job.is_none() {
            let mut after = Some(Name::default());
            while after.is_some() {
                let heads = self.heads(&mut after, HEADS).await?;
                present.extend(heads.into_iter().map(|(name, _)| name).filter(is_found));
            }
        }
        present.retain(|name| is_found(name) && !name.contains('\0'));
        let mut names = Names::new();
        if !filter.of_tasks && (1..=PAGE).contains(&present.len()) {
            for record in links::records(&self.store, &present).await? {
                for former in record.former() {
                    let last = names.entry(former.name.clone()).or_default();
                    *last = former.until.max(*last);
                }
            }
        }
        names.extend(present.into_iter().map(|name| (name, i64::MAX)));
        Ok(Some(names))
    }

    /// The run with that id, unless it has been pruned.
    pub async fn run(&self, id: RunId) -> Result<Option<Run>> {
        let before = RunId {
            sequence: id.sequence.saturating_add(1),
            ..id
        };
        let page = Page {
            among: Among::Job(id.job_key),
            before,
            limit: 1,
        };
        Ok(self.history(page).await?.pop().filter(|run| run.id() == id))
    }

    pub(super) async fn existing_run(&self, id: RunId) -> Result<Run> {
        let missing = || Error::new(ErrorKind::NotFound, format_args!("there is no run {id}"));
        self.run(id).await?.ok_or_else(missing)
    }

    /// All attempts and shards of this run's firing. Fails with [`NotFound`](ErrorKind::NotFound) if there is no such run.
    pub async fn firing(&self, id: RunId) -> Result<Firing> {
        let run = self.existing_run(id).await?;
        let first = first_of_firing(&run.job, &run.entry);
        // The first is read before the others, since the commit that ends an attempt adds the next.
        let mut runs = Vec::from_iter(self.run(first).await?);
        let among = Among::Marked(Mark::firing(first));
        let mut before = Some(RunId::LAST);
        while let Some(rest) = before {
            let (read, reached) = self.read_way(&[among], rest, PAGE).await?;
            runs.extend(read);
            before = reached;
        }
        if first.sequence <= unmarked::last(&self.store).await? {
            let later = self
                .store
                .call(self.store.jobs().runs_after(first, PAGE))
                .await?;
            runs.extend(
                later
                    .into_iter()
                    .filter_map(|(_, body)| codec::run((run.job.clone(), body)).ok()),
            );
        }
        runs.push(run);
        runs.retain(|other| first_of_firing(&other.job, &other.entry) == first);
        Ok(Firing::new(runs))
    }

    /// Waits until this run's firing is over, retries and shards included, and gives the run that [decides](Firing::outcome) it.
    /// It asks four times a second, and goes on through an outage of the store. Cancel-safe.
    pub async fn wait_for(&self, id: RunId) -> Result<Run> {
        loop {
            match self
                .firing(id)
                .await
                .map(|firing| firing.outcome().cloned())
            {
                Ok(Some(run)) => return Ok(run),
                Err(error) if error.kind() != ErrorKind::Unavailable => return Err(error),
                _ => tokio::time::sleep(std::time::Duration::from_millis(250)).await,
            }
        }
    }

    pub(super) async fn history(&self, page: Page) -> Result<Vec<Run>> {
        let rows = self.store.call(self.store.jobs().history(page)).await?;
        rows.into_iter().map(codec::run).collect()
    }
}
