//! Reading the jobs for this very node: its users, its mail system and its store.

use std::collections::HashSet;
use std::path::Path;

use tickonce::{Job, Overlap, Store};
use tickonce_file::work::command::{HANDLER, Spec};
use tickonce_file::{Files, Loaded, Mistakes};
use tickonce_handlers::process::Account;

use super::Args;
use crate::alerts;
use crate::failure::Failure;
use crate::source::{Source, UserLine};

/// Finding a line takes another pass over the file.
const USERS_SHOWN: usize = 10;

#[derive(Clone)]
pub(super) struct Loader {
    source: Source,
    /// This node's name and labels, as a job's `on` has them.
    places: Vec<String>,
    /// The store cannot let a crontab's runs overlap, and a crontab has no way to say otherwise.
    skips_overlaps: bool,
}

impl Loader {
    pub(super) fn new(args: &Args) -> Result<Self, Failure> {
        let host = || gethostname::gethostname().to_string_lossy().into();
        let labels = args
            .labels
            .iter()
            .map(|(key, value)| format!("{key}={value}"));
        Ok(Self {
            source: args.jobs.source()?,
            places: labels
                .chain([args.node.clone().unwrap_or_else(host)])
                .collect(),
            skips_overlaps: false,
        })
    }

    pub(super) fn path(&self) -> &Path {
        &self.source.path
    }

    pub(super) fn is_crontab(&self) -> bool {
        self.source.is_crontab()
    }

    /// Fits `loaded`, and all that is read later, to what the store can do.
    pub(super) fn fit_to(&mut self, store: &Store, loaded: &mut Loaded) {
        if self.source.is_crontab() && !store.holds_jobs() {
            tracing::warn!(
                "store {store} holds locks only, so unlike under cron a firing is skipped while its job still runs"
            );
            self.skips_overlaps = true;
            self.fit(loaded);
        }
    }

    fn fit(&self, loaded: &mut Loaded) {
        for job in loaded.jobs.iter_mut().filter(|_| self.skips_overlaps) {
            *job = job.clone().overlap(Overlap::Skip);
        }
    }

    pub(super) fn read(&self) -> Result<Files, Mistakes> {
        self.source.read()
    }

    /// The jobs may take that much `memory`. Blocks.
    pub(super) fn parse(&self, files: &Files, memory: usize) -> Result<Loaded, Mistakes> {
        let mut loaded =
            (self.source).parse(files, memory, |loaded, line| self.check_users(loaded, line))?;
        self.fit(&mut loaded);
        (loaded.warnings).extend(loaded.alerts.iter().filter_map(alerts::doubt));
        Ok(loaded)
    }

    /// Refuses the first job of each user whose commands this node would get, and could not start.
    fn check_users(&self, loaded: &Loaded, line_of: UserLine<'_>) -> Result<(), Mistakes> {
        let mut seen = HashSet::new();
        let mistakes = loaded.jobs.iter().filter_map(|job| {
            if job.handler_name() != Some(HANDLER) || !self.is_among_places(job) {
                return None;
            }
            let user = job.terms.payload.read::<Spec>().ok()?.user?;
            let refusal = (seen.insert(user.clone())).then(|| Account::check(&user).err())??;
            let name = job.name();
            let (path, line) = line_of(name).unwrap_or((self.path(), 1));
            Some(format!(
                "{}:{line}: error: job {name:?}: {refusal}",
                path.display()
            ))
        });
        match Vec::from_iter(mistakes.take(USERS_SHOWN)) {
            mistakes if mistakes.is_empty() => Ok(()),
            mistakes => Err(Mistakes(mistakes)),
        }
    }

    fn is_among_places(&self, job: &Job) -> bool {
        let places = job.places();
        places.is_empty() || places.iter().any(|place| self.places.contains(place))
    }
}
