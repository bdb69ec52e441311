//! Each signal goes to a child, since a handler stays for as long as its process.

use std::process::Command;
use std::time::Duration;

use tokio::time::timeout;

const SIGNAL: &str = "TICKONCE_TEST_SIGNAL";

#[tokio::test]
async fn term_and_int_ask_to_stop() {
    let Ok(signal) = std::env::var(SIGNAL) else {
        return ["TERM", "INT"].into_iter().for_each(run_in_a_child);
    };
    let (early, unpolled) = (tickonce::stop_signal(), tickonce::stop_signal());
    assert!(timeout(Duration::from_millis(20), early).await.is_err());
    let kill = format!("kill -s {signal} {}", std::process::id());
    assert!(
        Command::new("sh")
            .args(["-c", &kill])
            .status()
            .unwrap()
            .success()
    );
    timeout(Duration::from_secs(60), unpolled).await.unwrap();
}

fn run_in_a_child(signal: &str) {
    let mut child = Command::new(std::env::current_exe().unwrap());
    let child = child.args(["--exact", "signal::term_and_int_ask_to_stop"]);
    let output = child.env(SIGNAL, signal).output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(stdout.contains("ok. 1 passed"), "{signal}: {output:?}");
}
