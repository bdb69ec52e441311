//! Benchmarks, through the public API, on servers that they start themselves.
//!
//! The argument picks the rows whose name contains it.

mod firings;

#[tokio::main]
async fn main() -> tickonce::Result<()> {
    let filter = std::env::args().nth(1).unwrap_or_default();
    firings::run(&filter).await
}
