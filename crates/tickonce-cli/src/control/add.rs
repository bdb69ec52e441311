//! `tickonce jobs add`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use axum::http::Method;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tickonce::Job;
use tickonce_file::Needs;

use super::definition::{self, KeyFlags};
use super::{warn_if_held, warn_if_unattended, warn_of_findings, warn_of_new_command};
use crate::api::{self, Api, Call, Refusal, segment};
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

#[derive(Clone, Copy, Default, Deserialize)]
struct Put {
    new: bool,
    changed: bool,
    scheduled: bool,
}

/// What became of one job.
#[derive(Serialize)]
struct Outcome<'a> {
    name: &'a str,
    result: &'static str,
    /// Whether a firing of its schedule is yet to start.
    scheduled: bool,
    #[serde(skip)]
    is_spent_one_shot: bool,
}

impl<'a> Outcome<'a> {
    fn of(job: &'a Job, put: Put) -> Self {
        let keys = tickonce_file::keys(job);
        let is_one_shot = keys.contains_key("at") || keys.contains_key("once_after");
        Self {
            name: job.name(),
            result: match (put.new, put.changed) {
                (true, _) => "added",
                (false, true) => "replaced",
                (false, false) => "unchanged",
            },
            scheduled: put.scheduled,
            is_spent_one_shot: is_one_shot && !put.new && !put.scheduled,
        }
    }

    fn line(&self) -> String {
        let remark = match self.is_spent_one_shot {
            true => {
                "; nothing is scheduled, since this one-shot has already fired (`tickonce jobs run` repeats it)"
            }
            false => "",
        };
        format!("{} job {:?}{remark}", self.result, self.name)
    }
}

pub(super) async fn run(common: &Common, args: Args) -> Result<(), Failure> {
    let jobs = args.jobs()?;
    let puts = match common.remote_api()? {
        Some(api) => put_through(&api, &jobs, args.replace).await?,
        None => put_in_store(common, &jobs, args.replace).await?,
    };
    print(common, &args, &jobs, puts)
}

fn clash(job: &Job) -> Failure {
    Failure::Failed(format!(
        "there is already a different job {:?}; choose another name, or give --replace",
        job.name()
    ))
}

async fn put_through(api: &Api, jobs: &[Job], replace: bool) -> Result<Vec<Put>, Failure> {
    // Every name is looked at first, so that a clash stores nothing.
    let mut equal = BTreeMap::new();
    for job in jobs.iter().filter(|_| !replace) {
        let keys = tickonce_file::keys(job);
        match api.job::<Value>(job.name()).await {
            Err(refusal) if refusal.is("not_found") => {}
            Err(refusal) => return Err(refusal.into()),
            // A hidden value may differ.
            Ok(stored) if stored["keys"].as_object() == Some(&keys) => {
                _ = equal.insert(job.name(), !stored["next"].is_null())
            }
            Ok(_) => return Err(clash(job)),
        }
    }
    put_all(jobs, async |job| {
        if let Some(&scheduled) = equal.get(job.name()) {
            return Ok(Put {
                scheduled,
                ..Put::default()
            });
        }
        let mut keys = Value::from(tickonce_file::keys(job));
        keys["name"] = job.name().into();
        let call = match replace {
            true => Call::new(
                Method::PUT,
                format!("jobs/{}", segment(job.name())),
                Some(keys),
            ),
            false => Call::post("jobs", keys),
        };
        let answer: Value = api.call(call).await.map_err(Refusal::advise(
            "conflict",
            "choose another name, or give --replace",
        ))?;
        warn_of_findings(&answer);
        warn_if_held(api, job.name()).await;
        Ok(api::read(&answer["outcome"])?)
    })
    .await
}

async fn put_in_store(common: &Common, jobs: &[Job], replace: bool) -> Result<Vec<Put>, Failure> {
    let (client, audit) = common.audited_client().await?;
    // Every name is looked at first, so that a clash stores nothing.
    let (mut with_new_command, mut old) = (Vec::new(), BTreeMap::new());
    for job in jobs {
        let Some(stored) = client.job(job.name()).await? else {
            continue;
        };
        if stored.job() != job && !replace {
            return Err(clash(job));
        }
        if stored.is_declared() && stored.job().payload_json() != job.payload_json() {
            with_new_command.push(job.name());
        }
        old.insert(job.name(), stored.job().clone());
    }
    let put = async |job: &Job| {
        let put = match replace {
            true => client.put(job.clone()).await?,
            false => client.add(job.clone()).await?,
        };
        if put.is_changed() {
            let action = if put.is_new() { "job.add" } else { "job.edit" };
            (audit.record_job(action, job.name(), old.get(job.name()), Some(job))).await;
        }
        Ok(Put {
            new: put.is_new(),
            changed: put.is_changed(),
            scheduled: put.is_scheduled(),
        })
    };
    let puts = put_all(jobs, put).await?;

    for job in jobs {
        warn_if_unattended(&client, job.name()).await;
    }
    with_new_command.into_iter().for_each(warn_of_new_command);
    Ok(puts)
}

fn print(common: &Common, args: &Args, jobs: &[Job], puts: Vec<Put>) -> Result<(), Failure> {
    let outcomes = Vec::from_iter(
        jobs.iter()
            .zip(puts)
            .map(|(job, put)| Outcome::of(job, put)),
    );
    match (common.json, &outcomes[..]) {
        (true, [outcome]) if args.file.is_none() => text::print_json(outcome)?,
        (true, _) => text::print_json(&outcomes)?,
        (false, []) => {}
        (false, _) => text::print_table(outcomes.iter().map(|outcome| [outcome.line()]))?,
    }
    Ok(())
}

/// A job is refused until its parents are stored, and a file may list them in any order.
async fn put_all(
    jobs: &[Job],
    put: impl AsyncFn(&Job) -> Result<Put, Failure>,
) -> Result<Vec<Put>, Failure> {
    let mut puts = vec![Put::default(); jobs.len()];
    let mut left = Vec::from_iter(0..jobs.len());
    while !left.is_empty() {
        let mut refused = Vec::new();
        for &index in &left {
            match put(&jobs[index]).await {
                Ok(put) => puts[index] = put,
                Err(failure @ Failure::BadInput(_)) => refused.push((index, failure)),
                Err(failure) => return Err(failure),
            }
        }
        if refused.len() == left.len() {
            let stored = jobs.len() - left.len();
            if stored > 0 {
                text::note(&format!(
                    "Stored {} of {}.",
                    stored,
                    text::count(jobs.len(), "job")
                ));
            }
            return Err(refused.swap_remove(0).1);
        }
        left = refused.into_iter().map(|(index, _)| index).collect();
    }
    Ok(puts)
}
