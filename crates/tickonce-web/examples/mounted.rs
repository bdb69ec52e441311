//! A web service that shows its jobs at `/jobs/`, behind its own sign-in.
//!
//! ```sh
//! cargo run -p tickonce-web --example mounted
//! ```

use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::{COOKIE, SET_COOKIE};
use axum::middleware::map_request_with_state;
use axum::response::Redirect;
use axum::routing::get;
use tickonce::{Job, Schedule, Scheduler, Store};
use tickonce_web::{Dashboard, Identity, Role};

/// What the service's own sign-in knows.
#[derive(Clone)]
struct Employee {
    name: &'static str,
    is_on_call: bool,
}

/// A real one would look the session up in a database, or ask an identity provider.
async fn find_employee(State(session): State<String>, mut request: Request) -> Request {
    let cookies = request
        .headers()
        .get(COOKIE)
        .and_then(|all| all.to_str().ok());
    if cookies.is_some_and(|all| all.split("; ").any(|one| one == session)) {
        let (name, is_on_call) = ("on-call", true);
        request
            .extensions_mut()
            .insert(Employee { name, is_on_call });
    }
    request
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let store = Store::memory();
    let job = Job::new("greet", Schedule::every(Duration::from_secs(5)));
    let scheduler = Scheduler::builder(store.clone()).job(job, async |cx| {
        cx.write("hello\n");
        Ok(())
    });
    let scheduler = scheduler.start().await?;

    let dashboard = Dashboard::new(store).identify(|request| {
        let employee: &Employee = request.extensions.get()?;
        let role = if employee.is_on_call {
            Role::Operator
        } else {
            Role::Viewer
        };
        Some(Identity::new(employee.name, role))
    });

    let secret = getrandom::u64().expect("the system has randomness");
    let (door, session) = (format!("/enter/{secret:x}"), format!("shop={secret:x}"));
    let cookie = format!("{session}; Path=/; HttpOnly");
    let enter = async || ([(SET_COOKIE, cookie)], Redirect::to("/jobs/"));
    let app = Router::new()
        .route(&door, get(enter))
        .nest_service("/jobs", dashboard.build())
        .layer(map_request_with_state(session, find_employee));

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("Sign in at http://{}{door}", listener.local_addr()?);
    tokio::select! {
        served = axum::serve(listener, app).into_future() => served?,
        () = tickonce::stop_signal() => {}
    }
    Ok(scheduler.shutdown().await?)
}
