use async_trait::async_trait;

use super::Access::{Read, Write as Writing};
use super::Column::{Ints, Texts};
use super::Param::{Int, Table, Text};
use super::jobs::{records, runs};
use super::{Cells, Driver, Sql, only, places};
use crate::Result;
use crate::store::{Inbox, InboxRow, Kind, Rows, Write};

/// A payload is cut at twice its limit, so that no row can be too large to read.
pub(super) const COLUMNS: &str =
    "SELECT id, added, substr(action, 1, 300), substr(handler, 1, 300), substr(task_key, 1, 300),
    substr(payload, 1, 131073), substr(due, 1, 300), substr(delay, 1, 300), error";
pub(super) const WAITING: &str = "tickonce_inbox WHERE namespace = $1 AND error = ''";
const REFUSED: &str = "tickonce_inbox WHERE namespace = $1 AND error <> ''";
const ERROR_BYTES: usize = 250;

pub(super) fn row(cells: &impl Cells) -> Result<InboxRow> {
    let mut is_garbled = false;
    let mut text = |at| {
        cells
            .shared(at)
            .inspect_err(|_| is_garbled = true)
            .unwrap_or_default()
    };
    Ok(InboxRow {
        id: cells.int(0)?,
        added: cells.int(1).unwrap_or_default(),
        action: text(2),
        handler: text(3),
        key: text(4),
        payload: text(5),
        due: text(6),
        delay: text(7),
        error: text(8),
        is_garbled,
    })
}

#[async_trait]
impl<D: Driver> Inbox for Sql<D> {
    async fn read<'a>(&self, rows: Rows<'a>, limit: usize) -> Result<Vec<InboxRow>> {
        let mut params = vec![Int(limit as i64)];
        let mut with_keys = |keys: &[&'a str], error| {
            params.push(Table(vec![Texts(keys.iter().copied().map(Some).collect())]));
            format!("{} AND error {error} ''", D::QUERIES.inbox_by_keys)
        };
        let source = match rows {
            Rows::Waiting => WAITING.into(),
            Rows::Refused => REFUSED.into(),
            Rows::WithKeys(keys) => with_keys(keys, "="),
            Rows::RefusedWithKeys(keys) => with_keys(keys, "<>"),
        };
        let query = format!("{COLUMNS} FROM {source} ORDER BY id LIMIT $2");
        let mut rows = (self.fetch(Read, &query, params).await?.iter().map(row))
            .collect::<Result<Vec<_>>>()?;
        // A row is joined to each key that the server takes for its own.
        rows.dedup_by_key(|row| row.id);
        Ok(rows)
    }

    async fn commit(&self, writes: &[Write], rows: &[(i64, usize)]) -> Result<Vec<bool>> {
        let taken = Table(vec![
            Texts(
                rows.iter()
                    .map(|(_, write)| Some(&*writes[*write].name))
                    .collect(),
            ),
            Ints(rows.iter().map(|(id, _)| Some(*id)).collect()),
            Ints(
                rows.iter()
                    .map(|(_, write)| Some(*write as i64 + 1))
                    .collect(),
            ),
        ]);
        let params = [Int(Kind::Job as i64), records(writes), runs(writes), taken];
        let applied = self
            .fetch(Writing, D::QUERIES.commit_from_inbox, params)
            .await?;
        places(&applied, writes.len())
    }

    async fn refuse(&self, rows: &[i64], error: &str) -> Result<()> {
        let ids = Vec::from_iter(rows.iter().map(i64::to_string)).join(",");
        let query =
            format!("UPDATE tickonce_inbox SET error = $2 WHERE namespace = $1 AND id IN ({ids})");
        let error = Text(&error[..error.floor_char_boundary(ERROR_BYTES)]);
        self.fetch(Writing, &query, [error]).await.map(drop)
    }

    async fn delete(&self, rows: &[i64]) -> Result<()> {
        let ids = Vec::from_iter(rows.iter().map(i64::to_string)).join(",");
        let query = format!("DELETE FROM {REFUSED} AND id IN ({ids})");
        self.fetch(Writing, &query, []).await.map(drop)
    }

    async fn count_refused(&self) -> Result<usize> {
        let query = format!("SELECT count(*) FROM {REFUSED}");
        Ok(only(&self.fetch(Read, &query, []).await?)?.int(0)? as usize)
    }

    async fn retry_refused(&self) -> Result<()> {
        let query = "UPDATE tickonce_inbox SET error = '' WHERE namespace = $1 AND error <> ''";
        self.fetch(Writing, query, []).await.map(drop)
    }

    async fn delete_refused(&self) -> Result<()> {
        self.fetch(Writing, &format!("DELETE FROM {REFUSED}"), [])
            .await
            .map(drop)
    }
}
