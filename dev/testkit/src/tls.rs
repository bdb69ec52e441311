//! Throw-away certificates, made once for each test process.

use std::{
    path::PathBuf,
    sync::{
        LazyLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use rustix::process::Signal;

use crate::server::{self, Server};

pub(crate) const CA: &str = "ca.crt";
pub(crate) const CERTIFICATE: &str = "server.crt";
pub(crate) const KEY: &str = "server.key";

/// The nodes of a Redis Cluster show each other their certificate as clients too.
const CONFIG: &str = "
[req]
distinguished_name = name
[name]
[authority]
basicConstraints = critical, CA:true
keyUsage = critical, keyCertSign
subjectKeyIdentifier = hash
[server]
basicConstraints = critical, CA:false
keyUsage = critical, digitalSignature
extendedKeyUsage = serverAuth, clientAuth
subjectAltName = DNS:localhost, IP:127.0.0.1
authorityKeyIdentifier = keyid
";

/// Never started: it is here for a folder that servers can read and that goes with the process.
static FOLDER: LazyLock<Server> = LazyLock::new(|| {
    let folder = Server::new("tls", Signal::KILL);
    folder.write("openssl.cnf", CONFIG);
    let openssl = |args: &str| folder.openssl(args);
    let request = |name: &str| {
        format!(
            "req -config openssl.cnf -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
             -subj /CN=tickonce-{name} -keyout {name}.key"
        )
    };
    for name in ["ca", "wrong-ca"] {
        openssl(&format!(
            "{} -x509 -extensions authority -days 30 -out {name}.crt",
            request(name)
        ));
    }
    openssl(&format!("{} -out server.csr", request("server")));
    openssl(
        "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -set_serial 1 -days 30 \
         -extfile openssl.cnf -extensions server -out server.crt",
    );
    folder
});

/// The PEM file of the authority behind every TLS server of this process. Their
/// certificate is for `localhost` and `127.0.0.1`, and they ask clients for none.
pub fn ca_file() -> PathBuf {
    file(CA).into()
}

/// The PEM file of an authority that has signed nothing, for tests that a
/// server's certificate is checked.
pub fn wrong_ca_file() -> PathBuf {
    file("wrong-ca.crt").into()
}

/// The key of the servers' certificate, and of those that [`self_signed`] and [`version_1`] make.
pub fn key_file() -> PathBuf {
    file(KEY).into()
}

/// A new certificate from plain `openssl req -x509`, with options such as `-subj /CN=localhost`.
pub fn self_signed(options: &str) -> PathBuf {
    try_self_signed(options).unwrap()
}

/// A new self-signed certificate for `127.0.0.1` of X.509 version 1, which has no extensions.
pub fn version_1() -> PathBuf {
    let options = "-config openssl.cnf -subj /CN=127.0.0.1";
    // Before OpenSSL 3.2 there is no such option, and no need for it.
    try_self_signed(&format!("{options} -x509v1")).unwrap_or_else(|_| self_signed(options))
}

fn try_self_signed(options: &str) -> Result<PathBuf, String> {
    static MADE: AtomicUsize = AtomicUsize::new(0);
    let name = format!("own-{}.crt", MADE.fetch_add(1, Relaxed));
    let mut openssl = FOLDER.command(&server::program("openssl", "openssl"));
    openssl.args(["req", "-x509", "-key", KEY, "-out", &name]);
    server::try_run(openssl.args(options.split_whitespace()))?;
    Ok(file(&name).into())
}

pub(crate) fn file(name: &str) -> String {
    FOLDER.file(name)
}
