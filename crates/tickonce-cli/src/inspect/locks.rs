//! `tickonce locks`.

use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::json;
use tickonce::lock::Layout;

use crate::api::{Call, Refusal};
use crate::common::{Common, LayoutArg, ReasonArg};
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
        #[command(flatten)]
        why: ReasonArg,
    },
    /// List who has freed locks in the last week, and why
    Releases,
}

#[derive(Deserialize)]
struct Lock {
    name: String,
    holder: Option<String>,
    token: Option<String>,
    time_left_ms: Option<u64>,
}

#[derive(Deserialize)]
struct Release {
    lock: String,
    holders: Vec<String>,
    by: Option<String>,
    at: jiff::Timestamp,
    reason: Option<String>,
}

/// As the API and as an option name it.
fn words(layout: &LayoutArg) -> (&'static str, &'static str) {
    match layout.get() {
        Layout::ShedLock => ("shedlock", " --shedlock"),
        _ => ("native", ""),
    }
}

pub(crate) async fn run(common: &Common, command: Command) -> Result<(), Failure> {
    log::start(log::STORE_WARNINGS);
    match command {
        Command::List { prefix, layout } => {
            let (layout, option) = words(&layout);
            let call = Call::get("locks")
                .with("prefix", prefix)
                .with("layout", Some(layout));
            let (taken, _) = common.lock_api(false).await?.list(call, usize::MAX).await?;
            text::print_list(
                common.json,
                ["LOCK", "HOLDER", "TOKEN", "TIME LEFT"],
                &taken,
                row,
            )?;
            for lock in taken
                .iter()
                .filter(|lock| !common.json && lock["expires"].is_null())
            {
                text::note(&format!(
                    "warning: lock {} has no expiry; if its holder is gone, free it with `tickonce locks release{option}`",
                    lock["name"]
                ));
            }
            Ok(())
        }
        Command::Release { name, layout, why } => {
            let (layout, option) = words(&layout);
            let call = Call::delete("locks")
                .with("name", Some(&name))
                .with("layout", Some(layout))
                .with("reason", why.reason);
            let fix = format!("`tickonce locks list{option}` shows those that are");
            common
                .lock_api(true)
                .await?
                .call::<()>(call)
                .await
                .map_err(Refusal::advise("not_found", &fix))?;
            text::print_result(
                common.json,
                &json!({ "name": name, "result": "released" }),
                format!("released lock {name:?}"),
            )
        }
        Command::Releases => {
            let releases = common.api().await?.items(Call::get("releases")).await?;
            let row = |it: Release| {
                [
                    it.lock,
                    it.holders.join(","),
                    format!("{:.0}", it.at),
                    it.by.unwrap_or("-".into()),
                    it.reason.unwrap_or_default(),
                ]
            };
            text::print_list(
                common.json,
                ["LOCK", "HOLDER", "FREED", "BY", "REASON"],
                &releases,
                row,
            )
        }
    }
}

fn row(lock: Lock) -> [String; 4] {
    let left = lock.time_left_ms.map_or("no expiry".into(), |left| {
        format!(
            "{:#}",
            SignedDuration::from_secs(left.div_ceil(1000) as i64)
        )
    });
    [
        lock.name,
        lock.holder.unwrap_or("-".into()),
        lock.token.unwrap_or("-".into()),
        left,
    ]
}
