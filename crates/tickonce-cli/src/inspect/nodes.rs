//! `tickonce nodes`.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tickonce_file::time;

use crate::api::answers::{Node, Note};
use crate::api::{self, Api, Call, Refusal, segment};
use crate::common::{Common, ReasonArg};
use crate::failure::Failure;
use crate::{control, text};

const TROUBLE_HEADER: [&str; 5] = ["NODE", "TROUBLE", "SINCE", "ENDED", "CAUSE"];

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// The same as no command
    List,
    /// List only what is wrong with nodes, dead ones included
    Troubles,
    /// Have a node start no runs until it is resumed, even after a restart; its running ones go on
    Drain {
        /// The node's name
        name: String,
        #[command(flatten)]
        why: ReasonArg,
        /// Return only when it has nothing running
        #[arg(long)]
        wait: bool,
    },
    /// Let a drained node start runs again
    Resume {
        /// The node's name
        name: String,
    },
    /// End the trouble of a dead node that is not to come back, or of writes that it found lost
    Dismiss {
        /// The node's name
        name: String,
    },
}

pub(crate) async fn run(common: &Common, command: Option<Command>) -> Result<(), Failure> {
    let api = common.api().await?;
    let (name, result) = match command.unwrap_or(Command::List) {
        Command::List => return list(common, &api).await,
        Command::Troubles => {
            return text::print_list(
                common.json,
                TROUBLE_HEADER,
                &troubles(&api).await?,
                trouble_row,
            );
        }
        Command::Dismiss { name } => return control::dismiss::node(common, &api, &name).await,
        Command::Drain { name, why, wait } => {
            let drain = Call::post(
                format!("nodes/{}/drain", segment(&name)),
                json!({ "reason": why.reason }),
            );
            api.call::<()>(drain).await.map_err(Refusal::advise(
                "not_found",
                "`tickonce nodes` shows the names",
            ))?;
            if wait {
                control::wait::until_idle(&api, Some(&name)).await?;
            }
            (name, "drained")
        }
        Command::Resume { name } => {
            let answer: Value = api
                .call(Call::post(format!("nodes/{}/resume", segment(&name)), None))
                .await?;
            if answer["resumed"] == true {
                (name, "resumed")
            } else if nodes(&api).await?.iter().any(|node| node["name"] == name) {
                (name, "unchanged")
            } else {
                return Err(Failure::Failed(format!(
                    "no node {name:?} is live or drained; `tickonce nodes` shows the names"
                )));
            }
        }
    };
    text::print_result(
        common.json,
        &json!({ "name": name, "result": result }),
        format!("{result} node {name:?}"),
    )
}

async fn nodes(api: &Api) -> Result<Vec<Value>, Refusal> {
    Ok(api.list(Call::get("nodes"), usize::MAX).await?.0)
}

async fn troubles(api: &Api) -> Result<Vec<Value>, Failure> {
    let answer: Value = api.call(Call::get("node-troubles")).await?;
    if answer["complete"] != true {
        // Another reading says what is wrong with the store.
        nodes(api).await?;
        return Err(Failure::Failed(
            "the store is too slow to tell the nodes' troubles; try again".into(),
        ));
    }
    Ok(api::read(&answer["items"])?)
}

async fn list(common: &Common, api: &Api) -> Result<(), Failure> {
    let (mut nodes, troubles) = (nodes(api).await?, troubles(api).await?);
    for node in &mut nodes {
        node["troubles"] = troubles
            .iter()
            .filter(|one| one["node"] == node["name"])
            .cloned()
            .collect();
    }
    text::print_list(
        common.json,
        ["NODE", "STATE", "LEASE ENDS", "SESSION", "LABELS"],
        &nodes,
        row,
    )?;
    if common.json {
        return Ok(());
    }
    if !troubles.is_empty() {
        text::print_table([[String::new()]])?;
        text::print_list(false, TROUBLE_HEADER, &troubles, trouble_row)?;
    }
    for drain in api.items(Call::get("drains")).await? {
        text::note(&format!(
            "Node {} is drained, {}",
            drain["node"],
            api::read::<Note>(&drain)?
        ));
    }
    Ok(())
}

#[derive(Deserialize)]
struct Trouble {
    node: String,
    kind: String,
    since: Timestamp,
    ended: Option<Timestamp>,
    cause: String,
}

fn trouble_row(trouble: Trouble) -> [String; 5] {
    [
        trouble.node,
        trouble.kind,
        time::show(trouble.since),
        time::show(trouble.ended),
        trouble.cause,
    ]
}

fn row(node: Node) -> [String; 5] {
    let state = match node {
        Node { overdue: true, .. } => "silent",
        Node { draining: true, .. } => "draining",
        Node { drain: Some(_), .. } => "drained",
        Node { held: true, .. } => "maintenance",
        Node { worker: true, .. } => "worker",
        _ => "serving",
    };
    [
        node.name,
        state.into(),
        time::show(node.expires),
        node.session,
        node.labels.join(","),
    ]
}
