//! The routes. Each is added together with its description, so the OpenAPI document cannot miss one.

mod access;
mod backup;
mod bulk;
mod cluster;
mod control;
mod edit;
pub(crate) mod health;
mod idempotency;
mod input;
mod job_keys;
mod jobs;
mod leases;
mod maintenance;
mod output;
pub(crate) mod overview;
mod own;
mod removal;
pub(crate) mod renames;
mod reset;
mod runs;
mod session;
pub(crate) mod tasks;
mod troubles;
mod view;
mod workers;

pub(crate) use job_keys::kind_of;

use std::sync::LazyLock;

use axum::extract::DefaultBodyLimit;
use axum::middleware::from_fn_with_state;
use axum::{Json, Router};
use serde_json::value::{RawValue, to_raw_value};
use utoipa::OpenApi;
use utoipa::openapi::security::{HttpAuthScheme, HttpBuilder, SecurityScheme};
use utoipa::openapi::{self, Content, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::app::App;
use crate::error::Refusal;
use crate::guard;

type Routes = OpenApiRouter<App>;

/// They are open, or guard themselves.
fn unguarded() -> Routes {
    Routes::new()
        .routes(routes!(health::healthz))
        .routes(routes!(health::readyz))
        .routes(routes!(health::metrics))
        .routes(routes!(get_openapi))
}

fn signing_in() -> Routes {
    Routes::new()
        .routes(routes!(session::sign_in))
        .routes(routes!(session::set_up))
}

fn signed_in() -> Routes {
    Routes::new()
        .routes(routes!(session::get_session))
        .routes(routes!(overview::get_overview))
        .routes(routes!(overview::get_timeline))
        .routes(routes!(jobs::list_jobs, edit::add_job))
        .routes(routes!(
            jobs::get_job,
            edit::patch_job,
            edit::put_job,
            removal::remove_job
        ))
        .routes(routes!(reset::reset_job))
        .routes(routes!(removal::list_dependents))
        .routes(routes!(removal::list_prunable))
        .routes(routes!(removal::prune_jobs))
        .routes(routes!(edit::preview))
        .routes(routes!(job_keys::list_job_keys))
        .routes(routes!(control::pause_job))
        .routes(routes!(control::resume_job))
        .routes(routes!(control::run_job))
        .routes(routes!(control::count_backfill, control::backfill_job))
        .routes(routes!(control::emit))
        .routes(routes!(tasks::list_tasks, tasks::add_task))
        .routes(routes!(tasks::list_handlers))
        .routes(routes!(tasks::retry_tasks))
        .routes(routes!(tasks::discard_tasks))
        .routes(routes!(runs::list_runs))
        .routes(routes!(runs::get_run))
        .routes(routes!(output::get_output))
        .routes(routes!(output::search_output))
        .routes(routes!(runs::cancel_run))
        .routes(routes!(runs::cancel_backfill))
        .routes(routes!(bulk::act_on_jobs))
        .routes(routes!(
            maintenance::get_maintenance,
            maintenance::start_maintenance,
            maintenance::end_maintenance
        ))
        .routes(routes!(maintenance::drain_node))
        .routes(routes!(maintenance::resume_node))
        .routes(routes!(maintenance::list_drains))
        .routes(routes!(troubles::silence_job))
        .routes(routes!(troubles::silence_handler))
        .routes(routes!(control::retry_run))
        .routes(routes!(troubles::dismiss_job))
        .routes(routes!(troubles::dismiss_run))
        .routes(routes!(troubles::dismiss_node))
        .routes(routes!(troubles::list_node_troubles))
        .routes(routes!(troubles::list_task_troubles))
        .routes(routes!(cluster::list_nodes))
        .routes(routes!(cluster::list_locks, cluster::release_named_lock))
        .routes(routes!(cluster::release_lock))
        .routes(routes!(cluster::list_releases))
        .routes(routes!(backup::get_backup))
        .routes(routes!(access::list_audit))
}

fn for_programs() -> Routes {
    Routes::new()
        .routes(routes!(leases::acquire))
        .routes(routes!(leases::acquire_named))
        .routes(routes!(leases::renew))
        .routes(routes!(leases::release))
        .routes(routes!(workers::open::open_session))
        .routes(routes!(workers::wait::wait_for_runs))
        .routes(routes!(workers::heartbeat::send_heartbeat))
}

/// Of no use behind a host's own sign-in.
fn accounts() -> Routes {
    Routes::new()
        .routes(routes!(session::sign_out))
        .routes(routes!(access::list_users, access::add_user))
        .routes(routes!(access::edit_user, access::remove_user))
        .routes(routes!(access::list_tokens, access::add_token))
        .routes(routes!(access::remove_token))
}

pub(crate) fn router(app: App) -> Router {
    let (mut open, mut closed) = (unguarded(), signed_in());
    if app.identify.is_none() {
        let guard = from_fn_with_state(app.clone(), guard::signing_in);
        open = open.merge(signing_in().route_layer(guard));
        closed = closed.merge(accounts());
    }
    // The guard has read the body, and has its own limit.
    let programs = for_programs().route_layer(DefaultBodyLimit::disable());
    open = open.merge(programs.route_layer(from_fn_with_state(app.clone(), guard::for_programs)));
    let guard = from_fn_with_state(app.clone(), guard::signed_in);
    let (router, _) = open.merge(closed.route_layer(guard)).split_for_parts();
    router.with_state(app)
}

#[derive(OpenApi)]
#[openapi(
    info(
        title = "tickonce",
        description = "Jobs, tasks, runs, nodes and locks. Any node answers for the whole cluster."
    ),
    servers((url = "../..")),
    security(("token" = [])),
    components(schemas(Refusal))
)]
struct Heading;

fn describe() -> openapi::OpenApi {
    let parts = [
        unguarded(),
        signing_in(),
        signed_in(),
        for_programs(),
        accounts(),
    ]
    .into_iter();
    let all = parts.fold(Routes::with_openapi(Heading::openapi()), Routes::merge);
    let mut document = all.into_openapi();
    let bearer = HttpBuilder::new().scheme(HttpAuthScheme::Bearer).build();
    let components = document.components.get_or_insert_default();
    components.add_security_scheme("token", SecurityScheme::Http(bearer));

    let refusal = Content::new(Some(Ref::from_schema_name("Refusal")));
    let refusal = ResponseBuilder::new()
        .description("Refused")
        .content("application/json", refusal);
    let refusal = refusal.build();
    for path in document.paths.paths.values_mut() {
        let methods = [
            &mut path.get,
            &mut path.post,
            &mut path.put,
            &mut path.patch,
            &mut path.delete,
        ];
        for operation in methods.into_iter().flatten() {
            (operation.responses.responses).insert("default".into(), refusal.clone().into());
        }
    }
    document
}

/// This document
#[utoipa::path(get, path = "/api/v1/openapi.json", tag = "node", security(()),
    responses((status = 200, description = "OpenAPI", body = Object)))]
async fn get_openapi() -> Json<&'static RawValue> {
    // As text, since anyone may ask.
    static DOCUMENT: LazyLock<Box<RawValue>> =
        LazyLock::new(|| to_raw_value(&describe()).expect("its maps have text keys"));
    Json(&DOCUMENT)
}
