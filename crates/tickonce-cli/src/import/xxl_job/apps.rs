//! xxl_job_group, as the file's `[xxl_job]`.

use std::collections::{HashMap, HashSet};

use serde_json::json;
use tickonce_file::work::xxl_job::{EXECUTORS_OF_APP, check_address, check_app};

use super::{Import, Row, list, table, word};

const TOKEN: &str = "XXL_JOB_TOKEN";

/// By a group's id: its app, or why its jobs cannot run.
pub(super) type Apps = HashMap<i64, Result<String, String>>;

pub(super) fn write(import: &mut Import, groups: &[Row], last_log_id: i64) -> Apps {
    // Since 3.5 each group has a token, and executors another path.
    let is_new = groups.iter().any(|group| group.text("name").is_some());
    let common = groups.iter().find_map(|group| word(group, "access_token"));
    let settings = table(json!({
        "token": format!("${{{TOKEN}}}"),
        "run_path": is_new.then_some("/trigger"),
        "last_log_id": (last_log_id > 0).then_some(last_log_id),
    }));
    let advice = format!("Set {TOKEN} to the executors' xxl.job.accessToken.");
    import.table("xxl_job", "", &settings, &[advice]);

    let is_manual = |group: &Row| group.number("address_type") == Some(1);
    let app_name = |group| word(group, "app_name").unwrap_or_default();
    // An app that registers cannot be renamed, so those have the first claim to a name.
    let registering = groups.iter().filter(|group| !is_manual(group));
    let mut taken: HashSet<String> = registering.map(|group| app_name(group).into()).collect();
    let (mut apps, mut written) = (Apps::new(), HashSet::new());
    for group in groups {
        let id = group.number("id").unwrap_or_default();
        let place = format!("xxl_job_group id {id}");
        let mut app = app_name(group).to_owned();
        let mut addresses = None;
        if is_manual(group) {
            while check_app(&app).is_err() || !taken.insert(app.clone()) {
                app = match app.starts_with("group-") && check_app(&app).is_ok() {
                    true => format!("{app}-{id}"),
                    false => format!("group-{id}"),
                };
            }
            if app != app_name(group) {
                import.warn(&place, format_args!("its app_name is taken or not valid, so its addresses are listed as app {app:?}"));
            }
            addresses = Some(fixed_addresses(import, &place, group));
        }
        let fault = match &addresses {
            Some(addresses) if addresses.is_empty() => Err("it lists no usable address".into()),
            _ => check_app(&app),
        };
        if let Err(fault) = fault {
            import.warn(&place, format_args!("left out: {fault}"));
            apps.insert(id, Err(format!("its group, {id}, is left out")));
            continue;
        }
        let token = word(group, "access_token");
        let own = token
            .filter(|_| token != common)
            .map(|_| format!("{TOKEN}_{id}"));
        if token.is_some() {
            let variable = own.as_deref().unwrap_or(TOKEN);
            import.warn(
                &place,
                format_args!("its access_token is kept out of the file; set {variable} to it"),
            );
        }
        let token = own.map(|variable| format!("${{{variable}}}"));
        let keys = table(json!({ "addresses": addresses, "token": token }));
        if !keys.is_empty() && written.insert(app.clone()) {
            let title = word(group, "title")
                .or(word(group, "name"))
                .unwrap_or_default();
            import.table("xxl_job.apps", &app, &keys, &[format!("{place}: {title}")]);
        }
        apps.insert(id, Ok(app));
    }
    apps
}

fn fixed_addresses<'a>(import: &mut Import, place: &str, group: &'a Row) -> Vec<&'a str> {
    let mut addresses = Vec::new();
    for (number, address) in (1..).zip(list(group, "address_list")) {
        match check_address(address) {
            Ok(()) if addresses.len() < EXECUTORS_OF_APP => addresses.push(address),
            Ok(()) => import.warn(
                place,
                format_args!(
                    "address {number} is left out: an app may have at most {EXECUTORS_OF_APP}"
                ),
            ),
            Err(fault) => import.warn(place, format_args!("address {number} is left out: {fault}")),
        }
    }
    addresses
}
