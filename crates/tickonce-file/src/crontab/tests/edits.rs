use tickonce::Job;

use super::*;
use crate::crontab::follow_edits;

/// Serves each crontab in turn, and gives each line of the last the line of the one before that it takes over from.
fn heirs(crontabs: &[&str]) -> Vec<Option<usize>> {
    let (mut before, mut jobs) = (Vec::<Job>::new(), Vec::new());
    for text in crontabs {
        let file = attempt(text, &options(false)).unwrap().file;
        before = std::mem::replace(
            &mut jobs,
            crate::parse(Path::new("file"), file.as_bytes(), NOW)
                .unwrap()
                .jobs,
        );
        follow_edits(&mut jobs, &before);
    }
    let line_of = |name: &str| before.iter().position(|job| job.name() == name);
    Vec::from_iter(
        jobs.iter()
            .map(|job| line_of(job.terms.renamed_from.as_deref()?)),
    )
}

#[test]
fn a_line_takes_over_from_the_likest_that_has_gone_and_ran_its_program() {
    let (db, files) = (
        "0 2 * * * backup.sh --db\n",
        "0 3 * * * backup.sh --files\n",
    );
    let both = format!("{db}{files}");
    assert_eq!(heirs(&[db, &format!("{files}{db}")]), [None, Some(0)]);
    assert_eq!(heirs(&[&both, files]), [Some(1)]);
    let edited = "0 3 * * * backup.sh --files -v\n0 2 * * * backup.sh --db -v\n";
    assert_eq!(heirs(&[&both, edited]), [Some(1), Some(0)]);
    let kinds = [
        "@daily b.sh keep\n@daily b.sh held\n",
        "@daily b.sh held2\n@daily b.sh keep2\n",
    ];
    assert_eq!(heirs(&kinds), [Some(1), Some(0)]);
    assert_eq!(
        heirs(&["@daily sync.sh eu\n", "@daily nice sync.sh us\n"]),
        [Some(0)]
    );
}

#[test]
fn a_line_that_is_wrapped_or_unwrapped_stays_the_same_job() {
    let plain = "@daily /opt/sync.sh eu\n";
    for wrapped in [
        "@daily cd /opt && flock -n mylock /opt/sync.sh eu\n",
        "@daily sudo -u deploy /opt/sync.sh eu\n",
        "@daily su deploy -c '/opt/sync.sh eu'\n",
    ] {
        assert_eq!(heirs(&[plain, wrapped]), [Some(0)], "{wrapped}");
        assert_eq!(heirs(&[wrapped, plain]), [Some(0)], "{wrapped}");
    }
    assert_eq!(
        heirs(&[plain, "@daily ssh b /opt/sync.sh europe\n"]),
        [None]
    );
}

#[test]
fn other_work_a_line_that_stays_and_an_edit_that_is_undone_give_no_rename() {
    let (eu, us) = ("@daily sync.sh eu\n", "@daily sync.sh us\n");
    assert_eq!(heirs(&[eu, "@daily backup.sh eu\n"]), [None]);
    assert_eq!(heirs(&[eu, "@hourly sync.sh us\n"]), [None]);
    assert_eq!(
        heirs(&["@reboot sync.sh eu\n", "@reboot sync.sh us\n"]),
        [None]
    );
    assert_eq!(heirs(&[eu, &format!("{eu}{us}")]), [None, None]);
    assert_eq!(heirs(&[eu, us, eu]), [None]);
    assert_eq!(heirs(&[eu, us, &format!("{eu}{us}")]), [None, None]);
}

#[test]
fn no_line_takes_over_from_a_job_of_a_jobs_file() {
    let jobs = |file: &str| {
        crate::parse(Path::new("file"), file.as_bytes(), NOW)
            .unwrap()
            .jobs
    };
    let former = jobs(&format!(
        "[jobs.ping]\ncron = '@daily'\ntimezone = '{HOST_ZONE}'\ncommand = 'curl a'"
    ));
    let mut lines = jobs(&attempt("@daily curl a\n", &options(false)).unwrap().file);
    follow_edits(&mut lines, &former);
    assert_eq!(lines[0].terms.renamed_from, None);
}
