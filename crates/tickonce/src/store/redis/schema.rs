//! Redis's part in a migration. Each namespace has its own layout.

use std::sync::LazyLock;

use async_trait::async_trait;

use super::client::Ack;
use super::jobs::Jobs;
use super::script::{Call, Script};
use crate::Result;
use crate::store::JobStore;
use crate::store::migration::{LiveNode, Schema, Stage};

/// The hash of a kind's heads, for the kinds that the first release must no longer reach.
pub(super) const MOVED_HEADS: &str = "heads:2";
/// The part of a script that makes the namespace one of format 2.
pub(super) const CLAIM: &str = include_str!("lua/claim.lua");

static SCHEMA: LazyLock<Script> =
    LazyLock::new(|| Script::new(&[CLAIM, include_str!("lua/schema.lua")]));
static LIVE_NODES: LazyLock<Script> = LazyLock::new(|| {
    Script::new(&[
        include_str!("lua/clock.lua"),
        include_str!("lua/live_nodes.lua"),
    ])
});

/// The keys that [`CLAIM`] needs last.
pub(super) fn claimed_keys(base: &str) -> [String; 3] {
    ["schema", "jobs:heads", "nodes:heads"].map(|key| format!("{base}{key}"))
}

pub(super) struct RedisSchema(Jobs);

impl RedisSchema {
    pub(super) fn new(jobs: &Jobs) -> Self {
        Self(jobs.accepting_loss())
    }

    fn call(&self, script: &'static Script, keys: &[&str], last: &[String]) -> Call {
        let settings = &self.0.reads.settings;
        let keys = keys.iter().map(|key| format!("{}{key}", settings.base));
        let keys = Vec::from_iter(keys.chain(last.iter().cloned()));
        script.call(settings.slot(&settings.base), &keys)
    }

    fn step(&self, step: &str) -> Call {
        let [jobs, nodes] = ["jobs", "nodes"].map(|kind| format!("{kind}:{MOVED_HEADS}"));
        let keys = ["migration", &jobs, &nodes, "jobs:wakes", "jobs:shares"];
        let mut call = self.call(&SCHEMA, &keys, &claimed_keys(&self.0.reads.settings.base));
        call.arg(step);
        call
    }

    async fn take_step(&self, step: &str) -> Result<()> {
        let taken = self
            .0
            .writes
            .run_all(&[self.step(step)], Ack::Replicas)
            .await;
        taken.map(drop)
    }
}

#[async_trait]
impl Schema for RedisSchema {
    async fn stage(&self) -> Result<Stage> {
        let look = self.0.reads.run(self.step("look"), Ack::Primary);
        Ok(match look.await? {
            (true, _) => Stage::OldLayout,
            (false, true) => Stage::OldJobs,
            (false, false) => Stage::Current,
        })
    }

    async fn live_nodes(&self) -> Result<Vec<LiveNode>> {
        let call = self.call(&LIVE_NODES, &["sessions", "nodes:specs"], &[]);
        let manifests: Vec<Vec<u8>> = self.0.reads.run(call, Ack::Primary).await?;
        let node = |manifest: &Vec<u8>| LiveNode {
            other_namespace: None,
            manifest: String::from_utf8_lossy(manifest).into(),
        };
        Ok(manifests.iter().map(node).collect())
    }

    async fn check_fit(&self) -> Result<()> {
        let (jobs, client) = (&self.0, &self.0.writes);
        if !client.settings.accepts_loss {
            // A trip with no commands, so that the server is found as it is for a write.
            let trip = client.run_unless(&[], Ack::Primary, |view| jobs.refuse_if_lossy(view));
            let Ok(_) = trip.await?;
        }
        Ok(())
    }

    async fn upgrade_layout(&self) -> Result<()> {
        self.take_step("upgrade").await
    }

    fn records(&self) -> &dyn JobStore {
        &self.0
    }

    async fn finish(&self) -> Result<()> {
        self.take_step("finish").await
    }
}
