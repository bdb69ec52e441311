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
    let version = async || only(&driver.fetch(Access::Read, VERSION, &[]).await?)?.int(0);
    let probe = async || driver.fetch(Access::Read, PROBE, &[]).await.map(drop);

    if check(version().await.unwrap_or(0))? == SCHEMA && probe().await.is_ok() {
        return Ok(());
    }
    let created = create.await;
    created.map_err(|error| error.about("cannot create the tickonce_* tables"))?;
    check(version().await?)?;
    probe().await.map_err(|cause| {
        Error::new(
            ErrorKind::Incompatible,
            format_args!(
                "a tickonce_* table is not as tickonce makes it ({cause}); restore or drop that table"
            ),
        )
    })
}
