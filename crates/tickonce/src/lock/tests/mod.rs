//! The usual faults of a lock, each shown impossible over a faulty link on virtual time.

mod races;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};

use super::{Layout, Lock, Locks};
use crate::store::faulty::{Fault, Link, Server};
use crate::{ErrorKind, Store};

fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

/// Two processes' handles on one lock, and the first one's link.
fn pair() -> (Lock, Lock, Arc<Link>) {
    let server = Server::at(Timestamp::now());
    let (ours, link) = server.connect();
    let lock = |store| Locks::new(store).lock("x");
    (lock(ours), lock(server.connect().0), link)
}

/// Seconds from `since` until the lock is free.
async fn free_at(lock: &Lock, since: Instant) -> f64 {
    drop(
        timeout(secs(9999.0), lock.acquire())
            .await
            .unwrap()
            .unwrap(),
    );
    since.elapsed().as_secs_f64()
}

fn assert_near(seconds: f64, expected: f64) {
    assert!(
        (seconds - expected).abs() < 0.25,
        "{seconds} is not {expected}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_lock_does_not_expire_under_a_running_task() {
    let (ours, theirs, link) = pair();
    let lease = ours.acquire().await.unwrap();
    assert!(
        theirs
            .wait(secs(305.0))
            .try_acquire()
            .await
            .unwrap()
            .is_none()
    );
    assert!(!lease.is_lost());
    assert_eq!(link.calls("renew"), 30);
}

#[tokio::test(start_paused = true)]
async fn a_cut_off_holder_is_told_before_the_lock_passes_on_and_cannot_free_it() {
    for fault in [Fault::Stall, Fault::Refuse] {
        let ((ours, theirs, link), began) = (pair(), Instant::now());
        let old = ours.acquire().await.unwrap();
        link.set(fault);
        let told = async { (old.lost().await, began.elapsed().as_secs_f64()).1 };
        let (told, new) = tokio::join!(told, theirs.acquire());
        assert_near(told, 24.0);
        assert_near(began.elapsed().as_secs_f64(), 30.0);
        assert!(new.as_ref().unwrap().token() > old.token());

        link.set(Fault::None);
        old.release().await.unwrap();
        assert!(ours.try_acquire().await.unwrap().is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn renewal_outlives_its_errors() {
    for fault in [Fault::Stall, Fault::Refuse] {
        let (ours, _, link) = pair();
        let lease = ours.acquire().await.unwrap();
        link.set(fault);
        sleep(secs(20.0)).await;
        link.set(Fault::None);
        assert!(timeout(secs(100.0), lease.lost()).await.is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_reply_shortens_the_lease() {
    let ((ours, _, link), began) = (pair(), Instant::now());
    link.set(Fault::SlowReplies(secs(8.0)));
    let lease = ours.acquire().await.unwrap();
    link.set(Fault::Stall);
    lease.lost().await;
    assert_near(began.elapsed().as_secs_f64(), 24.0);
}

#[tokio::test(start_paused = true)]
async fn a_grant_that_comes_too_late_is_an_error_and_is_given_back() {
    let ((ours, theirs, link), began) = (pair(), Instant::now());
    link.set(Fault::SlowReplies(secs(9.0)));
    let error = ours.ttl(secs(10.0)).try_acquire().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert_near(free_at(&theirs, began).await, 9.0);
}

#[tokio::test(start_paused = true)]
async fn freeing_a_listed_holder_spares_its_neighbour_and_its_successor() {
    let locks = Locks::new(Store::memory());
    let lock = locks.lock("x").limit(2);
    let _both = [lock.acquire().await.unwrap(), lock.acquire().await.unwrap()];
    let listed = locks.list("x").await.unwrap();
    assert!(locks.force_release_if(&listed[1]).await.unwrap());
    let _successor = lock.try_acquire().await.unwrap().unwrap();
    assert!(!locks.force_release_if(&listed[1]).await.unwrap());
    assert!(lock.try_acquire().await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_holder_hears_of_a_forced_release_at_its_next_renewal() {
    let (locks, began) = (Locks::new(Store::memory()), Instant::now());
    let work = locks.lock("x");
    let work = work.try_run(|_| std::future::pending::<()>());
    let (outcome, cleared) = tokio::join!(biased; work, locks.force_release("x"));
    assert!(cleared.unwrap() && !locks.force_release("x").await.unwrap());
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Lost);
    assert_near(began.elapsed().as_secs_f64(), 10.0);
}

#[tokio::test(start_paused = true)]
async fn at_least_holds_after_a_release_and_after_a_crash() {
    for (fault, work) in [
        (Fault::None, 1.0),
        (Fault::None, 85.0),
        (Fault::Stall, 1.0),
        (Fault::Stall, 45.0),
    ] {
        let ((ours, theirs, link), began) = (pair(), Instant::now());
        let lease = ours.at_least(secs(100.0)).acquire().await.unwrap();
        sleep(secs(work)).await;
        link.set(fault);
        drop(lease);
        assert_near(free_at(&theirs, began).await, 100.0);
    }
}

#[tokio::test(start_paused = true)]
async fn at_most_and_a_fixed_ttl_end_a_holder_that_hangs() {
    type Setting = fn(Lock) -> Lock;
    let settings: [(Setting, f64, f64, usize); 4] = [
        (|lock| lock.at_most(secs(75.0)), 69.0, 75.0, 5),
        (|lock| lock.at_most(secs(5.0)), 4.0, 5.0, 0),
        (
            |lock| lock.at_least(secs(75.0)).at_most(secs(75.0)),
            69.0,
            75.0,
            0,
        ),
        (|lock| lock.ttl(secs(10.0)).renew(false), 8.0, 10.0, 0),
    ];
    for (setting, told, free, renewals) in settings {
        let ((ours, theirs, link), began) = (pair(), Instant::now());
        let lease = setting(ours).acquire().await.unwrap();
        assert!(!lease.held().reached_at_most());
        lease.lost().await;
        assert!(lease.held().reached_at_most());
        assert_near(began.elapsed().as_secs_f64(), told);
        assert_near(free_at(&theirs, began).await, free);
        assert_eq!(link.calls("renew"), renewals);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lock_that_ends_says_whether_it_was_lost_or_reached_at_most() {
    for (fault, cause) in [
        (Fault::None, "it reached at_most"),
        (Fault::Refuse, "it was lost"),
    ] {
        let (ours, _, link) = pair();
        let work = |_| {
            link.set(fault);
            std::future::pending::<()>()
        };
        let error = ours.at_most(secs(75.0)).run(work).await.unwrap_err();
        assert_eq!(
            error.to_string(),
            format!("lock \"x\": {cause} before the work had ended")
        );
    }
    let released = pair()
        .0
        .at_most(secs(5.0))
        .run(async |held| held)
        .await
        .unwrap();
    sleep(secs(9.0)).await;
    assert!(released.is_lost() && !released.reached_at_most());
}

#[tokio::test(start_paused = true)]
async fn many_leases_are_renewed_in_batches_and_each_ends_alone() {
    let (store, link) = Server::at(Timestamp::now()).connect();
    let locks = Locks::new(store);
    let mut leases = Vec::new();
    for n in 0..5000 {
        leases.push(locks.lock(format!("lock {n}")).acquire().await.unwrap());
    }
    assert_eq!(
        tokio::runtime::Handle::current()
            .metrics()
            .num_alive_tasks(),
        1
    );
    leases.truncate(3000);
    sleep(secs(45.0)).await;
    assert_eq!((link.calls("renew"), link.calls("release")), (4 * 3, 2));
    assert!(leases.iter().all(|lease| !lease.is_lost()));
    assert_eq!(locks.list("").await.unwrap().len(), 3000);
}

#[tokio::test(start_paused = true)]
async fn cancels_and_panics_leave_nothing_held_or_renewing() {
    let (ours, theirs, link) = pair();
    let ours = ours.wait(secs(5.0));
    link.set(Fault::SlowAcquires(secs(0.002)));
    for cycle in 0..10_000 {
        let lock = ours.clone();
        match cycle % 100 {
            0 => assert!(timeout(secs(0.001), lock.try_acquire()).await.is_err()),
            1 => {
                let work = async |_| -> () { std::panic::resume_unwind(Box::new(())) };
                let task = tokio::spawn(async move { lock.run(work).await });
                assert!(task.await.unwrap_err().is_panic());
            }
            _ => assert!(lock.try_run(async |_| ()).await.unwrap().is_some()),
        }
    }
    let long = ours.at_least(secs(999.0));
    assert!(timeout(secs(0.001), long.try_acquire()).await.is_err());
    sleep(secs(0.01)).await;
    assert!(theirs.try_acquire().await.unwrap().is_some());
    sleep(secs(100.0)).await;
    assert_eq!(link.calls("renew"), 0);
}

#[tokio::test(start_paused = true)]
async fn waiters_are_served_in_order_and_a_greedy_holder_starves_none() {
    let server = Server::at(Timestamp::now());
    let locks = [(); 3].map(|()| Locks::new(server.connect().0).lock("x"));
    let greedy = locks[0].clone();
    let greedy = tokio::spawn(async move {
        loop {
            if greedy
                .try_run(|_| sleep(secs(3.0)))
                .await
                .unwrap()
                .is_none()
            {
                sleep(secs(0.001)).await;
            }
        }
    });
    let served = Mutex::new(Vec::new());
    let waiter = async |n: usize| {
        sleep(secs(0.1 * (n + 1) as f64)).await;
        let work = |_| {
            served.lock().unwrap().push(n);
            sleep(secs(1.0))
        };
        locks[n % 3].run(work).await.unwrap();
    };
    timeout(secs(13.0), join_all((0..9).map(waiter)))
        .await
        .unwrap();
    assert_eq!(*served.lock().unwrap(), Vec::from_iter(0..9));
    greedy.abort();
}

#[tokio::test(start_paused = true)]
async fn a_waiter_in_the_same_process_is_woken_at_once() {
    let (ours, _, _) = pair();
    let (lease, began) = (ours.acquire().await.unwrap(), Instant::now());
    let release = async { (sleep(secs(5.05)).await, drop(lease)) };
    drop(tokio::join!(release, ours.acquire()).1.unwrap());
    assert_eq!(began.elapsed().as_millis(), 5050);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_gives_up_or_dies_holds_nobody_up() {
    for ending in ["timeout", "cancel", "death"] {
        let (ours, theirs, link) = pair();
        let lease = theirs.acquire().await.unwrap();
        let waiter = ours.wait(secs(if ending == "timeout" { 1.0 } else { 99.0 }));
        let dies = async {
            sleep(secs(1.4)).await;
            link.set(if ending == "death" {
                Fault::Stall
            } else {
                Fault::None
            });
        };
        drop(tokio::join!(timeout(secs(1.5), waiter.try_acquire()), dies));
        lease.release().await.unwrap();
        let bound = if ending == "death" { 2.15 } else { 0.01 };
        assert!(free_at(&theirs, Instant::now()).await <= bound, "{ending}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_unreachable_store_is_an_error_and_never_busy() {
    let (ours, theirs, link) = pair();
    let _lease = theirs.acquire().await.unwrap();
    let outage = async { (sleep(secs(1.0)).await, link.set(Fault::Refuse)) };
    let (brief, began) = (ours.clone().wait(secs(3.0)), Instant::now());
    let (first, queued, _) = tokio::join!(biased; ours.acquire(), brief.try_acquire(), outage);
    assert_near(began.elapsed().as_secs_f64(), 11.0);
    for error in [
        first.unwrap_err(),
        queued.unwrap_err(),
        ours.try_acquire().await.unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert!(
            error.to_string().starts_with("lock \"x\": store faulty:"),
            "{error}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn bad_settings_are_refused_with_the_reason() {
    let locks = Locks::new(Store::memory());
    let (lock, shedlock) = (|| locks.lock("x"), locks.clone().layout(Layout::ShedLock));
    for (lock, reason) in [
        (locks.lock(""), "the lock name is empty"),
        (locks.lock("x".repeat(201)), "the limit is 200"),
        (locks.lock("x\u{1f}1"), "control character"),
        (lock().ttl(secs(0.01)), "ttl is 10ms"),
        (
            lock().at_least(secs(2.0)).at_most(secs(1.0)),
            "at_least (2s) is above at_most (1s)",
        ),
        (lock().limit(0), "between 1 and 256"),
        (shedlock.lock("x").limit(2), "has one holder"),
        (shedlock.lock("x"), "has no ShedLock layout"),
    ] {
        let error = lock.try_acquire().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().contains(reason), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_flush_waits_until_dropped_leases_and_cancelled_acquires_are_released() {
    let (store, link) = Server::at(Timestamp::now()).connect();
    let locks = Locks::new(store);
    let lease = locks.lock("dropped").acquire().await.unwrap();
    link.set(Fault::SlowAcquires(secs(1.0)));
    assert!(
        timeout(secs(0.1), locks.lock("cancelled").acquire())
            .await
            .is_err()
    );
    drop(lease);
    locks.flush().await;
    assert_eq!(link.calls("release"), 2);
    assert!(locks.list("").await.unwrap().is_empty());
}
