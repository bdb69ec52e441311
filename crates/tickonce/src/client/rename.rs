//! Carries a renamed job from one record to the other.

use super::Client;

use crate::Name;
use crate::cluster::links::MOST_RENAMES;
use crate::job::{Event, Move, Record, next_move, refusal, senior_of_circle};
use crate::{ErrorKind, JobStatus, Result, Run};

impl Client {
    /// Has the record of this name take the job over, if it stands by and the other name is free.
    /// The caller says if it `declares_other`, since the store may not have that declaration yet.
    pub(crate) async fn take_over(&self, name: &Name, declares_other: bool) -> Result<()> {
        // Each waits for the one after it, and the last for `name`.
        let (mut name, mut waiting) = (name.clone(), Vec::<Record>::new());
        for _ in 0..MOST_RENAMES * 4 {
            let Some((ours, other_name, other)) = self.standing_by(&name).await? else {
                let Some(before) = waiting.pop() else { break };
                name = before.terms().name.clone();
                continue;
            };
            // After the record, so that whoever has stored that is among them.
            let nodes = self.live_nodes().await?;
            let working = || nodes.all.iter().filter(|node| !node.draining);
            let is_declared = (declares_other && waiting.is_empty())
                || (other.as_ref()).is_some_and(|other| working().any(|node| node.serves(other)));
            match next_move(&ours, other.as_ref(), is_declared) {
                Move::Wait => break,
                Move::OtherFirst => {
                    waiting.push(ours);
                    if let Some(senior) = senior_of_circle(&waiting, &other_name) {
                        return (self.make_move(&senior.terms().name, &senior.going_alone())).await;
                    }
                    name = other_name;
                }
                Move::ApplyToOther(event) => self.make_move(&other_name, &event).await?,
                Move::Apply(event) => {
                    if other.is_none() && !ours.has_handed_over() {
                        tracing::warn!(
                            job = &*name,
                            "there is no job {other_name:?} to take over from, so it starts as a new one"
                        );
                    }
                    self.make_move(&name, &event).await?;
                }
            }
        }
        Ok(())
    }

    /// The name that the job of this run has now; `None` if that job is gone, or the run is a task's.
    #[doc(hidden)]
    pub async fn job_of(&self, run: &Run) -> Result<Option<String>> {
        if run.task().is_some() {
            return Ok(None);
        }
        let name = self.present_name(&run.job).await?;
        let (.., record) = self.read(&name).await?;
        let is_its_job = |record: &Record| !record.is_removed() && record.may_have_had(run);
        Ok(record.filter(is_its_job).map(|_| name.to_string()))
    }

    pub(super) async fn existing_job_of(&self, run: &Run) -> Result<String> {
        let gone = || {
            refusal(
                run.job(),
                ErrorKind::NotFound,
                "the job that had this run is gone",
            )
        };
        self.job_of(run).await?.ok_or_else(gone)
    }

    /// The job that is at work under this name, or under the one that its renames lead to.
    #[doc(hidden)]
    pub async fn job_at_work(&self, name: &str) -> Result<Option<JobStatus>> {
        match self.job(name).await? {
            Some(job) if job.stands_by_for().is_none() => Ok(Some(job)),
            _ => self.job(&self.present_name(&name.into()).await?).await,
        }
    }

    /// The name under which the job is at work now.
    pub(crate) async fn present_name(&self, asked: &Name) -> Result<Name> {
        let mut name = asked.clone();
        for _ in 0..MOST_RENAMES * 2 {
            let Some((ours, other_name, other)) = self.standing_by(&name).await? else {
                return Ok(name);
            };
            match next_move(&ours, other.as_ref(), false) {
                // Only a node that declares an old name may start it afresh.
                Move::Apply(Event::GoAlone { .. }) if ours.has_handed_over() => name = other_name,
                Move::Apply(event) => self.make_move(&name, &event).await?,
                _ => name = other_name,
            }
        }
        Err(refusal(
            asked,
            ErrorKind::Unavailable,
            "it is being renamed; try again",
        ))
    }

    /// The record if it stands by, with the other name and its record.
    async fn standing_by(&self, name: &str) -> Result<Option<(Record, Name, Option<Record>)>> {
        let (.., record) = self.read(name).await?;
        let other = (record.as_ref()).and_then(|record| record.stands_by_for().cloned());
        let Some((record, other)) = record.zip(other) else {
            return Ok(None);
        };
        let (.., theirs) = self.read(&other).await?;
        Ok(Some((record, other, theirs)))
    }

    async fn make_move(&self, name: &str, event: &Event) -> Result<()> {
        let apply = |record: Option<&Record>, now| {
            record.map_or(Ok(None), |record| record.try_step(event, now))
        };
        self.update(name, None, apply).await.map(drop)
    }
}
