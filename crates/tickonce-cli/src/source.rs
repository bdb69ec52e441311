//! Where jobs come from: a jobs file, a folder of them, or a crontab.

use std::path::{Path, PathBuf};

use indicatif::ProgressBar;
use jiff::Timestamp;
use tickonce_file::crontab::Options;
use tickonce_file::{Files, Loaded, Mistakes};

use crate::common::DEFAULT_FILE;
use crate::crontab;
use crate::failure::Failure;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    /// The jobs file, or a folder of them
    #[arg(default_value = DEFAULT_FILE)]
    file: PathBuf,
    /// Take the jobs from a crontab, in place of a jobs file
    #[arg(long, value_name = "FILE", conflicts_with = "file")]
    crontab: Option<PathBuf>,
    #[command(flatten)]
    flags: crontab::Flags,
}

impl Args {
    pub(crate) fn path(&self) -> &Path {
        self.crontab.as_ref().unwrap_or(&self.file)
    }

    pub(crate) fn source(&self) -> Result<Source, Failure> {
        let options = self.crontab.as_ref().map(|_| self.flags.options());
        Ok(Source {
            path: self.path().into(),
            crontab: (options.transpose()?).map(|options| Options {
                served: true,
                ..options
            }),
        })
    }

    pub(crate) fn load(&self) -> Result<Loaded, Failure> {
        let source = self.source()?;
        Ok(source.parse(&source.read()?, usize::MAX, |_, _| Ok(()))?)
    }
}

#[derive(Clone)]
pub(crate) struct Source {
    pub(crate) path: PathBuf,
    /// None for a jobs file.
    crontab: Option<Options>,
}

/// Gives the file and the line that name a job's user.
pub(crate) type UserLine<'a> = &'a dyn Fn(&str) -> Option<(&'a Path, usize)>;

impl Source {
    pub(crate) fn is_crontab(&self) -> bool {
        self.crontab.is_some()
    }

    pub(crate) fn read(&self) -> Result<Files, Mistakes> {
        match self.crontab {
            Some(_) => Ok(Files::one(&self.path, crontab::read(&self.path)?)),
            None => Files::read(&self.path),
        }
    }

    /// The jobs may take that much `memory`. `check` may refuse jobs that have no mistake in them. Blocks.
    pub(crate) fn parse(
        &self,
        files: &Files,
        memory: usize,
        check: impl FnOnce(&Loaded, UserLine<'_>) -> Result<(), Mistakes>,
    ) -> Result<Loaded, Mistakes> {
        let (path, now) = (&self.path, Timestamp::now());
        let Some(options) = &self.crontab else {
            let loaded = tickonce_file::parse_within(memory, files, now)?;
            check(&loaded, &|job| tickonce_file::place_of(files, job, "user"))?;
            return Ok(loaded);
        };
        // By way of the jobs file, so that serving a crontab and importing it differ only in names.
        let imported = crontab::to_jobs_file(path, files.bytes(), options, ProgressBar::hidden())?;
        let mut loaded =
            tickonce_file::parse_within(memory, &Files::one(path, imported.file), now)?;
        check(&loaded, &|job| Some((&**path, *imported.lines.get(job)?)))?;
        (loaded.warnings, loaded.secrets) = (imported.warnings, imported.secrets);
        Ok(loaded)
    }
}
