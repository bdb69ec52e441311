//! The traits that the public types have without saying so, and could lose unseen.

use std::fmt::Debug;

use tickonce::lock::{Held, Lock, LockStatus};
use tickonce::*;

fn shared<T: Debug + Send + Sync + Unpin + 'static>() {}
fn cloned<T: Clone + Debug + Send + Sync + Unpin + 'static>() {}
fn sent(_: impl Send) {}

macro_rules! each {
    ($check:ident: $($type:ty),*) => { $($check::<$type>();)* };
}

/// The check is that this compiles.
const _: fn() = || {
    each!(shared: Emitted, Lease, Next, RunFeed, SchedulerBuilder);
    each!(cloned: Calendar, Job, JobLock, Lane, Retry, Schedule, Subscription, Error, JobError);
    each!(cloned: Client, Documents, JobHandle, RunContext, Scheduler, Store, StoreBuilder);
    each!(cloned: Held, Lock, LockStatus, Locks, JobFilter, RunFilter, Document<u8>);
    each!(cloned: Census, JobStatus, LaneStatus, NodeStatus, Run, Trouble);
    #[cfg(feature = "alerts")]
    each!(cloned: alert::Alert, alert::AlertStatus, alert::Event, alert::Notice);
};

/// These can be awaited in a spawned task.
const _: fn(Client, Job, Lock, Documents, Scheduler) = |client, job, lock, documents, node| {
    sent(Store::connect("memory:"));
    sent(Scheduler::builder(Store::memory()).start());
    sent(node.add(job.clone(), async |_| Ok(())));
    sent(node.redeclare([job.clone()]));
    sent(node.shutdown());
    sent(client.put(job.clone()));
    sent(client.put_if(&job, job.clone()));
    sent(client.edit("job", Ok));
    sent(client.remove("job"));
    sent(client.emit("topic", 1));
    sent(client.trigger_with("job", 1));
    sent(client.runs(&RunFilter::new()));
    sent(lock.run(async |_| ()));
    sent(documents.update("key", None, |old: Option<u8>| old));
};

#[test]
fn a_run_id_is_its_text_in_json() {
    let text = "065e1f0a9c3b40-1f9c07d2a4e6b358";
    let id: RunId = serde_json::from_value(text.into()).unwrap();
    assert_eq!(id, text.parse().unwrap());
    assert_eq!(serde_json::json!(id), text);
    assert!(serde_json::from_value::<RunId>("report".into()).is_err());
}
