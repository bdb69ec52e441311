//! `tickonce jobs reset`.

use serde::Deserialize;
use serde_json::json;

use crate::api::{Call, segment};
use crate::common::Common;
use crate::failure::Failure;
use crate::text;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The job's name
    name: String,
    /// The keys to reset, such as timeout or env.MODE [default: all that are overridden]
    #[arg(value_name = "KEY")]
    keys: Vec<String>,
    /// The same as giving KEY; may be repeated
    #[arg(long = "key", value_name = "KEY")]
    more_keys: Vec<String>,
}

#[derive(Deserialize)]
struct Overridden {
    paused: bool,
    overrides: Vec<Override>,
}

#[derive(Deserialize, PartialEq)]
struct Override {
    key: String,
}

pub(super) async fn run(common: &Common, args: Args) -> Result<(), Failure> {
    let (name, wanted) = (&args.name, [args.keys, args.more_keys].concat());
    let api = common.api().await?;
    let before: Overridden = api.job(name).await?;
    let reset = Call::post(
        format!("jobs/{}/reset", segment(name)),
        json!({ "keys": (!wanted.is_empty()).then_some(wanted) }),
    );
    let after: Overridden = api
        .call(reset)
        .await
        .map_err(|refusal| Failure::Failed(refusal.message))?;
    let left = |key: &Override| after.overrides.contains(key);
    let keys = Vec::from_iter(
        before
            .overrides
            .into_iter()
            .filter(|key| !left(key))
            .map(|it| it.key),
    );
    if before.paused {
        text::note(&format!(
            "Job {name:?} was paused, and a reset does not resume it; `tickonce jobs resume` does."
        ));
    }
    let (result, line) = match keys.is_empty() {
        true => (
            "unchanged",
            format!("unchanged job {name:?}; no key is overridden"),
        ),
        false => ("reset", format!("reset job {name:?}: {}", keys.join(", "))),
    };
    match common.json {
        true => text::print_json(&json!({ "name": name, "result": result, "keys": keys }))?,
        false => text::print_table([[line]])?,
    }
    Ok(())
}
