//! Who may change what a job executes, and where its secrets may go. Pure.
//!
//! It judges jobs and not keys, since many spellings give one job. A run's or an
//! event's payload is passed on as data, except to an xxl-job executor.

#[cfg(test)]
mod tests;

use serde_json::{Value, json};
use tickonce::Job;
use tickonce_file::work::{self, variables};
use tickonce_file::{Finding, Keys, executed_difference, hide, keys};

use crate::Role;
use crate::error::{Code, Problem, Result};

/// With the URL, these decide which server behind a proxy gets a request.
const ROUTING_HEADERS: [&str; 3] = ["host", "forwarded", "x-forwarded-host"];

/// A job that someone wants stored.
pub(crate) struct Edit<'a> {
    /// `None` if it is new.
    pub(crate) stored: Option<&'a Job>,
    /// As its nodes declare it, if they do.
    pub(crate) declared: Option<&'a Job>,
    pub(crate) new: &'a Job,
    /// It has values from the stored job that the caller was shown only as `[hidden]`.
    pub(crate) keeps_hidden: bool,
}

impl Edit<'_> {
    pub(crate) fn judge(&self, role: Role, allow_commands: bool) -> Result<()> {
        self.judge_work(role, allow_commands)?;
        self.judge_hidden_values()?;
        self.judge_variables()
    }

    /// For an edit that was made from the keys `sent`, before all else. A value that would be hidden
    /// counts as changed even if it is the stored one, or the answer would confirm a guess at it.
    pub(crate) fn judge_guesses(
        &self,
        sent: &Keys,
        role: Role,
        allow_commands: bool,
    ) -> Result<()> {
        let shown = hide(sent);
        let is_given = |key: &str| sent.get(key) != shown.get(key);
        if self.known().all(|job| kind(job).is_none()) {
            return match self.keeps_hidden && is_given("payload") {
                true => Err(forbidden("payload", NEW_DESTINATION)),
                false => Ok(()),
            };
        }
        // The values of `when` are only compared with events.
        match sent.keys().find(|key| *key != "when" && is_given(key)) {
            Some(key) => may_execute(key, role, allow_commands),
            None => Ok(()),
        }
    }

    /// This node may allow commands while others that would take the job do not.
    pub(crate) fn warning(&self) -> Option<Finding> {
        let is_new = self.known().all(|job| !same_work(job, self.new));
        let key = kind(self.new).filter(|_| is_new)?;
        let message = match self.declared {
            Some(_) => format!(
                "`{key}` now differs from the jobs file's, so the job fails on nodes started without --allow-commands"
            ),
            None => "only nodes started with --allow-commands run this job".into(),
        };
        let field = Some(key.into());
        Some(Finding {
            field,
            message,
            code: Some("only_with_allow_commands"),
        })
    }

    fn judge_work(&self, role: Role, allow_commands: bool) -> Result<()> {
        let Some(kind) = kind(self.new).or_else(|| kind(self.stored?)) else {
            return Ok(());
        };
        let changed = match self.stored {
            Some(stored) if same_work(stored, self.new) => {
                if self.known().any(|job| self.is_covered_by(job)) {
                    return Ok(());
                }
                let is_placed = |job| same_work(job, self.new) && stays_within(self.new, job);
                match self.known().any(is_placed) {
                    true => "event".into(),
                    false => "on".into(),
                }
            }
            stored => first_difference(stored, self.new).unwrap_or_else(|| kind.into()),
        };
        // Going back to the nodes' own file is how a node without the option recovers.
        let is_declared = self.declared.is_some_and(|job| self.is_covered_by(job));
        may_execute(&changed, role, allow_commands || is_declared)
    }

    fn judge_hidden_values(&self) -> Result<()> {
        let Some(stored) = self.stored.filter(|_| self.keeps_hidden) else {
            return Ok(());
        };
        let same_handler = stored.handler_name() == self.new.handler_name();
        // Whoever may set a command has a shell on the node, and its files with it.
        if same_handler && is_command(self.new) {
            return Ok(());
        }
        if same_handler && destination(stored) == destination(self.new) {
            return Ok(());
        }
        Err(forbidden(destination_key(self.new), NEW_DESTINATION))
    }

    /// A variable stays only in the very text that had it, on its way to the same place.
    fn judge_variables(&self) -> Result<()> {
        let used = texts_with_variables(self.new);
        let Some((first, _)) = used.first() else {
            return Ok(());
        };
        let mut refusal = forbidden(first, NEW_VARIABLE);
        for job in self.known() {
            let had = texts_with_variables(job);
            refusal = if let Some((key, _)) = used.iter().find(|text| !had.contains(text)) {
                forbidden(key, NEW_VARIABLE)
            } else if destination(job) != destination(self.new) {
                let message = "this would send the node's variables somewhere new; change it in the jobs file";
                forbidden(destination_key(self.new), message)
            } else if !stays_within(self.new, job) {
                let message =
                    "this would read the variables of more nodes; change it in the jobs file";
                forbidden("on", message)
            } else {
                return Ok(());
            };
        }
        Err(refusal)
    }

    fn is_covered_by(&self, job: &Job) -> bool {
        same_work(job, self.new) && stays_within(self.new, job) && !opens_to_events(self.new, job)
    }

    /// What the nodes already agree to run.
    fn known(&self) -> impl Iterator<Item = &Job> {
        self.declared.into_iter().chain(self.stored)
    }
}

/// For a run of `job` with a payload of its own.
pub(crate) fn judge_payload(job: &Job, role: Role, allow_commands: bool) -> Result<()> {
    match executes_payloads(job) {
        true => may_execute("payload", role, allow_commands),
        false => Ok(()),
    }
}

/// For repeating a run of `job` that had a payload of its own.
pub(crate) fn judge_retry(job: &Job, role: Role, allow_commands: bool) -> Result<()> {
    judge_payload(job, role, allow_commands).map_err(|_| {
        let message = format!(
            "a retry repeats the run's payload, which an executor may run as a command, so it needs the role admin, and {ALLOWED}; run or backfill the job instead"
        );
        Problem::new(Code::Forbidden, message)
    })
}

/// For a new `renamed_from`. The job gets the edits of `former` and its waiting runs,
/// payloads included, and until then it passes its own triggers on to it.
pub(crate) fn judge_rename(
    job: &Job,
    former: Option<&Job>,
    role: Role,
    allow_commands: bool,
) -> Result<()> {
    match kind(job).or(former.and_then(kind)) {
        Some(_) => may_execute("renamed_from", role, allow_commands),
        None => Ok(()),
    }
}

/// For a reset of some keys, which may leave work that is part stored and part declared.
pub(crate) fn judge_reset(
    stored: &Job,
    declared: &Job,
    new: &Job,
    role: Role,
    allow_commands: bool,
) -> Result<()> {
    let edit = Edit {
        stored: Some(stored),
        declared: Some(declared),
        new,
        keeps_hidden: false,
    };
    edit.judge(role, allow_commands)?;
    let is_mixed = edit.known().all(|job| !same_work(job, new));
    let has_hidden = hide(&keys(new)) != keys(new);
    if is_mixed && has_hidden && !is_command(new) && destination(stored) != destination(declared) {
        let message = "this would send hidden values somewhere new; reset the work's keys together";
        return Err(forbidden(destination_key(new), message));
    }
    Ok(())
}

/// Where an admin may set a command, they can read the store's secrets anyway.
pub(crate) fn judge_backup(allow_commands: bool) -> Result<()> {
    let message = format_args!(
        "a backup has the values that are hidden here, so it needs {ALLOWED}; or run `tickonce backup` with the store's URL"
    );
    match allow_commands {
        true => Ok(()),
        false => Err(Problem::new(Code::Forbidden, message)),
    }
}

fn may_execute(key: &str, role: Role, allow_commands: bool) -> Result<()> {
    let need = match (role >= Role::Admin, allow_commands) {
        (true, true) => return Ok(()),
        (false, true) => "the role admin",
        (true, false) => ALLOWED,
        (false, false) => &format!("the role admin, and {ALLOWED}"),
    };
    let message = format!("`{key}` decides what nodes execute, so setting it needs {need}");
    Err(forbidden(key, &message).because("executes"))
}

const ALLOWED: &str = "a dashboard that allows commands (`serve --allow-commands`, or `Dashboard::allow_commands` in an app)";
const NEW_DESTINATION: &str =
    "this would send the hidden values somewhere new; give them again, or remove them";
const NEW_VARIABLE: &str = "a value set through the API cannot read a node's variables; put it in the jobs file, or write $${ for a plain ${";

fn forbidden(key: &str, message: &str) -> Problem {
    Problem::new(Code::Forbidden, message)
        .at(key)
        .because("secrets")
}

/// Its key, if it is one of the binary's kinds of work.
fn kind(job: &Job) -> Option<&'static str> {
    work::key_of(job.handler_name()?)
}

fn is_command(job: &Job) -> bool {
    job.handler_name() == Some(work::command::HANDLER)
}

/// An executor gets a run's payload in the place of `params`, and may well take it for a command.
fn executes_payloads(job: &Job) -> bool {
    job.handler_name() == Some(work::xxl_job::HANDLER)
}

/// Whether it would execute the payloads of events that `other` does not.
fn opens_to_events(new: &Job, other: &Job) -> bool {
    let event = new.subscription();
    executes_payloads(new) && event.is_some() && event != other.subscription()
}

/// Whether they agree in each key that is described as deciding what is executed.
fn same_work(a: &Job, b: &Job) -> bool {
    executed_difference(&a.terms, &b.terms).is_none()
}

fn first_difference(stored: Option<&Job>, new: &Job) -> Option<String> {
    let stored = stored?;
    match executed_difference(&stored.terms, &new.terms)? {
        "handler" => return None,
        "payload" => {}
        key => return Some(key.into()),
    }
    // A built-in handler's payload is a table of the file's own keys.
    let (old, new) = (stored.payload_json(), new.payload_json());
    let mut keys = (new.as_object()?.keys()).chain(old.as_object()?.keys());
    keys.find(|key| old.get(key) != new.get(key)).cloned()
}

/// Whether it may run on no node that `other` may not.
fn stays_within(new: &Job, other: &Job) -> bool {
    let (wanted, allowed) = (new.places(), other.places());
    let is_within = !wanted.is_empty() && wanted.iter().all(|place| allowed.contains(place));
    allowed.is_empty() || is_within
}

/// All that decides who gets the job's values. For a handler that is not known here, that may be anything.
fn destination(job: &Job) -> Value {
    let payload = job.payload_json();
    // A struct can be read from an array too, which has no keys to look under.
    if job.handler_name() != Some(work::http::HANDLER) || !payload["http"].is_object() {
        return payload.clone();
    }
    let headers = payload["http"]["headers"].as_object().into_iter().flatten();
    let routing = headers.filter(|(name, _)| ROUTING_HEADERS.contains(&&*name.to_lowercase()));
    let http = &payload["http"];
    json!([http["url"], http["ca"], Vec::from_iter(routing)])
}

fn destination_key(job: &Job) -> &'static str {
    match job.handler_name() {
        Some(work::http::HANDLER) => "http.url",
        _ => kind(job).unwrap_or("payload"),
    }
}

/// Each text in which a node would expand a variable, with its key. Only requests have any.
fn texts_with_variables(job: &Job) -> Vec<(String, &str)> {
    let mut found = Vec::new();
    if job.handler_name() == Some(work::http::HANDLER) {
        let payload = job.payload_json();
        collect(
            "http".into(),
            payload.get("http").unwrap_or(payload),
            &mut found,
        );
    }
    found
}

fn collect<'a>(key: String, value: &'a Value, found: &mut Vec<(String, &'a str)>) {
    match value {
        Value::String(text) if variables::expand(text, |_| Err(String::new())).is_err() => {
            found.push((key, text));
        }
        Value::Array(items) => (items.iter()).for_each(|item| collect(key.clone(), item, found)),
        Value::Object(table) => {
            (table.iter()).for_each(|(name, value)| collect(format!("{key}.{name}"), value, found));
        }
        _ => {}
    }
}
