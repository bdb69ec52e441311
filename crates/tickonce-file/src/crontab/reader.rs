//! Going through a crontab from top to bottom, and writing each job as it comes.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::ops::ControlFlow;
use std::path::Path;

use jiff::Timestamp;
use serde_json::json;
use tickonce::{Dialect, Schedule};
use tickonce_core::keys::{MISTAKES_KEPT, WARNINGS_KEPT, shorten};

use super::draft::Draft;
use super::line::{self, Entry, Line, word};
use super::mail::{self, Mail, Route};
use super::namesakes::{Name, Namesakes};
use super::percent::Cut;
use super::secret::{Secrets, conceal, requiring};
use super::settings::{Settings, can_be_passed};
use super::{Host, Options, Translated, column, one_host, supercronic, table, too_large};
use crate::limits::OTHER_TABLES;
use crate::report::more_warnings;
use crate::suspect::is_secret;
use crate::{FILE_BYTES, Finding, Keys, Mistakes, Needs, from_keys};

const HEADING: &str = "\
Imported from a crontab. These keys keep a job as it was under cron:
  cwd = \"~\"          it starts in the user's home directory
  clean_env = true   it gets PATH, HOME, LOGNAME, USER and SHELL, not the node's variables
  carry_on = true    it runs on when its node dies or cannot reach the store (remove it to add a lock)
  overlap = \"allow\"  it starts even if its last run has not ended (ZooKeeper and etcd cannot do this)
  misfire = \"skip\"   a firing is not made up for if no node was there within misfire_after
Without the last two, an overlapping firing is skipped and a missed one runs late.";
/// What a secret takes in memory beside its text, for each job.
const SECRET_BYTES: usize = 100;

pub(super) struct Reader<'a> {
    path: &'a Path,
    options: &'a Options,
    host: &'a dyn Host,
    now: Timestamp,
    /// The line being read, from 1.
    number: usize,
    settings: Settings,
    /// Those since the last blank line or job.
    comments: String,

    draft: Draft,
    names: Namesakes,
    lines: HashMap<String, usize>,
    mail: Mail,
    secrets: Secrets,
    /// Of mail and secrets, which the draft does not have.
    other_bytes: usize,
    mistakes: Vec<String>,
    warnings: Vec<String>,
    unshown_warnings: usize,

    /// The words that the host has been asked about, since that can be slow.
    asked: HashSet<String>,
    /// The first line of a user's crontab to start with a well-known account, and its name.
    account: Option<(usize, String)>,
    /// Some line could not be in a system crontab.
    surely_a_users: bool,
}

impl<'a> Reader<'a> {
    pub(super) fn new(
        path: &'a Path,
        options: &'a Options,
        host: &'a dyn Host,
        names: Namesakes,
        now: Timestamp,
    ) -> Self {
        Self {
            path,
            options,
            host,
            now,
            number: 0,
            settings: Settings::default(),
            comments: String::new(),
            draft: Draft::new(HEADING, !options.served),
            names,
            lines: HashMap::new(),
            mail: Mail::default(),
            secrets: Secrets::default(),
            other_bytes: 0,
            mistakes: Vec::new(),
            warnings: Vec::new(),
            unshown_warnings: 0,
            asked: HashSet::new(),
            account: None,
            surely_a_users: false,
        }
    }

    /// Breaks when there is no use in going on.
    pub(super) fn read(&mut self, mut line: &[u8]) -> ControlFlow<()> {
        self.number += 1;
        self.host.progress(self.number);
        while let Some(shorter) = line.strip_suffix(b"\r") {
            line = shorter;
        }
        let hopeless = if line.contains(&0) {
            Some("there is a NUL byte, as in UTF-16; save the file as UTF-8 text".into())
        } else if line.contains(&b'\r') {
            Some("there is a carriage return inside the line; save the file with LF or CRLF line ends".into())
        } else {
            if let Err(mistake) = self.line(line) {
                self.mistake(mistake);
            }
            self.excess()
        };
        if let Some(mistake) = hopeless {
            self.mistake(mistake);
        } else if self.mistakes.len() >= MISTAKES_KEPT {
            let path = self.path.display();
            (self.mistakes).push(format!("{path}: stopped after {MISTAKES_KEPT} mistakes"));
        } else {
            return ControlFlow::Continue(());
        }
        ControlFlow::Break(())
    }

    fn excess(&self) -> Option<String> {
        if (self.draft.bytes() + self.other_bytes) as u64 > FILE_BYTES {
            return Some(too_large());
        }
        // One alert is left for `--mail-failures`.
        (self.mail.alerts() >= OTHER_TABLES).then(|| {
            format!("each list of recipients is an alert, and there must be fewer than {OTHER_TABLES}; let jobs share a MAILTO")
        })
    }

    pub(super) fn finish(mut self) -> Result<Translated, Mistakes> {
        if let Some((number, user)) = self.account.take().filter(|_| !self.surely_a_users) {
            let mistake = self.placed(number, "error", column::taken_for_command(&user));
            self.mistakes.insert(0, mistake);
        }
        if !self.mistakes.is_empty() {
            return Err(Mistakes(self.mistakes));
        }
        self.write_comments();
        let path = self.path.display();
        if self.lines.is_empty() {
            (self.warnings).push(format!(
                "{path}: warning: there are no jobs in this crontab"
            ));
        }
        (self.warnings).extend(more_warnings(self.path, self.unshown_warnings));
        let from = self.settings.mail_from.as_ref();
        let mut writer = self.draft.finish();
        let uses_sendmail = self.mail.write(&mut writer, self.options, from);
        if writer.bytes() as u64 > FILE_BYTES {
            return Err(Mistakes(vec![format!("{path}: error: {}", too_large())]));
        }
        Ok(Translated {
            file: writer.finish(),
            lines: self.lines,
            secrets: self.secrets,
            warnings: self.warnings,
            uses_sendmail,
        })
    }

    fn line(&mut self, bytes: &[u8]) -> Result<(), String> {
        let text = String::from_utf8_lossy(bytes);
        match line::read(&text)? {
            Line::Blank => self.write_comments(),
            Line::Comment(comment) => self.comment(comment),
            // A remark in an old encoding harms nothing, but a command would change.
            _ if text.as_bytes() != bytes => {
                return Err("this is not UTF-8 text; save the file as UTF-8".into());
            }
            Line::Setting(name, value) => {
                self.write_comments();
                if let Some(warning) = self.settings.set(name, value, self.options)? {
                    self.warn(warning);
                }
            }
            Line::Entry(entry) => self.entry(entry)?,
        }
        Ok(())
    }

    /// A password that was commented out is often still in use somewhere.
    fn comment(&mut self, comment: &str) {
        match line::read(comment.trim_start_matches('#')) {
            Ok(Line::Setting(name, value)) if is_secret(name, value) => {
                self.comments += &format!("{name}=[hidden]");
            }
            _ => self.comments += comment,
        }
        self.comments.push('\n');
    }

    fn entry(&mut self, entry: Entry<'_>) -> Result<(), String> {
        let (cron, schedule) = self.schedule(&entry)?;
        let (user, rest) = self.user(entry.rest)?;
        let (only_failures, rest) = line::only_failures(rest);
        let mut cut = self.command(entry.cut(rest))?;
        let is_flock = |word: &str| word.rsplit('/').next() == Some("flock");
        let is_per_host = self.options.every_node || schedule.is_at_start();
        if !is_per_host && cut.command.split_whitespace().any(is_flock) {
            self.warn("flock keeps runs apart on one host only; across nodes, give the imported job carry_on = false and overlap = \"skip\", or a `lock` if several jobs share the file");
        }
        if let Some(program) = one_host::program(&cut.command).filter(|_| !is_per_host) {
            let fix = match self.options.served {
                true => "serve such lines with --every-node",
                false => "give the job every_node = true, or `on` for one host",
            };
            let warning = format!(
                "`{program}` looks after the host that it runs on, and a firing now runs on only one of the nodes; {fix}, or leave the line to each host's cron"
            );
            self.comments += &format!("Warning: {warning}\n");
            self.warn(warning);
        }
        if entry.unlogged {
            self.warn(
                "the leading `-` is not carried over: every run is in the history and the log",
            );
        }

        let Name { own: name, served } = self.names.take(&entry);
        self.keep_back_secrets(&name, &mut cut.command);
        let mut keys = self.keys(&cron, &schedule, user, cut);
        if entry.is_supercronics() {
            // supercronic starts no run beside another.
            keys.remove("overlap");
            keys.insert("dialect".into(), json!(schedule)["dialect"].take());
        }
        keys.extend(served.map(|served| ("renamed_from".into(), served.into())));
        let (_, warnings) = from_keys(&name, &keys, Needs::Work, self.now)
            .map_err(|findings| Finding::join(&findings))?;
        warnings
            .iter()
            .for_each(|warning| self.warn(&warning.message));
        let comments = std::mem::take(&mut self.comments);
        self.draft.job(&name, keys, comments);
        self.add_mail(&name, user, only_failures);
        self.add_secrets(&name);
        self.lines.insert(name, self.number);
        Ok(())
    }

    /// The expression as it is written, and what it means.
    fn schedule(&mut self, entry: &Entry<'_>) -> Result<(String, Schedule), String> {
        if entry.is_supercronics() {
            let (cron, dialect) = supercronic::translate(&entry.fields)?;
            let schedule = Schedule::cron_in(dialect, &cron).map_err(|error| error.to_string())?;
            return Ok((cron, schedule));
        }
        let mut fields: Vec<String> = entry.fields.iter().map(|&field| field.into()).collect();
        if let Some(weekdays) = fields.get_mut(4) {
            let mended = Vec::from_iter(weekdays.split(',').map(until_sunday)).join(",");
            if mended != *weekdays {
                *weekdays = mended;
                self.warn("a range of weekdays that ends on Sunday is written to end on 7; cronie runs it so, but Debian's cron never did");
            }
            if weekdays.contains('#') {
                self.warn("`#` now picks one week of the month; Debian's cron ignores it, and runs the job every week");
            }
        }
        let cron = fields.join(" ");
        let (next, _) = word(entry.rest);
        let is_field = |c: char| c.is_ascii_digit() || "*?/,-".contains(c);
        if next.starts_with(['*', '?']) && next.chars().all(is_field) {
            return Err(format!(
                "there are more than five time fields, and fewer than supercronic's seven; if the first is the second, write `{cron} {next} *`, and if the last is the year, remove it"
            ));
        }
        let schedule =
            Schedule::cron_in(Dialect::Unix, &cron).map_err(|error| error.to_string())?;
        Ok((cron, schedule))
    }

    fn user<'t>(&mut self, rest: &'t str) -> Result<(Option<&'t str>, &'t str), String> {
        if self.options.system {
            let (user, rest) = column::split(rest)?;
            if self.asked.insert(user.into())
                && let Some(doubt) = column::doubt_user(user, self.host)
            {
                self.warn(doubt);
            }
            return Ok((Some(user), rest));
        }
        let Some(user) = column::possible_user(rest) else {
            self.surely_a_users = true;
            return Ok((None, rest));
        };
        if self.asked.insert(user.into()) && column::looks_like_user(rest, self.host) {
            self.warn(column::taken_for_command(user));
            if column::is_account(user) {
                self.account.get_or_insert((self.number, user.into()));
            }
        }
        Ok((None, rest))
    }

    fn command(&mut self, cut: Cut) -> Result<Cut, &'static str> {
        if cut.command.trim().is_empty() {
            return Err("the command is missing");
        }
        if cut.command.starts_with('-') {
            return Err("the command starts with an option, and cron has only one `-n`; remove it");
        }
        if cut.is_suspect() {
            self.warn("a bare % ends the command here, as it did under cron, and the rest becomes standard input; if that is not meant, write \\% in the crontab");
        }
        if cut.command.contains("\\\\") {
            self.warn("two backslashes stay two, as under cronie; Debian's cron made one of them, so remove one if the line ran there");
        }
        Ok(cut)
    }

    fn keys(&self, cron: &str, schedule: &Schedule, user: Option<&str>, cut: Cut) -> Keys {
        let settings = &self.settings;
        let passed = Vec::from_iter(
            settings
                .secrets
                .keys()
                .filter(|name| can_be_passed(name, self.options)),
        );
        let shell = settings.shell().and_then(|shell| shell.as_str());
        // A served job always has the crontab's value to fall back on.
        let command = match self.options.inherit_env && !self.options.served {
            true => requiring(&passed, shell, cut.command),
            false => cut.command,
        };
        let mut keys = table(json!({
            "cron": cron,
            "timezone": settings.zone.as_ref().unwrap_or(&self.options.timezone),
            "command": command,
            "stdin": cut.input.filter(|input| !input.is_empty()),
            "user": user,
            "shell": settings.shell(),
            "env": (!settings.env.is_empty()).then_some(&settings.env),
            "clean_env": !self.options.inherit_env,
            "pass_env": (!passed.is_empty() && !self.options.inherit_env).then_some(passed),
            "cwd": "~",
            "carry_on": true,
        }));
        if !schedule.is_at_start() {
            let delay = settings.delay_minutes;
            keys.extend(table(json!({
                "jitter": (delay > 0).then(|| format!("{delay}m")),
                "overlap": "allow",
                "misfire": "skip",
                // cron runs a job at any moment of its minute.
                "misfire_after": "1m",
                "every_node": self.options.every_node.then_some(true),
            })));
        }
        keys
    }

    fn add_mail(&mut self, job: &str, user: Option<&str>, only_failures: bool) {
        let owner = user.unwrap_or(&self.options.owner);
        let to = match &self.settings.mail_to {
            Some(addresses) if addresses.is_empty() => return,
            Some(addresses) => addresses.clone(),
            None if mail::is_address(owner) => vec![owner.into()],
            None => {
                return self
                    .warn("the job's user has no mail address, so it sends no mail; set MAILTO");
            }
        };
        if only_failures {
            self.warn("with -n, cron mailed each failure; now the first of a series is mailed, then reminders and the recovery");
        }
        let route = Route {
            to,
            from: self.settings.mail_from.clone(),
            only_failures,
        };
        self.other_bytes += self.mail.add(route, job);
    }

    /// A node has the crontab at hand, so its job does without the command's secrets. A file cannot.
    fn keep_back_secrets(&mut self, job: &str, command: &mut String) {
        let Some(concealed) = conceal(command) else {
            return;
        };
        if !self.options.served {
            return self.warn("the command seems to hold a secret, and a jobs file's commands are stored; before you serve the file, have it take the secret from a variable in `pass_env`");
        }
        self.warn("the command seems to hold a secret, which is not stored; it runs as it is written here");
        let written = std::mem::replace(command, concealed.clone());
        self.other_bytes += written.len() + concealed.len() + SECRET_BYTES;
        self.secrets.add_command(job, concealed, written);
    }

    fn add_secrets(&mut self, job: &str) {
        let secrets = &self.settings.secrets;
        for name in secrets
            .keys()
            .filter(|name| !can_be_passed(name, self.options))
        {
            self.secrets.note_withheld(name);
        }
        let bytes = secrets
            .iter()
            .map(|(name, value)| name.len() + value.len() + SECRET_BYTES);
        self.other_bytes += bytes.sum::<usize>();
        for name in self.secrets.add(job, secrets) {
            self.warn(match self.options.served {
                true => format!("{name} has another value here than above, so each job gets the crontab's, and none the node's"),
                false => format!("{name} has another value here than above, but a node has only one; give this one a name of its own there, and begin the command with {name}=$THAT_NAME"),
            });
        }
    }

    fn write_comments(&mut self) {
        if !self.comments.is_empty() {
            self.draft.comment(std::mem::take(&mut self.comments));
        }
    }

    fn mistake(&mut self, message: impl Display) {
        (self.mistakes).push(self.placed(self.number, "error", message));
    }

    fn warn(&mut self, message: impl Display) {
        match self.warnings.len() < WARNINGS_KEPT {
            true => (self.warnings).push(self.placed(self.number, "warning", message)),
            false => self.unshown_warnings += 1,
        }
    }

    fn placed(&self, number: usize, level: &str, message: impl Display) -> String {
        let message = shorten(message.to_string());
        format!("{}:{number}: {level}: {message}", self.path.display())
    }
}

/// `sat-7` for `sat-sun`, which would run backwards.
fn until_sunday(item: &str) -> String {
    let is_sunday = |day: &str| day.eq_ignore_ascii_case("sun") || day.parse() == Ok(0u8);
    match item.split_once('-') {
        Some((from, to)) if is_sunday(to) && !is_sunday(from) => format!("{from}-7"),
        _ => item.into(),
    }
}
