//! `tickonce lock`: one command under one lock.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::process::{Command, ExitCode};
use std::time::Duration;

use tickonce::lock::{Layout, Lock};
use tickonce::{JobLock, Lease, Locks, parse_duration};
use tokio::time::timeout;

use crate::args::{Common, LayoutArg};
use crate::failure::Failure;
use crate::process::{Ending, Foreground, Supervisor};
use crate::{log, text};

/// The same under `serve`, where `TICKONCE_TOKEN` is the run's.
pub(crate) const LOCK_TOKEN: &str = "TICKONCE_LOCK_TOKEN";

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
    /// Wait this long for a busy lock [default: try once]
    #[arg(long, value_name = "DUR", value_parser = parse_duration)]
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
    #[command(flatten)]
    layout: LayoutArg,
    /// The program and its arguments; no shell reads them
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Args {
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
    let mut foreground = Foreground::listen()?;
    args.validate(args.layout.get())?;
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
        Ok(Err(error)) => Err(error.into()),
        Ok(Ok(None)) => {
            if io::stderr().is_terminal() {
                text::note(&format!("tickonce: lock {:?} is busy", args.name));
            }
            Ok(BUSY.into())
        }
        Err(signal) => Ok(foreground.exit_by(signal)),
    }
}

async fn hold(
    args: &Args,
    lease: Lease,
    supervisor: &Supervisor,
    mut foreground: Foreground,
) -> Result<ExitCode, Failure> {
    let (name, program) = (&args.name, &args.command[0]);
    let mut command = Command::new(program);
    command
        .args(&args.command[1..])
        .env("TICKONCE_TOKEN", lease.token().to_string())
        .env(LOCK_TOKEN, lease.token().to_string());
    let ending = foreground.run(supervisor, command, lease.held()).await;

    let lost = lease.is_lost();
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
            let or = args.at_most.map_or("", |_| " or reached --at-most");
            let cause = format!("lock {name:?} was lost{or}, so the command was ended");
            (LOST, cause)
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
