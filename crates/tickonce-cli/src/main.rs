//! The `tickonce` binary.

mod access;
mod alerts;
mod api;
mod args;
mod backup;
mod check;
mod common;
mod completions;
mod control;
mod crontab;
mod export;
mod failure;
mod import;
mod init;
mod inspect;
mod lock;
mod log;
mod lookup;
mod maintenance;
mod man;
mod memory;
mod next;
mod schema;
mod serve;
mod source;
mod stderr;
mod tasks;
mod text;
mod when;

use std::process::ExitCode;

use tickonce_handlers::process;

use args::{Args, Command};
use failure::Failure;

fn main() -> ExitCode {
    let args = Args::read();
    if matches!(args.command, Command::Serve(_)) {
        memory::economize();
    }
    // These hold leases, so a reader of their log must not be able to hold them up.
    let holds_leases = matches!(args.command, Command::Serve(_) | Command::Lock(_));
    match holds_leases.then(stderr::write_in_background).transpose() {
        Ok(_flush_at_exit) => run(args).unwrap_or_else(Failure::report),
        Err(error) => Failure::from(error).report(),
    }
}

fn run(
    Args {
        mut common,
        command,
    }: Args,
) -> Result<ExitCode, Failure> {
    if matches!(command, Command::Serve(_)) {
        common.forget_api_variable();
    }
    match command {
        Command::Serve(_) if process::init::is_needed() => {
            return Ok(block_on(process::init::run())??);
        }
        Command::Serve(args) => block_on(serve::run(&common, args))??,
        Command::Init(args) => init::run(&common, &args)?,
        Command::Check(args) => check::run(&common, &args)?,
        Command::Next(args) => next::run(&common, &args)?,
        Command::Jobs(command) => block_on(inspect::jobs::run(&common, command))??,
        Command::Tasks(command) => block_on(tasks::run(&common, command))??,
        Command::Runs(command) => block_on(inspect::runs::run(&common, command))??,
        Command::Nodes { command } => block_on(inspect::nodes::run(&common, command))??,
        Command::Emit(args) => block_on(control::emit::run(&common, args))??,
        Command::Lock(args) => return block_on(lock::run(&common, args))?,
        Command::Locks(command) => block_on(inspect::locks::run(&common, command))??,
        Command::Import(command) => block_on(import::run(command))??,
        Command::Users(command) => block_on(access::users::run(&common, command))??,
        Command::Tokens(command) => block_on(access::tokens::run(&common, command))??,
        Command::Maintenance { command } => block_on(maintenance::run(&common, command))??,
        Command::Backup(args) => block_on(backup::backup(&common, args))??,
        Command::Restore(args) => block_on(backup::restore(&common, args))??,
        Command::Export => block_on(export::run(&common))??,
        Command::Schema(args) => schema::run(&common, &args)?,
        Command::Alerts(command) => block_on(alerts::run(&common, command))??,
        Command::Completions(args) => completions::run(&args)?,
        Command::Man(args) => man::run(&args)?,
        Command::Guard => process::guard()?,
        Command::Discard => process::discard()?,
    }
    Ok(ExitCode::SUCCESS)
}

fn block_on<T>(work: impl Future<Output = T>) -> std::io::Result<T> {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    if std::env::var_os("TOKIO_WORKER_THREADS").is_none() {
        // Threads count against the limit on processes, and a large host must not use that up.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        runtime.worker_threads(cores.min(4));
    }
    let runtime = runtime.enable_all().build()?;
    let result = runtime.block_on(work);
    // A thread stuck on a dead file system or name server must not hold up the exit.
    runtime.shutdown_timeout(std::time::Duration::from_millis(500));
    Ok(result)
}
