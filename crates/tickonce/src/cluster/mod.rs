//! What nodes and clients share beside the jobs' records: who is there,
//! which jobs are tied to others, and what is to be kept for how long.

pub(crate) mod deaths;
pub(crate) mod feed;
pub(crate) mod lane;
pub(crate) mod links;
pub(crate) mod lost_writes;
pub(crate) mod members;
pub(crate) mod orders;
pub(crate) mod retention;
pub(crate) mod session;
pub(crate) mod unmarked;
