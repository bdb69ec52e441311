//! Holding work back for the whole namespace or for one node, and silencing alerts.

use std::time::Duration;

use jiff::Timestamp;

use super::Client;
use crate::cluster::orders::{self, Maintenance, Silence};
use crate::job::later;
use crate::limits::{PAGE, check_name};
use crate::{Error, ErrorKind, Note, Result};

/// A silence must end, or a trouble would never be told.
const LONGEST_SILENCE: Duration = Duration::from_secs(30 * 86_400);
/// Longer than a trouble is listed once it has ended.
const SILENCE_KEPT: Duration = Duration::from_secs(3600);

fn too_many(what: &str, fix: &str) -> Error {
    Error::new(
        ErrorKind::Full,
        format_args!("there are {PAGE} {what} already; {fix}"),
    )
}

/// Nodes follow each of these within about a second. Give who and why with
/// [`acting_as`](Self::acting_as) and [`because`](Self::because).
impl Client {
    /// Has no node start a run or a task, `until` then or until it is [ended](Self::end_maintenance). With the reason
    /// of one that is under way, it changes that one's end. With another it fails with [`Conflict`](ErrorKind::Conflict).
    ///
    /// Running runs go on, and triggers, events and tasks wait. Afterwards each job's misfire
    /// policy applies to the firings that fell due, and those that it drops are no trouble.
    pub async fn start_maintenance(&self, until: Option<Timestamp>) -> Result<()> {
        let start = |orders: &mut orders::Orders, now| {
            if until.is_some_and(|until| until <= now) {
                return Err(Error::invalid(
                    "the maintenance would be over already; give an end in the future",
                ));
            }
            let note = self.note(now)?;
            // Or a script's short one would end a person's.
            let is_own = |other: &Note| {
                other.reason() == note.reason()
                    && (note.reason().is_some() || other.by() == note.by())
            };
            if let Some(other) = orders
                .maintenance(now)
                .map(Maintenance::note)
                .filter(|other| !is_own(other))
            {
                let by = other
                    .by()
                    .map(|by| format!(", begun by {by}"))
                    .unwrap_or_default();
                let reason = other
                    .reason()
                    .map(|reason| format!(", for {reason:?}"))
                    .unwrap_or_default();
                return Err(Error::new(
                    ErrorKind::Conflict,
                    format_args!(
                        "another maintenance is under way{by}{reason}; wait for its end, or give the same reason to change that end"
                    ),
                ));
            }
            orders.start_maintenance(note, until);
            Ok(())
        };
        orders::update(&self.store, start).await
    }

    /// Says whether there was one. Paused jobs stay paused, and drained nodes drained.
    pub async fn end_maintenance(&self) -> Result<bool> {
        orders::update(&self.store, |orders, now| Ok(orders.end_maintenance(now))).await
    }

    /// The one that is under way.
    pub async fn maintenance(&self) -> Result<Option<Maintenance>> {
        let (now, (_, orders)) = orders::load(&self.store).await?;
        Ok(orders.maintenance(now).cloned())
    }

    /// Has the nodes of this name start no runs until they are [resumed](Self::resume_node), even if they are
    /// restarted. Their runs go on, and the other nodes take their share. A job that no other can run is unattended.
    ///
    /// Fails with [`NotFound`](ErrorKind::NotFound) if no node has the name that is alive, or known to have died.
    pub async fn drain_node(&self, name: &str) -> Result<()> {
        let nodes = self.live_nodes().await?;
        if !nodes.all.iter().any(|node| node.node == name)
            && !nodes.orders.drained.contains_key(name)
            && !self
                .node_troubles()
                .await?
                .iter()
                .any(|trouble| trouble.node() == name)
        {
            return Err(Error::new(
                ErrorKind::NotFound,
                format_args!("there is no live node {name:?}"),
            ));
        }
        let drain = |orders: &mut orders::Orders, now| {
            if self.reason.is_some() || !orders.drained.contains_key(name) {
                orders.drained.insert(name.into(), self.note(now)?);
            }
            match orders.drained.len() > PAGE {
                true => Err(too_many(
                    "drained nodes",
                    "resume those that are gone for good",
                )),
                false => Ok(()),
            }
        };
        orders::update(&self.store, drain).await
    }

    /// Says whether the name was drained.
    pub async fn resume_node(&self, name: &str) -> Result<bool> {
        orders::update(&self.store, |orders, _| {
            Ok(orders.drained.remove(name).is_some())
        })
        .await
    }

    /// The names that are drained, in order, whether or not a live node has them.
    pub async fn drained_nodes(&self) -> Result<Vec<(String, Note)>> {
        let (_, (_, orders)) = orders::load(&self.store).await?;
        Ok(orders.drained.into_iter().collect())
    }

    /// Has no alert tell of the troubles of this job, or of this handler's tasks, for up to 30 days. They
    /// are still listed, and what is left of them is told afterwards. Zero ends a silence.
    ///
    /// Fails with [`NotFound`](ErrorKind::NotFound) if there is no such job or handler.
    pub async fn silence(&self, name: &str, time: Duration) -> Result<()> {
        check_name("job", name)?;
        if time > LONGEST_SILENCE {
            return Err(Error::invalid(
                "a silence lasts 30 days at most; pause a job that is not wanted",
            ));
        }
        let is_known = time.is_zero()
            || self.job(name).await?.is_some()
            || self
                .live_nodes()
                .await?
                .all
                .iter()
                .any(|node| node.handlers.contains_key(name))
            || self
                .task_troubles()
                .await?
                .iter()
                .any(|trouble| trouble.handler() == name);
        if !is_known {
            return Err(Error::new(
                ErrorKind::NotFound,
                format_args!("there is no job or handler {name:?}"),
            ));
        }
        let silence = |orders: &mut orders::Orders, now| {
            let silences = &mut orders.silences;
            silences.retain(|_, silence| now < later(silence.until, SILENCE_KEPT));
            if !time.is_zero() {
                silences.insert(
                    name.into(),
                    Silence {
                        note: self.note(now)?,
                        until: later(now, time),
                    },
                );
            } else if let Some(silence) = silences.get_mut(name) {
                silence.until = silence.until.min(now);
            }
            match silences.len() > PAGE {
                true => Err(too_many("silences", "end some, and try again in an hour")),
                false => Ok(()),
            }
        };
        orders::update(&self.store, silence).await
    }
}
