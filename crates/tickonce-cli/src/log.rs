//! The log, on standard error.

use std::io::{self, IsTerminal};

use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

use crate::stderr;

/// Such as a Redis that evicts, or a ShedLock table in another time zone.
pub(crate) const STORE_WARNINGS: &str = "off,tickonce::store=warn";

/// For a command that has started no log: a migration, and an entry that the audit log lacks.
pub(crate) const LEAST: &str = "off,tickonce::store::migration=warn,tickonce_web::audit=error";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    /// One object on each line
    Json,
}

pub(crate) fn start(default: &str) {
    start_in(Format::Text, default);
}

/// `default` is the filter unless `RUST_LOG` gives one. Only the first call counts.
pub(crate) fn start_in(format: Format, default: &str) {
    let filter = match std::env::var_os(EnvFilter::DEFAULT_ENV) {
        Some(set) if !set.is_empty() => EnvFilter::builder()
            .with_default_directive(LevelFilter::INFO.into())
            .from_env_lossy(),
        _ => EnvFilter::new(default),
    };
    // A gap in the log is reported whatever the filter leaves out.
    let gaps = format!("{}=warn", stderr::DROPPED_TARGET).parse();
    let filter = gaps.into_iter().fold(filter, EnvFilter::add_directive);
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(|| stderr::Lines)
        .with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
        .with_target(false)
        // It would print them past the backlog, and so could block.
        .log_internal_errors(false);
    let _ = match format {
        Format::Text => log.try_init(),
        Format::Json => (log
            .with_ansi(false)
            .json()
            .flatten_event(true)
            .with_span_list(false))
        .try_init(),
    };
}
