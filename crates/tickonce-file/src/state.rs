//! The one word for where a job stands, which the command line and the API both give.

use tickonce::{JobStatus, TroubleKind};

pub fn state(status: &JobStatus) -> &'static str {
    let has = |kind| {
        status
            .troubles()
            .iter()
            .any(|trouble| trouble.kind() == kind)
    };
    // A hung or late job must not read as merely running or scheduled.
    if has(TroubleKind::Hung) {
        "hung"
    } else if status.stands_by_for().is_none() && has(TroubleKind::Late) {
        "late"
    } else if status.running() > 0 {
        "running"
    } else if status.stands_by_for().is_some() {
        "standby"
    } else if status.is_retired() {
        "retired"
    } else if status.is_paused() {
        "paused"
    } else if status.is_unattended() {
        "unattended"
    } else if status.is_in_maintenance() && (status.pending() > 0 || !status.is_finished()) {
        "maintenance"
    } else if status.pending() > 0 {
        "pending"
    } else if status.next().is_some() {
        "scheduled"
    } else if !status.is_finished() {
        "on_demand"
    } else {
        "finished"
    }
}
