//! `tickonce jobs remove`.

use super::confirm;
use crate::api::{Call, segment};
use crate::common::Common;
use crate::failure::Failure;
use crate::text;

/// How many dependents a message names.
const NAMED: usize = 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The job's name
    name: String,
    /// Remove it even if other jobs run after it
    #[arg(long)]
    force: bool,
}

pub(super) async fn run(common: &Common, Args { name, force }: Args) -> Result<(), Failure> {
    if let Some(api) = common.remote_api()? {
        let call = Call::delete(format!("jobs/{}", segment(&name))).with("force", Some(force));
        api.call::<()>(call).await?;
        return confirm(common, &name, "removed");
    }
    let (client, audit) = common.audited_client().await?;
    let dependents = client.dependents(&name).await?;
    // A damaged record cannot be read, and can be removed.
    let old = client.job(&name).await;
    if force {
        client.force_remove(&name).await?;
    } else if !dependents.is_empty() && !matches!(old, Ok(None)) {
        // The library would refuse too, but it knows nothing of the option.
        return Err(Failure::Failed(format!(
            "job {name:?}: these jobs run after it: {}; change or remove them first, or give --force",
            listed(&dependents)
        )));
    } else {
        client.remove(&name).await?;
    }
    let old = old.ok().flatten();
    (audit.record_job("job.remove", &name, old.as_ref().map(|old| old.job()), None)).await;
    if !dependents.is_empty() {
        text::note(&format!(
            "warning: these jobs have lost a parent, which is a trouble until they are changed or removed: {}",
            listed(&dependents)
        ));
    }
    confirm(common, &name, "removed")
}

fn listed(names: &[String]) -> String {
    let named = Vec::from_iter(names.iter().take(NAMED).map(|name| format!("{name:?}")));
    match names.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
