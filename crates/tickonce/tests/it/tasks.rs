//! Typed handlers, on a memory store.

use serde::{Deserialize, Serialize};
use tickonce::{ErrorKind, Limit, RunState, Task, TaskFilter};

use super::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    shop: String,
    items: u32,
}

fn order(shop: &str, items: u32) -> Order {
    Order {
        shop: shop.into(),
        items,
    }
}

#[tickonce::task(limit(runs = 1, by = "/shop"), retry(attempts = 2, backoff = "1s"))]
async fn pack(cx: RunContext, order: Order, price: u32) -> Result<u32, JobError> {
    for item in cx.checkpoint()?.unwrap_or(0)..order.items {
        sleep(secs(1.0)).await;
        cx.save_checkpoint(item + 1).await?;
        if item == 1 {
            return Err("the tape ran out".into());
        }
    }
    cx.client()
        .add_task(thank::task(&order.shop).delay(secs(86_400.0)))
        .await?;
    Ok(order.items * price)
}

#[tickonce::task(name = "thanks")]
async fn thank(shop: String) {
    assert!(!shop.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_handler_is_tested_with_no_scheduler() {
    let store = store();
    let cx = RunContext::for_test(store.clone());
    assert_eq!(pack(cx.clone(), order("a", 1), 5).await.unwrap(), 5);
    assert_eq!(cx.checkpoint::<u32>().unwrap(), Some(1));
    let added = Client::new(store).tasks(&TaskFilter::new()).await.unwrap();
    assert_eq!(
        (added.len(), added[0].handler(), added[0].payload()),
        (1, thank::NAME, &"a".into())
    );
    assert_eq!(added[0].due().as_second(), 86_401);
}

#[tokio::test(start_paused = true)]
async fn tasks_and_a_schedule_share_the_attributes_policy() {
    let (store, hour) = (store(), Schedule::at(Timestamp::from_second(2).unwrap()));
    let builder = Scheduler::builder(store.clone())
        .register::<pack>(5)
        .register::<thank>(());
    let (_node, client) = (builder.start().await.unwrap(), Client::new(store.clone()));
    client
        .add_task(pack::task(&order("a", 5)).key("1"))
        .await
        .unwrap();
    client
        .add_task(Task::new("pack", "no order").key("2"))
        .await
        .unwrap();
    client
        .put(pack::job("weekly", hour, &order("a", 1)).unwrap())
        .await
        .unwrap();
    sleep(secs(2.0 * 86_400.0)).await;

    let of = async |key| {
        client
            .runs(&RunFilter::new().task("pack", key))
            .await
            .unwrap()
    };
    let (second, weekly) = (
        of("1").await.remove(0),
        runs(&store, "weekly").await.remove(0),
    );
    assert_eq!((second.attempt(), second.result()), (2, Some(&25.into())));
    assert_eq!(
        second
            .finished()
            .unwrap()
            .duration_since(second.started().unwrap())
            .as_secs(),
        3
    );
    assert!(weekly.state() == RunState::Succeeded && weekly.finished() <= second.started());
    assert!(
        matches!(&of("2").await[..], [run] if run.reason() == Some("the payload does not fit: invalid type: string, expected struct Order (read as it::tasks::Order)"))
    );
    let thanks = client
        .runs(
            &RunFilter::new()
                .tasks()
                .job("thanks")
                .state(RunState::Succeeded),
        )
        .await
        .unwrap();
    assert_eq!(thanks.len(), 2);
}

#[tokio::test]
async fn a_policy_that_fits_no_handler_of_tasks_fails_the_start() {
    let policy = |name| Job::new(name, Schedule::on_demand());
    for (policy, cause) in [
        (policy("wrok"), r#"no handler for tasks "wrok""#),
        (every("work", 1.0), "`every` is not for tasks"),
        (policy("work").limit(Limit::runs(0)), "runs"),
    ] {
        let builder = Scheduler::builder(store())
            .handler("work", work)
            .task_policy(policy);
        let error = builder.start().await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Invalid && error.to_string().contains(cause),
            "{error}"
        );
    }
}

#[tokio::test]
async fn two_fns_cannot_be_one_handler() {
    #[tickonce::task(name = "remind")]
    async fn by_id(_user: u64) {}
    #[tickonce::task(name = "remind")]
    async fn by_name(_user: String) {}

    let builder = Scheduler::builder(Store::memory()).register::<by_id>(());
    let error = builder.register::<by_name>(()).start().await.unwrap_err();
    assert!(error.to_string().contains("registered twice"), "{error}");
}
