//! From a URL to a snapshot of another scheduler's database.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use reqwest::Url;
use sqlx::ConnectOptions;

use super::sql::Source;
use crate::failure::Failure;

const CONNECTING: Duration = Duration::from_secs(10);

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
        parameters.retain(|key, value| !is_javas_own(key, value) && !key.starts_with("shedlock_"));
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
}

#[cfg(feature = "postgres")]
async fn postgres(mut url: Url, mut parameters: Parameters) -> Result<Source, Failure> {
    use sqlx::postgres::PgConnectOptions;

    let has_root = parameters.contains_key("sslrootcert");
    for key in "application_name dbname host hostaddr options password port sslcert sslkey sslmode sslrootcert user"
        .split(' ')
    {
        if let Some(value) = parameters.remove(key) {
            url.query_pairs_mut().append_pair(key, &value);
        }
    }
    refuse_others(&parameters)?;
    let options = PgConnectOptions::from_url(&url).map_err(malformed)?;
    let mode = tickonce::tls::postgres_mode(options.get_ssl_mode(), has_root);
    let options = options.ssl_mode(mode).extra_float_digits(None);
    let mut source = Source::Postgres(options.connect().await.map_err(unreachable)?);
    source
        .rows("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        .await?;
    Ok(source)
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
            "the URL has a parameter that the importer does not know; keep only those for the server, the account and TLS, as in a store's URL",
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
