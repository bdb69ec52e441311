//! Starting a program, at a cost that does not grow with the node.
//!
//! A command needs steps of ours just before its exec, and for those the standard library
//! forks. A fork copies the page tables of all the node's memory, and then makes the node
//! fault on each page that it writes. So on Linux the child borrows the node's memory until
//! it execs, as under `posix_spawn`, while the thread that started it waits.
//!
//! Whatever runs in the child therefore only makes system calls. It does not allocate,
//! lock, panic, or write to anything but its own stack.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr, OsString, c_char, c_int};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr;

use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, Resource, Rlimit, WaitOptions, getpid, setpgid, setsid, waitpid};

use super::account::Ids;
use super::signals::{self, AllBlocked};
use super::terminal::Terminal;

/// Where the C library looks without a `PATH`.
const DEFAULT_PATH: &str = "/bin:/usr/bin";
/// Reads a script that has no `#!` line.
const SHELL: &CStr = c"/bin/sh";
const REPORT: c_int = 3;

/// A program, and all that it starts with. It always leads a process group.
#[derive(Default)]
pub(crate) struct Invocation {
    /// Without a slash, it is looked for in the `PATH` of `env`.
    pub(crate) program: OsString,
    /// The first is the name that it goes by.
    arguments: Vec<OsString>,
    pub(crate) env: BTreeMap<OsString, OsString>,
    /// It starts in the first that its user can enter. With none, it starts in ours.
    pub(crate) directories: Vec<PathBuf>,
    /// A stream that is not given is ours.
    pub(crate) stdin: Option<OwnedFd>,
    pub(super) stdout: Option<OwnedFd>,
    stderr: Option<OwnedFd>,
    report: Option<OwnedFd>,
    pub(super) user: Option<Ids>,
    pub(super) has_own_session: bool,
    /// It is in this terminal's foreground from its first instruction.
    pub(super) terminal: Option<Terminal>,
    /// Signals, besides those that this process was started ignoring.
    pub(super) ignored: &'static [c_int],
    /// The limit on open files, if not ours.
    pub(super) descriptors: Option<Rlimit>,
}

impl Invocation {
    /// A program and its arguments, with this process's variables.
    pub(crate) fn new(words: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        let arguments: Vec<OsString> = words.into_iter().map(Into::into).collect();
        Self {
            program: arguments.first().cloned().unwrap_or_default(),
            arguments,
            env: std::env::vars_os().collect(),
            ..Self::default()
        }
    }

    pub(crate) fn set_env(
        &mut self,
        variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) {
        for (name, value) in variables {
            self.env.insert(name.into(), value.into());
        }
    }

    /// Sends both standard output and standard error there.
    pub(super) fn write_to(&mut self, output: OwnedFd) -> io::Result<()> {
        self.stderr = Some(output.try_clone()?);
        self.stdout = Some(output);
        Ok(())
    }

    /// Gives the program this as its descriptor 3.
    pub(super) fn report_to(&mut self, pipe: OwnedFd) -> io::Result<()> {
        // Were it 3 already, `dup2` would leave it to be closed by the exec.
        self.report = Some(rustix::io::fcntl_dupfd_cloexec(pipe, REPORT + 1)?);
        Ok(())
    }

    /// Blocks until the exec. After an error the program has not run, and no process is left.
    pub(super) fn spawn(self) -> io::Result<Pid> {
        self.spawn_after(&|| Ok(()))
    }

    /// Like `spawn`, with a step for the child to take when nothing is left but the exec.
    pub(super) fn spawn_after(self, last_step: &dyn Fn() -> io::Result<()>) -> io::Result<Pid> {
        let exec = Exec::new(&self)?;
        let directories = c_strings(&self.directories)?;
        let blocked = AllBlocked::new();
        in_child(self.user.is_some(), &|| {
            // The report comes last, since a step before may use our own descriptor 3.
            let steps = self.set_up(&directories).and_then(|()| last_step());
            if let Err(error) = steps.and_then(|()| replace(REPORT, self.report.as_ref())) {
                return error;
            }
            blocked.unblock();
            exec.run().into()
        })
    }

    /// Runs in the child.
    fn set_up(&self, directories: &[CString]) -> io::Result<()> {
        match self.has_own_session {
            true => setsid().map(drop)?,
            false => setpgid(None, None)?,
        }
        for (number, stream) in (0..).zip([&self.stdin, &self.stdout, &self.stderr]) {
            replace(number, stream.as_ref())?;
        }
        if let Some(user) = &self.user {
            (self.stdout.iter().chain(&self.report)).for_each(|pipe| user.own(pipe));
            user.take_on()?;
        }
        let mut entered = Ok(());
        for directory in directories {
            entered = rustix::process::chdir(directory.as_c_str());
            if entered.is_ok() {
                break;
            }
        }
        entered?;
        if let Some(limit) = self.descriptors {
            // It fails only if someone has since lowered the hard limit, which then stands.
            let _ = rustix::process::setrlimit(Resource::Nofile, limit);
        }
        if let Some(terminal) = &self.terminal {
            terminal.give(getpid());
        }
        signals::reset_for_exec(self.ignored);
        Ok(())
    }
}

/// Runs in the child, and gives it `stream` under this number.
#[allow(unsafe_code)]
fn replace(number: c_int, stream: Option<&OwnedFd>) -> io::Result<()> {
    // SAFETY: it takes plain numbers. A Rust program always has 0 to 2 open, so no
    // stream is one of them, and the child's table of descriptors is its own.
    match stream.map(|stream| unsafe { libc::dup2(stream.as_raw_fd(), number) }) {
        Some(-1) => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// `execvp`, with all that it needs made beforehand, and with the child's `PATH` and not ours.
struct Exec {
    /// Each file that the program may be, and the arguments for a shell to read it with.
    candidates: Vec<(CString, Vec<*const c_char>)>,
    arguments: Vec<*const c_char>,
    env: Vec<*const c_char>,
    /// What the pointers lead to.
    _strings: [Vec<CString>; 2],
}

impl Exec {
    fn new(invocation: &Invocation) -> io::Result<Self> {
        let program = Path::new(&invocation.program);
        let path = invocation.env.get(OsStr::new("PATH"));
        let path = path.map_or(OsStr::new(DEFAULT_PATH), OsString::as_os_str);
        let files = match invocation.program.as_bytes() {
            [] => Vec::new(),
            name if name.contains(&b'/') => c_strings([program])?,
            _ => c_strings(std::env::split_paths(path).map(|folder| folder.join(program)))?,
        };
        let arguments = c_strings(&invocation.arguments)?;
        let assignment = |(name, value): (&OsString, &OsString)| {
            OsString::from_iter([name, OsStr::new("="), value])
        };
        let env = c_strings(invocation.env.iter().map(assignment))?;
        let candidate = |file: CString| {
            let rest = arguments.iter().skip(1).map(CString::as_c_str);
            let for_shell = pointers([SHELL, &file].into_iter().chain(rest));
            (file, for_shell)
        };
        Ok(Self {
            candidates: files.into_iter().map(candidate).collect(),
            arguments: pointers(arguments.iter().map(CString::as_c_str)),
            env: pointers(env.iter().map(CString::as_c_str)),
            _strings: [arguments, env],
        })
    }

    /// Runs in the child, and returns only why it failed.
    #[allow(unsafe_code)]
    fn run(&self) -> Errno {
        let execve = |file: &CStr, arguments: &[*const c_char]| {
            // SAFETY: both lists end in a null pointer, and `self` owns the strings before that.
            unsafe { libc::execve(file.as_ptr(), arguments.as_ptr(), self.env.as_ptr()) };
            Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::INVAL)
        };
        let mut failure = Errno::NOENT;
        for (file, for_shell) in &self.candidates {
            match execve(file, &self.arguments) {
                Errno::NOEXEC => return execve(SHELL, for_shell),
                // A file that may not be run says more than the folders that have none.
                error @ (Errno::ACCESS
                | Errno::NOENT
                | Errno::NOTDIR
                | Errno::STALE
                | Errno::NODEV
                | Errno::TIMEDOUT) => {
                    if failure != Errno::ACCESS {
                        failure = error;
                    }
                }
                error => return error,
            }
        }
        failure
    }
}

fn c_strings(texts: impl IntoIterator<Item = impl AsRef<OsStr>>) -> io::Result<Vec<CString>> {
    let strings = texts
        .into_iter()
        .map(|text| CString::new(text.as_ref().as_bytes()));
    // Its own error would hold the text, which may be a secret.
    let has_nul = |_| io::Error::other("an argument, a variable or a path holds a NUL");
    strings.collect::<Result<_, _>>().map_err(has_nul)
}

fn pointers<'a>(strings: impl Iterator<Item = &'a CStr>) -> Vec<*const c_char> {
    strings.map(CStr::as_ptr).chain([ptr::null()]).collect()
}

/// Runs `steps` in a new process with all signals blocked, and waits until they have
/// either made it exec, or returned the system's error.
pub(super) fn in_child(changes_user: bool, steps: &dyn Fn() -> io::Error) -> io::Result<Pid> {
    let start: fn(&dyn Fn()) -> io::Result<Child> = match may_lend_memory(changes_user) {
        #[cfg(target_os = "linux")]
        true => vfork,
        _ => fork,
    };
    // The exec closes it.
    let (mut reader, writer) = io::pipe()?;
    let Child {
        id: child,
        is_through,
    } = {
        // A handler of ours must not run in the child.
        let _blocked = AllBlocked::new();
        start(&|| {
            let code = steps().raw_os_error().unwrap_or(libc::EINVAL);
            let _ = rustix::io::write(&writer, &code.to_ne_bytes());
        })?
    };
    drop(writer);
    // Another thread's child may have inherited the pipe, and may hang with it before its own exec.
    let _ = rustix::io::ioctl_fionbio(&reader, is_through);
    let mut code = [0; size_of::<c_int>()];
    if reader.read_exact(&mut code).is_err() {
        return Ok(child);
    }
    let _ = retry_on_intr(|| waitpid(Some(child), WaitOptions::empty()));
    Err(io::Error::from_raw_os_error(c_int::from_ne_bytes(code)))
}

/// When a child changes its user, Linux marks the memory as one that this user may not trace,
/// which also ends the node's core dumps. With `suid_dumpable` at 1 it does not, and the user
/// could write to the node's memory through the child.
fn may_lend_memory(changes_user: bool) -> bool {
    let setting = || std::fs::read("/proc/sys/fs/suid_dumpable");
    !changes_user || setting().is_ok_and(|setting| matches!(&setting[..], b"0\n" | b"2\n"))
}

/// Through `clone`, since Rust cannot call a function that returns twice on one stack.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn vfork(body: &dyn Fn()) -> io::Result<Child> {
    /// In words of 16 bytes, which align it. Many times what the steps need, even unoptimised.
    const STACK_WORDS: usize = 8 << 10;

    extern "C" fn enter(body: *mut libc::c_void) -> c_int {
        // SAFETY: it points to the argument of `vfork`, which has not returned.
        unsafe { (*body.cast::<&dyn Fn()>())() };
        127
    }

    let mut stack = Vec::<u128>::with_capacity(STACK_WORDS);
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let top = top.map_addr(|address| address & !15);
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    let argument = ptr::from_ref(&body).cast_mut();
    // SAFETY: this thread sleeps until the child has exec'd or ended, so the stack and
    // `body` outlive their use, and `body` keeps the rules at the top of this file.
    match unsafe { libc::clone(enter, top.cast(), flags, argument.cast()) } {
        // Some kernels refuse it where children get a time namespace of their own.
        -1 if io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL) => fork(body),
        id => Child::new(id, true),
    }
}

#[allow(unsafe_code)]
fn fork(body: &dyn Fn()) -> io::Result<Child> {
    // SAFETY: `body` keeps the rules at the top of this file, and the child never returns from here.
    unsafe {
        let id = libc::fork();
        if id == 0 {
            body();
            libc::_exit(127);
        }
        Child::new(id, false)
    }
}

struct Child {
    id: Pid,
    /// It has exec'd or ended already.
    is_through: bool,
}

impl Child {
    fn new(returned: libc::pid_t, is_through: bool) -> io::Result<Self> {
        let id = Pid::from_raw(returned.max(0)).ok_or_else(io::Error::last_os_error)?;
        Ok(Self { id, is_through })
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[cfg(target_os = "linux")]
    #[test]
    #[allow(unsafe_code)]
    fn a_start_that_hangs_holds_up_none_that_was_under_way() {
        let [first_began, second_began, may_end] = [(); 3].map(|()| io::pipe().unwrap());
        let tell = |pipe: &(_, io::PipeWriter)| _ = rustix::io::write(&pipe.1, b"!");
        let hear = |pipe: &(io::PipeReader, _)| _ = rustix::io::read(&pipe.0, &mut [0]);
        let (started, start) = std::sync::mpsc::channel();
        let first = std::thread::scope(|threads| {
            threads.spawn(|| {
                started.send(in_child(false, &|| {
                    tell(&first_began);
                    hear(&second_began);
                    // SAFETY: it ends only the child, which closes its end of the pipe as an exec would.
                    unsafe { libc::_exit(0) }
                }))
            });
            hear(&first_began);
            threads.spawn(|| {
                in_child(false, &|| {
                    tell(&second_began);
                    hear(&may_end);
                    Errno::NOENT.into()
                })
            });
            let first = start.recv_timeout(std::time::Duration::from_secs(30));
            tell(&may_end);
            first
        });
        waitpid(Some(first.unwrap().unwrap()), WaitOptions::empty()).unwrap();
    }

    fn output(mut invocation: Invocation) -> Result<String, Option<Errno>> {
        let (reader, writer) = io::pipe().unwrap();
        invocation.write_to(writer.into()).unwrap();
        let child = (invocation.spawn()).map_err(|error| Errno::from_io_error(&error))?;
        let text = io::read_to_string(reader).unwrap();
        waitpid(Some(child), WaitOptions::empty()).unwrap();
        Ok(text)
    }

    #[test]
    fn a_program_is_looked_for_as_a_shell_would_in_its_own_path() {
        let top = tempfile::tempdir().unwrap();
        for (folder, mode) in [("denied", 0o644), ("allowed", 0o755)] {
            let file = top.path().join(folder).join("tool");
            fs::create_dir(top.path().join(folder)).unwrap();
            // By another process: a child that another test is starting would keep our
            // descriptor open, and a file that is open for writing cannot be run.
            let script = r#"echo 'echo "$0 <$1>"' > "$0""#;
            let words = ["sh", "-c", script, file.to_str().unwrap()];
            output(Invocation::new(words)).unwrap();
            fs::set_permissions(file, Permissions::from_mode(mode)).unwrap();
        }
        for (program, path, expected) in [
            ("tool", "none:denied:allowed", Ok("allowed/tool <a b>\n")),
            ("allowed/tool", "denied", Ok("allowed/tool <a b>\n")),
            ("tool", "denied:none", Err(Some(Errno::ACCESS))),
            ("tool", "none", Err(Some(Errno::NOENT))),
            ("", "allowed", Err(Some(Errno::NOENT))),
            ("to\0ol", "allowed", Err(None)),
        ] {
            let mut invocation = Invocation::new([program, "a b"]);
            invocation.set_env([("PATH", path)]);
            invocation.directories = vec![top.path().join("none"), top.path().into()];
            let expected = expected.map(String::from);
            assert_eq!(output(invocation), expected, "{program} in {path}");
        }
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn a_program_starts_with_no_signal_blocked_and_ignores_what_it_is_told_to() {
        let mut invocation = Invocation::new(["cat", "/proc/self/status"]);
        invocation.ignored = &[libc::SIGUSR2];
        let status = output(invocation).unwrap();
        let mask = |name| {
            let line = status.lines().find_map(|line| line.strip_prefix(name));
            u128::from_str_radix(line.unwrap().trim(), 16).unwrap()
        };
        let is_ignored = |signal: c_int| mask("SigIgn:") >> (signal - 1) & 1 == 1;
        assert_eq!(mask("SigBlk:"), 0);
        assert!(is_ignored(libc::SIGUSR2) && !is_ignored(libc::SIGPIPE));
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn a_start_does_not_copy_the_memory_of_this_process() {
        use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
        let is_shared = AtomicBool::new(false);
        let failed = in_child(false, &|| {
            is_shared.store(true, SeqCst);
            Errno::CANCELED.into()
        });
        assert_eq!(failed.unwrap_err().raw_os_error(), Some(libc::ECANCELED));
        assert!(is_shared.load(SeqCst));
    }

    #[test]
    fn a_forked_child_ends_after_its_steps() {
        let (reader, writer) = io::pipe().unwrap();
        let child = fork(&|| _ = rustix::io::write(&writer, b"ran")).unwrap();
        drop(writer);
        assert_eq!(io::read_to_string(reader).unwrap(), "ran");
        let (_, status) = waitpid(Some(child.id), WaitOptions::empty())
            .unwrap()
            .unwrap();
        assert_eq!(status.exit_status(), Some(127));
    }
}
