//! Cancelling runs: one, or all of a backfill.

use std::sync::Arc;

use super::{Client, RunFilter};
use crate::job::{Cause, Event, Record, refusal};
use crate::store::{CONFLICTS, TOO_FAST};
use crate::{ErrorKind, FiredBy, Result, Run, RunId, RunState};

/// How many waiting runs one commit cancels.
const BATCH: usize = 500;

impl Client {
    /// Cancels a pending run, or tells a running one to stop on whichever node
    /// has it. Says whether it had not ended already. It is not retried.
    pub async fn cancel(&self, id: RunId) -> Result<bool> {
        let run = Arc::new(self.existing_run(id).await?);
        if run.task().is_some() {
            return self.cancel_run_of_task(&run).await;
        }
        // A backlog stays in the history of the old name when its job is renamed.
        let name = match run.entry.is_in_backlog() {
            true => self.present_name(&run.job).await?,
            false => run.job.clone(),
        };
        let (mut was_live, mut run, mut picks) = (false, run, None);
        for _ in 0..CONFLICTS {
            // Only its row says whether it has been picked from the backlog, so that is read after the record.
            let mut is_stale = false;
            let cancel = |record: Option<&Record>, now| {
                let Some(record) = record else {
                    return Ok(None);
                };
                let event = if !record.has_in_backlog(&run) {
                    was_live |= record.live().iter().any(|run| run.sequence == id.sequence);
                    Event::Cancel {
                        sequence: id.sequence,
                    }
                } else if record.backlog_picks(&run) == picks {
                    was_live = true;
                    Event::CancelInBacklog(run.clone())
                } else {
                    (is_stale, picks) = (true, record.backlog_picks(&run));
                    return Ok(None);
                };
                record.try_step(&self.signed(event, now)?, now)
            };
            self.update(&name, None, cancel).await?;
            if !is_stale {
                return Ok(was_live);
            }
            run = Arc::new(self.existing_run(id).await?);
        }
        Err(refusal(&name, ErrorKind::Unavailable, TOO_FAST))
    }

    /// Cancels every run of the [backfill](Self::backfill) that this run belongs to, and says how many had not ended.
    /// Fails with [`Invalid`](ErrorKind::Invalid) if it belongs to none.
    pub async fn cancel_backfill(&self, run: RunId) -> Result<usize> {
        let run = self.existing_run(run).await?;
        let (FiredBy::Backfill { .. }, Cause::Request(id)) = (run.fired_by(), run.entry.cause)
        else {
            return Err(refusal(
                run.job(),
                ErrorKind::Invalid,
                &format!("run {} is not part of a backfill", run.id()),
            ));
        };
        let name = self.present_name(&run.job).await?;
        let mut waiting = RunFilter::new()
            .job(&name)
            .state(RunState::Pending)
            .limit(BATCH);
        let mut count = 0;
        // The newest go first and the live ones last, so that no node starts what has just moved up.
        for _ in 0..CONFLICTS + crate::limits::BACKLOG_RUNS / BATCH as u64 {
            let (_, _, earlier) = self.read(&name).await?;
            let mut page = self.runs(&waiting).await?;
            let rest = page.get(BATCH - 1).map(Run::id);
            page.retain(|other| {
                other.entry.cause == run.entry.cause && other.entry.is_in_backlog()
            });
            let Some(cancelled) = self
                .cancel_request(&name, rest.is_none().then_some(id), earlier.as_ref(), page)
                .await?
            else {
                continue;
            };
            count += cancelled;
            match rest {
                Some(rest) => waiting = waiting.before(rest),
                None => return Ok(count),
            }
        }
        Err(refusal(&name, ErrorKind::Unavailable, TOO_FAST))
    }

    /// Cancels the live runs of the request `id`, and these of the backlog, which were read after the `earlier` record, and
    /// says how many. `None` if some may have been picked from the backlog since.
    async fn cancel_request(
        &self,
        name: &str,
        id: Option<u64>,
        earlier: Option<&Record>,
        in_backlog: Vec<Run>,
    ) -> Result<Option<usize>> {
        let mut count = Some(0);
        let cancel = |record: Option<&Record>, now| {
            let Some(record) = record else {
                return Ok(None);
            };
            let in_backlog = Vec::from_iter(
                in_backlog
                    .iter()
                    .filter(|run| record.has_in_backlog(run))
                    .cloned(),
            );
            if in_backlog.iter().any(|run| {
                record.backlog_picks(run) != earlier.and_then(|it| it.backlog_picks(run))
            }) {
                count = None;
                return Ok(None);
            }
            let live = record
                .live()
                .iter()
                .filter(|run| Some(run.cause) == id.map(Cause::Request) && run.stop().is_none());
            count = Some(in_backlog.len() + live.count());
            record.try_step(
                &self.signed(Event::CancelRequest { id, in_backlog }, now)?,
                now,
            )
        };
        self.update(name, None, cancel).await?;
        Ok(count)
    }
}
