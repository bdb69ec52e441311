//! Opening a session, and ending one that was left behind.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, PgConnection, Row};
use tokio::time::Instant;

use super::literal;
use super::options::Host;
use crate::store::TIMEOUT;
use crate::store::sql::seats::{Remains, Wire};
use crate::store::sql::{Access, Cells, Param, certificate, failure};
use crate::{Error, ErrorKind, Result};

/// A server that stops taking writes says so to those who write. Readers must ask.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// For a listener to hang up, and for its session to end.
const TIME_TO_LEAVE: Duration = Duration::from_millis(200);

const IS_READ_ONLY: &str =
    "SELECT current_setting('transaction_read_only'), pg_is_in_recovery()::text";

/// A session is ours until we hang up if it began with the settings that we sent. A
/// transaction pooler passes those on with `SET`, or begins its sessions with a name of its own.
///
/// The timeout ends a statement when no node is left to do so. Without the other two
/// settings, a plan that was made while a table was small would go on reading all of it,
/// and the server would compile queries that are over sooner than that is.
const GREETING: &str = ",
    current_setting('server_encoding'), is_direct::text, timeout,
    CASE WHEN is_direct THEN set_config('statement_timeout', timeout::text, false)
         || set_config('enable_seqscan', 'off', false) || set_config('jit', 'off', false) END
    FROM (SELECT $1 = 0 AND 2 = count(*) FILTER (
                     WHERE source = 'client'
                     AND (name = 'TimeZone' OR name = 'application_name' AND setting = $2)),
                 least($3, nullif(max(setting) FILTER (WHERE name = 'statement_timeout'), '0')::bigint)
          FROM pg_settings) s (is_direct, timeout)";

/// A statement that is at work is left to finish or time out. A signal could
/// reach it as it commits, and would cut its wait for a standby short.
/// One that waits for a lock is only cancelled, and then finds its client gone:
/// Pgpool-II takes a session that is terminated for a server that has failed.
///
/// It is the role that logged in that may see and end its own sessions.
const END: &str = "
    SET LOCAL ROLE NONE;
    SELECT wait_event IS NOT DISTINCT FROM 'SyncRep',
           CASE wait_event_type WHEN 'Lock' THEN pg_cancel_backend(pid) WHEN 'Client' THEN";

pub(in crate::store) struct Connection {
    pub(super) db: PgConnection,
    /// What goes before each query through a pooler. There each call may reach another
    /// session, which lacks our settings and prepared statements, or has another client's.
    pub(super) preamble: Option<String>,
    checked: Instant,
}

#[derive(Clone, PartialEq)]
pub(in crate::store) enum Session {
    /// The one that holds this advisory lock. A process id would not do: Pgpool-II
    /// gives the process to its next client, but drops the locks first.
    Direct { mark: i64 },
    /// Whichever of a pooler's sessions runs a query that begins with this comment.
    Pooled { tag: String },
}

impl Connection {
    pub(super) async fn check_now_and_then(&mut self) -> Result<()> {
        if self.checked.elapsed() >= CHECK_INTERVAL {
            self.check().await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Wire for Connection {
    type Host = Arc<Host>;
    type Session = Session;

    async fn open(host: &Arc<Host>) -> Result<(Self, Session)> {
        let log_in = |options: PgConnectOptions| async move {
            let mut answer = options.connect().await;
            // A listener gives up its place, and then there is a second try.
            if answer.as_ref().is_err_and(is_for_lack_of_room) && host.make_room.send(()).is_ok() {
                tokio::time::sleep(TIME_TO_LEAVE).await;
                answer = options.connect().await;
            }
            answer
        };
        let mut db = connect(host, log_in).await?;
        let Greeting { is_direct, timeout } = greet(&mut db, host).await?;
        let mark = (getrandom::u64().map_err(Error::unavailable)? >> 1) as i64;
        let (session, preamble) = if is_direct && take_mark(&mut db, mark).await? {
            (Session::Direct { mark }, None)
        } else {
            let tag = format!("/* tickonce {mark:016x} */");
            let preamble = format!("{tag} {}", local_settings(timeout));
            (Session::Pooled { tag }, Some(preamble))
        };
        let checked = Instant::now();
        let connection = Self {
            db,
            preamble,
            checked,
        };
        Ok((connection, session))
    }

    async fn check(&mut self) -> Result<()> {
        self.checked = Instant::now();
        check_primary(&mut self.db).await
    }

    async fn end(&mut self, session: &Session) -> sqlx::Result<Remains> {
        let (rest, params) = match session {
            Session::Direct { mark } => (
                " pg_terminate_backend(pid) END FROM pg_stat_activity WHERE pid = (
                      SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND granted
                      AND (classid::bigint << 32 | objid::bigint) = $1)",
                vec![Param::Int(*mark)],
            ),
            // The session is the pooler's to end.
            Session::Pooled { tag } => (
                " pg_cancel_backend(pid) END FROM pg_stat_activity
                  WHERE state = 'active' AND starts_with(query, $1)",
                vec![Param::Text(tag)],
            ),
        };
        let sql = END.to_owned() + &literal::inline(Access::Write, rest, &params);
        Ok(match self.db.fetch_all(AssertSqlSafe(sql)).await?.pop() {
            None => Remains::Nothing,
            Some(found) if found.try_get(0)? => Remains::AwaitsReplica,
            Some(_) => Remains::Ending,
        })
    }
}

/// What `GREETING` sets, for one transaction in a session that is not ours. `timeout` is in milliseconds.
pub(super) fn local_settings(timeout: i64) -> String {
    format!(
        "SET LOCAL statement_timeout = {timeout}; SET LOCAL enable_seqscan = off; SET LOCAL jit = off; "
    )
}

fn is_for_lack_of_room(error: &sqlx::Error) -> bool {
    (error.as_database_error()).is_some_and(|error| error.code().as_deref() == Some("53300"))
}

/// Calls `log_in` with settings that reach the host.
pub(super) async fn connect<T, F: Future<Output = sqlx::Result<T>>>(
    host: &Host,
    log_in: impl Fn(PgConnectOptions) -> F,
) -> Result<T> {
    #[cfg(unix)]
    let answer = super::relay::connect(host, log_in).await;
    #[cfg(not(unix))]
    let answer = log_in(host.options.clone()).await;
    answer.map_err(|error| certificate::explain(error, "sslmode=verify-ca"))
}

pub(super) struct Greeting {
    /// No pooler stands between.
    pub(super) is_direct: bool,
    /// For a statement, in milliseconds.
    timeout: i64,
}

/// Refuses a server that cannot be used, and sets the session up if it is ours.
pub(super) async fn greet(db: &mut PgConnection, host: &Host) -> Result<Greeting> {
    let params = [
        Param::Int(host.is_pooler.into()),
        Param::Text(host.options.get_application_name().unwrap_or_default()),
        Param::Int(TIMEOUT.as_millis() as i64),
    ];
    let greeting = IS_READ_ONLY.to_owned() + &literal::inline(Access::Write, GREETING, &params);
    let about = db.fetch_one(AssertSqlSafe(greeting)).await;
    let about = about.map_err(failure)?;
    check_writable(&about)?;
    check_encoding(&about.shared(2)?)?;
    Ok(Greeting {
        is_direct: about.text(3)? == Some("true"),
        timeout: about.int(4)?,
    })
}

pub(super) async fn check_primary(db: impl sqlx::PgExecutor<'_>) -> Result<()> {
    check_writable(&db.fetch_one(IS_READ_ONLY).await.map_err(failure)?)
}

/// `false` if the role may not, and the session must be found as a pooler's is.
async fn take_mark(db: &mut PgConnection, mark: i64) -> Result<bool> {
    let take = format!("SELECT pg_try_advisory_lock({mark})");
    match db.fetch_one(AssertSqlSafe(take)).await {
        Err(sqlx::Error::Database(_)) => Ok(false),
        taken => taken.and_then(|row| row.try_get(0)).map_err(failure),
    }
}

/// A standby's stale reads would make live nodes look dead, and so would a former primary's.
fn check_writable(about: &impl Cells) -> Result<()> {
    let message = match (about.text(0)?, about.text(1)?) {
        (_, Some("true")) => "the server is a standby; connect to the primary",
        (Some("on"), _) => {
            "the server is read-only, by default_transaction_read_only; turn that off, or connect to the primary"
        }
        _ => return Ok(()),
    };
    Err(Error::unavailable(message))
}

/// `SQL_ASCII` keeps whatever bytes it is given.
fn check_encoding(encoding: &str) -> Result<()> {
    if matches!(encoding, "UTF8" | "SQL_ASCII") {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::Incompatible,
        format_args!(
            "the database's encoding is {encoding}, which cannot hold every name and payload; \
             use one made with CREATE DATABASE tickonce ENCODING 'UTF8' LC_COLLATE 'C' LC_CTYPE 'C' TEMPLATE template0"
        ),
    ))
}

#[cfg(test)]
mod tests {
    use tickonce_testkit::Postgres;

    use super::*;

    #[tokio::test]
    #[ignore = "needs PostgreSQL; run scripts/test"]
    async fn a_session_that_a_pooler_has_passed_on_is_not_ended() {
        let server = Postgres::start_plain(&[("fsync", "off")]);
        let (hosts, _) = super::super::options::parse(&server.url()).unwrap();
        let (mut passed_on, session) = Connection::open(&hosts[0]).await.unwrap();
        // As Pgpool-II does between two clients, whose settings it passes to the server as they are.
        passed_on.db.execute("DISCARD ALL").await.unwrap();
        let (mut next, _) = Connection::open(&hosts[0]).await.unwrap();
        assert!(next.end(&session).await.unwrap() == Remains::Nothing);
        passed_on.check().await.unwrap();
    }
}
