//! The letters that wait in the store for an alert's recipients, so that any node can send them.
//!
//! One small document has the queues. A letter is a document of its own, which is
//! written before a queue names it and removed once none does.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::letter::Letter;
use crate::job::later;
use crate::{Client, Documents, ErrorKind, Result, Store};

const COLLECTION: &str = "tickonce.deferred";
/// How many letters wait for one recipient. Beyond that, the oldest is dropped.
pub(super) const KEPT: usize = 20;
/// As long as mail servers go on trying.
const KEEP: Duration = Duration::from_secs(5 * 86_400);

/// By the hash of an address, since an alert's settings are never stored. No queue is empty.
type Queues = BTreeMap<String, Queue>;

#[derive(Default, Serialize, Deserialize)]
struct Queue {
    /// The oldest first.
    letters: VecDeque<u64>,
    added: Timestamp,
    /// The span for which one node has it to itself.
    claim: Option<(Timestamp, Timestamp)>,
}

pub(super) struct Spool {
    client: Client,
    documents: Documents,
    key: String,
}

impl Spool {
    pub(super) fn new(store: &Store, alert: &str) -> Self {
        Self {
            client: Client::new(store.clone()),
            documents: Documents::rebuilt(store.clone(), COLLECTION),
            key: hash(alert),
        }
    }

    /// Those of `recipients` for whom letters wait.
    pub(super) async fn waiting(&self, mut recipients: Vec<String>) -> Result<Vec<String>> {
        let queues = self.documents.get::<Queues>(&self.key).await?;
        let queues = queues.map(|it| it.into_value()).unwrap_or_default();
        recipients.retain(|recipient| queues.contains_key(&hash(recipient)));
        Ok(recipients)
    }

    /// Says whether an older letter had to make room. Adding one again changes nothing.
    pub(super) async fn add(&self, letter: &Letter, recipients: &[String]) -> Result<bool> {
        (self.documents)
            .put(&self.key_of(letter.id), letter, Some(KEEP))
            .await?;
        self.change(|queues, now| {
            let mut was_full = false;
            for recipient in recipients {
                let queue = queues.entry(hash(recipient)).or_default();
                if !queue.letters.contains(&letter.id) {
                    queue.letters.push_back(letter.id);
                }
                queue.added = now;
                was_full |= queue.letters.len() > KEPT && queue.letters.pop_front().is_some();
            }
            was_full
        })
        .await
    }

    /// The id of the recipient's first letter, which no other node is given for this long.
    pub(super) async fn claim(&self, recipient: &str, time: Duration) -> Result<Option<u64>> {
        self.change(|queues, now| {
            let queue = queues.get_mut(&hash(recipient))?;
            // One from a time to come was made before the clock stepped back.
            let holds = |(from, until)| now < until && from <= later(now, time);
            if queue.claim.is_some_and(holds) {
                return None;
            }
            queue.claim = Some((now, later(now, time)));
            queue.letters.front().copied()
        })
        .await
    }

    /// `None` if it has expired or is damaged.
    pub(super) async fn letter(&self, id: u64) -> Result<Option<Letter>> {
        match self.documents.get(&self.key_of(id)).await {
            Err(error) if error.kind() == ErrorKind::Incompatible => Ok(None),
            found => Ok(found?.map(|it| it.into_value())),
        }
    }

    /// Ends a claim, and takes the letter that is `done` out of the queue.
    pub(super) async fn release(&self, recipient: &str, done: Option<u64>) -> Result<()> {
        self.change(|queues, _| {
            if let Some(queue) = queues.get_mut(&hash(recipient)) {
                queue.letters.retain(|id| Some(*id) != done);
                queue.claim = None;
            }
        })
        .await
    }

    async fn change<T: Default>(&self, change: impl Fn(&mut Queues, Timestamp) -> T) -> Result<T> {
        let now = self.client.now().await?;
        let (mut answer, mut unused) = (T::default(), Vec::new());
        let update = |queues: Option<Queues>| {
            let mut queues = queues.unwrap_or_default();
            unused = Vec::from_iter(queues.values().flat_map(|it| it.letters.clone()));
            answer = change(&mut queues, now);
            queues.retain(|_, queue| !queue.letters.is_empty() && now < later(queue.added, KEEP));
            unused.retain(|id| !queues.values().any(|queue| queue.letters.contains(id)));
            (!queues.is_empty()).then_some(queues)
        };
        self.documents.update(&self.key, Some(KEEP), update).await?;
        unused.sort_unstable();
        unused.dedup();
        for id in unused {
            // If that fails, it expires.
            self.documents.remove(&self.key_of(id)).await.ok();
        }
        Ok(answer)
    }

    fn key_of(&self, letter: u64) -> String {
        format!("{}/{letter:016x}", self.key)
    }
}

fn hash(text: &str) -> String {
    format!("{:016x}", xxh3_64(text.as_bytes()))
}
