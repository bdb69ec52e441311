//! Holds the settings against the database: which table is Java's, and how Java writes time.
//! With either wrong, both sides would take every lock and neither would know.

use std::sync::Arc;

use super::evidence::{Look, Memory, Row, Verdict, in_minutes};
use super::{Dialect, Queries, ShedLock};
use crate::store::sql::Access::{self, Read};
use crate::store::sql::{Cells, Param, Sql, timed};
use crate::store::{Body, JobStore, Kind, Select, Version, Write};
use crate::{Error, ErrorKind, Result};

/// The most tables that an error names.
const LISTED: usize = 10;

/// How stale the stored time of a look may get while nothing else changes.
const SAVE_EVERY: jiff::SignedDuration = jiff::SignedDuration::from_mins(1);

/// Begins the error for a URL without `shedlock_time`.
pub(super) const TIME_IS_REQUIRED: &str = "add shedlock_time to the store's URL: utc if Java has \
    usingDbTime() or runs in UTC, and otherwise the zone that it writes, such as Asia/Shanghai";

const SESSION_ZONE: &str = "set shedlock_session_zone to what `SELECT @@time_zone` gives on \
    Java's connections, or to `server` if they keep the server's default";

impl<D: Dialect> ShedLock<D> {
    /// The queries for the table, which is never created: Java would not be using a new one.
    pub(super) async fn find_table(&self) -> Result<Queries> {
        let settings = &self.shared.settings;
        let Some(queries) = self.driver.inspect(settings).await? else {
            let found = match &self.tables().await?[..] {
                [] => "no table with its columns was found, so check the database and the role's grants, \
                       or create the table as ShedLock's manual shows"
                    .into(),
                tables => format!("set shedlock_table to Java's; found {}", list(tables)),
            };
            let and_time = match settings.time {
                Some(_) => String::new(),
                None => format!(". Also {TIME_IS_REQUIRED}"),
            };
            let message = format!("it is missing or not ShedLock's; {found}{and_time}");
            return Err(Error::new(ErrorKind::Incompatible, message));
        };
        if D::HAS_SEARCH_PATH
            && !settings.names_table
            && let tables @ [_, _, ..] = &self.tables().await?[..]
            && self.look(&queries).await?.java.is_none()
            && !self.recall().await?.1.has_seen_java
        {
            return Err(Error::invalid(format_args!(
                "it has no row of Java's, and is not the only such table; set shedlock_table to \
                 Java's; found {}",
                list(tables)
            )));
        }
        Ok(queries)
    }

    async fn tables(&self) -> Result<Vec<Arc<str>>> {
        let rows = self.driver.fetch(Read, D::TABLES, &[]).await?;
        rows.iter().map(|row| row.shared(0)).collect()
    }

    async fn look(&self, queries: &Queries) -> Result<Look> {
        let rows = self.fetch(Read, &queries.newest, []).await?;
        let (now, rows) = timed(&rows, |row| {
            let (lock, locked_at) = (row.shared(0)?.to_string(), row.time(1)?);
            Ok((Row { lock, locked_at }, row.int(2)? != 0))
        })?;
        let (mut java, mut ours) = (None, None);
        for (row, is_ours) in rows {
            *(if is_ours { &mut ours } else { &mut java }) = Some(row);
        }
        Ok(Look { now, java, ours })
    }

    /// The error for a URL without `shedlock_time`, with what the rows suggest.
    pub(super) async fn ask_for_time(&self, queries: &Queries) -> Error {
        match self.look(queries).await {
            Ok(look) => Error::invalid(format_args!("{TIME_IS_REQUIRED}. {}", look.suggestion())),
            Err(error) => error,
        }
    }

    /// Fails if the rows contradict the settings.
    pub(super) async fn audit(&self, queries: &Queries) -> Result<()> {
        let settings = &self.shared.settings;
        let zone = settings.zone();
        // In this order: a row is new only if it is missing from a look that came before ours.
        let (version, before) = self.recall().await?;
        let look = self.look(queries).await?;
        let memory = look.update(&before, &zone);
        let is_stale =
            (before.looked).is_none_or(|at| at.duration_until(look.now).abs() > SAVE_EVERY);
        let is_news = Memory {
            looked: before.looked,
            ..memory.clone()
        } != before;
        if is_stale || is_news {
            // The verdict stands without it, and a role that may only read can still list.
            self.remember(version, &memory).await.ok();
        }

        let (lock, fault) = match look.verdict(&memory, &zone) {
            Verdict::Unproven if queries.uses_session_zone && settings.session_zone.is_none() => {
                return Err(Error::invalid(format_args!(
                    "table {}: its TIMESTAMP columns depend on the session's zone, and no row is \
                     fresh enough to show that Java's is ours; {SESSION_ZONE}. {}",
                    settings.table,
                    look.suggestion()
                )));
            }
            Verdict::Agrees | Verdict::Unproven => return Ok(()),
            Verdict::Ahead(lock, by) => (lock, format!("is {} in the future", in_minutes(by))),
            Verdict::Behind(lock) => (lock, "was already in the past when it was written".into()),
        };
        let or_session = match queries.uses_session_zone {
            true => format!(", or {SESSION_ZONE}"),
            false => String::new(),
        };
        Err(Error::invalid(format_args!(
            "table {}: the locked_at of {lock:?} {fault}, which contradicts shedlock_time={}, so \
             its writer and this node would not exclude each other; correct shedlock_time{or_session}. \
             {}. If nothing writes time that way any more, reset the row with \
             `tickonce locks release {lock:?} --shedlock`",
            settings.table,
            zone.iana_name().unwrap_or_default(),
            look.suggestion()
        )))
    }

    /// Drops the finding that this lock's row was written behind, and says whether there was one.
    pub(super) async fn pardon(&self, lock: &str) -> Result<bool> {
        let (version, mut memory) = self.recall().await?;
        if memory
            .behind
            .take_if(|behind| behind.lock == lock)
            .is_none()
        {
            return Ok(false);
        }
        match self.remember(version, &memory).await? {
            true => Ok(true),
            false => Err(Error::new(ErrorKind::Conflict, crate::store::TOO_FAST)),
        }
    }

    fn records(&self) -> Sql<D> {
        Sql {
            driver: self.driver.clone(),
            namespace: self.shared.settings.tokens.clone(),
        }
    }

    async fn recall(&self) -> Result<(Option<Version>, Memory)> {
        let (records, name) = (self.records(), [self.shared.settings.fingerprint()]);
        let (_, found) = records.load(Kind::Document, Select::Names(&name)).await?;
        let Some(stored) = found.first() else {
            return Ok(Default::default());
        };
        // What cannot be read is learnt again.
        let memory = serde_json::from_str(&stored.state).unwrap_or_default();
        Ok((Some(stored.version), memory))
    }

    /// `false` if another node has stored a look of its own meanwhile.
    async fn remember(&self, expected: Option<Version>, memory: &Memory) -> Result<bool> {
        let state = serde_json::json!(memory).to_string();
        let (name, version) = (self.shared.settings.fingerprint(), fastrand::i64(..));
        let body = Body::plain(version, None, "{}".into(), state.as_str().into());
        let (records, write) = (
            self.records(),
            Write::plain(name.clone(), expected, Some(body)),
        );
        match records.commit(Kind::Document, &[write]).await {
            Err(error) if crate::store::sql::is_missing_table(&error) => {}
            applied => return Ok(applied? == [true]),
        }
        // Tables that are used only for locks stay in format 1.
        let query = match expected {
            Some(_) => UPDATE_IN_FORMAT_1,
            None => INSERT_IN_FORMAT_1,
        };
        let params = [Param::Text(&name), Param::Int(version), Param::Text(&state)];
        let params = params.into_iter().chain(expected.map(Param::Int));
        records.fetch(Access::Write, query, params).await?;
        Ok(self.recall().await?.0 == Some(version))
    }
}

const INSERT_IN_FORMAT_1: &str = "
    INSERT INTO tickonce_records (namespace, kind, name, version, route, flags, state, spec)
    VALUES ($1, 4, $2, $3, 0, 0, $4, '{}')";
const UPDATE_IN_FORMAT_1: &str = "
    UPDATE tickonce_records SET version = $3, state = $4
    WHERE namespace = $1 AND kind = 4 AND name = $2 AND version = $5";

fn list(tables: &[Arc<str>]) -> String {
    let named = tables[..tables.len().min(LISTED)].join(", ");
    match tables.len().saturating_sub(LISTED) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
