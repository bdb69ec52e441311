//! What rounds came to, and its tables.

use std::collections::BTreeMap;

use comfy_table::{Table, presets::ASCII_MARKDOWN};
use serde::{Deserialize, Serialize};
use tickonce_testkit::history::{Rule, Time, Violation};

use crate::fault::Fault;
use crate::setup::Setup;

/// How many violations of each rule are kept in words.
const EXAMPLES: u64 = 3;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub(crate) rounds: u64,
    pub(crate) faults: BTreeMap<Fault, u64>,
    /// Those whose handler was called. Shards, retries and repeats do not count.
    pub(crate) firings: u64,
    pub(crate) skipped: u64,
    pub(crate) lost: u64,
    pub(crate) grants: u64,
    /// Attempts that started more than once.
    pub(crate) repeated: u64,
    /// From the start of a node's fault until others had done some of every kind of work.
    pub(crate) takeovers: Vec<Time>,
    /// By the name of the rule.
    violations: BTreeMap<String, u64>,
    pub(crate) examples: Vec<String>,
}

impl Tally {
    pub(crate) fn add_violation(&mut self, violation: &Violation) {
        let count = self.violations.entry(name(violation.rule)).or_default();
        *count += 1;
        if *count <= EXAMPLES {
            self.examples.push(violation.to_string());
        }
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.rounds += other.rounds;
        self.firings += other.firings;
        self.skipped += other.skipped;
        self.lost += other.lost;
        self.grants += other.grants;
        self.repeated += other.repeated;
        self.takeovers.extend(other.takeovers);
        for (fault, count) in other.faults {
            *self.faults.entry(fault).or_default() += count;
        }
        for (rule, count) in other.violations {
            *self.violations.entry(rule).or_default() += count;
        }
    }

    pub(crate) fn fault_count(&self) -> u64 {
        self.faults.values().sum()
    }

    pub(crate) fn violation_count(&self) -> u64 {
        self.violations.values().sum()
    }

    fn broke(&self, rule: Rule) -> u64 {
        self.violations.get(&name(rule)).copied().unwrap_or(0)
    }

    fn takeover(&self) -> String {
        let mut times = self.takeovers.clone();
        times.sort_unstable();
        let seconds = |time: Time| time as f64 / 1e6;
        times.last().map_or("-".into(), |longest| {
            let median = seconds(times[times.len() / 2]);
            format!("{median:.1} s, {:.1} s", seconds(*longest))
        })
    }
}

fn name(rule: Rule) -> String {
    format!("{rule:?}")
}

type Column = (&'static str, fn(&Tally) -> String);

const COLUMNS: [Column; 11] = [
    ("Faults", |tally| tally.fault_count().to_string()),
    ("Firings run", |tally| tally.firings.to_string()),
    ("Skipped", |tally| tally.skipped.to_string()),
    ("Lost", |tally| tally.lost.to_string()),
    ("Grants", |tally| tally.grants.to_string()),
    ("Takeover: median, most", Tally::takeover),
    ("Repeated", |tally| tally.repeated.to_string()),
    ("Overlaps", |tally| tally.broke(Rule::Overlap).to_string()),
    ("Held twice", |tally| tally.broke(Rule::Lock).to_string()),
    ("Tokens out of order", |tally| {
        tally.broke(Rule::Token).to_string()
    }),
    ("All violations", |t| t.violation_count().to_string()),
];

pub(crate) fn print(tallies: &[(Setup, Tally)]) {
    let mut table = Table::new();
    table.load_style(ASCII_MARKDOWN);
    table.set_header(["Store"].into_iter().chain(COLUMNS.map(|column| column.0)));
    let mut faults = BTreeMap::<Fault, u64>::new();
    for (setup, tally) in tallies {
        let cells = COLUMNS.map(|column| column.1(tally));
        table.add_row([setup.name()].into_iter().chain(cells));
        for (fault, count) in &tally.faults {
            *faults.entry(*fault).or_default() += count;
        }
    }
    let firings: u64 = tallies.iter().map(|(_, tally)| tally.firings).sum();
    let count: u64 = faults.values().sum();
    println!("{table}\n\n{firings} firings ran under {count} faults: {faults:?}");
}
