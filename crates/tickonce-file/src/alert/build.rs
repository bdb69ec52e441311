//! From an alert's table to the library's alert.

use tickonce::alert::{Alert, Format, Kind, Mail, Webhook};
use tickonce_core::keys::{Fields, cause};

use super::{SENDMAIL, Spec};
use crate::work::variables::expand;

type Result<T> = std::result::Result<T, String>;
/// Given a value as it is written, and a right one of its sort.
type Fill<'a> = &'a mut dyn FnMut(&str, &str) -> Result<String>;

const ADDRESS: &str = "a@example.org";
const URL: &str = "https://example.org";

impl Spec {
    /// The alert, with what `variable` gives for each `${NAME}`, and `link` unless it has its own.
    pub fn build(
        &self,
        link: Option<&str>,
        mut variable: impl FnMut(&str) -> Result<String>,
    ) -> Result<Alert> {
        let fill: Fill<'_> = &mut |text, _| expand(text, &mut variable);
        let alert = self.channel(fill).and_then(|alert| {
            let alert = link.into_iter().fold(alert, Alert::link);
            self.narrow(alert, fill)
        });
        let alert = alert.map_err(|cause| format!("alert {:?}: {cause}", self.name))?;
        alert.validate().map_err(|error| error.to_string())?;
        Ok(alert)
    }

    /// Has the library judge all that does not depend on a variable.
    pub(super) fn check(&self, fields: &mut Fields<'_, '_>) {
        let fill: Fill<'_> = &mut |text, right| {
            expand(text, |_| Err(String::new())).or_else(|_| Ok(right.to_owned()))
        };
        // What is missing has been reported.
        let Ok(alert) = self.channel(fill) else {
            return;
        };
        let fault = |alert: &Alert| Some(cause("alert", &self.name, &alert.validate().err()?));
        if let Some(fault) = fault(&alert) {
            fields.refuse(
                if self.mail.is_some() {
                    "mail"
                } else {
                    "webhook"
                },
                fault,
            );
        } else if let Some(fault) = self.narrow(alert, fill).ok().as_ref().and_then(fault) {
            fields.refuse_table(fault);
        }
    }

    fn channel(&self, fill: Fill<'_>) -> Result<Alert> {
        match (&self.mail, &self.webhook) {
            (Some(spec), _) => Ok(Alert::mail(&self.name, mail(spec, fill)?)),
            (_, Some(spec)) => Ok(Alert::webhook(&self.name, webhook(spec, fill)?)),
            _ => Err("it has nowhere to go".into()),
        }
    }

    fn narrow(&self, mut alert: Alert, fill: Fill<'_>) -> Result<Alert> {
        if !self.jobs.is_empty() {
            alert = alert.jobs(&self.jobs);
        }
        if self.on.contains(&"no_success") && self.no_success.is_none() {
            return Err("no_success needs a time".into());
        }
        if !self.on.is_empty() {
            let kinds = serde_json::from_value::<Vec<Kind>>(self.on.clone().into());
            alert = alert.on(kinds.map_err(|error| error.to_string())?);
        }
        if let Some(link) = &self.link {
            alert = alert.link(fill(link, URL)?);
        }
        alert = self.remind.into_iter().fold(alert, Alert::remind);
        alert = self.no_success.into_iter().fold(alert, Alert::no_success);
        Ok(self.timeout.into_iter().fold(alert, Alert::timeout))
    }
}

fn mail(spec: &super::Mail, fill: Fill<'_>) -> Result<Mail> {
    let to = spec.to.iter().map(|to| fill(to, ADDRESS));
    let to = to.collect::<Result<Vec<_>>>()?;
    let from = (spec.from.as_ref().map(|from| fill(from, ADDRESS))).transpose()?;
    let Some(url) = &spec.smtp else {
        let program = fill(spec.sendmail.as_deref().unwrap_or(SENDMAIL), SENDMAIL)?;
        return Ok(from
            .into_iter()
            .fold(Mail::sendmail(program, to), Mail::sender));
    };
    let mut mail = Mail::smtp(
        fill(url, "smtps://example.org")?,
        from.unwrap_or_default(),
        to,
    );
    if let Some((user, password)) = &spec.sign_in {
        mail = mail.sign_in(fill(user, "user")?, fill(password, "password")?);
    }
    if let Some(ca) = &spec.ca {
        mail = mail.ca(fill(ca, "ca.pem")?);
    }
    Ok(mail)
}

fn webhook(spec: &super::Webhook, fill: Fill<'_>) -> Result<Webhook> {
    let mut webhook = Webhook::new(fill(&spec.url, URL)?);
    if let Some(format) = spec.format {
        webhook = webhook.format(match format {
            "slack" => Format::Slack,
            "dingtalk" => Format::DingTalk,
            "feishu" => Format::Feishu,
            "wecom" => Format::WeCom,
            _ => Format::Json,
        });
    }
    if let Some(secret) = &spec.secret {
        webhook = webhook.secret(fill(secret, "secret")?);
    }
    for (name, value) in &spec.headers {
        webhook = webhook.header(name, fill(value, "value")?);
    }
    if let Some(ca) = &spec.ca {
        webhook = webhook.ca(fill(ca, "ca.pem")?);
    }
    Ok(webhook)
}
