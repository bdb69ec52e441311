use serde::{Deserialize, Serialize};

/// What happens to a firing that falls due while the job is still running, on any node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Overlap {
    /// It is recorded as skipped.
    #[default]
    Skip,
    /// It starts as soon as the run ends. One firing waits; later ones are
    /// recorded as skipped, so no backlog grows.
    Queue,
    /// The run is told to stop, and the firing starts once it has.
    Replace,
    /// It runs beside the others, up to [`LIVE_RUNS`](crate::limits::LIVE_RUNS).
    Allow,
}

/// What happens to firings that no node took in time, after downtime for instance.
///
/// Firings have misfired when the oldest is later than
/// [`Job::misfire_after`](crate::Job::misfire_after), or more than ten have
/// piled up. Those that do not run are recorded as one skipped span.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Misfire {
    /// The latest one runs.
    #[default]
    RunOnce,
    /// None runs, unless the latest is itself still on time.
    Skip,
    /// The latest [`Job::catch_up_limit`](crate::Job::catch_up_limit) run,
    /// oldest first and one at a time.
    CatchUp,
}
