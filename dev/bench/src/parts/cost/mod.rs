//! Whether cost follows the work that is due, and not the jobs that exist or the nodes that watch.

pub mod closures;
pub mod commands;
pub mod declared;
pub mod nodes;
mod serve;
pub mod tasks;
pub mod triggers;
pub mod workers;

use crate::report::table;

/// For two costs that should be equal: a ratio moves by up to a quarter between runs.
const SAME: Target = Target::AtMost(1.25);

#[derive(Clone, Copy)]
enum Target {
    AtMost(f64),
    AtLeast(f64),
}

impl Target {
    /// Never by a value that is not a number.
    fn is_met_by(self, value: f64) -> bool {
        match self {
            Self::AtMost(most) => value <= most,
            Self::AtLeast(least) => value.is_finite() && value >= least,
        }
    }
}

/// Prints each figure's name and value against its target.
fn judge(figures: &[(&str, f64, Target)]) {
    table::head(&["Name", "Figure", "Target", "Met"]);
    for &(name, value, target) in figures {
        table::row(&[
            format!("`{name}`"),
            match value {
                ..0.1 => format!("{value:.3}"),
                _ => table::figure(value),
            },
            match target {
                Target::AtMost(most) => format!("at most {most}"),
                Target::AtLeast(least) => format!("at least {least}"),
            },
            if target.is_met_by(value) {
                "yes"
            } else {
                "**no**"
            }
            .into(),
        ]);
    }
}

#[cfg(test)]
mod tests {
    use super::Target::*;

    #[test]
    fn a_target_is_met_on_its_side_and_only_by_a_number() {
        assert!(AtMost(2.0).is_met_by(2.0) && !AtMost(2.0).is_met_by(2.1));
        assert!(AtLeast(2.0).is_met_by(2.0) && !AtLeast(2.0).is_met_by(1.9));
        for value in [f64::NAN, f64::INFINITY] {
            assert!(!AtMost(2.0).is_met_by(value) && !AtLeast(2.0).is_met_by(value));
        }
    }
}
