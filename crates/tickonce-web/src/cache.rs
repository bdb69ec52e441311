//! One value that many requests want at once.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::error::Result;

/// A failure is kept too, or each request that waited for it would try in its turn.
const FAILURE_KEPT: Duration = Duration::from_millis(500);

pub(crate) struct Cache<T> {
    keep: Duration,
    epoch: AtomicU64,
    kept: Mutex<Option<(u64, Instant, Result<T>)>>,
}

impl<T: Clone> Cache<T> {
    pub(crate) fn new(keep: Duration) -> Self {
        Self {
            keep,
            epoch: AtomicU64::new(0),
            kept: Mutex::new(None),
        }
    }

    /// Only one caller at a time loads; the others wait for its result.
    pub(crate) async fn get(&self, load: impl Future<Output = Result<T>>) -> Result<T> {
        let wanted = self.epoch.load(Ordering::Acquire);
        let mut kept = self.kept.lock().await;
        if let Some((epoch, until, value)) = &*kept
            && *epoch >= wanted
            && Instant::now() < *until
        {
            return value.clone();
        }
        let epoch = self.epoch.load(Ordering::Acquire);
        let value = load.await;
        let keep = value.as_ref().map_or(FAILURE_KEPT, |_| self.keep);
        *kept = Some((epoch, Instant::now() + keep, value.clone()));
        value
    }

    /// Whoever asks from now on gets a value whose load began after this.
    pub(crate) fn forget(&self) {
        self.epoch.fetch_add(1, Ordering::AcqRel);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn callers_share_one_load_until_it_is_old_or_forgotten() {
        let (cache, loads) = (Cache::new(Duration::from_secs(2)), AtomicU64::new(0));
        let get = async || {
            let load = async {
                tokio::time::sleep(Duration::from_secs(5)).await;
                Ok(loads.fetch_add(1, Ordering::Relaxed))
            };
            cache.get(load).await.unwrap()
        };
        assert_eq!(tokio::join!(get(), get(), get()), (0, 0, 0));
        cache.forget();
        assert_eq!((get().await, get().await), (1, 1));
        tokio::time::sleep(Duration::from_secs(2)).await;
        assert_eq!(get().await, 2);
    }
}
