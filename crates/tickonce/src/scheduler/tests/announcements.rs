//! A change reaches a node with no poll, and a false announcement does no harm.

use super::*;
use crate::store::{Announcement, Flags, Head};

fn announcing() -> Rig {
    let mut rig = Rig::new();
    rig.server.allow_announcements();
    rig
}

#[tokio::test(start_paused = true)]
async fn a_trigger_a_new_task_and_a_cancel_take_effect_between_two_polls() {
    let rig = announcing();
    let _nodes = rig.nodes::<4>(&[on_request("job").payload(100.0)]).await;
    rig.until(3.1).await;
    let run = rig.client().trigger("job").await.unwrap();
    rig.client().put(one_shot("task", 0.0)).await.unwrap();
    rig.until(3.2).await;
    rig.client().cancel(run).await.unwrap();
    rig.until(3.3).await;
    assert_eq!(rig.states("job").await, [RunState::Cancelled]);
    assert_eq!(rig.states("task").await, [RunState::Succeeded]);
    assert_eq!(rig.seen().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_shards_of_a_firing_start_together_on_every_node() {
    let rig = announcing();
    let _nodes = rig.nodes::<3>(&[on_request("job").every_node(true)]).await;
    rig.until(3.1).await;
    rig.client().trigger("job").await.unwrap();
    rig.until(3.2).await;
    assert_eq!(rig.states("job").await, [RunState::Succeeded; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_of_false_announcements_neither_stops_nor_repeats_a_firing() {
    let rig = announcing();
    let _nodes = rig.nodes::<2>(&[each_second("job")]).await;
    for version in 1..550 {
        let head = Head {
            version,
            wake: Some(rig.start),
            route: version % 3,
            flags: Flags::default(),
        };
        for name in ["job", "no such job"] {
            let channel = rig.server.announcements.as_ref().unwrap();
            channel.send(Announcement::Job(name.into(), head)).unwrap();
        }
        rig.until(version as f64 / 100.0).await;
    }
    assert_eq!(rig.dues("job"), [1, 2, 3, 4, 5]);
    rig.assert_promises("job", 5).await;
}
