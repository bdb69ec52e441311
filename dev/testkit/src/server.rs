//! What every throw-away server needs: a folder, a port, a user other than
//! root, and processes that cannot outlive the test.

use std::{
    env,
    fmt::Display,
    fs::{self, File},
    hash::{BuildHasher, RandomState},
    net::TcpStream,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use rustix::process::{Pid, Signal, geteuid, kill_process, kill_process_group};
use tempfile::TempDir;

use crate::{
    port::{Port, loopback},
    wait::poll_for,
};

/// The account that clients use, on every server that has named accounts.
pub(crate) const USER: &str = "tickonce";

/// How long a server has to obey its quit signal before it is killed.
const GRACE: Duration = Duration::from_secs(10);

/// How long a server has to start, perhaps beside many others on a busy machine.
const START: Duration = Duration::from_secs(180);

const LOG: &str = "server.log";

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
    /// `quit` makes the server end at once, as in a crash.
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
        // The watcher must survive its own signal to remove the folder.
        let catchable = if quit == Signal::KILL {
            Signal::TERM
        } else {
            quit
        };
        let watcher = Command::new("/bin/sh")
            .args([
                "-c",
                WATCHER,
                "tickonce-watcher",
                &catchable.as_raw().to_string(),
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
        // The developer's own settings could point a client at another server.
        let kept = ["PATH", "LD_LIBRARY_PATH", "JAVA_HOME"];
        command
            .env_clear()
            .envs(
                kept.iter()
                    .filter_map(|name| Some((name, env::var_os(name)?))),
            )
            .envs([("HOME", self.dir()), ("TMPDIR", self.dir())])
            .current_dir(self.dir())
            .process_group(Pid::from_child(&self.watcher).as_raw_pid())
            .stdin(Stdio::null());
        if let Some((user, group)) = self.user {
            command.uid(user).gid(group);
        }
        command
    }

    /// [`Server::spawn`], and then [`Server::wait`].
    pub(crate) fn start(&self, command: &mut Command, ready: impl FnMut(u32) -> bool) {
        self.spawn(command);
        self.wait(ready);
    }

    /// Starts `command`, stopping any earlier process.
    pub(crate) fn spawn(&self, command: &mut Command) {
        self.stop();
        let log = || {
            File::options()
                .create(true)
                .append(true)
                .open(self.dir().join(LOG))
                .expect("cannot open the log")
        };
        let child = command.stdout(log()).stderr(log()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        *self.process() = Some(child);
    }

    /// Waits until `ready` holds for the server's process id. Panics with its
    /// log if it never does.
    pub(crate) fn wait(&self, mut ready: impl FnMut(u32) -> bool) {
        let mut process = self.process();
        let child = process.as_mut().expect("the server is stopped");
        let outcome = poll_for(START, || match child.try_wait() {
            Ok(None) => ready(child.id()).then_some(Ok(())),
            Ok(Some(status)) => Some(Err(status.to_string())),
            Err(error) => Some(Err(error.to_string())),
        });
        if let Err(cause) = outcome.unwrap_or_else(|| Err(format!("not ready after {START:?}"))) {
            let log = fs::read(self.dir().join(LOG)).unwrap_or_default();
            panic!(
                "{} did not start ({cause}):\n{}",
                self.name,
                String::from_utf8_lossy(&log)
            );
        }
    }

    /// Whether it has been started, and not stopped since.
    pub(crate) fn is_started(&self) -> bool {
        self.process().is_some()
    }

    /// Whether the port takes connections: far cheaper to poll than a client.
    pub(crate) fn is_listening(&self) -> bool {
        TcpStream::connect(loopback(self.port())).is_ok()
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

    /// Runs `openssl` with these words in the server's folder, and gives its output.
    #[track_caller]
    pub(crate) fn openssl(&self, args: &str) -> String {
        let mut command = self.command(&program("openssl", "openssl"));
        run(command.args(args.split_whitespace()))
    }

    /// The path of a file in the server's folder.
    pub(crate) fn file(&self, name: &str) -> String {
        self.dir().join(name).display().to_string()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
        let _ = kill_process_group(Pid::from_child(&self.watcher), Signal::KILL);
        let _ = self.watcher.wait();
    }
}

/// A program in the folder that `scripts/test` installs into.
pub(crate) fn installed(path: &str, what: &str) -> PathBuf {
    let variable = |name| {
        env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    let cache = if geteuid().is_root() {
        "/var/cache".into()
    } else {
        variable("XDG_CACHE_HOME")
            .unwrap_or_else(|| variable("HOME").unwrap_or_default().join(".cache"))
    };
    let program = cache.join("tickonce").join(path);
    assert!(
        program.is_file(),
        "{what} is not installed ({} is missing): run scripts/test",
        program.display()
    );
    program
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

/// Where `name` is, on `PATH` or where Debian keeps servers. Panics with the
/// Debian package to install if it is in neither.
pub(crate) fn program(name: &str, package: &str) -> PathBuf {
    let folder = find(&[name], Vec::new()).or_else(|| find(&[name], vec!["/usr/sbin".into()]));
    let folder = folder.unwrap_or_else(|| {
        panic!("{name} is not on PATH: run scripts/test, or install it (Debian: `apt-get install {package}`)")
    });
    folder.join(name)
}

/// Runs a command to its end and gives its output, less the last newline.
/// Panics with its errors if it fails.
#[track_caller]
pub(crate) fn run(command: &mut Command) -> String {
    match try_run(command) {
        Ok(output) => output,
        Err(error) => panic!("{error}"),
    }
}

/// [`run`] for a command that may fail.
pub(crate) fn try_run(command: &mut Command) -> Result<String, String> {
    let program = command.get_program().display().to_string();
    let output = command
        .output()
        .map_err(|error| format!("cannot run {program}: {error}"))?;
    let text = String::from_utf8_lossy(&output.stdout);
    if !output.status.success() {
        let errors = String::from_utf8_lossy(&output.stderr);
        return Err(format!(
            "{program} failed ({}):\n{errors}{text}",
            output.status
        ));
    }
    Ok(text.strip_suffix('\n').unwrap_or(&text).to_owned())
}

/// A new password that needs no quoting anywhere.
pub(crate) fn password() -> String {
    format!("pw{:016x}", RandomState::new().hash_one(USER))
}

/// Settings as `--name=value` arguments.
pub(crate) fn flags(settings: &[(impl Display, impl Display)]) -> Vec<String> {
    settings
        .iter()
        .map(|(name, value)| format!("--{name}={value}"))
        .collect()
}

/// Settings as the lines of a file.
pub(crate) fn lines(settings: &[(impl Display, impl Display)], separator: char) -> String {
    settings
        .iter()
        .map(|(name, value)| format!("{name}{separator}{value}\n"))
        .collect()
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
