//! `tickonce lock`: one command under one lock.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use tickonce::lock::{Layout, Lock};
use tickonce::{Error, ErrorKind, JobLock, Lease, Locks, parse_duration};
use tickonce_file::work::command::LOCK_TOKEN;
use tickonce_handlers::process::{Ending, Foreground, Supervisor};
use tokio::time::timeout;

use crate::common::{Common, DEFAULT_STORE, LayoutArg};
use crate::failure::Failure;
use crate::{log, stderr, text};

const BUSY: u8 = 75;
const LOST: u8 = 76;
const CANNOT_START: u8 = 126;
const NOT_FOUND: u8 = 127;

/// How long tidying up may hold up an exit. What it would remove expires anyway.
const TIDY_PATIENCE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(after_help = "\
Exit status: the command's, or 128+N if signal N ended it; 75 if the lock is busy, 76 if it was \
lost, 126 or 127 if the command cannot start, 1 if the store cannot be reached, 2 for bad input.")]
pub(crate) struct Args {
    /// The lock's name
    name: String,
    /// How long the lock outlives a holder that has died; it is renewed meanwhile [default: 30s]
    #[arg(long, value_name = "DUR", value_parser = parse_duration)]
    ttl: Option<Duration>,
    /// Wait this long for a busy lock, or forever [default: try once]
    #[arg(long, value_name = "DUR", value_parser = wait)]
    wait: Option<Duration>,
    /// Keep the lock taken for this long, even if the command ends sooner
    #[arg(long, value_name = "DUR", value_parser = parse_duration)]
    at_least: Option<Duration>,
    /// End the command in time for the lock to be free after this long
    #[arg(long, value_name = "DUR", value_parser = parse_duration)]
    at_most: Option<Duration>,
    /// How many may hold the lock at once
    #[arg(long, value_name = "N", default_value = "1")]
    limit: u32,
    /// Say nothing of a busy lock, as in a crontab
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    layout: LayoutArg,
    /// The program and its arguments; no shell reads them
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

fn wait(text: &str) -> tickonce::Result<Duration> {
    match text.trim().eq_ignore_ascii_case("forever") {
        true => Ok(Duration::MAX),
        false => parse_duration(text),
    }
}

impl Args {
    /// With `--at-least` it is what all servers but one expect, and cron would mail it.
    fn tells_of_busy(&self) -> bool {
        !self.quiet && (self.at_least.is_none() || io::stderr().is_terminal())
    }

    /// Has the library judge the options before a store is opened, and perhaps created.
    fn validate(&self, layout: Layout) -> tickonce::Result<()> {
        let mut lock = JobLock::new(&self.name).layout(layout).limit(self.limit);
        if let Some(ttl) = self.ttl {
            lock = lock.ttl(ttl);
        }
        if let Some(at_most) = self.at_most {
            lock = lock.at_most(at_most);
        }
        lock.at_least(self.at_least.unwrap_or_default()).validate()
    }

    fn lock(&self, locks: &Locks) -> Lock {
        let mut lock = locks.lock(&self.name).limit(self.limit);
        if let Some(ttl) = self.ttl {
            lock = lock.ttl(ttl);
        }
        if let Some(at_most) = self.at_most {
            lock = lock.at_most(at_most);
        }
        lock.at_least(self.at_least.unwrap_or_default())
            .wait(self.wait.unwrap_or_default())
    }
}

pub(crate) async fn run(common: &Common, args: Args) -> Result<ExitCode, Failure> {
    let mut foreground = Foreground::listen(text::note, stderr::flush)?;
    args.validate(args.layout.get())?;
    common.refuse_api()?;
    if common.locks_have_default_store() {
        return Err(no_store());
    }
    // Cron mails whatever is printed.
    log::start(if io::stderr().is_terminal() {
        log::STORE_WARNINGS
    } else {
        "off"
    });

    let locks = tokio::select! {
        store = common.create_lock_store() => Locks::new(store?).layout(args.layout.get()),
        signal = foreground.signalled() => return Ok(foreground.exit_by(signal)),
    };
    let supervisor = Supervisor::start()?;
    let lock = args.lock(&locks);
    let taken = tokio::select! {
        biased;
        signal = foreground.signalled() => Err(signal),
        taken = lock.try_acquire() => Ok(taken),
    };
    if !matches!(taken, Ok(Ok(_))) {
        // An acquire that failed or was dropped may have taken the lock all the same.
        let _ = timeout(TIDY_PATIENCE, locks.flush()).await;
    }
    match taken {
        Ok(Ok(Some(lease))) => hold(&args, lease, &supervisor, foreground).await,
        Ok(Err(error)) => Err(explain(error, &locks, args.layout.get()).await.into()),
        Ok(Ok(None)) => {
            if args.tells_of_busy() {
                text::note(&format!("tickonce: lock {:?} is busy", args.name));
            }
            Ok(BUSY.into())
        }
        Err(signal) => Ok(foreground.exit_by(signal)),
    }
}

/// A missing `shedlock_time` is refused before the store is asked. A listing
/// fails for it too, and adds what Java's rows suggest.
async fn explain(error: Error, locks: &Locks, layout: Layout) -> Error {
    if layout == Layout::ShedLock
        && error.kind() == ErrorKind::Invalid
        && let Ok(Err(fuller)) = timeout(TIDY_PATIENCE, locks.list("")).await
        && fuller.kind() != ErrorKind::Unavailable
    {
        return fuller;
    }
    error
}

/// Neither cron nor a node passes `TICKONCE_STORE` on, and a lock in the wrong store always succeeds.
fn no_store() -> Failure {
    match std::env::var_os("TICKONCE_JOB") {
        Some(_) => Failure::bad_input(
            "a node does not give its store to commands; use the job's `lock` key, or give --store",
        ),
        None => Failure::bad_input(format_args!(
            "a lock needs the store that all its takers share; give --store or TICKONCE_STORE (for this folder alone, {DEFAULT_STORE})"
        )),
    }
}

async fn hold(
    args: &Args,
    lease: Lease,
    supervisor: &Supervisor,
    mut foreground: Foreground,
) -> Result<ExitCode, Failure> {
    let (name, program) = (&args.name, &args.command[0]);
    let token = lease.token().to_string();
    let env = [("TICKONCE_TOKEN", &*token), (LOCK_TOKEN, &*token)];
    let ending = (foreground.run(supervisor, &args.command, &env, lease.held())).await;

    let (lost, reached_at_most) = (lease.is_lost(), lease.held().reached_at_most());
    if lost {
        // The store is probably out of reach, and the lock about to expire.
        let _ = timeout(TIDY_PATIENCE, lease.release()).await;
    } else if let Err(error) = lease.release().await {
        text::note(&format!(
            "warning: lock {name:?} is left to expire: {error}"
        ));
    }

    let (status, cause) = match ending? {
        Ok(Ending::Exited(status)) => return Ok(foreground.exit_as(status)),
        Ok(Ending::OutOfLease | Ending::Stopped(_)) => {
            let what = match reached_at_most {
                true => "reached --at-most",
                false => "was lost",
            };
            (
                LOST,
                format!("lock {name:?} {what}, so the command was ended"),
            )
        }
        Err(_) if lost => (
            LOST,
            format!("lock {name:?} was lost before the command started"),
        ),
        Err(error) => {
            let status = match error.kind() {
                io::ErrorKind::NotFound => NOT_FOUND,
                _ => CANNOT_START,
            };
            (status, format!("cannot start {program:?}: {error}"))
        }
    };
    text::note(&format!("error: {cause}"));
    Ok(status.into())
}
