//! Requests that wait in the history.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;

use super::*;
use crate::limits::{BACKLOG_RUNS, PAYLOAD_BYTES};

fn event(payload: impl Into<serde_json::Value>) -> Request {
    Request {
        fired_by: None,
        id: 7,
        payload: Some(Arc::new([payload.into()])),
        parents: None,
        asked: Asked::Event,
    }
}

/// A record, with a history that has the latest form of each run.
struct Queue {
    record: Record,
    rows: BTreeMap<i64, Entry>,
    /// The payloads that have run.
    ran: Vec<serde_json::Value>,
}

impl Queue {
    fn of(events: u64) -> Self {
        let mut queue = Self {
            record: Record::new(Spec::new(on_demand()), at(0)),
            rows: BTreeMap::new(),
            ran: Vec::new(),
        };
        (0..events).for_each(|n| queue.on(10, Event::Request(event(n))));
        queue
    }

    fn on(&mut self, second: u64, event: Event) {
        let mut change = Change::to(self.record.clone());
        step(&mut change, &event, at(second));
        let Sealed {
            record, history, ..
        } = change.seal();
        self.record = Record::clone(&record);
        self.rows.extend(
            history
                .iter()
                .map(|(run, _)| (run.sequence, Entry::clone(run))),
        );
    }

    fn reading(&self) -> Option<Event> {
        let wanted = self.record.wanted_from_backlog()?;
        let rows = self.rows.range(wanted.after + 1..).take(wanted.limit);
        let rows = rows
            .map(|(sequence, run)| (*sequence, Some(run.clone())))
            .collect();
        Some(Event::Admit(
            Admission {
                wanted,
                rows,
                clear_until: None,
            }
            .into(),
        ))
    }

    /// Runs up to `most`, and admits all that is wanted meanwhile.
    fn work(&mut self, second: u64, most: usize) {
        for _ in 0..most {
            while let Some(reading) = self.reading() {
                self.on(second, reading);
            }
            self.on(second, Event::Due(claimant(1)));
            let Some(run) = self.record.running().next().cloned() else {
                return;
            };
            self.ran.push(run.payload.as_ref().unwrap()[0].clone());
            self.on(second, finish(&run, Outcome::SUCCEEDED, second));
        }
    }

    fn count(&self, state: RunState) -> usize {
        self.rows
            .values()
            .filter(|run| run.state() == state)
            .count()
    }

    fn last_run(&self) -> Arc<Run> {
        self.record.run(self.rows.values().last().unwrap()).into()
    }
}

fn numbers(numbers: impl IntoIterator<Item = u64>) -> Vec<serde_json::Value> {
    numbers.into_iter().map(Into::into).collect()
}

#[test]
fn events_run_in_order_through_a_step_back_of_the_clock() {
    let mut queue = Queue::of(150);
    queue.work(20, 50);
    (150..200).for_each(|n| queue.on(1, Event::Request(event(n))));
    queue.work(2, 500);
    assert_eq!(queue.ran, numbers(0..200));
    assert_eq!((queue.count(Succeeded), queue.record.wake()), (200, None));
}

#[test]
fn a_record_is_no_larger_at_the_limit_and_past_it_a_request_is_refused() {
    let size = |queue: &Queue| {
        serde_json::to_string(queue.record.stored_state())
            .unwrap()
            .len()
    };
    let (mut queue, live) = (Queue::of(100), 32);
    let small = size(&queue);
    let backfill = Request {
        payload: None,
        asked: Asked::Backfill(vec![at(1); 100]),
        ..event(0)
    };
    while backfill.obstacle(&queue.record, at(10)).is_none() {
        queue.on(10, Event::Request(backfill.clone()));
    }
    while event(0).obstacle(&queue.record, at(10)).is_none() {
        queue.on(10, Event::Request(event(0)));
    }
    assert_eq!(queue.count(Pending) as u64, BACKLOG_RUNS + live);
    assert!(size(&queue) < small + 20, "{small} {}", size(&queue));
}

#[test]
fn large_payloads_wait_until_the_record_has_room_for_them() {
    let mut queue = Queue::of(0);
    let payloads = Vec::from_iter((0..10).map(|n| json!(n.to_string().repeat(PAYLOAD_BYTES - 2))));
    (payloads.iter()).for_each(|payload| queue.on(1, Event::Request(event(payload.clone()))));
    assert_eq!((queue.record.live().len(), queue.record.backlog()), (4, 6));
    queue.work(2, 20);
    assert_eq!(queue.ran, payloads);
}

#[test]
fn a_run_that_is_cancelled_after_a_node_has_read_it_does_not_run() {
    let mut queue = Queue::of(33);
    let last = queue.last_run();
    queue.work(20, 16);
    let stale = queue.reading().unwrap();
    queue.on(20, Event::CancelInBacklog(last));
    queue.on(20, stale);
    queue.work(20, 99);
    assert_eq!((&queue.ran, queue.count(Cancelled)), (&numbers(0..32), 1));
    assert_eq!(queue.count(Skipped), 0);
}

#[test]
fn a_reading_that_is_applied_twice_admits_its_runs_once() {
    let mut queue = Queue::of(40);
    queue.work(20, 16);
    let reading = queue.reading().unwrap();
    queue.on(20, reading.clone());
    queue.on(20, reading);
    queue.work(20, 99);
    assert_eq!(queue.ran, numbers(0..40));
}

#[test]
fn a_removed_job_stays_until_its_backlog_is_cancelled_and_its_successor_runs_none_of_that() {
    let mut queue = Queue::of(300);
    queue.on(20, Event::Remove);
    assert!(!queue.record.is_deleted());
    let mut removed = Queue {
        rows: queue.rows.clone(),
        record: queue.record.clone(),
        ran: Vec::new(),
    };
    removed.work(20, 1);
    assert!(removed.record.is_deleted() && removed.count(Cancelled) == 300);

    queue.on(21, Event::Put(on_demand().into()));
    queue.on(21, Event::Request(event(999)));
    queue.work(22, 999);
    assert_eq!((&queue.ran, queue.count(Cancelled)), (&numbers([999]), 300));
}

#[test]
fn a_trigger_during_a_pause_goes_past_the_backlog() {
    let mut queue = Queue::of(50);
    queue.on(11, Event::Pause(true));
    let asked = Asked::Trigger;
    queue.on(
        12,
        Event::Request(Request {
            asked,
            ..event(999)
        }),
    );
    queue.work(13, 99);
    assert_eq!(queue.ran, numbers([999]));
}

#[test]
fn rows_that_have_gone_from_the_history_are_a_trouble() {
    let mut queue = Queue::of(40);
    (0..3).for_each(|_| drop(queue.rows.pop_last()));
    queue.work(20, 17);
    let gone = queue.last_run();
    assert_eq!(
        (gone.why(), gone.firings()),
        (Some(Reason::GoneFromBacklog), 3)
    );
    assert!(queue.record.is_troubled());
}

#[test]
fn after_lost_writes_nothing_runs_again_and_what_was_added_since_is_kept() {
    let mut queue = Queue::of(100);
    let (snapshot, rows) = (queue.record.clone(), queue.rows.clone());
    queue.work(20, 60);
    let remembered = Arc::new(queue.record.clone());
    (queue.record, queue.rows) = (snapshot, rows);
    queue.on(30, Event::Request(event(100)));
    queue.on(31, Event::Restore(remembered));
    queue.work(32, 999);
    assert_eq!((&queue.ran, queue.count(Pending)), (&numbers(0..101), 0));
}
