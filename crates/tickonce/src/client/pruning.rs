//! Deleting old history without a node.

use std::time::Duration;

use super::Client;
use crate::Result;
use crate::cluster::retention::{self, PRUNE_BATCH};
use crate::job::earlier;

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
        let mut deleted = 0;
        loop {
            let began = store.host().now();
            let batch = store.jobs().prune(earlier(now, age), PRUNE_BATCH);
            let batch = store.call(batch).await?;
            deleted += batch;
            if batch < PRUNE_BATCH {
                return Ok(deleted);
            }
            // Resting as long as a batch took leaves the store to the firings.
            tokio::time::sleep(store.host().now() - began).await;
        }
    }
}
