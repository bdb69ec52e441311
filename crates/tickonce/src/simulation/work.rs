//! The code that nodes run: handlers and plain users of locks. Each writes down what it saw.

use std::collections::BTreeMap;
use std::time::Duration;

use tickonce_testkit::history::{Attempt, Hold, Observed, Rule, Time, Wait};
use tokio::time::{sleep, timeout};

use super::cast::{LOCKS, LONGEST_AT_LEAST, Trouble};
use super::world::{self, World};
use super::{adopt, calls, ms, one_in, pick, tasks, up_to};
use crate::lock::{Held, Lock};
use crate::{JobError, Locks, Next, RunContext, RunId, Store};

/// It outlasts the other faults by more than a trouble's patience.
const HANG: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Seen {
    tempers: BTreeMap<String, Temper>,
    pub(super) runs: Vec<(RunId, Observed)>,
    pub(super) holds: Vec<Hold>,
    /// With the process that waited.
    pub(super) waits: Vec<(usize, Wait)>,
    /// When a lock was freed by force.
    pub(super) forced: Vec<Time>,
    /// What has not ended: its process, its run and its hold.
    open: BTreeMap<u64, (usize, Option<usize>, Option<usize>)>,
    opened: u64,
    has_hung: bool,
    /// The last that was acknowledged, for each shard of each firing.
    checkpoints: BTreeMap<(String, i64), u64>,
}

/// How a job's handler behaves.
#[derive(Clone, Copy)]
pub(super) struct Temper {
    pub(super) longest: Duration,
    fails_one_in: u32,
    listens: bool,
    /// Like a handler that blocks a thread, it cannot be aborted.
    pub(super) stubborn: bool,
}

impl World {
    pub(super) fn temper(&mut self, job: &str) -> Temper {
        let lease = self.cast.lease;
        let random = || Temper {
            longest: pick(&[ms(0), ms(20), ms(300), ms(1500), lease * 2]),
            fails_one_in: pick(&[2, 5, 100]),
            listens: one_in(2),
            stubborn: one_in(12),
        };
        *self.seen.tempers.entry(job.into()).or_insert_with(random)
    }

    fn begins_to_hang(&mut self) -> bool {
        let hangs = self.cast.has(Trouble::Hang)
            && !self.seen.has_hung
            && self.now() > 2_000_000
            && one_in(2);
        self.seen.has_hung |= hangs;
        hangs
    }

    fn was_alive(&mut self, key: u64, at: Time) {
        let Seen {
            open, runs, holds, ..
        } = &mut self.seen;
        let Some((_, run, hold)) = open.get(&key) else {
            return;
        };
        let run = run.map(|run| &mut runs[run].1.end);
        for end in run.into_iter().chain(hold.map(|hold| &mut holds[hold].end)) {
            *end = at.max(*end);
        }
    }

    /// Work that is dropped as its process thaws has done nothing since it froze.
    fn close(&mut self, key: u64) {
        if let Some(&(process, ..)) = self.seen.open.get(&key) {
            self.was_alive(key, self.last_awake(process));
            self.seen.open.remove(&key);
        }
    }

    /// Ends the work of the processes that have died.
    pub(super) fn close_all(&mut self) {
        while let Some((&key, _)) = self.seen.open.first_key_value() {
            self.close(key);
        }
    }
}

/// Work counts as going on for as long as this exists and its process runs.
pub(super) struct Alive {
    key: u64,
    run: Option<usize>,
    hold: Option<usize>,
}

impl Alive {
    pub(super) fn begin(
        world: &mut World,
        run: Option<(RunId, Observed)>,
        hold: Option<Hold>,
    ) -> Self {
        let (me, seen) = (world.me(), &mut world.seen);
        seen.opened += 1;
        let alive = Self {
            key: seen.opened,
            run: run.is_some().then_some(seen.runs.len()),
            hold: hold.is_some().then_some(seen.holds.len()),
        };
        seen.open.insert(alive.key, (me, alive.run, alive.hold));
        seen.runs.extend(run);
        seen.holds.extend(hold);
        alive
    }

    fn holding(lock: &str, held: &Held, asked: Time) -> Self {
        world::with(|world| {
            world.event("lock: held", format_args!("{lock} {}", held.token()));
            let hold = hold(world, lock, held.token(), asked);
            Self::begin(world, None, Some(hold))
        })
    }

    pub(super) fn acts(&self) {
        world::with(|world| world.was_alive(self.key, world.now()));
    }

    fn excuse(&self) {
        world::with(|world| {
            let Seen { runs, holds, .. } = &mut world.seen;
            self.run.inspect(|run| runs[*run].1.excused = true);
            self.hold.inspect(|hold| holds[*hold].excused = true);
        });
    }
}

impl Drop for Alive {
    fn drop(&mut self) {
        world::if_any(|world| {
            world.close(self.key);
            world.note(format_args!("work {} is over", self.key));
        });
    }
}

pub(super) fn hold(world: &World, lock: &str, token: u64, asked: Time) -> Hold {
    Hold {
        lock: lock.into(),
        holder: world.processes[world.me()].name.clone(),
        token,
        asked,
        start: world.now(),
        end: world.now(),
        excused: false,
    }
}

pub(super) async fn middleware(cx: RunContext, next: Next) -> Result<(), JobError> {
    match !tasks::is_ours(cx.spec().job.name())
        && world::with(|world| world.temper(cx.job()).stubborn)
    {
        true => tokio::spawn(adopt(next.run(cx))).await?,
        false => next.run(cx).await,
    }
}

fn observe(world: &mut World, cx: &RunContext) -> Alive {
    let key = cx.idempotency_key();
    let request = key.splitn(4, '-').nth(3);
    let run = Observed {
        run: cx.run_id().to_string(),
        attempt: Attempt {
            job: cx.job().into(),
            request: request.map(|hex| u64::from_str_radix(hex, 16).unwrap()),
            due: world.time_of(cx.due()),
            shard: cx.shard(),
            number: cx.attempt(),
        },
        node: world.processes[world.me()].name.clone(),
        // The stored job's holds, though this node may declare another.
        lane: (world.books.lines.get(&cx.run_id()))
            .and_then(|line| line.claim.as_ref()?.1.terms().lane.clone()),
        token: cx.token(),
        start: world.now(),
        end: world.now(),
        excused: cx.held().is_none(),
        ..Observed::default()
    };
    let lock = cx.declared_lock().zip(cx.lock_token());
    let hold = lock.map(|(lock, token)| hold(world, lock, token, 0));
    world.event(
        "run: began",
        format_args!("work {} is {run}", world.seen.opened + 1),
    );
    Alive::begin(world, Some((cx.run_id(), run)), hold)
}

/// Marks a run as put back when its handler ends or is dropped, if it is being handed over then.
struct Leaving(RunContext, Option<usize>);

impl Leaving {
    fn put_back(&self, how: &'static str) {
        world::if_any(|world| {
            world.count(how);
            self.1
                .inspect(|run| world.seen.runs[*run].1.put_back = true);
        });
    }
}

impl Drop for Leaving {
    fn drop(&mut self) {
        if self.0.is_handed_over() {
            self.put_back("run: handed over");
        }
    }
}

/// A job that is removed and added again can repeat an idempotency key.
fn shard_of(cx: &RunContext) -> (String, i64) {
    (cx.idempotency_key(), cx.entry().firing())
}

/// Saves the run's token. No start of the firing may then get an earlier one.
pub(super) async fn save_checkpoint(cx: &RunContext) {
    if cx.save_checkpoint(cx.claim()).await.is_ok() {
        world::with(|world| world.seen.checkpoints.insert(shard_of(cx), cx.claim()));
    }
}

pub(super) fn check_checkpoint(world: &mut World, cx: &RunContext) {
    let saved = world.seen.checkpoints.get(&shard_of(cx)).copied();
    let given: Option<u64> = cx.checkpoint().unwrap();
    if given < saved || given >= Some(cx.claim()) {
        let message = format!("{cx:?} got the checkpoint {given:?}, and {saved:?} was saved");
        world.violate(Rule::Agreement, message);
    } else if saved.is_some() {
        world.count("run: from a checkpoint");
    }
}

pub(super) async fn handler(cx: RunContext) -> Result<(), JobError> {
    let (alive, temper, settling) =
        world::with(|world| (observe(world, &cx), world.temper(cx.job()), world.settling));
    world::with(|world| check_checkpoint(world, &cx));
    let leaving = Leaving(cx.clone(), alive.run);
    if !settling && !temper.stubborn && one_in(4) {
        timeout(temper.longest, save_checkpoint(&cx)).await.ok();
    }
    let length = if settling {
        Duration::ZERO
    } else if !temper.stubborn && world::with(World::begins_to_hang) {
        HANG
    } else {
        up_to(temper.longest)
    };
    if one_in(10) {
        cx.write("working\n");
    }
    if temper.stubborn {
        let lost = async {
            let Some(lease) = cx.held() else { return };
            lease.lost().await;
            alive.excuse();
        };
        let until = tokio::time::Instant::now() + length;
        timeout(length, lost).await.ok();
        tokio::time::sleep_until(until).await;
    } else if !temper.listens {
        sleep(length).await;
    } else if timeout(length, cx.cancelled()).await.is_ok() {
        alive.acts();
        world::with(|world| world.count("run: told to stop"));
        // Sometimes for longer than it may.
        sleep(up_to(cx.grace() * 2)).await;
    }
    alive.acts();
    let fails = !settling && one_in(temper.fails_one_in);
    world::with(|world| {
        alive
            .run
            .map(|run| world.seen.runs[run].1.succeeded = Some(!fails))
    });
    match fastrand::u32(..40) {
        _ if !fails => Ok(()),
        // Unlike `panic!`, this prints nothing.
        0 if !temper.stubborn => std::panic::resume_unwind(Box::new("on purpose")),
        30.. => {
            leaving.put_back("run: postponed");
            Err(JobError::postpone(up_to(ms(1000))))
        }
        1..8 => Err(JobError::permanent("for good")),
        _ => Err(std::io::Error::other("for now").into()),
    }
}

pub(super) async fn use_locks(store: Store) {
    let (locks, lease) = (Locks::new(store), world::with(|world| world.cast.lease));
    let _call = calls::begin(world::with(|world| world.me()), "using locks");
    while !world::with(|world| world.settling) {
        let (name, limit) = pick(&[LOCKS[0], LOCKS[0], LOCKS[1]]);
        let lock = locks.lock(name).limit(limit).ttl(lease / pick(&[1, 2, 4]));
        let lock = match fastrand::u32(..8) {
            0 => lock.at_least(up_to(LONGEST_AT_LEAST)),
            1 => lock.at_most(ms(500) + up_to(lease)),
            2 => lock.renew(false),
            _ => lock,
        };
        let lock = lock.wait(pick(&[ms(0), ms(0), ms(500), lease * 3]));
        let length = up_to(pick(&[ms(50), ms(500), lease]));
        match fastrand::u32(..100) {
            0 => drop(locks.force_release(name).await),
            1..15 => {
                if timeout(up_to(ms(100)), hold_lease(name, &lock, length))
                    .await
                    .is_err()
                {
                    world::with(|world| world.count("lock: user cancelled"));
                }
            }
            15..50 => run_under(name, &lock, length).await,
            _ => hold_lease(name, &lock, length).await,
        }
        sleep(ms(1) + up_to(ms(2000))).await;
    }
}

fn waited(lock: &str, start: Time) {
    world::with(|world| {
        let me = world.me();
        let wait = Wait {
            lock: lock.into(),
            waiter: world.processes[me].name.clone(),
            start,
            end: world.now(),
        };
        world.seen.waits.push((me, wait));
    });
}

async fn run_under(name: &str, lock: &Lock, length: Duration) {
    let asked = world::with(|world| world.now());
    let work = async |held: Held| {
        waited(name, asked);
        let alive = Alive::holding(name, &held, asked);
        sleep(length).await;
        alive.acts();
    };
    match lock.try_run(work).await {
        Ok(Some(())) => {}
        Ok(None) => waited(name, asked),
        Err(_) => world::with(|world| world.count("lock: failed")),
    }
}

/// Goes on for as long as the lease allows, to the last moment.
async fn hold_lease(name: &str, lock: &Lock, length: Duration) {
    let asked = world::with(|world| world.now());
    let taken = lock.try_acquire().await;
    waited(name, asked);
    let lease = match taken {
        Ok(Some(lease)) => lease,
        Ok(None) => return world::with(|world| world.count("lock: busy")),
        Err(_) => return world::with(|world| world.count("lock: failed")),
    };
    let alive = Alive::holding(name, lease.held(), asked);
    if timeout(length, lease.lost()).await.is_ok() {
        world::with(|world| world.count("lock: lost"));
        let left = lease.held().expires_in();
        if !left.is_zero() {
            alive.acts();
            sleep(left).await;
        }
    }
    drop(alive);
    if one_in(2) {
        lease.release().await.ok();
    }
}
