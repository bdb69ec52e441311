//! The second promise: due work is done, or an alert with default settings tells of it.

use std::collections::{HashMap, HashSet};
use std::str::FromStr;

use tickonce::alert::Kind;
use tickonce::{Reason, Run, RunState};
use tickonce_testkit::history::{Rule, Time, Violation};

use crate::journal::name_of;
use crate::workload::subject;

/// Stands for the troubles that a full notice counts and does not name, which can be any.
pub(crate) const UNNAMED: &str = "*";

/// Follows a job's name for the trouble of its caught-up runs, which has its own all-clear.
pub(crate) const CAUGHT_UP: &str = "+";

/// The kinds of trouble that an alert takes for one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Family {
    Failed,
    Missed,
}

impl Family {
    /// `None` for those that no run leaves.
    pub(crate) fn of(kind: Kind) -> Option<Self> {
        match kind {
            Kind::Failed | Kind::TimedOut | Kind::Lost | Kind::Interrupted => Some(Self::Failed),
            Kind::Missed => Some(Self::Missed),
            _ => None,
        }
    }
}

impl FromStr for Family {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        [Self::Failed, Self::Missed]
            .into_iter()
            .find(|family| format!("{family:?}") == text)
            .ok_or(())
    }
}

/// What a notice has said of one trouble.
pub(crate) struct Told {
    pub(crate) at: Time,
    /// A job or a handler.
    pub(crate) about: String,
    pub(crate) family: Family,
    /// The id of the run that it names, or a dash.
    pub(crate) run: String,
    /// It is not an all-clear.
    pub(crate) is_news: bool,
    /// Its reader takes the trouble to go on.
    pub(crate) is_open: bool,
}

/// A firing or a task that was given up, by nobody's choice.
pub(crate) struct Undone {
    run: String,
    about: String,
    family: Family,
    at: Time,
    end: String,
}

/// Among the runs of the `alerted` jobs and handlers.
pub(crate) fn undone(runs: &[Run], alerted: &[String]) -> Vec<Undone> {
    let mut last = HashMap::<_, &Run>::new();
    for run in runs
        .iter()
        .filter(|run| alerted.iter().any(|name| name == subject(run.job())))
    {
        let latest = last
            .entry((name_of(run.job(), run.task()), run.due(), run.shard()))
            .or_insert(run);
        if run.attempt() > latest.attempt() {
            *latest = run;
        }
    }
    let undone = |run: &Run| {
        let family = match (run.state(), run.why()) {
            (RunState::Failed | RunState::TimedOut | RunState::Lost | RunState::Interrupted, _) => {
                Family::Failed
            }
            (RunState::Skipped, Some(Reason::Misfire | Reason::TooManyRuns)) => Family::Missed,
            _ => return None,
        };
        Some(Undone {
            run: run.id().to_string(),
            about: subject(run.job()).into(),
            family,
            // A node that is back can give a run a later end than the one that was told of.
            at: match run.why() {
                Some(Reason::LeaseLost { .. }) => run.started()?.as_microsecond(),
                _ => run.finished()?.as_microsecond(),
            },
            end: format!("{} ({})", run.state(), run.reason().unwrap_or_default()),
        })
    };
    last.into_values().filter_map(undone).collect()
}

/// The work of which no later notice has told, and which no earlier one that still stood has covered.
pub(crate) fn untold<'a>(
    undone: &'a [Undone],
    told: &'a [Told],
) -> impl Iterator<Item = Violation> {
    let is_told = |work: &Undone| {
        let its = || {
            (told.iter())
                .filter(|told| {
                    [&*work.about, UNNAMED]
                        .contains(&subject(told.about.trim_end_matches(CAUGHT_UP)))
                })
                .filter(|told| told.family == work.family)
        };
        // A renamed job has a trouble under each name.
        let last_under = |name: &str| {
            its()
                .filter(|told| [name, UNNAMED].contains(&&*told.about) && told.at <= work.at)
                .max_by_key(|told| told.at)
        };
        let mut names = HashSet::<&str>::from_iter(its().map(|told| &*told.about));
        if names.len() > 1 {
            names.remove(UNNAMED);
        }
        // A run that was told of as lost can get a later end, when its node is back.
        its().any(|told| (told.at > work.at || told.run == work.run) && told.is_news)
            || names
                .into_iter()
                .filter_map(last_under)
                .any(|told| told.is_open)
    };
    undone.iter().filter(move |work| !is_told(work)).map(
        |Undone {
             run,
             about,
             at,
             end,
             ..
         }| Violation {
            rule: Rule::Untold,
            message: format!("nobody was told of run {run} of {about}, which was {end} at {at} µs"),
        },
    )
}

/// The tasks that were acknowledged and have never run.
pub(crate) fn dropped(added: &[String], runs: &[Run]) -> impl Iterator<Item = Violation> {
    let tasks = runs.iter().filter(|run| run.task().is_some());
    let run = HashSet::<String>::from_iter(tasks.map(|run| name_of(run.job(), run.task())));
    added
        .iter()
        .filter(move |task| !run.contains(*task))
        .map(|task| Violation {
            rule: Rule::Dropped,
            message: format!("task {task} was added, and has no run"),
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_told(notices: &[(Time, &str, &str)]) -> bool {
        let undone = [Undone {
            run: "1".into(),
            about: "job".into(),
            family: Family::Failed,
            at: 10,
            end: String::new(),
        }];
        let told = |&(at, about, status): &(Time, &str, &str)| Told {
            at,
            about: about.into(),
            run: "-".into(),
            family: Family::Failed,
            is_news: status != "cleared",
            is_open: status == "open",
        };
        untold(&undone, &Vec::from_iter(notices.iter().map(told))).count() == 0
    }

    #[test]
    fn work_is_told_of_by_a_later_notice_or_by_one_that_still_stands() {
        assert!(is_told(&[(11, "job", "passed")]));
        assert!(is_told(&[(5, "job", "open"), (20, "job", "cleared")]));
        assert!(is_told(&[(5, "job+", "open"), (8, "job", "cleared")]));
        assert!(!is_told(&[]));
        assert!(!is_told(&[(11, "other", "open")]));
        assert!(!is_told(&[(5, "job", "passed")]));
        assert!(!is_told(&[(5, "job", "open"), (8, "job", "cleared")]));
    }

    #[test]
    fn a_full_notice_stands_for_a_job_until_one_names_it() {
        assert!(is_told(&[(11, UNNAMED, "open")]));
        assert!(is_told(&[(3, "job", "cleared"), (5, UNNAMED, "open")]));
        assert!(!is_told(&[(5, UNNAMED, "open"), (5, "job", "cleared")]));
    }

    #[test]
    fn a_task_with_no_run_has_been_dropped() {
        assert_eq!(dropped(&["single/1".into()], &[]).count(), 1);
    }
}
