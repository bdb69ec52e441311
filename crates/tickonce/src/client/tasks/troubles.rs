//! What is wrong with tasks. However many it hits, each kind is one trouble of their handler.

use serde::Serialize;

use super::{inbox, row};
use crate::client::Client;
use crate::client::nodes::Nodes;
use crate::job::task::Stage;
use crate::job::{Record, later, trouble_of};
use crate::limits::PAGE;
use crate::store::{InLine, Line, Rows, codec};
use crate::{Name, Result, Silence, Trouble, TroubleCause, TroubleKind};

/// How many of a handler's longest-running tasks are looked at.
const RUNNING: usize = 20;

/// Something that is wrong with a handler's tasks.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TaskTrouble {
    handler: String,
    #[serde(flatten)]
    trouble: Trouble,
    silence: Option<Silence>,
}

impl TaskTrouble {
    /// The handler's name, or `tickonce_inbox` for the rows of that table.
    pub fn handler(&self) -> &str {
        &self.handler
    }

    /// While no alert tells of it: until when, and why.
    pub fn silence(&self) -> Option<&Silence> {
        self.silence.as_ref()
    }

    /// What is wrong, and how many tasks it hits.
    pub fn trouble(&self) -> &Trouble {
        &self.trouble
    }
}

impl Client {
    /// What is wrong with tasks, the worst first: some have failed, are stuck or hung, have no node with
    /// their handler, or get no worker. Rows that were refused in `tickonce_inbox` are a trouble too.
    pub async fn task_troubles(&self) -> Result<Vec<TaskTrouble>> {
        let (nodes, mut all) = (self.live_nodes().await?, Vec::new());
        let mut add = |handler: &str, troubles: Vec<Trouble>| {
            all.extend(troubles.into_iter().map(|trouble| {
                TaskTrouble {
                    handler: handler.into(),
                    trouble,
                    silence: nodes
                        .orders
                        .silences
                        .get(handler)
                        .filter(|it| nodes.read < it.until())
                        .cloned(),
                }
            }));
        };
        add(inbox::NAME, self.troubles_of_inbox(&nodes).await?);
        for handler in self.handlers_with_tasks().await? {
            add(&handler, self.troubles_of_handler(&handler, &nodes).await?);
        }
        all.sort_by(|a, b| (a.trouble.kind(), &a.handler).cmp(&(b.trouble.kind(), &b.handler)));
        Ok(all)
    }

    async fn troubles_of_inbox(&self, nodes: &Nodes) -> Result<Vec<Trouble>> {
        let (Some(inbox), mut troubles) = (self.store.inbox().await?, Vec::new()) else {
            return Ok(Vec::new());
        };
        let first =
            async |rows| Ok::<_, crate::Error>(self.store.call(inbox.read(rows, 1)).await?.pop());
        // It may only just have been committed, so its age alone says nothing.
        if let Some(old) = first(Rows::Waiting)
            .await?
            .filter(|row| later(row::added(row), nodes.patience()) <= nodes.read)
        {
            let mut fault = Some(inbox::LOCKED.to_owned());
            for tries in 0..inbox::TRIES {
                let taken = self.take_in(&inbox::Policies::new()).await;
                if first(Rows::Waiting)
                    .await?
                    .is_none_or(|row| row.id != old.id)
                {
                    fault = None;
                    break;
                } else if let Err(error) = taken {
                    fault = Some(error.to_string());
                    break;
                }
                self.store.give_way(tries * 3).await;
            }
            let late = |text| {
                Trouble::new(
                    TroubleKind::Late,
                    row::added(&old),
                    TroubleCause::CannotWrite { text },
                )
            };
            troubles.extend(fault.map(late));
        }
        if let Some(row) = first(Rows::Refused).await? {
            let cause = TroubleCause::RefusedRow {
                id: row.id,
                text: row.error.to_string(),
            };
            let count = self.store.call(inbox.count_refused()).await?;
            troubles.push(
                Trouble::new(TroubleKind::Failed, row::added(&row), cause).times(count as u64),
            );
        }
        Ok(troubles)
    }

    async fn troubles_of_handler(&self, handler: &Name, nodes: &Nodes) -> Result<Vec<Trouble>> {
        let (line, now) = (Line::of(handler), nodes.read);
        let to_do = line.stages(Stage::Grouped(0), Stage::Running);
        let stretches = [
            (to_do.clone(), 1),
            (line.stage(Stage::Running), RUNNING),
            (line.stage(Stage::Failed), PAGE),
        ];
        let found = self.store.call(self.store.jobs().scan(&stretches)).await?;
        let (first, running, failed) = (found[0].first(), &found[1], &found[2]);
        let mut troubles = Vec::new();

        let of_runs = self
            .records(running)
            .await?
            .into_iter()
            .flat_map(|record| record.troubles(&nodes.attendance(&record), now));
        let of_runs = Vec::from_iter(of_runs);
        for kind in [TroubleKind::Stuck, TroubleKind::Hung] {
            let mut alike = of_runs.iter().filter(|trouble| trouble.kind() == kind);
            troubles.extend(
                alike
                    .next()
                    .map(|first| first.clone().times(1 + alike.count() as u64)),
            );
        }

        if let Some(oldest) = failed.first() {
            let count = match failed.len() {
                PAGE => self.count_tasks(&stretches[2].0).await?,
                few => few,
            };
            let latest = self
                .records(&failed[failed.len().saturating_sub(RUNNING)..])
                .await?;
            let latest = latest
                .iter()
                .filter(|record| record.has_failed_task())
                .filter_map(Record::last)
                .max_by_key(|run| run.finished());
            let trouble = |run: crate::Run| {
                Trouble::of_run(
                    trouble_of(&run.entry).unwrap_or(TroubleKind::Failed),
                    oldest.time(),
                    run,
                )
            };
            troubles.extend(latest.map(|run| trouble(run).times(count as u64)));
        }

        let able = Vec::from_iter(
            nodes
                .undrained()
                .filter(|node| node.handlers.contains_key(handler)),
        );
        let starved: Option<Vec<_>> = able
            .iter()
            .map(|node| Some((*node.starved_handlers.get(handler)?, &node.node)))
            .collect();
        match (first, starved.map(|starved| starved.into_iter().max())) {
            _ if nodes.is_in_maintenance() => {}
            (Some(first), Some(None)) => {
                let trouble = Trouble::new(
                    TroubleKind::Unattended,
                    first.time().min(now),
                    TroubleCause::NoHandler,
                );
                troubles.push(trouble.times(self.count_tasks(&to_do).await? as u64));
            }
            (Some(_), Some(Some((since, node))))
                if later(
                    nodes.held_until().map_or(since, |end| end.max(since)),
                    nodes.patience(),
                ) <= now =>
            {
                let trouble = Trouble::new(
                    TroubleKind::Late,
                    since,
                    TroubleCause::WorkersTaken {
                        node: node.as_str().into(),
                    },
                );
                troubles.push(trouble.times(self.count_tasks(&line.due(now)).await? as u64));
            }
            _ => {}
        }
        Ok(troubles)
    }

    async fn records(&self, found: &[InLine]) -> Result<Vec<Record>> {
        if found.is_empty() {
            return Ok(Vec::new());
        }
        let (_, stored) = self
            .store
            .load_jobs(&Vec::from_iter(found.iter().map(|one| one.name.clone())))
            .await?;
        Ok(stored
            .iter()
            .filter_map(|stored| codec::record(stored, None).ok())
            .collect())
    }
}
