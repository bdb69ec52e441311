//! Any job comes back from its keys, and from the file that they are written to.

use std::collections::BTreeSet;

use jiff::civil::{Weekday, date, time};
use serde_json::Value as Json;
use tickonce::{Calendar, Limit, RateLimit, Retry, Subscription};

use super::*;

#[rustfmt::skip]
const TEXTS: [&str; 10] = [
    "a", "日报 / x", "it's \"so\"", "'''\"\"\"", "a.b", "\\d", "# no", "true", "1.10", "[hidden]",
];
const RAW_TEXTS: [&str; 5] = ["", " ", "\none\r\ntwo\n", "\u{7f}\u{1b}\t", "\u{feff}x'"];
const ZONES: [&str; 3] = ["UTC", "Asia/Shanghai", "America/St_Johns"];

struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: u64) -> u64 {
        self.0 = (self.0.wrapping_mul(6364136223846793005)).wrapping_add(1442695040888963407);
        (self.0 >> 24) % bound
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize].clone()
    }

    fn maybe<T>(&mut self, it: T, change: impl FnOnce(T, &mut Self) -> T) -> T {
        if self.below(4) == 0 {
            change(it, self)
        } else {
            it
        }
    }

    fn many<T>(&mut self, mut one: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..=self.below(3)).map(|_| one(self)).collect()
    }

    fn name(&mut self) -> &'static str {
        self.pick(&TEXTS)
    }

    fn text(&mut self) -> String {
        [self.pick(&RAW_TEXTS), self.name(), self.pick(&RAW_TEXTS)].concat()
    }

    fn duration(&mut self) -> Duration {
        let unit = self.pick(&[1, 1000, 60_000, 3_600_000, 86_400_001]);
        Duration::from_millis(unit * self.below(4000))
    }

    fn time(&mut self) -> Timestamp {
        let nanoseconds = self.pick(&[0, 5_000_000, 123_456_789]);
        Timestamp::new(self.below(4_000_000_000) as i64, nanoseconds).unwrap()
    }

    fn scalar(&mut self) -> Json {
        let text = self.text();
        #[rustfmt::skip]
        let choices = [
            json!(null), json!(true), json!(u64::MAX), json!(i64::MIN), json!(7), json!(1.0),
            json!(-0.25), json!(0.10000000000000005), json!(1e22), json!(text), json!("2030-01-31"),
        ];
        self.pick(&choices)
    }

    fn json(&mut self, depth: u32) -> Json {
        match self.below(if depth == 0 { 1 } else { 6 }) {
            0 | 1 => self.scalar(),
            2 => self.many(|d| d.json(depth - 1)).into(),
            3 => self.pick(&[json!([]), json!({})]),
            4 if depth == 3 => (0..self.below(110)).fold(json!(1), |inner, _| json!([inner])),
            _ => Json::from_iter(self.many(|d| (d.text(), d.json(depth - 1)))),
        }
    }

    fn schedule(&mut self) -> Schedule {
        let crons = [
            (Dialect::Unix, "30 9 * * mon-fri"),
            (Dialect::Unix, "@daily"),
            (Dialect::Spring, "@daily"),
            (Dialect::Spring, "0 0 2 ? * 2"),
            (Dialect::Quartz, "0 0 2 ? * 2"),
            (Dialect::Spring, "0 0 2 * * ?"),
            (Dialect::Quartz, "0 0 2 * * ?"),
            (Dialect::Quartz, "0 0 2 L * ? 2040"),
        ];
        let (dialect, cron) = self.pick(&crons);
        let cron = Schedule::cron_in(dialect, cron).unwrap();
        let schedule = match self.below(8) {
            0 => Schedule::every(self.duration()),
            1 => Schedule::delay(self.duration()),
            2 => Schedule::at(self.time()),
            3 => Schedule::once_after(self.duration()),
            4 => Schedule::on_demand(),
            _ => cron.in_zone(self.pick(&ZONES)).unwrap(),
        };
        self.maybe(schedule, |s, d| s.initial_delay(d.duration()))
    }

    fn calendar(&mut self) -> Calendar {
        let c = Calendar::new(self.name())
            .in_zone(self.pick(&ZONES))
            .unwrap();
        let c = self.maybe(c, |c, d| {
            c.dates(d.many(|d| date(2030, 1, 1 + d.below(31) as i8)))
        });
        let c = self.maybe(c, |c, d| {
            c.weekdays([d.pick(&[Weekday::Monday, Weekday::Sunday])])
        });
        let ends = [time(0, 0, 0, 0), time(3, 0, 30, 0), time(4, 5, 0, 1000)];
        self.maybe(c, |c, d| c.window(time(22, 0, 0, 0), d.pick(&ends)))
    }

    #[rustfmt::skip]
    fn policies(&mut self, job: Job) -> Job {
        let changes: [fn(Job, &mut Self) -> Job; 28] = [
            |j, d| j.timeout(d.duration()),
            |j, d| j.deadline(d.duration()),
            |j, d| j.grace(d.duration()),
            |j, d| j.overlap(d.pick(&[Overlap::Queue, Overlap::Replace, Overlap::Allow])),
            |j, d| j.misfire(d.pick(&[Misfire::Skip, Misfire::CatchUp])),
            |j, d| j.misfire_after(d.duration()),
            |j, d| j.catch_up_limit(d.below(100) as u32),
            |j, _| j.carry_on(true),
            |j, d| {
                let lock = JobLock::new(d.name());
                let lock = d.maybe(lock, |l, d| l.ttl(d.duration()));
                let lock = d.maybe(lock, |l, d| l.at_least(d.duration()));
                let lock = d.maybe(lock, |l, d| l.at_most(d.duration()));
                let lock = d.maybe(lock, |l, d| l.limit(d.below(4) as u32));
                let lock = d.maybe(lock, |l, d| l.wait(d.duration()));
                j.lock(d.maybe(lock, |l, _| l.layout(Layout::ShedLock)))
            },
            |j, d| {
                let retry = Retry::attempts(d.below(9) as u32);
                let retry = d.maybe(retry, |r, d| r.backoff(d.duration()));
                let retry = d.maybe(retry, |r, d| r.max_backoff(d.duration()));
                j.retry(d.maybe(retry, |r, _| r.lost(true)))
            },
            |j, d| {
                let limit = Limit::runs(d.below(9) as u32);
                let limit = d.maybe(limit, |l, _| l.by("/a.b"));
                j.limit(d.maybe(limit, |l, d| l.name(d.name())))
            },
            |j, d| {
                let rate = RateLimit::starts(d.below(9) as u32);
                let rate = d.maybe(rate, |r, d| r.per(d.duration()));
                let rate = d.maybe(rate, |r, _| r.by("/a.b"));
                j.rate_limit(d.maybe(rate, |r, d| r.name(d.name())))
            },
            |j, d| j.lane(d.name()),
            |j, d| j.priority(d.pick(&[i32::MIN, -1, 5])),
            |j, d| j.on(d.many(Self::name)),
            |j, d| j.shards(d.below(100) as u32),
            |j, _| j.every_node(true),
            |j, d| j.after(d.many(Self::name)),
            |j, d| {
                let event = Subscription::to(d.name());
                j.event(d.maybe(event, |e, d| e.when(format!("/{}", d.text()), d.many(Self::scalar))))
            },
            |j, d| j.start(d.time()),
            |j, d| j.end(d.time()),
            |j, d| j.max_runs(d.pick(&[1, u64::MAX])),
            |j, d| d.many(Self::calendar).into_iter().fold(j, Job::except),
            |j, d| j.jitter(d.duration()),
            |j, _| j.paused(true),
            |j, d| j.retention(d.duration()),
            |j, d| j.renamed_from(d.name()),
            |j, d| j.after([d.name()]).any_parent(true),
        ];
        changes.into_iter().fold(job, |job, change| self.maybe(job, change))
    }

    fn job(&mut self) -> Job {
        let job = Job::new(self.name(), self.schedule());
        let payload = self.json(3);
        let mut spec = match self.below(5) {
            0 => return self.policies(job.payload(payload)),
            1 => {
                let job = job.handler(self.pick(&["mail", "command"]));
                return self.policies(job.payload(payload));
            }
            2 => {
                let mut spec =
                    json!({ "command": ["ls", self.text()], "cwd": self.name(), "user": "ann" });
                let (key, value) = self.pick(&[
                    ("clean_env", json!(true)),
                    ("clean_env", json!(false)),
                    ("report", json!(true)),
                    ("pass_env", json!(["A", "b.c"])),
                ]);
                spec[key] = value;
                spec
            }
            3 => {
                json!({ "command": self.text(), "shell": "bash", "stdin": self.text(), "env": { self.name(): self.text() } })
            }
            _ => {
                json!({ "http": { "url": "http://127.0.0.1/${A}", "method": "PUT", "timeout": "1m30s", "success": ["200", "3xx"] } })
            }
        };
        if !payload.is_null() {
            spec["payload"] = payload;
        }
        let handler = if spec["http"].is_null() {
            "command"
        } else {
            "http"
        };
        // Only code can give a job a setting that has no effect.
        let job = self.policies(job.handler(handler).payload(spec));
        let stored = json!(job);
        let job = job.lane(self.name());
        let job = match stored.get("catch_up_limit") {
            Some(_) => job.misfire(Misfire::CatchUp),
            None => job,
        };
        if stored["lock"].get("wait").is_some() {
            return job.reschedule(Schedule::every(self.duration()));
        }
        match ["start", "end", "max_runs", "except", "jitter"]
            .iter()
            .any(|key| stored.get(key).is_some())
        {
            true if *job.schedule() == Schedule::on_demand() => {
                job.reschedule(Schedule::every(self.duration()))
            }
            _ => job,
        }
    }
}

#[test]
fn any_job_comes_back_from_its_keys_and_from_its_file() {
    let now = Timestamp::UNIX_EPOCH;
    let (mut tried, mut seen) = (0, BTreeSet::new());
    for seed in 0..1500 {
        let job = Dice(seed).job();
        if job.validate().is_err() {
            continue;
        }
        tried += 1;
        let keys = keys(&job);
        let read = from_keys(job.name(), &keys, Needs::Nothing, now);
        assert_eq!(read.map(|(job, _)| job), Ok(job.clone()), "seed {seed}");
        assert_eq!(patch(&keys, &Keys::new()), keys, "seed {seed}");
        assert_eq!(unhide(&hide(&keys), &keys), Ok(keys.clone()), "seed {seed}");
        seen.extend(
            crate::writer::for_toml(&keys)
                .into_iter()
                .map(|(key, _)| key),
        );

        if job.handler_name().is_some() {
            let mut writer = Writer::new();
            writer.table("jobs", job.name(), &keys, &[Dice(seed).text()]);
            let text = writer.finish();
            for text in [text.replace('\n', "\r\n"), text] {
                let read = parse_partial(&Files::one(Path::new("f"), text.as_bytes()), now);
                let read = read.unwrap_or_else(|wrong| panic!("seed {seed}: {wrong:?}\n{text}"));
                assert_eq!(read.jobs, std::slice::from_ref(&job), "seed {seed}\n{text}");
            }
        }
    }
    assert!(tried > 500, "only {tried} jobs were valid");
    // The core does the same for each plain option, and `xxl_job` has tests of its own.
    let is_plain = |key: &Key| {
        matches!(
            key.kind,
            Kind::Flag | Kind::Duration(_) | Kind::Number(..) | Kind::Choice(_)
        ) && !matches!(key.group, Group::Schedule | Group::Work)
    };
    let covered = |key: &&Key| seen.contains(key.name) || is_plain(key) || key.name == "xxl_job";
    let missed = described_keys().iter().filter(|key| !covered(key));
    let missed = Vec::from_iter(missed.map(|key| key.name));
    assert!(missed.is_empty(), "no job had {missed:?}");
}
