//! `tickonce backup` and `tickonce restore`.

use std::fs::File;
use std::io::{self, IsTerminal, Seek, Write};
use std::path::{Path, PathBuf};

use futures_util::StreamExt;
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;
use tickonce::{BackupCounts, Client};
use tokio::signal::unix::{SignalKind, signal};

use crate::api::{self, Api, Call};
use crate::common::Common;
use crate::failure::Failure;
use crate::text::{self, count};

/// How the name of a backup begins until it is whole.
const PART: &str = ".tickonce-backup";

#[derive(clap::Args)]
pub(crate) struct BackupArgs {
    /// The file to write, or - for standard output; an earlier backup there stays until the new one is whole
    file: PathBuf,
}

#[derive(clap::Args)]
pub(crate) struct RestoreArgs {
    /// A file that `tickonce backup` wrote, or - for standard input
    file: PathBuf,
}

fn in_words(counts: BackupCounts) -> String {
    let parts = [
        (counts.jobs, "job"),
        (counts.tasks, "task"),
        (counts.runs, "run"),
        (counts.documents, "document"),
    ];
    format!(
        "{}, and {} of output",
        parts
            .map(|(number, noun)| count(number as usize, noun))
            .join(", "),
        HumanBytes(counts.output_bytes)
    )
}

fn failed(what: &str, file: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| Failure::Failed(format!("cannot {what} {}: {error}", file.display()))
}

/// Gives the counts and the size.
async fn write(
    common: &Common,
    file: &Path,
    out: &mut impl Write,
) -> Result<(BackupCounts, u64), Failure> {
    let style = ProgressStyle::with_template("{spinner} {bytes} {msg}").expect("it is valid");
    let progress = ProgressBar::no_length()
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    let mut add = |bytes: &[u8]| {
        progress.inc(bytes.len() as u64);
        out.write_all(bytes).map_err(failed("write", file))
    };
    let counts = match common.remote_api()? {
        Some(api) => download(&api, add).await?,
        None => {
            let mut backup = common.client().await?.backup().await?;
            while let Some(bytes) = backup.next().await? {
                add(&bytes)?;
                progress.set_message(in_words(backup.counts()));
            }
            backup.counts()
        }
    };
    out.flush().map_err(failed("write", file))?;
    if counts.jobs + counts.tasks + counts.runs == 0 {
        return Err(Failure::Failed("the namespace has no job, task or run, so no backup is kept; see whether --store and --namespace are the right ones".into()));
    }
    Ok((counts, progress.position()))
}

/// It is checked as it comes, since a proxy can end a download cleanly that was cut off before it.
async fn download(
    api: &Api,
    mut add: impl FnMut(&[u8]) -> Result<(), Failure>,
) -> Result<BackupCounts, Failure> {
    let mut body = api
        .stream(Call::get("backup"))
        .await?
        .into_body()
        .into_data_stream();
    let (reader, mut copy) = io::pipe()?;
    let check = tokio::task::spawn_blocking(|| Client::check_backup(reader));
    while let Some(bytes) = body.next().await {
        let bytes = bytes.map_err(|error| api::cut_off(&error))?;
        add(&bytes)?;
        // The check has ended, and says why.
        if copy.write_all(&bytes).is_err() {
            break;
        }
    }
    drop(copy);
    check
        .await
        .map_err(io::Error::from)?
        .map_err(|error| Failure::Failed(error.to_string()))
}

/// Refuses to take the place of anything but a backup, such as the store's own file.
fn check_place(file: &Path) -> Result<(), Failure> {
    match std::fs::metadata(file) {
        Ok(old)
            if !old.is_file()
                || (old.len() > 0
                    && !Client::is_backup(File::open(file).map_err(failed("read", file))?)) =>
        {
            Err(Failure::bad_input(format_args!(
                "{} is there already, and is not a backup; name another file, or - for standard output",
                file.display()
            )))
        }
        _ => Ok(()),
    }
}

/// Of backups that were killed. They have the store's secrets. One that is being written is locked, or is still empty.
fn remove_leftovers(folder: &Path) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        let is_part = entry.file_name().to_string_lossy().starts_with(PART)
            && entry
                .metadata()
                .is_ok_and(|about| about.is_file() && about.len() > 0);
        if is_part && File::open(entry.path()).is_ok_and(|file| file.try_lock().is_ok()) {
            std::fs::remove_file(entry.path()).ok();
        }
    }
}

pub(crate) async fn backup(
    common: &Common,
    BackupArgs { file }: BackupArgs,
) -> Result<(), Failure> {
    if file == Path::new("-") {
        if io::stdout().is_terminal() {
            return Err(Failure::bad_input(
                "a backup is not text; name a file, or pipe it",
            ));
        }
        return write(common, Path::new("standard output"), &mut io::stdout())
            .await
            .map(drop);
    }
    check_place(&file)?;
    let target = file
        .canonicalize()
        .or_else(|_| std::path::absolute(&file))?;
    let folder = target.parent().unwrap_or(&target);
    // Only its owner can read it. A signal would leave it behind, so those are caught.
    let (mut interrupt, mut terminate) = (
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
    );
    let mut part = tempfile::Builder::new()
        .prefix(PART)
        .tempfile_in(folder)
        .map_err(failed("write", &file))?;
    // Where files cannot be locked, none is taken for left over either.
    part.as_file().try_lock().ok();
    remove_leftovers(folder);
    let stopped = || Failure::Failed("the backup was stopped, and no file is changed".into());
    let (counts, bytes) = tokio::select! {
        written = write(common, &file, &mut part) => written?,
        _ = interrupt.recv() => return Err(stopped()),
        _ = terminate.recv() => return Err(stopped()),
    };
    let keep = || {
        part.as_file().sync_all()?;
        part.persist(&target)?;
        File::open(folder)?.sync_all()
    };
    keep().map_err(failed("write", &file))?;
    let line = format!(
        "wrote {} ({}): {}",
        file.display(),
        HumanBytes(bytes),
        in_words(counts)
    );
    text::print_result(
        common.json,
        &json!({ "bytes": bytes, "counts": counts }),
        line,
    )
}

/// A restore reads it twice, so what comes through a pipe is first put in a file without a name.
fn open(file: &Path) -> io::Result<File> {
    let mut opened = File::open(if file == Path::new("-") {
        Path::new("/dev/stdin")
    } else {
        file
    })?;
    if opened.metadata()?.is_file() {
        return Ok(opened);
    }
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut opened, &mut copy)?;
    copy.rewind()?;
    Ok(copy)
}

pub(crate) async fn restore(
    common: &Common,
    RestoreArgs { file }: RestoreArgs,
) -> Result<(), Failure> {
    let mut opened = open(&file).map_err(failed("read", &file))?;
    // Before the store is made, so that a bad file leaves nothing behind.
    let total = Client::check_backup(&opened)?;
    opened.rewind()?;
    let store = common.create_store().await?;
    if store.to_string() == "memory:" {
        return Err(Failure::bad_input(
            "a memory store would be gone with this command; give another --store",
        ));
    }
    let size = |counts: BackupCounts| {
        counts.jobs + counts.tasks + counts.documents + counts.runs + counts.output_bytes / 1000
    };
    let progress = ProgressBar::new(size(total)).with_finish(ProgressFinish::AndClear);
    let client = Client::new(store);
    let counts = client
        .restore(opened, |done, _| progress.set_position(size(done)))
        .await?;
    progress.finish_and_clear();
    text::note(
        "Nodes that start on this store fire these jobs, so stop those of the old one first.",
    );
    if let Ok(Some(_)) = client.maintenance().await {
        text::note("A maintenance holds all runs; `tickonce maintenance end` ends it.");
    }
    text::print_result(
        common.json,
        &json!({ "counts": counts }),
        format!("restored {}", in_words(counts)),
    )
}
