//! Where a node's jobs come from: a jobs file or a crontab.

use std::collections::HashSet;
use std::path::PathBuf;

use indicatif::ProgressBar;
use jiff::Timestamp;
use serde_json::json;
use tickonce::{Job, Overlap, Store};
use tickonce_file::crontab::Options;
use tickonce_file::{Loaded, Mistakes};

use super::Args;
use crate::failure::Failure;
use crate::process::account::Account;
use crate::{command, crontab};

/// Finding a line takes another pass over the file.
const USERS_SHOWN: usize = 10;

#[derive(Clone)]
pub(super) struct Source {
    pub(super) path: PathBuf,
    /// None for a jobs file.
    crontab: Option<Options>,
    /// This node's name and labels, as a job's `on` has them.
    places: Vec<String>,
    /// The store cannot let a crontab's runs overlap, and a crontab has no way to say otherwise.
    skips_overlaps: bool,
}

impl Source {
    pub(super) fn new(args: &Args) -> Result<Self, Failure> {
        let host = || gethostname::gethostname().to_string_lossy().into();
        let labels = args
            .labels
            .iter()
            .map(|(key, value)| format!("{key}={value}"));
        let options = args.crontab.as_ref().map(|_| args.crontab_flags.options());
        Ok(Self {
            path: args.path().into(),
            crontab: options.transpose()?,
            places: labels
                .chain([args.node.clone().unwrap_or_else(host)])
                .collect(),
            skips_overlaps: false,
        })
    }

    /// Fits `loaded`, and all that is read later, to what the store can do.
    pub(super) fn fit_to(&mut self, store: &Store, loaded: &mut Loaded) {
        if self.crontab.is_some() && !store.holds_jobs() {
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

    pub(super) fn read(&self) -> Result<Vec<u8>, Mistakes> {
        match self.crontab {
            Some(_) => crontab::read(&self.path),
            None => tickonce_file::read(&self.path),
        }
    }

    /// Blocks.
    pub(super) fn parse(&self, bytes: &[u8]) -> Result<Loaded, Mistakes> {
        let (path, now) = (&self.path, Timestamp::now());
        let Some(options) = &self.crontab else {
            let loaded = tickonce_file::parse(path, bytes, now)?;
            self.check_users(&loaded, |job| tickonce_file::line_of(bytes, job, "user"))?;
            return Ok(loaded);
        };
        // By way of the jobs file, so that serving a crontab and importing it cannot differ.
        let imported = crontab::to_jobs_file(path, bytes, options, ProgressBar::hidden())?;
        let mut loaded = tickonce_file::parse(path, imported.file.as_bytes(), now)?;
        self.check_users(&loaded, |job| imported.lines.get(job).copied())?;
        self.fit(&mut loaded);
        loaded.warnings = imported.warnings;
        Ok(loaded)
    }

    /// Refuses the first job of each user whose commands this node would get, and could not start.
    fn check_users(
        &self,
        loaded: &Loaded,
        line_of: impl Fn(&str) -> Option<usize>,
    ) -> Result<(), Mistakes> {
        let mut seen = HashSet::new();
        let mistakes = loaded.jobs.iter().filter_map(|job| {
            let user = job.payload_json()["user"].as_str()?;
            let is_ours = job.handler_name() == Some(command::HANDLER) && self.is_among_places(job);
            let refusal = (is_ours && seen.insert(user)).then(|| Account::check(user).err())??;
            let (path, name) = (self.path.display(), job.name());
            let line = line_of(name).unwrap_or(1);
            Some(format!("{path}:{line}: error: job {name:?}: {refusal}"))
        });
        match Vec::from_iter(mistakes.take(USERS_SHOWN)) {
            mistakes if mistakes.is_empty() => Ok(()),
            mistakes => Err(Mistakes(mistakes)),
        }
    }

    fn is_among_places(&self, job: &Job) -> bool {
        let settings = json!(job);
        let is_ours = |place| self.places.iter().any(|ours| place == ours.as_str());
        (settings["on"].as_array()).is_none_or(|places| places.iter().any(is_ours))
    }
}
