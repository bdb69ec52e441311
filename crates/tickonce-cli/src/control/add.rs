//! `tickonce jobs add`.

use std::path::PathBuf;

use serde_json::json;
use tickonce::{Client, ErrorKind, Job};
use tickonce_file::Needs;

use super::definition::{self, KeyFlags};
use super::{confirm, warn_if_unattended, warn_of_new_command};
use crate::common::Common;
use crate::failure::Failure;
use crate::text;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The job's name
    #[arg(required_unless_present = "file")]
    name: Option<String>,
    /// Add every job in this jobs file; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with = "name")]
    file: Option<PathBuf>,
    /// Replace a different job of the same name
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    keys: KeyFlags,
}

impl Args {
    fn jobs(&self) -> Result<Vec<Job>, Failure> {
        if let Some(file) = &self.file {
            return definition::from_file(file);
        }
        let name = self.name.as_deref().unwrap_or_default();
        Ok(vec![definition::from_keys(
            name,
            &self.keys.keys()?,
            Needs::Work,
        )?])
    }
}

struct Addition {
    job: Job,
    result: &'static str,
    changes_declared_command: bool,
}

pub(super) async fn run(common: &Common, args: Args) -> Result<(), Failure> {
    let jobs = args.jobs()?;
    let client = common.client().await?;
    // Every name is looked at first, so that a clash stores nothing.
    let mut additions = Vec::new();
    for job in jobs {
        additions.push(plan(&client, job, args.replace).await?);
    }
    put_all(&client, &additions, args.replace).await?;

    for addition in &additions {
        warn_if_unattended(&client, addition.job.name()).await;
        if addition.changes_declared_command {
            warn_of_new_command(addition.job.name());
        }
    }
    let mut results = additions.iter().map(|one| (one.job.name(), one.result));
    if common.json && args.file.is_some() {
        let results = results.map(|(name, result)| json!({ "name": name, "result": result }));
        return Ok(text::print_json(&results.collect::<Vec<_>>())?);
    }
    results.try_for_each(|(name, result)| confirm(common, name, result))
}

async fn plan(client: &Client, job: Job, replace: bool) -> Result<Addition, Failure> {
    let stored = client.job(job.name()).await?;
    let result = match &stored {
        None => "added",
        Some(stored) if *stored.job() == job => "unchanged",
        Some(_) if replace => "replaced",
        Some(_) => {
            return Err(Failure::Failed(format!(
                "there is already a different job {:?}; choose another name, or give --replace",
                job.name()
            )));
        }
    };
    let changes_declared_command = stored
        .is_some_and(|old| old.is_declared() && old.job().payload_json() != job.payload_json());
    Ok(Addition {
        job,
        result,
        changes_declared_command,
    })
}

/// A job is refused until its parents are stored, and a file may list them in any order.
async fn put_all(client: &Client, additions: &[Addition], replace: bool) -> Result<(), Failure> {
    let mut left: Vec<&Job> = additions.iter().map(|addition| &addition.job).collect();
    while !left.is_empty() {
        let mut refused = Vec::new();
        for job in &left {
            let stored = match replace {
                true => client.put((*job).clone()).await,
                false => client.add((*job).clone()).await,
            };
            match stored {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::Invalid => refused.push((*job, error)),
                Err(error) => return Err(error.into()),
            }
        }
        if refused.len() == left.len() {
            let stored = additions.len() - left.len();
            if stored > 0 {
                text::note(&format!(
                    "Stored {} of {}.",
                    stored,
                    text::count(additions.len(), "job")
                ));
            }
            return Err(refused.swap_remove(0).1.into());
        }
        left = refused.into_iter().map(|(job, _)| job).collect();
    }
    Ok(())
}
