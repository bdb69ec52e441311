//! An application's own connections to the store's database. Only here do sqlx's types reach the public API.
//!
//! Nothing is prepared or left set on them, since a pooler may stand in between.

use std::fmt;

use sqlx::{AssertSqlSafe, Executor, Transaction};

use super::failure;
use super::inbox::{self, COLUMNS};
use crate::store::{InboxRow, Kind, Write, url};
use crate::{Error, Result, Store};

/// A sqlx connection or transaction of the application's. Give `&mut tx` or `&mut *connection` where one is wanted.
pub struct AppConnection<'c>(Connection<'c>);

/// A sqlx transaction of the application's, to be [committed](crate::RunContext::commit). Give `tx` where one is wanted.
pub struct AppTransaction(Owned);

enum Connection<'c> {
    #[cfg(feature = "postgres")]
    Postgres(&'c mut sqlx::PgConnection),
    #[cfg(feature = "mysql")]
    MySql(&'c mut sqlx::MySqlConnection),
    #[cfg(feature = "sqlite")]
    Sqlite(&'c mut sqlx::SqliteConnection),
}

enum Owned {
    #[cfg(feature = "postgres")]
    Postgres(Transaction<'static, sqlx::Postgres>),
    #[cfg(feature = "mysql")]
    MySql(Transaction<'static, sqlx::MySql>),
    #[cfg(feature = "sqlite")]
    Sqlite(Transaction<'static, sqlx::Sqlite>),
}

macro_rules! conversions {
    ($feature:literal, $database:ident, $connection:ident) => {
        #[cfg(feature = $feature)]
        impl<'c> From<&'c mut sqlx::$connection> for AppConnection<'c> {
            fn from(connection: &'c mut sqlx::$connection) -> Self {
                Self(Connection::$database(connection))
            }
        }

        #[cfg(feature = $feature)]
        impl<'c> From<&'c mut Transaction<'_, sqlx::$database>> for AppConnection<'c> {
            fn from(transaction: &'c mut Transaction<'_, sqlx::$database>) -> Self {
                Self(Connection::$database(transaction))
            }
        }

        #[cfg(feature = $feature)]
        impl From<Transaction<'static, sqlx::$database>> for AppTransaction {
            fn from(transaction: Transaction<'static, sqlx::$database>) -> Self {
                Self(Owned::$database(transaction))
            }
        }
    };
}

conversions!("postgres", Postgres, PgConnection);
conversions!("mysql", MySql, MySqlConnection);
conversions!("sqlite", Sqlite, SqliteConnection);

/// What differs between the databases.
struct Dialect {
    schemes: &'static [&'static str],
    /// Writes text as a literal, in which no character can mean anything to the parser.
    text: fn(&str) -> String,
    /// Stands for the value that is bound in this place, from 1. Payloads are bound, since sqlx may log a statement's text.
    placeholder: fn(usize) -> String,
    /// Goes before a reading that a write is to follow.
    before_reading: &'static str,
    /// Has the server end the transaction if this process freezes while it has a record locked; and undoes that, if the transaction's end does not.
    impatience: (&'static str, &'static str),
}

impl Connection<'_> {
    fn dialect(&self) -> Dialect {
        match self {
            #[cfg(feature = "postgres")]
            Self::Postgres(_) => Dialect {
                schemes: &["postgres", "postgresql"],
                text: crate::store::postgres::literal::text,
                placeholder: |place| format!("${place}"),
                before_reading: "",
                impatience: ("SET LOCAL idle_in_transaction_session_timeout = 10000;", ""),
            },
            #[cfg(feature = "mysql")]
            Self::MySql(_) => Dialect {
                schemes: &["mysql", "mariadb"],
                text: |text| format!("_utf8mb4 X'{}' COLLATE utf8mb4_bin", hex::encode(text)),
                placeholder: |_| "?".into(),
                before_reading: "",
                impatience: (
                    "SET @tickonce_wait = CAST(COALESCE(@tickonce_wait, @@wait_timeout) AS UNSIGNED); SET SESSION wait_timeout = 10;",
                    "SET SESSION wait_timeout = CAST(COALESCE(@tickonce_wait, @@wait_timeout) AS UNSIGNED); SET @tickonce_wait = NULL",
                ),
            },
            #[cfg(feature = "sqlite")]
            Self::Sqlite(_) => Dialect {
                schemes: &["sqlite"],
                text: |text| format!("CAST(X'{}' AS TEXT)", hex::encode(text)),
                placeholder: |_| "?".into(),
                // A transaction that has only read cannot wait for another's write to end.
                before_reading: "DELETE FROM tickonce_inbox WHERE 0;",
                impatience: ("", ""),
            },
        }
    }

    /// The dialect, if it is the store's.
    fn dialect_of(&self, store: &Store) -> Result<Dialect> {
        let (dialect, scheme) = (
            self.dialect(),
            url::scheme(&store.to_string()).unwrap_or_default(),
        );
        match dialect.schemes.contains(&&*scheme) {
            true => Ok(dialect),
            false => Err(Error::invalid(format_args!(
                "the transaction is in a {} database, and the store is {store}; keep the store in the application's database",
                dialect.schemes[0]
            ))),
        }
    }

    /// Says how many rows it has changed.
    async fn execute(&mut self, sql: String) -> Result<u64> {
        let sql = AssertSqlSafe(sql);
        let rows = match self {
            #[cfg(feature = "postgres")]
            Self::Postgres(db) => db.execute(sql).await.map(|done| done.rows_affected()),
            #[cfg(feature = "mysql")]
            Self::MySql(db) => db.execute(sql).await.map(|done| done.rows_affected()),
            #[cfg(feature = "sqlite")]
            Self::Sqlite(db) => db.execute(sql).await.map(|done| done.rows_affected()),
        };
        rows.map_err(failure)
    }

    async fn execute_with(&mut self, sql: String, values: &[&str]) -> Result<u64> {
        macro_rules! on {
            ($db:ident) => {{
                let query = values
                    .iter()
                    .fold(sqlx::query(AssertSqlSafe(sql)), |query, value| {
                        query.bind(*value)
                    });
                $db.execute(query.persistent(false))
                    .await
                    .map(|done| done.rows_affected())
            }};
        }
        let rows = match self {
            #[cfg(feature = "postgres")]
            Self::Postgres(db) => on!(db),
            #[cfg(feature = "mysql")]
            Self::MySql(db) => on!(db),
            #[cfg(feature = "sqlite")]
            Self::Sqlite(db) => on!(db),
        };
        rows.map_err(failure)
    }

    async fn inbox_rows(&mut self, sql: String) -> Result<Vec<InboxRow>> {
        let sql = AssertSqlSafe(sql);
        match self {
            #[cfg(feature = "postgres")]
            Self::Postgres(db) => db
                .fetch_all(sql)
                .await
                .map_err(failure)?
                .iter()
                .map(inbox::row)
                .collect(),
            #[cfg(feature = "mysql")]
            Self::MySql(db) => {
                let rows = db.fetch_all(sql).await.map_err(failure)?.into_iter();
                rows.map(|row| inbox::row(&crate::store::mysql::Row(row)))
                    .collect()
            }
            #[cfg(feature = "sqlite")]
            Self::Sqlite(db) => db
                .fetch_all(sql)
                .await
                .map_err(failure)?
                .iter()
                .map(inbox::row)
                .collect(),
        }
    }
}

impl AppConnection<'_> {
    pub(crate) async fn insert(&mut self, store: &Store, rows: &[InboxRow]) -> Result<()> {
        let Dialect {
            text, placeholder, ..
        } = self.0.dialect_of(store)?;
        // Waits for a migration, which makes the table.
        store.inbox().await?;
        let values = rows.iter().zip(1..).map(|(row, place)| {
            let cells = [
                store.namespace(),
                &row.action,
                &row.handler,
                &row.key,
                &row.due,
                &row.delay,
            ];
            format!("({}, {})", cells.map(text).join(", "), placeholder(place))
        });
        let columns = "namespace, action, handler, task_key, due, delay, payload";
        let sql = format!(
            "INSERT INTO tickonce_inbox ({columns}) VALUES {}",
            Vec::from_iter(values).join(", ")
        );
        let payloads = Vec::from_iter(rows.iter().map(|row| &*row.payload));
        self.0.execute_with(sql, &payloads).await.map(drop)
    }

    /// The rows with these keys that the transaction can see, its own included.
    pub(crate) async fn waiting_rows(
        &mut self,
        store: &Store,
        keys: impl Iterator<Item = &str>,
    ) -> Result<Vec<InboxRow>> {
        let Dialect {
            text,
            before_reading,
            ..
        } = self.0.dialect_of(store)?;
        let (namespace, keys) = (
            text(store.namespace()),
            Vec::from_iter(keys.map(text)).join(", "),
        );
        store.inbox().await?;
        // Nothing else in the condition can use an index, or a long transaction would read all its rows again.
        let sql = format!(
            "{before_reading} {COLUMNS} FROM tickonce_inbox
             WHERE task_key IN ({keys}) AND CASE WHEN namespace = {namespace} AND error = '' THEN 1 ELSE 0 END = 1"
        );
        let mut rows = self.0.inbox_rows(sql).await?;
        rows.sort_by_key(|row| row.id);
        Ok(rows)
    }
}

impl AppTransaction {
    fn connection(&mut self) -> Connection<'_> {
        match &mut self.0 {
            #[cfg(feature = "postgres")]
            Owned::Postgres(transaction) => Connection::Postgres(transaction),
            #[cfg(feature = "mysql")]
            Owned::MySql(transaction) => Connection::MySql(transaction),
            #[cfg(feature = "sqlite")]
            Owned::Sqlite(transaction) => Connection::Sqlite(transaction),
        }
    }

    pub(crate) async fn commit(self) -> Result<()> {
        let committed = match self.0 {
            #[cfg(feature = "postgres")]
            Owned::Postgres(transaction) => transaction.commit().await,
            #[cfg(feature = "mysql")]
            Owned::MySql(transaction) => transaction.commit().await,
            #[cfg(feature = "sqlite")]
            Owned::Sqlite(transaction) => transaction.commit().await,
        };
        committed.map_err(failure)
    }

    /// Adds `write`, which changes only a record's state, unless the record has another version. [`Self::end`] must follow.
    pub(crate) async fn write(&mut self, store: &Store, write: &Write) -> Result<bool> {
        let mut db = self.connection();
        let Dialect {
            text,
            placeholder,
            impatience,
            ..
        } = db.dialect_of(store)?;
        let (Some(body), Some(expected)) = (&write.body, write.expected) else {
            return Ok(false);
        };
        if !impatience.0.is_empty() {
            db.execute(impatience.0.into()).await?;
        }
        let (version, state, kind) = (body.head.version, placeholder(1), Kind::Job as i64);
        let (namespace, name) = (text(store.namespace()), text(&write.name));
        let update = format!(
"UPDATE tickonce_records SET version = {version}, state = {state}
             WHERE namespace = {namespace} AND kind = {kind} AND name = {name} AND version = {expected}"
);
        Ok(db.execute_with(update, &[&body.state]).await? == 1)
    }

    /// Commits or rolls back, and leaves the session as it was.
    pub(crate) async fn end(mut self, commits: bool) -> Result<()> {
        let mut db = self.connection();
        let patient = db.dialect().impatience.1;
        if !patient.is_empty() {
            // Once sqlx has ended the transaction, the connection is back in its pool.
            let end = if commits { "COMMIT" } else { "ROLLBACK" };
            db.execute(format!("{end} AND NO CHAIN; {patient}")).await?;
        }
        if commits { self.commit().await } else { Ok(()) }
    }
}

impl fmt::Debug for AppConnection<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AppConnection").finish_non_exhaustive()
    }
}

impl fmt::Debug for AppTransaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AppTransaction").finish_non_exhaustive()
    }
}
