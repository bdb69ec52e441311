//! Opening a session, and ending one that was left behind.

use async_trait::async_trait;
use sqlx::mysql::MySqlConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, MySqlConnection, Row as _};

use super::{Row, STILL_PRIMARY, number};
use crate::store::sql::seats::{Remains, Wire};
use crate::store::sql::{Cells, certificate, failure};
use crate::{Error, ErrorKind, Result};

/// Tells this run of this server from any other, since each counts its sessions
/// from 1. The upper bits of `UUID_SHORT` hold the time at which the server started.
macro_rules! server_run {
    () => {
        "CONCAT(HEX(@@hostname), ':', @@port, ':', UUID_SHORT() >> 24)"
    };
}

/// Overrides each of the server's defaults that would change what a query does.
/// The timeouts end a wait for a lock when no node is left to do so.
pub(super) const SETTINGS: [(&str, &str); 9] = [
    ("sql_mode", "'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'"),
    ("autocommit", "1"),
    ("completion_type", "'NO_CHAIN'"),
    ("sql_safe_updates", "0"),
    ("sql_big_selects", "1"),
    ("sql_select_limit", "18446744073709551615"),
    ("group_concat_max_len", "16777216"),
    ("innodb_lock_wait_timeout", "10"),
    ("lock_wait_timeout", "10"),
];

pub(super) fn apply_settings() -> String {
    let settings = SETTINGS.map(|(name, value)| format!("{name} = {value}"));
    format!("SET SESSION {};", settings.join(", "))
}

/// Under REPEATABLE READ, inserts of different names deadlock on the gaps between rows.
const GREETING: &str = concat!(
    "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SELECT VERSION(), @@read_only, @@innodb_read_only, @@max_allowed_packet, CONNECTION_ID(), ",
    server_run!()
);

const NO_SUCH_SESSION: u16 = 1094;

#[derive(Clone, PartialEq)]
pub(in crate::store) struct Session {
    id: i64,
    server_run: String,
    /// A named lock that it holds, unless the server has none, as with some Galera clusters.
    /// A proxy gives the session and its id to its next client, but drops the locks first.
    mark: Option<String>,
    max_allowed_packet: usize,
}

impl Session {
    /// The server would hang up in the middle of the message, and its reason is often lost.
    pub(super) fn check_size(&self, sql: &str) -> Result<()> {
        let (size, limit) = (sql.len() + 1, self.max_allowed_packet);
        if size < limit {
            return Ok(());
        }
        Err(Error::unavailable(format_args!(
            "a statement of {size} bytes does not fit the server's max_allowed_packet of {limit}; raise that to {}M or more",
            ((size >> 20) + 1).max(16)
        )))
    }
}

#[async_trait]
impl Wire for MySqlConnection {
    type Host = MySqlConnectOptions;
    type Session = Session;

    async fn open(options: &MySqlConnectOptions) -> Result<(Self, Session)> {
        let unusable = |error| certificate::explain(error, "ssl-mode=VERIFY_CA");
        let mut db = options.connect().await.map_err(unusable)?;
        let about = Row(db
            .fetch_one(AssertSqlSafe(apply_settings() + GREETING))
            .await
            .map_err(failure)?);
        check_version(&about.shared(0)?)?;
        // A replica's stale reads would make live nodes look dead.
        let is_off = |at| about.text(at).map(|flag| matches!(flag, Some("0" | "OFF")));
        if !(is_off(1)? && is_off(2)?) {
            let message = "the server is read-only; connect to the primary";
            return Err(Error::unavailable(message));
        }
        let session = Session {
            max_allowed_packet: about.int(3)? as usize,
            id: about.int(4)?,
            server_run: about.shared(5)?.to_string(),
            mark: take_mark(&mut db).await?,
        };
        Ok((db, session))
    }

    async fn check(&mut self) -> Result<()> {
        self.execute(STILL_PRIMARY).await.map(drop).map_err(failure)
    }

    /// An account needs no right to see and end its own sessions.
    async fn end(&mut self, session: &Session) -> sqlx::Result<Remains> {
        let is_ours = match &session.mark {
            Some(mark) => format!("(IS_USED_LOCK('{mark}') = id OR command = 'Killed')"),
            None => "TRUE".into(),
        };
        let find = format!(
            "SELECT {}, LOWER(COALESCE(state, '')) FROM information_schema.processlist
             WHERE id = {} AND {is_ours}",
            server_run!(),
            session.id
        );
        let Some(found) = self.fetch_all(AssertSqlSafe(find)).await?.pop() else {
            return Ok(Remains::Nothing);
        };
        if found.try_get_unchecked::<&str, _>(0)? != session.server_run {
            return Ok(Remains::Nothing);
        }
        let state: &str = found.try_get_unchecked(1)?;
        if state.contains("semi-sync") {
            return Ok(Remains::AwaitsReplica);
        }
        // Its next step may be that wait.
        if state.contains("commit") {
            return Ok(Remains::Ending);
        }
        // A proxy may take a message that begins with KILL to mean one of its own sessions.
        let kill = format!("DO 0; KILL {}", session.id);
        match self.execute(AssertSqlSafe(kill)).await {
            Err(error) if number(&error) == Some(NO_SUCH_SESSION) => Ok(Remains::Nothing),
            answer => answer.map(|_| Remains::Ending),
        }
    }
}

async fn take_mark(db: &mut MySqlConnection) -> Result<Option<String>> {
    let random = getrandom::u64().map_err(Error::unavailable)?;
    let mark = format!("tickonce-{random:016x}");
    let take = format!("SELECT GET_LOCK('{mark}', 0)");
    match db.fetch_one(AssertSqlSafe(take)).await {
        Ok(row) => Ok((Row(row).text(0)? == Some("1")).then_some(mark)),
        Err(sqlx::Error::Database(_)) => Ok(None),
        Err(error) => Err(failure(error)),
    }
}

/// Older ones lack `JSON_TABLE` and `SKIP LOCKED`. Only MariaDB has a version 10.
fn check_version(version: &str) -> Result<()> {
    let mut numbers = version.split('.').map(str::parse::<u32>);
    match (numbers.next(), numbers.next()) {
        (Some(Ok(..8)), _) | (Some(Ok(10)), Some(Ok(..6))) => Err(Error::new(
            ErrorKind::Incompatible,
            format_args!("the server is version {version}; use MySQL 8, MariaDB 10.6 or later"),
        )),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use sqlx::Connection;
    use sqlx::mysql::MySqlSslMode;
    use tickonce_testkit::{Flavor, MySql, Proxy};

    use super::*;

    #[tokio::test]
    #[ignore = "needs MariaDB; run scripts/test"]
    async fn a_session_that_a_proxy_has_passed_on_is_not_ended() {
        let server = MySql::start(Flavor::MariaDb);
        // A ping becomes the reset that a proxy sends between two clients, which keeps the id.
        let proxy = Proxy::start_rewriting(server.port(), "\x01\0\0\0\x0e", "\x01\0\0\0\x1f");
        let (mut hosts, _) = super::super::options::parse(&server.url_via(&proxy)).unwrap();
        let host = hosts.remove(0).ssl_mode(MySqlSslMode::Disabled);
        let (mut passed_on, session) = MySqlConnection::open(&host).await.unwrap();
        passed_on.ping().await.unwrap();
        let (mut next, _) = MySqlConnection::open(&host).await.unwrap();
        assert!(next.end(&session).await.unwrap() == Remains::Nothing);
        passed_on.check().await.unwrap();
    }

    #[test]
    fn servers_without_json_table_are_refused() {
        for version in ["5.7.44-log", "10.5.27-MariaDB"] {
            assert!(check_version(version).is_err(), "{version}");
        }
        for version in ["8.0.36", "9.6.0", "10.6.0-MariaDB", "11.4.2-MariaDB"] {
            check_version(version).unwrap();
        }
    }
}
