//! TLS where sqlx's verdict on a certificate is not that of `psql`.
//!
//! sqlx accepts neither a verifier nor a stream. So we make the TLS connection
//! ourselves, and hand it over through a Unix socket in a private folder.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use sqlx::postgres::{PgConnectOptions, PgSslMode};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, split};
use tokio::net::{TcpStream, UnixListener};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::ServerName;

use super::options::Host;
use super::trust;
use crate::store::sql::certificate::{IS_AN_AUTHORITY, IS_VERSION_1};

/// The protocol's SSLRequest: its length, and its code.
const ASK_FOR_TLS: [u8; 8] = (8 << 32 | 80_877_103_u64).to_be_bytes();

/// Connects as sqlx does, and through a relay for `verify-ca`, or if sqlx refuses the certificate for its form.
pub(super) async fn connect<T, F: Future<Output = sqlx::Result<T>>>(
    host: &Host,
    log_in: impl Fn(PgConnectOptions) -> F,
) -> sqlx::Result<T> {
    // sqlx trusts the system's authorities too. With no check of the name, any site's certificate would do.
    if matches!(host.options.get_ssl_mode(), PgSslMode::VerifyCa) {
        return hand_over(host, secure(host).await?, log_in).await;
    }
    // Each of sqlx's refusals would be a line in the server's log.
    if host.needs_relay.load(Relaxed)
        && let Ok(server) = secure(host).await
    {
        return hand_over(host, server, log_in).await;
    }
    let answer = log_in(host.options.clone()).await;
    // sqlx does not say which file it has not found.
    if matches!(&answer, Err(sqlx::Error::Io(error)) if error.kind() == io::ErrorKind::NotFound) {
        trust::config(host)?;
    }
    let is_for_form = answer.as_ref().is_err_and(|error| {
        let text = error.to_string();
        text.contains(IS_AN_AUTHORITY) || text.contains(IS_VERSION_1)
    });
    host.needs_relay.store(is_for_form, Relaxed);
    match is_for_form {
        true => hand_over(host, secure(host).await?, log_in).await,
        false => answer,
    }
}

async fn secure(host: &Host) -> io::Result<TlsStream<TcpStream>> {
    let config = trust::config(host)?;
    let name = host.options.get_host().trim_matches(['[', ']']);
    let address = host.address.as_deref().unwrap_or(name);
    let mut server = TcpStream::connect((address, host.options.get_port())).await?;
    server.set_nodelay(true)?;
    server.write_all(&ASK_FOR_TLS).await?;
    if server.read_u8().await? != b'S' {
        return Err(io::Error::other("server does not support TLS"));
    }
    let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
    let connector = TlsConnector::from(Arc::new(config));
    let secured = connector.connect(name, server).await;
    secured.map_err(|error| io::Error::other(crate::tls::root_cause(&error)))
}

async fn hand_over<T, F: Future<Output = sqlx::Result<T>>>(
    host: &Host,
    server: TlsStream<TcpStream>,
    log_in: impl Fn(PgConnectOptions) -> F,
) -> sqlx::Result<T> {
    let (folder, listener) = listen(host.options.get_port()).map_err(|error| {
        io::Error::other(format!(
            "checking this server's certificate takes a socket in {}, which cannot be made ({error}); \
             set TMPDIR to a writable folder with a short path",
            std::env::temp_dir().display()
        ))
    })?;
    let options = host.options.clone().socket(&folder.0);
    let options = options.ssl_mode(PgSslMode::Disable);
    let relay = async {
        let (mut client, _) = listener.accept().await?;
        drop(folder);
        tokio::spawn(async move {
            let (mut requests, mut to_client) = client.split();
            let (mut replies, mut to_server) = split(server);
            // When either side hangs up, so does the other.
            tokio::select! {
                _ = copy(&mut requests, &mut to_server) => {}
                _ = copy(&mut replies, &mut to_client) => {}
            }
        });
        Ok(())
    };
    let (db, ()) = tokio::try_join!(log_in(options), relay)?;
    Ok(db)
}

/// Removed when it is dropped.
struct Folder(PathBuf);

impl Drop for Folder {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.0).ok();
    }
}

/// Listens where sqlx looks for a server's socket, in a new folder that only our user can enter.
fn listen(port: u16) -> io::Result<(Folder, UnixListener)> {
    let random = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
    let path = std::env::temp_dir().join(format!("tickonce-{random:016x}"));
    DirBuilder::new().mode(0o700).create(&path)?;
    let folder = Folder(path);
    let listener = UnixListener::bind(folder.0.join(format!(".s.PGSQL.{port}")))?;
    Ok((folder, listener))
}
