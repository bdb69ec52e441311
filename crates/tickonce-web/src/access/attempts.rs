//! The limit on guesses at a password.
//!
//! Attempts are counted by the name that was typed, whether or not it exists, and before
//! the password is checked, so that guesses sent to many nodes at once are all counted.

use std::time::Duration;

use super::{Access, folded};
use crate::error::{Code, Problem, Result};

const ATTEMPTS: u32 = 10;
/// From the last attempt that was counted.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(300);

impl Access {
    /// One of 65,536, so that made-up names cannot fill the store.
    async fn counter(&self, name: &str) -> Result<String> {
        let bucket = self.key().await?.digest::<2>("attempts", &folded(name));
        Ok(format!("attempts/{bucket}"))
    }

    pub(super) async fn count_attempt(&self, name: &str) -> Result<()> {
        let count = |count: &mut u32| {
            *count += 1;
            if *count <= ATTEMPTS {
                return Ok(());
            }
            let minutes = FORGOTTEN_AFTER.as_secs() / 60;
            let message = format!("too many wrong passwords; try again in {minutes} minutes");
            Err(Problem::new(Code::TooMany, message).because("too_many_guesses"))
        };
        let counter = self.counter(name).await?;
        self.change(&counter, Some(FORGOTTEN_AFTER), count).await
    }

    pub(super) async fn forget_attempts(&self, name: &str) -> Result<()> {
        self.documents.remove(&self.counter(name).await?).await?;
        Ok(())
    }
}
