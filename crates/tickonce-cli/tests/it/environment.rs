//! Which of the node's variables a command gets.

use std::fs;

use serde_json::json;
use tickonce::{Job, Schedule};

use crate::model::with_client;
use crate::site::Site;

/// A job that prints three of the node's variables, and one that the node lacks.
fn job(name: &str, keys: &str) -> String {
    let command = "echo $PATH [$WANTED] [$OTHER] [${ABSENT-unset}]";
    format!("[jobs.{name}]\nonce_after = '0s'\ncommand = '{command}'\n{keys}\n")
}

#[test]
fn a_user_gets_a_clean_environment_and_what_pass_env_names_which_is_never_stored() {
    // Only root can run a command as another user.
    let user = match rustix::process::geteuid().is_root() {
        true => "nobody".into(),
        false => uzers::get_effective_username().unwrap(),
    };
    let user = format!("user = {user:?}");
    let silent = "once_after = '0s'\ncommand = 'test -n \"$KEY\"'\npass_env = 'KEY'";
    let jobs = [
        job("bare", &user),
        job("user", &format!("{user}\npass_env = ['WANTED']")),
        job("lacking", "clean_env = true\npass_env = ['ABSENT']"),
        job("clean", "clean_env = true\npass_env = ['WANTED', 'PATH']"),
        job("whole", &format!("{user}\nclean_env = false")),
        format!("[jobs.silent]\n{user}\n{silent}"),
    ];
    let site = Site::new(&jobs.concat())
        .with("PATH", "/bin")
        .with("WANTED", "a")
        .with("OTHER", "b")
        .with("KEY", "s3cret");
    let mut node = site.node("a", &[]);
    for (job, output) in [
        ("bare", "/usr/bin:/bin:/usr/sbin:/sbin [] [] [unset]\n"),
        ("user", "/usr/bin:/bin:/usr/sbin:/sbin [a] [] [unset]\n"),
        ("clean", "/bin [a] [] [unset]\n"),
        ("whole", "/bin [a] [b] [unset]\n"),
    ] {
        assert_eq!(site.output(&site.wait_ended(job)), output, "{job}");
    }
    let reason = site.wait_ended("lacking").reason.unwrap_or_default();
    assert!(reason.contains("ABSENT is not set"), "{reason}");
    assert_eq!(site.wait_ended("silent").state, "succeeded");
    assert!(site.stdout(&["export"]).contains("pass_env = [\"KEY\"]"));
    node.stop();
    for file in fs::read_dir(site.path("")).unwrap() {
        let bytes = fs::read(file.unwrap().path()).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains("s3cret"));
    }
}

#[test]
fn a_job_from_the_store_cannot_pass_on_the_nodes_own_secrets() {
    let alert = "[alerts.chat]\nwebhook.url = '${HOOK}'\njobs = 'none'";
    let site = Site::new(alert)
        .on("sqlite:tickonce.db".into())
        .with("HOOK", "http://127.0.0.1:1/");
    let _node = site.node("a", &["--allow-commands"]);
    for secret in ["HOOK", "TICKONCE_STORE"] {
        let spec = json!({ "command": "touch ran", "clean_env": true, "pass_env": [secret] });
        let job = Job::new(secret, Schedule::on_demand()).handler("command");
        with_client(&site, async |client| {
            client.put(job.payload(&spec)).await?;
            client.trigger(secret).await
        });
        let reason = site.wait_ended(secret).reason.unwrap_or_default();
        assert!(reason.contains("the node's own secrets"), "{reason}");
    }
    assert!(!site.path("ran").exists());
}

#[test]
fn an_imported_job_that_inherits_the_nodes_variables_fails_without_its_secret() {
    let site = Site::new("");
    site.write(
        "tab",
        "MAILTO=''\nPGPASSWORD=s3cret\n@reboot echo got $PGPASSWORD\n",
    );
    let import = [
        "import",
        "crontab",
        "tab",
        "--inherit-env",
        "--timezone",
        "UTC",
    ];
    let jobs = site.stdout(&import);
    let outcome = |site: Site| {
        let _node = site.node("a", &[]);
        let run = site.wait_ended("echo-got");
        (site.output(&run), run.state)
    };
    let given = outcome(Site::new(&jobs).with("PGPASSWORD", "own"));
    assert_eq!(given, ("got own\n".into(), "succeeded".into()));
    let (output, state) = outcome(Site::new(&jobs));
    assert!(
        output.contains("PGPASSWORD: is not set on this node"),
        "{output}"
    );
    assert_eq!(state, "failed");
}
