//! The SQL stores' part in a migration.
//!
//! The tables are altered once, for all namespaces. The column `route` gets another
//! name then, so that no process of the first release can poll or commit any more.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;

use super::prepare;
use crate::store::JobStore;
use crate::store::migration::{LiveNode, Schema, Stage};
use crate::store::schema::SCHEMA;
use crate::store::sql::{Access, Cells, Driver, Sql};
use crate::{Error, Result};

/// Each of another process's steps can fail one try.
const TRIES: u32 = 5;
const PAUSE: Duration = Duration::from_millis(200);

/// The note that `upgrade.sql` leaves.
macro_rules! note {
    () => {
        "FROM tickonce_records WHERE namespace = $1 AND kind = 0 AND name = 'migration'"
    };
}

pub(in crate::store) struct SqlSchema<D> {
    sql: Arc<Sql<D>>,
    has_current_tables: AtomicBool,
}

impl<D: Driver> SqlSchema<D> {
    pub(in crate::store::sql) async fn prepare(sql: Arc<Sql<D>>) -> Result<Self> {
        let schema = Self {
            sql,
            has_current_tables: AtomicBool::new(false),
        };
        schema.has_current_tables().await?;
        Ok(schema)
    }

    async fn has_current_tables(&self) -> Result<bool> {
        if !self.has_current_tables.load(Relaxed) && prepare(&*self.sql.driver).await? == SCHEMA {
            self.has_current_tables.store(true, Relaxed);
        }
        Ok(self.has_current_tables.load(Relaxed))
    }
}

#[async_trait]
impl<D: Driver> Schema for SqlSchema<D> {
    async fn stage(&self) -> Result<Stage> {
        if !self.has_current_tables().await? {
            return Ok(Stage::OldLayout);
        }
        let note = self
            .sql
            .fetch(Access::Read, concat!("SELECT 1 ", note!()), []);
        Ok(match note.await?.is_empty() {
            true => Stage::Current,
            false => Stage::OldJobs,
        })
    }

    async fn live_nodes(&self) -> Result<Vec<LiveNode>> {
        let query = D::QUERIES.tables.live_nodes;
        let rows = self.sql.driver.fetch(Access::Read, query, &[]).await?;
        let node = |row: &D::Row| {
            Ok(LiveNode {
                other_namespace: Some(row.shared(0)?).filter(|its| **its != self.sql.namespace),
                manifest: row.shared(1).unwrap_or_default(),
            })
        };
        rows.iter().map(node).collect()
    }

    async fn upgrade_layout(&self) -> Result<()> {
        let (upgrade, mut tries) = (D::QUERIES.tables.upgrade, 1..TRIES);
        loop {
            // Only the tables tell. While another process alters them, this can
            // fail although they are done, or on MariaDB do nothing although they are not.
            let upgraded = self.sql.driver.fetch(Access::Write, upgrade, &[]).await;
            let error = match (upgraded, self.has_current_tables().await) {
                (_, Ok(true)) => return Ok(()),
                (Err(error), _) | (_, Err(error)) => error,
                (Ok(_), Ok(false)) => Error::unavailable("the tables are still of format 1"),
            };
            let advice =
                "if a dump or a long transaction holds a table, start again once that has ended";
            tries
                .next()
                .ok_or_else(|| Error::new(error.kind(), format!("{error}; {advice}")))?;
            tokio::time::sleep(PAUSE).await;
        }
    }

    fn records(&self) -> &dyn JobStore {
        &*self.sql
    }

    async fn finish(&self) -> Result<()> {
        let delete = self
            .sql
            .fetch(Access::Write, concat!("DELETE ", note!()), []);
        delete.await.map(drop)
    }
}
