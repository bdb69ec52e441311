//! The ways out. Their errors are for people, and hold no secret.

mod mail;
mod outcome;
mod reply;
mod sendmail;
mod smtp;
mod smtp_tls;
mod webhook;

pub use mail::Mail;
pub(super) use outcome::{Audience, Blame, Failure, Receipt};
pub use webhook::{Format, Webhook};

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::Notice;
use super::letter::Words;
use crate::JobError;
use crate::tls::Trust;

type Result<T, E = String> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Channel {
    Mail(Mail),
    Webhook(Webhook),
    Closure(Closure),
}

impl Channel {
    pub(super) fn check(&self) -> Result<()> {
        match self {
            Self::Mail(mail) => mail.check(),
            Self::Webhook(webhook) => webhook.check(),
            Self::Closure(_) => Ok(()),
        }
    }

    /// What stands for the chat robot that it posts to, if it does.
    pub(super) fn robot(&self) -> Option<String> {
        match self {
            Self::Webhook(webhook) => webhook.robot(),
            Self::Mail(_) | Self::Closure(_) => None,
        }
    }

    /// Those whom a server may put off one by one.
    pub(super) fn smtp_recipients(&self) -> Vec<String> {
        match self {
            Self::Mail(mail) => mail.smtp_recipients(),
            Self::Webhook(_) | Self::Closure(_) => Vec::new(),
        }
    }

    pub(super) async fn send(&self, notice: &Notice, to: Audience<'_>) -> Result<Receipt, Failure> {
        let send = async {
            match self {
                Self::Mail(mail) => return mail.send(&Words::of(notice), to).await,
                Self::Webhook(webhook) => webhook.send(notice).await?,
                Self::Closure(Closure(call)) => {
                    (call(notice.clone()).await).map_err(|error| error.to_string())?;
                }
            }
            Ok(Receipt::default())
        };
        let sent = AssertUnwindSafe(send).catch_unwind().await;
        sent.unwrap_or_else(|_| Err(Blame::Other.because("the channel panicked".into())))
    }
}

type Call = dyn Fn(Notice) -> BoxFuture<'static, crate::Result<(), JobError>> + Send + Sync;

#[derive(Clone)]
pub(super) struct Closure(pub(super) Arc<Call>);

impl PartialEq for Closure {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Closure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// It is read for each notice, so a renewed certificate needs no restart.
async fn trust(ca: Option<PathBuf>) -> Result<Trust> {
    // The disk must not hold up the runs on this thread.
    let read = move || ca.map_or_else(|| Ok(Trust::system()), |path| Trust::read(&path));
    let done = tokio::task::spawn_blocking(read).await;
    done.map_err(|error| error.to_string())?
}

fn at<E: fmt::Display>(step: &str) -> impl FnOnce(E) -> String {
    move |error| format!("{step}: {error}")
}
