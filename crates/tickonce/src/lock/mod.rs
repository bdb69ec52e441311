//! Leases: locks that expire unless they are renewed.

mod held;
mod lease;
mod watchdog;

pub use held::Held;
pub(crate) use lease::Lease;
