//! A node: a process of one scheduler, which reports its firings on its output.

mod handle;
mod journal;
mod spec;
pub mod tickonce;
pub mod tokio_cron;

pub use handle::Node;
pub use spec::{Engine, Spec, Work};

use crate::Result;

/// Keeps the scheduler that `start` gives running until the input ends.
pub fn serve<S>(start: impl AsyncFnOnce(Spec) -> Result<S>) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let _scheduler = runtime.block_on(start(Spec::from_environment()?))?;
    journal::send_until_input_ends()?;
    // Nobody needs the store again, so nothing is shut down.
    std::process::exit(0)
}
