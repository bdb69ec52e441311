//! Tasks with keys, limits and rates, and a job that shares a limit with them. They have a judge of their own.
//!
//! Every addition and trigger has a number in its payload, by which its runs are known.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tickonce_testkit::history::{Hold, Rule, Time};
use tokio::time::{Instant, sleep, timeout};

use super::calls::{self, returned};
use super::cast::{ATTEMPTS, Trouble};
use super::link::at_once;
use super::nodes::pause;
use super::work::{self, Alive};
use super::world::{self, World, micros};
use super::{ms, one_in, pick, process, up_to};
use crate::job::{Change, Entry, Event, step, task};
use crate::store::{Kind, Write, codec};
use crate::{
    Added, Client, Job, JobError, Limit, RateLimit, Retry, RunContext, RunId, RunState, Schedule,
    SchedulerBuilder, Task, TaskFilter, TaskState,
};

const PLAIN: &str = "plain";
const LIMITED: &str = "limited";
const PACED: &str = "paced";
/// It calls `LIMITED`, within the same limit.
const JOB: &str = "of tenants";
const STARTS: usize = 3;
const PER: Duration = Duration::from_millis(900);

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Work {
    number: usize,
    tenant: u32,
}

#[derive(Default)]
pub(super) struct Tasks {
    /// By number.
    asked: Vec<Asked>,
    /// When each call that may have taken a key's task away returned, if it has.
    withdrawals: Vec<(String, Option<Time>)>,
    starts: Vec<Start>,
    runs: BTreeMap<RunId, Entry>,
    /// One for each run under a limit, and for each run of a key.
    pub(super) holds: Vec<usize>,
}

struct Asked {
    key: Option<String>,
    began: Time,
    outcome: Option<Added>,
    commits: u32,
}

struct Start {
    work: Work,
    attempt: u32,
    handler: String,
    at: Time,
    is_put_back: bool,
}

fn width(world: &World) -> usize {
    1 + world.cast.seats % 2
}

fn paces_each_tenant(world: &World) -> bool {
    world.cast.shuffles
}

pub(super) fn is_ours(name: &str) -> bool {
    task::is_task(name) || name == JOB
}

fn policy(name: &str) -> Job {
    let retry = Retry::attempts(ATTEMPTS).backoff(ms(100)).lost(true);
    Job::new(name, Schedule::on_demand())
        .retry(retry)
        .grace(ms(100))
}

fn limited(world: &World) -> Job {
    policy(LIMITED).limit(Limit::runs(width(world) as u32).by("/tenant"))
}

pub(super) fn job(world: &World) -> Option<Job> {
    (world.cast.has(Trouble::Tasks)).then(|| limited(world).for_handler(JOB, Schedule::on_demand()))
}

pub(super) fn add_handlers(world: &World, builder: SchedulerBuilder) -> SchedulerBuilder {
    let add = |builder: SchedulerBuilder, policy: Job| {
        builder.handler(policy.name(), handler).task_policy(policy)
    };
    policies(world).into_iter().fold(
        job(world)
            .into_iter()
            .fold(builder, SchedulerBuilder::declare),
        add,
    )
}

pub(super) fn policies(world: &World) -> Vec<Job> {
    let rate = RateLimit::starts(STARTS as u32).per(PER);
    let paced = policy(PACED).rate_limit(if paces_each_tenant(world) {
        rate.by("/tenant")
    } else {
        rate
    });
    match world.cast.has(Trouble::Tasks) {
        true => vec![policy(PLAIN).hand_over(true), limited(world), paced],
        false => Vec::new(),
    }
}

pub(super) async fn calling(end: Instant) {
    let longest = ms(pick(&[200, 600, 1500]));
    while world::with(|world| world.cast.has(Trouble::Tasks)) && pause(longest, end).await {
        if let Some((id, node)) = world::with(calls::some_caller) {
            let call = calls::begin(id, "a call about tasks");
            process::spawn(id, async move {
                let _call = call;
                ask(Client::new(node.store)).await;
            });
        }
    }
}

fn new_work(key: Option<String>) -> Work {
    world::with(|world| {
        let began = world.now();
        world.tasks.asked.push(Asked {
            key,
            began,
            outcome: None,
            commits: 0,
        });
        Work {
            number: world.tasks.asked.len() - 1,
            tenant: fastrand::u32(..2),
        }
    })
}

fn answered(work: Work, outcome: Added) {
    world::with(|world| world.tasks.asked[work.number].outcome = Some(outcome));
}

/// Makes a call that may take the task with this key away.
async fn withdrawing<T>(key: &str, call: impl Future<Output = Option<T>>) -> Option<T> {
    let place = world::with(|world| {
        world.tasks.withdrawals.push((key.into(), None));
        world.tasks.withdrawals.len() - 1
    });
    let answer = call.await?;
    world::with(|world| world.tasks.withdrawals[place].1 = Some(world.now()));
    Some(answer)
}

async fn ask(client: Client) {
    let (handler, key) = (pick(&[PLAIN, LIMITED, PACED]), pick(&["a", "b"]));
    let name = format!("{handler}/{key}");
    let task = |work| Task::new(handler, work).delay(up_to(pick(&[ms(0), ms(0), ms(1500)])));
    match fastrand::u32(..10) {
        0..3 => {
            let all = Vec::from_iter((0..pick(&[1, 2, 5])).map(|_| new_work(None)));
            let added = returned(
                "call: add tasks",
                handler,
                client.add_tasks(all.iter().copied().map(task)).await,
            );
            (all.iter().zip(added.into_iter().flatten()))
                .for_each(|(work, added)| answered(*work, added.outcome()));
        }
        3..7 => {
            let (work, replaces) = (new_work(Some(name.clone())), one_in(2));
            let add = async {
                returned(
                    "call: add a task with a key",
                    &name,
                    client.add_task(task(work).key(key).replace(replaces)).await,
                )
            };
            let added = if replaces {
                withdrawing(&name, add).await
            } else {
                add.await
            };
            added
                .into_iter()
                .for_each(|added| answered(work, added.outcome()));
        }
        7 if one_in(2) => drop(returned(
            "call: retry tasks",
            handler,
            client.retry_tasks(handler).await,
        )),
        7 => drop(
            withdrawing(&name, async {
                returned(
                    "call: cancel a task",
                    &name,
                    client.discard_task(handler, key).await,
                )
            })
            .await,
        ),
        _ => {
            for _ in 0..pick(&[1, 4]) {
                let work = new_work(None);
                if returned("call: trigger", JOB, client.trigger_with(JOB, work).await).is_some() {
                    answered(work, Added::New);
                }
            }
        }
    }
}

/// Marks a start as put back when its handler ends or is dropped, if it is being handed over then.
struct Leaving(RunContext, usize);

impl Drop for Leaving {
    fn drop(&mut self) {
        if self.0.is_handed_over() {
            world::if_any(|world| world.tasks.starts[self.1].is_put_back = true);
        }
    }
}

fn begin(world: &mut World, cx: &RunContext, work: Work) -> (usize, Vec<Alive>) {
    let handler = cx
        .definition()
        .handler_name()
        .unwrap_or_default()
        .to_owned();
    world.event(
        "task: began",
        format_args!("{} as {cx:?}, attempt {}", work.number, cx.attempt()),
    );
    let is_same =
        |start: &&Start| start.work.number == work.number && start.attempt == cx.attempt();
    if world
        .tasks
        .starts
        .iter()
        .rfind(is_same)
        .is_some_and(|start| !start.is_put_back)
    {
        world.violate(
            Rule::Once,
            format!(
                "attempt {} at work {} began twice",
                cx.attempt(),
                work.number
            ),
        );
    }
    if world.tasks.asked[work.number].commits > 0 {
        world.violate(
            Rule::Once,
            format!("work {} began after it had been committed", work.number),
        );
    }
    work::check_checkpoint(world, cx);
    let locks = [
        (handler == LIMITED).then(|| format!("tenant {}", work.tenant)),
        cx.task().map(|key| format!("key {handler}/{key}")),
    ];
    let mut alive = Vec::new();
    for lock in locks.into_iter().flatten() {
        world.tasks.holds.push(world.seen.holds.len());
        let hold = work::hold(world, &lock, 0, 0);
        alive.push(Alive::begin(world, None, Some(hold)));
    }
    let at = world.now();
    world.tasks.starts.push(Start {
        work,
        attempt: cx.attempt(),
        handler,
        at,
        is_put_back: false,
    });
    (world.tasks.starts.len() - 1, alive)
}

/// What `RunContext::commit` does, with a count in the place of the application's writes.
fn commit(world: &mut World, cx: &RunContext, work: Work) -> bool {
    let store = world.client.store.clone();
    let (now, stored) = at_once(store.load_jobs(std::slice::from_ref(&cx.spec().terms().name)));
    let record = stored
        .first()
        .map(|stored| (stored.version, codec::record(stored, None).unwrap()));
    let Some((version, record)) = record.filter(|(_, record)| record.claimed(cx.claim()).is_some())
    else {
        return false;
    };
    let mut change = Change::to(record.clone());
    step(
        &mut change,
        &Event::Commit {
            token: cx.claim(),
            result: None,
        },
        now,
    );
    let (write, _) = store.write((Some(version), Some(&record)), &change.seal(), now);
    assert_eq!(at_once(store.jobs().commit(Kind::Job, &[write])), [true]);
    world.tasks.asked[work.number].commits += 1;
    world.event("task: committed", format_args!("{}", work.number));
    true
}

pub(super) async fn handler(cx: RunContext) -> Result<(), JobError> {
    let work: Work = cx.payload()?;
    let ((place, alive), settling) = world::with(|world| (begin(world, &cx, work), world.settling));
    let _leaving = Leaving(cx.clone(), place);
    if settling {
        return Ok(());
    }
    if one_in(4) {
        timeout(ms(300), work::save_checkpoint(&cx)).await.ok();
    }
    let is_committed = one_in(4) && world::with(|world| commit(world, &cx, work));
    sleep(up_to(pick(&[ms(0), ms(300), ms(2500)]))).await;
    alive.iter().for_each(Alive::acts);
    match fastrand::u32(..12) {
        0 => Err(JobError::permanent("for good")),
        1..3 => Err(JobError::new("for now")),
        3 => {
            world::with(|world| world.tasks.starts[place].is_put_back = !is_committed);
            Err(JobError::postpone(up_to(ms(500))))
        }
        _ => Ok(()),
    }
}

pub(super) fn on_write(world: &mut World, write: &Write) {
    let state = write.body.as_ref().map(|body| &*body.state);
    world.note(format_args!("stored {:?}: {state:?}", write.name));
    for row in &write.history {
        world
            .tasks
            .runs
            .insert(row.id, codec::decode(&row.body).unwrap());
    }
}

/// Work that has yet to end.
pub(super) fn unfinished(world: &mut World) -> Option<String> {
    let open = world
        .tasks
        .runs
        .iter()
        .find(|(_, run)| !run.state().is_final());
    let tasks = at_once(world.client.tasks(&TaskFilter::new().limit(1000)));
    let waiting = tasks.iter().find(|task| task.state() != TaskState::Failed);
    (open.map(|(id, run)| format!("run {id} is {}", run.state())))
        .or(waiting.map(|task| format!("{task:?} is not done")))
}

fn number_of(run: &Entry) -> Option<usize> {
    Some(Work::deserialize(&run.payload.as_ref()?[0]).ok()?.number)
}

/// Once all has settled. `holds` are those of `Tasks::holds`.
pub(super) fn judge(world: &mut World, holds: &[Hold]) {
    let mut found = judge_work(world);
    // A step ahead expires locks early.
    let keeps_time = world.steps.iter().all(|(_, by)| by.is_negative());
    for hold in holds {
        let most = if hold.lock.starts_with("key") {
            1
        } else {
            width(world)
        };
        let beside = holds.iter().filter(|other| {
            other.lock == hold.lock && (other.start..other.end).contains(&hold.start)
        });
        if beside.count() > most && (keeps_time || hold.lock.starts_with("key")) {
            found.push((
                Rule::Overlap,
                format!("more than {most} ran for {} at {}", hold.lock, hold.start),
            ));
        }
    }
    let paced = Vec::from_iter(
        world
            .tasks
            .starts
            .iter()
            .filter(|start| start.handler == PACED && keeps_time),
    );
    for first in &paced {
        let is_within = |start: &&&Start| {
            (first.at..first.at + micros(PER)).contains(&start.at)
                && (!paces_each_tenant(world) || start.work.tenant == first.work.tenant)
        };
        if paced.iter().filter(is_within).count() > STARTS {
            found.push((
                Rule::Lane,
                format!("more than {STARTS} began in {PER:?} from {}", first.at),
            ));
        }
    }
    let counts = (
        paced.len(),
        world
            .tasks
            .asked
            .iter()
            .filter(|asked| asked.outcome == Some(Added::Kept))
            .count(),
    );
    world.count_many("task: under a rate", counts.0 as u64);
    world.count_many("task: kept", counts.1 as u64);
    found
        .into_iter()
        .for_each(|(rule, message)| world.violate(rule, message));
}

/// Each piece of work that was accepted is done, was withdrawn, or has left a trouble.
fn judge_work(world: &World) -> Vec<(Rule, String)> {
    let (tasks, mut found) = (&world.tasks, Vec::new());
    let failed = at_once(world.client.tasks(&TaskFilter::new().limit(1000)));
    let troubles = at_once(world.client.task_troubles());
    let undone = Vec::from_iter(
        at_once(world.client.job(JOB))
            .into_iter()
            .flat_map(|job| job.troubles()),
    );
    let mut runs_by_number = vec![Vec::new(); tasks.asked.len()];
    for run in tasks.runs.values() {
        if let Some(number) = number_of(run) {
            runs_by_number[number].push(run);
        }
    }
    for (number, asked) in tasks.asked.iter().enumerate() {
        let runs = || runs_by_number[number].iter();
        let has_succeeded = runs().any(|run| run.state() == RunState::Succeeded);
        let is_told = |task: &crate::TaskStatus| {
            task.payload()["number"] == number
                && troubles.iter().any(|one| one.handler() == task.handler())
        };
        let is_undone = |run: &crate::Run| runs().any(|ours| ours.sequence == run.entry.sequence);
        let is_told = failed.iter().any(is_told)
            || undone
                .iter()
                .flat_map(|trouble| trouble.undone())
                .any(is_undone);
        let withdrawals = tasks.withdrawals.iter().filter(|(key, end)| {
            Some(key) == asked.key.as_ref() && end.is_none_or(|end| end >= asked.began)
        });
        let own = usize::from(asked.outcome == Some(Added::Replaced));
        // A task that has failed gives way to the next with its key.
        let has_heir = runs().next().is_some()
            && asked.key.is_some()
            && tasks
                .asked
                .iter()
                .filter(|other| other.key == asked.key)
                .count()
                > 1;
        let is_chosen = withdrawals.count() > own || has_heir;
        found.extend(match asked.outcome {
            _ if asked.commits > 0 && !has_succeeded => Some((
                Rule::Agreement,
                format!("work {number} was committed, and is no success"),
            )),
            Some(Added::Kept) if runs().next().is_some() => Some((
                Rule::Surprise,
                format!("work {number} gave way, and yet has a run"),
            )),
            Some(Added::New | Added::Replaced) if !(has_succeeded || is_told || is_chosen) => {
                Some((
                    Rule::Untold,
                    format!("work {number} was not done, and nobody is told"),
                ))
            }
            _ => None,
        });
    }
    found
}
