//! Throw-away servers and a fault proxy for tests.
//!
//! Everything listens on loopback, stops when dropped, and panics on failure.
//! All but [`eventually`] blocks, and works inside or outside a tokio runtime.

mod port;
mod postgres;
mod proxy;
mod server;
mod wait;

pub use postgres::Postgres;
pub use proxy::Proxy;
pub use wait::{eventually, wait_until};
