//! `serve` and `lock` when nobody reads what they print.

use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Write};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};

use rustix::process::Signal;
use serde_json::Value;
use tickonce_testkit::wait_until;

use crate::lock::assert_free;
use crate::site::{Site, send};

const TICK: &str = "[jobs.tick]\ndelay = '10ms'\ncommand = 'echo >> ticks; echo ticked'\n";

/// A process whose standard output and error are one pipe, full from the start. Killed on drop.
struct Unread {
    child: Child,
    pipe: PipeReader,
}

impl Unread {
    fn spawn(mut command: Command) -> Self {
        let (pipe, writer) = io::pipe().unwrap();
        fill(&writer);
        command.stdout(writer.try_clone().unwrap()).stderr(writer);
        let child = command.spawn().unwrap();
        Self { child, pipe }
    }

    fn signal(&self, signal: Signal) {
        send(self.child.id() as i32, signal);
    }

    fn wait(&mut self) -> Option<i32> {
        wait_until("the process to exit", || self.child.try_wait().unwrap()).code()
    }

    /// Reads from now on. Gives the lines up to the first that has `text`, without the filling.
    fn read_until(&self, text: &str) -> Vec<String> {
        let pipe = BufReader::new(self.pipe.try_clone().unwrap());
        let lines = Arc::new(Mutex::new(Vec::new()));
        let read = lines.clone();
        std::thread::spawn(move || {
            for line in pipe.lines().map_while(Result::ok) {
                (read.lock().unwrap()).extend(Some(line).filter(|line| !line.is_empty()));
            }
        });
        wait_until(text, || {
            let lines = lines.lock().unwrap();
            let last = lines.iter().position(|line| line.contains(text))?;
            Some(lines[..=last].to_vec())
        })
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn fill(mut pipe: &PipeWriter) {
    rustix::io::ioctl_fionbio(pipe, true).unwrap();
    while pipe.write(&[b'\n'; 4096]).is_ok() {}
    rustix::io::ioctl_fionbio(pipe, false).unwrap();
}

#[test]
fn a_node_fires_reloads_and_leaves_though_nothing_is_ever_read() {
    let site = Site::new(TICK);
    // With a dashboard, it prints the setup link to standard output too.
    let mut node = Unread::spawn(site.serve("a", &["--listen", "127.0.0.1:0"]));
    site.wait_lines("ticks", 10);
    site.write("tickonce.toml", &TICK.replace("tick", "tock"));
    site.wait_lines("tocks", 10);
    node.signal(Signal::TERM);
    assert_eq!(node.wait(), Some(0));
    assert_eq!(site.json(&["nodes"]), serde_json::json!([]));
}

#[test]
fn a_backlog_is_written_at_exit_to_a_reader_that_comes_late() {
    let site = Site::new(TICK);
    let mut node = Unread::spawn(site.serve("a", &[]));
    site.wait_lines("ticks", 3);
    node.signal(Signal::TERM);
    wait_until("the node to leave", || {
        site.json(&["nodes"]).as_array()?.is_empty().then_some(())
    });
    let log = node.read_until("INFO stopped").join("\n");
    assert!(log.contains("serving 1 job") && log.contains("tick: ticked"));
    assert_eq!(node.wait(), Some(0));
}

#[test]
fn lines_past_the_backlog_are_dropped_and_counted_in_the_logs_own_format() {
    // Each line of this crontab is a warning of about 200 bytes.
    const WARNINGS: usize = 10_000;
    let site = Site::new("");
    let home = site.path("");
    let start = format!("MAILTO=''\nHOME={}\n", home.display());
    let noise = "USER=x\n".repeat(WARNINGS);
    site.write("tab", &format!("{start}{noise}@reboot echo >> ran\n"));
    let mut serve = site.serve("a", &["--crontab", "tab", "--log-format", "json"]);
    // The count is reported though the filter lets only these warnings through.
    serve.env("RUST_LOG", "off,tickonce::serve::reload=warn");
    let node = Unread::spawn(serve);
    site.wait_lines("ran", 1);

    let mut kept = node.read_until("were dropped");
    let report: Value = serde_json::from_str(&kept.pop().unwrap()).unwrap();
    assert_eq!(report["dropped"], WARNINGS - kept.len());
    let bytes: usize = kept.iter().map(|line| line.len() + 1).sum();
    assert!((1 << 20..(1 << 20) + 1000).contains(&bytes), "{bytes}");
}

#[test]
fn lock_runs_its_command_releases_and_exits_though_nothing_is_ever_read() {
    let site = Site::new("").on("sqlite:tickonce.db".into());
    let mut lock = site.command(&["lock", "a", "--", "sh", "-c", "exit 7"]);
    lock.env("RUST_LOG", "debug");
    assert_eq!(Unread::spawn(lock).wait(), Some(7));
    assert_free(&site);
}

#[test]
fn a_node_that_refuses_its_file_exits_though_nothing_is_ever_read() {
    let site = Site::new("[jobs.a]");
    assert_eq!(Unread::spawn(site.serve("a", &[])).wait(), Some(2));
}
