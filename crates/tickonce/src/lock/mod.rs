//! Distributed locks that renew themselves.
//!
//! ```
//! use tickonce::{Locks, Store};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> tickonce::Result<()> {
//! let locks = Locks::new(Store::memory());
//! let ran = locks.lock("migrate").try_run(|held| async move { held.token() }).await?;
//! assert!(ran.is_some());
//!
//! let lease = locks.lock("orders/42").acquire().await?;
//! assert!(locks.lock("orders/42").try_acquire().await?.is_none());
//! lease.release().await?;
//! # Ok(()) }
//! ```

mod attempt;
mod held;
mod lease;
mod loan;
mod locks;
mod name;
mod request;
#[cfg(test)]
mod tests;

pub use crate::job::Layout;
pub(crate) use crate::store::watchdog::Plan;
pub use held::Held;
pub use lease::Lease;
#[doc(hidden)]
pub use loan::{Borrower, Lender, Loan, LoanTimes};
pub use locks::{LockStatus, Locks};
pub use request::Lock;
