//! What a command is given, and what is kept of it.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use tickonce_testkit::wait_until;

use crate::site::{BINARY, Site, children, is_alive, send, status, wait_dead};

#[test]
fn a_command_gets_its_settings_and_its_runs_variables() {
    let site = Site::new(
        r#"
        [jobs."日报 $(id)"]
        once_after = "0s"
        cwd = "sub"
        env = { MODE = "full" }
        stdin = "from stdin\n"
        payload = { b = 1, a = ["x"] }
        command = 'cat; basename "$(pwd)" >&2; echo $MODE; env | grep ^TICKONCE_ | LC_ALL=C sort >&2'
        "#,
    )
    .on("sqlite:other.db".into());
    fs::create_dir(site.path("sub")).unwrap();
    let _node = site.node("a", &[]);
    let run = site.wait_ended("日报 $(id)");
    let due: tickonce::Timestamp = run.due.to_string().parse().unwrap();
    let job_key = run.id.rsplit('-').next().unwrap();
    let key = format!("{job_key}-{}-0", due.as_microsecond());
    let expected = format!(
        "from stdin\nsub\nfull\nTICKONCE_ATTEMPT=1\nTICKONCE_CHECKPOINT=\nTICKONCE_DUE={}\nTICKONCE_IDEMPOTENCY_KEY={key}\nTICKONCE_JOB=日报 $(id)\n\
         TICKONCE_LISTEN=off\nTICKONCE_NODE=a\nTICKONCE_PARENTS={{}}\nTICKONCE_PAYLOAD={{\"a\":[\"x\"],\"b\":1}}\nTICKONCE_RUN={}\n\
         TICKONCE_SHARD=0\nTICKONCE_SHARDS=1\nTICKONCE_TOKEN={}\n",
        run.due,
        run.id,
        run.token.as_ref().unwrap()
    );
    assert_eq!(
        (run.state.as_str(), site.output(&run)),
        ("succeeded", expected)
    );
}

#[test]
fn each_way_to_end_is_recorded_with_its_reason_and_output() {
    let unread = format!("command = 'true'\nstdin = '{}'", "x".repeat(60_000));
    #[rustfmt::skip]
    let cases = [
        ("command = ['echo', '$HOME; *']", None, "$HOME; *\n"),
        ("command = ['./script', 'a b']", None, "<a b>"),
        ("command = 'text'\nshell = './script'", None, "<-c><text>"),
        ("command = 'cat; echo $TICKONCE_PAYLOAD'", None, "null\n"),
        ("command = 'yes | head -1'", None, "y\n"),
        (&unread, None, ""),
        ("command = 'echo oops >&2; exit 3'", Some("exit status 3"), "oops\n"),
        ("command = 'kill -9 $$'", Some("killed by signal 9 (SIGKILL)"), ""),
        ("command = ['./missing']", Some("cannot start \"./missing\": No such file or directory (os error 2)"), ""),
        ("command = 'true'\ncwd = 'script'", Some("cannot enter the directory \"script\": Not a directory (os error 20)"), ""),
    ];
    let job =
        |(n, case): (usize, &(&str, _, _))| format!("[jobs.j{n}]\nonce_after = '0s'\n{}\n", case.0);
    let site = Site::new(&cases.iter().enumerate().map(job).collect::<String>());
    site.write("script", "#!/bin/sh\nprintf '<%s>' \"$@\"\n");
    fs::set_permissions(site.path("script"), fs::Permissions::from_mode(0o755)).unwrap();
    let _node = site.node("a", &[]);
    for (n, (_, reason, output)) in cases.into_iter().enumerate() {
        let run = site.wait_ended(&format!("j{n}"));
        assert_eq!(
            (run.reason.as_deref(), site.output(&run).as_str()),
            (reason, output)
        );
        assert_eq!(
            run.state,
            if reason.is_some() {
                "failed"
            } else {
                "succeeded"
            }
        );
    }
}

#[test]
fn a_gigabyte_of_output_is_cut_and_does_not_pile_up_in_memory() {
    let site = Site::new(
        r#"
        [jobs.flood]
        once_after = "0s"
        command = 'echo first; head -c 1000000000 /dev/zero; echo last'
        "#,
    );
    let node = site.node("a", &[]);
    let output = site.output(&site.wait_ended("flood"));
    assert!(output.starts_with("first\n") && output.ends_with("last\n"));
    assert!((16 << 20..(16 << 20) + 200).contains(&output.len()));
    let peak_kib: u64 = status(node.pid(), "VmHWM").unwrap().parse().unwrap();
    assert!(peak_kib < 250_000, "{peak_kib}");
}

#[test]
fn a_timeout_ends_the_whole_group_after_the_grace() {
    let site = Site::new(
        r#"
        [jobs.slow]
        once_after = "0s"
        timeout = "2s"
        grace = "1s"
        command = '''
        sh -c 'trap "echo TERM >> signals" TERM; echo $$ >> pids; while :; do sleep 0.1; done' 2> /dev/null &
        sleep 100 &
        printf '%s\n' $$ $! >> pids
        echo begun
        wait
        '''
        "#,
    );
    let _node = site.node("a", &[]);
    let pids = site.wait_pids("pids", 3);
    let run = site.wait_ended("slow");
    assert!(!pids.into_iter().any(is_alive));
    assert_eq!(
        (run.state.as_str(), site.output(&run).as_str()),
        ("timed_out", "begun\n")
    );
    assert_eq!(site.lines("signals"), ["TERM"]);
    assert!(
        run.finished
            .unwrap()
            .duration_since(run.started.unwrap())
            .as_millis()
            >= 2900
    );
}

#[test]
fn a_grace_may_be_longer_than_the_lease() {
    let site = Site::new(
        r#"
        [jobs.tidy]
        once_after = "0s"
        timeout = "1s"
        grace = "1h"
        command = 'trap "sleep 5; echo tidied; exit" TERM; sleep 100 & wait'
        "#,
    );
    let _node = site.node("a", &["--lease", "4s"]);
    let run = site.wait_ended("tidy");
    assert_eq!(
        (run.state.as_str(), site.output(&run).as_str()),
        ("timed_out", "tidied\n")
    );
}

#[test]
fn a_replaced_run_ends_before_the_next_begins() {
    let site = Site::new(
        r#"
        [jobs.latest]
        every = "1s"
        overlap = "replace"
        command = 'trap "echo end >> events; exit" TERM; echo start >> events; sleep 100 & wait'
        "#,
    );
    let _node = site.node("a", &[]);
    assert_eq!(site.wait_lines("events", 3)[..3], ["start", "end", "start"]);
    assert_eq!(site.wait_ended("latest").state, "cancelled");
}

#[test]
fn a_background_child_neither_holds_its_run_nor_dies_with_the_node() {
    let site = Site::new(
        r#"
        [jobs.daemon]
        every = "300ms"
        command = '''
        (
            for _ in $(seq 60); do [ -e go ] || sleep 1; done
            head -c 1000000 /dev/zero && echo wrote >> survivors
        ) &
        echo $! >> pids
        echo done
        '''
        "#,
    );
    let mut node = site.node("a", &[]);
    let descriptors = || {
        let open = fs::read_dir(format!("/proc/{}/fd", node.pid())).unwrap();
        let targets = open.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        targets
            .filter(|target| target.to_string_lossy().starts_with("pipe:"))
            .count()
    };
    site.wait_lines("pids", 12);
    assert!(descriptors() < 6);
    let run = site.wait_ended("daemon");
    assert_eq!(
        (run.state.as_str(), site.output(&run).as_str()),
        ("succeeded", "done\n")
    );
    node.stop();

    let pids = site.wait_pids("pids", 12);
    site.write("go", "");
    site.wait_lines("survivors", pids.len());
    wait_dead(&pids);
}

#[test]
#[ignore = "needs unshare and user namespaces; run scripts/test"]
fn as_pid_1_it_reaps_orphans_and_obeys_signals() {
    let site = Site::new(
        r#"
        [jobs.orphans]
        every = "200ms"
        command = '(sleep 0.3; echo gone >> orphans) & sleep 600 & echo done'
        "#,
    );
    let mut unshare = site.program("unshare");
    if !rustix::process::geteuid().is_root() {
        unshare.arg("--map-root-user");
    }
    unshare.args(["--pid", "--fork", "--kill-child", BINARY, "serve"]);
    let mut outer = site.spawn(&mut unshare).ready();
    let init = children(outer.pid())[0];
    site.wait_lines("orphans", 10);

    let family: Vec<_> = children(init)
        .into_iter()
        .flat_map(|pid| [children(pid), vec![pid]].concat())
        .collect();
    assert!(family.len() > 10, "the orphans did not come to PID 1");
    wait_until("the zombies to be reaped", || {
        family
            .iter()
            .all(|pid| status(*pid, "State").as_deref() != Some("Z"))
            .then_some(())
    });
    assert_eq!(site.wait_ended("orphans").state, "succeeded");
    send(init, Signal::HUP);
    outer.wait_log("reloaded", 1);
    send(init, Signal::TERM);
    assert_eq!(outer.wait().code(), Some(0));
    assert!(outer.log().contains("stopped"));
}
