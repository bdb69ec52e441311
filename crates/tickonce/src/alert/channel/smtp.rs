//! One mail over one connection. lettre's transport is not used, since it gives
//! up on every recipient if one is refused.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use lettre::Address;
use lettre::transport::smtp::authentication::{Credentials, Mechanism};
use lettre::transport::smtp::client::{AsyncSmtpConnection, AsyncTokioStream};
use lettre::transport::smtp::commands::{Data, Mail, Rcpt};
use lettre::transport::smtp::extension::{ClientId, MailParameter};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use tickonce_core::secrets::Secrets;
use tokio::net::TcpStream;

use super::mail::Addresses;
use super::smtp_tls::Secured;
use super::{Blame, Failure, Receipt, Result, at, trust};

const FORMS: &str = "write smtps://HOST for TLS, smtp+starttls://HOST for STARTTLS, or smtp://HOST for neither, each with an optional :PORT";
/// The mail has been taken by then, so a server that says no goodbye must not fail it.
const GOODBYE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq)]
enum Tls {
    None,
    Implicit,
    Starttls,
}

pub(super) struct Server {
    host: String,
    port: u16,
    tls: Tls,
    sign_in: Option<(String, String)>,
    ca: Option<PathBuf>,
}

impl Server {
    /// No error repeats the URL, which may hold a password.
    pub(super) fn new(
        url: &str,
        sign_in: Option<(String, String)>,
        ca: Option<PathBuf>,
    ) -> Result<Self> {
        let wrong = || format!("the SMTP server's URL is not understood; {FORMS}");
        let url = Url::parse(url.trim()).map_err(|_| wrong())?;
        let (tls, port) = match url.scheme() {
            "smtp" => (Tls::None, 25),
            "smtps" => (Tls::Implicit, 465),
            "smtp+starttls" => (Tls::Starttls, 587),
            _ => return Err(wrong()),
        };
        // Ignoring `?tls=required` would send in the clear.
        let is_bare = url.query().is_none() && url.fragment().is_none() && url.path().len() <= 1;
        let host = (url.host_str().filter(|host| is_bare && !host.is_empty())).ok_or_else(wrong)?;
        let host = host.trim_matches(['[', ']']).to_ascii_lowercase();
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let sign_in = match (sign_in, url.username(), url.password()) {
            (given, "", None) => given,
            (None, user, Some(password)) => Some((decode(user), decode(password))),
            _ => return Err("give the user and the password together, and only once".into()),
        };
        let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        if tls == Tls::None && (ca.is_some() || (sign_in.is_some() && !is_local)) {
            let what = if ca.is_some() { "a CA" } else { "a password" };
            return Err(format!(
                "{what} needs TLS, and smtp:// has none; write smtps://HOST or smtp+starttls://HOST"
            ));
        }
        Ok(Self {
            host,
            port: url.port().unwrap_or(port),
            tls,
            sign_in,
            ca,
        })
    }

    pub(super) async fn send(
        &self,
        addresses: &Addresses,
        message: &str,
    ) -> Result<Receipt, Failure> {
        let mut secrets = Secrets::default();
        if let Some((user, password)) = &self.sign_in {
            secrets.add_with_words(password);
            for sent in [password, &format!("\0{user}\0{password}")] {
                secrets.add_with_words(&BASE64_STANDARD.encode(sent));
            }
        }
        let explain = |cause: String| {
            format!(
                "mail server {}:{}: {}",
                self.host,
                self.port,
                secrets.hide(&cause)
            )
        };
        let sent = async { deliver(self.connect().await?, addresses, message).await };
        let mut receipt = (sent.await).map_err(|it| it.blame.because(explain(it.cause)))?;
        receipt.remark = receipt.remark.map(explain);
        Ok(receipt)
    }

    async fn connect(&self) -> Result<AsyncSmtpConnection> {
        let hello = ClientId::default();
        let connect = AsyncSmtpConnection::connect_with_transport(self.stream().await?, &hello);
        let mut connection = connect.await.map_err(at("cannot connect"))?;
        if let Some((user, password)) = self.sign_in.clone() {
            let credentials = Credentials::new(user, password);
            let signed_in = connection.auth(&[Mechanism::Plain, Mechanism::Login], &credentials);
            signed_in.await.map_err(at("cannot sign in"))?;
        }
        Ok(connection)
    }

    async fn stream(&self) -> Result<Box<dyn AsyncTokioStream>> {
        let host = &*self.host;
        let socket =
            async || (TcpStream::connect((host, self.port)).await).map_err(at("cannot connect"));
        if self.tls == Tls::None {
            return Ok(Box::new(socket().await?));
        }
        let (trust, socket) = (trust(self.ca.clone()).await?, socket().await?);
        Ok(Box::new(match self.tls {
            Tls::Starttls => Secured::on_request(socket, host, trust).await?,
            _ => Secured::at_once(socket, host, trust).await?,
        }))
    }
}

async fn deliver(
    mut connection: AsyncSmtpConnection,
    addresses: &Addresses,
    message: &str,
) -> Result<Receipt, Failure> {
    let from = addresses.from.as_ref().map(|from| from.email.clone());
    let is_ascii = addresses.to.iter().all(|to| to.is_ascii()) && message.is_ascii();
    let options = Vec::from_iter((!is_ascii).then_some(MailParameter::SmtpUtfEight));
    (connection.command(Mail::new(from, options)).await).map_err(at("the sender was refused"))?;
    let (mut refused, mut deferred) = (Vec::new(), Vec::new());
    for to in &addresses.to {
        let address: Address = to.parse().map_err(at(to))?;
        match connection.command(Rcpt::new(address, Vec::new())).await {
            Ok(_) => {}
            Err(error) if error.is_transient() => {
                refused.push(format!("{to} was put off: {error}"));
                deferred.push(to.clone());
            }
            Err(error) if error.status().is_some() => {
                refused.push(format!("{to} was refused: {error}"));
            }
            Err(error) => return Err(error.to_string().into()),
        }
    }
    if refused.len() == addresses.to.len() {
        return Err(match deferred.is_empty() {
            true => Blame::Recipients.because(refused.join("; ")),
            false => Blame::Other.because(refused.join("; ")),
        });
    }
    (connection.command(Data).await).map_err(at("the mail was refused"))?;
    // The connection adds the last line's end.
    let message = message.strip_suffix("\r\n").unwrap_or(message);
    if let Err(error) = connection.message(message.as_bytes()).await {
        let cause = format!("the mail was not taken: {error}");
        return Err(match error.is_permanent() {
            true => Blame::Text.because(cause),
            false => Blame::Other.because(cause),
        });
    }
    tokio::time::timeout(GOODBYE, connection.quit()).await.ok();
    let remark = (!refused.is_empty()).then(|| refused.join("; "));
    Ok(Receipt { remark, deferred })
}
