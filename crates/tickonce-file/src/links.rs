//! What only the whole file can tell about a job's lane, calendars, parents and former name.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use tickonce::{Calendar, Job, Lane};
use tickonce_core::job::each_cycle;
use tickonce_core::keys::{Fields, Report, nearest};

use super::Needs;

/// How many names a message lists.
const LISTED: usize = 10;
/// How many names a misspelt one is compared with.
const COMPARED: usize = 5000;

/// What the file defines, by name.
pub(super) struct Defined<'a> {
    pub(super) lanes: BTreeMap<&'a str, Lane>,
    pub(super) calendars: BTreeMap<&'a str, Calendar>,
    /// With the place of each one's `after`, once that has been read.
    pub(super) jobs: BTreeMap<&'a str, usize>,
    /// Of the jobs so far that have any.
    pub(super) parents: BTreeMap<&'a str, Vec<&'a str>>,
    /// Each `renamed_from` so far, and the job that has it.
    pub(super) renamed: BTreeMap<String, String>,
    /// The variables that its alerts and `[xxl_job]` read.
    pub(super) secrets: BTreeSet<String>,
    /// Lanes, parents and handlers may also be defined elsewhere.
    pub(super) partial: bool,
    pub(super) needs: Needs,
}

impl Defined<'_> {
    /// For a job that is in no file.
    pub(super) fn nothing(needs: Needs) -> Self {
        Self {
            lanes: BTreeMap::new(),
            calendars: BTreeMap::new(),
            jobs: BTreeMap::new(),
            parents: BTreeMap::new(),
            renamed: BTreeMap::new(),
            secrets: BTreeSet::new(),
            partial: true,
            needs,
        }
    }

    pub(super) fn calendar(&self, name: &str) -> Result<Calendar, String> {
        find("calendar", name, &self.calendars, "").cloned()
    }

    /// Checks what `job` names, and notes it for the jobs that follow.
    pub(super) fn link(&mut self, job: &Job, fields: &mut Fields<'_, '_>) {
        let terms = &job.terms;
        if let Some(lane) = terms.lane.as_ref().filter(|_| !self.partial) {
            fields.get("lane", |_| find("lane", lane, &self.lanes, ""));
        }
        if !terms.after.is_empty() && !self.partial {
            fields.list("after", |parent| {
                find("job", parent.text()?, &self.jobs, job.name())
            });
        }
        let known = |name: &str| self.jobs.get_key_value(name).map(|(name, _)| *name);
        if let Some((name, at)) = fields
            .place("after")
            .and_then(|at| Some((known(job.name())?, at)))
        {
            let parents = terms.after.iter().filter_map(|parent| known(parent));
            self.parents.insert(name, parents.collect());
            self.jobs.insert(name, at);
        }
        if let Some(former) = terms.renamed_from.as_deref() {
            fields.get("renamed_from", |_| self.rename(former, job.name()));
        }
    }

    fn rename(&mut self, former: &str, name: &str) -> Result<(), String> {
        if self.jobs.contains_key(former) {
            return Err(format!(
                "job {former:?} is still in this file, so this one would never take over; remove that job, or this key"
            ));
        }
        match self.renamed.insert(former.into(), name.into()) {
            Some(other) => Err(format!(
                "job {other:?} is renamed from {former:?} too, and only one can take over; remove the key from one"
            )),
            None => Ok(()),
        }
    }

    pub(super) fn refuse_cycles(&self, report: &mut Report) {
        let _ = each_cycle(&self.parents, |cycle| {
            let job = cycle[cycle.len() - 1];
            let mut names =
                Vec::from_iter(cycle.iter().take(LISTED).map(|name| format!("{name:?}")));
            names.extend((cycle.len() > LISTED).then(|| "…".into()));
            let names = names.join(" after ");
            report.about(format!("job {job:?}: "));
            report.mistake(
                self.jobs[job],
                format_args!("`after`: these jobs wait for each other in a cycle: {job:?} after {names}; remove one link"),
            );
            match report.is_full() {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        });
    }
}

/// `unfit` is never suggested.
fn find<'d, T>(
    what: &str,
    name: &str,
    known: &'d BTreeMap<&str, T>,
    unfit: &str,
) -> Result<&'d T, String> {
    known.get(name).ok_or_else(|| {
        let names = || known.keys().copied().filter(|known| *known != unfit);
        let other_case = names().find(|known| known.eq_ignore_ascii_case(name.trim()));
        match other_case.or_else(|| nearest(name, names().take(COMPARED))) {
            Some(meant) => format!("there is no {what} {name:?}; did you mean {meant:?}?"),
            None => format!("there is no {what} {name:?}; define it as [{what}s.{name:?}]"),
        }
    })
}
