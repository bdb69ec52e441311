//! `tickonce jobs edit`.

use std::path::{Path, PathBuf};

use axum::http::Method;
use serde_json::Value;
use tickonce::{ErrorKind, Job};
use tickonce_file::{Keys, Needs, patch};

use super::definition::{self, KeyFlags};
use super::{confirm, warn_if_held, warn_if_unattended, warn_of_findings, warn_of_new_command};
use crate::api::{Call, segment};
use crate::common::Common;
use crate::failure::Failure;
use crate::lookup::find_job;
use crate::text;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The job's name
    name: String,
    /// Take a key away, such as timeout or env.MODE; may be repeated
    #[arg(long, value_name = "KEY", conflicts_with = "file")]
    unset: Vec<String>,
    /// Replace it whole by the job of its name in this jobs file; - is standard input
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,
    #[command(flatten)]
    keys: KeyFlags,
}

impl Args {
    fn changes(&self) -> Result<Keys, Failure> {
        let mut changes = self.keys.keys()?;
        for path in &self.unset {
            if path.contains('=') {
                return Err(Failure::bad_input(
                    "--unset takes only a key, as in --unset timeout",
                ));
            }
            definition::insert(&mut changes, path, Value::Null)?;
        }
        if changes.is_empty() && self.file.is_none() {
            return Err(Failure::bad_input(
                "there is nothing to change; `tickonce jobs edit --help` lists the flags",
            ));
        }
        Ok(changes)
    }

    fn apply(&self, changes: &Keys, old: &Job) -> Result<Job, Failure> {
        let keys = tickonce_file::keys(old);
        for path in &self.unset {
            let mut removal = Keys::new();
            definition::insert(&mut removal, path, Value::Null)?;
            if patch(&keys, &removal) == keys {
                text::note(&format!(
                    "warning: job {:?} has no `{path}` to unset",
                    self.name
                ));
            }
        }
        // A job that is declared with a closure has no key for its work.
        let needs = old.handler_name().map_or(Needs::Nothing, |_| Needs::Work);
        definition::from_keys(&self.name, &patch(&keys, changes), needs)
    }
}

fn from_file(name: &str, file: &Path) -> Result<Job, Failure> {
    let mut jobs = definition::from_file(file)?.into_iter();
    jobs.find(|job| job.name() == name).ok_or_else(|| {
        Failure::bad_input(format_args!(
            "the file has no job {name:?}; it needs the heading [jobs.{name:?}]"
        ))
    })
}

pub(super) async fn run(common: &Common, args: Args) -> Result<(), Failure> {
    let (name, changes) = (&args.name, args.changes()?);
    let whole = args
        .file
        .as_ref()
        .map(|file| from_file(name, file))
        .transpose()?;
    if let Some(api) = common.remote_api()? {
        let route = format!("jobs/{}", segment(name));
        // A `PUT` would add a job that is missing.
        api.job::<Value>(name).await?;
        let call = match whole {
            Some(job) => Call::new(Method::PUT, route, Some(tickonce_file::keys(&job).into()))
                .with("rerun", Some(false)),
            None => Call::new(Method::PATCH, route, Some(changes.into())),
        };
        warn_of_findings(&api.call(call).await?);
        warn_if_held(&api, name).await;
        return confirm(common, name, "edited");
    }
    let (client, audit) = common.audited_client().await?;
    let mut old = find_job(&client, name).await?;
    let new = loop {
        let new = whole
            .clone()
            .map_or_else(|| args.apply(&changes, old.job()), Ok)?;
        match client.put_if(old.job(), new.clone()).await {
            // If another edit came between, this one is made on top of it.
            Err(error) if error.kind() == ErrorKind::Conflict => {
                old = find_job(&client, name).await?;
                if old.stands_by_for().is_some() {
                    return Err(error.into());
                }
            }
            stored => break stored.map(|()| new)?,
        }
    };
    if new != *old.job() {
        (audit.record_job("job.edit", name, Some(old.job()), Some(&new))).await;
    }
    warn_if_unattended(&client, name).await;
    let built_in = new.handler_name().and_then(tickonce_file::work::key_of);
    if old.is_declared() && built_in.is_some() && new.payload_json() != old.job().payload_json() {
        warn_of_new_command(name);
    }
    confirm(common, name, "edited")
}
