use async_trait::async_trait;
use jiff::Timestamp;

use super::Access::{Read, Write};
use super::Column::{Ints, Texts};
use super::Param::{Int, Table, Text};
use super::{Cells, Driver, Sql, places};
use crate::Result;
use crate::limits::NAME_BYTES;
use crate::store::{Claim, Holder, LockStore};

fn ttl(claim: &Claim) -> i64 {
    claim.ttl.as_micros() as i64
}

impl<D: Driver> Sql<D> {
    /// Sets the expiry of each lock that is still its claimant's, and hands it to `next_owner`.
    async fn extend(&self, claims: &[Claim], next_owner: fn(&Claim) -> &str) -> Result<Vec<bool>> {
        let texts = |cell: fn(&Claim) -> &str| Texts(claims.iter().map(cell).map(Some).collect());
        let table = Table(vec![
            texts(|claim| &claim.name),
            texts(|claim| &claim.owner),
            Ints(claims.iter().map(ttl).map(Some).collect()),
            texts(next_owner),
        ]);
        let rows = self.fetch(Write, D::QUERIES.extend, [table]).await?;
        places(&rows, claims.len())
    }
}

#[async_trait]
impl<D: Driver> LockStore for Sql<D> {
    async fn acquire(&self, claim: &Claim) -> Result<Option<u64>> {
        let params = [Text(&claim.name), Text(&claim.owner), Int(ttl(claim))];
        let rows = self.fetch(Write, D::QUERIES.acquire, params).await?;
        rows.first().map(|row| Ok(row.int(0)? as u64)).transpose()
    }

    async fn renew(&self, claims: &[Claim]) -> Result<Vec<bool>> {
        self.extend(claims, |claim| &claim.owner).await
    }

    async fn release(&self, claims: &[Claim]) -> Result<()> {
        // The row stays for its token, which must grow even if the clock steps back.
        self.extend(claims, |_| "").await.map(drop)
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Holder>> {
        let past = format!("{prefix}{}", char::MAX.to_string().repeat(NAME_BYTES / 4));
        let params = [Text(prefix), Text(&past)];
        let rows = self.fetch(Read, D::QUERIES.list, params).await?;
        let holder = |row: &D::Row| {
            Ok(Holder {
                name: row.shared(0)?,
                owner: row.shared(1)?,
                token: row.int(2)? as u64,
                expires: row.time(3)?,
            })
        };
        rows.iter().map(holder).collect()
    }

    async fn forget(&self, before: Timestamp, limit: usize) -> Result<usize> {
        self.delete(D::QUERIES.forget, before, limit).await
    }
}
