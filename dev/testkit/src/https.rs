//! A throw-away HTTPS server: Python's own.

use std::path::{Path, PathBuf};

use rustix::process::Signal;

use crate::{
    server::{self, Server},
    tls,
};

const SCRIPT: &str = r#"
import http.server, ssl, sys

port, certificate, key = sys.argv[1:]
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(certificate, key)

class Echo(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

server = http.server.ThreadingHTTPServer(("127.0.0.1", int(port)), Echo)
server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
server.serve_forever()
"#;

/// A server that answers each GET and POST with 200 and the request's body.
pub struct Https(Server);

impl Https {
    /// Starts one with a certificate that [`ca_file`](crate::ca_file) has signed.
    pub fn start() -> Self {
        Self::start_showing(Path::new(&tls::file(tls::CERTIFICATE)))
    }

    /// Starts one with this certificate, whose key is [`key_file`](crate::key_file).
    pub fn start_showing(certificate: &Path) -> Self {
        let server = Server::new("https", Signal::KILL);
        server.write("echo.py", SCRIPT);
        // The first on PATH may be in a home folder, which the server's user cannot enter.
        let python = Some(PathBuf::from("/usr/bin/python3")).filter(|path| path.exists());
        let python = python.unwrap_or_else(|| server::program("python3", "python3"));
        let mut command = server.command(&python);
        command.args(["echo.py", &server.port().to_string()]);
        command.arg(certificate).arg(tls::key_file());
        server.start(&mut command, |_| server.is_listening());
        Self(server)
    }

    /// Its URL, with the host `127.0.0.1` and no path.
    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.0.port())
    }
}
