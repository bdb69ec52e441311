use std::borrow::Cow;

use async_trait::async_trait;
use jiff::Timestamp;

use super::Access::{Read, Write};
use super::Column::{Ints, Texts};
use super::Param::{Int, Table, Text};
use super::{Cells, Column, Driver, Sql, only, places, timed};
use crate::Result;
use crate::store::{Ask, Claim, Grant, Holder, LockStore, Timed};

/// From this many claims, `renew_alike` saves more than planning it costs.
const MANY: usize = 200;

const LEAVE: &str = "
    UPDATE tickonce_locks SET waiter_expires = 0 WHERE namespace = $1 AND name = $2 AND waiter = $3";

fn texts(claims: &[Claim], cell: fn(&Claim) -> &str) -> Column<'_> {
    Texts(claims.iter().map(cell).map(Some).collect())
}

fn ttl(claim: &Claim) -> i64 {
    claim.ttl.as_micros() as i64
}

impl<D: Driver> Sql<D> {
    /// Sets the expiry of each lock that is still its claimant's, and hands it to `next_owner`.
    async fn extend(
        &self,
        query: &'static str,
        claims: &[Claim],
        next_owner: fn(&Claim) -> &str,
    ) -> Result<Vec<bool>> {
        let table = Table(vec![
            texts(claims, |claim| &claim.name),
            texts(claims, |claim| &claim.owner),
            Ints(claims.iter().map(ttl).map(Some).collect()),
            texts(claims, next_owner),
        ]);
        let rows = self.fetch(Write, query, [table]).await?;
        places(&rows, claims.len())
    }
}

#[async_trait]
impl<D: Driver> LockStore for Sql<D> {
    async fn acquire(&self, claim: &Claim, ask: Ask) -> Result<Grant> {
        self.driver.open_renewals().await?;
        let wait = Int(ask.wait.unwrap_or_default().as_micros() as i64);
        let params = [Text(&claim.name), Text(&claim.owner), Int(ttl(claim)), wait];
        let rows = self.fetch(Write, D::QUERIES.acquire, params).await?;
        Ok(match rows.first() {
            Some(row) if row.text(0)? == Some(&claim.owner) => Grant::Token(row.int(1)? as u64),
            _ => Grant::Busy,
        })
    }

    async fn leave(&self, claim: &Claim) -> Result<()> {
        let params = [Text(&claim.name), Text(&claim.owner)];
        self.fetch(Write, LEAVE, params).await.map(drop)
    }

    async fn renew(&self, claims: &[Claim]) -> Result<Vec<bool>> {
        self.extend(D::QUERIES.extend, claims, |claim| &claim.owner)
            .await
    }

    async fn renew_at_once(&self, claims: &[Claim]) -> Result<Option<Vec<bool>>> {
        if let Some(query) = D::QUERIES.renew_alike
            && claims.len() >= MANY
            && claims.iter().all(|claim| claim.ttl == claims[0].ttl)
        {
            let table = Table(vec![
                texts(claims, |claim| &claim.name),
                texts(claims, |claim| &claim.owner),
            ]);
            let rows = (self.fetch(Write, query, [Int(ttl(&claims[0])), table])).await?;
            let left_out = places(&rows, claims.len())?;
            return Ok(Some(
                left_out.iter().map(|is_left_out| !is_left_out).collect(),
            ));
        }
        let Some(query) = D::QUERIES.extend_at_once else {
            return Ok(None);
        };
        self.extend(query, claims, |claim| &claim.owner)
            .await
            .map(Some)
    }

    async fn release(&self, claims: &[Claim]) -> Result<()> {
        // The row stays for its token, which must grow even if the clock steps back.
        let mut rest = Cow::from(claims);
        // A batch that waited for one row would keep the others locked meanwhile.
        if let Some(query) = D::QUERIES.extend_at_once.filter(|_| claims.len() > 1) {
            let released = self.extend(query, claims, |_| "").await?;
            let left = claims.iter().zip(released).filter(|(_, done)| !done);
            rest = left.map(|(claim, _)| claim.clone()).collect();
        }
        let claim = match &*rest {
            [] => return Ok(()),
            [claim] => claim,
            rest => return self.extend(D::QUERIES.extend, rest, |_| "").await.map(drop),
        };
        let params = [Text(&claim.name), Text(&claim.owner), Int(ttl(claim))];
        let released = self.fetch(Write, D::QUERIES.release_one, params).await;
        released.map(drop)
    }

    async fn clear(&self, name: &str) -> Result<bool> {
        let rows = self.fetch(Write, D::QUERIES.clear, [Text(name)]).await?;
        Ok(only(&rows)?.int(0)? > 0)
    }

    async fn list(&self, prefix: &str) -> Result<Timed<Vec<Holder>>> {
        let past = format!("{prefix}{}", char::MAX.to_string().repeat(64));
        let params = [Text(prefix), Text(&past)];
        let rows = self.fetch(Read, D::QUERIES.list, params).await?;
        timed(&rows, |row| {
            Ok(Holder {
                name: row.shared(0)?,
                token: Some(row.int(1)? as u64),
                owner: row.shared(2)?,
                expires: Some(row.time(3)?),
            })
        })
    }

    async fn forget(&self, before: Timestamp, limit: usize) -> Result<usize> {
        self.delete(D::QUERIES.forget, before, limit).await
    }
}
