//! `tickonce maintenance`.

use std::time::Duration;

use serde_json::{Value, json};
use tickonce::parse_duration;

use crate::api::answers::Note;
use crate::api::{self, Call};
use crate::common::{Common, ReasonArg};
use crate::failure::Failure;
use crate::{control, text, when};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// The same as no command
    Show,
    /// Have no node start a run or a task; running ones go on
    Start {
        #[command(flatten)]
        why: ReasonArg,
        /// End by itself after this long
        #[arg(long = "for", value_name = "DUR", value_parser = parse_duration)]
        length: Option<Duration>,
        /// End by itself at this time
        #[arg(long, value_name = "TIME", conflicts_with = "length")]
        until: Option<String>,
        #[command(flatten)]
        zone: when::Zone,
        /// Return only when nothing runs any more
        #[arg(long)]
        wait: bool,
    },
    /// Let runs start again; each job's misfire policy applies to what fell due
    End,
}

pub(crate) async fn run(common: &Common, command: Option<Command>) -> Result<(), Failure> {
    let api = common.api().await?;
    let answer: Value = match command.unwrap_or(Command::Show) {
        Command::Show => api.call(Call::get("maintenance")).await?,
        Command::Start {
            why,
            length,
            until,
            zone,
            wait,
        } => {
            let until = until
                .map(|until| zone.time("--until", &until))
                .transpose()?;
            let new =
                json!({ "reason": why.reason, "until": until, "for": length.map(when::length) });
            let answer = api.call(Call::post("maintenance", new)).await?;
            if wait {
                control::wait::until_idle(&api, None).await?;
            }
            answer
        }
        Command::End => {
            let answer: Value = api.call(Call::delete("maintenance")).await?;
            let line = if answer["ended"] == true {
                "ended the maintenance"
            } else {
                "there was no maintenance"
            };
            return text::print_result(common.json, &answer, line.into());
        }
    };
    let line = match api::read::<Option<Note>>(&answer["maintenance"])? {
        Some(note) => format!("a maintenance holds all new runs, begun {note}"),
        None => "there is no maintenance".into(),
    };
    text::print_result(common.json, &answer, line)
}
