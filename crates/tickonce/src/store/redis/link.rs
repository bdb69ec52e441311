//! One connection, which any number of calls share.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, Pipeline, RedisConnectionInfo, ServerError, Value, cmd};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio_rustls::rustls::pki_types::ServerName;

use super::read;
use super::settings::{Account, Mode, Server, Settings};
use crate::{Error, Result};

#[derive(Clone)]
pub(super) struct Link {
    /// Ends with the last clone, even if the server owes it replies. It is
    /// dropped first, so that this end is not taken for a break.
    _driver: Arc<JoinSet<()>>,
    connection: MultiplexedConnection,
    is_broken: Arc<AtomicBool>,
}

/// Told when a connection is closed by the other side, as at a restart.
pub(super) type Breaks = Arc<Notify>;

/// What a server must turn out to be.
#[derive(Clone, Copy)]
pub(super) enum Role<'a> {
    Primary,
    Sentinel(&'a Account),
    /// A cluster's replica needs no refusing: it redirects every call.
    ClusterNode,
}

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

pub(super) async fn dial(settings: &Settings, server: &Server) -> Result<Box<dyn Stream>> {
    let socket = TcpStream::connect((&*server.host, server.port)).await;
    let socket = socket.map_err(Error::unavailable)?;
    socket.set_nodelay(true).map_err(Error::unavailable)?;
    let Some(tls) = &settings.tls else {
        return Ok(Box::new(socket));
    };
    let name = ServerName::try_from(server.host.clone()).map_err(Error::invalid)?;
    let stream = tls.connect(name, socket).await;
    let failed = |error| Error::unavailable(crate::tls::root_cause(&error)).about("TLS");
    Ok(Box::new(stream.map_err(failed)?))
}

impl Link {
    pub(super) async fn open(
        settings: &Settings,
        server: &Server,
        role: Role<'_>,
        breaks: &Breaks,
    ) -> Result<Self> {
        let open = async {
            let mut link = Self::over(dial(settings, server).await?, breaks).await?;
            link.greet(settings, role).await?;
            Ok(link)
        };
        open.await.map_err(|error: Error| error.about(server))
    }

    async fn over(stream: Box<dyn Stream>, breaks: &Breaks) -> Result<Self> {
        let info = RedisConnectionInfo::default().set_skip_set_lib_name();
        // Callers have timeouts of their own.
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let opened = MultiplexedConnection::new_with_config(&info, stream, config).await;
        let (connection, drive) = opened.map_err(Error::unavailable)?;
        let mut driver = JoinSet::new();
        let is_broken = Arc::new(AtomicBool::new(false));
        let (broke, breaks) = (is_broken.clone(), breaks.clone());
        driver.spawn(async move {
            drive.await;
            broke.store(true, Ordering::Relaxed);
            breaks.notify_one();
        });
        Ok(Self {
            _driver: Arc::new(driver),
            connection,
            is_broken,
        })
    }

    pub(super) fn is_broken(&self) -> bool {
        self.is_broken.load(Ordering::Relaxed)
    }

    async fn greet(&mut self, settings: &Settings, role: Role<'_>) -> Result<()> {
        let (account, where_to) = match role {
            Role::Sentinel(account) => (account, "as sentinel_password (and sentinel_user)"),
            _ => (&settings.account, "as [USER]:PASSWORD@ before the host"),
        };
        let refused = |code: &str| {
            Error::unavailable(format_args!(
                "the password is wrong, missing or not wanted ({code}); it goes {where_to}"
            ))
        };
        if account.user.is_some() || account.password.is_some() {
            let mut auth = cmd("AUTH");
            auth.arg(&account.user)
                .arg(account.password.as_deref().unwrap_or_default());
            if let Value::ServerError(error) = self.send(&auth).await? {
                check_room(&error)?;
                // Only "unknown command" quotes the arguments.
                let cause = error.details().filter(|text| !text.starts_with("unknown"));
                let cause = cause.unwrap_or_default();
                return Err(refused(&format!("{} {cause}", error.code())));
            }
        }
        // Unlike `ROLE`, no access rule can forbid this.
        let about: HashMap<String, Value> = match self.send(cmd("HELLO").arg(2)).await {
            Ok(Value::ServerError(error)) if error.code() == "NOAUTH" => {
                return Err(refused("NOAUTH"));
            }
            Ok(Value::ServerError(error)) if matches!(error.code(), "ERR" | "NOPROTO") => {
                check_room(&error)?;
                return Err(Error::invalid(format_args!(
                    "it refuses the command HELLO ({}), so it is a proxy or older than Redis 6; \
                     connect straight to a Redis of version 6 or later",
                    error.details().unwrap_or_default().trim()
                )));
            }
            Ok(reply) => read(reply)?,
            Err(error) => {
                return Err(error.about(
                    "the connection ended at the command HELLO, as it does with a proxy that \
                     lacks it, and with a server that needs TLS or has no room for a client",
                ));
            }
        };
        let is = |key, value: &str| about.get(key) == Some(&Value::BulkString(value.into()));
        let wrong_scheme = |what, scheme| {
            let message = format_args!("it is {what}; use {scheme}");
            Err(Error::invalid(message))
        };
        match role {
            Role::Sentinel(_) if is("mode", "sentinel") => Ok(()),
            Role::ClusterNode if is("mode", "cluster") => Ok(()),
            _ if is("mode", "sentinel") => {
                wrong_scheme("a sentinel", "redis+sentinel://HOST,HOST/MASTER")
            }
            _ if is("mode", "cluster") => wrong_scheme("a node of a cluster", "redis+cluster://"),
            Role::Sentinel(_) | Role::ClusterNode => wrong_scheme("a single server", "redis://"),
            Role::Primary if is("role", "replica") => {
                Err(Error::unavailable(match settings.mode {
                    Mode::Single => "it is a replica; connect to the primary",
                    _ => "it is a replica, though a sentinel names it as the primary",
                }))
            }
            Role::Primary if settings.database == 0 => Ok(()),
            Role::Primary => read(self.send(cmd("SELECT").arg(settings.database)).await?),
        }
    }

    /// The server's refusal is a reply like any other.
    pub(super) async fn send(&mut self, command: &Cmd) -> Result<Value> {
        let reply = self.connection.send_packed_command(command).await;
        reply.map_err(Error::unavailable)
    }

    /// Sends the commands with no other call's between them.
    pub(super) async fn send_all(&mut self, commands: &Pipeline) -> Result<Vec<Value>> {
        let replies = (self.connection).send_packed_commands(commands, 0, commands.len());
        replies.await.map_err(Error::unavailable)
    }
}

/// A server with no room says so in answer to whatever is asked first.
fn check_room(error: &ServerError) -> Result<()> {
    match error.details() {
        Some(text) if text.starts_with("max number of clients") => Err(Error::unavailable(
            format_args!("{text}; raise its maxclients, or close other clients"),
        )),
        _ => Ok(()),
    }
}
