use jiff::Timestamp;

use super::Site;
use super::jobs::{commit, put, with_run};
use crate::store::marks::Index;
use crate::store::{Among, Mark, Marks, Page, Write};
use crate::{RunId, Store};

const INDEXES: [Index; 4] = [Index::State, Index::Node, Index::JobState, Index::Firing];

fn marked(write: Write, sequence: i64, finished: Option<i64>, mark: Option<i32>) -> Write {
    let mut write = with_run(write, sequence, finished, None);
    write.history.last_mut().unwrap().marks = Marks([mark; 4]);
    write
}

/// In every index alike.
async fn found(store: &Store, mark: i32, before: i64, limit: usize) -> Vec<String> {
    let mut pages = Vec::new();
    for index in INDEXES {
        let page = Page {
            among: Among::Marked(Mark(index, mark)),
            before: RunId {
                sequence: before,
                job_key: 0,
            },
            limit,
        };
        let rows = store.jobs().history(page).await.unwrap();
        pages.push(Vec::from_iter(
            rows.iter()
                .map(|row| row.1.split(':').next().unwrap().to_owned()),
        ));
    }
    pages.dedup();
    assert_eq!(pages.len(), 1, "{pages:?}");
    pages.remove(0)
}

pub(super) async fn a_run_is_found_by_the_marks_that_it_has_now(site: &Site) {
    let store = site.connect().await;
    let a = marked(
        marked(put("a", None, 1), 1, None, Some(i32::MIN)),
        3,
        None,
        Some(i32::MIN),
    );
    let b = marked(
        marked(put("b", None, 1), 2, None, Some(i32::MIN)),
        4,
        None,
        None,
    );
    assert_eq!(commit(&store, &[a, b]).await, [true, true]);
    assert_eq!(
        found(&store, i32::MIN, i64::MAX, 9).await,
        ["a@3", "b@2", "a@1"]
    );
    assert_eq!(found(&store, i32::MIN, 3, 1).await, ["b@2"]);
    assert!(
        found(&site.elsewhere().await, i32::MIN, 9, 9)
            .await
            .is_empty()
    );

    let a = marked(
        marked(put("a", Some(1), 2), 1, Some(5), Some(0)),
        3,
        None,
        None,
    );
    let lost = marked(put("b", Some(7), 2), 2, Some(5), Some(0));
    assert_eq!(commit(&store, &[a, lost]).await, [true, false]);
    assert_eq!(found(&store, i32::MIN, 9, 9).await, ["b@2"]);
    assert_eq!(found(&store, 0, 9, 9).await, ["a@1"]);

    assert_eq!(store.jobs().prune(Timestamp::now(), 9).await.unwrap(), 1);
    assert!(found(&store, 0, 9, 9).await.is_empty());
}

pub(super) async fn whole_rows_come_with_their_output(site: &Site) {
    let store = site.connect().await;
    let write = with_run(
        with_run(put("a", None, 1), 1, Some(5), Some(b"\0\xff")),
        2,
        None,
        None,
    );
    commit(&store, &[write]).await;
    let newest = store.jobs().whole_rows(RunId::LAST, 1).await.unwrap();
    assert_eq!(
        newest,
        [(
            RunId::new("a", 2),
            "a".into(),
            "a@2:None".into(),
            Vec::new()
        )]
    );
    let rest = store.jobs().whole_rows(newest[0].0, 9).await.unwrap();
    assert_eq!(
        rest,
        [(
            RunId::new("a", 1),
            "a".into(),
            "a@1:Some(5)".into(),
            b"\0\xff".to_vec()
        )]
    );
}
