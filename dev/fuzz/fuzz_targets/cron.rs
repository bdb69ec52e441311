//! Any text as a cron expression: it is refused, or its firings grow and it survives storing.
#![no_main]

use libfuzzer_sys::fuzz_target;
use tickonce::{Dialect, Job, Schedule, Timestamp};

const DIALECTS: [Dialect; 3] = [Dialect::Unix, Dialect::Spring, Dialect::Quartz];
const ZONES: [&str; 4] = [
    "UTC",
    "America/New_York",
    "Australia/Lord_Howe",
    "Pacific/Apia",
];
/// Both ends of the calendar, the eve of a skipped day, and that of a skipped hour.
const TIMES: [Timestamp; 4] = [
    Timestamp::MIN,
    Timestamp::constant(1_325_235_600, 0),
    Timestamp::constant(1_899_356_399, 999_999_999),
    Timestamp::constant(253_400_000_000, 0),
];

// The first byte chooses the dialect, the zone and the time.
fuzz_target!(|input: &[u8]| {
    let Some((&choice, text)) = input.split_first() else {
        return;
    };
    let (choice, text) = (usize::from(choice), String::from_utf8_lossy(text));
    let parsed = match DIALECTS.get(choice & 3) {
        Some(dialect) => Schedule::cron_in(*dialect, &text),
        None => Schedule::cron(&text),
    };
    let Ok(schedule) = parsed else {
        return;
    };
    let schedule = schedule.in_zone(ZONES[choice >> 2 & 3]).unwrap();
    let job = Job::new(choice.to_string(), schedule);
    let schedule = job.schedule();

    let stored = serde_json::to_string(schedule).unwrap();
    let read: Schedule = serde_json::from_str(&stored).unwrap();
    assert_eq!(&read, schedule);
    assert!(!schedule.to_string().is_empty());

    let mut previous = TIMES[choice >> 4 & 3];
    for due in schedule.upcoming(previous).take(4) {
        assert!(due > previous);
        let just_before = due - std::time::Duration::from_millis(1);
        assert_eq!(schedule.upcoming(just_before).next(), Some(due));
        previous = due;
    }
});
