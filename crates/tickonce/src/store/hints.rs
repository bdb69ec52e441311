//! Where announcements wait for a node.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use rustc_hash::FxHashMap;
use tokio::sync::Notify;

use super::{Announcement, Head, Store};
use crate::{Name, locked};

/// Past this many jobs, a shared store's announcements give way to a poll.
const MOST_HINTS: usize = 10_000;
/// An announcement is not worth a longer wait.
const PATIENCE: Duration = Duration::from_millis(500);

/// Keeps the latest head of each job.
#[derive(Default)]
pub(crate) struct Hints {
    /// With whether a poll has been asked for.
    unread: Mutex<(FxHashMap<Name, Head>, bool)>,
    filled: Notify,
}

impl Hints {
    fn put(&self, announcements: impl IntoIterator<Item = Announcement>, most: usize) {
        let (jobs, asks_for_poll) = &mut *locked(&self.unread);
        for announcement in announcements {
            match announcement {
                Announcement::Job(name, head) if jobs.len() < most => _ = jobs.insert(name, head),
                _ => *asks_for_poll = true,
            }
        }
        self.filled.notify_one();
    }

    pub(crate) fn take(&self) -> (FxHashMap<Name, Head>, bool) {
        std::mem::take(&mut *locked(&self.unread))
    }

    /// Waits until there may be something to take.
    pub(crate) async fn filled(&self) {
        self.filled.notified().await;
    }
}

/// The hints of the nodes on a private store. They miss no change, and have it before its commit returns.
#[derive(Default)]
pub(crate) struct Listeners(Mutex<Vec<Weak<Hints>>>);

impl Listeners {
    fn add(&self, hints: &Arc<Hints>) {
        let mut all = locked(&self.0);
        all.retain(|hints| hints.strong_count() > 0);
        all.push(Arc::downgrade(hints));
    }

    pub(super) fn tell(&self, announcements: impl Iterator<Item = Announcement> + Clone) {
        self.tell_up_to(announcements, usize::MAX);
    }

    fn tell_up_to(&self, announcements: impl Iterator<Item = Announcement> + Clone, most: usize) {
        let tell = |hints: Arc<Hints>| hints.put(announcements.clone(), most);
        locked(&self.0).retain(|hints| hints.upgrade().map(tell).is_some());
    }
}

/// Nodes that listen on one connection.
#[derive(Default)]
pub(super) struct SharedListeners {
    all: Listeners,
    /// Whoever has it listens for all. It says whether the store has turned out to announce nothing.
    turn: tokio::sync::Mutex<bool>,
}

impl SharedListeners {
    async fn share(&self, store: &Store, hints: &Arc<Hints>) {
        self.all.add(hints);
        let mut is_mute = self.turn.lock().await;
        if !*is_mute {
            store
                .jobs()
                .listen(&|hint| self.all.tell_up_to(std::iter::once(hint), MOST_HINTS))
                .await;
            *is_mute = true;
        }
    }
}

impl Store {
    /// New hints, which are added to for as long as the future is polled.
    pub(crate) fn listen(&self) -> (Arc<Hints>, impl Future<Output = ()> + use<>) {
        let (hints, store) = (Arc::<Hints>::default(), self.clone());
        if let Some(listeners) = &self.backend().listeners {
            listeners.add(&hints);
        }
        let heard = hints.clone();
        let listening = async move {
            match &store.reads {
                Some(shared) if store.backend().listeners.is_none() => {
                    shared.listeners.share(&store, &heard).await
                }
                _ => {
                    store
                        .jobs()
                        .listen(&|hint| heard.put([hint], MOST_HINTS))
                        .await
                }
            }
        };
        (hints, listening)
    }

    /// Tells the nodes of changes that have been committed, if that can be done. Their polls will in any case.
    pub(crate) async fn announce(&self, announcements: &[Announcement]) {
        let announced = tokio::time::timeout(PATIENCE, self.jobs().announce(announcements)).await;
        if let Ok(Err(error)) = announced {
            tracing::debug!("cannot announce a change in store {self}: {error}");
        }
    }
}
