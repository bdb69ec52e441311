//! `tickonce locks`.

use jiff::SignedDuration;
use serde_json::json;
use tickonce::Locks;
use tickonce::lock::{Layout, LockStatus};

use crate::common::{Common, LayoutArg};
use crate::failure::Failure;
use crate::{log, text};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the taken locks, by name
    List {
        /// Only the names that start with this
        prefix: Option<String>,
        #[command(flatten)]
        layout: LayoutArg,
    },
    /// Free a lock, whoever holds it
    ///
    /// A live holder learns of it only at its next renewal, and until then may overlap with the next.
    Release {
        /// The lock's name
        name: String,
        #[command(flatten)]
        layout: LayoutArg,
    },
}

pub(crate) async fn run(common: &Common, command: Command) -> Result<(), Failure> {
    let (Command::List { layout, .. } | Command::Release { layout, .. }) = &command;
    log::start(log::STORE_WARNINGS);
    let locks = Locks::new(common.open_lock_store().await?).layout(layout.get());
    let option = match layout.get() {
        Layout::ShedLock => " --shedlock",
        _ => "",
    };
    match &command {
        Command::List { prefix, .. } => {
            let taken = locks.list(prefix.as_deref().unwrap_or_default()).await?;
            if common.json {
                return Ok(text::print_json(&taken)?);
            }
            let header = ["LOCK", "HOLDER", "TOKEN", "TIME LEFT"].map(String::from);
            text::print_table([header].into_iter().chain(taken.iter().map(row)))?;
            for lock in taken.iter().filter(|lock| lock.expires().is_none()) {
                text::note(&format!(
                    "warning: lock {:?} has no expiry; if its holder is gone, free it with `tickonce locks release{option}`",
                    lock.name()
                ));
            }
        }
        Command::Release { name, .. } => {
            if !locks.force_release(name).await? {
                return Err(Failure::Failed(format!(
                    "lock {name:?} is not taken; `tickonce locks list{option}` shows those that are"
                )));
            }
            if common.json {
                text::print_json(&json!({ "name": name, "result": "released" }))?;
            } else {
                text::print_table([[format!("released lock {name:?}")]])?;
            }
        }
    }
    Ok(())
}

fn row(lock: &LockStatus) -> [String; 4] {
    let left = lock.time_left().map_or("no expiry".into(), |left| {
        let seconds = left.as_secs_f64().ceil() as i64;
        format!("{:#}", SignedDuration::from_secs(seconds))
    });
    [
        lock.name().into(),
        lock.holder().unwrap_or("-").into(),
        lock.token().map_or("-".into(), |token| token.to_string()),
        left,
    ]
}
