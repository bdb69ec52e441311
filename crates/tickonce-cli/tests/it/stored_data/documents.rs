//! What a fixture has in documents: users, tokens, the audit log, an alert's state and an executor.

use std::time::Duration;

use serde_json::{Value, json};
use tickonce::{Documents, Store};
use tickonce_testkit::wait_until;

use super::assert_holds;
use crate::alerts::Hook;
use crate::dashboard::{Server, with_input};
use crate::site::Site;
use crate::xxl_job::mock::post;

pub(super) const EXECUTORS_TOKEN: &str = "a token for executors";
const PASSWORD: &str = "correct horse battery";
const EXPIRING: [&str; 4] = ["alerts", "incidents", "audit", "xxl-job.executors"];

/// Of an executor that no job calls.
fn tell(node: &Server, route: &str) {
    let entry = json!({
        "registryGroup": "EXECUTOR",
        "registryKey": "shop",
        "registryValue": "http://executor.invalid/",
    });
    let url = format!("http://{}", node.address);
    assert_eq!(post(&url, route, EXECUTORS_TOKEN, &entry)["code"], 200);
}

fn audit(node: &Server, token: &str) -> Value {
    let lists = ["/api/v1/audit", "/api/v1/audit?job=edited"].map(|path| node.get(token, path));
    assert!(lists.iter().all(|(status, _)| *status == 200), "{lists:?}");
    json!(lists.map(|(_, mut list)| list["items"].take()))
}

/// Gives what [`assert_in_use`] needs.
pub(super) fn fill(site: &Site, node: &Server) -> Value {
    let add = ["users", "add", "ada", "--role", "admin"];
    assert_eq!(with_input(site, &add, PASSWORD), 0);
    let token = site.stdout(&["tokens", "add", "script", "--role", "admin"]);
    let (token, edit) = (token.trim(), json!({ "timeout": "2m" }));
    assert_eq!(node.call(token, "PATCH /api/v1/jobs/edited", edit).0, 200);
    tell(node, "/api/registry");
    wait_until("the alert to be sent", || {
        (site.json(&["alerts", "list"])[0]["open"][0]["job"] == "alerted").then_some(())
    });
    json!({ "token": token, "audit": audit(node, token) })
}

/// Stores each again with its value and a far expiry, or the fixture would be empty in 90 days.
pub(super) fn preserve(url: &str) {
    let keep = Some(Duration::from_secs(18_000 * 86_400));
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let store = Store::connect(url).await.unwrap();
        for name in EXPIRING {
            let documents = Documents::new(store.clone(), format!("tickonce.{name}"));
            let all = documents.list::<Value>("", None, 1000).await.unwrap();
            assert!(!all.is_empty(), "{name}");
            for one in all {
                documents.put(one.key(), one.value(), keep).await.unwrap();
            }
        }
    });
}

pub(super) fn assert_in_use(site: &Site, node: &Server, hook: &Hook, filled: &Value) {
    let token = filled["token"].as_str().unwrap();
    assert_holds(&audit(node, token), &filled["audit"], "audit");
    assert_eq!(node.sign_in("ada", PASSWORD), 200);
    tell(node, "/api/registryRemove");
    node.node.wait_log("has left app shop", 1);

    // The failure is known to have been told, so its end is the first notice.
    site.write("mended", "");
    site.stdout(&["jobs", "run", "alerted"]);
    let subject = "[tickonce] All clear: alerted has recovered";
    assert_eq!(hook.wait(1)[0]["subject"], subject);
}
