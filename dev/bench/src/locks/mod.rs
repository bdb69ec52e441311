//! Those who take and renew locks.

pub mod clients;
pub mod holder;
pub mod raw;
