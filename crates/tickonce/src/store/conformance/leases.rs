//! `Locks` as users have it, on real time and with contention.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use tickonce_testkit::eventually;

use super::Site;
use crate::lock::{Borrower, Lender};
use crate::{JobLock, Store, Timestamp};

pub(super) async fn contenders_never_hold_a_lock_together(site: &Site) {
    let (inside, last) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicU64::new(0)));
    let nodes = join_all((0..3).map(|_| site.locks())).await;
    let contenders = (0..6).map(|n| {
        let (lock, inside, last) = (nodes[n % 3].lock("x"), inside.clone(), last.clone());
        tokio::spawn(async move {
            for _ in 0..10 {
                let lease = lock.acquire().await.unwrap();
                assert_eq!(inside.fetch_add(1, SeqCst), 0);
                assert!(last.swap(lease.token(), SeqCst) < lease.token());
                tokio::time::sleep(Duration::from_millis(1)).await;
                inside.fetch_sub(1, SeqCst);
                if n % 2 == 0 {
                    lease.release().await.unwrap();
                }
            }
        })
    });
    for contender in join_all(contenders).await {
        contender.unwrap();
    }
}

pub(super) async fn a_lease_is_renewed_past_its_ttl_and_listed(site: &Site) {
    let (ours, theirs, ttl) = (
        site.locks().await,
        site.locks().await,
        Duration::from_secs(4),
    );
    let lease = ours.lock("报表 1").ttl(ttl).acquire().await.unwrap();
    let waiter = theirs.lock("报表 1").wait(ttl + ttl / 4);
    assert!(waiter.try_acquire().await.unwrap().is_none());
    assert!(!lease.is_lost());

    let [status] = &theirs.list("").await.unwrap()[..] else {
        panic!("one lock is held");
    };
    assert_eq!(
        (status.name(), status.token()),
        ("报表 1", Some(lease.token()))
    );
    assert!(
        status
            .holder()
            .unwrap()
            .ends_with(&format!(":{}", std::process::id()))
    );
    assert!(status.time_left().unwrap() <= ttl + Duration::from_secs(1));

    assert!(theirs.force_release("报表 1").await.unwrap());
    lease.lost().await;
}

pub(super) async fn names_are_exact(site: &Site) {
    let locks = site.locks().await;
    let long = format!("{}xx", "长".repeat(66));
    let mut names = [
        "a",
        "A",
        "a ",
        " a",
        "é",
        "e",
        "a/b",
        "a/b/",
        "/",
        ".",
        "..",
        "a%2Fb",
        "{a}",
        "}{",
        "a:b",
        "*",
        "[a]?",
        "'; --",
        "\\\"",
        "$1 ?",
        "订单/42",
        "🔒",
        "zookeeper",
        &long,
    ];
    let mut leases = Vec::new();
    for name in names {
        leases.push(locks.lock(name).try_acquire().await.unwrap().expect(name));
        assert!(
            locks.lock(name).try_acquire().await.unwrap().is_none(),
            "{name}"
        );
    }
    names.sort();
    let listed = locks.list("").await.unwrap();
    assert_eq!(Vec::from_iter(listed.iter().map(|lock| lock.name())), names);
    drop(leases);
    eventually("release", async || {
        locks.list("").await.unwrap().is_empty().then_some(())
    })
    .await;
}

pub(super) async fn a_limit_admits_that_many(site: &Site) {
    let locks = site.locks().await;
    let (lock, mut leases) = (locks.lock("x").limit(3), Vec::new());
    for _ in 0..3 {
        leases.push(lock.try_acquire().await.unwrap().unwrap());
    }
    assert!(lock.try_acquire().await.unwrap().is_none());
    assert_eq!(locks.list("x").await.unwrap().len(), 3);
    let (waiter, released) = tokio::join!(lock.acquire(), leases.remove(1).release());
    let _held = (waiter.unwrap(), released.unwrap());
    assert!(locks.force_release("x").await.unwrap());
    assert!(locks.list("").await.unwrap().is_empty());
}

pub(super) async fn a_greedy_holder_does_not_starve_a_waiter(site: &Site) {
    let (greedy, patient) = (site.locks().await.lock("x"), site.locks().await.lock("x"));
    let (served, turns) = (AtomicBool::new(false), AtomicU64::new(0));
    let hog = async {
        while !served.load(SeqCst) {
            let work = greedy.try_run(|_| tokio::time::sleep(Duration::from_millis(500)));
            turns.fetch_add(work.await.unwrap().is_some().into(), SeqCst);
            tokio::task::yield_now().await;
        }
    };
    let wait = async {
        eventually("a turn", async || (turns.load(SeqCst) > 0).then_some(())).await;
        patient
            .run(async |_| served.store(true, SeqCst))
            .await
            .unwrap();
    };
    tokio::join!(hog, wait);
    assert!(turns.load(SeqCst) <= 5);
}

pub(super) async fn another_process_can_free_a_listed_holder(site: &Site) {
    let (ours, theirs) = (site.locks().await, site.locks().await);
    let first = ours.lock("x").acquire().await.unwrap();
    let listed = theirs.list("x").await.unwrap();
    assert!(theirs.force_release_if(&listed[0]).await.unwrap());
    let second = theirs.lock("x").try_acquire().await.unwrap().unwrap();
    assert!(second.token() > first.token());
    assert!(!theirs.force_release_if(&listed[0]).await.unwrap());
}

pub(super) async fn a_lent_lock_is_kept_and_released_through_other_processes(site: &Site) {
    let lender = async || Lender::new(Store::memory(), site.connect().await);
    let borrower = Borrower {
        id: 7,
        since: Timestamp::now(),
        holder: "worker",
    };
    let acquire = async || {
        let lock = JobLock::new("lent").layout(site.layout);
        lender()
            .await
            .acquire(lock, Duration::ZERO, borrower)
            .await
            .unwrap()
            .unwrap()
            .0
    };
    let (loans, other) = ([acquire().await], site.locks().await.lock("lent"));
    assert_eq!(acquire().await.token(), loans[0].token());
    assert!(lender().await.renew(&loans).await.unwrap()[0].is_some());
    assert!(other.try_acquire().await.unwrap().is_none());

    lender().await.release(&loans).await.unwrap();
    assert!(other.try_acquire().await.unwrap().unwrap().token() > loans[0].token());
    assert_eq!(lender().await.renew(&loans).await.unwrap(), [None]);
}

pub(super) async fn a_borrower_who_asks_again_gets_the_same_place(site: &Site) {
    // ShedLock's layout has no limits.
    let (lender, locks) = (
        Lender::new(Store::memory(), site.connect().await),
        crate::Locks::new(site.connect().await),
    );
    for id in 0..8 {
        let name = format!("lent {id}");
        let borrower = Borrower {
            id,
            since: Timestamp::now(),
            holder: "worker",
        };
        let acquire = async || {
            let loan = lender
                .acquire(JobLock::new(&name).limit(2), Duration::ZERO, borrower)
                .await;
            loan.unwrap().unwrap().0.token()
        };
        let other = locks
            .lock(&name)
            .limit(2)
            .try_acquire()
            .await
            .unwrap()
            .unwrap();
        let token = acquire().await;
        other.release().await.unwrap();
        assert_eq!(acquire().await, token);
        assert_eq!(locks.list(&name).await.unwrap().len(), 1);
    }
}
