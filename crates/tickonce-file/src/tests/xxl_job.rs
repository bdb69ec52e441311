use super::*;
use crate::work::xxl_job::Spec;

const SETTINGS: &str = "[xxl_job]\ntoken = '${TOKEN}'\n";

fn with_task(task: &str) -> String {
    format!("{SETTINGS}[jobs.a]\nevery = '1h'\nxxl_job = {{ {task} }}\n")
}

#[test]
fn xxl_jobs_own_spellings_are_read_and_the_keys_give_the_job_back() {
    let task = "app = ' shop', ID = '7', glue = 'GLUE_PYTHON2', source = 'x', route = 'SHARDING_BROADCAST', params = 1";
    let job = load(with_task(task)).unwrap().jobs.remove(0);
    let task = json!({ "app": "shop", "id": 7, "glue": "python2", "source": "x", "route": "sharding-broadcast", "params": "1" });
    let written = keys(&job);
    assert_eq!(json!(written), json!({ "every": "1h", "xxl_job": task }));
    let (read, _) = from_keys("a", &written, Needs::Work, Timestamp::UNIX_EPOCH).unwrap();
    assert_eq!(read, job);
}

#[test]
fn a_job_without_an_id_always_gets_the_same_one_of_31_bits() {
    let job = load(with_task("app = 'shop', handler = 'h'"))
        .unwrap()
        .jobs
        .remove(0);
    let spec: Spec = serde_json::from_value(job.payload_json().clone()).unwrap();
    // FNV-1a of "a" is 0xaf63dc4c8601ec8c.
    assert_eq!(spec.xxl_job.job_id("a"), 0x4601_ec8c);
}

#[test]
fn each_mistake_names_its_fix_and_none_repeats_a_token() {
    let good = with_task("app = 'shop', handler = 'h', id = 1");
    for (text, fix) in [
        (good.replace(SETTINGS, ""), "add an [xxl_job] table"),
        (good.replace("${TOKEN}", "s3cret"), "put it in a variable"),
        (
            good.replace("${TOKEN}", "s3cret${TOKEN}"),
            "put it in a variable",
        ),
        (
            good.replace("token = '${TOKEN}'", ""),
            "needs the executors' access token",
        ),
        (
            good.replace("id = 1", "id = 2147483648"),
            "from 1 to 2147483647",
        ),
        (
            good.replace("id = 1", "addresses = []"),
            "unknown key `addresses`",
        ),
        (
            good.replace("id = 1", "glue = 'shell', source = ''"),
            "keep one",
        ),
        (
            good.replace("handler = 'h'", "glue = 'shell'"),
            "needs `source`",
        ),
        (good.replace("app = 'shop',", ""), "needs `app`"),
        (good.clone() + "shards = 2", "sharding-broadcast"),
        (good.clone() + "payload = 2", "`params`"),
        (
            good.clone() + &good.replace(SETTINGS, "").replace("jobs.a", "jobs.b"),
            "another `id`",
        ),
        (
            good.clone() + "[xxl_job.apps.shop]\naddresses = 'http://u:s3cret@host/'",
            "user or password",
        ),
        (
            good.clone() + "[xxl_job.apps.shop]\naddresses = []",
            "it is empty",
        ),
    ] {
        let Err(Mistakes(mistakes)) = load(&text) else {
            panic!("accepted: {text}");
        };
        let fits = |mistake: &String| mistake.contains(fix) && !mistake.contains("s3cret");
        assert!(
            mistakes.len() == 1 && fits(&mistakes[0]),
            "{text}\n{mistakes:?}"
        );
    }
}
