//! The parts of a run, in their order.

mod commands;
pub mod cost;
mod history;
mod idle;
#[cfg(feature = "peers")]
mod locks;
mod nodes;
#[cfg(feature = "pages")]
mod pages;
mod periodic;
mod pruning;
#[cfg(feature = "peers")]
mod renewals;
mod stored;
mod stores;
mod takeover;
#[cfg(feature = "peers")]
mod tasks;
mod throughput;

use crate::Result;
use crate::options::Options;
use crate::report::ratios::Ratio;

pub struct Part {
    pub name: &'static str,
    pub title: &'static str,
    pub group: Group,
    pub run: Run,
}

type Run = fn(&Options) -> Result<Vec<Ratio>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Group {
    Ratios,
    Reports,
    /// Run by `cost`, which needs no peer.
    Cost,
    /// Run only when it is named.
    Apart,
}

/// A part that only fails in a build without that feature.
macro_rules! needs {
    ($feature:literal, $run:path) => {{
        #[cfg(feature = $feature)]
        let run: Run = $run;
        #[cfg(not(feature = $feature))]
        let run: Run = |_| Err(concat!("this part needs the feature ", $feature).into());
        run
    }};
}

#[rustfmt::skip]
pub static PARTS: [Part; 22] = [
    part(Group::Ratios, "throughput", "Throughput and memory", throughput::run),
    part(Group::Ratios, "burst", "A burst", periodic::burst),
    part(Group::Ratios, "takeover", "Takeover", takeover::run),
    part(Group::Ratios, "tasks", "Tasks", needs!("peers", tasks::run)),
    part(Group::Ratios, "nodes", "More nodes", nodes::run),
    part(Group::Ratios, "commands", "Commands", commands::run),
    part(Group::Ratios, "local", "In one process", periodic::local),
    part(Group::Ratios, "locks", "Locks", needs!("peers", locks::run)),
    part(Group::Ratios, "renewals", "Renewals", needs!("peers", renewals::run)),
    part(Group::Reports, "stores", "Other stores", stores::run),
    part(Group::Reports, "stored", "Many stored jobs", stored::run),
    part(Group::Reports, "idle", "An idle node", idle::run),
    part(Group::Reports, "pruning", "Pruning and vacuum", pruning::run),
    part(Group::Reports, "held-back", "Beside a long transaction", pruning::held_back),
    part(Group::Reports, "history", "A long history", history::run),
    part(Group::Cost, "cost-closures", "Adding and cancelling closures", cost::closures::run),
    part(Group::Cost, "cost-declared", "Idle declared jobs", cost::declared::run),
    part(Group::Cost, "cost-triggers", "From a trigger to the start", cost::triggers::run),
    part(Group::Cost, "cost-commands", "Starting a command", cost::commands::run),
    part(Group::Cost, "cost-tasks", "A cron job beside waiting tasks", cost::tasks::run),
    part(Group::Cost, "cost-workers", "Workers", cost::workers::run),
    part(Group::Apart, "pages", "The dashboard's pages", needs!("pages", pages::run)),
];

const fn part(group: Group, name: &'static str, title: &'static str, run: Run) -> Part {
    Part {
        name,
        title,
        group,
        run,
    }
}

impl Part {
    pub fn answers_to(&self, name: &str) -> bool {
        match name {
            "ratios" => self.group == Group::Ratios,
            "reports" => self.group == Group::Reports,
            "cost" => self.group == Group::Cost,
            _ => self.name == name,
        }
    }
}
