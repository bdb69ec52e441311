//! The library's part. Names are new, so whatever is kept for a name shows as growth.

use std::time::Duration;

use tickonce::{
    Client, Documents, Job, JobError, Lane, Locks, Result, RunContext, RunState, Schedule,
    Scheduler, Store, Subscription,
};
use tokio::time::{Instant, MissedTickBehavior, interval};

use crate::RETENTION;

const ROUND: Duration = Duration::from_millis(250);

async fn work(cx: RunContext) -> Result<(), JobError> {
    cx.write("a line of output\n");
    Ok(())
}

/// Says how many rounds there were.
pub(crate) async fn run(url: String, end: Instant) -> Result<u64> {
    let store = Store::connect(url).await?;
    let builder = Scheduler::builder(store.clone()).retention(RETENTION);
    let builder = builder.lane(Lane::cluster("one", 1)).handler("work", work);
    let scheduler = builder.start().await?;
    let (client, locks) = (Client::new(store.clone()), Locks::new(store.clone()));
    let notes = Documents::new(store, "notes");

    let (mut ticks, mut rounds) = (interval(ROUND), 0);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    while ticks.tick().await < end {
        rounds += 1;
        let name = |kind: &str| format!("{kind} {rounds}");
        let at_once = |kind| Job::new(name(kind), Schedule::once_after(Duration::ZERO));

        let rate = Job::new(name("rate"), Schedule::every(ROUND));
        let rate = scheduler.add(rate, work).await?;
        let lease = locks.lock(name("held")).acquire().await?;
        drop(locks.lock(name("dropped")).acquire().await?);
        client.put(at_once("put").handler("work")).await?;
        notes.put(&name("note"), &rounds, Some(RETENTION)).await?;

        // The index keeps a subscriber for a day, so these names come round again.
        let topic = format!("topic {}", rounds % 100);
        let subscriber = Job::new(&topic, Schedule::on_demand());
        let subscriber = subscriber.event(Subscription::to(&topic));
        client.put(subscriber.handler("work")).await?;
        assert_eq!(client.emit(&topic, rounds).await?.runs().len(), 1);

        let task = scheduler.add(at_once("task").lane("one"), work).await?;
        let outcome = task.outcome().await?.map(|run| run.state());
        assert_eq!(outcome, Some(RunState::Succeeded));
        client.remove(&topic).await?;
        lease.release().await?;
        rate.cancel().await;
    }
    scheduler.shutdown().await?;
    Ok(rounds)
}
