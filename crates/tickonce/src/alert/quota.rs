//! A chat robot's 20 messages a minute, which all nodes and alerts that post to it share.
//!
//! DingTalk punishes one more with ten minutes of silence, so the limit is not left to be found.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::job::later;
use crate::{Client, Documents, Result, Store, locked};

pub(super) const ALL: usize = 20;
/// Output waits once this many are used, so that it never holds up a trouble.
pub(super) const FOR_OUTPUT: usize = 10;
/// A minute, and a little for a request's way.
const SPAN: Duration = Duration::from_secs(65);
pub(super) const ROBOTS: &str = "tickonce.robots";
/// The notice may be about a store that does not answer.
const STORE_PATIENCE: Duration = Duration::from_secs(2);

/// When a robot's latest messages were sent, the oldest first.
#[derive(Default, Serialize, Deserialize)]
struct Window(Vec<Timestamp>);

impl Window {
    /// Counts a message if there have been fewer than `limit`, or else says how long until then.
    fn take(&mut self, limit: usize, now: Timestamp) -> Option<Duration> {
        self.0.retain(|sent| now < later(*sent, SPAN));
        // A clock that has stepped back must not prolong the wait.
        self.0.iter_mut().for_each(|sent| *sent = now.min(*sent));
        let Some(excess) = self.0.len().checked_sub(limit) else {
            self.0.push(now);
            return None;
        };
        Some(
            later(self.0[excess], SPAN)
                .duration_since(now)
                .unsigned_abs(),
        )
    }
}

pub(super) struct Quotas {
    store: Store,
    /// This node's own messages, for when the store cannot be used. Their times count from `origin`.
    own: Mutex<BTreeMap<String, Window>>,
    origin: Instant,
}

impl Quotas {
    pub(super) fn new(store: Store) -> Self {
        Self {
            store,
            own: Mutex::default(),
            origin: Instant::now(),
        }
    }

    /// Counts a message to `robot`, or says how long to wait before asking again.
    pub(super) async fn take(&self, robot: &str, limit: usize) -> Option<Duration> {
        let shared = tokio::time::timeout(STORE_PATIENCE, self.take_shared(robot, limit)).await;
        if let Ok(Ok(Some(wait))) = shared {
            return Some(wait);
        }
        let now = later(Timestamp::UNIX_EPOCH, self.origin.elapsed());
        let mut own = locked(&self.own);
        own.retain(|_, window| window.0.last().is_some_and(|sent| now < later(*sent, SPAN)));
        own.entry(robot.into()).or_default().take(limit, now)
    }

    async fn take_shared(&self, robot: &str, limit: usize) -> Result<Option<Duration>> {
        let (now, mut wait) = (Client::new(self.store.clone()).now().await?, None);
        let take = |window: Option<Window>| {
            let mut window = window.unwrap_or_default();
            wait = window.take(limit, now);
            Some(window)
        };
        let robots = Documents::rebuilt(self.store.clone(), ROBOTS);
        robots.update(robot, Some(SPAN), take).await?;
        Ok(wait)
    }
}
