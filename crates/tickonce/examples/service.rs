//! Three replicas of a web service on one SQLite file. Any of them takes a
//! customer's schedule or a delayed task, and each firing runs on one of them.
//!
//! Without arguments it sends itself some requests and exits. Given a file, it
//! serves until Ctrl-C or TERM, and the schedules outlive it.
//!
//! ```sh
//! cargo run -p tickonce --example service
//! cargo run -p tickonce --example service -- shop.db
//! curl -X PUT http://127.0.0.1:PORT/customers/ada/digest -d '0 9 * * MON'
//! curl -X PUT http://127.0.0.1:PORT/orders/42/reminder -d 30m
//! ```

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::put;
use tickonce::{
    Client, ErrorKind, Job, JobError, RunContext, RunFilter, Schedule, Scheduler, Store,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

type Failure = Box<dyn std::error::Error>;

/// What the routes and the jobs share. A real one would hold a database pool too.
#[derive(Clone)]
struct App {
    name: &'static str,
    jobs: Client,
}

#[tickonce::job(every = "2s", timeout = "1s")]
async fn count_jobs(app: App) -> tickonce::Result<()> {
    let jobs = app
        .jobs
        .jobs(&tickonce::JobFilter::new().limit(1000))
        .await?;
    println!("{}: jobs in the store: {}", app.name, jobs.len());
    Ok(())
}

async fn send_digest(cx: RunContext) -> Result<(), JobError> {
    let customer: String = cx.payload()?;
    println!("{}: the digest of {} for {customer}", cx.node(), cx.due());
    Ok(())
}

#[tickonce::task]
async fn remind(order: u64, cx: RunContext) {
    println!("{}: a reminder of order {order}", cx.node());
}

/// The job is named after the customer, so a new schedule replaces the old.
async fn put_digest(
    State(app): State<App>,
    Path(customer): Path<String>,
    cron: String,
) -> Result<(), Refusal> {
    let job = Job::new(format!("digest/{customer}"), Schedule::cron(&cron)?);
    app.jobs
        .put(job.handler("digest").payload(customer))
        .await?;
    Ok(())
}

/// The order is the task's key, so a request that is sent twice adds it once.
async fn put_reminder(
    State(app): State<App>,
    Path(order): Path<u64>,
    delay: String,
) -> Result<(), Refusal> {
    let task = remind::task(&order).key(order.to_string());
    app.jobs
        .add_task(task.delay(tickonce::parse_duration(&delay)?))
        .await?;
    Ok(())
}

struct Refusal(tickonce::Error);

impl From<tickonce::Error> for Refusal {
    fn from(error: tickonce::Error) -> Self {
        Self(error)
    }
}

impl axum::response::IntoResponse for Refusal {
    fn into_response(self) -> axum::response::Response {
        let status = match self.0.kind() {
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        (status, self.0.to_string()).into_response()
    }
}

/// In production this is `main`, and each replica is a process.
async fn replica(name: &'static str, url: &str) -> Result<(Scheduler, SocketAddr), Failure> {
    let store = Store::connect(url).await?;
    let app = App {
        name,
        jobs: Client::new(store.clone()),
    };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let scheduler = Scheduler::builder(store)
        .node(name)
        .register::<count_jobs>(app.clone())
        .handler("digest", send_digest)
        .register::<remind>(())
        .start()
        .await?;
    let routes = Router::new()
        .route("/customers/{customer}/digest", put(put_digest))
        .route("/orders/{order}/reminder", put(put_reminder))
        .with_state(app);
    println!("{name}: listening on http://{address}");
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok((scheduler, address))
}

#[tokio::main]
async fn main() -> Result<(), Failure> {
    let (file, scratch) = (std::env::args().nth(1), tempfile::tempdir()?);
    let url = match &file {
        Some(file) => format!("sqlite:{file}"),
        None => format!("sqlite:{}", scratch.path().join("shop.db").display()),
    };
    let (a, b, c) = (
        replica("a", &url).await?,
        replica("b", &url).await?,
        replica("c", &url).await?,
    );
    match file {
        Some(_) => tickonce::stop_signal().await,
        None => demonstrate(&url, [a.1, b.1, c.1]).await?,
    }
    tokio::try_join!(a.0.shutdown(), b.0.shutdown(), c.0.shutdown())?;
    Ok(())
}

async fn demonstrate(url: &str, [a, b, c]: [SocketAddr; 3]) -> Result<(), Failure> {
    request(a, "/customers/ada/digest", "*/2 * * * * *").await?;
    request(b, "/customers/bob/digest", "*/3 * * * * *").await?;
    request(c, "/customers/eve/digest", "0 25 * * *").await?;
    request(a, "/orders/42/reminder", "2s").await?;
    request(c, "/orders/42/reminder", "2s").await?;
    tokio::time::sleep(Duration::from_secs(6)).await;

    println!("\nThe history, newest first:");
    let client = Client::new(Store::connect(url).await?);
    for run in client.runs(&RunFilter::new()).await? {
        let node = run.node().unwrap_or("-");
        println!(
            "{:.3} {:<12} {} on {node}",
            run.due(),
            run.job(),
            run.state()
        );
    }
    Ok(())
}

/// Stands in for `curl -X PUT`.
async fn request(replica: SocketAddr, path: &str, body: &str) -> Result<(), Failure> {
    let mut stream = TcpStream::connect(replica).await?;
    let request = format!(
        "PUT {path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    stream.write_all(request.as_bytes()).await?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await?;
    let (head, text) = reply
        .split_once("\r\n\r\n")
        .ok_or("the reply was cut short")?;
    println!(
        "PUT {path} {body:?}: {} {text}",
        head.lines().next().unwrap_or_default()
    );
    Ok(())
}
