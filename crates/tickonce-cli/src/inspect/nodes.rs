//! `tickonce nodes`.

use tickonce::NodeStatus;

use crate::args::Common;
use crate::failure::Failure;
use crate::text;
use tickonce_file::time;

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
    [
        node.name().into(),
        if node.is_draining() {
            "draining"
        } else {
            "serving"
        }
        .into(),
        time::show(node.expires()),
        node.session().into(),
        node.labels().join(","),
    ]
}
