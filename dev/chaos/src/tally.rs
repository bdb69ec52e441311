//! What rounds came to, and its tables.

use std::collections::BTreeMap;

use comfy_table::{Table, presets::ASCII_MARKDOWN};
use serde::{Deserialize, Serialize};
use tickonce_testkit::history::{Rule, Time, Violation};

use crate::fault::Fault;
use crate::setup::Setup;
use crate::takeover::Takeover;

/// How many violations of each rule are kept in words.
const EXAMPLES: u64 = 3;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub(crate) broke_off: bool,
    pub(crate) faults: BTreeMap<Fault, u64>,
    /// Those whose handler was called. Shards, retries and repeats do not count.
    pub(crate) firings: u64,
    /// Those of them whose job was checked for missing due times.
    pub(crate) checked: u64,
    pub(crate) skipped: u64,
    pub(crate) lost: u64,
    pub(crate) grants: u64,
    /// Those that the store has acknowledged.
    pub(crate) tasks: u64,
    pub(crate) runs_in_workers: u64,
    /// The firings and tasks that were given up, and of which the alert had to tell.
    pub(crate) undone: u64,
    /// Attempts that started more than once.
    pub(crate) repeated: u64,
    /// How often the nodes' last processes reported that the store had lost writes.
    pub(crate) losses_told: u64,
    pub(crate) takeovers: Vec<Takeover>,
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
        self.checked += other.checked;
        self.firings += other.firings;
        self.skipped += other.skipped;
        self.lost += other.lost;
        self.grants += other.grants;
        self.tasks += other.tasks;
        self.runs_in_workers += other.runs_in_workers;
        self.undone += other.undone;
        self.repeated += other.repeated;
        self.losses_told += other.losses_told;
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

    /// The takeovers that are held to the promise.
    pub(crate) fn judged(&self) -> impl Iterator<Item = &Takeover> {
        self.takeovers.iter().filter(|one| one.allowance.is_some())
    }
}

/// The median and the most.
fn spread(times: impl Iterator<Item = Time>) -> String {
    let mut times = Vec::from_iter(times);
    times.sort_unstable();
    let seconds = |time: Time| time as f64 / 1e6;
    times.last().map_or("-".into(), |longest| {
        let median = seconds(times[times.len() / 2]);
        format!("{median:.2} s, {:.2} s", seconds(*longest))
    })
}

fn number(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", number(count / 1000), count % 1000),
    }
}

fn name(rule: Rule) -> String {
    format!("{rule:?}")
}

type Column = (&'static str, fn(&Tally) -> String);

const LOST: &str = "Runs recorded as lost";

const TOTALS: [Column; 7] = [
    ("Faults", |tally| number(tally.fault_count())),
    ("Firings run", |tally| number(tally.firings)),
    ("Tasks", |tally| number(tally.tasks)),
    ("Runs in workers", |tally| number(tally.runs_in_workers)),
    ("To be told of", |tally| number(tally.undone)),
    (LOST, |tally| number(tally.lost)),
    ("Lock grants", |tally| number(tally.grants)),
];

const TAKEOVERS: [Column; 5] = [
    ("Takeovers", |tally| tally.takeovers.len().to_string()),
    ("Judged", |tally| tally.judged().count().to_string()),
    ("Took: median, most", |tally| {
        spread(tally.judged().map(|one| one.took))
    }),
    ("Allowance: median, most", |tally| {
        spread(tally.judged().filter_map(|one| one.allowance))
    }),
    ("Late", |tally| {
        tally
            .judged()
            .filter(|one| one.is_late())
            .count()
            .to_string()
    }),
];

const VIOLATIONS: [Column; 7] = [
    ("Losses told", |tally| number(tally.losses_told)),
    ("Firings skipped", |tally| number(tally.skipped)),
    ("Attempts started twice", |tally| number(tally.repeated)),
    ("Runs that overlapped", |t| number(t.broke(Rule::Overlap))),
    ("Locks held twice", |tally| number(tally.broke(Rule::Lock))),
    ("Tokens out of order", |t| number(t.broke(Rule::Token))),
    ("All violations", |tally| number(tally.violation_count())),
];

/// Prints the tables, and gives the sum.
pub(crate) fn print(tallies: Vec<(Setup, Tally)>) -> Tally {
    let mut tables = [&TOTALS[..], &TAKEOVERS, &VIOLATIONS].map(|columns| {
        let mut table = Table::new();
        table.load_style(ASCII_MARKDOWN);
        table.set_header(["Store"].into_iter().chain(columns.iter().map(|it| it.0)));
        (table, columns)
    });
    let mut add_row = |title: &str, tally: &Tally, has_history: bool| {
        for (table, columns) in &mut tables {
            let cell = |(name, value): &Column| match *name {
                LOST if !has_history => "-".into(),
                _ => value(tally),
            };
            table.add_row([title.into()].into_iter().chain(columns.iter().map(cell)));
        }
    };
    let mut all = Tally::default();
    for (setup, tally) in tallies {
        add_row(setup.title(), &tally, setup.holds_jobs());
        all.add(tally);
    }
    add_row("All", &all, true);
    tables.iter().for_each(|(table, _)| println!("{table}\n"));
    let checked = number(all.checked);
    println!("{checked} firings were of jobs that are checked for missing due times.");
    println!("Faults: {:?}", all.faults);
    all
}
