//! `tickonce backup` and `tickonce restore`.

use std::os::unix::fs::PermissionsExt;

use serde_json::Value;
use tickonce_testkit::{Flavor, MySql, Postgres, Redis};

use crate::control::{assert_refused, words};
use crate::site::Site;

const JOBS: &str = r#"
[jobs.weekly]
every = "7d"
command = 'echo fired >> fired; seq 100000'

[jobs.broken]
on_demand = true
command = 'echo short; exit 4'
"#;

fn filled() -> Site {
    let site = Site::new(JOBS);
    let mut node = site.node("a", &[]);
    site.wait_run("weekly", "succeeded");
    assert_eq!(site.run(&words("jobs run broken --wait --payload 1")).0, 4);
    for line in [
        "jobs edit weekly --set timeout=1h",
        "jobs pause broken --reason why",
        "tasks add --job broken --delay 1d",
    ] {
        site.stdout(&words(line));
    }
    node.stop();
    site
}

/// All that the commands show, but for what depends on the time of asking.
fn everything(site: &Site) -> Vec<Value> {
    let lines = [
        "runs list",
        "runs list --state failed --node a",
        "runs logs --job weekly",
        "runs logs --job broken",
        "tasks list",
        "tokens list",
    ];
    let jobs = ["weekly", "broken"].map(|name| site.json(&["jobs", "show", name]));
    let of_jobs = jobs.iter().flat_map(|job| {
        ["next", "keys", "overrides", "pause_note", "last"].map(|field| job[field].clone())
    });
    lines
        .iter()
        .map(|line| site.json(&words(line)))
        .chain(of_jobs)
        .collect()
}

#[test]
#[ignore = "needs PostgreSQL, MariaDB and Redis; run scripts/test"]
fn a_namespace_moves_through_every_kind_of_store_whole() {
    let servers = (
        Postgres::start(),
        Redis::start(),
        MySql::start(Flavor::MariaDb),
    );
    let mut site = filled();
    let token = site.stdout(&words("tokens add ci --role viewer"));
    let before = everything(&site);
    for url in [
        servers.0.url(),
        servers.1.url(),
        servers.2.url(),
        "sqlite:new.db".into(),
    ] {
        site.stdout(&words("backup all.gz"));
        site = site.on(url.clone());
        site.stdout(&words("restore all.gz"));
        assert!(everything(&site) == before, "{url}");
        assert_refused(&site, "restore all.gz", 1, "is in use");
    }
    let node = site.node("b", &["--listen", "127.0.0.1:0"]);
    assert_eq!(site.run(&words("jobs run broken --wait")).0, 4);
    assert_eq!(site.lines("fired").len(), 1);
    let remote = Site::new("")
        .with("TICKONCE_API_URL", node.url())
        .with("TICKONCE_API_TOKEN", token);
    assert_eq!(remote.json(&words("jobs show weekly"))["next"], before[6]);
}

#[test]
fn a_backup_is_private_replaces_only_a_backup_and_changes_nothing_if_it_is_cut_off() {
    let site = filled();
    assert_refused(&site, "backup tickonce.db", 2, "is not a backup");
    let token = site.stdout(&words("tokens add ci --role admin"));
    for (options, status) in [(&[][..], 1), (&["--allow-commands"], 0)] {
        let mut node = site.node("a", &[&["--listen", "127.0.0.1:0"], options].concat());
        let remote = Site::new("")
            .with("TICKONCE_API_URL", node.url())
            .with("TICKONCE_API_TOKEN", &token);
        assert_eq!(
            remote
                .run(&["backup", site.path("all.gz").to_str().unwrap()])
                .0,
            status
        );
        assert_eq!(site.path("all.gz").exists(), status == 0);
        node.stop();
    }
    assert_eq!(
        site.path("all.gz").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
    let whole = std::fs::read(site.path("all.gz")).unwrap();
    std::fs::write(site.path("cut.gz"), &whole[..whole.len() - 5]).unwrap();
    assert_refused(&site, "restore cut.gz --store sqlite:new.db", 2, "cut off");
    assert_refused(
        &site,
        "restore tickonce.toml --store sqlite:new.db",
        2,
        "not a backup",
    );
    assert!(!site.path("new.db").exists());
    assert_eq!(
        site.json(&words("restore all.gz --namespace copy"))["counts"]["jobs"],
        2
    );
}

#[test]
fn a_mistyped_namespace_costs_no_backup_and_a_maintenance_may_come_before_a_restore() {
    let site = filled();
    site.stdout(&words("backup all.gz"));
    let whole = std::fs::read(site.path("all.gz")).unwrap();
    assert_refused(
        &site,
        "backup all.gz --namespace typo",
        1,
        "no backup is kept",
    );
    assert!(std::fs::read(site.path("all.gz")).unwrap() == whole);

    site.stdout(&words("maintenance start --reason loss --namespace new"));
    site.stdout(&words("restore all.gz --namespace new"));
    assert!(
        site.stdout(&words("maintenance --namespace new"))
            .contains(": loss")
    );
}
