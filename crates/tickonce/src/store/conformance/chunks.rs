use jiff::Timestamp;

use super::Site;
use super::jobs::{commit, put, with_run};
use crate::store::Chunk;
use crate::store::chunks::TAIL;
use crate::{RunId, Store};

fn chunk(sequence: i64, place: i64, end: i64) -> Chunk {
    Chunk {
        run: RunId::new("a", sequence),
        owner: -7,
        place,
        end,
        data: vec![end as u8; 300].into(),
    }
}

async fn with_runs(site: &Site) -> Store {
    let store = site.connect().await;
    let write = with_run(
        with_run(with_run(put("a", None, 1), 1, Some(5), None), 2, None, None),
        3,
        None,
        None,
    );
    commit(&store, &[write]).await;
    store
}

pub(super) async fn chunks_are_read_in_order_and_only_grow(site: &Site) {
    let store = with_runs(site).await;
    let (chunks, run) = (store.chunks().await.unwrap(), RunId::new("a", 2));
    assert_eq!(chunks.end_of(run).await.unwrap(), 0);
    chunks
        .append(&[
            chunk(2, TAIL, 1 << 40),
            chunk(2, 0, 100),
            chunk(2, 100, 150),
            chunk(9, 0, 1),
        ])
        .await
        .unwrap();
    // The first is a sending that comes late.
    chunks
        .append(&[chunk(2, 0, 50), chunk(2, 100, 255)])
        .await
        .unwrap();
    let all = [
        chunk(2, 0, 100),
        chunk(2, 100, 255),
        chunk(2, TAIL, 1 << 40),
    ];
    assert_eq!(chunks.chunks(run, 0, 9).await.unwrap(), all);
    assert_eq!(chunks.chunks(run, 99, 1).await.unwrap(), all[..1]);
    assert_eq!(chunks.chunks(run, 100, 9).await.unwrap(), all[1..]);
    assert_eq!(chunks.chunks(run, 1 << 40, 9).await.unwrap(), []);
    assert_eq!(chunks.end_of(run).await.unwrap(), 1 << 40);
    assert_eq!(
        chunks.end_of(RunId::new("a", 9)).await.unwrap(),
        0,
        "it has no run"
    );
    let elsewhere = site.elsewhere().await;
    assert_eq!(
        elsewhere.chunks().await.unwrap().end_of(run).await.unwrap(),
        0
    );
}

pub(super) async fn chunks_go_with_their_runs(site: &Site) {
    let store = with_runs(site).await;
    let (chunks, id) = (store.chunks().await.unwrap(), |sequence| {
        RunId::new("a", sequence)
    });
    chunks
        .append(&[
            chunk(1, 0, 1),
            chunk(2, 0, 1),
            chunk(2, 1, 2),
            chunk(3, 0, 1),
        ])
        .await
        .unwrap();
    let size = chunk(1, 0, 1).size();
    assert_eq!(
        chunks.sizes(-7, (RunId::LAST, 0), 2).await.unwrap(),
        [(id(3), 0, size), (id(2), 1, size)]
    );
    assert_eq!(
        chunks.sizes(-7, (id(2), 1), 9).await.unwrap(),
        [(id(2), 0, size), (id(1), 0, size)]
    );
    assert_eq!(chunks.sizes(7, (RunId::LAST, 0), 9).await.unwrap(), []);

    assert_eq!(store.jobs().prune(Timestamp::now(), 9).await.unwrap(), 1);
    chunks.discard(&[id(2)]).await.unwrap();
    assert_eq!(
        chunks.sizes(-7, (RunId::LAST, 0), 9).await.unwrap(),
        [(id(3), 0, size)]
    );
    assert_eq!(chunks.chunks(id(1), 0, 9).await.unwrap(), []);
}
