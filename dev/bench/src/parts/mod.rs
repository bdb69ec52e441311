//! The parts of a run, in their order.

mod history;
mod idle;
mod locks;
mod nodes;
#[cfg(feature = "pages")]
mod pages;
mod periodic;
mod pruning;
mod renewals;
mod stored;
mod stores;
mod takeover;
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
    /// Run only when it is named.
    Apart,
}

#[rustfmt::skip]
pub static PARTS: [Part; 13] = [
    part(Group::Ratios, "throughput", "Throughput and memory", throughput::run),
    part(Group::Ratios, "burst", "A burst", periodic::burst),
    part(Group::Ratios, "takeover", "Takeover", takeover::run),
    part(Group::Ratios, "local", "In one process", periodic::local),
    part(Group::Ratios, "locks", "Locks", locks::run),
    part(Group::Ratios, "renewals", "Renewals", renewals::run),
    part(Group::Reports, "stores", "Other stores", stores::run),
    part(Group::Reports, "nodes", "More nodes", nodes::run),
    part(Group::Reports, "stored", "Many stored jobs", stored::run),
    part(Group::Reports, "idle", "An idle node", idle::run),
    part(Group::Reports, "pruning", "Pruning and vacuum", pruning::run),
    part(Group::Reports, "history", "A long history", history::run),
    part(Group::Apart, "pages", "The dashboard's pages", PAGES),
];

#[cfg(feature = "pages")]
const PAGES: Run = pages::run;
#[cfg(not(feature = "pages"))]
const PAGES: Run = |_| Err("this part needs the feature `pages`".into());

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
            _ => self.name == name,
        }
    }
}
