//! From format 1 to format 2, before a namespace's jobs are first used.
//!
//! 1. The backend changes its layout, so that no process of the first release can write
//!    a job any more, and notes that the jobs are yet to be rewritten.
//! 2. Each job is entered in the index of subscribers, and then rewritten.
//! 3. The note is deleted.
//!
//! Each step can be repeated, and each job's is a compare-and-set. So any number of
//! processes can migrate at once, and any can take up where another was killed.
//! Locks, history and documents are the same in both formats.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep, timeout};

use super::{CONFLICTS, JobStore, Kind, Select, Stored, TIMEOUT, TOO_FAST, Write};
use super::{codec, subscribers};
use crate::job::{Change, Record};
use crate::{Error, ErrorKind, Name, Result, locked};

/// For building an index over all jobs.
const LAYOUT_TIMEOUT: Duration = Duration::from_secs(600);
/// The most jobs in one commit, and the bytes at which it takes no more.
const BATCH: usize = 250;
const BATCH_BYTES: usize = 1 << 20;
const CONFLICT_PAUSE: Duration = Duration::from_millis(20);

/// A backend's part in a migration.
#[async_trait]
pub(super) trait Schema: Send + Sync {
    async fn stage(&self) -> Result<Stage>;

    /// Those of every namespace that shares the layout. It works at every stage.
    async fn live_nodes(&self) -> Result<Vec<LiveNode>>;

    /// Refuses a server whose settings would keep a node from storing jobs. It works at every stage.
    async fn check_fit(&self) -> Result<()> {
        Ok(())
    }

    /// Leaves [`Stage::OldLayout`].
    async fn upgrade_layout(&self) -> Result<()>;

    /// For rewriting the jobs.
    fn records(&self) -> &dyn JobStore;

    /// Leaves [`Stage::OldJobs`].
    async fn finish(&self) -> Result<()>;
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    OldLayout,
    /// Some of the namespace's jobs may still be in format 1.
    OldJobs,
    Current,
}

/// A node whose session has not expired.
pub(super) struct LiveNode {
    pub(super) other_namespace: Option<Arc<str>>,
    pub(super) manifest: Arc<str>,
}

pub(crate) struct Migration {
    schema: Arc<dyn Schema>,
    done: OnceCell<()>,
    activity: Mutex<Activity>,
}

#[derive(Clone, Copy)]
enum Activity {
    None,
    Running,
    Ended(Instant),
}

/// Says that the migration is running, until it is dropped.
struct Running<'a>(&'a Mutex<Activity>);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        *locked(self.0) = Activity::Ended(Instant::now());
    }
}

impl Migration {
    pub(super) fn new(schema: Arc<dyn Schema>) -> Self {
        Self {
            schema,
            done: OnceCell::new(),
            activity: Mutex::new(Activity::None),
        }
    }

    /// Migrates what is left to migrate. After a failure, the next call tries again.
    pub(super) async fn complete(&self) -> Result<()> {
        // Boxed, since every call to the store has room for this future.
        let done = self.done.get_or_try_init(|| Box::pin(self.run()));
        done.await.copied()
    }

    pub(super) async fn check_fit(&self) -> Result<()> {
        self.schema.check_fit().await
    }

    pub(super) async fn is_needed(&self) -> Result<bool> {
        Ok(self.schema.stage().await? != Stage::Current)
    }

    pub(super) fn was_busy_within(&self, span: Duration) -> bool {
        match *locked(&self.activity) {
            Activity::None => false,
            Activity::Running => true,
            Activity::Ended(at) => at.elapsed() < span,
        }
    }

    async fn run(&self) -> Result<()> {
        let schema = &*self.schema;
        let stage = schema.stage().await?;
        if stage == Stage::Current {
            return Ok(());
        }
        refuse_old_nodes(schema, stage).await?;
        tracing::warn!(
            "migrating what the first release stored, which that release cannot use afterwards"
        );
        // It goes on, so that what is there can be read and exported.
        if let Err(unfit) = bounded(TIMEOUT, schema.check_fit()).await
            && unfit.kind() == ErrorKind::Invalid
        {
            tracing::warn!("no node can start yet: {unfit}");
        }
        *locked(&self.activity) = Activity::Running;
        let _running = Running(&self.activity);
        let steps = async {
            if stage == Stage::OldLayout {
                bounded(LAYOUT_TIMEOUT, schema.upgrade_layout()).await?;
                // One may have started meanwhile. It can do nothing now, but may have runs.
                refuse_old_nodes(schema, Stage::OldJobs).await?;
            }
            rewrite_jobs(schema.records()).await?;
            bounded(TIMEOUT, schema.finish()).await
        };
        let failed = |error: Error| error.about("cannot migrate what the first release stored");
        steps.await.map_err(failed)
    }
}

async fn bounded<T>(limit: Duration, step: impl Future<Output = Result<T>>) -> Result<T> {
    let silent = |_| Error::unavailable(format_args!("no answer within {limit:?}"));
    timeout(limit, step).await.map_err(silent)?
}

/// What a body holds, if it is of format 1.
fn in_format_1<T: DeserializeOwned>(body: &str) -> Option<T> {
    #[derive(Deserialize)]
    struct Envelope<T> {
        format: u32,
        data: T,
    }
    let envelope: Envelope<T> = serde_json::from_str(body).ok()?;
    (envelope.format == 1).then_some(envelope.data)
}

/// A change of the layout would stop those of all namespaces.
async fn refuse_old_nodes(schema: &dyn Schema, stage: Stage) -> Result<()> {
    #[derive(Deserialize)]
    struct Manifest {
        node: String,
    }
    let describe = |live: &LiveNode| {
        let Manifest { node } = in_format_1(&live.manifest)?;
        match &live.other_namespace {
            None => Some(format!("node {node:?}")),
            Some(other) => (stage == Stage::OldLayout)
                .then(|| format!("node {node:?} of namespace {other:?}, in the same tables,")),
        }
    };
    let live = bounded(TIMEOUT, schema.live_nodes()).await?;
    let old = BTreeSet::from_iter(live.iter().filter_map(describe));
    let Some(first) = old.first() else {
        return Ok(());
    };
    let others = match old.len() - 1 {
        0 => String::new(),
        1 => " (as does 1 other)".into(),
        more => format!(" (as do {more} others)"),
    };
    Err(Error::new(
        ErrorKind::Incompatible,
        format_args!(
            "{first} runs the first release{others}, which cannot read what this one stores; \
             stop all such nodes first. One that was killed counts until its lease has run out"
        ),
    ))
}

async fn rewrite_jobs(records: &dyn JobStore) -> Result<()> {
    let mut after = Name::from("");
    let mut conflicts = 0..CONFLICTS;
    loop {
        let page = Select::Page {
            after: &after,
            limit: BATCH,
        };
        let (now, mut page) = bounded(TIMEOUT, records.load(Kind::Job, page)).await?;
        page.truncate(fitting(&page));
        let Some(last) = page.last() else {
            return Ok(());
        };
        let jobs = Vec::from_iter(page.iter().filter_map(|job| Some((job, old_record(job)?))));
        let mut random = fastrand::Rng::with_seed(getrandom::u64().map_err(Error::unavailable)?);

        // An entry that is there already is kept for as long as its job needs it.
        let entries = (jobs.iter()).flat_map(|(_, record)| subscribers::entries_of_record(record));
        let entry = |name| Write::plain(name, None, Some(subscribers::body(random.i64(..), now)));
        let entries = Vec::from_iter(BTreeSet::from_iter(entries).into_iter().map(entry));
        commit(records, Kind::Subscriber, &entries).await?;

        let rewrite = |(stored, record): (&Stored, Record)| {
            let change = Change::to(record).seal();
            codec::write((Some(stored.version), None), &change, random.i64(..))
        };
        let writes = Vec::from_iter(jobs.into_iter().map(rewrite));
        if commit(records, Kind::Job, &writes).await? {
            (after, conflicts) = (last.name.clone(), 0..CONFLICTS);
        } else {
            // Another process has been at them, and may be killed before it commits.
            conflicts
                .next()
                .ok_or_else(|| Error::unavailable(TOO_FAST).about("a job"))?;
            sleep(CONFLICT_PAUSE).await;
        }
    }
}

/// How many of these go into one commit.
fn fitting(page: &[Stored]) -> usize {
    let mut bytes = 0;
    let fits = |job: &&Stored| {
        let has_room = bytes < BATCH_BYTES;
        bytes += job.spec.len() + job.state.len();
        has_room
    };
    page.iter().take_while(fits).count()
}

/// One that cannot be read is left as it is, in the bucket that every node reads.
fn old_record(stored: &Stored) -> Option<Record> {
    in_format_1::<IgnoredAny>(&stored.state)?;
    let record = codec::record(stored, None);
    let record = record.inspect_err(|error| tracing::warn!("not migrated: {error}"));
    // A write goes to the name in the spec.
    (record.ok()).filter(|record| record.terms().name == stored.name && !record.is_deleted())
}

/// Whether all of them applied.
async fn commit(records: &dyn JobStore, kind: Kind, writes: &[Write]) -> Result<bool> {
    let mut all_applied = true;
    for batch in writes.chunks(BATCH) {
        let applied = bounded(TIMEOUT, records.commit(kind, batch)).await?;
        all_applied &= !applied.contains(&false);
    }
    Ok(all_applied)
}
