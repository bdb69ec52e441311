//! The incidents alone, second by second.

use jiff::Timestamp;

use super::{alert, at, secs};
use crate::alert::Alert;
use crate::alert::Kind::{self, *};
use crate::alert::book::{Book, read_pages};
use crate::alert::incidents::{Incidents, Rules, Sight};
use crate::store::faulty::{Fault, Server};

const NEVER: i64 = i64::MAX;

/// A trouble that is listed from `since` until `gone`, and as ended from `ended` on.
#[derive(Clone)]
struct Spell {
    job: String,
    kind: Kind,
    since: i64,
    ended: i64,
    gone: i64,
    quiet: std::ops::Range<i64>,
}

fn spell(job: impl ToString, kind: Kind, since: i64, ended: i64) -> Spell {
    Spell {
        job: job.to_string(),
        kind,
        since,
        ended,
        gone: ended.saturating_add(300),
        quiet: 0..0,
    }
}

fn until(kind: Kind, since: i64, gone: i64) -> Spell {
    let spell = spell("a", kind, since, NEVER);
    Spell { gone, ..spell }
}

/// What the store's clock reads in each second.
type Clock = fn(i64) -> Timestamp;

fn sights(spells: &[Spell], now: i64, at: Clock) -> Vec<Sight> {
    let listed = spells
        .iter()
        .filter(|it| (it.since..it.gone).contains(&now));
    let sight = |spell: &Spell| Sight {
        job: spell.job.as_str().into(),
        former_names: Vec::new(),
        kind: spell.kind,
        since: at(spell.since),
        count: 1,
        ended: (now >= spell.ended).then(|| at(spell.ended)),
        run: None,
        quiet: spell.quiet.contains(&now),
        undone: false,
        silenced: false,
    };
    // As in a job's record, a later spell takes the place of an earlier one.
    let latest = listed.map(sight).map(|sight| (sight.key(), sight));
    std::collections::BTreeMap::from_iter(latest)
        .into_values()
        .collect()
}

/// What is sent, if the channel works from `works` on.
fn notices(alert: &Alert, spells: &[Spell], works: i64, end: i64) -> Vec<String> {
    notices_by(at, alert, spells, works, end)
}

fn notices_by(at: Clock, alert: &Alert, spells: &[Spell], works: i64, end: i64) -> Vec<String> {
    let rules = Rules {
        alert,
        grace: secs(120),
        rest: secs(1),
        last_chance: false,
    };
    let (mut incidents, mut sent) = (Incidents::default(), Vec::new());
    for now in 0..=end {
        let news = incidents.decide(rules, &sights(spells, now, at), at(now));
        if news.is_empty() || now < works {
            continue;
        }
        incidents.told(alert, &news, at(now));
        let items = news
            .iter()
            .map(|((job, _, _), status)| format!("{job} {status:?}"));
        sent.push(match news.len() {
            ..=3 => format!("{now}: {}", items.collect::<Vec<_>>().join(", ")),
            many => format!("{now}: {many} events"),
        });
    }
    sent
}

#[test]
fn each_story_brings_its_notices() {
    let failed = |since, ended| spell("a", Failed, since, ended);
    let paused = |quiet, spell| Spell { quiet, ..spell };
    let flaps = (0..40).map(|n| failed(60 * n + 10, 60 * n + 40)).collect();
    let stories: Vec<(&str, Vec<Spell>, &[&str])> = vec![
        (
            "one alert, spaced reminders, one all-clear",
            vec![failed(10, 8000)],
            &[
                "11: a Open",
                "3611: a Reminder",
                "7211: a Reminder",
                "8001: a Cleared",
            ],
        ),
        (
            "over between two looks",
            vec![failed(10, 10)],
            &["11: a Passed"],
        ),
        (
            "a new alert tells what is open, and not what had ended",
            vec![failed(-900, 50), spell("b", Failed, -900, -60)],
            &["1: a Open", "51: a Cleared"],
        ),
        (
            "failing in another way is the same trouble",
            vec![failed(10, 30), spell("a", TimedOut, 20, 30)],
            &["11: a Open", "31: a Cleared"],
        ),
        (
            "flapping holds the second all-clear back",
            flaps,
            &[
                "11: a Open",
                "41: a Cleared",
                "71: a Open",
                "3671: a Reminder",
                "4181: a Cleared",
            ],
        ),
        (
            "a trouble that comes back much later is a new one",
            vec![failed(10, 20), failed(3000, 3010)],
            &[
                "11: a Open",
                "21: a Cleared",
                "3001: a Open",
                "3011: a Cleared",
            ],
        ),
        (
            "one reminder covers all",
            vec![failed(10, 7000), spell("b", Lost, 900, 7000)],
            &[
                "11: a Open",
                "901: b Open",
                "3611: a Reminder, b Reminder",
                "7001: a Cleared, b Cleared",
            ],
        ),
        (
            "a paused job brings no reminders",
            vec![paused(100..5000, failed(10, 8700))],
            &["11: a Open", "8600: a Reminder", "8701: a Cleared"],
        ),
        (
            "a removed job is closed",
            vec![until(Failed, 10, 50)],
            &["11: a Open", "51: a Cleared"],
        ),
        (
            "a finished job is forgotten in silence",
            vec![paused(0..NEVER, until(Failed, 10, 5000))],
            &["11: a Open"],
        ),
        (
            "restarts are within the grace, however many",
            vec![until(Unattended, 10, 120), until(Unattended, 125, 240)],
            &[],
        ),
        (
            "a node that stays away is not",
            vec![until(Unattended, 10, 500)],
            &["131: a Open", "501: a Cleared"],
        ),
        (
            "overlaps are opt-in",
            vec![spell("a", Overlapped, 10, 50)],
            &[],
        ),
        (
            "a thousand at once are one digest",
            (0..1000)
                .map(|n| Spell {
                    gone: 41,
                    ..spell(n, Failed, 10 + n % 5, 40)
                })
                .collect(),
            &["15: 1000 events", "41: 1000 events"],
        ),
    ];
    let alert = alert().remind(secs(3600));
    for (story, spells, expected) in stories {
        let end = if spells.len() > 100 { 100 } else { 9000 };
        assert_eq!(notices(&alert, &spells, 0, end), expected, "{story}");
    }
}

#[test]
fn a_channel_that_comes_back_gets_one_notice_of_how_things_stand() {
    let mut spells: Vec<_> = (0..30)
        .map(|n| spell("a", Failed, 20 * n, 20 * n + 10))
        .collect();
    spells.extend([spell("b", Failed, 5, NEVER), spell("c", Missed, 5, 6)]);
    let sent = notices(&alert().remind(secs(3600)), &spells, 8000, 9000);
    assert_eq!(sent, ["8000: b Open, a Passed, c Passed"]);
}

#[test]
fn a_steady_trickle_of_troubles_is_paced() {
    let spells: Vec<_> = (0..100).map(|n| spell(n, Failed, 3 * n, NEVER)).collect();
    let sent = notices(&alert(), &spells, 0, 400);
    // A burst of ten, and then two a minute.
    assert_eq!(sent.len(), 10 + 10, "{sent:?}");
    assert_eq!(sent[19], "301: 9 events");
}

#[test]
fn a_narrowed_alert_opens_for_its_own_kinds_and_closes_only_on_success() {
    let alert = alert().jobs(["a*"]).on([TimedOut]).remind(None);
    let spells = [
        spell("a", Failed, 10, 90),
        spell("a", TimedOut, 20, 90),
        spell("a", Failed, 30, 90),
        spell("b", TimedOut, 10, 90),
    ];
    assert_eq!(
        notices(&alert, &spells, 0, 200),
        ["21: a Open", "91: a Cleared"]
    );
}

#[test]
fn a_clock_that_was_a_year_ahead_silences_nothing_once_it_is_right() {
    let clock = |now| at(now + i64::from((100..200).contains(&now)) * 365 * 86_400);
    let failed = |since, ended| spell("a", Failed, since, ended);
    let stories: [(Vec<Spell>, &[&str]); 4] = [
        (
            vec![failed(10, NEVER)],
            &["11: a Open", "100: a Reminder", "3800: a Reminder"],
        ),
        (
            vec![failed(110, NEVER)],
            &["111: a Open", "3800: a Reminder"],
        ),
        (
            vec![failed(110, 120), failed(250, 250)],
            &[
                "111: a Open",
                "121: a Cleared",
                "251: a Open",
                "2051: a Cleared",
            ],
        ),
        (
            vec![until(Unattended, 150, 400)],
            &["321: a Open", "401: a Cleared"],
        ),
    ];
    let alert = alert().remind(secs(3600));
    for (spells, expected) in stories {
        assert_eq!(notices_by(clock, &alert, &spells, 0, 4000), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_watcher_that_is_replaced_while_it_saves_leaves_the_next_ones_pages() {
    let (server, alert) = (Server::at(at(0)), alert());
    let rules = Rules {
        alert: &alert,
        grace: secs(120),
        rest: secs(1),
        last_chance: true,
    };
    let spells = [spell("a", Failed, 1, 5)];
    let ((slow, link), (store, _)) = (server.connect(), server.connect());
    let (mut old, mut stale) = Book::open(&slow, "ops", "a", 1, at(0)).await.unwrap();
    stale.decide(rules, &sights(&spells, 1, at), at(1));
    // Its successor comes between the save's second call and its third.
    link.set(Fault::SlowReplies(secs(1)));
    let take_over = async {
        tokio::time::sleep(secs(3) / 2).await;
        let (mut book, mut incidents) = Book::open(&store, "ops", "b", 2, at(6)).await.unwrap();
        incidents.decide(rules, &sights(&spells, 6, at), at(6));
        assert!(book.save(&incidents, at(6)).await.unwrap());
        read_pages(&store, "ops").await.unwrap()
    };
    let (is_mine, pages) = tokio::join!(old.save(&stale, at(1)), take_over);
    assert!(!is_mine.unwrap());
    assert_eq!(read_pages(&store, "ops").await.unwrap(), pages);

    // A removal that is sent twice is refused the second time, and that is no other watcher's doing.
    let (mut book, _) = Book::open(&slow, "ops", "a", 3, at(7)).await.unwrap();
    link.set(Fault::ResendCommits);
    assert!(book.save(&Incidents::default(), at(7)).await.unwrap());
    assert!(read_pages(&store, "ops").await.unwrap().is_empty());
}
