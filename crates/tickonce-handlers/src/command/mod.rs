//! The `command` handler: runs a job's program and keeps its output.

mod parents;
mod report;

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::Value;
use tickonce::{JobError, RunContext};
use tickonce_file::printable;
use tickonce_file::work::command::{LOCK_TOKEN, Program, Spec as Work, VARIABLES};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::Sender;

use crate::process::shortage::{self, on_thread};
use crate::process::{Account, Capture, Ending, Invocation, Launch, Process, Supervisor};
use crate::{crontab, variables};
use report::Report;

const DEFAULT_SHELL: &str = "/bin/sh";
/// What cronie gives its commands. It finds all that the shorter one of Debian's cron does.
const CLEAN_PATH: &str = "/usr/bin:/bin:/usr/sbin:/sbin";
/// More than the guard's deadline can be ahead of the lease's.
const GUARD_LEAD: Duration = Duration::from_millis(100);
/// For processes or descriptors. After that the run fails, so that someone is told.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

pub(crate) async fn run(supervisor: Supervisor, cx: RunContext) -> Result<(), JobError> {
    // Asking is also what earns this handler its grace.
    if cx.is_cancelled() {
        return Err(JobError::new("stopped before the command started"));
    }
    // Never `payload()`: whoever may trigger the job or emit an event would choose the command.
    let mut work: Work = cx.job_payload()?;
    if let Program::Shell(script) = &mut work.command {
        crontab::reveal(cx.job(), script).map_err(JobError::permanent)?;
    }
    // The file's reader refuses this too, but a job from the store has not been through it.
    if let Some(name) = (work.pass_env.iter()).find(|name| variables::is_withheld(name)) {
        return Err(JobError::permanent(format_args!(
            "`pass_env`: {name} is one of the node's own secrets, which no command gets; give the command a variable of its own"
        )));
    }
    // With a password that is empty by mistake, a command may do the wrong thing and succeed.
    let from_crontab = || crontab::secrets_of(cx.job());
    let is_set = |name: &String| {
        std::env::var_os(name).is_some() || from_crontab().iter().any(|(given, _)| given == name)
    };
    if let Some(name) = work.pass_env.iter().find(|name| !is_set(name)) {
        return Err(JobError::new(format_args!(
            "`pass_env`: {name} is not set on this node; set it there, even if empty, or take it out"
        )));
    }
    let mut last = LastLine::default();
    let mut sink = |bytes: &[u8]| {
        cx.write(bytes);
        last.push(bytes);
    };
    let (mut report, parents) = (Report::new(&cx), parents::describe(&cx).await);
    let command = Command {
        supervisor: &supervisor,
        cx: &cx,
        work: &work,
        parents: &parents,
    };
    let ending = execute(&command, &mut sink, &mut |bytes| report.push(bytes)).await;
    if let Some(line) = last.text() {
        tracing::info!(target: "tickonce::output", "{}: {}", printable(cx.job()), printable(&line));
    }
    // The run's reason says why its lease was lost only if it reads as lost when the handler returns.
    if matches!(ending, Ok(Ending::OutOfLease) | Err(_))
        && let Some(lease) = cx.held().filter(|lease| lease.lost_in() < GUARD_LEAD)
    {
        tokio::time::timeout(GUARD_LEAD, lease.lost()).await.ok();
    }
    let ending = ending?;
    ending
        .exit_status()
        .into_iter()
        .for_each(|status| cx.set_exit_status(status));
    match ending {
        Ending::Exited(status) if status.success() => report.finish(),
        ending @ Ending::OutOfLease => Err(JobError::interrupted(ending)),
        ending => Err(JobError::new(ending)),
    }
}

/// All that a start needs.
struct Command<'a> {
    supervisor: &'a Supervisor,
    cx: &'a RunContext,
    work: &'a Work,
    parents: &'a Value,
}

async fn execute(
    command: &Command<'_>,
    sink: &mut impl FnMut(&[u8]),
    report_sink: &mut impl FnMut(&[u8]),
) -> io::Result<Ending> {
    let Command { cx, work, .. } = command;
    let Started {
        process,
        stdin,
        mut capture,
        mut report,
    } = start_in_turn(command).await?;
    let feed = async {
        if let (Some(mut pipe), Some(text)) = (stdin, &work.stdin) {
            // A command need not read its input.
            let _ = pipe.write_all(text.as_bytes()).await;
        }
    };
    let follow = async {
        match &mut report {
            Some(report) => report.copy(report_sink).await,
            None => Ok(()),
        }
    };
    let streams = async {
        let ((), copied, followed) = tokio::join!(feed, capture.copy(sink), follow);
        copied.and(followed)?;
        std::future::pending().await
    };
    let stop = async {
        cx.cancelled().await;
        cx.grace()
    };
    let ending = tokio::select! {
        ending = process.wait(stop) => ending?,
        failure = streams => return failure,
    };
    if let Some(report) = report {
        report.finish(report_sink).await?;
    }
    if let Err(error) = capture.finish(sink).await {
        tracing::warn!(
            "{}: cannot read the rest of the output: {error}",
            printable(cx.job())
        );
    }
    Ok(ending)
}

struct Started {
    process: Process,
    /// None unless the job has something to write there.
    stdin: Option<Sender>,
    capture: Capture,
    report: Option<Capture>,
}

/// Starts the command once the system has the processes and descriptors for it.
async fn start_in_turn(command: &Command<'_>) -> io::Result<Started> {
    let (cx, mut waiting_since) = (command.cx, None);
    loop {
        let error = match start(command).await {
            Err(error) if shortage::is_cause_of(&error) => error,
            started => return started,
        };
        let since = waiting_since.get_or_insert_with(|| {
            shortage::warn(&error);
            Instant::now()
        });
        let is_stopped = tokio::select! {
            biased;
            () = cx.cancelled() => true,
            () = shortage::next_turn() => false,
        };
        if is_stopped || since.elapsed() > LONGEST_WAIT {
            let reason = format!("not started: {}", shortage::explain(&error));
            // A run that was stopped has a reason of its own.
            cx.write(format!("[{reason}]\n"));
            return Err(io::Error::other(reason));
        }
    }
}

/// An error means that the program has not run.
async fn start(command: &Command<'_>) -> io::Result<Started> {
    let Command {
        supervisor,
        cx,
        work,
        ..
    } = *command;
    let account = account_of(work).await?;
    let mut invocation = prepare(command, account.as_ref())?;
    let cwd = enter(&mut invocation, work);
    let program = invocation.program.clone();
    let stdin = connect_stdin(&mut invocation, work)?;
    let capture = Capture::attach(&mut invocation)?;
    let report = (work.report.then(|| Capture::attach_report(&mut invocation))).transpose()?;
    let launch = Launch {
        invocation,
        lease: cx.held().cloned(),
        grace: cx.grace(),
        captured: Some(capture.pipe()),
    };
    let run = cx.clone();
    match supervisor.spawn(launch, move || run.is_cancelled()).await {
        Ok(process) => Ok(Started {
            process,
            stdin,
            capture,
            report,
        }),
        Err(error) if shortage::is_cause_of(&error) || cx.is_cancelled() => Err(error),
        Err(error) => Err(explain(work, cwd, program.as_ref(), error).await),
    }
}

fn connect_stdin(invocation: &mut Invocation, work: &Work) -> io::Result<Option<Sender>> {
    if work.stdin.is_none() {
        invocation.stdin = Some(File::open("/dev/null")?.into());
        return Ok(None);
    }
    let (reader, writer) = io::pipe()?;
    invocation.stdin = Some(reader.into());
    Sender::from_owned_fd(writer.into()).map(Some)
}

/// The account that the command's variables come from, unless they are all the node's.
async fn account_of(work: &Work) -> io::Result<Option<Account>> {
    if work.user.is_some() || work.has_clean_env() {
        // For want of a descriptor, a look-up says that there is no such user.
        shortage::check_descriptors()?;
    }
    Ok(match work.user.clone() {
        Some(user) => Some(on_thread(move || Account::named(&user)).await??),
        None if work.has_clean_env() => Some(on_thread(Account::own).await?),
        None => None,
    })
}

fn prepare(command: &Command<'_>, account: Option<&Account>) -> io::Result<Invocation> {
    let Command { cx, work, .. } = *command;
    let shell = work.shell.as_deref().unwrap_or(DEFAULT_SHELL);
    let mut invocation = match &work.command {
        Program::Shell(script) => Invocation::new([shell, "-c", script]),
        Program::Arguments(words) if words.is_empty() => {
            return Err(io::Error::other("the command is empty"));
        }
        Program::Arguments(words) => Invocation::new(words),
    };
    if work.has_clean_env() {
        invocation.env.clear();
        invocation.set_env([("PATH", CLEAN_PATH), ("SHELL", shell)]);
    }
    if let Some(account) = account {
        account.assume(&mut invocation);
    }
    let node_variable = |name| Some((name, std::env::var_os(name)?));
    invocation.set_env(work.pass_env.iter().filter_map(node_variable));
    variables::withhold(&mut invocation.env);
    invocation.set_env(crontab::secrets_of(cx.job()));
    invocation.set_env(&work.env);
    let values = [
        cx.job().to_owned(),
        cx.run_id().to_string(),
        cx.due().to_string(),
        cx.idempotency_key(),
        cx.attempt().to_string(),
        cx.token().to_string(),
        cx.node().to_owned(),
        cx.shard().to_string(),
        cx.shards().to_string(),
        cx.run_payload().unwrap_or(&work.payload).to_string(),
        cx.checkpoint::<Value>()
            .ok()
            .flatten()
            .map(|saved| saved.to_string())
            .unwrap_or_default(),
        command.parents.to_string(),
    ];
    invocation.set_env(VARIABLES.into_iter().zip(values));
    invocation.env.remove(OsStr::new(LOCK_TOKEN));
    invocation.set_env(cx.lock_token().map(|token| (LOCK_TOKEN, token.to_string())));
    Ok(invocation)
}

/// Sets the working directory, and gives it if the start depends on it.
fn enter(invocation: &mut Invocation, work: &Work) -> Option<PathBuf> {
    let mut cwd = PathBuf::from(work.cwd.as_ref()?);
    if let Ok(within) = cwd.strip_prefix("~") {
        let home = invocation.env.get(OsStr::new("HOME")).map(PathBuf::from);
        let home = home.or_else(std::env::home_dir).unwrap_or("/".into());
        if within.as_os_str().is_empty() {
            // Debian's cron runs the jobs of `nobody` too, whose home does not exist.
            invocation.directories = vec![home, "/".into()];
            return None;
        }
        cwd = home.join(within);
    }
    invocation.directories = vec![cwd.clone()];
    Some(cwd)
}

/// The system gives the same error for a missing directory as for a missing program.
async fn explain(work: &Work, cwd: Option<PathBuf>, program: &Path, error: io::Error) -> io::Error {
    if let Some(cwd) = &cwd
        && let inside = cwd.join(".")
        && let Ok(Err(error)) = on_thread(|| std::fs::metadata(inside)).await
    {
        return io::Error::other(format!("cannot enter the directory {cwd:?}: {error}"));
    }
    // The node may well see a directory that the user cannot.
    let how = match (&work.user, cwd) {
        (Some(user), Some(cwd)) => format!(" as {user:?} in {cwd:?}"),
        (Some(user), None) => format!(" as {user:?}"),
        (None, _) => String::new(),
    };
    io::Error::other(format!("cannot start {program:?}{how}: {error}"))
}

/// The end of the output, for the log.
#[derive(Default)]
struct LastLine(Vec<u8>);

impl LastLine {
    const BYTES: usize = 240;

    fn push(&mut self, bytes: &[u8]) {
        self.0
            .extend(&bytes[bytes.len().saturating_sub(Self::BYTES)..]);
        self.0.drain(..self.0.len().saturating_sub(Self::BYTES));
    }

    fn text(&self) -> Option<String> {
        let text = String::from_utf8_lossy(&self.0);
        let mut lines = text.rsplit(['\n', '\r']).map(str::trim);
        lines.find(|line| !line.is_empty()).map(str::to_owned)
    }
}
