//! The whole cluster at a glance.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use tickonce::limits::PAGE;
use tickonce::{Client, Condition, JobFilter, JobStatus, RunFilter, Trouble, TroubleKind};
use utoipa::{IntoParams, ToSchema};

use super::input::{Query, bad_parameter, time_parameter};
use super::view::{self, JobSummary, NodeTrouble, Run, TaskTrouble};
use crate::app::App;
use crate::error::Result;
use crate::guard::Viewer;
use crate::time::Time;

const ATTENTION: usize = 50;
/// How many pages of troubled jobs are read to find the worst. They come by name, and
/// after an outage most have recovered.
const TROUBLED_PAGES: usize = 10;
const NEXT: usize = 10;
/// How many pages of all jobs are read when the soonest do not say what is next.
const ALL_PAGES: usize = 10;
const TIMELINE_JOBS: usize = 1000;
const TIMELINE_RUNS: usize = 1000;
const TIMELINE_COMING: usize = 2000;
/// How far a timeline reaches each way by default.
const REACH: SignedDuration = SignedDuration::from_hours(1);
/// Far enough for a yearly job.
const HORIZON: SignedDuration = SignedDuration::from_hours(400 * 24);

/// Of jobs, but for `nodes`.
#[derive(Serialize, ToSchema)]
struct Counts {
    jobs: usize,
    running: usize,
    pending: usize,
    paused: usize,
    unattended: usize,
    nodes: usize,
}

/// A firing to come.
#[derive(Serialize, ToSchema)]
struct Firing {
    job: String,
    due: Time,
    /// It should have started by now, and the job has that trouble.
    late: bool,
}

/// A lane and its queue.
#[derive(Serialize, ToSchema)]
struct Lane {
    name: String,
    limit: u32,
    /// `cluster` or `node`.
    scope: &'static str,
    running: Vec<Run>,
    pending: Vec<Run>,
}

/// The cluster, at most about a second ago.
#[derive(Serialize, ToSchema)]
pub(crate) struct Overview {
    /// By the store's clock.
    now: Time,
    counts: Counts,
    /// Up to 50 jobs with a trouble that has not ended, or that missed firings lately. Worst first.
    attention: Vec<JobSummary>,
    /// There may be more of them.
    attention_more: bool,
    /// What is wrong with handlers' tasks, worst first.
    task_troubles: Vec<TaskTrouble>,
    /// What is wrong with nodes, worst first.
    node_troubles: Vec<NodeTrouble>,
    /// The ten jobs that are due next.
    next: Vec<Firing>,
    lanes: Vec<Lane>,
}

/// What needs attention, what runs next, and the lanes
#[utoipa::path(get, path = "/api/v1/overview", tag = "cluster",
    responses((status = 200, description = "The cluster", body = Overview)))]
pub(super) async fn get_overview(_: Viewer, State(app): State<App>) -> Result<Json<Arc<Overview>>> {
    app.overview.get(survey(&app.client)).await.map(Json)
}

async fn survey(client: &Client) -> Result<Arc<Overview>> {
    let (now, census) = (client.now().await?, client.census().await?);
    let (attention, attention_more) = attention(client).await?;
    // These are among the soonest whenever they are due, and whether or not they will run.
    let wanted = NEXT + census.running() + census.pending() + census.unattended();
    let soonest = client.soonest(shifted(now, HORIZON), wanted).await?;
    let mut next = earliest(&soonest, |job| job.next().into_iter(), NEXT);
    if next.len() < NEXT && census.jobs() > PAGE {
        next.extend(next_by_name(client, shifted(now, HORIZON)).await?);
        next.sort_by(|a, b| (a.due.0, &a.job).cmp(&(b.due.0, &b.job)));
        let mut listed = HashSet::new();
        next.retain(|one| listed.insert(one.job.clone()));
        next.truncate(NEXT);
    }
    let (nodes, lanes) = (client.nodes().await?, client.lanes().await?);
    let mut node_troubles = client.node_troubles().await?;
    node_troubles.retain(|trouble| trouble.ended().is_none());
    let lanes = lanes.into_iter().map(|lane| Lane {
        name: lane.name().into(),
        limit: lane.limit(),
        scope: if lane.is_cluster() { "cluster" } else { "node" },
        running: view::runs(lane.running()),
        pending: view::runs(lane.pending()),
    });
    Ok(Arc::new(Overview {
        now: Time(now),
        counts: Counts {
            jobs: census.jobs(),
            running: census.running(),
            pending: census.pending(),
            paused: census.paused(),
            unattended: census.unattended(),
            nodes: nodes.len(),
        },
        attention,
        attention_more,
        task_troubles: client
            .task_troubles()
            .await?
            .iter()
            .map(TaskTrouble::from)
            .collect(),
        node_troubles: node_troubles.iter().map(NodeTrouble::from).collect(),
        next,
        lanes: lanes.collect(),
    }))
}

/// The earliest of each page. A page of unattended jobs can crowd them out of the soonest.
async fn next_by_name(client: &Client, until: Timestamp) -> Result<Vec<Firing>> {
    let (mut next, mut coming) = (Some(JobFilter::new().limit(PAGE)), Vec::new());
    for _ in 0..ALL_PAGES {
        let Some(filter) = next.take() else { break };
        let page = client.jobs(&filter).await?;
        next = filter.next_page(&page);
        let due = |job: &JobStatus| job.next().filter(|due| *due <= until).into_iter();
        coming.extend(earliest(&page, due, NEXT));
    }
    Ok(coming)
}

/// A miss is over as soon as it is known, and would otherwise never be seen.
pub(super) fn needs_attention(trouble: &Trouble) -> bool {
    trouble.ended().is_none() || trouble.kind() == TroubleKind::Missed
}

async fn attention(client: &Client) -> Result<(Vec<JobSummary>, bool)> {
    let rank = |one: Trouble| (one.kind(), Reverse(one.since()));
    let worst = |job: &JobStatus| {
        job.troubles()
            .into_iter()
            .filter(needs_attention)
            .map(rank)
            .min()
    };
    let troubled = JobFilter::new().only(Condition::Troubled);
    let (mut next, mut ranked) = (Some(troubled.limit(PAGE)), Vec::new());
    for _ in 0..TROUBLED_PAGES {
        let Some(filter) = next.take() else { break };
        let page = client.jobs(&filter).await?;
        next = filter.next_page(&page);
        ranked.extend(page.into_iter().filter_map(|job| Some((worst(&job)?, job))));
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.truncate(ATTENTION + 1);
    }
    let more = ranked.len() > ATTENTION || next.is_some();
    let shown = ranked.iter().take(ATTENTION);
    Ok((shown.map(|(_, job)| job.into()).collect(), more))
}

fn shifted(time: Timestamp, by: SignedDuration) -> Timestamp {
    time.checked_add(by).unwrap_or(time)
}

/// The first `limit` of the due times of all the jobs that some node will run.
fn earliest<'a, I: Iterator<Item = Timestamp>>(
    jobs: &'a [JobStatus],
    dues: impl Fn(&'a JobStatus) -> I,
    limit: usize,
) -> Vec<Firing> {
    let is_late = |trouble: &Trouble| trouble.kind() == TroubleKind::Late;
    let attended = jobs.iter().filter(|job| !job.is_unattended());
    let mut jobs = Vec::from_iter(attended.map(|job| (job, dues(job))));
    let firsts =
        (jobs.iter_mut().enumerate()).filter_map(|(at, job)| Some(Reverse((job.1.next()?, at))));
    let (mut heads, mut coming) = (BinaryHeap::from_iter(firsts), Vec::new());
    while coming.len() < limit
        && let Some(Reverse((due, at))) = heads.pop()
    {
        let (job, dues) = &mut jobs[at];
        heads.extend(dues.next().map(|due| Reverse((due, at))));
        coming.push(Firing {
            job: job.job().name().into(),
            late: job.next() == Some(due) && job.troubles().iter().any(is_late),
            due: Time(due),
        });
    }
    coming
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Span {
    /// Default: an hour ago.
    #[param(format = DateTime)]
    from: Option<String>,
    /// Default: in an hour.
    #[param(format = DateTime)]
    to: Option<String>,
}

/// Past and coming runs.
#[derive(Serialize, ToSchema)]
pub(super) struct Timeline {
    from: Time,
    to: Time,
    /// Of the newest 1,000 that were recorded by `to`, and of the running, those that reach into the span.
    runs: Vec<Run>,
    /// Up to 2,000, earliest first. They are counted from now, so a span far ahead may get none.
    upcoming: Vec<Firing>,
    /// Later than `from` if there were more runs than fit.
    runs_from: Time,
    /// Earlier than `to` if there were more firings than fit.
    upcoming_until: Time,
}

/// The runs and the coming firings in a span of time
#[utoipa::path(get, path = "/api/v1/timeline", tag = "cluster", params(Span),
    responses((status = 200, description = "The span", body = Timeline)))]
pub(super) async fn get_timeline(
    _: Viewer,
    State(app): State<App>,
    Query(span): Query<Span>,
) -> Result<Json<Timeline>> {
    let now = app.client.now().await?;
    let end = |name, text, default| {
        time_parameter(name, text).map(|time| time.unwrap_or(shifted(now, default)))
    };
    let (from, to) = (
        end("from", &span.from, -REACH)?,
        end("to", &span.to, REACH)?,
    );
    if to < from {
        return Err(bad_parameter("to", "`to` comes before `from`"));
    }

    let filter = RunFilter::new().until(to).limit(TIMELINE_RUNS);
    let mut runs = app.client.runs(&filter).await?;
    let oldest = runs.get(TIMELINE_RUNS - 1);
    let cut = oldest.map(|run| run.started().or(run.finished()).unwrap_or(now));
    runs.retain(|run| run.finished().is_none_or(|finished| finished >= from));

    let jobs = match to > now {
        true => app.client.soonest(to, TIMELINE_JOBS).await?,
        false => Vec::new(),
    };
    // A run that hangs is older than the newest runs, and is what one looks for.
    let listed: HashSet<_> = runs.iter().map(tickonce::Run::id).collect();
    let running = jobs
        .iter()
        .flat_map(JobStatus::live)
        .filter(|run| run.started().is_some());
    runs.extend(
        running
            .filter(|run| !listed.contains(&run.id()))
            .take(TIMELINE_RUNS),
    );

    let mut coming = earliest(
        &jobs,
        |job| job.upcoming().take_while(|due| *due <= to),
        TIMELINE_COMING,
    );
    let cuts = [
        coming.get(TIMELINE_COMING - 1).map(|last| last.due.0),
        jobs.get(TIMELINE_JOBS - 1)
            .map(|last| last.next().unwrap_or(now)),
    ];
    let until = cuts.into_iter().flatten().fold(to, Timestamp::min);
    coming.retain(|one| (from..=until).contains(&one.due.0));
    if let Some(maintenance) = app.client.maintenance().await? {
        coming.retain(|one| maintenance.until().is_some_and(|end| end <= one.due.0));
    }
    Ok(Json(Timeline {
        from: Time(from),
        to: Time(to),
        runs: view::runs(&runs),
        upcoming: coming,
        runs_from: Time(cut.map_or(from, |cut| cut.clamp(from, to))),
        upcoming_until: Time(until.max(from)),
    }))
}
