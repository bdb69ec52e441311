//! A table parameter is JSON, as `literal` writes it.
//!
//! A batch is joined first, and to the primary key. That fixes the plan to one
//! lookup for each row, so it locks no other rows and its own in order. MySQL
//! needs `OF` to lock beside a `JSON_TABLE`; MariaDB lacks it, and skips the comment.

use crate::store::sql::queries::{
    Queries, history, history_of_job, is_overdue, list, marked, output, release_one, runs_after,
    whole_rows,
};
use crate::store::sql::schema::Tables;

/// The start of the statement, before any wait for a row. That can only make a
/// lock look taken, and is after the call was sent, when a holder starts to count.
macro_rules! now {
    () => {
        "TIMESTAMPDIFF(MICROSECOND, '1970-01-01 00:00:00', UTC_TIMESTAMP(6))"
    };
}
pub(super) use now;

/// A statement that fails leaves its transaction open until the node hangs up.
/// The short timeout has the server do that for a node that is frozen.
macro_rules! begin {
    () => {
        "SET SESSION wait_timeout = 2; START TRANSACTION;"
    };
}
pub(super) use begin;

/// Rows are sent only after this, since a node that reads none could stall the server.
macro_rules! commit {
    () => {
        "COMMIT; SET SESSION wait_timeout = DEFAULT;"
    };
}
pub(super) use commit;

macro_rules! claims {
    () => {
        "JSON_TABLE(@claims, '$[*]' COLUMNS (
             place INT PATH '$.n', name VARCHAR(400) PATH '$.a', owner VARCHAR(400) PATH '$.b',
             ttl BIGINT PATH '$.c', next_owner VARCHAR(400) PATH '$.d')) c"
    };
}
pub(super) use claims;

macro_rules! claimed_locks {
    () => {
        concat!(claims!(), " STRAIGHT_JOIN tickonce_locks l FORCE INDEX (PRIMARY)
         ON l.namespace = $1 AND l.name = FROM_BASE64(c.name) AND l.owner = FROM_BASE64(c.owner)")
    };
}

/// The writes of a commit, with any further columns that a statement needs.
macro_rules! writes {
    ($json:literal $(, $columns:literal)?) => {
        concat!(
            "JSON_TABLE(", $json, ", '$[*]' COLUMNS (
                 place INT PATH '$.n', name VARCHAR(400) PATH '$.a',
                 expected BIGINT PATH '$.b', version BIGINT PATH '$.c'", $(", ", $columns,)? ")) w"
        )
    };
}

macro_rules! their_records {
    () => {
        " STRAIGHT_JOIN tickonce_records r FORCE INDEX (PRIMARY)
          ON r.namespace = $1 AND r.kind = $2 AND r.name = FROM_BASE64(w.name) "
    };
}

/// The rows are locked before the clock is read. A batch that was given up
/// while it waited would otherwise take back time that a later one has added.
macro_rules! extend {
    ($locked:literal) => {
        concat!(
            "SET @claims = $2;",
            begin!(),
            "
             SELECT CAST(GROUP_CONCAT(c.place) AS BINARY) FROM ",
            claimed_locks!(),
            "
             FOR UPDATE /*!80000 OF l */ ",
            $locked,
            " INTO @places;
             UPDATE ",
            claimed_locks!(),
            "
             SET l.owner = FROM_BASE64(c.next_owner), l.expires = ",
            now!(),
            " + c.ttl
             WHERE FIND_IN_SET(c.place, @places);
             ",
            commit!(),
            "SELECT @places"
        )
    };
}

/// An insert cannot say which rows it made. So a new record starts as a row
/// with no version, and is then matched and written like any other. A row
/// that another node is writing is about to change, so it is skipped as a conflict.
///
/// The places are searched as bytes, which takes no collation, and most batches are not parsed for deletions.
macro_rules! commit_writes {
    ($before:expr, $only_if:literal, $after:expr) => {
        concat!(
        "SET @writes = $3;", begin!(), $before, "

         INSERT INTO tickonce_records (namespace, kind, name, head_route, flags, state, spec)
         SELECT $1, $2, FROM_BASE64(w.name), 0, 0, '', '' FROM ", writes!("@writes"), " WHERE w.expected IS NULL", $only_if, "
         ON DUPLICATE KEY UPDATE kind = kind;

         SELECT CAST(GROUP_CONCAT(w.place) AS BINARY), MAX(w.version IS NULL) FROM ", writes!("@writes"), their_records!(), "
         WHERE r.version <=> w.expected", $only_if, " FOR UPDATE /*!80000 OF r */ SKIP LOCKED INTO @places, @deletes;

         UPDATE ", writes!("@writes", "wake BIGINT PATH '$.d', route BIGINT PATH '$.e', flags INT PATH '$.f',
                            spec LONGTEXT PATH '$.g', state LONGTEXT PATH '$.h',
                            bucket INT PATH '$.i',
            line VARCHAR(120) PATH '$.j'"), their_records!(), "
         SET r.version = w.version, r.wake = w.wake, r.head_route = w.route, r.flags = w.flags,
             r.spec = COALESCE(FROM_BASE64(w.spec), r.spec), r.state = FROM_BASE64(w.state),
             r.bucket = w.bucket, r.line_position = FROM_BASE64(w.line)
         WHERE w.version IS NOT NULL AND FIND_IN_SET(w.place, @places);

         DELETE r FROM ", writes!("IF(@deletes, @writes, '[]')"), their_records!(), "
         WHERE w.version IS NULL AND FIND_IN_SET(w.place, @places);

         INSERT INTO tickonce_runs (namespace, job, sequence, job_key, finished, body, output,
            by_state, by_node, by_job_state, by_firing)
         SELECT $1, FROM_BASE64(h.name), h.seq, h.hash, h.ended, FROM_BASE64(h.run), FROM_BASE64(h.log),
            h.m1, h.m2, h.m3, h.m4
         FROM JSON_TABLE($4, '$[*]' COLUMNS (
             name VARCHAR(400) PATH '$.i', seq BIGINT PATH '$.c', hash BIGINT PATH '$.d',
             ended BIGINT PATH '$.e', run LONGTEXT PATH '$.f', log LONGTEXT PATH '$.g',
             place INT PATH '$.h',
            m1 INT PATH '$.j', m2 INT PATH '$.k', m3 INT PATH '$.l', m4 INT PATH '$.m')) h
         WHERE FIND_IN_SET(h.place, @places)
         ON DUPLICATE KEY UPDATE finished = VALUES(finished), body = VALUES(body),
                                 output = COALESCE(VALUES(output), output), by_state = VALUES(by_state), by_node = VALUES(by_node),
            by_job_state = VALUES(by_job_state), by_firing = VALUES(by_firing);
        ", $after, commit!(), "SET @writes = NULL; SELECT @places"
    )
    };
}

macro_rules! taken_rows {
    () => {
        "JSON_TABLE(@taken, '$[*]' COLUMNS (id BIGINT PATH '$.b', place INT PATH '$.c')) t
        STRAIGHT_JOIN tickonce_inbox i FORCE INDEX (PRIMARY) ON i.id = t.id "
    };
}

/// Deletes the runs that `$search` finds, after their chunks. A search within the DELETE would lock
/// runs that are still being written. This one locks nothing, and the old runs are then locked in order.
macro_rules! prune {
    ($search:literal) => {
        concat!(
            "SELECT CONCAT('[', COALESCE(GROUP_CONCAT('[', sequence, ',', job_key, ']' ORDER BY sequence, job_key), ''), ']')
            FROM (SELECT sequence, job_key FROM tickonce_runs ", $search, " LIMIT $3) o INTO @old;",
            prune!(from "tickonce_output"),
            prune!(from "tickonce_runs"),
            "SELECT ROW_COUNT()"
        )
    };
    (from $table:literal) => {
        concat!(
            "DELETE r FROM JSON_TABLE(@old, '$[*]' COLUMNS (seq BIGINT PATH '$[0]', hash BIGINT PATH '$[1]')) o
            STRAIGHT_JOIN ", $table, " r FORCE INDEX (PRIMARY)
                ON r.namespace = $1 AND r.sequence = o.seq AND r.job_key = o.hash;"
        )
    };
}

const TABLES: Tables = Tables {
    create: include_str!("schema.sql"),
    upgrade: concat!(include_str!("upgrade.sql"), include_str!("schema.sql")),
    live_nodes: concat!(
        "SELECT l.namespace, r.spec FROM tickonce_locks l STRAIGHT_JOIN tickonce_records r
         ON r.namespace = l.namespace AND r.kind = 2 AND r.name = SUBSTRING(l.name, 6)
         WHERE l.name LIKE 'node/%' AND l.expires > ",
        now!()
    ),
    describe: "
        SELECT table_name, 'column', column_name, data_type FROM information_schema.columns
        WHERE table_schema = DATABASE() AND table_name LIKE 'tickonce%';
        SELECT table_name, IF(index_name = 'PRIMARY', 'key', 'index'),
               IF(index_name = 'PRIMARY', column_name, index_name), NULL
        FROM information_schema.statistics
        WHERE table_schema = DATABASE() AND table_name LIKE 'tickonce%';
        SELECT table_name, 'engine', engine, NULL FROM information_schema.tables
        WHERE table_schema = DATABASE() AND table_name LIKE 'tickonce%'",
    named_indexes: &[
        ("tickonce_records", "tickonce_records_due"),
        ("tickonce_records", "tickonce_records_line"),
        ("tickonce_runs", "tickonce_runs_job"),
        ("tickonce_runs", "tickonce_runs_state"),
        ("tickonce_runs", "tickonce_runs_node"),
        ("tickonce_runs", "tickonce_runs_job_state"),
        ("tickonce_runs", "tickonce_runs_firing"),
        ("tickonce_inbox", "tickonce_inbox_key"),
    ],
};

pub(super) const QUERIES: Queries = Queries {
    tables: TABLES,
    poll: concat!(
        "SELECT name, version, wake, head_route, flags
         FROM tickonce_records FORCE INDEX (tickonce_records_due)
         WHERE namespace = $1 AND kind = $2 AND wake <= $3 ORDER BY wake LIMIT $4;
         SELECT NULL, ", now!()
    ),
    // The index has the bucket, so other buckets' rows are not read.
    due: concat!(
        "SELECT name, version, wake, head_route, flags
         FROM tickonce_records FORCE INDEX (tickonce_records_due)
         WHERE namespace = $1 AND kind = 1 AND wake <= $3 AND ASCII(SUBSTRING($2, bucket + 1, 1)) = 49
         ORDER BY wake LIMIT $4;
         SELECT name, version, wake, head_route, flags
         FROM tickonce_records FORCE INDEX (tickonce_records_due)
         WHERE $6 > 0 AND namespace = $1 AND kind = 1 AND ", is_overdue!(), "
           AND ASCII(SUBSTRING($2, bucket + 1, 1)) = 48
         ORDER BY wake LIMIT $6;
         SELECT NULL, ", now!()
    ),
    due_in_few_buckets: None,
    load_names: concat!(
        "SELECT r.name, r.version, r.spec, r.state
         FROM JSON_TABLE($3, '$[*]' COLUMNS (name VARCHAR(400) PATH '$.a')) w", their_records!(), ";
         SELECT NULL, ", now!()
    ),
    load_page: concat!(
        "SELECT name, version, spec, state FROM tickonce_records FORCE INDEX (PRIMARY)
         WHERE namespace = $1 AND kind = $2 AND name > $3 ORDER BY name LIMIT $4;
         SELECT NULL, ", now!()
    ),
    commit: commit_writes!("", "", ""),
    commit_from_inbox: commit_writes!(
        concat!(
            "SET @taken = $5; SELECT GROUP_CONCAT(t.id) FROM ", taken_rows!(),
            "FOR UPDATE /*!80000 OF i */ SKIP LOCKED INTO @found;
            SELECT COALESCE(GROUP_CONCAT(t.place), '') FROM JSON_TABLE(@taken, '$[*]' COLUMNS (
                id BIGINT PATH '$.b', place INT PATH '$.c')) t
            WHERE NOT FIND_IN_SET(t.id, COALESCE(@found, '')) INTO @missing;"
        ),
        " AND NOT FIND_IN_SET(w.place, @missing)",
        concat!("DELETE i FROM ", taken_rows!(), "WHERE FIND_IN_SET(t.place, @places);")
    ),
    inbox_by_keys: "JSON_TABLE($3, '$[*]' COLUMNS (wanted VARCHAR(400) PATH '$.a')) k
        STRAIGHT_JOIN tickonce_inbox FORCE INDEX (tickonce_inbox_key)
            ON task_key = CONVERT(FROM_BASE64(k.wanted) USING utf8mb4) COLLATE utf8mb4_bin
        WHERE namespace = $1",
    by_position: "FORCE INDEX (tickonce_records_line) WHERE namespace = $1",
    history: history!("namespace = $1"),
    history_of_job: history_of_job!("namespace = $1"),
    runs_after: runs_after!("namespace = $1", "FORCE INDEX (tickonce_runs_job)"),
    output: output!("namespace = $1"),
    marked: marked!("namespace = $1", "FORCE INDEX (", ")"),
    whole_rows: whole_rows!("namespace = $1"),
    // Each assignment sees those before it, so `reaches` comes last.
    append: "
        INSERT INTO tickonce_output (namespace, sequence, job_key, owner_key, place, reaches, size, data)
        SELECT $1, c.seq, c.hash, c.owner, c.at, c.upto, c.bytes, FROM_BASE64(c.packed)
        FROM JSON_TABLE($2, '$[*]' COLUMNS (
            seq BIGINT PATH '$.b', hash BIGINT PATH '$.c', owner BIGINT PATH '$.d', at BIGINT PATH '$.e',
            upto BIGINT PATH '$.f', bytes BIGINT PATH '$.g', packed LONGTEXT PATH '$.h')) c
        STRAIGHT_JOIN tickonce_runs r FORCE INDEX (PRIMARY)
            ON r.namespace = $1 AND r.sequence = c.seq AND r.job_key = c.hash
        ON DUPLICATE KEY UPDATE data = IF(reaches <= VALUES(reaches), VALUES(data), data),
            size = IF(reaches <= VALUES(reaches), VALUES(size), size), reaches = GREATEST(reaches, VALUES(reaches))",
    discard: "
        DELETE c FROM JSON_TABLE($2, '$[*]' COLUMNS (seq BIGINT PATH '$.b', hash BIGINT PATH '$.c')) o
        STRAIGHT_JOIN tickonce_output c FORCE INDEX (PRIMARY)
            ON c.namespace = $1 AND c.sequence = o.seq AND c.job_key = o.hash",
    prune: prune!(
        "WHERE namespace = $1 AND sequence >= $4 AND sequence < $5 AND finished < $2 ORDER BY sequence"
    ),
    prune_jobs: prune!(
        "FORCE INDEX (tickonce_runs_job) WHERE job_key IN ($4) AND namespace = $1 AND sequence < $2 AND finished < $2"
    ),
    // Each assignment sees those before it, so from `expires` on, `owner = $3`
    // means that the lock is granted. The count of rows would not say so. A
    // waiter's place is written again only when half of it has run out. A first
    // sending that is overtaken by the second must not shorten the lease.
    acquire: concat!(
        "INSERT INTO tickonce_locks (namespace, name, owner, token, expires)
         VALUES ($1, $2, $3, ", now!(), ", ", now!(), " + $4)
         ON DUPLICATE KEY UPDATE
             token = IF(owner <> $3 AND expires <= VALUES(token)
                            AND (waiter_expires <= VALUES(token) OR waiter >= $3),
                        GREATEST(token + 1, VALUES(token)), token),
             owner = IF(expires <= VALUES(token) AND (waiter_expires <= VALUES(token) OR waiter >= $3),
                        $3, owner),
             expires = IF(owner = $3, GREATEST(expires, VALUES(expires)), expires),
             waiter = IF(owner <> $3 AND $5 > 0 AND (waiter_expires <= VALUES(token) OR waiter >= $3),
                         $3, waiter),
             waiter_expires = CASE
                 WHEN waiter <> $3 THEN waiter_expires
                 WHEN owner = $3 THEN 0
                 WHEN $5 = 0 OR waiter_expires - VALUES(token) BETWEEN $5 DIV 2 AND $5 THEN waiter_expires
                 ELSE VALUES(token) + $5 END;
         SELECT owner, token FROM tickonce_locks WHERE namespace = $1 AND name = $2"
    ),
    extend: extend!(""),
    extend_at_once: Some(extend!("SKIP LOCKED")),
    renew_alike: None,
    release_one: release_one!(now!()),
    clear: concat!(
        "UPDATE tickonce_locks SET owner = '', expires = ", now!(), "
         WHERE namespace = $1 AND name = $2 AND expires > ", now!(), ";
         SELECT ROW_COUNT()"
    ),
    list: list!(now!()),
    forget: "
        DELETE FROM tickonce_locks WHERE namespace = $1 AND expires < $2 ORDER BY name LIMIT $3;
        SELECT ROW_COUNT()",
};
