//! Reading another scheduler's tables, in one snapshot that cannot write.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, TryStreamExt};
use reqwest::Url;
use sqlx::{AssertSqlSafe, Column, ConnectOptions};

use crate::failure::Failure;

const CONNECTING: Duration = Duration::from_secs(10);
/// A query waits for ever on a table that another session has locked.
const QUERYING: Duration = Duration::from_secs(300);

pub(super) enum Source {
    #[cfg(feature = "postgres")]
    Postgres(sqlx::PgConnection),
    #[cfg(feature = "mysql")]
    MySql(sqlx::MySqlConnection),
}

/// A URL's parameters. Whoever takes one removes it.
type Parameters = BTreeMap<String, String>;

impl Source {
    /// Takes a store's URL with one host, with or without `jdbc:` in front. No error repeats it.
    pub(super) async fn connect(url: &str) -> Result<Self, Failure> {
        let url = url.trim();
        // Otherwise what looks like a host and a port may be part of a password.
        let is_plain = url.matches('@').count() == 1;
        let mut url = Url::parse(url.strip_prefix("jdbc:").unwrap_or(url)).map_err(malformed)?;
        let mut parameters: Parameters = url.query_pairs().into_owned().collect();
        parameters.retain(|key, value| !is_javas_own(key, value));
        url.set_query(None);
        let server = match (
            url.username(),
            url.host_str().filter(|_| is_plain),
            url.port(),
        ) {
            ("", ..) | (_, None, _) => String::new(),
            (_, Some(host), None) => format!(" at {host}"),
            (_, Some(host), Some(port)) => format!(" at {host}:{port}"),
        };
        let open = async {
            match url.scheme() {
                #[cfg(feature = "postgres")]
                "postgres" | "postgresql" => postgres(url, parameters).await,
                #[cfg(feature = "mysql")]
                "mysql" | "mariadb" => mysql(url, parameters).await,
                _ => Err(malformed("that kind of database cannot be read")),
            }
        };
        let opened = tokio::time::timeout(CONNECTING, open).await;
        let silent = |_| Err(unreachable(format_args!("no answer in {CONNECTING:?}")));
        opened
            .unwrap_or_else(silent)
            .map_err(|failure| match failure {
                Failure::Failed(cause) => {
                    Failure::Failed(format!("cannot connect to the database{server}: {cause}"))
                }
                failure => failure,
            })
    }

    /// The caller answers for `sql`: it must hold no text of the user's that has not been checked.
    /// A table that does not exist is bad input.
    pub(super) async fn rows(&mut self, sql: &str) -> Result<Vec<Row>, Failure> {
        // With no prepared statement, both servers send every value as text.
        let query = sqlx::raw_sql(AssertSqlSafe(sql.to_owned()));
        let read = async {
            match self {
                #[cfg(feature = "postgres")]
                Self::Postgres(connection) => collect(query.fetch(connection), postgres_cell).await,
                #[cfg(feature = "mysql")]
                Self::MySql(connection) => {
                    let cell =
                        |row: &sqlx::mysql::MySqlRow, at| sqlx::Row::try_get_unchecked(row, at);
                    collect(query.fetch(connection), cell).await
                }
            }
        };
        let failed =
            |cause: &dyn Display| Failure::Failed(format!("cannot read the tables: {cause}"));
        let rows = tokio::time::timeout(QUERYING, read).await;
        let rows = rows.map_err(|_| failed(&format_args!("no answer in {QUERYING:?}")))?;
        rows.map_err(|error| match error.as_database_error() {
            Some(error) if matches!(error.code().as_deref(), Some("42P01" | "42S02")) => {
                Failure::bad_input(error.message())
            }
            Some(error) => failed(&error.message()),
            None => failed(&error),
        })
    }
}

#[cfg(feature = "postgres")]
async fn postgres(mut url: Url, mut parameters: Parameters) -> Result<Source, Failure> {
    use sqlx::postgres::{PgConnectOptions, PgSslMode};

    let has_root = parameters.contains_key("sslrootcert");
    for key in "dbname host hostaddr options password port sslcert sslkey sslmode sslrootcert user"
        .split(' ')
    {
        if let Some(value) = parameters.remove(key) {
            url.query_pairs_mut().append_pair(key, &value);
        }
    }
    refuse_others(&parameters)?;
    let options = PgConnectOptions::from_url(&url).map_err(malformed)?;
    // As for a store: sqlx would otherwise take any certificate, although it was told whom to trust.
    let mode = match options.get_ssl_mode() {
        PgSslMode::Allow | PgSslMode::Prefer if has_root => PgSslMode::VerifyFull,
        PgSslMode::Require if has_root => PgSslMode::VerifyCa,
        mode => mode,
    };
    let options = options.ssl_mode(mode).extra_float_digits(None);
    let mut source = Source::Postgres(options.connect().await.map_err(unreachable)?);
    source
        .rows("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        .await?;
    Ok(source)
}

#[cfg(feature = "postgres")]
fn postgres_cell(row: &sqlx::postgres::PgRow, at: usize) -> sqlx::Result<Option<Vec<u8>>> {
    use sqlx::{Row, TypeInfo};

    match row.column(at).type_info().name() {
        "BYTEA" => row.try_get(at),
        _ => Ok(row
            .try_get_unchecked::<Option<String>, _>(at)?
            .map(String::into_bytes)),
    }
}

#[cfg(feature = "mysql")]
async fn mysql(url: Url, mut parameters: Parameters) -> Result<Source, Failure> {
    use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};

    let [user, password, tls, ca, cert, key, socket] =
        ["user", "password", "tls", "ca", "cert", "key", "socket"]
            .map(|key| parameters.remove(key));
    refuse_others(&parameters)?;
    if url.path().trim_matches('/').is_empty() {
        return Err(malformed("it names no database"));
    }
    let mode = match (
        tls.map(|tls| tls.to_ascii_lowercase()).as_deref(),
        ca.is_some() || cert.is_some(),
    ) {
        (Some("true"), _) | (None, true) => MySqlSslMode::VerifyIdentity,
        (Some("false"), false) => MySqlSslMode::Disabled,
        (None, false) => MySqlSslMode::Preferred,
        _ => {
            return Err(Failure::bad_input(
                "tls must be true or false, and cannot be false with ca or cert",
            ));
        }
    };
    let mut options = MySqlConnectOptions::from_url(&url)
        .map_err(malformed)?
        .ssl_mode(mode);
    options = user
        .iter()
        .fold(options, |options, user| options.username(user));
    options = password
        .iter()
        .fold(options, |options, password| options.password(password));
    options = ca.into_iter().fold(options, MySqlConnectOptions::ssl_ca);
    options = cert
        .into_iter()
        .fold(options, MySqlConnectOptions::ssl_client_cert);
    options = key
        .into_iter()
        .fold(options, MySqlConnectOptions::ssl_client_key);
    options = socket
        .into_iter()
        .fold(options, MySqlConnectOptions::socket);
    let mut source = Source::MySql(options.connect().await.map_err(unreachable)?);
    source
        .rows("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        .await?;
    source
        .rows("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
        .await?;
    Ok(source)
}

/// What JDBC URLs commonly hold, and that asks for nothing here.
fn is_javas_own(key: &str, value: &str) -> bool {
    let harmless = "allowMultiQueries allowPublicKeyRetrieval autoReconnect characterEncoding \
                    serverTimezone useUnicode zeroDateTimeBehavior";
    harmless.split(' ').any(|known| known == key) || (key, value) == ("useSSL", "false")
}

/// One that was ignored could be a demand for TLS. It is not named: it may be the tail of a password.
fn refuse_others(parameters: &Parameters) -> Result<(), Failure> {
    match parameters.is_empty() {
        true => Ok(()),
        false => Err(Failure::bad_input(
            "the URL has a parameter that a tickonce store's URL does not take; leave out those that are for Java's driver",
        )),
    }
}

fn malformed(cause: impl Display) -> Failure {
    Failure::bad_input(format_args!(
        "the database's URL cannot be used: {cause}; write postgres://USER:PASSWORD@HOST/DATABASE or mysql://…, and percent-encode signs in the password"
    ))
}

fn unreachable(cause: impl Display) -> Failure {
    Failure::Failed(cause.to_string())
}

async fn collect<R: sqlx::Row>(
    mut stream: impl Stream<Item = sqlx::Result<R>> + Unpin,
    cell: impl Fn(&R, usize) -> sqlx::Result<Option<Vec<u8>>>,
) -> sqlx::Result<Vec<Row>> {
    let mut rows: Vec<Row> = Vec::new();
    while let Some(row) = stream.try_next().await? {
        let columns = match rows.first() {
            Some(first) => first.columns.clone(),
            None => {
                let names = row
                    .columns()
                    .iter()
                    .map(|column| column.name().to_ascii_lowercase());
                Arc::new(names.zip(0..).collect())
            }
        };
        let cells = (0..row.len())
            .map(|at| cell(&row, at))
            .collect::<Result<_, _>>()?;
        rows.push(Row { columns, cells });
    }
    Ok(rows)
}

/// A column is asked for in lower case. One that is NULL, or not there, has no value.
pub(super) struct Row {
    columns: Arc<HashMap<String, usize>>,
    cells: Vec<Option<Vec<u8>>>,
}

impl Row {
    pub(super) fn bytes(&self, column: &str) -> Option<&[u8]> {
        self.cells[*self.columns.get(column)?].as_deref()
    }

    pub(super) fn text(&self, column: &str) -> Option<&str> {
        str::from_utf8(self.bytes(column)?).ok()
    }

    pub(super) fn number(&self, column: &str) -> Option<i64> {
        self.text(column)?.trim().parse().ok()
    }

    /// A boolean, or what Java's drivers write for one into a column of text, numbers or bits.
    pub(super) fn flag(&self, column: &str) -> bool {
        let first = self.bytes(column).and_then(<[u8]>::first);
        matches!(first, Some(b't' | b'T' | b'y' | b'Y' | b'1' | 1))
    }
}
