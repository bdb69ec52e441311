//! Any bytes as a crontab: they are refused with a place, or give a jobs file that loads whole.
#![no_main]

use std::path::Path;

use libfuzzer_sys::fuzz_target;
use tickonce::Timestamp;
use tickonce_file::crontab::{Host, Options, translate};

const NOW: Timestamp = Timestamp::constant(1_900_000_000, 0);

struct AnyHost;

impl Host for AnyHost {
    fn has_user(&self, name: &str) -> bool {
        name.len().is_multiple_of(2)
    }

    fn has_program(&self, name: &str) -> bool {
        name.len().is_multiple_of(3)
    }
}

// The first byte chooses the options.
fuzz_target!(|input: &[u8]| {
    let Some((choice, bytes)) = input.split_first() else {
        return;
    };
    let options = Options {
        system: choice & 1 == 1,
        every_node: choice & 2 == 2,
        inherit_env: choice & 16 == 16,
        served: choice & 32 == 32,
        timezone: "Europe/Berlin".into(),
        owner: "ann".into(),
        mail_failures: Vec::from_iter((choice & 4 == 4).then(|| "ops@example.org".into())),
        smtp: (choice & 8 == 8).then(|| "smtp://example.org".into()),
    };
    let path = Path::new("tab");
    let messages = match translate(path, bytes, &options, &AnyHost, NOW) {
        Ok(imported) => {
            let loaded = tickonce_file::parse(path, imported.file.as_bytes(), NOW).unwrap();
            assert_eq!(loaded.jobs.len(), imported.lines.len());
            assert!(
                loaded
                    .jobs
                    .is_sorted_by_key(|job| imported.lines[job.name()])
            );
            imported.warnings
        }
        Err(mistakes) => {
            assert!(!mistakes.0.is_empty());
            mistakes.0
        }
    };
    assert!(messages.iter().all(|message| message.starts_with("tab:")));
});
