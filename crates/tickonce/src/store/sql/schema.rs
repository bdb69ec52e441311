//! Creates the tables, and refuses ones that this version does not know.

use super::{Access, Cells, Driver, only};
use crate::store::schema::{SCHEMA, check};
use crate::{Error, ErrorKind, Result};

const VERSION: &str = "SELECT coalesce(max(version), 0) FROM tickonce_schema";

/// Fails unless every table and column is there.
const PROBE: &str = "
    SELECT 1 FROM tickonce_schema
    WHERE EXISTS (SELECT namespace, kind, name, version, wake, route, flags, spec, state
                  FROM tickonce_records WHERE 1 = 0)
       OR EXISTS (SELECT namespace, sequence, job_key, job, finished, body, output
                  FROM tickonce_runs WHERE 1 = 0)
       OR EXISTS (SELECT namespace, name, owner, token, expires, waiter, waiter_expires
                  FROM tickonce_locks WHERE 1 = 0)";

/// Awaits `create` only if something is missing, so that a role without the
/// right to create tables can work, and a newer schema is never touched.
pub(in crate::store) async fn prepare(
    driver: &impl Driver,
    create: impl Future<Output = Result<()>>,
) -> Result<()> {
    let version = || async move { only(&driver.fetch(Access::Read, VERSION, &[]).await?)?.int(0) };
    let probe = || async move { driver.fetch(Access::Read, PROBE, &[]).await.map(drop) };
    prepare_with(version, probe, create).await
}

async fn prepare_with<V, P>(
    version: impl Fn() -> V,
    probe: impl Fn() -> P,
    create: impl Future<Output = Result<()>>,
) -> Result<()>
where
    V: Future<Output = Result<i64>>,
    P: Future<Output = Result<()>>,
{
    let found = unless_missing(version().await)?.unwrap_or(0);
    if check(found)? == SCHEMA && unless_missing(probe().await)?.is_some() {
        return Ok(());
    }
    let created = create.await;
    created.map_err(|error| error.about("cannot create the tickonce_* tables"))?;
    check(version().await?)?;
    match probe().await {
        Err(cause) if cause.is_missing_table => Err(Error::new(
            ErrorKind::Incompatible,
            format_args!(
                "a tickonce_* table is not as tickonce makes it ({cause}); restore or drop that table"
            ),
        )),
        answer => answer,
    }
}

/// Any other failure, such as a broken connection, says nothing about the tables.
fn unless_missing<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(error) if error.is_missing_table => Ok(None),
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
            let error = prepare_with(version, || async { answer() }, create)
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
