//! What every throw-away server needs: a folder, a port, a user other than
//! root, and processes that cannot outlive the test.

use std::{
    env,
    fs::{self, File},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use rustix::process::{Pid, Signal, geteuid, kill_process, kill_process_group};
use tempfile::TempDir;

use crate::{
    port::Port,
    wait::{PATIENCE, poll_for},
};

/// How long a server has to obey its quit signal before it is killed.
const GRACE: Duration = Duration::from_secs(10);

/// Cleans up after a test process that could not, however it died: its end
/// closes the pipe that `read` waits on. A parent-death signal would instead
/// follow the thread that started the server. The watcher leads the process
/// group that it signals, so the group's id cannot have passed to a stranger.
const WATCHER: &str = r#"
trap '' HUP "$1"
read -r _
kill -"$1" 0
kill -CONT 0
sleep 2
rm -rf "$2"
kill -KILL 0
"#;

pub(crate) struct Server {
    name: &'static str,
    quit: Signal,
    user: Option<(u32, u32)>,
    watcher: Child,
    process: Mutex<Option<Child>>,
    port: Port,
    dir: TempDir,
}

impl Server {
    /// `quit` makes the server end at once, as in a crash. It must be a signal
    /// that can be caught.
    pub(crate) fn new(name: &'static str, quit: Signal) -> Self {
        // Most servers refuse to run as root.
        let user = geteuid().is_root().then(nobody);
        let mut parent = env::temp_dir();
        if user.is_some() && !open_to_all(&parent) {
            parent = "/tmp".into();
        }
        let dir = tempfile::Builder::new()
            .prefix(&format!("tickonce-{name}-"))
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir_in(parent)
            .expect("cannot make a temporary folder");
        let watcher = Command::new("/bin/sh")
            .args([
                "-c",
                WATCHER,
                "tickonce-watcher",
                &quit.as_raw().to_string(),
            ])
            .arg(dir.path())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("cannot run /bin/sh");
        let server = Self {
            name,
            quit,
            user,
            watcher,
            process: Mutex::new(None),
            port: Port::reserve(),
            dir,
        };
        server.hand_over(server.dir());
        server
    }

    pub(crate) fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub(crate) fn port(&self) -> u16 {
        self.port.number
    }

    /// Writes a file into the folder for the server to read.
    pub(crate) fn write(&self, name: &str, contents: &str) {
        let path = self.dir().join(name);
        fs::write(&path, contents).expect("cannot write to the server's folder");
        self.hand_over(&path);
    }

    /// A command that runs in the server's folder, as its user, under the watcher.
    pub(crate) fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.dir())
            .process_group(Pid::from_child(&self.watcher).as_raw_pid())
            .stdin(Stdio::null());
        if let Some((user, group)) = self.user {
            command.uid(user).gid(group);
        }
        command
    }

    /// Starts `command`, stopping any earlier process, and waits until `ready`
    /// holds for its process id. Panics with the server's log if it never does.
    pub(crate) fn start(&self, command: &mut Command, mut ready: impl FnMut(u32) -> bool) {
        self.stop();
        let log_path = self.dir().join("server.log");
        let log = || {
            File::options()
                .create(true)
                .append(true)
                .open(&log_path)
                .expect("cannot open the log")
        };
        let child = command.stdout(log()).stderr(log()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let mut process = self.process();
        let child = process.insert(child);
        let outcome = poll_for(PATIENCE, || match child.try_wait() {
            Ok(None) => ready(child.id()).then_some(Ok(())),
            Ok(Some(status)) => Some(Err(status.to_string())),
            Err(error) => Some(Err(error.to_string())),
        });
        if let Err(cause) = outcome.unwrap_or_else(|| Err(format!("not ready after {PATIENCE:?}")))
        {
            let log = fs::read(&log_path).unwrap_or_default();
            panic!(
                "{} did not start ({cause}):\n{}",
                self.name,
                String::from_utf8_lossy(&log)
            );
        }
    }

    /// Ends the server, if it is running, and waits until it has gone.
    pub(crate) fn stop(&self) {
        let mut process = self.process();
        let Some(mut child) = process.take() else {
            return;
        };
        // Once a child has been reaped, its id may be another process's.
        if let Ok(None) = child.try_wait() {
            let _ = kill_process(Pid::from_child(&child), self.quit);
            let _ = kill_process(Pid::from_child(&child), Signal::CONT);
            if poll_for(GRACE, || child.try_wait().ok().flatten()).is_none() {
                let _ = child.kill();
                let _ = child.wait();
            }
        }
    }

    fn process(&self) -> MutexGuard<'_, Option<Child>> {
        // A failed start panics with the lock held, and must still be cleaned up.
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn hand_over(&self, path: &Path) {
        if let Some((user, group)) = self.user {
            std::os::unix::fs::chown(path, Some(user), Some(group))
                .expect("cannot give a file to `nobody`");
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
        let _ = kill_process_group(Pid::from_child(&self.watcher), Signal::KILL);
        let _ = self.watcher.wait();
    }
}

/// The first of `folders`, and then of `PATH`, that holds all of `programs`.
pub(crate) fn find(programs: &[&str], folders: Vec<PathBuf>) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut folders = folders.into_iter().chain(env::split_paths(&path));
    folders.find(|folder| {
        programs
            .iter()
            .all(|program| folder.join(program).is_file())
    })
}

/// Runs a command to its end and gives its output, less the last newline.
/// Panics with its errors if it fails.
#[track_caller]
pub(crate) fn run(command: &mut Command) -> String {
    let program = command.get_program().display().to_string();
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot run {program}: {error}"));
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success(),
        "{program} failed ({}):\n{errors}",
        output.status
    );
    let text = String::from_utf8_lossy(&output.stdout);
    text.strip_suffix('\n').unwrap_or(&text).to_owned()
}

/// The user and group ids of `nobody`, which differ between systems.
fn nobody() -> (u32, u32) {
    let id = |which| {
        let id = run(Command::new("id").args([which, "nobody"]));
        id.parse().expect("`id` did not print a number")
    };
    (id("-u"), id("-g"))
}

fn open_to_all(path: &Path) -> bool {
    let searchable = |folder: &Path| {
        folder
            .metadata()
            .is_ok_and(|about| about.permissions().mode() & 1 == 1)
    };
    path.ancestors().all(searchable)
}
