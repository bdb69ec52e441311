//! Asking for a password. It is never an argument, which any user of the machine could read.

use std::io::{self, BufRead, IsTerminal, Read, Write};

use rustix::termios::{LocalModes, OptionalActions, SpecialCodeIndex, tcgetattr, tcsetattr};

use crate::failure::Failure;

/// More than the longest password, so that a longer one is refused and not cut.
const LINE_BYTES: u64 = 4096;

pub(super) fn read() -> Result<String, Failure> {
    if !io::stdin().is_terminal() {
        return match line()? {
            line if line.is_empty() => Err(Failure::bad_input(
                "give the password as the first line of standard input",
            )),
            line => Ok(line),
        };
    }
    let password = prompt("Password: ")?;
    match prompt("Again: ")? == password {
        true => Ok(password),
        false => Err(Failure::bad_input("the two passwords differ")),
    }
}

fn line() -> io::Result<String> {
    let mut line = String::new();
    io::stdin().lock().take(LINE_BYTES).read_line(&mut line)?;
    let line = line.trim_start_matches('\u{feff}');
    Ok(line.trim_end_matches(['\r', '\n']).into())
}

fn prompt(question: &str) -> Result<String, Failure> {
    let set = |modes| tcsetattr(io::stdin(), OptionalActions::Now, modes).map_err(io::Error::from);
    let usual = tcgetattr(io::stdin()).map_err(io::Error::from)?;
    // Ctrl-C ends the line and not the process, which would leave the terminal silent.
    let (mut silent, interrupt) = (usual.clone(), usual.special_codes[SpecialCodeIndex::VINTR]);
    silent.local_modes -= LocalModes::ECHO | LocalModes::ISIG;
    silent.special_codes[SpecialCodeIndex::VEOL] = interrupt;
    set(&silent)?;
    let _ = write!(io::stderr(), "{question}");
    // A terminal gives one line to each read.
    let mut typed = [0; LINE_BYTES as usize];
    let length = rustix::io::read(io::stdin(), &mut typed).map_err(io::Error::from);
    set(&usual)?;
    let _ = writeln!(io::stderr());
    match typed[..length?].strip_suffix(b"\n") {
        Some(line) => String::from_utf8(line.into())
            .map_err(|_| Failure::bad_input("the password is not UTF-8")),
        None => Err(Failure::Failed("no password was given".into())),
    }
}
