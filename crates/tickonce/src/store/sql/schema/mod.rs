//! Creates the tables, and refuses ones that this version does not know.

mod damage;
mod upgrade;

use sqlx::error::DatabaseError;

use super::{Access, Cells, Driver, only};
use crate::store::schema::{SCHEMA, check};
use crate::{Error, ErrorKind, Result};
use damage::{Fact, Fault};
pub(super) use upgrade::SqlSchema;

const VERSION: &str = "SELECT coalesce(max(version), 0) FROM tickonce_schema";

/// Fails unless the role may read every table.
const PROBE: &str = "SELECT 1 FROM tickonce_records, tickonce_runs, tickonce_output, tickonce_locks, tickonce_inbox WHERE 1 = 0";

/// A dialect's tables.
pub(in crate::store) struct Tables {
    /// Makes them, and so says what they must be like.
    pub(in crate::store) create: &'static str,
    /// Alters those of format 1, and leaves a note in each namespace whose jobs are yet to be
    /// rewritten. It may fail if another runs it too, and can always be run again.
    pub(in crate::store) upgrade: &'static str,
    /// Those nodes of all namespaces whose sessions have not expired → namespace, manifest.
    /// It reads the tables of both formats.
    pub(in crate::store) live_nodes: &'static str,
    /// → table, kind, name, type: a row for each `column`, each column of the primary `key`,
    /// each other `index`, and the `engine`. Only a column has a type.
    pub(in crate::store) describe: &'static str,
    /// The table and name of each index that a query fails without.
    pub(in crate::store) named_indexes: &'static [(&'static str, &'static str)],
}

async fn version(driver: &impl Driver) -> Result<i64> {
    only(&driver.fetch(Access::Read, VERSION, &[]).await?)?.int(0)
}

async fn inspect<D: Driver>(driver: &D) -> Result<Option<Fault>> {
    let tables = D::QUERIES.tables;
    let rows = driver.fetch(Access::Read, tables.describe, &[]).await?;
    let facts = rows.iter().map(Fact::read).collect::<Result<Vec<_>>>()?;
    Ok(damage::find(&tables, &facts))
}

/// Creates tables only if something is missing, so that a role without that right
/// can work, and a newer schema is never touched.
///
/// Gives the format of the tables. Those of format 1 are left as they are: locks can use them.
async fn prepare<D: Driver>(driver: &D) -> Result<i64> {
    let create = async {
        let created = driver.fetch(Access::Write, D::QUERIES.tables.create, &[]);
        created.await.map(drop)
    };
    let format = prepare_with(|| version(driver), || inspect(driver), create).await?;
    if format == SCHEMA {
        driver.fetch(Access::Read, PROBE, &[]).await?;
    }
    Ok(format)
}

async fn prepare_with<V, I>(
    version: impl Fn() -> V,
    inspect: impl Fn() -> I,
    create: impl Future<Output = Result<()>>,
) -> Result<i64>
where
    V: Future<Output = Result<i64>>,
    I: Future<Output = Result<Option<Fault>>>,
{
    let found = check(unless_missing(version().await)?.unwrap_or(0))?;
    match inspect().await? {
        Some(Fault::Format1) => return Ok(1),
        None if found == SCHEMA => return Ok(SCHEMA),
        _ => {}
    }
    // Damage can be why this fails, and is then the better thing to report.
    let created = create.await;
    check(unless_missing(version().await)?.unwrap_or(0))?;
    match (inspect().await?, created) {
        (Some(Fault::Format1), _) => Ok(1),
        (Some(Fault::Damaged(table, cause)), _) => Err(Error::new(
            ErrorKind::Incompatible,
            format_args!(
                "table {table} is damaged: {cause}; alter it to match what `tickonce schema` \
                 prints, restore it, or drop it to start it afresh"
            ),
        )),
        (Some(Fault::Missing(table)), Err(error)) => {
            Err(error.about(format_args!("cannot create the missing table {table}")))
        }
        (Some(Fault::Missing(table)), Ok(())) => Err(Error::unavailable(format_args!(
            "table {table} cannot be seen although it was created; {REMEDY}"
        ))),
        (None, Ok(())) => Ok(SCHEMA),
        (None, Err(error)) => Err(error.about("cannot set up the tickonce_* tables")),
    }
}

const REMEDY: &str = "have an administrator run what `tickonce schema` prints, which makes the tables and grants the rights";

/// The server's message, and what to do if it is about a right that the role lacks.
pub(super) fn with_remedy(error: &dyn DatabaseError) -> String {
    // The second is PostgreSQL's for a search path on which the role may use no schema.
    let is_denied = matches!(error.code().as_deref(), Some("42501" | "3F000"));
    // For a database, a table and a column. Their SQLSTATE is that of a syntax error.
    #[cfg(feature = "mysql")]
    let is_denied = is_denied
        || (error.try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>())
            .is_some_and(|error| matches!(error.number(), 1044 | 1142 | 1143));
    match is_denied {
        true => format!("{}; {REMEDY}", error.message()),
        false => error.message().into(),
    }
}

/// Any other failure, such as a broken connection, says nothing about the tables.
fn unless_missing<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(error) if super::is_missing_table(&error) => Ok(None),
        answer => answer.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn a_broken_connection_is_not_taken_for_a_missing_or_damaged_table() {
        // Which query breaks, the version that is stored, and whether tables are made first.
        for (broken, stored, creates) in [(0, SCHEMA + 1, false), (1, SCHEMA, false), (2, 0, true)]
        {
            let (queries, created) = (Cell::new(0), Cell::new(false));
            let answer = || match queries.replace(queries.get() + 1) == broken {
                true => Err(Error::unavailable("connection reset")),
                false => Ok(()),
            };
            let create = async {
                created.set(true);
                Ok(())
            };
            let version = || async { answer().map(|()| stored) };
            let error = prepare_with(version, || async { answer().map(|()| None) }, create)
                .await
                .unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Unavailable);
            assert_eq!(
                (&*error.to_string(), created.get()),
                ("connection reset", creates)
            );
        }
    }
}
