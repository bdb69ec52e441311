//! Reading all jobs and tasks, and the inbox, in one transaction.

use futures_util::{StreamExt, stream};

use super::Param::{Int, Text};
use super::{Driver, Sql, inbox, jobs, timed};
use crate::store::{Kind, Snapshot};
use crate::{Name, Result};

pub(super) async fn take<D: Driver>(sql: &Sql<D>, page: usize) -> Result<Snapshot<'_>> {
    let mut transaction = sql.driver.begin_snapshot().await?;
    let namespace = || Text(&sql.namespace);
    let no_page = [namespace(), Int(Kind::Job as i64), Text(""), Int(0)];
    let (time, _) = timed(
        &transaction.read(D::QUERIES.load_page, &no_page).await?,
        jobs::stored,
    )?;
    let waiting = format!("{} FROM {} ORDER BY id", inbox::COLUMNS, inbox::WAITING);
    let rows = transaction.read(&waiting, &[namespace()]).await?;
    let inbox = rows.iter().map(inbox::row).collect::<Result<_>>()?;

    let pages = stream::try_unfold(
        (transaction, Name::default()),
        move |(mut transaction, after)| async move {
            let params = [
                Text(&sql.namespace),
                Int(Kind::Job as i64),
                Text(&after),
                Int(page as i64),
            ];
            let (_, records) = timed(
                &transaction.read(D::QUERIES.load_page, &params).await?,
                jobs::stored,
            )?;
            let last = records.last().map(|last| last.name.clone());
            Ok(last.map(|last| (records, (transaction, last))))
        },
    );
    Ok(Snapshot {
        time,
        inbox,
        pages: pages.boxed(),
    })
}
