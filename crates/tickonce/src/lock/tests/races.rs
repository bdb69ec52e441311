//! Rarer meetings of leases, waiters, slow links and wrong clocks.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_clock_far_ahead_of_the_store_tidies_no_held_lock_away() {
    let (store, link) = Server::at("2001-01-01T00:00:00Z".parse().unwrap()).connect();
    let locks = Locks::new(store);
    let lease = locks.lock("x").acquire().await.unwrap();
    sleep(secs(601.0)).await;
    drop(locks.lock("sets the tidying off").acquire().await.unwrap());
    sleep(secs(1.0)).await;
    assert_eq!(link.calls("forget"), 1);
    assert!(locks.lock("x").try_acquire().await.unwrap().is_none());
    assert!(!lease.is_lost());
}

#[tokio::test(start_paused = true)]
async fn a_call_that_hangs_for_one_lease_does_not_cost_a_shorter_one() {
    for call in ["renew", "release"] {
        let (store, link) = Server::at(Timestamp::now()).connect();
        let locks = Locks::new(store);
        let long = locks.lock("long").acquire().await.unwrap();
        sleep(secs(9.99)).await;
        link.set(Fault::Stall);
        let long = (call == "renew").then_some(long);
        sleep(secs(0.02)).await;
        assert_eq!(link.calls(call), 1);
        link.set(Fault::None);
        let short = locks.lock("short").ttl(secs(1.0)).acquire().await.unwrap();
        sleep(secs(60.0)).await;
        assert!(!short.is_lost(), "{call}");
        assert!(long.is_none_or(|long| !long.is_lost()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_former_and_a_present_holder_are_not_renewed_in_one_batch() {
    let locks = Locks::new(Server::at(Timestamp::now()).connect().0);
    let former = locks.lock("x").acquire().await.unwrap();
    locks.force_release("x").await.unwrap();
    let present = locks.lock("x").acquire().await.unwrap();
    sleep(secs(11.0)).await;
    assert!(former.is_lost());
    assert!(timeout(secs(60.0), present.lost()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_renewal_does_not_shorten_at_least_after_a_slow_grant() {
    let ((ours, theirs, link), began) = (pair(), Instant::now());
    link.set(Fault::SlowAcquires(secs(5.0)));
    let _lease = ours.at_least(secs(100.0)).acquire().await.unwrap();
    sleep(secs(20.0)).await;
    link.set(Fault::Stall);
    assert_near(free_at(&theirs, began).await, 105.0);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_comes_to_the_front_in_an_outage_bears_with_it() {
    let (ours, theirs, link) = pair();
    let lease = theirs.acquire().await.unwrap();
    let outage = async {
        sleep(secs(2.0)).await;
        link.set(Fault::Refuse);
        sleep(secs(2.0)).await;
        link.set(Fault::None);
        drop(lease);
    };
    let brief = ours.clone().wait(secs(3.0));
    let (first, second, ()) = tokio::join!(biased; brief.try_acquire(), ours.acquire(), outage);
    assert_eq!(first.unwrap_err().kind(), ErrorKind::Unavailable);
    drop(second.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_is_cancelled_while_it_gives_up_leaves_no_place_behind() {
    let (ours, theirs, link) = pair();
    let (ours, theirs) = (ours.limit(2).wait(secs(0.5)), theirs.limit(2));
    let leases = (theirs.acquire().await, theirs.acquire().await);
    link.set(Fault::SlowReplies(secs(0.1)));
    let leaving = async {
        while link.calls("leave") == 0 {
            sleep(secs(0.01)).await;
        }
    };
    tokio::select! { _ = ours.try_acquire() => panic!("too soon"), () = leaving => {} }
    drop(leases);
    sleep(secs(0.3)).await;
    let leases = [theirs.try_acquire().await, theirs.try_acquire().await];
    assert!(leases.iter().all(|lease| matches!(lease, Ok(Some(_)))));
}

#[tokio::test(start_paused = true)]
async fn a_lease_taken_on_a_paused_clock_can_be_dropped_on_another_thread() {
    let lock = Locks::new(Store::memory()).lock("x");
    sleep(secs(9999.0)).await;
    let lease = lock.acquire().await.unwrap();
    std::thread::spawn(|| drop(lease)).join().unwrap();
    assert!(lock.try_acquire().await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn leases_too_short_for_a_slow_link_do_not_cost_a_longer_one() {
    let (store, link) = Server::at(Timestamp::now()).connect();
    let locks = Locks::new(store);
    let long = locks.lock("long").acquire().await.unwrap();
    link.set(Fault::SlowReplies(secs(0.4)));
    join_all((0..600).map(async |n| {
        sleep(secs(0.1 * n as f64)).await;
        let short = locks.lock(n.to_string()).ttl(secs(1.0));
        short.run(|_| sleep(secs(1.0))).await.ok();
    }))
    .await;
    assert!(!long.is_lost());
}

#[tokio::test(start_paused = true)]
async fn freeing_a_listed_holder_spares_one_that_came_meanwhile() {
    let server = Server::at(Timestamp::now());
    let (locks, (store, link)) = (Locks::new(server.connect().0), server.connect());
    let first = locks.lock("x").acquire().await.unwrap();
    let (slow, listed) = (Locks::new(store), locks.list("").await.unwrap());
    link.set(Fault::SlowReplies(secs(1.0)));
    let pass_on = async {
        sleep(secs(0.5)).await;
        first.release().await.unwrap();
        locks.lock("x").acquire().await.unwrap()
    };
    let (freed, second) = tokio::join!(slow.force_release_if(&listed[0]), pass_on);
    freed.unwrap();
    let held = locks.list("").await.unwrap();
    assert_eq!(held[0].token(), Some(second.token()));
}
