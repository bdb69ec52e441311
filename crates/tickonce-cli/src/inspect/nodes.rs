//! `tickonce nodes`.

use tickonce::NodeStatus;

use crate::common::Common;
use crate::failure::Failure;
use crate::text;
use tickonce_file::time;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// The same as no command
    List,
}

pub(crate) async fn run(common: &Common) -> Result<(), Failure> {
    let nodes = common.client().await?.nodes().await?;
    if common.json {
        return Ok(text::print_json(&nodes)?);
    }
    let header = ["NODE", "STATE", "LEASE ENDS", "SESSION", "LABELS"].map(String::from);
    Ok(text::print_table(
        [header].into_iter().chain(nodes.iter().map(row)),
    )?)
}

fn row(node: &NodeStatus) -> [String; 5] {
    let state = match (node.is_overdue(), node.is_draining()) {
        (true, _) => "silent",
        (_, true) => "draining",
        _ => "serving",
    };
    [
        node.name().into(),
        state.into(),
        time::show(node.expires()),
        node.session().into(),
        node.labels().join(","),
    ]
}
