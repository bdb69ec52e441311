//! Removing jobs, one by name or all that no node declares any more.

use std::collections::{BTreeMap, BTreeSet};
use std::slice;

use super::control::changed;

use super::{Client, HEADS};
use crate::Name;
use crate::cluster::links;
use crate::job::{Change, Event, Others, Record, Spec, not_removed, refusal};
use crate::store::subscribers;
use crate::{Error, ErrorKind, Job, Result};

/// How many dependents an error names.
const NAMED: usize = 10;

/// What a removal does about the job's dependents.
#[derive(Clone, Copy)]
enum Dependents {
    Refuse,
    Strand,
}

fn has_dependents(name: &str, dependents: &[String]) -> Error {
    let (named, rest) = dependents.split_at(dependents.len().min(NAMED));
    let more = match rest.len() {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    let fault = format!(
        "these jobs run after it: {named:?}{more}; change or remove them first, or force the removal"
    );
    refusal(name, ErrorKind::Conflict, &fault)
}

impl Client {
    /// Deletes the job, once its running runs have ended. Its history stays.
    ///
    /// Fails with [`Conflict`](ErrorKind::Conflict) while a live node declares
    /// it, since that node would store it again, and while it has [dependents](Self::dependents).
    /// A record that is damaged goes at once, whoever declares it.
    pub async fn remove(&self, name: &str) -> Result<()> {
        self.remove_job(name, None, Dependents::Refuse).await
    }

    /// Removes the job if it is still `old`, and else fails with [`Conflict`](ErrorKind::Conflict).
    pub async fn remove_if(&self, old: &Job) -> Result<()> {
        self.remove_job(old.name(), Some(old), Dependents::Refuse)
            .await
    }

    /// Like [`remove`](Self::remove), also if it has dependents. Each then has a [trouble](crate::TroubleKind::NoParent).
    pub async fn force_remove(&self, name: &str) -> Result<()> {
        self.remove_job(name, None, Dependents::Strand).await
    }

    /// Like [`remove_if`](Self::remove_if), also if it has dependents.
    #[doc(hidden)]
    pub async fn force_remove_if(&self, old: &Job) -> Result<()> {
        self.remove_job(old.name(), Some(old), Dependents::Strand)
            .await
    }

    /// The jobs that run [after](Job::after) this one, by name. Retired ones do not count.
    pub async fn dependents(&self, name: &str) -> Result<Vec<String>> {
        let name = Name::from(name);
        let (ours, mut found) = tokio::try_join!(biased; links::records(&self.store, slice::from_ref(&name)), self.following(&name))?;
        // A job that was put may still name it as it used to be called.
        let former = ours.into_iter().filter(|job| job.stands_by_for().is_none());
        for former in former.flat_map(|job| job.former().to_vec()) {
            if self.present_name(&former.name).await? == name {
                found.append(&mut self.following(&former.name).await?);
            }
        }
        Ok(found.into_iter().collect())
    }

    /// The jobs that have this very name among their parents.
    async fn following(&self, name: &Name) -> Result<BTreeSet<String>> {
        let listed = subscribers::of(&self.store, &subscribers::topic_of_parent(name)).await?;
        let mut jobs = links::records(&self.store, &listed).await?;
        jobs.retain(|job| {
            job.terms().after.contains(name) && !job.is_removed() && !job.is_dormant()
        });
        Ok(jobs
            .iter()
            .map(|job| job.terms().name.to_string())
            .collect())
    }

    /// The jobs that nodes used to declare and no live node does, by name: retired and unattended
    /// ones, and the old names of renamed ones. One that a job which would stay names, as its
    /// parent or in [`renamed_from`](Job::renamed_from), is left out.
    ///
    /// An application whose nodes are all down has its jobs listed too.
    pub async fn prunable(&self) -> Result<Vec<String>> {
        let nodes = self.live_nodes().await?;
        let is_served = |route| nodes.all.iter().any(|node| node.routes.contains(&route));
        let (mut after, mut found) = (Some(Name::default()), Vec::new());
        while after.is_some() {
            let heads = self.heads(&mut after, HEADS).await?.into_iter();
            let unserved = heads.filter(|(_, head)| !is_served(Spec::split_route(head.route).0));
            let names: Vec<Name> = unserved.map(|(name, _)| name).collect();
            for record in links::records(&self.store, &names).await? {
                let terms = record.terms();
                // A closure that was added while running is forgotten by itself.
                let was_declared = !terms.undeclared && terms.forget_after.is_none();
                if was_declared && !record.is_removed() && nodes.declarer(&record).is_none() {
                    found.push(record);
                }
            }
        }
        let mut dependents = BTreeMap::new();
        for record in found {
            let name = &record.terms().name;
            let mut needed_by = self.dependents(name).await?;
            // A rollback finds the job through its old name.
            let other = record.stands_by_for().cloned();
            let heirs = links::records(&self.store, other.as_slice())
                .await?
                .into_iter();
            let heirs = heirs.filter(|heir| heir.terms().renamed_from.as_ref() == Some(name));
            needed_by.extend(heirs.map(|heir| heir.terms().name.to_string()));
            dependents.insert(name.to_string(), needed_by);
        }
        loop {
            let stays = |job: &String| !dependents.contains_key(job);
            let needed = (dependents.iter()).filter(|(_, jobs)| jobs.iter().any(stays));
            let needed: BTreeSet<String> = needed.map(|(parent, _)| parent.clone()).collect();
            if needed.is_empty() {
                return Ok(dependents.into_keys().collect());
            }
            dependents.retain(|parent, _| !needed.contains(parent));
        }
    }

    /// Removes those of these jobs that are still [prunable](Self::prunable), and gives their names.
    pub async fn prune<S: AsRef<str>>(
        &self,
        names: impl IntoIterator<Item = S>,
    ) -> Result<Vec<String>> {
        let wanted: BTreeSet<String> = names.into_iter().map(|name| name.as_ref().into()).collect();
        let mut removed = Vec::new();
        for name in self
            .prunable()
            .await?
            .into_iter()
            .filter(|name| wanted.contains(name))
        {
            match self.remove_job(&name, None, Dependents::Strand).await {
                Ok(()) => removed.push(name),
                Err(error) if matches!(error.kind(), ErrorKind::Conflict | ErrorKind::NotFound) => {
                }
                Err(error) => return Err(error),
            }
        }
        Ok(removed)
    }

    async fn remove_job(&self, name: &str, old: Option<&Job>, rule: Dependents) -> Result<()> {
        let removed = self.remove_readable(name, old, rule).await;
        // A record that cannot be read is not `old`.
        if old.is_some()
            || !(removed.as_ref()).is_err_and(|error| error.kind() == ErrorKind::Incompatible)
        {
            return removed;
        }
        if let Dependents::Refuse = rule
            && let dependents = self.dependents(name).await?
            && !dependents.is_empty()
        {
            return Err(has_dependents(name, &dependents));
        }
        match self.discard_damaged(name).await? {
            true => Ok(()),
            false => removed,
        }
    }

    async fn remove_readable(&self, name: &str, old: Option<&Job>, rule: Dependents) -> Result<()> {
        let in_the_way = async {
            match rule {
                Dependents::Refuse => self.dependents(name).await,
                Dependents::Strand => Ok(Vec::new()),
            }
        };
        // An old name holds the job's pending runs until the new one has taken over.
        let complete_handover = async {
            let has_handed_over = self
                .read(name)
                .await?
                .2
                .is_some_and(|job| job.has_handed_over());
            if has_handed_over {
                self.present_name(&name.into()).await?;
            }
            Ok(has_handed_over)
        };
        let (nodes, dependents, had_handed_over) =
            tokio::try_join!(biased; self.live_nodes(), in_the_way, complete_handover)?;
        let mut found: Option<Record> = None;
        let remove = |record: Option<&Record>, now| {
            let record = match not_removed(name, record) {
                // An earlier sending has applied.
                Err(_) if found.is_some() => return Ok(None),
                record => record?,
            };
            if old.is_some_and(|old| record.spec().job != *old)
                || (record.has_handed_over() && !had_handed_over)
            {
                return Err(changed(name));
            }
            found = Some(record.clone());
            match nodes.declarer(record) {
                Some(node) => {
                    let fault = format!(
                        "node {:?} declares it; take it out there, or pause it",
                        node.node
                    );
                    Err(refusal(name, ErrorKind::Conflict, &fault))
                }
                None if !dependents.is_empty() => Err(has_dependents(name, &dependents)),
                None => record.try_step(&Event::Remove, now),
            }
        };
        self.update(name, None, remove).await?;
        if let Some(removed) = found {
            // The removal stands if this fails, and the node's own recheck is left to do it.
            self.restore_if_declared(&removed).await.ok();
        }
        Ok(())
    }

    /// A node that has started since the manifests were read may have seen the
    /// job just before it went. This stores it as the node would have a moment later.
    async fn restore_if_declared(&self, removed: &Record) -> Result<()> {
        // A node watches a job that it has added, and may have cancelled it by now.
        let declared = removed.spec().declaration();
        let Some(spec) = declared.filter(|spec| spec.terms().forget_after.is_none()) else {
            return Ok(());
        };
        let nodes = self.live_nodes().await?.all;
        if !nodes.iter().any(|node| node.routes.contains(&spec.route)) {
            return Ok(());
        }
        let restore = |record: Option<&Record>, now| {
            Ok(match record {
                None => {
                    let predecessor = self.predecessor(true, now);
                    Some(Change::to(Record::after(predecessor, spec.clone(), now)))
                }
                Some(record) if record.is_removed() => {
                    record.try_step(&Event::Declare(spec.clone(), Others::DoNot), now)?
                }
                Some(_) => None,
            })
        };
        self.update(spec.job.name(), None, restore).await.map(drop)
    }
}
