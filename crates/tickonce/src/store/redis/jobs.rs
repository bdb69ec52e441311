//! Records and history, in a fixed set of hashes and sorted sets that share a slot.
//!
//! Lua numbers and sorted sets' scores hold 53 bits, so versions, routes and
//! run ids travel and are kept as text.

use std::convert::Infallible;
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use jiff::Timestamp;
use redis::Value;

use super::client::{Ack, Client};
use super::schema::{self, MOVED_HEADS};
use super::script::{Call, Script};
use super::settings::Settings;
use super::view::View;
use super::{damaged, read, snapshot, time};
use crate::store::{
    Among, Bucket, ChunkStore, Due, Flags, Head, InLine, JobStore, Kind, Mark, Page, Row, Select,
    Share, Snapshot, Stored, Stretch, Timed, WholeRow, Write,
};
use crate::{Error, Result, RunId};

const TABLES: &str = include_str!("lua/tables.lua");
const OTHER_KEYS: [&str; 11] = [
    "runs:bodies",
    "runs:outputs",
    "runs:ids",
    "runs:by-job",
    "runs:ends",
    "barrier",
    "runs:marks",
    "output:chunks",
    "output:facts",
    "output:by-run",
    "output:by-owner",
];

static COMMIT: LazyLock<Script> =
    LazyLock::new(|| Script::new(&[TABLES, schema::CLAIM, include_str!("lua/commit.lua")]));
static DUE: LazyLock<Script> = LazyLock::new(|| script(include_str!("lua/due.lua")));
static POLL: LazyLock<Script> = LazyLock::new(|| script(include_str!("lua/poll.lua")));
static SCAN: LazyLock<Script> = LazyLock::new(|| script(include_str!("lua/scan.lua")));
static COUNT: LazyLock<Script> =
    LazyLock::new(|| script("return redis.call('ZLEXCOUNT', line, ARGV[1], ARGV[2])"));
static HEADS: LazyLock<Script> = LazyLock::new(|| paging(include_str!("lua/heads.lua")));
static LOAD: LazyLock<Script> = LazyLock::new(|| paging(include_str!("lua/load.lua")));
static HISTORY: LazyLock<Script> = LazyLock::new(|| script(include_str!("lua/history.lua")));
static RUNS_AFTER: LazyLock<Script> = LazyLock::new(|| script(include_str!("lua/runs_after.lua")));
static OUTPUT: LazyLock<Script> = LazyLock::new(|| script(include_str!("lua/output.lua")));
static PRUNE: LazyLock<Script> = LazyLock::new(|| pruning(include_str!("lua/prune.lua")));
static PRUNE_JOBS: LazyLock<Script> = LazyLock::new(|| pruning(include_str!("lua/prune_jobs.lua")));

pub(super) fn paging(body: &str) -> Script {
    script(&[include_str!("lua/page.lua"), body].concat())
}

pub(super) fn pruning(body: &str) -> Script {
    script(&[include_str!("lua/delete_run.lua"), body].concat())
}

pub(super) fn script(body: &str) -> Script {
    let clock = include_str!("lua/clock.lua");
    Script::new(&[TABLES, clock, include_str!("lua/primary.lua"), body])
}

#[derive(Clone)]
pub(super) struct Jobs {
    /// Apart from the commits, which may wait for replicas or be large.
    pub(super) reads: Arc<Client>,
    pub(super) writes: Arc<Client>,
    /// Whether it stores records on a server that is seen to lose them.
    accepts_loss: bool,
    slot: u16,
    job_keys: Vec<String>,
    node_keys: Vec<String>,
    subscriber_keys: Vec<String>,
    document_keys: Vec<String>,
}

impl Jobs {
    pub(super) fn new(settings: &Arc<Settings>) -> Self {
        let base = &settings.base;
        let keys = |kind: &str, heads: &str| {
            let records = [heads, "specs", "states", "names", "wakes"];
            let records = records.map(|key| format!("{base}{kind}:{key}"));
            let others = OTHER_KEYS.map(|key| format!("{base}{key}"));
            [&records[..], &others].concat()
        };
        Self {
            reads: Client::new(settings.clone()).into(),
            writes: Client::new(settings.clone()).into(),
            accepts_loss: settings.accepts_loss,
            slot: settings.slot(base),
            job_keys: [
                keys("jobs", MOVED_HEADS),
                ["shares", "line", "positions", "snapshot"]
                    .map(|key| format!("{base}jobs:{key}"))
                    .into(),
            ]
            .concat(),
            node_keys: keys("nodes", MOVED_HEADS),
            subscriber_keys: keys("subscribers", "heads"),
            document_keys: keys("documents", "heads"),
        }
    }

    /// For rewriting what a server has already, which risks nothing more.
    pub(super) fn accepting_loss(&self) -> Self {
        Self {
            accepts_loss: true,
            ..self.clone()
        }
    }

    /// Stores nothing on a server that may lose it. Reading and deleting go on, so
    /// that what is there can be exported or cleared away.
    async fn admit(&self, view: Arc<View>, writes: &[Write]) -> Result<Option<Infallible>> {
        let deletes =
            |write: &Write| (write.body.as_ref()).is_none_or(|body| body.head.is_tombstone());
        match self.accepts_loss || writes.iter().all(deletes) {
            true => Ok(None),
            false => self.refuse_if_lossy(view).await,
        }
    }

    pub(super) async fn refuse_if_lossy(&self, view: Arc<View>) -> Result<Option<Infallible>> {
        let settings = &self.writes.settings;
        let server = view.primary(self.slot)?;
        let survey = view.survey(server).await?;
        let faults = survey.job_faults(settings.failover());
        if !faults.is_empty() {
            return Err(Error::invalid(format_args!(
                "Redis at {server} can lose jobs, which would then run twice or not at all: {}. \
                 Change that, or add accept_data_loss=true to the URL. Locks need neither",
                faults.join(", and ")
            )));
        }
        if !settings.is_said_durable && !survey.hidden().is_empty() {
            return Err(Error::invalid(format_args!(
                "Redis at {server} does not show whether it has {}, without which it can lose jobs. \
                 Check that, and add durable=true to the URL; or else add accept_data_loss=true. Locks need neither",
                survey.hidden().join(", ")
            )));
        }
        Ok(None)
    }

    async fn rows(&self, page: Page, with_output: bool) -> Result<Vec<WholeRow>> {
        let (mut call, before) = (self.call(&HISTORY, Kind::Job), run_id(page.before));
        match page.among {
            Among::All => call.arg(("all", format!("({before}"), "-")),
            Among::Job(key) => {
                let bound = if key < page.before.job_key { '[' } else { '(' };
                let (key, sequence) = (sortable(key), sortable(page.before.sequence));
                call.arg(("job", format!("{bound}{key}{sequence}"), format!("[{key}")))
            }
            Among::Marked(Mark(index, it)) => {
                let mark = mark(index as usize, it);
                call.arg(("marked", format!("({mark}{before}"), format!("[{mark}")))
            }
        };
        call.arg((page.limit, with_output));
        let runs: Vec<_> = self.reads.run(call, Ack::Primary).await?;
        runs.into_iter().map(read_run).collect()
    }

    fn keys(&self, kind: Kind) -> &[String] {
        match kind {
            Kind::Job => &self.job_keys,
            Kind::Node => &self.node_keys,
            Kind::Subscriber => &self.subscriber_keys,
            Kind::Document => &self.document_keys,
        }
    }

    pub(super) fn call(&self, script: &'static Script, kind: Kind) -> Call {
        script.call(self.slot, self.keys(kind))
    }
}

/// Sixteen digits that sort as the number does.
pub(super) fn sortable(number: i64) -> String {
    format!("{:016x}", number ^ i64::MIN)
}

pub(super) fn run_id(id: RunId) -> String {
    sortable(id.sequence) + &sortable(id.job_key)
}

/// The first numbers in a text of [`sortable`] ones.
pub(super) fn numbers<const N: usize>(text: &str) -> Result<[i64; N]> {
    let mut numbers = [0; N];
    for (at, number) in numbers.iter_mut().enumerate() {
        let bits = text
            .get(at * 16..at * 16 + 16)
            .and_then(|hex| u64::from_str_radix(hex, 16).ok());
        *number = bits.ok_or_else(|| damaged("an id"))? as i64 ^ i64::MIN;
    }
    Ok(numbers)
}

/// Stands before each mark in a run's value. No name starts with it.
const MARK: char = '\u{2}';
const MARK_DIGITS: usize = 9;

fn mark(index: usize, mark: i32) -> String {
    format!("{index}{mark:08x}")
}

fn write_run(write: &Write, row: &Row) -> String {
    let marks = (row.marks.0.iter().enumerate())
        .filter_map(|(index, it)| Some(format!("{MARK}{}", mark(index, (*it)?))));
    marks.collect::<String>() + row.job(write) + "\n" + &row.body
}

fn read_run((id, run, output): (String, Vec<u8>, Vec<u8>)) -> Result<WholeRow> {
    let ([sequence, job_key], mut rest) = (numbers(&id)?, &run[..]);
    while rest.first() == Some(&(MARK as u8)) {
        rest = rest.get(1 + MARK_DIGITS..).unwrap_or_default();
    }
    let mut parts = rest.splitn(2, |byte| *byte == b'\n').map(body);
    let (job, body) = parts
        .next()
        .zip(parts.next())
        .ok_or_else(|| damaged("a run"))?;
    Ok((RunId { sequence, job_key }, job, body, output))
}

fn or_empty(number: Option<i64>) -> String {
    number.map(|number| number.to_string()).unwrap_or_default()
}

/// Keeps an empty value apart from an absent one.
fn marked(value: Option<&[u8]>) -> Vec<u8> {
    value.map_or_else(Vec::new, |value| [b"=", value].concat())
}

fn wake(head: &Head) -> String {
    or_empty(head.wake.map(Timestamp::as_microsecond))
}

/// Sorts by bucket, and then by second. The common bucket adds nothing, and so comes first.
fn share_score((bucket, wake): (Bucket, Timestamp)) -> i64 {
    let place = (bucket.0 + 1) % (Bucket::COMMON.0 + 1);
    (i64::from(place) << 40) + wake.as_second()
}

/// A member of the line is a position, a line end and a name.
fn bounds(stretch: &Stretch) -> (String, String) {
    (
        format!("({}\u{b}", stretch.after),
        format!("({}", stretch.before),
    )
}

fn write_head(head: &Head) -> String {
    let (version, route, flags) = (head.version, head.route, head.flags.bits());
    format!("{version} {route} {flags} {}", wake(head))
}

/// A name, and on a second line its head. What is damaged in that is left
/// out: the body has the last word, and the next write mends the head.
fn read_head(bytes: &[u8]) -> (Arc<str>, Head) {
    let text = String::from_utf8_lossy(bytes);
    let (name, head) = text.split_once('\n').unwrap_or((&text, ""));
    let mut numbers = head.split(' ').map(str::parse::<i64>);
    let mut next = || numbers.next()?.ok();
    let head = Head {
        version: next().unwrap_or(0),
        route: next().unwrap_or(0),
        flags: Flags::from_bits_retain(next().unwrap_or(0)),
        wake: next().and_then(|wake| time(wake).ok()),
    };
    (name.into(), head)
}

fn read_heads(heads: &[Vec<u8>]) -> Vec<(Arc<str>, Head)> {
    heads.iter().map(|head| read_head(head)).collect()
}

/// Bytes that are not text are damage to one record, and must not fail its whole batch.
pub(super) fn body(bytes: &[u8]) -> Arc<str> {
    str::from_utf8(bytes).unwrap_or_default().into()
}

fn add_write(call: &mut Call, write: &Write) {
    call.arg(&*write.name).arg(or_empty(write.expected));
    match &write.body {
        Some(body) => call
            .arg(write_head(&body.head))
            .arg(wake(&body.head))
            .arg(or_empty(
                write.bucket().zip(body.head.wake).map(share_score),
            ))
            .arg(marked(body.spec.as_deref().map(str::as_bytes)))
            .arg(&*body.state)
            .arg(body.position.as_deref().unwrap_or_default()),
        None => call.arg(&[""; 6]),
    };
    call.arg(write.history.len());
    for row in &write.history {
        // A run is old once both its id and its end are.
        let ended = (row.finished).map(|end| end.as_microsecond().max(row.id.micros()));
        call.arg(run_id(row.id))
            .arg(or_empty(ended))
            .arg(write_run(write, row))
            .arg(marked(row.output.as_deref()));
    }
}

#[async_trait]
impl JobStore for Jobs {
    async fn poll(
        &self,
        kind: Kind,
        until: Timestamp,
        limit: usize,
    ) -> Result<Timed<Vec<(Arc<str>, Head)>>> {
        let mut call = self.call(&POLL, kind);
        call.arg(until.as_microsecond()).arg(limit);
        let (now, heads): (i64, Vec<Vec<u8>>) = self.reads.run(call, Ack::Primary).await?;
        Ok((time(now)?, read_heads(&heads)))
    }

    async fn due(&self, share: Share) -> Result<Timed<Due>> {
        let mut call = self.call(&DUE, Kind::Job);
        call.arg(share.buckets.mask());
        call.arg(share.until.as_microsecond()).arg(share.limit);
        let overdue = share.overdue.min(share.until);
        call.arg(overdue.as_microsecond()).arg(share.overdue_limit);
        call.arg(share.buckets.iter().count());
        let (now, heads): (i64, Vec<Vec<u8>>) = self.reads.run(call, Ack::Primary).await?;
        Ok((time(now)?, share.pick_among(read_heads(&heads))))
    }

    async fn scan(&self, stretches: &[(Stretch, usize)]) -> Result<Vec<Vec<InLine>>> {
        let mut call = self.call(&SCAN, Kind::Job);
        for (stretch, limit) in stretches {
            call.arg(bounds(stretch)).arg(limit);
        }
        let found: Vec<Vec<Vec<u8>>> = self.reads.run(call, Ack::Primary).await?;
        let in_line = |member: &Vec<u8>| {
            let (position, record) = str::from_utf8(member).ok()?.split_once('\n')?;
            let (name, head) = read_head(record.as_bytes());
            Some(InLine {
                position: position.into(),
                name,
                version: head.version,
            })
        };
        Ok(found
            .iter()
            .map(|members| members.iter().filter_map(in_line).collect())
            .collect())
    }

    async fn count(&self, stretch: &Stretch, most: usize) -> Result<usize> {
        let mut call = self.call(&COUNT, Kind::Job);
        call.arg(bounds(stretch));
        Ok(most.min(self.reads.run(call, Ack::Primary).await?))
    }

    async fn heads(&self, kind: Kind, after: &str, limit: usize) -> Result<Vec<(Arc<str>, Head)>> {
        let mut call = self.call(&HEADS, kind);
        call.arg(after).arg(limit);
        let heads: Vec<Vec<u8>> = self.reads.run(call, Ack::Primary).await?;
        Ok(read_heads(&heads))
    }

    async fn load(&self, kind: Kind, select: Select<'_>) -> Result<Timed<Vec<Stored>>> {
        let mut call = self.call(&LOAD, kind);
        let (client, ack) = match select {
            Select::Page { after, limit } => {
                call.arg("page").arg(after).arg(limit);
                (&self.reads, Ack::Primary)
            }
            Select::Names(names) => {
                // After a failed commit a node loads the record, and starts the runs
                // that it finds claimed there. So the replicas must have those too.
                let waits =
                    self.reads.settings.replicas > 0 && kind == Kind::Job && !names.is_empty();
                call.arg(if waits { "barrier" } else { "names" });
                for name in names {
                    call.arg(&**name);
                }
                match waits {
                    true => (&self.writes, Ack::Replicas),
                    false => (&self.reads, Ack::Primary),
                }
            }
        };
        let (now, records): (i64, Vec<Value>) = client.run(call, ack).await?;
        let stored = |record| {
            let (name, version, spec, state): (String, i64, Vec<u8>, Vec<u8>) = read(record)?;
            Ok(Stored {
                name: name.into(),
                version,
                spec: body(&spec),
                state: body(&state),
            })
        };
        let records = records.into_iter().map(stored).collect::<Result<_>>()?;
        Ok((time(now)?, records))
    }

    async fn commit(&self, kind: Kind, writes: &[Write]) -> Result<Vec<bool>> {
        let claimed = schema::claimed_keys(&self.writes.settings.base);
        let keys = Vec::from_iter(self.keys(kind).iter().chain(&claimed));
        let mut call = COMMIT.call(self.slot, &keys);
        for write in writes {
            add_write(&mut call, write);
        }
        let (calls, admit) = ([call], |view| self.admit(view, writes));
        let Ok(mut replies) = self.writes.run_unless(&calls, Ack::Replicas, admit).await?;
        let applied: String = read(replies.remove(0))?;
        Ok(applied.bytes().map(|answer| answer == b'1').collect())
    }

    async fn history(&self, page: Page) -> Result<Vec<(Arc<str>, Arc<str>)>> {
        let rows = self.rows(page, false).await?.into_iter();
        Ok(rows.map(|(_, job, body, _)| (job, body)).collect())
    }

    async fn runs_after(&self, run: RunId, limit: usize) -> Result<Vec<(i64, Arc<str>)>> {
        let mut call = self.call(&RUNS_AFTER, Kind::Job);
        let [key, after, last] = [run.job_key, run.sequence, i64::MAX].map(sortable);
        call.arg((format!("({key}{after}"), format!("[{key}{last}"), limit));
        let runs: Vec<(String, Vec<u8>)> = self.reads.run(call, Ack::Primary).await?;
        let split = |(id, run): &(String, Vec<u8>)| {
            let [sequence] = numbers(id)?;
            let run = run.splitn(2, |byte| *byte == b'\n').nth(1);
            Ok((sequence, body(run.unwrap_or_default())))
        };
        runs.iter().map(split).collect()
    }

    async fn snapshot(&self, page: usize) -> Result<Snapshot<'_>> {
        snapshot::take(self, page).await
    }

    async fn whole_rows(&self, before: RunId, limit: usize) -> Result<Vec<WholeRow>> {
        let among = Among::All;
        self.rows(
            Page {
                among,
                before,
                limit,
            },
            true,
        )
        .await
    }

    async fn chunk_store(&self) -> Result<&dyn ChunkStore> {
        Ok(self)
    }

    async fn output(&self, run: RunId) -> Result<Option<Vec<u8>>> {
        let mut call = self.call(&OUTPUT, Kind::Job);
        call.arg(run_id(run));
        self.reads.run(call, Ack::Primary).await
    }

    async fn prune(&self, before: Timestamp, limit: usize) -> Result<usize> {
        let mut call = self.call(&PRUNE, Kind::Job);
        call.arg(before.as_microsecond()).arg(limit);
        self.writes.run(call, Ack::Primary).await
    }

    async fn prune_jobs(&self, job_keys: &[i64], before: Timestamp, limit: usize) -> Result<usize> {
        let (mut call, before) = (self.call(&PRUNE_JOBS, Kind::Job), before.as_microsecond());
        call.arg(before).arg(limit).arg(sortable(before));
        for key in job_keys {
            call.arg(sortable(*key));
        }
        self.writes.run(call, Ack::Primary).await
    }
}
