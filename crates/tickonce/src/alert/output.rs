//! Sending what runs wrote, as cron does: each node its own runs', one notice for each.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use jiff::Timestamp;
use tokio::sync::mpsc;

use super::notice::EVENTS;
use super::set::{Context, Stage, backoff};
use super::{Event, Kind, Notice, Status, wording};
use crate::{Run, RunFeed};

/// With this many waiting, the channel is not keeping up, and they go as one digest.
const BEHIND: usize = 20;

pub(super) async fn relay(cx: &Context, feed: Option<RunFeed>) {
    let Some(feed) = feed else { return };
    let ((queue, waiting), left_out) = (mpsc::channel(EVENTS), AtomicUsize::new(0));
    tokio::join!(
        collect(cx, feed, queue, &left_out),
        send(cx, waiting, &left_out)
    );
}

async fn collect(
    cx: &Context,
    mut feed: RunFeed,
    queue: mpsc::Sender<Event>,
    left_out: &AtomicUsize,
) {
    let (alert, mut missed) = (&cx.alert.name, 0);
    loop {
        let run = tokio::select! {
            biased;
            () = cx.reaches(|stage| stage == Stage::Withdrawn) => None,
            run = feed.next() => run,
        };
        let Some(run) = run else { return };
        if feed.missed() > std::mem::replace(&mut missed, feed.missed()) {
            tracing::warn!("alert {alert:?} is behind, and has passed over some runs' output");
        }
        if !run.state().is_final() || run.started().is_none() || !cx.alert.covers(run.job()) {
            continue;
        }
        match cx.node.client.output_in_brief(run.id()).await {
            Ok(Some(output)) if !output.is_empty() => {
                if queue.try_send(event(run, &output)).is_err() {
                    left_out.fetch_add(1, Relaxed);
                }
            }
            Ok(_) => {}
            Err(error) => {
                tracing::warn!(
                    "alert {alert:?} cannot read the output of {}: {error}",
                    run.id()
                );
            }
        }
    }
}

fn event(run: Run, output: &[u8]) -> Event {
    let event = Event::new(
        Kind::Output,
        Status::Passed,
        run.started().unwrap_or(run.due()),
    );
    Event {
        job: run.task().is_none().then(|| run.job().into()),
        handler: run.task().map(|_| run.job().into()),
        ended: run.finished(),
        cause: run.reason().map(String::from),
        output: Some(wording::plain(&String::from_utf8_lossy(output))),
        run: Some(run),
        ..event
    }
}

async fn send(cx: &Context, mut waiting: mpsc::Receiver<Event>, left_out: &AtomicUsize) {
    while let Some(first) = waiting.recv().await {
        let mut notice = Notice::new(&cx.alert, &cx.node.name, Timestamp::now());
        notice.push(first);
        for attempt in 1.. {
            let has_waited = cx.wait_for_turn(&notice).await;
            let is_last = cx.stage() != Stage::Running;
            // A robot may have no room for another before the alert has stopped.
            let is_scarce = has_waited || (is_last && cx.alert.channel.robot().is_some());
            if attempt > 1 || is_scarce || waiting.len() >= BEHIND {
                while let Ok(event) = waiting.try_recv() {
                    notice.push(event);
                }
            }
            *(notice.tally.entry((Status::Passed, Kind::Output))).or_default() +=
                left_out.swap(0, Relaxed);
            notice.time = Timestamp::now();
            let sent = cx.send_in_turn(&notice).await;
            cx.record(&sent).await;
            if sent.arrived {
                break;
            } else if is_last {
                return;
            }
            cx.pause(backoff(attempt)).await;
        }
    }
}
