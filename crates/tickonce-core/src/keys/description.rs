//! Each key of a job, described once. See "Adding a job option" in CONTRIBUTING.md.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::Group::{History, Placement, Policy, Triggers, Work};
use super::Kind::{Choice, Flag, Lines, Name, Names, Number, Pairs, Table, Text, Texts, Time};
use super::options::{field, options, part};
use super::setting::{Read, Setting};
use super::{Field, Group, Key, Kind, key};
use crate::job::{Override, Payload, Terms, is_default};
use crate::limits::{LIVE_RUNS, LOCK_HOLDERS};
use crate::schedule::millis;
use crate::{
    Calendar, Job, JobLock, Layout, Limit, Misfire, Overlap, RateLimit, Retry, Schedule,
    Subscription,
};

/// The keys of which one gives a job its times.
pub const SCHEDULES: &[&str] = &["cron", "every", "delay", "at", "once_after"];
/// Those of them that fire more than once.
pub const RECURRING: &[&str] = &["cron", "every", "delay"];

/// Longer than a take-over from a dead node, shorter than anyone calls on time.
pub(crate) const MISFIRE_AFTER: Duration = Duration::from_secs(5);
/// With the drain of 25 s, runs have ended within Kubernetes' 30 s.
pub(crate) const GRACE: Duration = Duration::from_secs(3);
/// Enough for a night of hourly firings, too few for a stampede.
pub(crate) const CATCH_UP_LIMIT: u32 = 10;

const ANY_DURATION: Kind = Kind::Duration(Duration::ZERO);
const SOME_DURATION: Kind = Kind::Duration(Duration::from_millis(1));
const RUNS: Kind = Number(1, LIVE_RUNS as u64);

// Stores keep them in this order, and a job's route is a hash of that text: never reorder them.
options! {
    /// There is none by default; a run that takes far longer than usual is a
    /// [trouble](crate::TroubleKind::Hung).
    timeout: Option<Duration> as "millis" = key(Policy, SOME_DURATION,
        "Stops a run this long after its start, and records it as timed out.")
        .example("15m"), builder(Duration);

    /// There is none by default.
    deadline: Option<Duration> as "millis" = key(Policy, SOME_DURATION,
        "Gives up on a firing this long after its due time, waiting and retries included, and records it as timed out.")
        .example("1h").rare(), builder(Duration);

    /// Default: 3 s.
    grace: Option<Duration> as "millis" = key(Policy, ANY_DURATION,
        "How long a run that was told to stop has to end by itself: for a command, the time between TERM and KILL.")
        .default(GRACE).rare(), builder(Duration);

    /// Default: skip.
    overlap: Overlap = key(Policy, Choice(&["skip", "queue", "replace", "allow"]),
        "What a firing does while the job is still running: `skip`, `queue` (follow the run), `replace` (stop the run, then follow it) or `allow` (run beside it).")
        .default(Overlap::default()), builder(Overlap);

    /// Default: run once.
    misfire: Misfire = key(Policy, Choice(&["run-once", "skip", "catch-up"]),
        "What firings do that no node took in time: `run-once` (one run for them all), `skip` or `catch-up` (each, oldest first).")
        .default(Misfire::default()), builder(Misfire);

    /// Default: 5 s.
    misfire_after: Option<Duration> as "millis" = key(Policy, SOME_DURATION,
        "How late a firing may be before it has misfired.")
        .default(MISFIRE_AFTER).rare(), builder(Duration);

    /// Default: 10.
    catch_up_limit: Option<u32> = key(Policy, RUNS,
        "The most missed firings that `catch-up` runs, up to 100.")
        .default(CATCH_UP_LIMIT).needs(&["misfire"]).set_to("catch-up").rare(), builder(u32);

    /// Default: it is stopped.
    carry_on: bool = key(Policy, Flag,
        "Lets a run go on when its node loses the lease. If the node stays away, the run reads `lost` until its outcome arrives, and the next may start beside it.")
        .default(false).rare(), builder(bool);

    lock: Option<Box<JobLock>> = key(Group::Lock, Kind::Lock,
        "A lock that each run takes first: its name, `true` for the job's name, or a table.")
        .example("warehouse").keys(lock_keys());

    retry: Option<Box<Retry>> = key(Policy, Table,
        "Tries a run that failed, timed out or was interrupted again, on any node.")
        .example(json!({ "attempts": 3 })).keys(retry_keys());

    lane: Option<String> = key(Placement, Name("lane"),
        "The lane in which its runs wait their turn.")
        .example("heavy"), read_as(String);

    /// Default: 0.
    priority: i32 = key(Placement, Number(i32::MIN as i64, i32::MAX as u64),
        "Its rank in its lane: higher goes first, and then the earlier due time.")
        .default(0).needs(&["lane"]), builder(i32);

    on: Vec<String> = key(Placement, Names("node or label"),
        "The nodes that may run it, by name or by `serve --label` label. Any one may match.")
        .otherwise("Any node").example(json!(["node-a", "zone=eu"]));

    shards: Option<u32> = key(Placement, RUNS,
        "Splits each firing into this many runs, up to 100, spread over the nodes. Each is retried alone.")
        .default(1), read_as(u32);

    every_node: bool = key(Placement, Flag,
        "Runs each firing once on every live node that can run the job, up to 100.")
        .default(false), builder(bool);

    after: Vec<Arc<str>> = key(Triggers, Names("parent"),
        "Fires once all of these jobs have succeeded since it last did so. They must form no cycle.")
        .example(json!(["load", "clean"])), read_as(Vec<String>);

    /// Default: it waits for all.
    any_parent: bool = key(Triggers, Flag,
        "Fires for each success of any job in `after`, without waiting for the others.")
        .default(false).needs(&["after"]), builder(bool);

    event: Option<Box<Subscription>> = key(Triggers, Name("topic"),
        "Fires for each event of this topic, with the event's payload.")
        .example("order");

    start: Option<Timestamp> = key(Group::Calendar, Time,
        "No due time before this. A rate or delay begins then.")
        .example("2030-01-31T09:00:00Z").needs(SCHEDULES);

    end: Option<Timestamp> = key(Group::Calendar, Time,
        "No due time after this.")
        .example("2030-12-31T18:00:00Z").needs(SCHEDULES);

    max_runs: Option<u64> = key(Group::Calendar, Number(1, u64::MAX),
        "Ends the schedule after this many firings that were not skipped.")
        .example(10).needs(SCHEDULES), builder(u64);

    except: Vec<Calendar> = key(Group::Calendar, Kind::Calendars,
        "Leaves out the times in these calendars, each a name or a table.")
        .example(json!([{ "name": "weekends", "weekdays": ["sat", "sun"] }]))
        .needs(SCHEDULES).keys(calendar_keys());

    jitter: Duration as "millis" = key(Group::Calendar, ANY_DURATION,
        "Starts each scheduled firing up to this much late, by an amount that every node computes alike. It shrinks so that no run is put off past `end`.")
        .example("30s").needs(SCHEDULES), builder(Duration);

    paused: bool = key(Group::Calendar, Flag,
        "Declares the job paused, until this changes or it is resumed.")
        .default(false), builder(bool);

    /// Default: the retention (`SchedulerBuilder::retention`) of the nodes that can run it.
    retention: Option<Duration> as "millis" = key(History, Kind::Duration(Duration::from_secs(1)),
        "How long its finished runs stay in the history, at least 1 s.")
        .otherwise("The node's").example("30d"), builder(Duration);

    renamed_from: Option<Arc<str>> = key(History, Name("former"),
        "Its former name. Once no node declares that name, the job takes over the old one's rhythm, edits, pause, waiting runs and history."),
        read_as(String);

    /// Default: it is recorded as interrupted, which uses up an attempt.
    hand_over: bool = key(Policy, Flag,
        "Has another node start a run again, from its last checkpoint, when a shutdown stops it. That uses up no attempt.")
        .default(false), builder(bool);
    limit: Option<Box<Limit>> = key(Placement, Table,
        "How many of its runs go on at once in the cluster, in all or for each value in the payload. Its triggers and events run side by side within that.")
        .example(json!({ "runs": 1 })).keys(limit_keys());
    rate_limit: Option<Box<RateLimit>> = key(Placement, Table,
        "How often its runs may start in the cluster, in all or for each value in the payload.")
        .example(json!({ "starts": 5 })).keys(rate_limit_keys());
    /// Default: 16, or 1 on Redis and in memory.
    output_mib: Option<u32> = key(History, Number(1, 256),
        "How many MiB of each run's output are kept, up to 256. Of more, the beginning and the last 64 KiB are.")
        .otherwise("16, or 1 on Redis and in memory").example(64).rare(), builder(u32);
}

pub(super) fn all() -> Vec<Key> {
    let parts = [schedule_keys(), work_keys(), options(), json_keys()];
    parts.into_iter().flatten().collect()
}

#[rustfmt::skip]
fn schedule_keys() -> Vec<Key> {
    let key = |name, kind, help| key(name, Group::Schedule, kind, help);
    vec![
        key("cron", Text, "Fires at each match of the expression.").example("30 9 * * MON-FRI"),
        key("dialect", Choice(&["unix", "spring", "quartz"]), "`unix`, `spring` or `quartz`; needed only where they would read `cron` differently.")
            .example("unix").needs(&["cron"]).or_else("remove it").rare(),
        key("timezone", Text, "The zone of `cron` (default UTC), or of an `at`, `start` or `end` that has no offset. With `start`, an `every` of whole days keeps its local time.")
            .example("UTC").needs(&["cron", "at", "start", "end"])
            .or_else("remove it, or add `start`, whose local time a rate of whole days then keeps"),
        key("every", SOME_DURATION, "Fires at once, then at a fixed rate.").example("5m"),
        key("delay", SOME_DURATION, "Fires at once, then this long after each run ends.").example("5m"),
        key("at", Time, "Fires once, at this time.").example("2030-01-31T09:00:00Z"),
        key("once_after", ANY_DURATION, "Fires once, this long after the job is first stored.").example("10m"),
        key("initial_delay", ANY_DURATION, "For `cron`, `every` and `delay`: no firing until this long after the job is first stored.")
            .example("30s").needs(RECURRING).or_else("remove it").rare(),
        key("on_demand", Flag, "Fires only when it is asked to.").default(false),
    ]
}

/// Stores keep those before `handler` in the payload of a built-in handler.
#[rustfmt::skip]
fn work_keys() -> Vec<Key> {
    let key = |name, kind, help| key(name, Work, kind, help).executes();
    let of_command = |name, kind, help| key(name, kind, help).needs(&["command"]).or_else("remove it");
    vec![
        key("command", Kind::Command, "A string is run as `SHELL -c STRING`. An array is a program and its arguments, with no shell.")
            .example("./report.sh --full"),
        of_command("stdin", Lines, "Text for standard input.").otherwise("Empty").data(),
        of_command("user", Text, "The account to run as, with its groups, `HOME`, `LOGNAME` and `USER`.").otherwise("The node's"),
        of_command("shell", Text, "The program that runs a string.").default("/bin/sh"),
        of_command("env", Pairs, "Variables to add to the command's environment. Values are not expanded.")
            .example(json!({ "MODE": "full" })).secret(),
        of_command("clean_env", Flag, "Starts from what cron gives, and not from the node's environment: `PATH=/usr/bin:/bin:/usr/sbin:/sbin`, `HOME`, `LOGNAME`, `USER` and `SHELL`.")
            .otherwise("`true` with `user`, or else `false`"),
        of_command("pass_env", Texts, "The node's variables that a clean environment gets too. Only the names are stored. A run on a node that lacks one fails.")
            .example(json!(["PGHOST", "PGPASSWORD"])),
        of_command("cwd", Text, "The working directory. `~` at the start is the command's `HOME`; for `~` alone, `/` stands in if that cannot be entered.")
            .otherwise("The node's"),
        of_command("report", Flag, "Gives the command descriptor 3, to which it can write a `checkpoint`, a `result` or a `postpone`.")
            .default(false).rare(),
        key("http", Table, "A request, in place of a command.").keys(vec![
            key("url", Text, "`http://` or `https://`.").example("https://example.org/path").required(),
            key("method", Choice(&["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"]), "`GET`, `POST`, `PUT`, `PATCH`, `DELETE`, `HEAD` or `OPTIONS`.")
                .otherwise("`GET`, or `POST` with a `body`"),
            key("headers", Pairs, "A table of names and values.").example(json!({ "Accept": "application/json" })).secret(),
            key("body", Lines, "Text. Give its `Content-Type` in `headers`.").otherwise("The payload").data(),
            key("timeout", SOME_DURATION, "For the whole exchange. Past it the run is `failed`; past the job's limit it is `timed_out`.")
                .otherwise("The job's `timeout` or `deadline`, or `\"30s\"` if it has neither"),
            key("success", Texts, "The statuses that count as success.").default("2xx").example(json!([200, "3xx"])),
            key("ca", Text, "The path of a PEM file of certificates to trust instead. The node reads it for each run.")
                .otherwise("The system's roots").example("/etc/ssl/ca.pem"),
        ]),
        key("xxl_job", Table, "A task for an xxl-job executor, in place of a command.")
            .example(json!({ "app": "shop", "handler": "reportHandler" })).keys(vec![
            key("app", Text, "The name under which its executors register.").example("shop").required(),
            key("id", Number(1, i32::MAX as u64), "The number by which executors know the job.").otherwise("It follows from the name"),
            key("handler", Text, "The name in `@XxlJob`.").example("report"),
            key("params", Lines, "Text for the handler.").data(),
            key("route", Choice(&[
                "first", "last", "round", "random", "consistent-hash", "least-frequently-used",
                "least-recently-used", "failover", "busyover", "sharding-broadcast",
            ]), "How an executor is chosen.").default("first"),
            key("glue", Choice(&["groovy", "shell", "python", "python2", "php", "nodejs", "powershell"]), "The language of `source`."),
            key("source", Lines, "Code that runs in place of a handler.").data(),
        ]),
        key("handler", Name("handler"), "The name under which a Rust program has registered the code that runs the job.")
            .kept_in(field!(handler)),
        key("payload", Kind::Json, "Any value. A command gets it as JSON in `TICKONCE_PAYLOAD`.")
            .example(json!({ "full": true })).kept_in(field!(payload)).data(),
    ]
}

#[rustfmt::skip]
fn json_keys() -> Vec<Key> {
    vec![
        key("when", Triggers, Kind::Json, "Only for events that have one of the values at each JSON pointer.")
            .example(json!({ "/country": ["DE", "FR"] })).needs(&["event"]),
        key("when_json", Triggers, Kind::JsonText("when"), "In place of `when`, as JSON text.")
            .example(r#"{"/coupon": null}"#).needs(&["event"]),
        key("payload_json", Work, Kind::JsonText("payload"), "In place of `payload`, as JSON text, for what TOML cannot hold: `null`, or an integer of 2^63 or more.")
            .executes().data(),
    ]
}

#[rustfmt::skip]
fn retry_keys() -> Vec<Key> {
    let key = |name, kind, help| key(name, Policy, kind, help);
    vec![
        key("attempts", Number(1, u32::MAX as u64), "The most attempts, the first included.")
            .example(3).required().kept_in(part!(given retry.attempts)),
        key("backoff", ANY_DURATION, "The wait before the second. It doubles each time, and up to a quarter is added at random.")
            .default(Retry::BACKOFF).kept_in(part!(retry.backoff)),
        key("max_backoff", ANY_DURATION, "Where the doubling stops.")
            .default(Retry::MAX_BACKOFF).rare().kept_in(part!(retry.max_backoff)),
        key("lost", Flag, "Also tries a lost run again, though it may have had its effects.")
            .default(false).rare().kept_in(part!(retry.lost)),
    ]
}

const BY: &str = "A JSON pointer into the run's payload. Each value there is counted by itself.";
const SHARED_NAME: &str = "Jobs and handlers that give the same name are counted together.";

#[rustfmt::skip]
fn limit_keys() -> Vec<Key> {
    let key = |name, kind, help| key(name, Placement, kind, help);
    vec![
        key("runs", Number(1, LOCK_HOLDERS as u64), "The most at once, up to 256.")
            .example(1).required().kept_in(part!(given limit.runs)),
        key("by", Text, BY).otherwise("One count for all").example("/tenant").kept_in(part!(limit.by as String)),
        key("name", Name("limit"), SHARED_NAME).otherwise("The job's").example("crm").rare().kept_in(part!(limit.name as String)),
    ]
}

#[rustfmt::skip]
fn rate_limit_keys() -> Vec<Key> {
    let key = |name, kind, help| key(name, Placement, kind, help);
    vec![
        key("starts", Number(1, u32::MAX as u64), "The most in any stretch of `per`. They are spread over it.")
            .example(5).required().kept_in(part!(given rate_limit.starts)),
        key("per", SOME_DURATION, "The stretch.").default(RateLimit::PER).kept_in(part!(rate_limit.per)),
        key("by", Text, BY).otherwise("One count for all").example("/tenant").kept_in(part!(rate_limit.by as String)),
        key("name", Name("limit"), SHARED_NAME).otherwise("The job's").example("crm").rare().kept_in(part!(rate_limit.name as String)),
    ]
}

/// Of two that do not go together, the later is blamed.
#[rustfmt::skip]
fn lock_keys() -> Vec<Key> {
    let key = |name, kind, help| key(name, Group::Lock, kind, help);
    vec![
        key("name", Name("lock"), "Case matters.").otherwise("The job's").example("warehouse").kept_in(part!(given lock.name)),
        key("ttl", Kind::Duration(JobLock::SHORTEST_TTL), "How long the lock outlives a node that has died.")
            .default(JobLock::TTL).kept_in(part!(lock.ttl)),
        key("at_most", Kind::Duration(JobLock::SHORTEST_TTL), "The lock is free this long after the grant, and the run is stopped in time for that.")
            .example("1h").kept_in(part!(lock.at_most)),
        key("at_least", ANY_DURATION, "Keeps the lock taken this long from the grant. The job's own next firing is refused too.")
            .example("1m").kept_in(part!(lock.at_least)),
        key("layout", Choice(&["native", "shedlock"]), "`native`, or `shedlock` to share the lock with Java services.")
            .default(Layout::default()).kept_in(part!(lock.layout)),
        key("limit", Number(1, LOCK_HOLDERS as u64), "How many may hold it at once.").default(1).kept_in(part!(lock.limit)),
        key("wait", ANY_DURATION, "How long a firing of `cron`, `every` or `delay` waits for a busy lock. Other runs always wait. It cannot go with `at_least` or `shedlock`.")
            .example("5m").needs(RECURRING).or_else("remove it, since only their firings give up on a busy lock").kept_in(part!(lock.wait)),
    ]
}

/// Of a calendar in `except`. One under its own heading has its name there.
#[rustfmt::skip]
pub fn calendar_keys() -> Vec<Key> {
    let key = |name, kind, help| key(name, Group::Calendar, kind, help);
    vec![
        key("name", Name("calendar"), "What it is called in messages.").default("calendar"),
        key("timezone", Text, "The zone of its dates and times, whatever the job's.").default("UTC"),
        key("dates", Texts, "Whole days, up to 1,000.").example(json!(["2030-12-25"])),
        key("weekdays", Texts, "These days of every week.").example(json!(["sat", "sun"])),
        key("windows", Texts, "Every day, from the first time up to but not including the second. Up to 24.").example(json!(["22:00-06:00"])),
    ]
}
