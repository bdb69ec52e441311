//! Commands that save checkpoints, give results and put themselves off.

use serde_json::{Value, json};

use crate::site::Site;

fn job(name: &str, keys: &str, command: &str) -> String {
    format!("[jobs.{name}]\nreport = true\n{keys}\ncommand = '''{command}'''\n")
}

const NOW: &str = "once_after = '0s'";

#[test]
fn a_command_is_handed_over_with_the_checkpoint_that_it_wrote_as_it_was_stopped() {
    let command = r#"trap 'echo "checkpoint 42" >&3; exit 1' TERM
        echo "$TICKONCE_NODE $TICKONCE_ATTEMPT [$TICKONCE_CHECKPOINT]" | tee -a starts
        test -n "$TICKONCE_CHECKPOINT" || { sleep 600 & wait; }"#;
    let site = Site::new(&job("export", &format!("{NOW}\nhand_over = true"), command));
    let mut first = site.node("a", &["--drain", "0s"]);
    site.wait_lines("starts", 1);
    first.stop();
    let _second = site.node("b", &[]);
    let run = site.wait_run("export", "succeeded");
    assert_eq!(site.runs("export").len(), 1);
    let output = site.output(&run);
    assert!(
        output.starts_with("a 1 []\n") && output.ends_with("b 1 [42]\n"),
        "{output}"
    );
}

#[test]
fn a_dependent_gets_the_result_of_a_command_that_first_put_itself_off() {
    let parent = r#"case $TICKONCE_CHECKPOINT in
        '') printf 'Checkpoint true\r\n\n  postpone 1s' >&3 ;;
        *) echo 'result {"rows": 7}' >&3 ;; esac"#;
    let child = job("child", "after = 'load'", r#"echo "$TICKONCE_PARENTS""#);
    let site = Site::new(&(job("load", NOW, parent) + &child));
    let _node = site.node("a", &[]);
    let parents: Value = serde_json::from_str(&site.output(&site.wait_ended("child"))).unwrap();
    assert_eq!(parents["load"]["result"], json!({ "rows": 7 }));
    let shown = site.json(&["runs", "show", parents["load"]["run"].as_str().unwrap()]);
    assert_eq!(
        (&shown["result"]["rows"], &shown["attempt"]),
        (&json!(7), &json!(1))
    );
}

#[test]
fn a_line_that_cannot_be_followed_fails_the_run_and_only_a_job_that_asks_has_the_descriptor() {
    let cases = [
        (
            "word",
            "echo 'resutl 1' >&3",
            "line 1 on descriptor 3: write `checkpoint",
        ),
        (
            "text",
            "(echo; echo 'result done') >&3",
            "line 2 on descriptor 3: the result is not JSON",
        ),
        ("long", "head -c 1000000 /dev/zero >&3", "too long"),
        (
            "large",
            "printf 'checkpoint \"%9000s\"' >&3",
            "the limit is 8192",
        ),
        ("wait", "echo 'postpone soon' >&3", "soon"),
        ("failed", "echo 'postpone 1s' >&3; exit 3", "3"),
    ];
    let jobs = String::from_iter(cases.map(|(name, command, _)| job(name, NOW, command)));
    let site = Site::new(&format!("{jobs}[jobs.plain]\n{NOW}\ncommand = 'echo >&3'"));
    let _node = site.node("a", &[]);
    for (name, _, cause) in cases {
        let run = site.wait_run(name, "failed");
        assert!(
            run.reason.as_ref().unwrap().contains(cause),
            "{name}: {:?}",
            run.reason
        );
    }
    assert_eq!(site.wait_ended("plain").state, "failed");
}
