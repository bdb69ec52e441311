//! The most firings that PostgreSQL itself can record.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::Result;
use crate::servers::{self, numbers};

const CLIENTS: usize = 2;
const BATCH: usize = 500;

/// Each client goes round its own share of the jobs, with two commits for a batch.
const SCRIPT: &str = r"
\set first :client_id * :share + :done % :share
\set last :first + :batch - 1
\set turn :done / :share
\set done :done + :batch
WITH claimed AS (
    UPDATE cursors SET turn = turn + 1
    WHERE job BETWEEN :first AND :last AND turn = :turn RETURNING job, turn)
INSERT INTO runs (turn, job, began) SELECT turn - 1, job, now() FROM claimed;
UPDATE runs SET finished = now() WHERE turn = :turn AND job BETWEEN :first AND :last;
";

/// Runs finished per second, over `span` and after a warm-up of that length.
pub fn rate(jobs: usize, span: Duration) -> Result<f64> {
    let server = servers::postgres(&[]);
    server.sql(&format!(
        "CREATE TABLE cursors (job int PRIMARY KEY, turn bigint NOT NULL);
         CREATE TABLE runs (turn bigint, job int, began timestamptz NOT NULL, finished timestamptz,
                            PRIMARY KEY (turn, job));
         INSERT INTO cursors SELECT job, 0 FROM generate_series(0, {jobs} - 1) job"
    ));
    let seconds = span.as_secs();
    let mut pgbench = Command::new("pgbench")
        .args(["--no-vacuum", "--protocol=prepared", "--file=-"])
        .arg(format!("--client={CLIENTS}"))
        .arg(format!("--jobs={CLIENTS}"))
        .arg(format!("--time={}", 2 * seconds))
        .arg(format!("--define=share={}", jobs / CLIENTS))
        .arg(format!("--define=batch={BATCH}"))
        .args(["--define=done=0", &server.url()])
        // A plan that is made while the table is empty would scan it ever after.
        .env("PGOPTIONS", "-c enable_seqscan=off")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .map_err(|error| format!("pgbench: {error}"))?;
    (pgbench.stdin.take().ok_or("no pipe")?).write_all(SCRIPT.as_bytes())?;
    if !pgbench.wait()?.success() {
        return Err("pgbench failed".into());
    }
    let [finished] = numbers(
        &server,
        &format!(
            "SELECT count(*) FROM runs, (SELECT min(began) AS start FROM runs) s
             WHERE extract(epoch FROM finished - start) BETWEEN {seconds} AND 2 * {seconds}"
        ),
    )?;
    Ok(finished / span.as_secs_f64())
}
