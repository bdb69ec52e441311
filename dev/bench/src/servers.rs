//! The servers, set up alike for every contender.

use tickonce_testkit::{Postgres, Redis};

use crate::Result;

/// With PostgreSQL's defaults, which sync each commit, and room for every node's pool.
pub fn postgres(settings: &[(&str, &str)]) -> Postgres {
    Postgres::start_with(&[&[("max_connections", "400")], settings].concat())
}

/// With `pg_stat_statements`.
pub fn postgres_counting_queries() -> Postgres {
    let server = postgres(&[("shared_preload_libraries", "pg_stat_statements")]);
    server.sql("CREATE EXTENSION pg_stat_statements");
    server
}

/// The `appendfsync` with which Redis keeps what it has acknowledged.
pub const DURABLE: &str = "always";

pub fn redis(appendfsync: &str) -> Redis {
    Redis::start_with(&[("appendonly", "yes"), ("appendfsync", appendfsync)])
}

/// The one row of a query.
pub fn numbers<const N: usize>(server: &Postgres, query: &str) -> Result<[f64; N]> {
    let row = server.sql(query);
    let cells = row.split('|').filter_map(|cell| cell.trim().parse().ok());
    (Vec::from_iter(cells).try_into())
        .map_err(|_| format!("{query} gave {row:?}, not {N} numbers").into())
}
