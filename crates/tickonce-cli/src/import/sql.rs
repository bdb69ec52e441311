//! Reading another scheduler's tables, in one snapshot that cannot write.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, TryStreamExt};
use sqlx::{AssertSqlSafe, Column};

use crate::failure::Failure;

/// A query waits for ever on a table that another session has locked.
const QUERYING: Duration = Duration::from_secs(300);

pub(super) enum Source {
    #[cfg(feature = "postgres")]
    Postgres(sqlx::PgConnection),
    #[cfg(feature = "mysql")]
    MySql(sqlx::MySqlConnection),
}

impl Source {
    /// The caller answers for `sql`: it must hold no text of the user's that has not been checked.
    /// A table that does not exist is bad input.
    pub(super) async fn rows(&mut self, sql: &str) -> Result<Vec<Row>, Failure> {
        // With no prepared statement, both servers send every value as text.
        let query = sqlx::raw_sql(AssertSqlSafe(sql.to_owned()));
        let read = async {
            match self {
                #[cfg(feature = "postgres")]
                Self::Postgres(connection) => collect(query.fetch(connection), postgres_cell).await,
                #[cfg(feature = "mysql")]
                Self::MySql(connection) => {
                    let cell =
                        |row: &sqlx::mysql::MySqlRow, at| sqlx::Row::try_get_unchecked(row, at);
                    collect(query.fetch(connection), cell).await
                }
            }
        };
        let failed =
            |cause: &dyn Display| Failure::Failed(format!("cannot read the tables: {cause}"));
        let rows = tokio::time::timeout(QUERYING, read).await;
        let rows = rows.map_err(|_| failed(&format_args!("no answer in {QUERYING:?}")))?;
        rows.map_err(|error| match error.as_database_error() {
            Some(error) if matches!(error.code().as_deref(), Some("42P01" | "42S02")) => {
                Failure::bad_input(error.message())
            }
            Some(error) => failed(&error.message()),
            None => failed(&error),
        })
    }
}

#[cfg(feature = "postgres")]
fn postgres_cell(row: &sqlx::postgres::PgRow, at: usize) -> sqlx::Result<Option<Vec<u8>>> {
    use sqlx::{Row, TypeInfo};

    match row.column(at).type_info().name() {
        "BYTEA" => row.try_get(at),
        _ => Ok(row
            .try_get_unchecked::<Option<String>, _>(at)?
            .map(String::into_bytes)),
    }
}

async fn collect<R: sqlx::Row>(
    mut stream: impl Stream<Item = sqlx::Result<R>> + Unpin,
    cell: impl Fn(&R, usize) -> sqlx::Result<Option<Vec<u8>>>,
) -> sqlx::Result<Vec<Row>> {
    let mut rows: Vec<Row> = Vec::new();
    while let Some(row) = stream.try_next().await? {
        let columns = match rows.first() {
            Some(first) => first.columns.clone(),
            None => {
                let names = row
                    .columns()
                    .iter()
                    .map(|column| column.name().to_ascii_lowercase());
                Arc::new(names.zip(0..).collect())
            }
        };
        let cells = (0..row.len())
            .map(|at| cell(&row, at))
            .collect::<Result<_, _>>()?;
        rows.push(Row { columns, cells });
    }
    Ok(rows)
}

/// A column is asked for in lower case. One that is NULL, or not there, has no value.
pub(super) struct Row {
    columns: Arc<HashMap<String, usize>>,
    cells: Vec<Option<Vec<u8>>>,
}

impl Row {
    pub(super) fn bytes(&self, column: &str) -> Option<&[u8]> {
        self.cells[*self.columns.get(column)?].as_deref()
    }

    pub(super) fn text(&self, column: &str) -> Option<&str> {
        str::from_utf8(self.bytes(column)?).ok()
    }

    pub(super) fn number(&self, column: &str) -> Option<i64> {
        self.text(column)?.trim().parse().ok()
    }

    /// A boolean, or what Java's drivers write for one into a column of text, numbers or bits.
    pub(super) fn flag(&self, column: &str) -> bool {
        let first = self.bytes(column).and_then(<[u8]>::first);
        matches!(first, Some(b't' | b'T' | b'y' | b'Y' | b'1' | 1))
    }
}
