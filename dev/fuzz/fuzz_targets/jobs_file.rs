//! Any bytes as a jobs file: they are refused with a place, or give jobs that an export writes back as they are.
#![no_main]

use std::path::Path;

use libfuzzer_sys::fuzz_target;
use tickonce::{Job, Timestamp};
use tickonce_file::{Files, Writer, hide, keys, lane_keys, parse_partial, unhide};

const NOW: Timestamp = Timestamp::constant(1_900_000_000, 0);

fuzz_target!(|bytes: &[u8]| {
    let read = |bytes: &[u8]| parse_partial(&Files::one(Path::new("file"), bytes), NOW);
    let loaded = match read(bytes) {
        Ok(loaded) => loaded,
        Err(mistakes) => {
            assert!(!mistakes.0.is_empty());
            return assert!(
                mistakes.0.iter().all(|text| text.starts_with("file:")),
                "{mistakes:?}"
            );
        }
    };
    let mut export = Writer::new();
    for (name, keys) in loaded.lanes.iter().map(lane_keys) {
        export.table("lanes", &name, &keys, &[]);
    }
    for job in &loaded.jobs {
        let keys = keys(job);
        // As when the dashboard sends a job back.
        assert_eq!(unhide(&hide(&keys), &keys).ok().as_ref(), Some(&keys));
        export.table("jobs", job.name(), &keys, &[]);
    }
    if !loaded.jobs.is_empty() {
        let all_keys = |jobs: &[Job]| Vec::from_iter(jobs.iter().map(keys));
        let again = read(export.finish().as_bytes()).unwrap();
        assert_eq!(all_keys(&again.jobs), all_keys(&loaded.jobs));
    }
});
