//! The reads that every node makes all the time.
//!
//! One process can have a node for each of hundreds of workers. Those that ask together then get the answer of one call.
//! That call begins after each of them has asked, so it shows all that a call of their own would have.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::oneshot;

use super::hints::SharedListeners;
use super::{Due, Head, Holder, InLine, Kind, SESSIONS, Share, Store, Stretch, Timed};
use crate::job::later;
use crate::{Error, Name, Result, locked};

const MOST_NODES: usize = 10_000;
/// With more jobs due than this, each node reads its own share.
const SHARED_HEADS: usize = 1000;
/// Nodes that poll together differ by a little in how far they look ahead.
const FURTHER: Duration = Duration::from_millis(200);

type Heads = Timed<Vec<(Name, Head)>>;
type Scan = (
    Vec<(Stretch, usize)>,
    oneshot::Sender<Result<Vec<Option<Vec<InLine>>>>>,
);

#[derive(Default)]
pub(super) struct SharedReads {
    pub(super) listeners: SharedListeners,
    sessions: SharedCall<Timed<Vec<Holder>>>,
    nodes: SharedCall<Heads>,
    /// With the time until which it has looked.
    jobs: SharedCall<(Timestamp, Arc<Heads>)>,
    scans: Mutex<Vec<Scan>>,
    scanning: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct SharedCall<T> {
    /// Puts askings and calls in order.
    count: AtomicU64,
    latest: tokio::sync::Mutex<Option<(u64, Result<T>)>>,
}

impl<T: Clone> SharedCall<T> {
    async fn make(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let asked = self.count.fetch_add(1, SeqCst);
        let mut latest = self.latest.lock().await;
        if let Some((_, answer)) = latest.as_ref().filter(|(began, _)| *began > asked) {
            return answer.clone();
        }
        // Others have been woken by the same timer.
        tokio::task::yield_now().await;
        let began = self.count.fetch_add(1, SeqCst);
        latest.insert((began, call.await)).1.clone()
    }
}

/// See [`Store::polls`].
#[derive(Clone, Copy)]
pub(crate) struct Polls<'a> {
    pub(super) store: &'a Store,
    pub(super) shared: Option<&'a SharedReads>,
}

impl Polls<'_> {
    pub(crate) fn are_shared(self) -> bool {
        self.shared.is_some()
    }

    pub(crate) async fn sessions(self) -> Result<Timed<Vec<Holder>>> {
        let call = self.store.locks().list(SESSIONS);
        match self.shared {
            Some(shared) => self.store.call(shared.sessions.make(call)).await,
            None => self.store.call(call).await,
        }
    }

    /// Of the manifests and the orders.
    pub(crate) async fn nodes(self) -> Result<Heads> {
        let call = self
            .store
            .jobs()
            .poll(Kind::Node, Timestamp::MAX, MOST_NODES);
        match self.shared {
            Some(shared) => self.store.call(shared.nodes.make(call)).await,
            None => self.store.call(call).await,
        }
    }

    pub(crate) async fn due(self, share: Share) -> Result<Timed<Due>> {
        let store = self.store;
        if let Some(shared) = self.shared {
            let until = later(share.until, FURTHER);
            let call = async {
                Ok((
                    until,
                    store
                        .jobs()
                        .poll(Kind::Job, until, SHARED_HEADS)
                        .await?
                        .into(),
                ))
            };
            let (until, all) = store.call(shared.jobs.make(call)).await?;
            if share.until <= until && all.1.len() < SHARED_HEADS {
                let due = all
                    .1
                    .iter()
                    .take_while(|(_, head)| head.wake <= Some(share.until));
                return Ok((all.0, share.pick(due.cloned().collect())));
            }
        }
        store.call(store.jobs().due(share)).await
    }

    /// As [`JobStore::scan`](super::JobStore::scan).
    pub(crate) async fn tasks(self, stretches: Vec<(Stretch, usize)>) -> Result<Vec<Vec<InLine>>> {
        let store = self.store;
        let Some(shared) = self.shared else {
            return store.call(store.jobs().scan(&stretches)).await;
        };
        let found = store.call(shared.scan(store, stretches.clone())).await?;
        let open = stretches
            .into_iter()
            .zip(&found)
            .filter(|(_, rows)| rows.is_none());
        let mut own = match &Vec::from_iter(open.map(|(stretch, _)| stretch))[..] {
            [] => Vec::new(),
            open => store.call(store.jobs().scan(open)).await?,
        }
        .into_iter();
        Ok(found
            .into_iter()
            .map(|rows| rows.or_else(|| own.next()).unwrap_or_default())
            .collect())
    }
}

impl SharedReads {
    /// `None` for a stretch of which the shared call has not shown enough.
    async fn scan(
        &self,
        store: &Store,
        stretches: Vec<(Stretch, usize)>,
    ) -> Result<Vec<Option<Vec<InLine>>>> {
        let (sender, mut answer) = oneshot::channel();
        locked(&self.scans).push((stretches, sender));
        let _turn = self.scanning.lock().await;
        if let Ok(answer) = answer.try_recv() {
            return answer;
        }
        tokio::task::yield_now().await;
        let scans = std::mem::take(&mut *locked(&self.scans));
        let joined = join(scans.iter().flat_map(|(stretches, _)| stretches));
        let found = store.jobs().scan(&joined).await;
        for (stretches, sender) in scans {
            let parts = |found: &Vec<_>| {
                stretches
                    .iter()
                    .map(|one| part_of((&joined, found), one))
                    .collect()
            };
            sender
                .send(found.as_ref().map(parts).map_err(Error::clone))
                .ok();
        }
        answer
            .try_recv()
            .unwrap_or_else(|_| Err(Error::unavailable("a call that nodes share was given up")))
    }
}

/// Makes one of those that overlap, with the highest of their limits. They come in order.
fn join<'a>(stretches: impl Iterator<Item = &'a (Stretch, usize)>) -> Vec<(Stretch, usize)> {
    let (mut sorted, mut joined) = (Vec::from_iter(stretches), Vec::<(Stretch, usize)>::new());
    sorted.sort_by_key(|(stretch, _)| &stretch.after);
    for (stretch, limit) in sorted {
        match joined
            .last_mut()
            .filter(|(last, _)| stretch.after < last.before)
        {
            Some((last, most)) => {
                *most = (*most).max(*limit);
                if stretch.before > last.before {
                    last.before.clone_from(&stretch.before);
                }
            }
            None => joined.push((stretch.clone(), *limit)),
        }
    }
    joined
}

/// What a scan of one stretch would have given, if the rows that were `found` in the `joined` ones show that.
fn part_of(
    (joined, found): (&[(Stretch, usize)], &Vec<Vec<InLine>>),
    (stretch, limit): &(Stretch, usize),
) -> Option<Vec<InLine>> {
    let at = joined
        .partition_point(|(one, _)| one.after <= stretch.after)
        .checked_sub(1)?;
    let rows = found.get(at)?;
    let is_within =
        |row: &&InLine| *stretch.after < *row.position && *row.position < *stretch.before;
    let part = Vec::from_iter(rows.iter().filter(is_within).take(*limit).cloned());
    let is_read_past = rows.len() < joined[at].1
        || rows
            .last()
            .is_some_and(|last| *last.position >= *stretch.before);
    (is_read_past || part.len() == *limit).then_some(part)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_of_a_joined_scan_is_what_its_own_would_give() {
        let (mut random, mut shown) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..500 {
            let all = Vec::from_iter(
                (10..99)
                    .filter(|_| random.u8(..8) == 0)
                    .map(|n| n.to_string()),
            );
            let scan = |(stretch, limit): &(Stretch, usize)| {
                let within = all
                    .iter()
                    .filter(|at| stretch.after < **at && **at < stretch.before);
                let row = |at: &String| InLine {
                    position: at.as_str().into(),
                    name: "task".into(),
                    version: 0,
                };
                Vec::from_iter(within.take(*limit).map(row))
            };
            let mut stretch = || {
                let [after, before] = [(); 2].map(|()| random.u8(10..99).to_string());
                (Stretch { after, before }, random.usize(1..6))
            };
            let stretches = [(); 4].map(|()| stretch());
            let joined = join(stretches.iter());
            let found = Vec::from_iter(joined.iter().map(scan));
            for stretch in &stretches {
                if let Some(part) = part_of((&joined, &found), stretch) {
                    assert_eq!(part, scan(stretch), "{stretch:?} of {stretches:?}");
                    shown += 1;
                }
            }
        }
        assert!(shown > 1000, "{shown}");
    }
}
