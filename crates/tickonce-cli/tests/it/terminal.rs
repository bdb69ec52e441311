//! `lock`, `users` and `jobs prune` at a terminal, typed into an interactive shell.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::sync::{Arc, Mutex};

use rustix::process::{Signal, ioctl_tiocsctty, setsid};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use tickonce_testkit::wait_until;

use crate::lock::{UNTIL_GO, assert_free};
use crate::site::{BINARY, Site, send, status, wait_dead};

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";
const PROMPT: &str = "prompt> ";

/// Never touches the terminal, so in a script or a pipeline it is never given it.
const SLEEPER: &str = "echo $$ >> pids; exec sleep 100";
/// Copies lines from the terminal up to an empty one.
const READER: &str =
    r#"echo $$ >> pids; while read -r line && [ "$line" ]; do echo "$line" >> read; done"#;

struct Terminal {
    site: Site,
    keys: File,
    screen: Arc<Mutex<String>>,
    leader: Child,
}

impl Terminal {
    fn with_shell() -> Self {
        let terminal = Self::running("bash", &["--norc", "--noediting", "-i"]);
        terminal.expect(PROMPT);
        terminal
    }

    #[allow(unsafe_code)]
    fn running(program: &str, args: &[&str]) -> Self {
        let site = Site::new("").on("sqlite:tickonce.db".into());
        site.write("sleeper", SLEEPER);
        site.write("reader", READER);
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keys = File::from(openpt(flags).unwrap());
        unlockpt(&keys).unwrap();
        let device = || ioctl_tiocgptpeer(&keys, flags).unwrap();
        let mut command = site.program(program);
        command
            .args(args)
            .envs([
                ("PS1", PROMPT),
                ("T", BINARY),
                ("HISTFILE", ""),
                ("LC_ALL", "C"),
            ])
            .stdin(device())
            .stdout(device())
            .stderr(device());
        // SAFETY: only async-signal-safe system calls.
        unsafe {
            command.pre_exec(|| {
                // The tests may have been started in the background, with these ignored.
                for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTSTP] {
                    libc::signal(signal, libc::SIG_DFL);
                }
                setsid()?;
                Ok(ioctl_tiocsctty(std::os::fd::BorrowedFd::borrow_raw(0))?)
            });
        }
        let leader = command.spawn().unwrap();
        let screen = Arc::new(Mutex::new(String::new()));
        let (mut output, shown) = (keys.try_clone().unwrap(), screen.clone());
        std::thread::spawn(move || {
            let mut bytes = [0; 1024];
            while let Ok(length @ 1..) = output.read(&mut bytes) {
                *shown.lock().unwrap() += &String::from_utf8_lossy(&bytes[..length]);
            }
        });
        Self {
            site,
            keys,
            screen,
            leader,
        }
    }

    fn press(&self, keys: &str) {
        (&self.keys).write_all(keys.as_bytes()).unwrap();
    }

    /// Waits for `text`, and clears the screen up to it. Returns what came before.
    fn expect(&self, text: &str) -> String {
        wait_until(&format!("{text:?} on the screen"), || {
            let mut screen = self.screen.lock().unwrap();
            let (before, after) = screen.split_once(text)?;
            let before = before.to_owned();
            *screen = after.to_owned();
            Some(before)
        })
    }

    /// Types a line that starts `sleeper` or `reader`, and gives its process.
    fn start(&self, line: &str) -> i32 {
        let before = self.site.lines("pids").len();
        self.press(&format!("{line}\n"));
        self.site.wait_pids("pids", before + 1)[before]
    }

    fn feed_reader(&self) {
        let before = self.site.lines("read").len();
        self.press("hello\n");
        assert_eq!(self.site.wait_lines("read", before + 1)[before], "hello");
    }

    /// Waits for the prompt, and asks for the last exit status.
    fn status(&self) -> i32 {
        self.expect(PROMPT);
        self.press("echo \"status\"=$?\n");
        self.expect("status=");
        self.expect(PROMPT).trim().parse().unwrap()
    }

    fn suspend(&self, command: i32) {
        self.press(CTRL_Z);
        self.expect("Stopped");
        self.expect(PROMPT);
        wait_stopped(command, true);
        wait_stopped(parent(command), true);
    }

    fn resume(&self, command: i32) {
        self.press("fg\n");
        wait_stopped(command, false);
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if let Ok(None) = self.leader.try_wait() {
            // The shell passes it on to its jobs.
            send(self.leader.id() as i32, Signal::HUP);
            let _ = self.leader.wait();
        }
        if std::thread::panicking() {
            eprintln!("--- screen\n{:?}", self.screen.lock());
        }
    }
}

fn parent(pid: i32) -> i32 {
    status(pid, "PPid").unwrap().parse().unwrap()
}

fn wait_stopped(pid: i32, stopped: bool) {
    wait_until("the process to stop or go on", || {
        ((status(pid, "State").unwrap() == "T") == stopped).then_some(())
    });
}

/// The ways to run `lock`: alone, in a pipeline, and in the scripts of two shells.
fn settings(command: &str) -> [String; 4] {
    let lock = format!("$T lock a --ttl 10m -- sh {command}");
    [
        format!("for _ in 1; do {lock}; echo >> after; done"),
        format!("{lock} | cat && echo >> after"),
        format!("bash -c '{lock}; echo >> after'"),
        format!("sh -c '{lock}; echo >> after'"),
    ]
}

#[test]
fn the_command_reads_the_terminal_and_a_script_gets_it_back() {
    let terminal = Terminal::with_shell();
    terminal.start("sh -c '$T lock a -- sh reader; sh reader'");
    terminal.feed_reader();
    terminal.start("");
    terminal.feed_reader();
    terminal.press("\n");
    assert_eq!(terminal.status(), 0);

    terminal.start("line=$($T lock a -- sh reader)");
    terminal.feed_reader();
    terminal.press("\n");
    assert_eq!(terminal.status(), 0);
}

#[test]
fn typed_alone_the_command_starts_in_the_foreground() {
    let terminal = Terminal::with_shell();
    terminal
        .site
        .write("check", "set -- $(cat /proc/$$/stat); [ $5 = $8 ]");
    terminal.press("$T lock a -- sh check\n");
    assert_eq!(terminal.status(), 0);
    terminal.press("$T lock a -- no-such-program\n");
    assert_eq!(terminal.status(), 127);
}

#[test]
fn ctrl_c_ends_the_command_and_whatever_it_is_part_of() {
    let terminal = Terminal::with_shell();
    for program in ["sleeper", "reader"] {
        for line in settings(program) {
            let command = terminal.start(&line);
            let holder = parent(command);
            if program == "reader" {
                terminal.feed_reader();
            }
            terminal.press(CTRL_C);
            assert_eq!(terminal.status(), 130, "{line}");
            wait_dead(&[command, holder]);
            assert!(terminal.site.lines("after").is_empty(), "{line}");
            assert_free(&terminal.site);
        }
    }
}

#[test]
fn ctrl_z_stops_the_whole_job_and_fg_brings_it_back() {
    let terminal = Terminal::with_shell();
    for program in ["sleeper", "reader"] {
        let mut lines = settings(program);
        // A shell gives up a loop whose command stops.
        lines[0] = format!("$T lock a --ttl 10m -- sh {program}");
        for line in lines {
            let command = terminal.start(&line);
            let holder = parent(command);
            for _ in 0..2 {
                if program == "reader" {
                    terminal.feed_reader();
                }
                terminal.suspend(command);
                terminal.resume(command);
            }
            terminal.press(CTRL_C);
            assert_eq!(terminal.status(), 130, "{line}");
            wait_dead(&[command, holder]);
        }
    }
}

#[test]
fn a_job_stopped_for_longer_than_its_ttl_has_lost_the_lock() {
    let terminal = Terminal::with_shell();
    let command = terminal.start("$T lock a --ttl 4s -- sh sleeper");
    terminal.press(CTRL_Z);
    terminal.expect("not renewed while stopped");
    terminal.expect(PROMPT);
    wait_dead(&[command]);
    terminal.press("fg\n");
    assert_eq!(terminal.status(), 76);
}

#[test]
fn a_background_job_that_reads_waits_for_fg() {
    let terminal = Terminal::with_shell();
    let command = terminal.start("set -b; $T lock a --ttl 10m -- sh reader &");
    terminal.expect("Stopped");
    terminal.resume(command);
    terminal.feed_reader();
}

#[test]
fn a_pager_after_the_command_gets_the_terminal_in_its_turn() {
    let terminal = Terminal::with_shell();
    let first = format!("read -r line; echo $line; {SLEEPER}");
    terminal.site.write("first", &first);
    terminal.press("$T lock a -- sh first | { read -r line; sh reader < /dev/tty; }\n");
    terminal.press("begin\n");
    terminal.site.wait_pids("pids", 2);
    terminal.feed_reader();
}

#[test]
fn busy_is_said_aloud_and_ctrl_c_ends_a_wait() {
    let terminal = Terminal::with_shell();
    let hold = ["lock", "a", "--at-least", "10m", "--", "true"];
    terminal.site.stdout(&hold);
    terminal.press("$T lock a -- true\n");
    terminal.expect("lock \"a\" is busy");
    assert_eq!(terminal.status(), 75);

    let waiter = "echo $$ >> pids; exec $T lock a --wait 10m -- true";
    terminal.site.write("waiter", waiter);
    let waiter = terminal.start("bash -c 'sh waiter; echo >> after'");
    wait_until("its guard", || crate::site::children(waiter).pop());
    terminal.press(CTRL_C);
    assert_eq!(terminal.status(), 130);
    assert!(terminal.site.lines("after").is_empty());
}

#[test]
fn with_no_shell_to_resume_it_ctrl_z_stops_nothing() {
    let mut terminal = Terminal::running(BINARY, &["lock", "a", "--", "sh", "reader"]);
    terminal.feed_reader();
    terminal.press(CTRL_Z);
    terminal.feed_reader();
    terminal.press("\n");
    let status = wait_until("its exit", || terminal.leader.try_wait().unwrap());
    assert!(status.success());
}

#[test]
fn a_job_that_reads_with_no_shell_left_to_wake_it_is_hung_up() {
    let terminal = Terminal::with_shell();
    let late = format!("echo $$ >> pids; {UNTIL_GO}; read -r line < /dev/tty");
    terminal.site.write("late", &late);
    let command = terminal.start("($T lock a --ttl 10m -- sh late &)");
    let holder = parent(command);
    terminal.expect(PROMPT);
    terminal.site.write("go", "");
    wait_dead(&[command, holder]);
    assert_free(&terminal.site);
}

#[test]
fn bg_lets_a_stopped_job_go_on_and_kill_ends_one() {
    let terminal = Terminal::with_shell();
    let command = terminal.start("$T lock a --ttl 10m -- sh sleeper");
    let holder = parent(command);
    terminal.suspend(command);
    terminal.press("bg\n");
    wait_stopped(command, false);
    terminal.press("kill -TSTP %1\n");
    wait_stopped(holder, true);
    terminal.press("kill %1\n");
    wait_dead(&[command, holder]);
    assert_free(&terminal.site);
}

#[test]
fn the_command_can_be_an_interactive_shell() {
    let terminal = Terminal::with_shell();
    let lock = "PS1=inner: $T lock a -- bash --norc --noediting -i";
    for line in [lock.to_owned(), format!("sh -c '{lock}; exit $?'")] {
        terminal.press(&format!("{line}\n"));
        terminal.expect("inner: ");
        terminal.expect("inner:");
        terminal.start("sh sleeper");
        terminal.press(CTRL_C);
        terminal.expect("inner:");
        terminal.press("exit 9\n");
        assert_eq!(terminal.status(), 9);
    }
}

#[test]
fn a_password_is_asked_for_unseen_and_ctrl_c_leaves_the_terminal_as_it_was() {
    let terminal = Terminal::with_shell();
    terminal.press("$T users add ops --role admin\n");
    terminal.expect("Password: ");
    terminal.press(CTRL_C);
    terminal.expect("no password was given");
    terminal.expect(PROMPT);

    terminal.press("$T users add ops --role admin\n");
    assert!(terminal.expect("Password: ").contains("users add ops"));
    terminal.press("correct horse\n");
    assert!(!terminal.expect("Again: ").contains("horse"));
    terminal.press("correct horse\n");
    assert!(!terminal.expect("added admin").contains("horse"));
}

#[test]
fn prune_asks_before_it_removes() {
    let terminal = Terminal::with_shell();
    let site = &terminal.site;
    site.write(
        "tickonce.toml",
        "[jobs.old]\ncron = '@yearly'\ncommand = 'true'",
    );
    site.node("a", &[]).stop();
    for (answer, said, left) in [("\n", "nothing was removed", 1), ("y\n", "RESULT", 0)] {
        terminal.press("$T jobs prune\n");
        assert!(terminal.expect("Remove 1 job? [y/N]").contains("\"old\""));
        terminal.press(answer);
        terminal.expect(said);
        terminal.expect(PROMPT);
        assert_eq!(site.json(&["jobs", "list"]).as_array().unwrap().len(), left);
    }
}
