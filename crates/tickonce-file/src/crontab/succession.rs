//! Which job of a served crontab takes the place of which, after an edit.
//!
//! A line's name follows from its text, so an edit can change it. Without a rename the line would
//! lose its pause and history, and fire under both names while nodes have different files.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use tickonce::Job;

use super::name;
use crate::work::command::{HANDLER, Program, Spec};

/// A new line is compared with at most this many that have gone, for each of its kins.
const COMPARED: usize = 100;

struct Line<'a> {
    job: &'a Job,
    user: Option<String>,
    program: String,
    command: String,
}

/// A user, and a program or a schedule. Only lines that share one are compared.
type Kin = (Option<String>, String);

impl<'a> Line<'a> {
    /// `None` for a job that no crontab gives, and for one that each host fires for itself.
    fn of(job: &'a Job) -> Option<Self> {
        let spec: Spec =
            (job.handler_name() == Some(HANDLER)).then(|| job.terms.payload.read().ok())??;
        let Program::Shell(command) = spec.command else {
            return None;
        };
        if spec.cwd.as_deref() != Some("~") || !job.terms.carry_on || job.terms.is_per_node() {
            return None;
        }
        let program = name::subject(&command).split(' ').next()?.into();
        Some(Self {
            job,
            user: spec.user,
            program,
            command,
        })
    }

    fn kins(&self) -> [Kin; 2] {
        [self.program.clone(), self.job.schedule().to_string()].map(|kin| (self.user.clone(), kin))
    }

    /// Whether it has the other's whole command in it, as behind `flock FILE` or `sudo -u USER`.
    fn wraps(&self, other: &Self) -> bool {
        let spaced = |line: &Self| format!(" {} ", line.command.replace(['\'', '"', '\t'], " "));
        spaced(self).contains(&spaced(other))
    }

    /// Greater for a line that is more likely to be this one, edited. `None` if it does other work, or has neither its command nor its schedule.
    fn likeness(&self, other: &Self) -> Option<(bool, bool, u32)> {
        let (has_command, has_schedule) = (
            self.command == other.command,
            self.job.schedule() == other.job.schedule(),
        );
        let is_same_work = self.program == other.program || self.wraps(other) || other.wraps(self);
        (is_same_work && (has_command || has_schedule)).then(|| {
            (
                has_command,
                has_schedule,
                (strsim::sorensen_dice(&self.command, &other.command) * 1e6) as u32,
            )
        })
    }
}

/// Gives each of the `jobs` that is an edit of one of the `former` jobs that one's name as `renamed_from`.
///
/// A new line is an edit of the likest line that has gone, among its user's that run its program or wrap the same command.
pub fn follow_edits(jobs: &mut [Job], former: &[Job]) {
    let present = BTreeSet::from_iter(jobs.iter().map(|job| job.terms.name.clone()));
    let by_name = BTreeMap::from_iter(former.iter().map(|job| (job.name(), job)));
    // A job keeps the key, so that all nodes declare it alike and a rollback takes it back.
    let mut renames = BTreeMap::from_iter(jobs.iter().enumerate().filter_map(|(at, job)| {
        let from = by_name.get(job.name())?.terms.renamed_from.clone()?;
        (!present.contains(&from)).then_some((from, at))
    }));

    let has_gone = |job: &&Job| !present.contains(job.name()) && !renames.contains_key(job.name());
    let lines = Vec::from_iter(former.iter().filter(has_gone).filter_map(Line::of));
    let mut gone = BTreeMap::<Kin, Vec<&Line>>::new();
    for line in &lines {
        for kin in line.kins() {
            gone.entry(kin).or_default().push(line);
        }
    }
    let mut pairs = Vec::new();
    for (at, job) in jobs
        .iter()
        .enumerate()
        .filter(|(_, job)| !by_name.contains_key(job.name()))
    {
        let Some(new) = Line::of(job) else {
            continue;
        };
        let of_kin = |kin| gone.get(&kin).into_iter().flatten().take(COMPARED);
        let olds = new.kins().into_iter().flat_map(of_kin);
        pairs.extend(olds.filter_map(|old| Some((Reverse(new.likeness(old)?), at, old.job))));
    }
    pairs.sort_by_key(|(likeness, at, _)| (*likeness, *at));

    let (mut heirs, mut taken) = (BTreeSet::new(), BTreeSet::new());
    for (_, at, old) in pairs {
        if heirs.contains(&at) || !taken.insert(old.name()) {
            continue;
        }
        heirs.insert(at);
        // An edit that is undone needs no key: the job goes back by the one that it came with.
        if old.terms.renamed_from.as_ref() != Some(&jobs[at].terms.name) {
            renames.insert(old.terms.name.clone(), at);
        }
    }
    for (from, at) in renames {
        jobs[at].terms.renamed_from = Some(from);
    }
}
