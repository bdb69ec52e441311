//! Whether cost follows the work that is due, and not the jobs that exist or the nodes that watch.

pub mod closures;
pub mod commands;
pub mod declared;
pub mod serve;
pub mod tasks;
pub mod triggers;
pub mod workers;

use crate::report::table;

/// For two costs that should be equal: a ratio moves by up to a quarter between runs.
const SAME: f64 = 1.25;

/// Prints each figure's name and value against the most that it should be.
fn judge(figures: &[(&str, f64, f64)]) {
    table::head(&["Name", "Figure", "Target", "Met"]);
    for &(name, value, most) in figures {
        table::row(&[
            format!("`{name}`"),
            match value {
                ..0.1 => format!("{value:.3}"),
                _ => table::figure(value),
            },
            format!("at most {most}"),
            if value <= most { "yes" } else { "**no**" }.into(),
        ]);
    }
}
