//! What a run prints and writes.

mod plot;
pub mod ratios;
pub mod table;
