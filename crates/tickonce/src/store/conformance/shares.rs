//! `due`, held against `Share::pick`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use jiff::Timestamp;

use super::Site;
use super::jobs::put;
use crate::Store;
use crate::job::ALWAYS;
use crate::store::{Bucket, Buckets, Flags, Head, Kind, Share, Write};

type Model = BTreeMap<Arc<str>, Head>;

/// A whole second.
const NOW: i64 = 1_800_000_000_000_000;

fn at(micros: i64) -> Timestamp {
    Timestamp::from_microsecond(micros).unwrap()
}

/// Most crowd into a few seconds, some at one instant, and the others lie far apart.
fn wake(random: &mut Rng) -> Option<Timestamp> {
    Some(match random.u8(..20) {
        0 => return None,
        1 => ALWAYS,
        2 => at(random.i64(-3_000_000..3_000_000)),
        3..=4 => at(NOW),
        5..=9 => at(NOW + random.i64(-5000..500) * 999_983),
        _ => at(NOW + random.i64(-2_000_000..2_000_000)),
    })
}

/// Creates, moves or deletes each of these jobs.
async fn stir(store: &Store, model: &mut Model, random: &mut Rng, jobs: usize) {
    let write = |number| {
        let name = format!("job {number}");
        let expected = model.get(&*name).map(|head| head.version);
        let mut write = put(&name, expected, random.i64(..));
        if expected.is_some() && random.u8(..10) == 0 {
            model.remove(&*name);
            return Write::plain(write.name, expected, None);
        }
        let head = &mut write.body.as_mut().unwrap().head;
        head.wake = wake(random);
        head.route = random.i64(..) & !1 | i64::from(random.u8(..20) == 0);
        head.flags = Flags::from_bits_retain(random.i64(..1024) & random.i64(0..1024));
        model.insert(name.into(), *head);
        write
    };
    for batch in Vec::from_iter((0..jobs).map(write)).chunks(500) {
        let applied = store.jobs().commit(Kind::Job, batch).await.unwrap();
        assert!(!applied.contains(&false));
    }
}

async fn assert_is_picked(store: &Store, model: &Model, share: Share) {
    let mut all = Vec::from_iter(model.clone());
    all.retain(|(_, head)| head.wake.is_some_and(|wake| wake <= share.until));
    all.sort_by_key(|(_, head)| head.wake);
    let unlimited = Share {
        limit: usize::MAX,
        overdue_limit: usize::MAX,
        ..share
    };
    let (eligible, picked) = (unlimited.pick(all.clone()), share.pick(all));
    let (_, due) = store.jobs().due(share).await.unwrap();
    for (found, picked, eligible) in [
        (due.own, picked.own, eligible.own),
        (due.overdue, picked.overdue, eligible.overdue),
    ] {
        // Those that wake together may come in any order.
        let wakes = |list: &[(_, Head)]| Vec::from_iter(list.iter().map(|(_, head)| head.wake));
        assert_eq!(wakes(&found), wakes(&picked), "{share:?}");
        let mut eligible = Model::from_iter(eligible);
        for (name, head) in found {
            assert_eq!(eligible.remove(&name), Some(head), "{name} in {share:?}");
        }
    }
}

pub(super) async fn a_share_is_what_would_be_picked_from_all_heads(site: &Site) {
    let (store, mut model, random) = (site.connect().await, Model::new(), &mut Rng::with_seed(7));
    let mut other_kind = put("node", None, 1);
    other_kind.body.as_mut().unwrap().head.wake = Some(at(NOW));
    store
        .jobs()
        .commit(Kind::Node, &[other_kind])
        .await
        .unwrap();
    if site.memory.is_none() {
        stir(&site.elsewhere().await, &mut Model::new(), random, 50).await;
    }
    for jobs in [0, 20, 2000, 1000] {
        stir(&store, &mut model, random, jobs).await;
        for size in [0, 1, 64, 250, 700, 1025] {
            let mut buckets = Vec::from_iter(Bucket::all());
            random.shuffle(&mut buckets);
            let mut buckets = BTreeSet::from_iter(buckets.into_iter().take(size));
            buckets.extend((size > 1).then_some(Bucket::COMMON));
            for (limit, overdue_limit) in [(100_000, 100_000), (40, 0), (0, 7), (130, 600)] {
                let share = Share {
                    buckets: Buckets::from_iter(buckets.iter().copied()),
                    until: at(NOW + random.choice([0, -1, 500_000, 9_000_000]).unwrap()),
                    limit,
                    overdue: at(NOW + random.choice([0, -1, -1_250_000]).unwrap()),
                    overdue_limit,
                };
                assert_is_picked(&store, &model, share).await;
            }
        }
    }
}
