//! How a worker is started. It is `python_worker.py`, on the Python client.

use std::process::Command;

use serde_json::json;

use crate::node::{BEAT, Orders, TASK};
use crate::workload::{Place, REMOTE};

const CLIENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../clients/python/src");

pub(crate) fn command(orders: &Orders) -> Command {
    let workload = orders.workload;
    let jobs = workload
        .jobs()
        .into_iter()
        .filter(|declared| declared.place == Place::Workers);
    let jobs = jobs.map(|declared| {
        let period = declared.period.expect("a worker's jobs have a fixed rate");
        json!([
            declared.job.name(),
            period.as_secs_f64(),
            declared.lasts.as_secs_f64()
        ])
    });
    let urls = orders
        .ports
        .values()
        .map(|port| format!("http://127.0.0.1:{port}"));
    let orders = json!({
        "name": orders.name,
        "urls": Vec::from_iter(urls),
        "token": orders.token,
        "clock": orders.clock,
        "lease": workload.lease.as_secs_f64(),
        "beat": workload.leases(BEAT).as_secs_f64(),
        "jobs": Vec::from_iter(jobs),
        "handler": REMOTE,
        "task": workload.leases(TASK).as_secs_f64(),
    });
    let mut command = Command::new("python3");
    command
        .args([
            "-B",
            "-c",
            include_str!("python_worker.py"),
            &orders.to_string(),
        ])
        .env("PYTHONPATH", CLIENT);
    command
}
