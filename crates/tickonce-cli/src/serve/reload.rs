//! Following the jobs file while the node runs.
//!
//! The path is polled, not watched: that sees an editor's rename, a swapped
//! symbolic link and a network file system all alike.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tickonce::alert::Alert;
use tickonce::{Job, Lane, Scheduler, Store};
use tokio::signal::unix::Signal;
use tokio::task::spawn_blocking;

use super::lineage::Lineage;
use super::loader::Loader;
use crate::failure::Failure;
use crate::memory;
use crate::text::{count, printable};
use tickonce_file::alert::Spec;
use tickonce_file::{Loaded, Mistakes};
use tickonce_handlers::crontab;

/// Also how long a changed file must stay as it is before it counts as written.
const POLL: Duration = Duration::from_millis(500);
/// The pause after a reload that the store has put off.
const RETRY: Duration = Duration::from_secs(5);

/// By then new jobs have been stored, and polls have stopped showing the dependents.
const SETTLING: Duration = Duration::from_secs(10);

/// What reading a file can take beside its jobs, at worst.
const PARSER_MEMORY: usize = 140 << 20;
/// What declaring a job takes beside the job itself, and what one that is new to the node takes beside that.
const DECLARED_MEMORY: usize = 1200;
const NEW_MEMORY: usize = 1800;

const REFUSED: &str = "its jobs file was not reloaded; its log and `tickonce check` say why";

/// Changes whenever the content may have. None while a file is missing, or is not a regular one.
type Stamp = Option<Vec<(PathBuf, [i128; 7])>>;

pub(super) struct Watcher {
    loader: Loader,
    /// The version that was last applied or reported.
    handled: Stamp,
    /// The names of the jobs that the node declares now.
    declared: BTreeSet<Arc<str>>,
    /// Of a crontab, on a store that can rename jobs.
    lineage: Option<Lineage>,
    /// Those that the node started with, and keeps.
    lanes: Vec<Lane>,
    /// Of the dashboard, for alerts that have none.
    pub(super) link: Option<String>,
    xxl_job: Option<tickonce_file::work::xxl_job::Settings>,
}

impl Watcher {
    pub(super) async fn load(loader: Loader) -> Result<(Self, Loaded), Failure> {
        let handled = stamp(loader.path()).await;
        let file = loader.clone();
        let loading = spawn_blocking(move || file.parse(&file.read()?, usize::MAX));
        let mut loaded = loading.await.map_err(std::io::Error::from)??;
        crontab::offer_secrets(std::mem::take(&mut loaded.secrets));
        log(&loaded.warnings);
        let lanes = loaded.lanes.clone();
        Ok((
            Self {
                loader,
                handled,
                declared: names(&loaded.jobs).collect(),
                lineage: None,
                lanes,
                link: None,
                xxl_job: loaded.xxl_job.clone(),
            },
            loaded,
        ))
    }

    /// Fits `loaded`, and all that is read later, to the store and the jobs in it.
    pub(super) async fn fit_to(
        &mut self,
        store: &Store,
        loaded: &mut Loaded,
    ) -> tickonce::Result<()> {
        self.loader.fit_to(store, loaded);
        if self.loader.is_crontab() && store.holds_jobs() {
            let former = Lineage::read(store, self.loader.path(), &loaded.jobs).await?;
            self.lineage = Some(former.pass_to(&mut loaded.jobs));
        }
        Ok(())
    }

    pub(super) fn alerts(&self, specs: &[Spec]) -> Result<Vec<Alert>, String> {
        crate::alerts::build(specs, self.link.as_deref())
    }

    /// Notes a crontab's lines in the store, if that is due. They must have been declared.
    pub(super) async fn note(&mut self) {
        if let Some(lineage) = &mut self.lineage {
            lineage.note().await;
        }
    }

    pub(super) async fn follow(&mut self, scheduler: &Scheduler, mut hangup: Signal) -> Infallible {
        let mut previous = self.handled.clone();
        tokio::spawn(give_back_memory());
        loop {
            self.note().await;
            let asked = tokio::select! {
                _ = hangup.recv() => true,
                () = tokio::time::sleep(POLL) => false,
            };
            let current = stamp(self.loader.path()).await;
            if asked || (current == previous && current != self.handled) {
                self.handled.clone_from(&current);
                self.reload(scheduler, &current).await;
                tokio::spawn(give_back_memory());
            }
            previous = current;
        }
    }

    /// The jobs that leave the file stay in memory for a while.
    fn has_room_for(&self, jobs: &BTreeSet<Arc<str>>) -> bool {
        let new = jobs.difference(&self.declared).count();
        let needed = jobs.len() * DECLARED_MEMORY + new * NEW_MEMORY;
        memory::room().is_none_or(|room| needed + room.cap / 16 <= room.free)
    }

    async fn reload(&mut self, scheduler: &Scheduler, version: &Stamp) {
        let name = printable(&self.loader.path().to_string_lossy());
        let keep = |cause: &str| {
            tracing::error!("{name} was not reloaded, and the old jobs go on: {cause}");
            // The cause may quote the file, and the store is read by more people than the log.
            scheduler.note_refused_reload(REFUSED);
        };
        if version.is_none() {
            let mut paths = tickonce_file::paths(self.loader.path())
                .unwrap_or_default()
                .into_iter();
            let odd = paths.find(|path| !path.is_file() && path != self.loader.path());
            let odd = odd.map_or("it".into(), |path| {
                printable(&path.to_string_lossy()).to_string()
            });
            keep(&format!("{odd} is missing, or not a regular file"));
            return;
        }
        let loader = self.loader.clone();
        let read = spawn_blocking(move || reread(&loader)).await;
        if stamp(self.loader.path()).await != *version {
            // It changed under us, and is read again once it has settled, even if that is as it was.
            self.handled = None;
            return;
        }
        match read {
            Ok(Ok(Loaded {
                mut jobs,
                lanes,
                alerts,
                xxl_job,
                secrets,
                warnings,
            })) => {
                let alerts = match self.alerts(&alerts) {
                    Ok(alerts) => alerts,
                    Err(cause) => return keep(&printable(&cause)),
                };
                let restart = (lanes != self.lanes)
                    .then_some("the lanes have changed, which needs a restart");
                let restart = restart.or((xxl_job != self.xxl_job)
                    .then_some("the [xxl_job] settings have changed, which needs a restart"));
                // New copies of the names would each keep a page of what reading the file has freed.
                let kept = |name| self.declared.get(&name).cloned().unwrap_or(name);
                let declared = BTreeSet::from_iter(names(&jobs).map(kept));
                if !self.has_room_for(&declared) {
                    return keep(
                        "the new jobs do not fit beside the old ones under this node's memory cap; restart it, or raise the cap",
                    );
                }
                let lineage = match &self.lineage {
                    Some(lineage) => match lineage.reload(scheduler.store(), &mut jobs).await {
                        Ok(lineage) => Some(lineage),
                        Err(error) => {
                            tracing::warn!("{name} is reloaded once the store answers: {error}");
                            tokio::time::sleep(RETRY).await;
                            self.handled = None;
                            return;
                        }
                    },
                    None => None,
                };
                crontab::offer_secrets(secrets);
                let redeclared = scheduler.redeclare(jobs).await;
                crontab::settle_secrets(redeclared.is_ok());
                match (redeclared, restart) {
                    (Ok(()), _) => {
                        log(&warnings);
                        if let Err(error) = scheduler.replace_alerts(alerts).await {
                            tracing::error!("{name}: the old alerts go on: {error}");
                        }
                        if let Some(restart) = restart {
                            tracing::warn!("{name}: {restart}; until then the old ones apply");
                        }
                        for job in self.declared.difference(&declared) {
                            tracing::info!(
                                job = &**job,
                                "it has left the file, and is retired once no live node declares it"
                            );
                        }
                        tracing::info!("reloaded {name}: {}", count(declared.len(), "job"));
                        (self.declared, self.lineage) = (declared, lineage);
                    }
                    (Err(error), Some(restart)) => keep(&printable(&format!("{restart}; {error}"))),
                    (Err(error), None) => keep(&printable(&error.to_string())),
                }
            }

            Ok(Err(Mistakes(mistakes))) => {
                for mistake in mistakes {
                    tracing::error!("{}", printable(&mistake));
                }
                keep("see above");
            }
            Err(error) => keep(&error.to_string()),
        }
    }
}

/// What reading the file took, and then what the node held of each new job until that had settled.
async fn give_back_memory() {
    spawn_blocking(memory::give_back);
    tokio::time::sleep(SETTLING).await;
    spawn_blocking(memory::give_back);
}

fn names(jobs: &[Job]) -> impl Iterator<Item = Arc<str>> {
    jobs.iter().map(|job| job.terms.name.clone())
}

/// It refuses an empty file, which is what `generate > FILE` leaves while it works, or if it fails.
fn reread(loader: &Loader) -> Result<Loaded, Mistakes> {
    let memory = memory::room().map_or(usize::MAX, |room| {
        (room.free).saturating_sub(PARSER_MEMORY.min(room.cap / 7))
    });
    let files = loader.read()?;
    match files.empty() {
        Some(path) => Err(Mistakes(vec![format!(
            "{}: error: it is empty; to stop every job in it, leave a comment in it",
            path.display()
        )])),
        None => loader.parse(&files, memory),
    }
}

async fn stamp(path: &Path) -> Stamp {
    let of_file = |path: PathBuf| {
        let file = path.metadata().ok().filter(|file| file.is_file())?;
        let stamp = [
            file.dev().into(),
            file.ino().into(),
            file.size().into(),
            file.mtime().into(),
            file.mtime_nsec().into(),
            file.ctime().into(),
            file.ctime_nsec().into(),
        ];
        Some((path, stamp))
    };
    let path = path.to_owned();
    spawn_blocking(move || {
        tickonce_file::paths(&path)
            .ok()?
            .into_iter()
            .map(of_file)
            .collect()
    })
    .await
    .ok()?
}

fn log(lines: &[String]) {
    for line in lines {
        tracing::warn!("{}", printable(line));
    }
}
