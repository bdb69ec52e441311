//! One `[alerts.NAME]` table.

#[cfg(feature = "alerts")]
mod build;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tickonce::Job;
use tickonce_core::keys::{Fields, Report, Value, fold, nearest};

use crate::work::variables::expand;

pub(super) const KEYS: [&str; 8] = [
    "mail",
    "webhook",
    "jobs",
    "on",
    "remind",
    "no_success",
    "link",
    "timeout",
];
pub(super) const MAIL_KEYS: [&str; 7] =
    ["smtp", "sendmail", "from", "to", "user", "password", "ca"];
pub(super) const WEBHOOK_KEYS: [&str; 5] = ["url", "format", "secret", "headers", "ca"];
const KINDS: [&str; 21] = [
    "failed",
    "timed_out",
    "lost",
    "interrupted",
    "stuck",
    "hung",
    "missed",
    "late",
    "lock_busy",
    "overlapped",
    "unattended",
    "no_parent",
    "invalid_edit",
    "clock",
    "no_success",
    "node",
    "not_reloaded",
    "lost_writes",
    "declared_differently",
    "store",
    "output",
];
pub const SENDMAIL: &str = "sendmail";
const FORMATS: [&str; 5] = ["json", "slack", "dingtalk", "feishu", "wecom"];

/// An alert as it is written, with its `${NAME}`s still in it. It has no
/// `Debug`, since a secret may also be written out.
#[derive(Clone, Default, PartialEq)]
pub struct Spec {
    pub name: String,
    mail: Option<Mail>,
    webhook: Option<Webhook>,
    jobs: Vec<String>,
    on: Vec<&'static str>,
    /// The inner `None` is "never".
    remind: Option<Option<Duration>>,
    no_success: Option<Duration>,
    link: Option<String>,
    timeout: Option<Duration>,
}

impl Spec {
    /// The program that it hands its mail to, unless that depends on a variable.
    pub fn sendmail(&self) -> Option<&str> {
        let mail = self.mail.as_ref().filter(|mail| mail.smtp.is_none())?;
        let program = mail.sendmail.as_deref().unwrap_or(SENDMAIL);
        (!program.contains("${")).then_some(program)
    }

    /// The names of the variables that it reads.
    pub(crate) fn variables(&self) -> Vec<String> {
        let mut templates = Vec::from_iter(&self.link);
        if let Some(Mail {
            smtp,
            sendmail,
            from,
            to,
            sign_in,
            ca,
        }) = &self.mail
        {
            templates.extend([smtp, sendmail, from, ca].into_iter().flatten().chain(to));
            templates.extend(sign_in.iter().flat_map(|(user, password)| [user, password]));
        }
        if let Some(Webhook {
            url,
            format: _,
            secret,
            headers,
            ca,
        }) = &self.webhook
        {
            templates.extend([secret, ca].into_iter().flatten().chain([url]));
            templates.extend(headers.values());
        }
        let mut names = Vec::new();
        for template in templates {
            // A template with a mistake was refused when it was read.
            let _ = expand(template, |name| {
                names.push(name.to_owned());
                Ok(String::new())
            });
        }
        names
    }
}

#[derive(Clone, PartialEq)]
struct Mail {
    /// Without it, mail goes to `sendmail`.
    smtp: Option<String>,
    /// The program, if it is not the usual one.
    sendmail: Option<String>,
    from: Option<String>,
    to: Vec<String>,
    sign_in: Option<(String, String)>,
    ca: Option<String>,
}

#[derive(Clone, PartialEq)]
struct Webhook {
    url: String,
    format: Option<&'static str>,
    secret: Option<String>,
    headers: BTreeMap<String, String>,
    ca: Option<String>,
}

/// Also gives its place.
pub(super) fn read(name: &str, fields: &mut Fields<'_, '_>) -> (Spec, usize) {
    if fields.has("mail") {
        let cause = "the alert already has `mail`; keep one, or make two alerts";
        fields.refuse("webhook", cause);
    } else if !fields.is_meant("mail") && !fields.is_meant("webhook") {
        let message =
            "it has nowhere to go; add `mail`, or `webhook` as in webhook = { url = \"…\" }";
        fields.refuse_table(message);
    }
    for (key, without) in [("jobs", "every job"), ("on", "the usual kinds")] {
        fields.refuse_empty(key, &format!("remove it for {without}"));
    }
    let spec = Spec {
        name: name.to_owned(),
        mail: inner(fields, "mail", &MAIL_KEYS, mail),
        webhook: inner(fields, "webhook", &WEBHOOK_KEYS, webhook),
        jobs: fields.list("jobs", Value::word),
        on: fields.list("on", kind),
        remind: fields.get("remind", |value| match fold(value.text()?).as_str() {
            "never" | "off" | "false" | "no" => Ok(None),
            _ => value.duration().map(Some),
        }),
        no_success: fields.get("no_success", Value::duration),
        link: fields.get("link", word),
        timeout: fields.get("timeout", Value::duration),
    };
    if spec.on.contains(&"no_success") && !fields.is_meant("no_success") {
        let cause = "\"no_success\" needs a time; add one, such as no_success = \"26h\"";
        fields.refuse("on", cause);
    }
    #[cfg(feature = "alerts")]
    spec.check(fields);
    (spec, fields.at)
}

/// A job may well be another node's, so only a near miss is worth a word.
pub(super) fn warn_of_slips(
    alerts: &BTreeMap<&str, (Spec, usize)>,
    jobs: &[Job],
    report: &mut Report,
) {
    let names: BTreeSet<&str> = jobs.iter().map(Job::name).collect();
    for (alert, heading) in alerts.values() {
        report.about(format!("alert {:?}: ", alert.name));
        let is_unknown = |job: &&String| !names.contains(job.as_str());
        // Each is compared with every job.
        for job in alert.jobs.iter().filter(is_unknown).take(10) {
            let meant = match job.strip_suffix('*') {
                Some(start) => nearest_start(start, &names).map(|start| format!("{start}*")),
                None if job.contains('*') => None,
                None => nearest(job, names.iter().copied()).map(String::from),
            };
            if let Some(meant) = meant {
                let doubt = format_args!("this file has no job {job:?}; did you mean {meant:?}?");
                report.warning(*heading, doubt);
            }
        }
    }
}

/// If no name has this `start`, the likest that one has, up to the same last character.
fn nearest_start<'a>(start: &str, names: &BTreeSet<&'a str>) -> Option<&'a str> {
    if start.contains('*') || names.iter().any(|name| name.starts_with(start)) {
        return None;
    }
    let last = start.chars().next_back()?;
    let starts = names
        .iter()
        .filter_map(|name| Some(&name[..name.rfind(last)? + last.len_utf8()]));
    nearest(start, starts)
}

/// Reads the table under `key`.
fn inner<T>(
    alert: &mut Fields<'_, '_>,
    key: &str,
    keys: &[&'static str],
    read: fn(&mut Fields<'_, '_>) -> Option<T>,
) -> Option<T> {
    let example = format!(
        "{{ {} = \"…\" }}; its keys are {}",
        keys[0],
        keys.join(", ")
    );
    read(&mut alert.table(key, keys, &example)?)
}

fn mail(fields: &mut Fields<'_, '_>) -> Option<Mail> {
    let sendmail = fields.get("sendmail", |value| match value.flag() {
        Ok(true) => Ok(None),
        Ok(false) => Err("write true or the program's path, or remove it".into()),
        Err(_) => word(value).map(Some),
    });
    let mut needed = vec![("to", "`to`, such as to = [\"ops@example.org\"]")];
    if fields.has("sendmail") {
        for key in ["smtp", "user", "password", "ca"] {
            fields.refuse(key, "it has no effect with `sendmail`; keep one");
        }
    } else if !fields.is_meant("sendmail") {
        needed.extend([
            (
                "smtp",
                "`smtp`, such as \"smtps://mail.example.org\", or sendmail = true",
            ),
            ("from", "`from`, the address that the mail comes from"),
        ]);
        if fields.has("user") || fields.has("password") {
            needed.extend([
                ("user", "a `user` to go with the `password`"),
                ("password", "a `password` to go with the `user`"),
            ]);
        }
    }
    needed.retain(|(key, _)| !fields.is_meant(key));
    for (_, what) in &needed {
        fields.refuse_table(format_args!("it needs {what}"));
    }
    fields.refuse_empty("to", "list an address");
    let mail = Mail {
        smtp: fields.get("smtp", word),
        sendmail: sendmail.clone().flatten(),
        from: fields.get("from", word),
        to: fields.list("to", word),
        sign_in: (fields.get("user", word)).zip(fields.get("password", template)),
        ca: fields.get("ca", word),
    };
    let has_way = sendmail.is_some() != (mail.smtp.is_some() && mail.from.is_some());
    (has_way && !mail.to.is_empty()).then_some(mail)
}

fn webhook(fields: &mut Fields<'_, '_>) -> Option<Webhook> {
    if !fields.is_meant("url") {
        fields.refuse_table("it needs a `url`");
    }
    let url = fields.get("url", word);
    let format = fields.get("format", |value| match fold(value.text()?).as_str() {
        "lark" => Ok("feishu"),
        _ => value.one_of(&FORMATS),
    });
    let headers = fields.get("headers", |table| table.entries(|_, value| template(value)));
    Some(Webhook {
        format,
        secret: fields.get("secret", word),
        headers: headers.unwrap_or_default(),
        ca: fields.get("ca", word),
        url: url?,
    })
}

fn kind(value: &Value) -> Result<&'static str, String> {
    match fold(value.text()?).as_str() {
        "failure" => Ok("failed"),
        "timeout" | "deadline" => Ok("timed_out"),
        "overlap" => Ok("overlapped"),
        _ => value.one_of(&KINDS),
    }
}

/// The variables themselves are not looked at: they are the running node's.
fn template(value: &Value) -> Result<String, String> {
    let text = value.word()?;
    expand(&text, |_| Ok(String::new()))?;
    Ok(text)
}

fn word(value: &Value) -> Result<String, String> {
    Ok(template(value)?.trim().to_owned())
}
