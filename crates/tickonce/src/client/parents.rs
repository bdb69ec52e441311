//! Finds the run behind a parent's success.

use super::{Client, RunFilter};
use crate::job::Answered;
use crate::{Result, Run, RunId};

impl Client {
    /// `None` if it has been pruned.
    pub(crate) async fn run_that_succeeded(&self, answered: &Answered) -> Result<Option<Run>> {
        let (mut next, mut back) = (answered.latest, answered.back);
        let of_job = RunFilter::new().job(self.present_name(&answered.job).await?);
        while let Some(sequence) = next {
            // Successes mostly follow each other in the history, so one page has them all.
            let after = RunId {
                sequence: sequence + 1,
                job_key: 0,
            };
            let page = of_job.clone().before(after).limit(back as usize + 1);
            let was_back = back;
            for run in self.runs(&page).await? {
                match back {
                    _ if Some(run.entry.sequence) != next => {}
                    0 => return Ok(Some(run)),
                    _ => (next, back) = (run.entry.previous_success(), back - 1),
                }
            }
            next = next.filter(|_| back < was_back);
        }
        Ok(None)
    }
}
