//! Commands that cannot outlive their lease.
//!
//! Each command leads a process group. Before it execs, it writes itself into a
//! table that the node shares with one [`guard()`] process. The node
//! moves each entry's deadlines forward as its lease is renewed; the guard ends
//! the group when they pass, or when the node's socket closes.
//!
//! The state is in the table and not in messages, so nothing waits on the guard,
//! nothing is lost when its socket is full, and a new guard knows all that the
//! last one did.

mod account;
mod child;
mod clock;
mod foreground;
mod group;
mod guard;
mod helper;
pub mod init;
pub mod limits;
mod output;
mod running;
pub(crate) mod shortage;
mod signals;
mod spawn;
mod supervisor;
mod table;
mod terminal;

pub use account::Account;
pub use foreground::Foreground;
pub use guard::{GUARD_SUBCOMMAND, guard};
pub use helper::name_this_process;
pub(crate) use output::Capture;
pub use output::{DISCARD_SUBCOMMAND, discard};
pub use running::Ending;
pub(crate) use running::{Launch, Process};
pub(crate) use spawn::Invocation;
pub use supervisor::Supervisor;
