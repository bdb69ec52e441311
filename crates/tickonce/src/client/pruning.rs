//! Deleting old history without a node.

use std::time::Duration;

use super::Client;
use crate::Result;
use crate::cluster::retention;

impl Client {
    /// Deletes the runs that finished more than `older_than` ago, with their output, and says
    /// how many. `None` is the longest [retention](crate::SchedulerBuilder::retention) in use.
    ///
    /// Nodes do this by themselves. This needs no node and no free memory in the
    /// store, so it makes room in a Redis that is too full for a node to start.
    pub async fn prune_runs(&self, older_than: Option<Duration>) -> Result<usize> {
        let (store, now) = (&self.store, self.now().await?);
        let age = match older_than {
            Some(age) => age,
            None => retention::refresh(store, &[].into()).await?.0.longest(),
        };
        retention::prune_runs(store, now, age).await
    }
}
