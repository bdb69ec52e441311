//! A node: a process of one scheduler, which reports its firings on its output.

pub mod adder;
mod handle;
mod journal;
#[cfg(feature = "peers")]
pub mod river;
mod spec;
pub mod tickonce;

pub use handle::Node;
pub use spec::{Engine, Spec, Work};

use crate::Result;

pub const RIVER_ROLE: &str = "river-node";
pub const RIVER_ADDER_ROLE: &str = "river-adder";

/// Keeps the scheduler that `start` gives running until the input ends.
pub fn serve<S>(
    start: impl AsyncFnOnce(Spec) -> Result<S>,
    shut_down: impl AsyncFnOnce(&S) -> Result<()>,
) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let spec = Spec::from_environment()?;
    let is_probe = spec.work == Work::Probe;
    let scheduler = runtime.block_on(start(spec))?;
    journal::send_until_input_ends()?;
    // Only a probe's job is taken up again, and a run left open would block it for a lease.
    if is_probe {
        runtime.block_on(shut_down(&scheduler))?;
    }
    std::process::exit(0)
}
