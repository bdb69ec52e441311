//! What the queries that nodes repeat read, whatever the table's statistics say.

use tickonce_testkit::Postgres;

use super::*;
use crate::store::sql::jobs::in_stretch;

/// Jobs that wake a second apart from the 100th on, and tasks, each kind in the order of its names.
fn add(server: &Postgres, first: usize, last: usize) {
    server.sql(&format!(
        "INSERT INTO tickonce_records (namespace, kind, name, version, head_route, flags, spec, state, bucket, wake, line_position)
         SELECT 'default', 1, n, 0, 0, 0, '', '', n % 2, CASE n % 2 WHEN 0 THEN (100 + n) * 1e6 END, CASE n % 2 WHEN 1 THEN 'b' || n END
         FROM generate_series({first}, {last}) n"
    ));
}

/// The most rows that any step of a plan goes through, for each query, with jobs due `until` then.
fn rows_read(server: &Postgres, until: i64, line: &str) -> [f64; 4] {
    fn most(step: &serde_json::Value) -> f64 {
        let number = |key: &str| step[key].as_f64().unwrap_or_default();
        let own =
            number("Actual Loops") * (number("Actual Rows") + number("Rows Removed by Filter"));
        (step["Plans"].as_array().into_iter().flatten())
            .map(most)
            .fold(own, f64::max)
    }
    let (scan, share) = (
        format!("SELECT name {}", in_stretch(&QUERIES, 2)),
        format!("'11', {until}, 10, 0, 10"),
    );
    [
        (QUERIES.poll, "int8, int8, int8", format!("1, {until}, 10")),
        (QUERIES.due, "text, int8, int8, int8, int8", share.clone()),
        (
            QUERIES.due_in_few_buckets.unwrap(), "text, int8, int8, int8, int8, int8[]",
            format!("{share}, '{{0, 1}}'"),
        ),
        (&scan, "text, text, int8", format!("'{line}', '{line}z', 10")),
    ]
    .map(|(query, types, values)| {
        let plan = server.sql(&format!(
            "PREPARE q (text, {types}) AS {query}; EXPLAIN (ANALYZE, FORMAT JSON) EXECUTE q ('default', {values})"
        ));
        most(&serde_json::from_str::<serde_json::Value>(&plan).unwrap()[0]["Plan"])
    })
}

#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn polls_and_scans_read_neither_what_is_not_due_nor_a_whole_backlog() {
    let off = ["fsync", "enable_seqscan", "jit", "autovacuum"].map(|setting| (setting, "off"));
    let server = Postgres::start_plain(&off);
    server.sql(TABLES.create);
    let assert_few = |until, line, case| {
        for plans in ["force_custom_plan", "force_generic_plan"] {
            server.sql(&format!(
                "ALTER ROLE CURRENT_USER SET plan_cache_mode = {plans}"
            ));
            let rows = rows_read(&server, until, line);
            assert!(
                rows.iter().all(|rows| *rows < 500.0),
                "{case}, {plans}: {rows:?}"
            );
        }
    };
    add(&server, 1, 20_000);
    // As firings do. This makes the index of wakes the taller one.
    for _ in 0..12 {
        server.sql("UPDATE tickonce_records SET wake = wake + 1e6 WHERE wake > 0");
    }
    assert_few(0, "a", "nothing due, and no statistics");
    server.sql("ANALYZE");
    assert_few(0, "a", "nothing due");
    assert_few(i64::MAX, "b", "all due");
}
