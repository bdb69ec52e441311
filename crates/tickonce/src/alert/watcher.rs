//! One alert on one node: take its lock, and while holding it look, decide, send and save.

use std::time::Duration;

use jiff::Timestamp;

use super::book::Book;
use super::delivery::Sent;
use super::incidents::{Incident, Incidents, News, Rules, Sight};
use super::look::{self, Look, Overdue};
use super::outage::Outage;
use super::set::{Context, Stage, backoff};
use super::wording::{self, IN_FULL};
use super::{Event, Kind, Notice, Status};
use crate::job::{patience, task};
use crate::lock::{Lease, Lock};
use crate::{Client, Error, JobStatus, NodeTrouble, Result, Run, RunId, limits};

/// The longest that a dead watcher holds up its alert.
const TTL: Duration = Duration::from_secs(30);
const OUTPUT_BYTES: usize = 4096;

/// The time for which this node is the watcher.
struct Term {
    lease: Lease,
    book: Book,
    incidents: Incidents,
    /// The number of the last look that the incidents have taken in, or that is older than they are.
    seen: u64,
    overdue: Overdue,
}

/// How a turn ended.
#[derive(Clone, Copy, PartialEq)]
enum Turn {
    /// Another node is the watcher.
    Elsewhere,
    /// It was too soon for a look, so the store has not been asked.
    Early,
    Looked,
    Sent,
    SendFailed,
}

pub(super) async fn watch(cx: &Context) {
    if !cx.alert.wants_troubles()
        && !cx.alert.wants(Kind::NoSuccess)
        && !cx.alert.wants(Kind::Store)
    {
        return;
    }
    let (mut term, mut outage) = (None, Outage::default());
    let (mut failures, mut stands_by) = (0, false);
    while cx.stage() != Stage::Withdrawn {
        let last_chance = cx.stage() == Stage::Leaving;
        let began = cx.node.store.host().now();
        let turn = take_turn(cx, &mut term, last_chance).await;
        let mut pause = cx.node.interval;
        match turn {
            Ok(Turn::Sent) => failures = 0,
            Ok(Turn::SendFailed) => {
                failures += 1;
                pause = backoff(failures);
            }
            _ => {}
        }
        if let Ok(turn) = turn {
            stands_by = turn == Turn::Elsewhere;
        }
        // After a failed send too: the fault may be this node's alone, so another gets its turn.
        if matches!(turn, Ok(Turn::Elsewhere | Turn::SendFailed)) {
            resign(term.take()).await;
        }
        if last_chance {
            break;
        }
        if !matches!(turn, Ok(Turn::Early)) {
            // A store that the watch can use may still refuse the node's commits.
            let refusal = cx.node.store.pulse().and_then(|pulse| pulse.write_fault());
            let error = turn
                .err()
                .or(refusal.map(|(_, cause)| Error::unavailable(cause)));
            outage.follow(cx, (began, error), stands_by).await;
        }
        cx.pause(pause).await;
    }
    resign(term).await;
}

async fn resign(term: Option<Term>) {
    if let Some(term) = term {
        // If that fails, the lock expires.
        term.lease.release().await.ok();
    }
}

async fn take_turn(cx: &Context, term: &mut Option<Term>, last_chance: bool) -> Result<Turn> {
    term.take_if(|term| term.lease.is_lost());
    if term.is_none() {
        *term = Term::begin(cx).await?;
    }
    match term {
        Some(term) => term.look(cx, last_chance).await,
        None => Ok(Turn::Elsewhere),
    }
}

impl Term {
    async fn begin(cx: &Context) -> Result<Option<Self>> {
        let (node, name) = (&cx.node, &cx.alert.name);
        let lock = Lock::of_alert(node.store.clone(), name).ttl(node.lease.min(TTL));
        let Some(lease) = lock.try_acquire().await? else {
            return Ok(None);
        };
        let now = node.client.now().await?;
        let (book, incidents) =
            Book::open(&node.store, name, &node.name, lease.token(), now).await?;
        Ok(Some(Self {
            lease,
            book,
            incidents,
            seen: node.looks.number().await,
            overdue: Overdue::default(),
        }))
    }

    async fn look(&mut self, cx: &Context, last_chance: bool) -> Result<Turn> {
        let (node, alert) = (&cx.node, &cx.alert);
        let look = match alert.wants_troubles() {
            true => node.looks.after(&mut self.seen, last_chance).await?,
            false => Some(Look::default()),
        };
        let Some(Look { sights, rest }) = look else {
            return Ok(Turn::Early);
        };
        self.overdue.refresh(&node.store, alert).await?;
        let now = node.client.now().await?;
        let rules = Rules {
            alert,
            grace: patience(node.lease),
            rest,
            last_chance,
        };
        let sights = sights.iter().chain(&self.overdue.sights);
        let mut news = self.incidents.decide(rules, sights, now);
        // Saved first, since a job's record may forget its trouble before the channel works
        // again. A store that can be read and not written is no reason to keep silent.
        let saved = self.book.save(&self.incidents, now).await;
        if matches!(saved, Ok(false)) {
            return Ok(Turn::Elsewhere);
        }
        if saved.is_err() {
            // The next watcher would not know that the trouble had ended, nor tell of its return.
            news.retain(|(_, status)| *status != Status::Cleared);
        }
        if news.is_empty() {
            return saved.map(|_| Turn::Looked);
        }
        let notice = self.compose(cx, &news, now).await;
        // A robot's turn can take minutes. A notice that came after the next watcher's all-clear would never get another.
        let sent = tokio::select! {
            biased;
            sent = self.send(cx, &notice) => sent?,
            () = self.until_replaced(cx) => None,
        };
        let Some(sent) = sent else {
            return Ok(Turn::Elsewhere);
        };
        if !sent.arrived {
            cx.record(&sent).await;
            return Ok(Turn::SendFailed);
        }
        // Whoever takes over before this is saved sends the notice again.
        self.incidents.told(alert, &news, now);
        self.book.save(&self.incidents, now).await?;
        cx.record(&sent).await;
        Ok(Turn::Sent)
    }

    /// `None` if this node is no longer the watcher when its turn has come.
    async fn send(&self, cx: &Context, notice: &Notice) -> Result<Option<Sent>> {
        cx.wait_for_turn(notice).await;
        if !self.book.is_mine().await? || self.lease.is_lost() {
            return Ok(None);
        }
        Ok(Some(cx.send_in_turn(notice).await))
    }

    /// A lost lease alone is no reason to break a send off: there may be no other watcher.
    async fn until_replaced(&self, cx: &Context) {
        loop {
            tokio::time::sleep(cx.node.interval).await;
            if matches!(self.book.is_mine().await, Ok(false)) {
                return;
            }
        }
    }

    async fn compose(&self, cx: &Context, news: &News, now: Timestamp) -> Notice {
        let mut notice = Notice::new(&cx.alert, &cx.node.name, now);
        let mut answers = true;
        for (place, (key, status)) in news.iter().enumerate() {
            let incident = &self.incidents.by_key[key];
            let mut event = Event::of(incident, *status);
            // A notice without details is better than none.
            if answers && !notice.is_full() {
                let described = describe(&cx.node.client, incident, &mut event, place < IN_FULL);
                answers = described.await.is_ok();
            }
            notice.push(event);
        }
        notice
    }
}

/// Adds what an incident does not keep.
async fn describe(
    client: &Client,
    incident: &Incident,
    event: &mut Event,
    with_output: bool,
) -> Result<()> {
    let sight = &incident.sight;
    if sight.kind.is_about_node() {
        let troubles = client.node_troubles().await?;
        let is_ours = |trouble: &&NodeTrouble| {
            look::node_sight(trouble).is_some_and(|one| one.key() == sight.key())
        };
        event.cause = troubles
            .iter()
            .find(is_ours)
            .map(|trouble| trouble.cause().into());
        return Ok(());
    }
    if task::is_task(&sight.job) {
        let troubles = client.task_troubles().await?;
        let trouble = troubles
            .iter()
            .find(|trouble| look::task_sight(trouble).key() == sight.key());
        event.cause = trouble.map(|trouble| trouble.trouble().cause().into());
        if event.status == Status::Cleared && sight.kind.family() == Kind::Failed {
            event.closed = Some("its failed tasks were retried or discarded");
        }
        let run = trouble.and_then(|trouble| trouble.trouble().run());
        return add_run(client, run.map(Run::id), event, with_output).await;
    }
    let job = client.job(&sight.job).await?;
    if event.status == Status::Cleared {
        event.closed = closed(job.as_ref(), sight);
    }
    let troubles = job.iter().flat_map(|job| {
        job.troubles()
            .into_iter()
            .map(move |trouble| (job, trouble))
    });
    let mut troubles =
        troubles.filter(|(job, trouble)| look::sight(job, trouble).key() == sight.key());
    let trouble = troubles.next().map(|(_, trouble)| trouble);
    event.cause = trouble.as_ref().map(|trouble| trouble.cause().into());
    // The trouble knows the id better, since its run may be under a former name of the job.
    let id = |sequence| {
        let id = trouble
            .as_ref()
            .and_then(|trouble| Some(trouble.run()?.id()));
        (id.filter(|id| id.sequence == sequence)).unwrap_or(RunId::new(&sight.job, sequence))
    };
    add_run(client, sight.run.map(id), event, with_output).await
}

async fn add_run(
    client: &Client,
    id: Option<RunId>,
    event: &mut Event,
    with_output: bool,
) -> Result<()> {
    let Some(id) = id else {
        return Ok(());
    };
    event.run = client.run(id).await?;
    let reason = (event.run.as_ref()).and_then(|run| run.reason().map(String::from));
    event.cause = reason.or(event.cause.take());
    if with_output {
        // More than is shown, since control sequences and blank lines are taken out.
        let output = client
            .end_of_output(id, limits::OUTPUT_BYTES as u64)
            .await?
            .unwrap_or_default();
        let output = wording::plain(&String::from_utf8_lossy(output.bytes()));
        let output = wording::end(output.trim_end(), OUTPUT_BYTES);
        event.output = Some(output).filter(|output| !output.is_empty());
    }
    Ok(())
}

/// Why a trouble is over, if not because the job has recovered.
fn closed(job: Option<&JobStatus>, sight: &Sight) -> Option<&'static str> {
    let kind = sight.kind;
    let needs_success = matches!(
        kind.family(),
        Kind::Failed | Kind::Missed | Kind::Overlapped
    );
    let lapses = matches!(
        kind,
        Kind::Unattended | Kind::NoSuccess | Kind::Late | Kind::NoParent | Kind::Clock
    );
    match job {
        None => Some("the job was removed or renamed"),
        Some(job) if job.is_retired() => Some("the job is retired"),
        Some(job) if lapses && job.is_in_maintenance() => Some("a maintenance has begun"),
        Some(job) if lapses && job.is_paused() => Some("the job is paused"),
        Some(job) if lapses && kind != Kind::Late && job.is_finished() => {
            Some("the job's schedule has ended")
        }
        Some(_) if sight.undone => Some("the work was repeated, or a person dismissed it"),
        Some(job) if needs_success && job.last_success() < Some(sight.since) => {
            Some("a person dismissed it")
        }
        Some(_) => None,
    }
}
