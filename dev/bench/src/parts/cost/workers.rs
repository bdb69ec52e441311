//! How late jobs are beside idle workers, and how soon a task starts in a worker.

use std::io::{BufRead, BufReader};
use std::process::{ChildStdin, Command};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tickonce::{Client, Job, RunContext, Schedule, Scheduler, Store, Task};

use super::SAME;
use super::serve::{Serve, idle_job};
use crate::options::Options;
use crate::process::Process;
use crate::report::ratios::Ratio;
use crate::report::table;
use crate::stats::quantile;
use crate::{Result, clock, servers};

const IDLE_WORKERS: usize = 200;
const FIRINGS: u64 = 30;
const TASKS: usize = 100;
/// No multiple of it is near that of a poll or a heartbeat.
const BETWEEN_TASKS: Duration = Duration::from_millis(53);
const PATIENCE: Duration = Duration::from_secs(300);

/// Each delay in milliseconds, with what it is of.
#[derive(Clone, Default)]
struct Delays(Arc<Mutex<Vec<(String, f64)>>>);

impl Delays {
    fn note(&self, kind: &str, millis: f64) {
        self.0.lock().unwrap().push((kind.into(), millis));
    }

    /// The median and the greatest of those so far, which it forgets.
    fn take(&self, kind: &str) -> [f64; 2] {
        let mut all = self.0.lock().unwrap();
        let mut millis = Vec::from_iter(all.extract_if(.., |one| one.0 == kind).map(|one| one.1));
        [0.5, 1.0].map(|share| quantile(&mut millis, share))
    }
}

fn seconds() -> f64 {
    clock::now() as f64 / 1e6
}

/// That many idle workers in one process, or with 0 the one that is measured. Returns once they have started.
fn python(url: &str, token: &str, idle: usize, delays: &Delays) -> Result<(Process, ChildStdin)> {
    let mut command = Command::new("python3");
    command
        .args(["-B", "dev/bench/python/worker.py", &idle.to_string()])
        .env("PYTHONPATH", "clients/python/src");
    let (mut process, input, output) = Process::start(
        command
            .env("TICKONCE_API_URL", url)
            .env("TICKONCE_API_TOKEN", token),
    )?;
    let (noted, began) = (delays.clone(), Instant::now());
    std::thread::spawn(move || {
        for line in BufReader::new(output).lines().map_while(|line| line.ok()) {
            if let Some((kind, Ok(millis))) = line
                .split_once(' ')
                .map(|(kind, millis)| (kind, millis.parse()))
            {
                noted.note(&format!("python {kind}"), millis);
            }
        }
    });
    while delays.take("python ready")[0].is_infinite() {
        if process.has_ended()? || began.elapsed() > PATIENCE {
            return Err("the workers have not started".into());
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok((process, input))
}

async fn rust_node(store: Store, delays: &Delays) -> Result<Scheduler> {
    let (of_cron, of_tasks) = (delays.clone(), delays.clone());
    let cron = move |cx: RunContext| {
        of_cron.note(
            "rust cron",
            (clock::now() - cx.due().as_microsecond()) as f64 / 1e3,
        );
        async { Ok(()) }
    };
    let task = move |cx: RunContext| {
        std::future::ready(
            cx.payload()
                .map(|added: f64| of_tasks.note("rust task", (seconds() - added) * 1e3)),
        )
    };
    // Half a second apart from the worker's, so that neither waits for the other.
    let halves = Job::new("rust_cron", Schedule::every(Duration::from_secs(1)))
        .start("2020-01-01T00:00:00.5Z".parse()?);
    Ok(Scheduler::builder(store)
        .job(halves, cron)
        .handler("rust_task", task)
        .start()
        .await?)
}

pub fn run(options: &Options) -> Result<Vec<Ratio>> {
    let (server, runtime, delays) = (
        servers::postgres(&[]),
        tokio::runtime::Runtime::new()?,
        Delays::default(),
    );
    let serve = Serve::listening(options, &server.url(), &idle_job(0, None), "127.0.0.1:0")?;
    let add_token = [
        "tokens",
        "add",
        "bench",
        "--role",
        "worker",
        "--store",
        &server.url(),
    ];
    let token = String::from_utf8(
        Command::new(&options.binary)
            .args(add_token)
            .output()?
            .stdout,
    )?;
    let _node = runtime
        .block_on(async { rust_node(Store::connect(server.url()).await?, &delays).await })?;
    let _worker = python(&serve.url()?, token.trim(), 0, &delays)?;
    let client = Client::new(runtime.block_on(Store::connect(server.url()))?);

    for handler in ["rust_task", "python_task"].repeat(TASKS) {
        runtime.block_on(client.add_task(Task::new(handler, seconds())))?;
        std::thread::sleep(BETWEEN_TASKS);
    }
    let tasks = ["rust task", "python task"].map(|kind| delays.take(kind));
    let lateness = || {
        std::thread::sleep(Duration::from_secs(5));
        let (kinds, before) = (["rust cron", "python cron"], serve.process.cpu_time()?);
        kinds.iter().for_each(|kind| _ = delays.take(kind));
        std::thread::sleep(Duration::from_secs(FIRINGS));
        let cores = (serve.process.cpu_time()? - before).as_secs_f64() / FIRINGS as f64;
        Result::Ok((kinds.map(|kind| delays.take(kind)), cores))
    };
    let (alone, _) = lateness()?;
    let _idle = python(&serve.url()?, token.trim(), IDLE_WORKERS, &delays)?;
    let (beside, cores) = lateness()?;

    table::head(&[
        "Delay",
        "Rust node: median",
        "Greatest",
        "Python worker: median",
        "Greatest",
    ]);
    let crowded = format!("Cron, beside {IDLE_WORKERS} idle workers");
    for (name, delays) in [
        ("A task, from its addition", tasks),
        ("Cron", alone),
        (&crowded, beside),
    ] {
        table::row(&Vec::from_iter(
            [name.into()]
                .into_iter()
                .chain(delays.concat().into_iter().map(table::millis)),
        ));
    }
    println!(
        "\nThe node that serves them takes {:.0}% of a core and {:.0} MiB.",
        cores * 100.0,
        serve.process.resident_mib()?
    );
    super::judge(&[
        ("task_in_worker_vs_node", tasks[1][0] / tasks[0][0], 2.0),
        (
            "node_beside_workers_vs_none",
            beside[0][0] / alone[0][0],
            SAME,
        ),
        (
            "worker_beside_workers_vs_none",
            beside[1][0] / alone[1][0],
            SAME,
        ),
    ]);
    Ok(Vec::new())
}
