use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::channel::{Audience, Channel, Closure, Failure, Receipt};
use super::letter::Words;
use super::{Mail, Notice, Webhook};
use crate::limits::{check_duration, check_name};
use crate::pattern::matches;
use crate::{Error, JobError, Result};

/// Twice in a shift: hard to overlook, and too seldom to be filtered away.
const REMIND: Duration = Duration::from_secs(4 * 3600);
/// Some mail servers hold back their greeting for several seconds on purpose.
const TIMEOUT: Duration = Duration::from_secs(20);
const SHORTEST: Duration = Duration::from_secs(1);
/// Nobody looks while a notice is sent, and a trouble that has ended is kept for five minutes.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(120);
const USUAL: [Kind; 18] = [
    Kind::Failed,
    Kind::TimedOut,
    Kind::Lost,
    Kind::Interrupted,
    Kind::Stuck,
    Kind::Hung,
    Kind::Missed,
    Kind::Late,
    Kind::LockBusy,
    Kind::Unattended,
    Kind::NoParent,
    Kind::InvalidEdit,
    Kind::Clock,
    Kind::Node,
    Kind::NotReloaded,
    Kind::LostWrites,
    Kind::DeclaredDifferently,
    Kind::Store,
];

/// What an [`Alert`] can be [about](Alert::on).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// A firing's last attempt failed.
    Failed,
    /// A firing's last attempt ran past its timeout, or the firing past its deadline.
    TimedOut,
    /// A firing's last attempt was lost with its node. It includes [`Interrupted`](Self::Interrupted).
    Lost,
    /// A run was told to stop, and has not.
    Stuck,
    /// Firings were skipped because no node took them in time, or there was no room for them to wait.
    Missed,
    /// Firings were skipped because an earlier run had not ended. Off by default.
    Overlapped,
    /// For two leases, no live node could run a job that is not paused.
    Unattended,
    /// A job has not succeeded for the time given to [`Alert::no_success`].
    NoSuccess,
    /// For a whole lease, a node could not use the store, or not write to it.
    Store,
    /// A run wrote some output, which is sent as cron would. Off by default.
    Output,
    /// A firing's last attempt was stopped by its own node.
    Interrupted,
    /// A run has taken [far longer than usual](crate::TroubleKind::Hung).
    Hung,
    /// For two leases, a job has been due and no node has started it.
    Late,
    /// For two leases, a busy lock has kept a job from running.
    LockBusy,
    /// A job's parent has been removed or retired.
    NoParent,
    /// An edited key does not go with the job's declaration any more.
    InvalidEdit,
    /// A job's next due time fired while the store's clock was ahead.
    Clock,
    /// A node has stopped answering, and did not shut down.
    Node,
    /// For two leases, a node has [refused](crate::Scheduler::note_refused_reload) its new jobs and run the old ones.
    NotReloaded,
    /// A node has found that the store has [gone back in time](crate::NodeTroubleKind::LostWrites).
    LostWrites,
    /// For an hour, two live nodes have declared a job differently.
    DeclaredDifferently,
}

impl Kind {
    pub(super) fn is_about_node(self) -> bool {
        matches!(
            self,
            Self::Node | Self::NotReloaded | Self::LostWrites | Self::DeclaredDifferently
        )
    }

    /// Failures, timeouts, losses and interruptions with no success between them are one trouble.
    pub(super) fn family(self) -> Self {
        match self {
            Self::TimedOut | Self::Lost | Self::Interrupted => Self::Failed,
            other => other,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Who is told of which troubles. Unless it is narrowed, it covers every job in the store.
///
/// Its channel's settings stay in this process: they are never stored or logged.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Alert {
    pub(super) name: String,
    pub(super) channel: Channel,
    /// Whole names, of which an importer may give thousands.
    pub(super) jobs: BTreeSet<String>,
    pub(super) patterns: BTreeSet<String>,
    on: BTreeSet<Kind>,
    pub(super) remind: Option<Duration>,
    pub(super) no_success: Option<Duration>,
    pub(super) link: Option<String>,
    pub(super) timeout: Duration,
}

impl Alert {
    /// An alert that sends mail.
    pub fn mail(name: impl Into<String>, mail: Mail) -> Self {
        Self::new(name.into(), Channel::Mail(mail))
    }

    /// An alert that posts to a URL.
    pub fn webhook(name: impl Into<String>, webhook: Webhook) -> Self {
        Self::new(name.into(), Channel::Webhook(webhook))
    }

    /// An alert that calls your code, which must not block its thread. After
    /// an error, a panic or the [timeout](Self::timeout), it is called again later.
    ///
    /// ```
    /// # use tickonce::alert::Alert;
    /// let alert = Alert::call("console", |notice| async move {
    ///     eprintln!("{}", notice.text());
    ///     Ok(())
    /// });
    /// ```
    pub fn call<C, F>(name: impl Into<String>, send: C) -> Self
    where
        C: Fn(Notice) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), JobError>> + Send + 'static,
    {
        let closure = Closure(Arc::new(move |notice| Box::pin(send(notice))));
        Self::new(name.into(), Channel::Closure(closure))
    }

    fn new(name: String, channel: Channel) -> Self {
        Self {
            name,
            channel,
            jobs: BTreeSet::new(),
            patterns: ["*".into()].into(),
            on: USUAL.into(),
            remind: Some(REMIND),
            no_success: None,
            link: None,
            timeout: TIMEOUT,
        }
    }

    /// Only these jobs, and the tasks of these handlers. In a name, `*` stands for any text.
    /// A job is also covered by the names that it was [renamed from](crate::Job::renamed_from).
    pub fn jobs(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let names = names.into_iter().map(Into::into);
        (self.patterns, self.jobs) = names.partition(|name: &String| name.contains('*'));
        self
    }

    /// Only these kinds. Default: all but [`Overlapped`](Kind::Overlapped) and [`Output`](Kind::Output).
    pub fn on(mut self, kinds: impl IntoIterator<Item = Kind>) -> Self {
        self.on = kinds.into_iter().collect();
        self
    }

    /// The time between reminders of what is still wrong; `None` for none. Default: 4 h.
    pub fn remind(mut self, interval: impl Into<Option<Duration>>) -> Self {
        self.remind = interval.into();
        self
    }

    /// Also tells of each job that has had no success for this long, whatever [`on`](Self::on) says.
    pub fn no_success(mut self, time: Duration) -> Self {
        self.no_success = Some(time);
        self
    }

    /// The dashboard's URL, so that notices can link to runs and jobs. Default: no links.
    pub fn link(mut self, url: impl Into<String>) -> Self {
        self.link = Some(url.into());
        self
    }

    /// How long one notice may take to send. Default: 20 s; at most 2 min.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Checks its settings, as a scheduler does, without using the network or any file.
    pub fn validate(&self) -> Result<()> {
        check_name("alert", &self.name)?;
        self.check().map_err(|error| self.name_in(error))
    }

    fn check(&self) -> Result<()> {
        self.channel.check().map_err(Error::invalid)?;
        for (what, time) in [("remind", self.remind), ("no_success", self.no_success)] {
            check_duration(what, time.unwrap_or(SHORTEST), SHORTEST)?;
        }
        (self.jobs.iter().chain(&self.patterns)).try_for_each(|name| check_name("job", name))?;
        let is_url = |link: &String| {
            let url = reqwest::Url::parse(link);
            url.is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
                && !link.contains(char::is_whitespace)
        };
        let fault = if !(SHORTEST..=LONGEST_TIMEOUT).contains(&self.timeout) {
            "the timeout must be between 1s and 2m"
        } else if self.jobs.is_empty() && self.patterns.is_empty() {
            "its list of jobs is empty"
        } else if self.on.is_empty() && self.no_success.is_none() {
            "its list of kinds is empty"
        } else if self.on.contains(&Kind::NoSuccess) && self.no_success.is_none() {
            "the kind no_success needs a time"
        } else if !self.link.iter().all(is_url) {
            "the link must be the dashboard's URL, such as https://jobs.example.org/"
        } else {
            return Ok(());
        };
        Err(Error::invalid(fault))
    }

    /// Sends a test notice now. It needs no store.
    ///
    /// Fails with [`Unavailable`](crate::ErrorKind::Unavailable) unless every recipient was accepted.
    pub async fn test(&self) -> Result<()> {
        self.validate()?;
        let host = gethostname::gethostname();
        let notice = Notice::new(self, &host.to_string_lossy(), Timestamp::now());
        let sent = self.send(&notice, Audience::ALL).await;
        match sent.map_or_else(|failure| Some(failure.cause), |receipt| receipt.remark) {
            None => Ok(()),
            Some(cause) => Err(self.name_in(Error::unavailable(cause))),
        }
    }

    /// One attempt.
    pub(super) async fn send(&self, notice: &Notice, to: Audience<'_>) -> Result<Receipt, Failure> {
        self.in_time(self.channel.send(notice, to)).await
    }

    /// Mails what has waited for one recipient.
    pub(super) async fn send_words(&self, words: &Words, to: &str) -> Result<Receipt, Failure> {
        let Channel::Mail(mail) = &self.channel else {
            return Err("the alert sends no mail".to_owned().into());
        };
        self.in_time(mail.send(words, Audience::Only(to))).await
    }

    async fn in_time(
        &self,
        send: impl Future<Output = Result<Receipt, Failure>>,
    ) -> Result<Receipt, Failure> {
        let sent = tokio::time::timeout(self.timeout, send).await;
        sent.map_err(|_| format!("timed out: no answer within {:?}", self.timeout))?
    }

    pub(crate) fn name_in(&self, error: Error) -> Error {
        error.about(format_args!("alert {:?}", self.name))
    }

    pub(crate) fn wants(&self, kind: Kind) -> bool {
        match kind {
            Kind::NoSuccess => self.no_success.is_some(),
            Kind::Interrupted if self.on.contains(&Kind::Lost) => true,
            _ => self.on.contains(&kind),
        }
    }

    pub(super) fn wants_family(&self, family: Kind) -> bool {
        self.wants(family) || self.on.iter().any(|kind| kind.family() == family)
    }

    /// Whether it wants anything that is among jobs' or nodes' troubles.
    pub(super) fn wants_troubles(&self) -> bool {
        (self.on.iter()).any(|kind| !matches!(kind, Kind::NoSuccess | Kind::Store | Kind::Output))
    }

    /// Also covers the other name of each of these jobs, whose runs can end under either.
    pub(super) fn following(mut self, renames: &[Rename]) -> Self {
        for Rename { from, to } in renames {
            if self.covers(from) != self.covers(to) {
                self.jobs.extend([from, to].map(|name| name.to_string()));
            }
        }
        self
    }

    pub(super) fn covers(&self, job: &str) -> bool {
        self.jobs.contains(job) || self.patterns.iter().any(|pattern| matches(pattern, job))
    }

    /// An alert follows a job through its renames.
    pub(super) fn covers_renamed<'a>(
        &self,
        job: &str,
        mut former: impl Iterator<Item = &'a Arc<str>>,
    ) -> bool {
        self.covers(job) || former.any(|name| self.covers(name))
    }
}

/// A job that this node declares with `renamed_from`.
pub(crate) struct Rename {
    pub(crate) from: Arc<str>,
    pub(crate) to: Arc<str>,
}
