//! Why runs are skipped or cancelled. Stored runs are told apart by these words, so they never change.

pub(super) const OVERLAP: &str = "overlap: an earlier run had not ended";
pub(super) const REPLACED: &str = "overlap: a later firing replaced it";
pub(super) const FULL: &str = "overlap: the job had as many live runs as it may";
pub(super) const MISFIRE: &str = "misfire: no node took it in time";
pub(super) const PAUSED: &str = "the job was paused";
pub(super) const PASSED: &str = "rescheduled: the job has already had a later firing";
pub(super) const NODE_LEFT: &str = "the node that it was for has left";
pub(super) const NEEDLESS: &str = "the attempt before it turned out to have succeeded";
pub(super) const OTHER_WORK: &str = "the job was replaced with other work";
pub(super) const HEARD_LATE: &str = "it had been given up as lost when its outcome came";
pub(super) const FORGOTTEN: &str = "it had ended, and the store has lost its outcome";
pub(super) const RAN_BEFORE_LOSS: &str = "it had been dealt with before the store lost writes";
/// How the reason begins when a lane's queue had no room.
pub const CROWDED: &str = "the queue of lane";
/// How it begins when, on a store of locks, a node whose clock is ahead has used the firing up.
pub const RAN_AHEAD: &str = "a node has already run the firing of";
