//! Whole clusters of real nodes under random faults, on one paused runtime.
//!
//! A seed decides everything: the jobs, the faults, the calls and the order in
//! which tasks run. Faults rage for a while and stop; the cluster must then
//! settle, and its history must pass the testkit's checker. Each write is
//! judged too: `duty` asks whether work that was not done was chosen or told, and
//! `surprises` whether an action did only what it says. `watch` reads the overview.
//!
//! Not simulated: blocking handlers' threads (a task that cannot be aborted
//! stands in for one), stores that hold locks only, a node whose loop alone stands
//! still, and the second copy of a job's creation that arrives after the job has been deleted.

mod books;
mod calls;
mod cast;
mod duty;
mod link;
mod links;
mod nodes;
mod process;
mod settling;
mod surprises;
mod tasks;
mod tests;
mod verdict;
mod watch;
mod work;
mod worker;
mod worker_link;
mod world;

pub(crate) use process::adopt;

use std::time::Duration;

use tickonce_testkit::history::Violation;

use crate::host::Moment;
use cast::Trouble;
use tickonce_core::safeguard::{Safeguard, WITHOUT};
use world::{Tally, World};

#[derive(Clone, Copy, Default)]
struct Trial {
    seed: u64,
    traced: bool,
    without: Option<Safeguard>,
    /// The troubles that it has, in the place of random ones.
    only: Option<&'static [Trouble]>,
}

struct Report {
    violations: Vec<Violation>,
    tally: Tally,
    trace: String,
}

impl Trial {
    fn run(self) -> Report {
        fastrand::seed(self.seed);
        WITHOUT.set(self.without);
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        let report = runtime.block_on(async {
            World::begin(self);
            tokio::spawn(watch::keep_watching());
            nodes::storm().await;
            let settled = settling::settle().await;
            world::with(|world| Report {
                violations: verdict::judge(world, &settled),
                tally: std::mem::take(&mut world.tally),
                trace: world.trace.take().unwrap_or_default(),
            })
        });
        // In this order, since what the tasks hold reports to the world as it is dropped.
        world::with(|world| world.handles()).clear();
        drop(runtime);
        World::end();
        WITHOUT.set(None);
        report
    }
}

/// When a lease that was granted until `end` ends for its holder.
pub(crate) fn local_deadline(end: Moment) -> Moment {
    match Safeguard::LocalDeadline.is_on() {
        true => end,
        false => end + Duration::from_secs(3600),
    }
}

fn one_in(times: u32) -> bool {
    fastrand::u32(..times) == 0
}

fn pick<T: Clone>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())].clone()
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn up_to(longest: Duration) -> Duration {
    ms(fastrand::u64(..=longest.as_millis() as u64))
}
