//! The commands that look into a store.

pub(crate) mod jobs;
pub(crate) mod locks;
pub(crate) mod nodes;
pub(crate) mod output;
pub(crate) mod runs;
