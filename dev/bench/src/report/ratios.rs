//! The ratios and their targets. Higher is always better.

use std::{fs, io};

use super::{plot, table};
use crate::{OUTPUT, Result};

const JSON: &str = "ratios.json";
const SVG: &str = "ratios.svg";

const TARGETS: [(&str, f64); 15] = [
    ("throughput_vs_quartz", 70.0),
    ("throughput_vs_limit", 0.3),
    ("burst_vs_quartz", 50.0),
    ("memory_vs_quartz", 10.0),
    ("takeover_vs_quartz", 1.5),
    ("tasks_vs_best_queue", 1.0),
    ("task_add_vs_best_queue", 1.0),
    ("task_latency_vs_best_queue", 1.0),
    ("nodes_32_vs_2", 0.7),
    ("command_vs_shell", 0.4),
    ("lock_vs_limit", 0.85),
    ("lock_vs_best_crate", 1.0),
    ("renew_vs_limit", 0.6),
    ("local_vs_jdk", 1.0),
    ("local_memory_vs_jdk", 0.6),
];

pub struct Ratio {
    pub name: &'static str,
    pub value: f64,
    pub target: f64,
}

impl Ratio {
    /// Fails if it is not a number, as when a peer did nothing at all.
    pub fn new(name: &'static str, value: f64) -> Result<Self> {
        let known = TARGETS.iter().find(|(known, _)| *known == name);
        let &(_, target) = known.ok_or_else(|| format!("{name} has no target"))?;
        match value.is_finite() {
            true => Ok(Self {
                name,
                value,
                target,
            }),
            false => Err(format!("{name} came out as {value}").into()),
        }
    }

    pub fn is_met(&self) -> bool {
        self.value >= self.target
    }
}

pub fn remove_files() -> io::Result<()> {
    for name in [JSON, SVG] {
        match fs::remove_file(format!("{OUTPUT}/{name}")) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// Prints them, and writes the files only if all are there, so that those never mix runs.
pub fn publish(measured: &[Ratio]) -> Result<()> {
    let ratios = in_order(measured);
    if !ratios.is_empty() {
        println!("\n## Ratios");
        table::head(&["Name", "Ratio", "Target", "Met"]);
    }
    for ratio in &ratios {
        table::row(&[
            format!("`{}`", ratio.name),
            table::figure(ratio.value),
            ratio.target.to_string(),
            if ratio.is_met() { "yes" } else { "**no**" }.into(),
        ]);
    }
    let Some(json) = json(&ratios) else {
        eprintln!("{OUTPUT}/{JSON} was not written, since this run did not give all the ratios.");
        return Ok(());
    };
    fs::create_dir_all(OUTPUT)?;
    fs::write(format!("{OUTPUT}/{JSON}"), json)?;
    fs::write(format!("{OUTPUT}/{SVG}"), plot::svg(&ratios))?;
    eprintln!("Wrote {JSON} and {SVG} in {OUTPUT}.");
    Ok(())
}

fn in_order(measured: &[Ratio]) -> Vec<&Ratio> {
    let find = |(name, _)| measured.iter().find(|ratio| ratio.name == name);
    TARGETS.into_iter().filter_map(find).collect()
}

fn json(ratios: &[&Ratio]) -> Option<String> {
    let line = |ratio: &&Ratio| format!("  \"{}\": {}", ratio.name, ratio.value);
    let lines = Vec::from_iter(ratios.iter().map(line));
    (lines.len() == TARGETS.len()).then(|| format!("{{\n{}\n}}\n", lines.join(",\n")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_run_with_all_ratios_is_written() {
        let all = TARGETS.map(|(name, _)| Ratio::new(name, 0.25).unwrap());
        let written = json(&in_order(&all)).unwrap();
        assert!(written.starts_with("{\n  \"throughput_vs_quartz\": 0.25,\n"));
        assert!(written.ends_with("\"local_memory_vs_jdk\": 0.25\n}\n"));
        assert_eq!(json(&in_order(&all[1..])), None);
    }

    #[test]
    fn a_ratio_is_a_number_with_a_target() {
        assert!(Ratio::new("local_vs_jdk", f64::INFINITY).is_err());
        assert!(Ratio::new("local_vs_jdk", f64::NAN).is_err());
        assert!(Ratio::new("local_vs_nobody", 1.0).is_err());
    }
}
