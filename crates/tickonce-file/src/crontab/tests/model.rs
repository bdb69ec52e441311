//! Seeded random jobs, printed as a crontab, imported, and loaded again.

use fastrand::Rng;
use tickonce::{Job, Schedule};

use super::samples::assert_reading;
use super::*;

#[rustfmt::skip]
const SCHEDULES: [&str; 8] = [
    "* * * * *", "07,37 02-05 * * *", "*/15 8-18/2 1,15 Oct mon-fri", "~ 4 * * *",
    "10~25 ~5 * * sat", "@daily", "@annually", "@reboot",
];
/// What is special to a crontab, a shell or TOML.
#[rustfmt::skip]
const PIECES: [&str; 19] = [
    "a", "date", " ", "\t", "%", "\\n", "\"", "\"\"\"", "'", "'''", "#", "=", "$HOME", "${A}", "日",
    "[jobs.x]", "\u{1b}", "\u{7f}", "\u{2028}",
];

fn pick<'a>(random: &mut Rng, from: &[&'a str]) -> &'a str {
    from[random.usize(..from.len())]
}

fn text(random: &mut Rng) -> String {
    (0..random.usize(..8))
        .map(|_| pick(random, &PIECES))
        .collect()
}

fn blanks(random: &mut Rng) -> &'static str {
    pick(random, &[" ", "\t", "  \t "])
}

/// A crontab, and its jobs in the form of the samples' readings.
fn crontab(random: &mut Rng, system: bool) -> (String, Vec<Value>) {
    let (mut lines, mut jobs) = (Vec::new(), Vec::new());
    let mut job = json!({ "env": {} });
    for _ in 0..random.usize(..25) {
        let line = match random.u8(..8) {
            0 => pick(random, &["", "#", "# * * * * * "]).to_owned(),
            1 => format!("#{}", text(random)),
            2 => {
                let name = pick(random, &["A", "b_2", "a.b", "TZ"]);
                let quote = pick(random, &["'", "\""]);
                let value = text(random).replace(quote, "");
                job["env"][name] = json!(value);
                let gap = pick(random, &["", " "]);
                format!("{name}{gap}={gap}{quote}{value}{quote}{gap}")
            }
            3 => {
                let (name, key, values) = match random.bool() {
                    true => (
                        "CRON_TZ",
                        "timezone",
                        ["UTC", "Asia/Tokyo", "America/Denver"],
                    ),
                    false => (
                        "MAILTO",
                        "mailto",
                        ["", "root", "a@example.org,b@example.org"],
                    ),
                };
                let value = pick(random, &values);
                job[key] = json!(value);
                format!("{name}={value}")
            }
            _ => {
                let cron = pick(random, &SCHEDULES);
                let user = system.then(|| pick(random, &["root", "www-data"]));
                let command = format!("./{}", text(random));
                let rows = Vec::from_iter((0..random.usize(..3)).map(|_| text(random) + "."));
                let stdin = (!rows.is_empty()).then(|| rows.join("\n") + "\n");
                (job["cron"], job["user"]) = (json!(cron), json!(user));
                (job["command"], job["stdin"]) = (json!(command), json!(stdin));
                jobs.push(job.clone());

                let columns = cron.split(' ').chain(user);
                let columns: String = columns.flat_map(|word| [word, blanks(random)]).collect();
                let parts = [command].into_iter().chain(rows);
                columns + &Vec::from_iter(parts.map(|part| part.replace('%', "\\%"))).join("%")
            }
        };
        lines.push(format!("{}{line}", pick(random, &["", "", " \t"])));
    }
    (lines.join(pick(random, &["\n", "\r\n"])), jobs)
}

#[test]
fn a_printed_crontab_gives_back_its_jobs() {
    let mut compared = 0;
    for seed in 0..100 {
        let mut random = Rng::with_seed(seed);
        let system = random.bool();
        let (text, expected) = crontab(&mut random, system);
        println!("seed {seed}: {text:?}");
        let imported = Imported::new(&text, &options(system));
        let file = imported.translated.file.as_bytes();
        let loaded = crate::parse(Path::new("file"), file, NOW).unwrap();
        assert_eq!(loaded.jobs.len(), expected.len());

        for ((job, (name, keys)), expected) in loaded.jobs.iter().zip(&imported.jobs).zip(expected)
        {
            assert_reading(keys, imported.alert(name), &expected);
            for key in ["command", "stdin", "user", "env"] {
                assert_eq!(job.payload_json()[key], keys[key]);
            }
            let schedule = Schedule::cron(expected["cron"].as_str().unwrap()).unwrap();
            let schedule = schedule
                .in_zone(keys["timezone"].as_str().unwrap())
                .unwrap();
            assert_eq!(job.schedule(), Job::new(name, schedule).schedule());
            let exported = crate::from_keys(name, &crate::keys(job), crate::Needs::Work, NOW);
            assert_eq!(&exported.unwrap().0, job);
            compared += 1;
        }
    }
    assert!(compared > 400, "{compared}");
}
