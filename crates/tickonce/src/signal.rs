/// Resolves when the process is asked to stop: on TERM, which Docker, systemd and
/// Kubernetes send, or on INT, which is Ctrl-C. Off Unix it waits for Ctrl-C alone.
///
/// On Unix it listens from this call on, and elsewhere from the first poll. From then on
/// those signals no longer end the process by themselves, even if the future is dropped.
///
/// ```no_run
/// # async fn serve(scheduler: tickonce::Scheduler, app: axum::Router) -> Result<(), Box<dyn std::error::Error>> {
/// let listener = tokio::net::TcpListener::bind("127.0.0.1:8080").await?;
/// axum::serve(listener, app).with_graceful_shutdown(tickonce::stop_signal()).await?;
/// scheduler.shutdown().await?;
/// # Ok(()) }
/// ```
///
/// # Panics
///
/// Outside a tokio runtime that has I/O enabled, or if the system refuses the handler.
pub fn stop_signal() -> impl Future<Output = ()> + Send + 'static {
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};

        let listen = |kind| signal(kind).expect("the system refuses a signal handler");
        let [mut term, mut int] = [SignalKind::terminate(), SignalKind::interrupt()].map(listen);
        async move {
            tokio::select! { _ = term.recv() => {}, _ = int.recv() => {} }
        }
    }
    #[cfg(not(unix))]
    async {
        let pressed = tokio::signal::ctrl_c().await;
        pressed.expect("the system refuses a handler for Ctrl-C");
    }
}
