//! Random calls of `Client` and `Scheduler::add`, from the nodes' own processes.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use tickonce_testkit::history::{Rule, Time};
use tokio::time::{Instant, sleep};

use super::cast::{PARENTS, TOPICS, Trouble};
use super::nodes::{Node, pause};
use super::world::{self, World};
use super::{ms, one_in, pick, process, up_to, work};
use crate::{Client, ErrorKind, Job, JobHandle, Result, RunId, Schedule};

#[derive(Default)]
pub(super) struct Calls {
    /// Those that have not returned, with their process.
    pub(super) open: BTreeMap<u64, (usize, &'static str)>,
    made: u64,
    /// The runs that callers were told of.
    pub(super) promised: Vec<RunId>,
    pub(super) emits: Vec<Emit>,
    /// The jobs that a client may have paused or fired.
    pub(super) touched: Vec<String>,
    /// What nodes add, so that several add the same.
    addable: Vec<Job>,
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
        .map(|_| fastrand::u32(..12))
        .collect();
    let longest = ms(pick(&[300, 1000, 3000]));
    while (calls || adds) && pause(if one_in(4) { ms(10) } else { longest }, end).await {
        let caller = world::with(|world| {
            let working = (0..world.processes.len()).filter(|id| world.processes[*id].working);
            let id = fastrand::choice(working.collect::<Vec<_>>())?;
            Some((id, world.processes[id].node.clone()?))
        });
        let Some((id, node)) = caller else { continue };
        let call = begin(id, "a call");
        match adds && (!calls || one_in(4)) {
            true => process::spawn(id, add(node, call)),
            false => process::spawn(id, control(Client::new(node.store), pick(&kinds), call)),
        }
    }
}

fn returned<T>(what: &'static str, subject: &str, result: Result<T>) -> Option<T> {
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
                let job = job.payload(Value::from(edits));
                Ok(if varies {
                    world::with(|world| world.cast.vary(job))
                } else {
                    job
                })
            };
            returned("call: edit", name, client.edit(name, edit).await);
        }
        5 => drop(returned("call: reset", name, client.reset(name).await)),
        6 => {
            returned("call: pause", name, client.pause(name).await);
            sleep(up_to(ms(4000))).await;
            returned("call: resume", name, client.resume(name).await);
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
                returned("call: cancel", &run.to_string(), client.cancel(run).await);
            }
        }
        9..=10 => {
            let job = world::with(|world| world.cast.job(pick(&["p0", "p1"])));
            let name = &job.name().to_owned();
            returned("call: put", name, client.put(job).await);
            if one_in(2) {
                sleep(up_to(ms(3000))).await;
                returned("call: remove", name, client.remove(name).await);
            }
        }
        // A node cannot start while a parent is missing.
        _ if PARENTS.contains(&&**name) => {}
        _ => drop(returned("call: remove", name, client.remove(name).await)),
    }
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
