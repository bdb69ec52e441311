//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use crate::Result;
use crate::parts::{Group, PARTS, Part};

pub struct Options {
    pub parts: Vec<&'static Part>,
    pub rounds: usize,
    /// The length of a measurement, and of the warm-up before it.
    pub span: Duration,
    pub with_peers: bool,
    /// Zero for the library's default.
    pub workers: usize,
    /// The `tickonce` binary.
    pub binary: PathBuf,
    pub sizes: Sizes,
}

/// The large side of each figure of `cost`.
pub struct Sizes {
    pub closures: usize,
    /// The most time that adding the closures may take.
    pub cap: Duration,
    pub declared: usize,

    pub triggers: usize,
    /// The idle jobs beside which commands are started.
    pub beside: usize,
    pub tasks: usize,
}

pub fn usage() -> String {
    let parts = PARTS
        .iter()
        .map(|part| format!("\n  {:<14} {}", part.name, part.title));
    format!(
        "Usage: scripts/bench [PART]... [OPTION]...

Parts (default: ratios and reports):{}
  ratios         The parts that give the ratios
  reports        The other parts of a default run
  cost           The parts whose names begin so

Options:
  --rounds N   Rounds of each ratio [3]
  --seconds N  Length of a round of firings, and of its warm-up; other parts scale with it [6]
  --ours       Leave out the peers and the limits
  --workers N  Workers of a tickonce node [the library's default]

Options of cost:
  --closures N   Idle closures, against a hundredth as many [1000000]
  --cap N        Seconds that adding them may take [30]
  --declared N   Idle declared jobs, against 100 [100000]
  --triggers N   Triggers on each store [21]
  --beside N     Idle jobs beside the commands, against none [50000]
  --tasks N      Waiting tasks beside a cron job, against none [1000000]
  --binary=PATH  The tickonce binary [the one beside this program]",
        parts.collect::<String>()
    )
}

impl Options {
    pub fn parse(arguments: &[String]) -> Result<Self> {
        let mut options = Self {
            parts: Vec::new(),
            rounds: 3,
            span: Duration::from_secs(6),
            with_peers: true,
            workers: 0,
            binary: std::env::current_exe()?.with_file_name("tickonce"),
            sizes: Sizes {
                closures: 1_000_000,
                cap: Duration::from_secs(30),
                declared: 100_000,

                triggers: 21,
                beside: 50_000,
                tasks: 1_000_000,
            },
        };
        let mut picked = Vec::new();
        let mut arguments = arguments.iter();
        while let Some(argument) = arguments.next() {
            let mut number = || {
                let number = arguments.next().and_then(|text| text.parse().ok());
                (number.filter(|number: &usize| *number > 0))
                    .ok_or(format!("{argument} needs a whole number above 0"))
            };
            match argument.as_str() {
                "--rounds" => options.rounds = number()?,
                "--seconds" => options.span = Duration::from_secs(number()? as u64),
                "--workers" => options.workers = number()?,
                "--closures" => options.sizes.closures = number()?,
                "--cap" => options.sizes.cap = Duration::from_secs(number()? as u64),
                "--declared" => options.sizes.declared = number()?,

                "--triggers" => options.sizes.triggers = number()?,
                "--beside" => options.sizes.beside = number()?,
                "--tasks" => options.sizes.tasks = number()?,
                binary if binary.starts_with("--binary=") => {
                    options.binary = std::path::absolute(&binary["--binary=".len()..])?;
                }
                "--ours" => options.with_peers = false,
                name if PARTS.iter().any(|part| part.answers_to(name)) => picked.push(name),
                other => return Err(format!("{other:?} is unknown\n\n{}", usage()).into()),
            }
        }
        if picked.is_empty() {
            picked = vec!["ratios", "reports"];
        }
        let is_picked = |part: &&Part| picked.iter().any(|name| part.answers_to(name));
        options.parts = PARTS.iter().filter(is_picked).collect();
        Ok(options)
    }

    pub fn gives_every_ratio(&self) -> bool {
        let is_picked = |part: &Part| self.parts.iter().any(|picked| picked.name == part.name);
        let mut needed = PARTS.iter().filter(|part| part.group == Group::Ratios);
        self.with_peers && needed.all(is_picked)
    }

    /// Measures each contender in turn, round after round, so that the machine's
    /// moods fall on all alike. The first contender is ours. Gives each one's rounds.
    pub fn in_turn<C: Copy, T>(
        &self,
        contenders: &[C],
        mut measure: impl FnMut(C, usize) -> Result<T>,
    ) -> Result<Vec<(C, Vec<T>)>> {
        let count = if self.with_peers { contenders.len() } else { 1 };
        let mut all = Vec::from_iter(contenders[..count].iter().map(|who| (*who, Vec::new())));
        for round in 0..self.rounds {
            for (contender, rounds) in &mut all {
                rounds.push(measure(*contender, round)?);
            }
        }
        Ok(all)
    }
}
