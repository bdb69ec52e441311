//! One client of each contender, with a lock of its own.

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

/// What a process keeps of a contender. Clients that share one share its connections.
pub enum Library {
    Tickonce(Locks),
    Raw(Raw),
    Rslock(LockManager),
    DistributedLock(RedisLockProvider),
}

impl Library {
    pub async fn connect(contender: Contender, url: &str) -> Result<Self> {
        Ok(match contender {
            Contender::Tickonce => Self::Tickonce(Locks::new(Store::connect(url).await?)),
            Contender::Raw => Self::Raw(Raw::connect(url).await?),
            Contender::Rslock => Self::Rslock(LockManager::new(vec![url])),
            Contender::DistributedLock => Self::DistributedLock(RedisLockProvider::new(url).await?),
        })
    }

    pub fn client(&self, number: usize) -> Client {
        let name = format!("client {number}");
        match self {
            Self::Tickonce(locks) => Client::Tickonce(locks.lock(name)),
            Self::Raw(raw) => Client::Raw(raw.clone(), name),
            Self::Rslock(locks) => Client::Rslock(locks.clone(), name),
            Self::DistributedLock(locks) => Client::DistributedLock(locks.create_lock(&name)),
        }
    }
}

impl Client {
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
