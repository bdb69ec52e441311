//! Telling people when jobs go wrong: by mail, by webhook, or through your own code.
//!
//! ```no_run
//! use tickonce::alert::{Alert, Mail, Webhook};
//! use tickonce::{Scheduler, Store};
//!
//! # async fn start(store: Store, password: String, url: String) -> tickonce::Result<Scheduler> {
//! let mail = Mail::smtp("smtps://mail.example.org", "jobs@example.org", ["ops@example.org"]);
//! Scheduler::builder(store)
//!     .alert(Alert::mail("ops", mail.sign_in("jobs", password)))
//!     .alert(Alert::webhook("billing", Webhook::new(url)).jobs(["billing/*"]))
//!     .start()
//!     .await
//! # }
//! ```
//!
//! Of the nodes that have an [`Alert`] of one name, one at a time watches the
//! store. It sends a [`Notice`] when a trouble begins, reminders while it
//! lasts, and an all-clear. What has been sent is kept in the store, so another
//! node carries on where one stops. If a node dies in the middle of sending,
//! the notice is sent again: a duplicate is better than a loss.

mod abridge;
mod book;
mod channel;
mod deferred;
mod definition;
mod delivery;
mod incidents;
mod letter;
mod look;
mod notice;
mod outage;
mod output;
mod quota;
mod set;
mod spool;
mod status;
#[cfg(test)]
mod tests;
mod watcher;
mod wording;

pub use channel::{Format, Mail, Webhook};
pub(crate) use definition::Rename;
pub use definition::{Alert, Kind};
pub use notice::{Event, Notice, Status};
pub(crate) use set::Alerts;
pub use status::{AlertStatus, SendFailure};
