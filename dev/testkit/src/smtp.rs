//! A throw-away mail server: aiosmtpd.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rustix::process::Signal;

use crate::{
    server::{self, Server, USER},
    tls,
};

/// It stores each mail as Python's own parser reads it, so that tests do not judge by their sender's rules.
const SCRIPT: &str = r#"
import asyncio, email, email.policy, json, os, ssl, sys
from aiosmtpd.smtp import SMTP, AuthResult, Envelope, LoginPassword, Session

port, security, certificate, key, user, password = sys.argv[1:]
context = None
if security != "Plain":
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)

class Sink:
    async def handle_RCPT(
        self, server: SMTP, session: Session, envelope: Envelope, address: str, options: list
    ) -> str:
        if address.startswith("gone@"):
            return "550 no such user"
        if address.startswith("busy@") and not os.path.exists("free"):
            return "450 4.2.0 greylisted, try again later"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server: SMTP, session: Session, envelope: Envelope) -> str:
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        if "spam.test" in mail.get_content():
            return "554 5.7.1 message content rejected"
        found = {
            "from": envelope.mail_from,
            "to": envelope.rcpt_tos,
            "headers": {name.lower(): str(value) for name, value in mail.items()},
            "body": mail.get_content().replace("\r\n", "\n"),
            "tls": server.transport.get_extra_info("ssl_object") is not None,
            "signed_in": bool(session.authenticated),
        }
        with open("next", "w") as file:
            json.dump(found, file)
        os.rename("next", f"mail-{sum(name.startswith('mail-') for name in os.listdir())}")
        return "250 OK"

def sign_in(
    server: SMTP, session: Session, envelope: Envelope, mechanism: str, given: LoginPassword
) -> AuthResult:
    if (given.login, given.password) == (user.encode(), password.encode()):
        return AuthResult(success=True)
    return AuthResult(success=False, handled=False, message=f"535 not {given.password.decode()}")

def connection() -> SMTP:
    return SMTP(
        Sink(),
        hostname="localhost",
        authenticator=sign_in,
        auth_require_tls=security == "Starttls",
        tls_context=context if security == "Starttls" else None,
    )

async def main() -> None:
    implicit = context if security == "Tls" else None
    server = await asyncio.get_running_loop().create_server(
        connection, "127.0.0.1", int(port), ssl=implicit
    )
    await server.serve_forever()

asyncio.run(main())
"#;

/// How an [`Smtp`] server is reached.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Security {
    /// It has no TLS.
    Plain,
    /// It offers STARTTLS, and would take mail without.
    Starttls,
    /// It speaks TLS from the start.
    Tls,
}

/// A mail server that keeps what it is sent, with or without sign-in. It refuses
/// the recipient `gone@…` and a mail that mentions `spam.test`, puts off the
/// recipient `busy@…`, and repeats a wrong password in its answer.
pub struct Smtp {
    server: Server,
    security: Security,
    password: String,
}

impl Smtp {
    /// Starts one.
    pub fn start(security: Security) -> Self {
        Self::launch(security, None)
    }

    /// Starts one with this certificate, whose key is [`key_file`](crate::key_file).
    pub fn start_showing(security: Security, certificate: &Path) -> Self {
        Self::launch(security, Some(certificate))
    }

    fn launch(security: Security, certificate: Option<&Path>) -> Self {
        let (server, password) = (Server::new("smtp", Signal::KILL), server::password());
        server.write("sink.py", SCRIPT);
        // Debian's modules are for Debian's Python, which need not be the first on PATH.
        let pythons = ["/usr/bin/python3", "python3"].map(PathBuf::from);
        let python = pythons.iter().find(|python| {
            server::try_run(server.command(python).args(["-c", "import aiosmtpd"])).is_ok()
        });
        let python = python.expect(
            "aiosmtpd is missing: run scripts/test, or install it (Debian: `apt-get install python3-aiosmtpd`)",
        );
        let files = match (security, certificate) {
            (Security::Plain, _) => [PathBuf::new(), PathBuf::new()],
            (_, Some(own)) => [own.into(), tls::key_file()],
            (_, None) => [tls::file(tls::CERTIFICATE).into(), tls::key_file()],
        };
        let mut command = server.command(python);
        command.args([
            "sink.py",
            &server.port().to_string(),
            &format!("{security:?}"),
        ]);
        command.args(files).args([USER, &password]);
        server.start(&mut command, |_| server.is_listening());
        Self {
            server,
            security,
            password,
        }
    }

    /// Its URL, which asks for its kind of TLS and holds no password.
    pub fn url(&self) -> String {
        let scheme = match self.security {
            Security::Plain => "smtp",
            Security::Starttls => "smtp+starttls",
            Security::Tls => "smtps",
        };
        format!("{scheme}://127.0.0.1:{}", self.port())
    }

    /// The loopback port.
    pub fn port(&self) -> u16 {
        self.server.port()
    }

    /// The user and the password that it accepts.
    pub fn account(&self) -> (&str, &str) {
        (USER, &self.password)
    }

    /// From now on it takes mail for `busy@…`.
    pub fn free_busy(&self) {
        self.server.write("free", "");
    }

    /// The mails so far, oldest first. Each is JSON with `from` and `to` (the
    /// envelope), `headers` (decoded, by lower-case name), `body`, `tls` and `signed_in`.
    pub fn mails(&self) -> Vec<String> {
        let read = |number| fs::read_to_string(self.server.dir().join(format!("mail-{number}")));
        (0..).map_while(|number: u32| read(number).ok()).collect()
    }
}
