//! What a node's handles ask of it, and how they are answered.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{SetOnce, mpsc, oneshot};

use super::declaration::Declaration;
use crate::job::Entry;
use crate::{Error, ErrorKind, Name, Result, Run};

pub(crate) enum Command {
    Add(Declaration, Receipt),
    Redeclare(Vec<Declaration>, Receipt),
    /// New declarations were refused, for this cause.
    NoteRefusedReload(Arc<str>),
    Withdraw {
        name: Name,
        /// Tells this handle's job from another of the same name.
        end: JobEnd,
        interrupt: bool,
        done: oneshot::Sender<()>,
    },
    /// With how long runs may take to finish before they are told to stop.
    Shutdown(Duration),
}

pub(crate) fn shut_down() -> Error {
    Error::new(ErrorKind::Shutdown, "the scheduler has been shut down")
}

/// A promise of an answer. It is `Ok` when every clone has been signed, and
/// says that the scheduler is shut down if one is dropped instead.
#[derive(Clone)]
pub(crate) struct Receipt(Option<mpsc::UnboundedSender<Error>>);

impl Receipt {
    pub(crate) fn new() -> (Self, impl Future<Output = Result<()>>) {
        let (sender, mut errors) = mpsc::unbounded_channel();
        let answer = async move { errors.recv().await.map_or(Ok(()), Err) };
        (Self(Some(sender)), answer)
    }

    pub(super) fn sign(mut self) {
        self.0 = None;
    }

    pub(super) fn refuse(&mut self, error: Error) {
        if let Some(sender) = self.0.take() {
            sender.send(error).ok();
        }
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        if self.0.is_some() {
            self.refuse(shut_down());
        }
    }
}

/// The end of a job that was added at run time, as its handles see it: its last
/// run, if it had one, or `None` if the scheduler stopped first.
#[derive(Clone, Debug, Default)]
pub(crate) struct JobEnd(Arc<SetOnce<Option<Box<Option<Run>>>>>);

impl JobEnd {
    pub(crate) async fn wait(&self) -> Result<Option<Run>> {
        self.0
            .wait()
            .await
            .as_deref()
            .cloned()
            .ok_or_else(shut_down)
    }
}

impl PartialEq for JobEnd {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// The node's side of a [`JobEnd`]. Dropped with no answer, it says that the scheduler has stopped.
#[derive(Debug, PartialEq)]
pub(crate) struct Waiter(pub(crate) JobEnd);

impl Waiter {
    pub(super) fn answer(&self, last: Option<Run>) {
        self.0.0.set(Some(Box::new(last))).ok();
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.0.0.set(None).ok();
    }
}

/// Those who wait for the node to deal with one job.
#[derive(Default)]
pub(super) struct Callers {
    /// Those who wait for the job to be stored.
    receipts: Vec<Receipt>,
    /// Those who have cancelled the job, and wait for this node's runs
    /// up to that token to end. Later ones belong to the next job of the name.
    withdrawn: Vec<(Waiter, u64)>,
    /// The last run of a record that has been deleted.
    pub(super) last_of_deleted: Option<Arc<Entry>>,
}

impl Callers {
    pub(super) fn is_empty(&self) -> bool {
        self.receipts.is_empty() && self.withdrawn.is_empty()
    }

    pub(super) fn add_receipt(&mut self, receipt: Receipt) {
        self.receipts.reserve_exact(1);
        self.receipts.push(receipt);
    }

    pub(super) fn sign_receipts(&mut self) {
        self.receipts.drain(..).for_each(Receipt::sign);
    }

    pub(super) fn refuse_receipts(&mut self, error: &Error) {
        (self.receipts.drain(..)).for_each(|mut receipt| receipt.refuse(error.clone()));
    }

    pub(super) fn add_withdrawn(&mut self, waiter: Waiter, token: u64) {
        self.withdrawn.push((waiter, token));
    }

    pub(super) fn has_withdrawn(&self, end: &JobEnd) -> bool {
        self.withdrawn.iter().any(|(waiter, _)| waiter.0 == *end)
    }

    /// Those for whose token `is_over` holds.
    pub(super) fn take_withdrawn(&mut self, is_over: impl Fn(u64) -> bool) -> Vec<Waiter> {
        let over = self.withdrawn.extract_if(.., |(_, token)| is_over(*token));
        over.map(|(waiter, _)| waiter).collect()
    }
}
