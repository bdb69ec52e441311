//! Nodes that stopped answering without having left. Whoever deletes such a node's manifest notes it first.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::cluster::lost_writes;
use crate::cluster::members::Manifest;
use crate::cluster::session;
use crate::job::SessionId;
use crate::limits::PAGE;
use crate::{Documents, Result, Store};
use tickonce_core::safeguard::Safeguard;

const COLLECTION: &str = "tickonce.deaths";
/// A container's name never comes back, so a death lapses by itself.
const KEPT: Duration = Duration::from_secs(86_400);
/// Once it is over, for those who look only now and then.
const KEPT_ENDED: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Death {
    pub(crate) node: String,
    /// Its last sign of life that anybody saw.
    pub(crate) last_seen: Timestamp,
    pub(crate) noticed: Timestamp,
    /// When a node of its name was back, or a person dismissed it.
    pub(crate) ended: Option<Timestamp>,
}

impl Death {
    /// Nodes may share a name, so only one that has joined since has taken its place.
    pub(crate) fn is_made_good_by(&self, node: &Manifest) -> bool {
        node.node == self.node && node.joined >= self.last_seen
    }
}

fn documents(store: &Store) -> Documents {
    Documents::rebuilt(store.clone(), COLLECTION)
}

/// Deletes a dead session's manifest. `renewed` is its last renewal, if that was seen.
pub(crate) async fn bury(store: &Store, dead: SessionId, renewed: Option<Timestamp>) -> Result<()> {
    let manifest = session::load(store, [dead].into_iter()).await?.pop_first();
    if let Some((_, (_, manifest))) = manifest.filter(|_| Safeguard::DeathTrouble.is_on()) {
        let (now, live) = session::live(store).await?;
        let live = || {
            live.iter()
                .map(|(_, node)| node)
                .filter(|node| node.session != Some(dead))
        };
        // One that cannot be read has no name to tell.
        let is_gone = manifest.draining
            || manifest.node.is_empty()
            || live().any(|node| node.supersedes(&manifest));
        if !is_gone {
            let mut death = Death {
                node: manifest.node,
                last_seen: renewed.unwrap_or(manifest.joined).min(now),
                noticed: now,
                ended: None,
            };
            if live().any(|node| death.is_made_good_by(node)) {
                death.ended = Some(now);
                // A restore brings back the manifests of nodes that have shut down since the dump.
                let losses = lost_writes::list(store).await?;
                if losses.iter().any(|loss| loss.noticed >= death.last_seen) {
                    return session::publish(store, dead, None).await;
                }
            }
            let keep = if death.ended.is_some() {
                KEPT_ENDED
            } else {
                KEPT
            };
            let key = dead.to_string();
            documents(store)
                .swap(&key, None, Some(&death), Some(keep))
                .await?;
        }
    }
    session::publish(store, dead, None).await
}

pub(crate) async fn list(store: &Store) -> Result<Vec<Death>> {
    let all = documents(store).list("", None, PAGE).await?;
    Ok(all.into_iter().map(|death| death.into_value()).collect())
}

/// Ends the open deaths that are `over`, and says whether there was any.
pub(crate) async fn end(
    store: &Store,
    now: Timestamp,
    over: impl Fn(&Death) -> bool,
) -> Result<bool> {
    let (documents, mut any) = (documents(store), false);
    for found in documents.list::<Death>("", None, PAGE).await? {
        if found.value().ended.is_none() && over(found.value()) {
            let ended = Death {
                ended: Some(now),
                ..found.value().clone()
            };
            documents.put(found.key(), &ended, Some(KEPT_ENDED)).await?;
            any = true;
        }
    }
    Ok(any)
}
