//! Passwords, as Argon2id hashes.

use std::sync::Arc;

use argon2::Argon2;
use argon2::password_hash::{PasswordHasher, PasswordVerifier, phc::PasswordHash};
use tokio::sync::Semaphore;

use crate::error::{Code, Problem, Result};

const LENGTH: std::ops::RangeInclusive<usize> = 8..=256;

/// A hash takes a core and 19 MiB, so this makes one at a time, off the runtime's threads.
#[derive(Clone)]
pub(super) struct Hasher(Arc<Semaphore>);

impl Hasher {
    pub(super) fn new() -> Self {
        Self(Arc::new(Semaphore::new(1)))
    }

    pub(super) async fn hash(&self, password: &str) -> Result<String> {
        if !LENGTH.contains(&password.chars().count()) {
            let (least, most) = LENGTH.into_inner();
            let message = format_args!("a password has {least} to {most} characters");
            return Err(Problem::invalid("password", message).because("password"));
        }
        let password = password.to_owned();
        let hash = move || Argon2::default().hash_password(password.as_bytes());
        let hash = self.aside(hash).await?;
        let failed = |error| Problem::new(Code::Unavailable, format!("cannot hash: {error}"));
        Ok(hash.map_err(failed)?.to_string())
    }

    /// With no hash it takes just as long, so that time does not tell which names exist.
    pub(super) async fn verify(&self, password: &str, hash: Option<&str>) -> Result<bool> {
        let password = password.as_bytes().to_owned();
        let hash = hash.and_then(|hash| PasswordHash::new(hash).ok());
        self.aside(move || match hash {
            Some(hash) => Argon2::default().verify_password(&password, &hash).is_ok(),
            None => {
                std::hint::black_box(Argon2::default().hash_password(&password)).ok();
                false
            }
        })
        .await
    }

    async fn aside<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let turn = self.0.clone().acquire_owned().await;
        let task = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            work()
        });
        let stopped = |_| Problem::new(Code::Unavailable, "the password was not checked");
        task.await.map_err(stopped)
    }
}
