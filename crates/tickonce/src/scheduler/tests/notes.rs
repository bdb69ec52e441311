//! Who did what and why, and what a retry repeats.

use serde_json::json;

use super::*;
use crate::{ErrorKind, FiredBy, JobLock, Locks, Note, Retry};

fn words(note: Option<&Note>) -> [&str; 2] {
    [note.unwrap().by().unwrap(), note.unwrap().reason().unwrap()]
}

#[tokio::test(start_paused = true)]
async fn a_pause_a_cancel_and_a_release_say_who_and_why_where_their_effect_is() {
    let rig = Rig::new();
    let job = on_request("job")
        .payload(100)
        .lock(JobLock::new("stock").ttl(secs(3.0)));
    let _node = rig.node("a", &[job]).await;
    let ada = rig.client().acting_as("ada").because("wrong data");
    ada.pause("job").await.unwrap();
    rig.client().acting_as("bob").pause("job").await.unwrap();
    assert_eq!(
        words(rig.status("job").await.pause_note()),
        ["ada", "wrong data"]
    );
    ada.resume("job").await.unwrap();
    assert_eq!(rig.status("job").await.pause_note(), None);
    assert_eq!(
        ada.because("x".repeat(501))
            .pause("job")
            .await
            .unwrap_err()
            .kind(),
        ErrorKind::Invalid
    );

    let [running, waiting] = [
        ada.trigger("job").await.unwrap(),
        ada.trigger("job").await.unwrap(),
    ];
    rig.until(2.0).await;
    for id in [waiting, running] {
        assert!(ada.cancel(id).await.unwrap());
        assert_eq!(
            words(ada.wait_for(id).await.unwrap().cancel_note()),
            ["ada", "wrong data"]
        );
    }

    let id = ada.trigger("job").await.unwrap();
    rig.until(15.0).await;
    let locks = Locks::new(rig.server.connect().0);
    assert!(
        ada.force_release(&locks, "stock", None)
            .await
            .unwrap()
            .is_some()
    );
    let release = ada
        .release_behind(&ada.wait_for(id).await.unwrap())
        .await
        .unwrap()
        .unwrap();
    assert_eq!(words(Some(release.note())), ["ada", "wrong data"]);
    assert_eq!(ada.releases().await.unwrap(), [release]);
}

#[tokio::test(start_paused = true)]
async fn a_firing_is_awaited_through_its_attempts_and_retried_with_its_own_payload_and_due_time() {
    let rig = Rig::new();
    let _node = rig
        .node(
            "a",
            &[on_request("job").payload("ALL").retry(Retry::attempts(3))],
        )
        .await;
    let ada = rig.client().acting_as("ada");
    let payload = json!({ "customer": "acme", "seconds": -1 });
    let first = ada.trigger_with("job", &payload).await.unwrap();
    let failed = ada.wait_for(first).await.unwrap();
    assert_eq!(
        (failed.state(), failed.attempt(), failed.payload()),
        (RunState::Failed, 3, Some(&payload))
    );
    assert_eq!(
        failed.fired_by(),
        FiredBy::Trigger {
            by: Some("ada".into())
        }
    );
    assert_eq!(ada.firing(failed.id()).await.unwrap().runs().len(), 3);

    let again = ada
        .wait_for(ada.retry(failed.id()).await.unwrap())
        .await
        .unwrap();
    assert_eq!(
        again.fired_by(),
        FiredBy::Retry {
            of: failed.id(),
            by: Some("ada".into())
        }
    );
    assert!(
        rig.seen()
            .iter()
            .all(|run| run.payload == payload && run.due == failed.due())
    );
}

#[tokio::test(start_paused = true)]
async fn a_whole_backfill_is_cancelled_and_nothing_else() {
    let rig = Rig::new();
    let job = Job::new("job", Schedule::cron("30 * * * *").unwrap()).payload(2);
    let (_node, client) = (rig.node("a", &[job]).await, rig.client());
    let hours_ago = |hours: f64| rig.start - secs(hours * 3600.0);
    let long = client
        .backfill("job", hours_ago(1300.0), hours_ago(100.0))
        .await
        .unwrap();
    let short = client
        .backfill("job", hours_ago(2.0), rig.start)
        .await
        .unwrap();
    let asked = client.trigger("job").await.unwrap();
    assert_eq!(
        client.cancel_backfill(asked).await.unwrap_err().kind(),
        ErrorKind::Invalid
    );
    rig.until(5.0).await;
    let done = client
        .runs(&RunFilter::new().state(RunState::Succeeded))
        .await
        .unwrap();
    let done = done.iter().filter(|run| long.contains(&run.id())).count();
    assert_eq!(
        client.cancel_backfill(long[700]).await.unwrap(),
        1200 - done
    );
    rig.until(60.0).await;
    assert_eq!(rig.seen().len(), done + 1 + short.len() + 1);
    assert_eq!(
        (
            rig.status("job").await.pending(),
            client.cancel_backfill(long[0]).await.unwrap()
        ),
        (0, 0)
    );
}
