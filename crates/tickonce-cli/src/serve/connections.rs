//! Accepting HTTP connections, but not more, slower or larger ones than the node can afford.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::Router;
use futures_util::TryFutureExt;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, getrlimit};
use tickonce_web::Identity;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

/// A worker has two or three.
const MOST_CONNECTIONS: u64 = 4096;
/// For a request's head to arrive, and so also how long an idle connection is kept.
const HEAD_TIME: Duration = Duration::from_secs(10);
const HEAD_BYTES: usize = 32 * 1024;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// In a connection's standing, above the count of events at its last request.
const SIGNED_IN: u64 = 1 << 63;
static EVENTS: AtomicU64 = AtomicU64::new(0);

struct Connection {
    task: JoinHandle<()>,
    standing: Arc<AtomicU64>,
}

/// At the cap a new connection replaces the longest unused, a stranger's if
/// there is one. Refusing it would let idle connections lock out users and probes.
pub(super) async fn serve(socket: TcpListener, routes: Router) {
    // The rest are for commands and the store.
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let most = MOST_CONNECTIONS.min(files / 4).max(1) as usize;
    let mut open = Vec::<Connection>::new();
    loop {
        let stream = match socket.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                tracing::debug!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        open.retain(|connection| !connection.task.is_finished());
        let standing = |at: &usize| open[*at].standing.load(Ordering::Relaxed);
        if open.len() >= most
            && let Some(least) = (0..open.len()).min_by_key(standing)
        {
            let task = open.swap_remove(least).task;
            task.abort();
            // Its file is closed only once it has been dropped.
            let _ = task.await;
        }
        let standing = Arc::new(AtomicU64::new(EVENTS.fetch_add(1, Ordering::Relaxed)));
        let task = tokio::spawn(answer(stream, routes.clone(), standing.clone()));
        open.push(Connection { task, standing });
    }
}

async fn answer(stream: TcpStream, routes: Router, standing: Arc<AtomicU64>) {
    let _ = stream.set_nodelay(true);
    let routes = TowerToHyperService::new(routes);
    let peer = stream.peer_addr().ok();
    let service = service_fn(move |mut request: hyper::Request<_>| {
        if let Some(peer) = peer {
            request.extensions_mut().insert(peer);
        }
        let signed_in = standing.load(Ordering::Relaxed) & SIGNED_IN;
        let now = EVENTS.fetch_add(1, Ordering::Relaxed);
        standing.store(signed_in | now, Ordering::Relaxed);
        let standing = standing.clone();
        routes.call(request).inspect_ok(move |response| {
            if response.extensions().get::<Identity>().is_some() {
                standing.fetch_or(SIGNED_IN, Ordering::Relaxed);
            }
        })
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIME)
        .max_buf_size(HEAD_BYTES);
    // Whatever went wrong, the caller has been told or has gone.
    let _ = http.serve_connection(TokioIo::new(stream), service).await;
}
