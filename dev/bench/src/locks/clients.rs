//! One client of each contender, with a connection and a lock of its own.

use std::time::Duration;

use distributed_lock_core::traits::{DistributedLock, LockHandle, LockProvider};
use distributed_lock_redis::{RedisDistributedLock, RedisLockProvider};
use rslock::LockManager;
use tickonce::lock::Lock;
use tickonce::{Locks, Store};

use super::raw::Raw;
use crate::Result;

/// The default of tickonce and of distributed-lock.
const TTL: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    Tickonce,
    Raw,
    Rslock,
    DistributedLock,
}

pub enum Client {
    Tickonce(Lock),
    Raw(Raw, String),
    Rslock(LockManager, String),
    DistributedLock(RedisDistributedLock),
}

impl Client {
    pub async fn connect(contender: Contender, url: &str, number: usize) -> Result<Self> {
        let name = format!("client {number}");
        Ok(match contender {
            Contender::Tickonce => {
                Self::Tickonce(Locks::new(Store::connect(url).await?).lock(name))
            }
            Contender::Raw => Self::Raw(Raw::connect(url).await?, name),
            Contender::Rslock => Self::Rslock(LockManager::new(vec![url]), name),
            Contender::DistributedLock => {
                Self::DistributedLock(RedisLockProvider::new(url).await?.create_lock(&name))
            }
        })
    }

    /// Acquires and releases. A release that did nothing fails the next acquire.
    pub async fn cycle(&mut self) -> Result<()> {
        match self {
            Self::Tickonce(lock) => lock.try_acquire().await?.ok_or("busy")?.release().await?,
            Self::Raw(raw, name) => {
                raw.acquire(name).await?;
                raw.release(name).await?;
            }
            Self::Rslock(locks, name) => locks.unlock(&locks.lock(name.as_str(), TTL).await?).await,
            Self::DistributedLock(lock) => {
                lock.try_acquire().await?.ok_or("busy")?.release().await?;
            }
        }
        Ok(())
    }
}
