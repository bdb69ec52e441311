//! The binary's part: commands that end in every way, and a visitor to its dashboard.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::process::Stdio;
use std::time::Duration;

use tempfile::TempDir;
use tickonce_testkit::eventually;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep};

use crate::{RETENTION, Result};

const TOKEN: &str = "a-token-that-lasts-only-for-one-soak";
const PAGES: [&str; 5] = [
    "api/v1/overview",
    "api/v1/jobs",
    "api/v1/runs",
    "api/v1/locks",
    "metrics",
];
const JOBS: &str = r#"
[jobs.succeeds]
every = "1s"
command = "date"

[jobs.fails]
every = "3s"
retry = { attempts = 2, backoff = "100ms" }
command = "echo no >&2; exit 1"

[jobs.hangs]
every = "5s"
timeout = "1s"
command = "sleep 60 & sleep 60"

[jobs.floods]
every = "4m"
command = "head -c 1073741824 /dev/zero && echo >> floods"
"#;

pub(crate) struct Serve {
    pub(crate) pid: u32,
    address: SocketAddr,
    _child: Child,
    folder: TempDir,
}

impl Serve {
    pub(crate) async fn start(binary: &str, url: &str) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("tickonce.toml"), JOBS)?;
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let child = Command::new(binary)
            .args(["serve", "--listen", &address.to_string()])
            .args(["--retention", &format!("{}s", RETENTION.as_secs())])
            .envs([("TICKONCE_STORE", url), ("TICKONCE_ADMIN_TOKEN", TOKEN)])
            .current_dir(folder.path())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        let node = Self {
            pid: child.id().ok_or("serve has ended")?,
            address,
            _child: child,
            folder,
        };
        eventually("serve to be ready", async || node.get("readyz").await.ok()).await;
        Ok(node)
    }

    /// On a new connection, so that one that is never closed would show.
    async fn get(&self, path: &str) -> Result<()> {
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()?;
        let request = client.get(format!("http://{}/{path}", self.address));
        let response = request.bearer_auth(TOKEN).send().await?;
        response.error_for_status()?.bytes().await?;
        Ok(())
    }

    /// Says how many pages it asked for.
    pub(crate) async fn browse(&self, end: Instant) -> Result<usize> {
        let mut pages = 0;
        while Instant::now() < end {
            self.get(PAGES[pages % PAGES.len()]).await?;
            sleep(Duration::from_secs(1)).await;
            pages += 1;
        }
        Ok(pages)
    }

    /// How much output its commands have written, and it has read.
    pub(crate) fn gibibytes(self) -> Result<usize> {
        Ok(fs::read(self.folder.path().join("floods"))?.len())
    }
}
