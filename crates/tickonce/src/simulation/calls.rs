//! Random calls of `Client` and `Scheduler::add`, from the nodes' own processes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Value, json};
use tickonce_testkit::history::{Rule, Time};
use tokio::time::{Instant, sleep};

use super::cast::{HANDLER, PARENTS, TOPICS, Trouble, family};
use super::nodes::{Node, pause};
use super::world::{self, World};
use super::{ms, one_in, pick, process, surprises, up_to, work};
use crate::{Client, ErrorKind, Job, JobHandle, Result, RunId, Schedule};

#[derive(Default)]
pub(super) struct Calls {
    /// Those that have not returned, with their process.
    pub(super) open: BTreeMap<u64, (usize, &'static str)>,
    made: u64,
    has_burst: bool,
    /// The run that each job has given for each idempotency key.
    answers: BTreeMap<(String, u32), RunId>,
    /// The runs that callers were told of.
    pub(super) promised: Vec<RunId>,
    pub(super) emits: Vec<Emit>,
    /// The jobs that a client may have paused or fired.
    pub(super) touched: Vec<String>,
    /// What nodes add, so that several add the same.
    pub(super) addable: Vec<Job>,
    pub(super) cancelled: BTreeSet<RunId>,
    /// The rest are by a job's first name. The keys that edits have changed.
    pub(super) edited: BTreeMap<String, BTreeSet<String>>,
    /// How many calls to resume it may yet take effect.
    pub(super) resuming: BTreeMap<String, usize>,
    /// Those whose troubles a client may have ended, by a retry or a dismissal.
    pub(super) mended: BTreeSet<String>,
}

/// An event that every subscriber is said to have got.
pub(super) struct Emit {
    pub(super) topic: &'static str,
    pub(super) began: Time,
    pub(super) ended: Time,
    pub(super) jobs: Vec<String>,
}

/// A call that must return, unless its process dies.
pub(super) struct Call(u64);

pub(super) fn begin(process: usize, what: &'static str) -> Call {
    world::with(|world| {
        world.calls.made += 1;
        world.calls.open.insert(world.calls.made, (process, what));
        Call(world.calls.made)
    })
}

impl Drop for Call {
    fn drop(&mut self) {
        world::if_any(|world| world.calls.open.remove(&self.0));
    }
}

pub(super) async fn calling(end: Instant) {
    let has = |trouble| world::with(|world| world.cast.has(trouble));
    let (calls, adds) = (has(Trouble::Calls), has(Trouble::Adding));
    // Few kinds in one trial, so that calls of a kind meet.
    let kinds: Vec<u32> = (0..pick(&[2, 4, 12]))
        .map(|_| fastrand::u32(..17))
        .collect();
    let longest = ms(pick(&[300, 1000, 3000]));
    while (calls || adds) && pause(if one_in(4) { ms(10) } else { longest }, end).await {
        let Some((id, node)) = world::with(some_caller) else {
            continue;
        };
        let call = begin(id, "a call");
        match adds && (!calls || one_in(4)) {
            true => process::spawn(id, add(node, call)),
            false => process::spawn(id, control(Client::new(node.store), pick(&kinds), call)),
        }
    }
}

pub(super) fn some_caller(world: &mut World) -> Option<(usize, Node)> {
    let working = (0..world.processes.len()).filter(|id| world.processes[*id].working);
    let id = fastrand::choice(working.collect::<Vec<_>>())?;
    Some((id, world.processes[id].node.clone()?))
}

pub(super) fn returned<T>(what: &'static str, subject: &str, result: Result<T>) -> Option<T> {
    world::with(|world| match &result {
        Ok(_) => world.event(what, format_args!("{subject}")),
        Err(error) => {
            world.event("call: failed", format_args!("{what} {subject}: {error}"));
            if error.kind() == ErrorKind::Incompatible {
                world.violate(Rule::Agreement, format!("{what}: {error}"));
            }
        }
    });
    result.ok()
}

fn promise(runs: impl IntoIterator<Item = RunId>) {
    world::with(|world| world.calls.promised.extend(runs));
}

fn some_job(world: &mut World) -> String {
    let names: Vec<_> = world.books.open.keys().collect();
    // Half of the calls go to one job, so that they meet.
    let name = fastrand::choice(names).filter(|_| one_in(2));
    let name = name.map_or(PARENTS[1].into(), |name| name.to_string());
    world.calls.touched.push(name.clone());
    name
}

async fn control(client: Client, kind: u32, call: Call) {
    let (name, id) = (&world::with(some_job), call.0);
    world::with(|world| world.note(format_args!("call {id} of kind {kind} begins")));
    match kind {
        0 => promise(returned(
            "call: trigger",
            name,
            client.trigger_with(name, id).await,
        )),
        1..=2 => emit(&client, id).await,
        3..=4 => {
            let varies = one_in(3);
            let edit = |job: Job| {
                let mut edits = job.payload_json().as_array().cloned().unwrap_or_default();
                edits.push(json!(id));
                Ok(world::with(|world| {
                    let mut new = job.clone().payload(Value::from(edits));
                    if world.cast.has(Trouble::Clash) && new.clone().shards(2).validate().is_ok() {
                        new = new.shards(2);
                    } else if varies {
                        new = world.cast.vary(new);
                    }
                    let keys = surprises::keys_that_differ(&job, &new);
                    (world.calls.edited.entry(family(name).into()).or_default()).extend(keys);
                    new
                }))
            };
            returned("call: edit", name, client.edit(name, edit).await);
        }
        5 if one_in(2) => drop(returned("call: reset", name, client.reset(name).await)),
        5 => {
            let key = pick(&["payload", "schedule", "retry", "lock"]);
            returned(
                "call: reset of a key",
                name,
                client.reset_keys(name, [key]).await,
            );
        }
        6 => {
            returned("call: pause", name, client.pause(name).await);
            sleep(up_to(ms(4000))).await;
            resume(&client, name).await;
        }
        7 => {
            let now = world::with(|world| world.server.now());
            let runs = client.backfill(name, now - up_to(ms(5000)), now).await;
            promise(returned("call: backfill", name, runs).into_iter().flatten());
        }
        8 => {
            let live = world::with(|world| {
                let live = world
                    .books
                    .lines
                    .iter()
                    .filter(|(_, line)| line.ended.is_none());
                fastrand::choice(live.map(|(id, _)| *id).collect::<Vec<_>>())
            });
            if let Some(run) = live {
                world::with(|world| world.calls.cancelled.insert(run));
                returned("call: cancel", &run.to_string(), client.cancel(run).await);
            }
        }
        9..=10 => {
            let mut job = world::with(|world| world.cast.job(pick(&["p0", "p1"])));
            if one_in(3) && job.terms.after.is_empty() {
                job = job
                    .reschedule(Schedule::once_after(ms(100)))
                    .payload(json!({"put": id}));
            }
            let name = &job.name().to_owned();
            returned("call: put", name, client.put(job).await);
            if one_in(2) {
                sleep(up_to(ms(3000))).await;
                returned("call: remove", name, client.remove(name).await);
            }
        }
        12 => strand_dependent(&client).await,
        15 => trigger_with_key(&client, name).await,
        // Once, so that the job can work it off in the time that there is.
        16 if !world::with(|world| std::mem::replace(&mut world.calls.has_burst, true)) => {
            burst(&client, name, id).await
        }
        16 => {}
        13 => retry(&client).await,
        14 => {
            world::with(|world| world.calls.mended.insert(family(name).into()));
            returned("call: dismiss", name, client.dismiss(name).await);
        }
        // A node cannot start while a parent is missing.
        _ if PARENTS.contains(&&**name) => {}
        // Under its two names it is judged as one job, which it would cease to be.
        _ if world::with(|world| world.cast.has(Trouble::Rename)) => {}
        _ => drop(returned("call: remove", name, client.remove(name).await)),
    }
}

pub(super) async fn resume(client: &Client, name: &str) {
    let count = |by| {
        world::with(|world| {
            let open = world.calls.resuming.entry(family(name).into()).or_default();
            *open = open.wrapping_add_signed(by);
        });
    };
    count(1);
    if returned("call: resume", name, client.resume(name).await).is_some() {
        count(-1);
    }
}

/// Few keys, so that calls from several processes have the same.
async fn trigger_with_key(client: &Client, name: &str) {
    let key = fastrand::u32(..3);
    let answer = client
        .with_idempotency_key(key.to_string())
        .trigger_with(name, [key])
        .await;
    let Some(run) = returned("call: trigger with a key", name, answer) else {
        return;
    };
    promise([run]);
    world::with(|world| {
        let first = *world.calls.answers.entry((name.into(), key)).or_insert(run);
        // A long step ahead expires the key.
        let has_expired = world.steps.iter().any(|(_, by)| by.as_hours() >= 12);
        // A fault can leave the history as the only proof, and a short retention takes that away.
        let is_forgotten = || {
            let faults = [
                Trouble::Link,
                Trouble::Outage,
                Trouble::Crash,
                Trouble::Freeze,
            ];
            faults.into_iter().any(|fault| world.cast.has(fault))
                && super::link::at_once(world.client.run(first)).is_none()
        };
        if first != run && !has_expired && !is_forgotten() {
            world.violate(
                Rule::Once,
                format!("key {key} fired {name} as {first} and as {run}"),
            );
        }
    });
}

/// More triggers than a record holds.
async fn burst(client: &Client, name: &str, id: u64) {
    for number in 0..40 {
        let answer = client.trigger_with(name, (id, number)).await;
        let Some(run) = returned("call: trigger", name, answer) else {
            return;
        };
        promise([run]);
        if world::with(|world| world.settling) {
            return;
        }
    }
}

/// Repeats the firing of a trigger or an event that has ended.
async fn retry(client: &Client) {
    let ended = world::with(|world| {
        let lines = world.books.lines.iter();
        let ended = lines.filter(|(_, line)| line.ended.is_some() && line.entry.payload.is_some());
        let (id, line) = fastrand::choice(ended.collect::<Vec<_>>())?;
        let name = world.books.all[line.book].spec().job.name();
        world.calls.mended.insert(family(name).into());
        world.calls.touched.push(name.into());
        Some(*id)
    });
    if let Some(id) = ended {
        promise(returned(
            "call: retry",
            &id.to_string(),
            client.retry(id).await,
        ));
    }
}

async fn strand_dependent(client: &Client) {
    let job = |name| Job::new(name, Schedule::on_demand()).handler(HANDLER);
    returned("call: put", "parent", client.put(job("parent")).await);
    returned(
        "call: put",
        "child",
        client.put(job("child").after(["parent"])).await,
    );
    returned(
        "call: forced removal",
        "parent",
        client.force_remove("parent").await,
    );
}

async fn emit(client: &Client, id: u64) {
    let (topic, began) = (pick(&TOPICS), world::with(|world| world.now()));
    let Some(emitted) = returned("call: emit", topic, client.emit(topic, id).await) else {
        return;
    };
    promise(emitted.runs().iter().map(|(_, run)| *run));
    if emitted.errors().is_empty() {
        let jobs = emitted.runs().iter().map(|(job, _)| job.clone()).collect();
        world::with(|world| {
            let ended = world.now();
            world.calls.emits.push(Emit {
                topic,
                began,
                ended,
                jobs,
            });
        });
    }
}

fn addable(world: &mut World) -> Job {
    if world.calls.addable.is_empty() || one_in(4) {
        let job = world.cast.job(pick(&["a0", "a1"]));
        let soon = Schedule::once_after(ms(pick(&[0, 500])));
        let is_one_shot = one_in(2) && job.terms.after.is_empty();
        world.calls.addable.push(if is_one_shot {
            job.reschedule(soon)
        } else {
            job
        });
    }
    pick(&world.calls.addable)
}

/// Adds a job, takes it away, and perhaps adds it again in the same instant.
async fn add(node: Node, _call: Call) {
    let job = world::with(addable);
    let mut handles: Vec<JobHandle> = Vec::new();
    for _ in 0..pick(&[1, 1, 2, 3]) {
        let added = node.scheduler.add(job.clone(), work::handler).await;
        let Some(handle) = returned("call: add", job.name(), added) else {
            break;
        };
        let stays = up_to(pick(&[Duration::ZERO, ms(1000), ms(5000)]));
        if !stays.is_zero() {
            tokio::time::timeout(stays, handle.outcome()).await.ok();
        }
        match one_in(2) {
            true => handle.cancel().await,
            false => handle.interrupt().await,
        }
        returned("call: withdraw", job.name(), Ok(()));
        handles.push(handle);
    }
    for handle in handles {
        returned("call: outcome", job.name(), handle.outcome().await);
    }
}
