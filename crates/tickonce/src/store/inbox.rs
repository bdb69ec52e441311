//! The table in which applications leave changes, inside their own transactions.

use std::sync::Arc;

use async_trait::async_trait;

use super::Write;
use crate::Result;

/// A row of `tickonce_inbox`. A cell that is null is empty here, and one that is far too long is cut.
#[derive(Clone, Debug, Default)]
pub(crate) struct InboxRow {
    pub(crate) id: i64,
    /// When it was inserted, in microseconds.
    pub(crate) added: i64,
    pub(crate) action: Arc<str>,
    pub(crate) handler: Arc<str>,
    pub(crate) key: Arc<str>,
    pub(crate) payload: Arc<str>,
    pub(crate) due: Arc<str>,
    pub(crate) delay: Arc<str>,
    /// Why it was refused, if it was.
    pub(crate) error: Arc<str>,
    /// Some cell is not UTF-8.
    pub(crate) is_garbled: bool,
}

/// Each gives rows in the order of their ids.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "_sql"), allow(dead_code))]
pub(crate) enum Rows<'a> {
    Waiting,
    /// Those that are waiting, and have one of these keys. It may give others too.
    WithKeys(&'a [&'a str]),
    Refused,
    RefusedWithKeys(&'a [&'a str]),
}

#[async_trait]
pub(crate) trait Inbox: Send + Sync {
    async fn read<'a>(&self, rows: Rows<'a>, limit: usize) -> Result<Vec<InboxRow>>;

    /// Like a commit of jobs, which also deletes the `rows` of each write that applies. Those are
    /// ids, each with the index of its write. No write applies whose rows have gone or are locked.
    async fn commit(&self, writes: &[Write], rows: &[(i64, usize)]) -> Result<Vec<bool>>;

    /// Leaves these rows in the table, marked with `error`.
    async fn refuse(&self, rows: &[i64], error: &str) -> Result<()>;

    async fn delete(&self, rows: &[i64]) -> Result<()>;

    async fn count_refused(&self) -> Result<usize>;

    /// Has the refused rows read again.
    async fn retry_refused(&self) -> Result<()>;

    async fn delete_refused(&self) -> Result<()>;
}
