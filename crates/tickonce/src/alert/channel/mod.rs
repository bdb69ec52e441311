//! The ways out. Their errors are for people, and hold no secret.

mod mail;
mod sendmail;
mod smtp;
mod webhook;

pub use mail::Mail;
pub use webhook::{Format, Webhook};

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::Notice;
use crate::JobError;

type Result<T> = std::result::Result<T, String>;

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

    /// `Ok` holds what went wrong for some recipients, if others have the notice.
    pub(super) async fn send(&self, notice: &Notice) -> Result<Option<String>> {
        let send = async {
            match self {
                Self::Mail(mail) => return mail.send(notice).await,
                Self::Webhook(webhook) => webhook.send(notice).await?,
                Self::Closure(Closure(call)) => {
                    (call(notice.clone()).await).map_err(|error| error.to_string())?;
                }
            }
            Ok(None)
        };
        let sent = AssertUnwindSafe(send).catch_unwind().await;
        sent.unwrap_or_else(|_| Err("the channel panicked".into()))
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

/// A server may repeat in its answer what it was sent.
fn hide(text: &str, secrets: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut hidden = vec![false; text.len()];
    for secret in secrets {
        // Its longer words give it away too, however what is between them was escaped.
        let words = secret.as_ref().split(|c: char| !c.is_alphanumeric());
        for part in words
            .filter(|word| word.len() >= 6)
            .chain([secret.as_ref()])
        {
            for (at, _) in text.match_indices(part) {
                hidden[at..at + part.len()].fill(true);
            }
        }
    }
    let mut shown = String::new();
    for (at, c) in text.char_indices() {
        if !hidden[at] {
            shown.push(c);
        } else if at == 0 || !hidden[at - 1] {
            shown.push_str("[hidden]");
        }
    }
    shown
}

/// Certificates are read from disk, which must not hold up the runs on this thread.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|error| error.to_string())?
}

/// It is read for each notice, so a renewed one needs no restart.
fn read_ca(path: &Path) -> Result<Vec<u8>> {
    let name = path.display();
    let pem = std::fs::read(path).map_err(|error| format!("cannot read the CA {name}: {error}"))?;
    match String::from_utf8_lossy(&pem).contains("BEGIN CERTIFICATE") {
        true => Ok(pem),
        false => Err(format!("the CA {name} holds no certificate in PEM form")),
    }
}
