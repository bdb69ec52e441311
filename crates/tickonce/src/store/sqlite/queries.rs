//! A table parameter is a JSON array of rows; `value ->> n` is a row's n-th cell.
//!
//! A write of several statements begins with `BEGIN IMMEDIATE`: a plain one
//! fails at once, whatever the busy timeout, when it turns into a write.

use crate::store::sql::queries::{
    Queries, acquire, history, history_of_job, is_overdue, list, marked, output, release_one,
    runs_after, whole_rows,
};
use crate::store::sql::schema::Tables;

macro_rules! now {
    () => {
        "(CAST(round(unixepoch('subsec') * 1000) AS INTEGER) * 1000)"
    };
}

/// Each statement tests the versions afresh, so the records change last.
macro_rules! commit_writes {
    ($writes:expr, $runs:expr, $after:literal) => {
        concat!("
        BEGIN IMMEDIATE;

        SELECT group_concat(w.key + 1) FROM json_each(", $writes, ") w
        WHERE w.value ->> 1 IS (SELECT version FROM tickonce_records
                                WHERE namespace = $1 AND kind = $2 AND name = w.value ->> 0);

        INSERT INTO tickonce_runs (namespace, job, sequence, job_key, finished, body, output,
            by_state, by_node, by_job_state, by_firing)
        SELECT $1, h.value ->> 8, h.value ->> 2, h.value ->> 3, h.value ->> 4, h.value ->> 5,
               unhex(h.value ->> 6), h.value ->> 9, h.value ->> 10, h.value ->> 11, h.value ->> 12
        FROM json_each(", $runs, ") h
        WHERE h.value ->> 1 IS (SELECT version FROM tickonce_records
                                WHERE namespace = $1 AND kind = $2 AND name = h.value ->> 0)
        ON CONFLICT DO UPDATE SET finished = excluded.finished, body = excluded.body,
                                  output = coalesce(excluded.output, output), by_state = excluded.by_state, by_node = excluded.by_node,
            by_job_state = excluded.by_job_state, by_firing = excluded.by_firing;

        INSERT INTO tickonce_records (namespace, kind, name, version, wake, head_route, flags, spec, state, bucket, line_position)
        SELECT $1, $2, w.value ->> 0, w.value ->> 2, w.value ->> 3, w.value ->> 4, w.value ->> 5,
               coalesce(w.value ->> 6, ''), w.value ->> 7, w.value ->> 8, w.value ->> 9
        FROM json_each(", $writes, ") w
        WHERE w.value ->> 2 IS NOT NULL
          AND w.value ->> 1 IS (SELECT version FROM tickonce_records
                                WHERE namespace = $1 AND kind = $2 AND name = w.value ->> 0)
        ON CONFLICT DO UPDATE SET version = excluded.version, wake = excluded.wake,
                                  head_route = excluded.head_route, flags = excluded.flags, state = excluded.state,
                                  spec = coalesce(nullif(excluded.spec, ''), spec), bucket = excluded.bucket,
            line_position = excluded.line_position;

        DELETE FROM tickonce_records WHERE rowid IN (
            SELECT r.rowid FROM json_each(", $writes, ") w CROSS JOIN tickonce_records r
            WHERE w.value ->> 2 IS NULL AND r.namespace = $1 AND r.kind = $2
              AND r.name = w.value ->> 0 AND r.version = w.value ->> 1);

        ", $after, "COMMIT")
    };
}

/// The table, or an empty one if some row of the inbox has gone.
macro_rules! if_all_are_there {
    ($table:literal) => {
        concat!("iif(json_array_length($5) = (
            SELECT count(*) FROM tickonce_inbox WHERE id IN (SELECT value ->> 1 FROM json_each($5))), ", $table, ", '[]')")
    };
}

/// Deletes the chunks of these runs.
macro_rules! discard {
    ($runs:expr) => {
        concat!(
            "DELETE FROM tickonce_output WHERE rowid IN (
                SELECT c.rowid FROM ",
            $runs,
            " d CROSS JOIN tickonce_output c
                WHERE c.namespace = $1 AND c.sequence = d.sequence AND c.job_key = d.job_key)"
        )
    };
}

/// Deletes the runs that `$search` finds, after their chunks.
macro_rules! prune {
    ($search:literal) => {
        concat!(
            "BEGIN IMMEDIATE;",
            discard!(concat!(
                "(SELECT sequence, job_key FROM tickonce_runs ",
                $search,
                ")"
            )),
            "; DELETE FROM tickonce_runs WHERE rowid IN (SELECT rowid FROM tickonce_runs ",
            $search,
            ");
            SELECT changes();
            COMMIT"
        )
    };
}

const TABLES: Tables = Tables {
    create: concat!("BEGIN IMMEDIATE;", include_str!("schema.sql"), "COMMIT"),
    upgrade: concat!(
        "BEGIN IMMEDIATE;", include_str!("upgrade.sql"), include_str!("schema.sql"), "COMMIT"
    ),
    live_nodes: concat!(
        "SELECT l.namespace, r.spec FROM tickonce_locks l CROSS JOIN tickonce_records r
         WHERE l.name LIKE 'node/%' AND l.expires > ", now!(), "
           AND r.namespace = l.namespace AND r.kind = 2 AND r.name = substr(l.name, 6)"
    ),
    describe: "
        WITH t AS (SELECT name FROM sqlite_schema WHERE type = 'table' AND name LIKE 'tickonce%')
        SELECT t.name, 'column', c.name, c.type FROM t, pragma_table_info(t.name) c
        UNION ALL SELECT t.name, 'key', c.name, NULL FROM t, pragma_table_info(t.name) c WHERE c.pk > 0
        UNION ALL SELECT tbl_name, 'index', name, NULL FROM sqlite_schema WHERE type = 'index'",
    named_indexes: &[("tickonce_records", "tickonce_records_line"), ("tickonce_runs", "tickonce_runs_job"),
        ("tickonce_runs", "tickonce_runs_state"),
        ("tickonce_runs", "tickonce_runs_node"),
        ("tickonce_runs", "tickonce_runs_job_state"),
        ("tickonce_runs", "tickonce_runs_firing"),
         ("tickonce_inbox", "tickonce_inbox_key")],
};

pub(super) const QUERIES: Queries = Queries {
    tables: TABLES,
    poll: concat!(
        "SELECT * FROM (
             SELECT name, version, wake, head_route, flags FROM tickonce_records
             WHERE namespace = $1 AND kind = $2 AND wake <= $3 ORDER BY wake LIMIT $4)
         UNION ALL SELECT NULL, ", now!(), ", 0, 0, 0"
    ),
    // The index has the bucket, so other buckets' rows are not read. Only a blob is indexed in constant time.
    due: concat!(
        "SELECT * FROM (
             SELECT name, version, wake, head_route, flags FROM tickonce_records
             WHERE namespace = $1 AND kind = 1 AND wake <= $3
               AND substr(CAST($2 AS BLOB), bucket + 1, 1) = X'31' ORDER BY wake LIMIT $4)
         UNION ALL SELECT * FROM (
             SELECT name, version, wake, head_route, flags FROM tickonce_records
             WHERE namespace = $1 AND kind = 1 AND ", is_overdue!(), "
               AND substr(CAST($2 AS BLOB), bucket + 1, 1) = X'30' ORDER BY wake LIMIT $6)
         UNION ALL SELECT NULL, ", now!(), ", 0, 0, 0"
    ),
    due_in_few_buckets: None,
    load_names: concat!(
        "SELECT name, version, spec, state FROM tickonce_records
         WHERE namespace = $1 AND kind = $2 AND name IN (SELECT value ->> 0 FROM json_each($3))
         UNION ALL SELECT NULL, ", now!(), ", NULL, NULL"
    ),
    load_page: concat!(
        "SELECT * FROM (
             SELECT name, version, spec, state FROM tickonce_records
             WHERE namespace = $1 AND kind = $2 AND name > $3 ORDER BY name LIMIT $4)
         UNION ALL SELECT NULL, ", now!(), ", NULL, NULL"
    ),
    commit: commit_writes!("$3", "$4", ""),
    // The records have changed by then, so it is their new versions that tell which writes have applied.
    commit_from_inbox: commit_writes!(
        if_all_are_there!("$3"),
        if_all_are_there!("$4"),
        "DELETE FROM tickonce_inbox WHERE id IN (
            SELECT value ->> 1 FROM json_each($5) WHERE value ->> 2 IN (
                SELECT w.key + 1 FROM json_each($3) w WHERE w.value ->> 2 = (
                    SELECT version FROM tickonce_records WHERE namespace = $1 AND kind = $2 AND name = w.value ->> 0)));"
    ),
    inbox_by_keys: "tickonce_inbox INDEXED BY tickonce_inbox_key
        WHERE task_key IN (SELECT value ->> 0 FROM json_each($3)) AND namespace = $1",
    by_position: "INDEXED BY tickonce_records_line WHERE namespace = $1",
    history: history!("namespace = $1"),
    history_of_job: history_of_job!("namespace = $1"),
    runs_after: runs_after!("namespace = $1", "INDEXED BY tickonce_runs_job"),
    output: output!("namespace = $1"),
    marked: marked!("namespace = $1", "INDEXED BY ", ""),
    whole_rows: whole_rows!("namespace = $1"),
    append: "
        INSERT INTO tickonce_output (namespace, sequence, job_key, owner_key, place, reaches, size, data)
        SELECT $1, r.sequence, r.job_key, c.value ->> 3, c.value ->> 4, c.value ->> 5, c.value ->> 6, unhex(c.value ->> 7)
        FROM json_each($2) c CROSS JOIN tickonce_runs r
        WHERE r.namespace = $1 AND r.sequence = c.value ->> 1 AND r.job_key = c.value ->> 2
        ON CONFLICT DO UPDATE SET reaches = excluded.reaches, size = excluded.size, data = excluded.data
        WHERE reaches <= excluded.reaches",
    discard: discard!("(SELECT value ->> 1 AS sequence, value ->> 2 AS job_key FROM json_each($2))"),
    prune: prune!(
        "WHERE namespace = $1 AND sequence >= $4 AND sequence < $5 AND finished < $2 ORDER BY sequence LIMIT $3"
    ),
    prune_jobs: prune!(
        "INDEXED BY tickonce_runs_job WHERE namespace = $1 AND sequence < $2 AND finished < $2
            AND job_key IN (SELECT value ->> 0 FROM json_each($4)) LIMIT $3"
    ),
    acquire: acquire!(now!()),
    extend: concat!(
        "BEGIN IMMEDIATE;

         SELECT group_concat(c.key + 1) FROM json_each($2) c
         WHERE c.value ->> 1 = (SELECT owner FROM tickonce_locks
                                WHERE namespace = $1 AND name = c.value ->> 0);

         INSERT INTO tickonce_locks (namespace, name, owner, token, expires)
         SELECT $1, l.name, c.value ->> 3, l.token, ", now!(), " + (c.value ->> 2)
         FROM json_each($2) c CROSS JOIN tickonce_locks l
         WHERE l.namespace = $1 AND l.name = c.value ->> 0 AND l.owner = c.value ->> 1
         ON CONFLICT DO UPDATE SET owner = excluded.owner, expires = excluded.expires;

         COMMIT"
    ),
    extend_at_once: None,
    renew_alike: None,
    release_one: release_one!(now!()),
    clear: concat!(
        "UPDATE tickonce_locks SET owner = '', expires = ", now!(), "
         WHERE namespace = $1 AND name = $2 AND expires > ", now!(), ";
         SELECT changes()"
    ),
    list: list!(now!()),
    forget: "
        DELETE FROM tickonce_locks WHERE namespace = $1 AND name IN (
            SELECT name FROM tickonce_locks WHERE namespace = $1 AND expires < $2 LIMIT $3);
        SELECT changes()",
};
