//! Reading the jobs for what is wrong with them, at a cost that stays small however many there are.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::Mutex;

use super::incidents::Sight;
use super::{Alert, Kind};
use crate::host::Moment;
use crate::job::{later, task};
use crate::limits::PAGE;
use crate::{
    Client, Condition, ErrorKind, JobFilter, JobStatus, NodeTrouble, NodeTroubleKind, Result,
    Store, TaskTrouble, Trouble, TroubleCause, TroubleKind,
};

/// After a look, the store is left alone for this many times as long. The quicker of the last
/// two counts, since one slow look more likely met an outage, after which there is most to tell.
const REST: u32 = 20;
/// Well within the five minutes for which a trouble that has ended is kept.
const LONGEST_REST: Duration = Duration::from_secs(90);
/// Up to this many jobs are read by name, rather than found among all.
const FEW: usize = 20;

/// The troubled jobs. A node's alerts share each look.
pub(super) struct Looks {
    store: Store,
    interval: Duration,
    latest: Mutex<Latest>,
}

#[derive(Default)]
struct Latest {
    number: u64,
    look: Look,
    took: Duration,
    next: Moment,
}

/// What a look has found.
#[derive(Clone, Default)]
pub(super) struct Look {
    pub(super) sights: Arc<[Sight]>,
    /// How long it is from this one to the next.
    pub(super) rest: Duration,
}

impl Looks {
    pub(super) fn new(store: Store, interval: Duration) -> Self {
        let latest = Mutex::default();
        Self {
            store,
            interval,
            latest,
        }
    }

    /// The number of the last look that has begun.
    pub(super) async fn number(&self) -> u64 {
        self.latest.lock().await.number
    }

    /// A look after number `seen`, which moves on; `None` if it is too soon for one.
    pub(super) async fn after(&self, seen: &mut u64, at_once: bool) -> Result<Option<Look>> {
        let (mut latest, host) = (self.latest.lock().await, self.store.host());
        let began = host.now();
        if at_once || began >= latest.next {
            let (mut sights, troubled) = (Vec::new(), JobFilter::new().only(Condition::Troubled));
            let client = Client::new(self.store.clone());
            sights.extend(client.node_troubles().await?.iter().filter_map(node_sight));
            sights.extend(client.task_troubles().await?.iter().map(task_sight));
            each_job(&client, troubled, |job| {
                let troubles = job.troubles();
                sights.extend(troubles.iter().map(|trouble| sight(job, trouble)));
            })
            .await?;
            let took = host.now() - began;
            let rest = (took.min(latest.took) * REST).clamp(self.interval * 3 / 4, LONGEST_REST);
            *latest = Latest {
                number: latest.number + 1,
                look: Look {
                    sights: sights.into(),
                    rest,
                },
                took,
                next: host.now() + rest,
            };
        }
        let is_new = std::mem::replace(seen, latest.number) < latest.number;
        Ok(is_new.then(|| latest.look.clone()))
    }
}

/// A node that cannot write, or stands still, has to speak for itself.
pub(super) fn node_sight(trouble: &NodeTrouble) -> Option<Sight> {
    let kind = match trouble.kind() {
        NodeTroubleKind::Died => Kind::Node,
        NodeTroubleKind::NotReloaded => Kind::NotReloaded,
        NodeTroubleKind::LostWrites => Kind::LostWrites,
        NodeTroubleKind::DeclaredDifferently => Kind::DeclaredDifferently,
        NodeTroubleKind::Stalled | NodeTroubleKind::CannotWrite => return None,
    };
    Some(Sight {
        job: trouble.node().into(),
        former_names: Vec::new(),
        kind,
        since: trouble.since(),
        count: 1,
        ended: trouble.ended(),
        run: None,
        quiet: false,
        undone: false,
        silenced: false,
    })
}

fn kind_of(trouble: &Trouble) -> Kind {
    match trouble.kind() {
        TroubleKind::Interrupted => Kind::Interrupted,
        TroubleKind::Hung => Kind::Hung,
        TroubleKind::Late => Kind::Late,
        TroubleKind::LockBusy => Kind::LockBusy,
        TroubleKind::NoParent => Kind::NoParent,
        TroubleKind::InvalidEdit => Kind::InvalidEdit,
        TroubleKind::Clock => Kind::Clock,
        TroubleKind::TimedOut => Kind::TimedOut,
        TroubleKind::Lost => Kind::Lost,
        TroubleKind::Stuck => Kind::Stuck,
        TroubleKind::Missed => Kind::Missed,
        TroubleKind::Overlapped => Kind::Overlapped,
        TroubleKind::Unattended => Kind::Unattended,
        // Also a kind that has no line here yet, which must not go untold.
        _ => Kind::Failed,
    }
}

pub(super) fn task_sight(of_tasks: &TaskTrouble) -> Sight {
    let trouble = of_tasks.trouble();
    Sight {
        job: task::unchecked_name(of_tasks.handler(), ""),
        former_names: Vec::new(),
        kind: kind_of(trouble),
        since: trouble.since(),
        count: trouble.count(),
        ended: None,
        run: None,
        quiet: false,
        undone: false,
        silenced: of_tasks.silence().is_some(),
    }
}

pub(super) fn sight(job: &JobStatus, trouble: &Trouble) -> Sight {
    let kind = kind_of(trouble);
    Sight {
        job: job.job().name().into(),
        former_names: job.former_names().cloned().collect(),
        kind,
        since: trouble.since(),
        count: trouble.count(),
        ended: trouble.ended(),
        run: trouble.run().map(|run| run.id().sequence),
        quiet: !matches!(kind, Kind::Stuck | Kind::Hung)
            && (job.is_paused() || job.is_finished() || job.is_retired()),
        undone: !trouble.undone().is_empty() || *trouble.why() == TroubleCause::UnlistedWork,
        silenced: job.silence().is_some()
            || (job.last_silence.as_ref().zip(trouble.ended()))
                .is_some_and(|(silence, ended)| ended <= silence.until()),
    }
}

async fn each_job(
    client: &Client,
    filter: JobFilter,
    mut visit: impl FnMut(&JobStatus),
) -> Result<()> {
    let mut filter = filter.limit(PAGE).readable();
    loop {
        let jobs = client.jobs(&filter).await?;
        jobs.iter().for_each(&mut visit);
        match filter.next_page(&jobs) {
            Some(next) => filter = next,
            None => return Ok(()),
        }
        // A memory store never waits, and runs may share this thread.
        tokio::task::yield_now().await;
    }
}

/// The jobs that the alert names, if they are few. One that is not found by its name may have been renamed.
async fn named_jobs(client: &Client, alert: &Alert) -> Result<Option<Vec<JobStatus>>> {
    if alert.jobs.len() > FEW || !alert.patterns.is_empty() {
        return Ok(None);
    }
    let mut jobs = Vec::new();
    for name in &alert.jobs {
        match client.job_at_work(name).await {
            Err(unreadable) if unreadable.kind() == ErrorKind::Incompatible => {}
            Ok(None) => return Ok(None),
            job => jobs.extend(job?),
        }
    }
    Ok(Some(jobs))
}

/// The jobs with no recent success. Only their whole records show that, so they are read less often.
#[derive(Default)]
pub(super) struct Overdue {
    pub(super) sights: Vec<Sight>,
    /// When each was last seen paused, which is time that does not count.
    paused: BTreeMap<Arc<str>, Timestamp>,
    next: Moment,
}

impl Overdue {
    pub(super) async fn refresh(&mut self, store: &Store, alert: &Alert) -> Result<()> {
        let (host, client) = (store.host(), Client::new(store.clone()));
        let began = host.now();
        let Some(allowed) = alert.no_success.filter(|_| began >= self.next) else {
            return Ok(());
        };
        let (now, mut sights) = (client.now().await?, Vec::new());
        self.paused.retain(|_, seen| now < later(*seen, allowed));
        let visit = |job: &JobStatus| {
            let name = job.job().name();
            if !alert.covers_renamed(name, job.former_names())
                || job.is_finished()
                || job.is_retired()
                || job.stands_by_for().is_some()
            {
                return;
            }
            if job.is_paused() {
                self.paused.insert(name.into(), now);
            }
            let since = job.last_success().unwrap_or(job.created());
            if now >= later(since, allowed + job.held_since(since))
                && !self.paused.contains_key(name)
            {
                sights.push(Sight {
                    job: name.into(),
                    former_names: job.former_names().cloned().collect(),
                    kind: Kind::NoSuccess,
                    since,
                    count: 1,
                    ended: None,
                    run: job.last().map(|run| run.id().sequence),
                    quiet: false,
                    undone: false,
                    silenced: job.silence().is_some(),
                });
            }
        };
        match named_jobs(&client, alert).await? {
            Some(jobs) => jobs.iter().for_each(visit),
            None => each_job(&client, JobFilter::new(), visit).await?,
        }
        let interval = (allowed / 10).min(Duration::from_secs(60));
        self.next = host.now() + interval.max((host.now() - began) * REST * 2);
        self.sights = sights;
        Ok(())
    }
}
