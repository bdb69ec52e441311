//! Any text as a duration, a time, a zone or a run's id: it is refused, or reads the same once it has been printed.
#![no_main]

use libfuzzer_sys::fuzz_target;
use tickonce::{RunId, parse_duration, time_zone};
use tickonce_file::time::{self, Written};

fuzz_target!(|text: &str| {
    if let Ok(duration) = parse_duration(text) {
        let again = parse_duration(&time::duration(duration.as_millis())).unwrap();
        assert_eq!(again.as_millis(), duration.as_millis());
    }
    let zone = time_zone(text)
        .or_else(|_| time_zone("America/New_York"))
        .unwrap();
    if let Ok(time) = Written::parse(text).and_then(|written| written.resolve(Some(&zone))) {
        assert_eq!(
            Written::parse(&time.to_string()).and_then(|written| written.resolve(None)),
            Ok(time)
        );
    }
    if let Ok(id) = text.parse::<RunId>() {
        assert_eq!(id.to_string().parse::<RunId>().unwrap(), id);
    }
});
