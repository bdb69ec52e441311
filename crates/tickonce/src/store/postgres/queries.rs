//! A table parameter is one array for each column.
//!
//! Batches find their rows in a lateral subquery. That fixes the plan to one
//! index lookup for each row, whatever the statistics say of a young table.
//!
//! A plan that knew an array to be short would look cheaper than the one that is kept, and be made anew
//! for each call. That takes longer than the call. So frequent queries hide an array in a subquery.

use crate::store::sql::queries::{
    Queries, acquire, history, history_of_job, is_overdue, list, marked, output, release_one,
    runs_after, whole_rows,
};
use crate::store::sql::schema::Tables;

/// Not `now()`, which stands still while a statement waits for a row.
macro_rules! now {
    () => {
        "(date_part('epoch', clock_timestamp()) * 1e6)::bigint"
    };
}

/// Stands for the namespace in the history's indexes, where comparing text
/// would be a tenth of the server's work. Part of the stored format.
macro_rules! namespace_key {
    () => {
        "(SELECT ('x' || encode(sha256(convert_to($1, 'UTF8')), 'hex'))::bit(64)::bigint)"
    };
}

macro_rules! our_runs {
    () => {
        concat!("namespace_key = ", namespace_key!())
    };
}

/// A cell that makes its transaction durable: an acknowledged commit that a
/// crash takes back would repeat a firing or a token.
macro_rules! durably {
    () => {
        "CASE current_setting('synchronous_commit')
         WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END"
    };
}
pub(super) use durably;

/// Rows are taken in the order of their names, so batches cannot deadlock.
macro_rules! extend {
    ($locked:literal) => {
        concat!(
            "WITH held AS MATERIALIZED (
                 SELECT c.* FROM (
                     SELECT * FROM unnest($2::text[], $3::text[], $4::bigint[], $5::text[])
                     WITH ORDINALITY c (name, owner, ttl, next_owner, place) ORDER BY name
                 ) c, LATERAL (
                     SELECT FROM tickonce_locks
                     WHERE namespace = $1 AND name = c.name AND owner = c.owner FOR NO KEY UPDATE ", $locked, ") l
             ), extended AS (
                 -- The rows exist and are locked: this is an update that always uses the key.
                 INSERT INTO tickonce_locks (namespace, name, owner, token, expires)
                 SELECT $1, name, next_owner, 0, ", now!(), " + ttl FROM held
                 ON CONFLICT (namespace, name) DO UPDATE
                 SET owner = excluded.owner, expires = excluded.expires
             )
             SELECT string_agg(place::text, ','), ", durably!(), " FROM held"
        )
    };
}

/// Joins the write `w` to the record `r` that has the version it expects.
macro_rules! matched {
    ($chosen:literal) => {
        concat!(
            "LATERAL (
                 SELECT ctid FROM tickonce_records
                 WHERE namespace = $1 AND kind = $2 AND name = w.name AND version = w.expected
                 AND ",
            $chosen,
            " FOR UPDATE SKIP LOCKED) m
             WHERE r.ctid = m.ctid"
        )
    };
}

/// The start of a query that goes by the index of wakes, which the collation chooses.
macro_rules! from_wakes {
    ($kind:literal) => {
        concat!(
            "FROM tickonce_records WHERE namespace = $1 COLLATE \"POSIX\" AND kind = ",
            $kind,
            " AND "
        )
    };
}

/// The start of a query for the heads of jobs, up to a further condition.
macro_rules! heads_where {
    () => {
        concat!(
            "SELECT name, version, wake, head_route, flags ",
            from_wakes!("1")
        )
    };
}

macro_rules! is_in_share {
    () => {
        "get_bit((SELECT $2::text::varbit), bucket)::boolean"
    };
}

/// What follows a share's own list: the overdue one, and the clock.
macro_rules! rest_of_due {
    () => {
        concat!(
            " UNION ALL (",
            heads_where!(),
            "wake_second <= $5 / 1000000 AND ",
            is_overdue!(),
            "
                 AND NOT ",
            is_in_share!(),
            " ORDER BY wake_second, wake LIMIT $6)
             UNION ALL SELECT NULL, ",
            now!(),
            ", 0, 0, 0"
        )
    };
}

/// A row that another node is writing is about to change, so it is skipped
/// as a conflict. Only an insert can then wait for another batch, and the rare
/// deadlock of two such is an error that is retried like any other.
macro_rules! commit_writes {
    ($before:literal, $only_if:literal, $after:literal) => {
        concat!(
        "WITH ", $before, "w AS NOT MATERIALIZED (
             SELECT * FROM (SELECT *, row_number() OVER () AS place
                FROM (SELECT unnest($3::text[]), unnest((SELECT $4::bigint[])), unnest($5::bigint[]),
                          unnest($6::bigint[]), unnest($7::bigint[]), unnest($8::bigint[]),
                          unnest($9::text[]), unnest($10::text[]), unnest($11::bigint[]), unnest($12::text[]))
                w (name, expected, version, wake, head_route, flags, spec, state, bucket, line_position)) w", $only_if, "
         ), updated AS (
             UPDATE tickonce_records r
             SET version = w.version, wake = w.wake, head_route = w.head_route, flags = w.flags,
                 spec = coalesce(w.spec, r.spec), state = w.state, bucket = w.bucket,
                line_position = w.line_position
             FROM w, ", matched!("w.expected IS NOT NULL AND w.version IS NOT NULL"), "
             RETURNING w.place
         ), deleted AS (
             DELETE FROM tickonce_records r
             USING w, ", matched!("w.version IS NULL"), "
             -- These tests of a whole array spare most batches the step.
             AND array_position((SELECT $5::bigint[]), NULL) IS NOT NULL
             RETURNING w.place
         ), new AS (
             SELECT * FROM w WHERE expected IS NULL AND version IS NOT NULL
             AND array_position((SELECT $4::bigint[]), NULL) IS NOT NULL
         ), inserted AS (
             INSERT INTO tickonce_records (namespace, kind, name, version, wake, head_route, flags, spec, state, bucket, line_position)
            SELECT $1, $2, name, version, wake, head_route, flags, spec, state, bucket, line_position FROM new ORDER BY name
             ON CONFLICT DO NOTHING
             RETURNING name
         ), applied AS (
             SELECT * FROM updated UNION ALL SELECT * FROM deleted
             UNION ALL SELECT place FROM new WHERE (name IN (SELECT name FROM inserted)) IS TRUE
         ), history AS (
             INSERT INTO tickonce_runs AS old
                 (namespace_key, namespace, job, sequence, job_key, finished, body, output,
                    by_state, by_node, by_job_state, by_firing)
                SELECT ", namespace_key!(), ", $1, job, sequence, job_key, finished, body, output,
                    by_state, by_node, by_job_state, by_firing
             FROM (SELECT unnest($13::text[]), unnest((SELECT $14::bigint[])), unnest($15::bigint[]),
                          unnest($16::bigint[]), unnest($17::bigint[]), unnest($18::text[]),
                          unnest($19::bytea[]), unnest($20::bigint[]), unnest($21::text[]),
                        unnest($22::bigint[]), unnest($23::bigint[]), unnest($24::bigint[]), unnest($25::bigint[]))
                    h (name, expected, sequence, job_key, finished, body, output, place, job,
                        by_state, by_node, by_job_state, by_firing)
             -- IS TRUE keeps the test a hashed lookup rather than a join.
             WHERE (place IN (SELECT place FROM applied)) IS TRUE
             ON CONFLICT (namespace_key, sequence, job_key) DO UPDATE
             SET finished = excluded.finished, body = excluded.body,
                 output = coalesce(excluded.output, old.output),
                    by_state = excluded.by_state, by_node = excluded.by_node,
                    by_job_state = excluded.by_job_state, by_firing = excluded.by_firing
         )", $after, "
         SELECT string_agg(place::text, ','), ", durably!(), " FROM applied"
    )
    };
}

/// Deletes the chunks of the runs in the table `d`.
macro_rules! discard {
    ($runs:literal) => {
        concat!(
            "DELETE FROM tickonce_output WHERE ctid = ANY (ARRAY(SELECT c.ctid FROM ", $runs, ", LATERAL (
                SELECT ctid FROM tickonce_output
                WHERE namespace = $1 AND sequence = d.sequence AND job_key = d.job_key OFFSET 0) c))"
        )
    };
}

const TABLES: Tables = Tables {
    create: include_str!("schema.sql"),
    upgrade: concat!(include_str!("upgrade.sql"), include_str!("schema.sql")),
    live_nodes: concat!(
        "SELECT l.namespace, r.spec FROM tickonce_locks l JOIN tickonce_records r
         ON r.namespace = l.namespace AND r.kind = 2 AND r.name = substr(l.name, 6)
         WHERE l.name LIKE 'node/%' AND l.expires > ", now!()
    ),
    describe: "
        WITH t AS (
            SELECT name, to_regclass(name) AS id
            FROM unnest(ARRAY['tickonce_schema', 'tickonce_records', 'tickonce_runs', 'tickonce_locks', 'tickonce_inbox', 'tickonce_output']) name)
        SELECT t.name, 'column', attname::text, atttypid::regtype::text
        FROM t JOIN pg_attribute ON attrelid = t.id AND attnum > 0 AND NOT attisdropped
        UNION ALL SELECT t.name, 'key', attname::text, NULL
        FROM t JOIN pg_index ON indrelid = t.id AND indisprimary
        JOIN pg_attribute ON attrelid = t.id AND attnum = ANY (indkey)",
    named_indexes: &[],
};

pub(super) const QUERIES: Queries = Queries {
    tables: TABLES,
    poll: concat!(
        "(SELECT name, version, wake, head_route, flags ", from_wakes!("$2"), "wake_second <= $3 / 1000000 AND wake <= $3
          ORDER BY wake_second, wake LIMIT $4)
         UNION ALL SELECT NULL, ", now!(), ", 0, 0, 0"
    ),
    due: concat!(
        "(", heads_where!(), "wake_second <= $3 / 1000000 AND wake <= $3 AND ", is_in_share!(), "
          ORDER BY wake_second, wake LIMIT $4)", rest_of_due!()
    ),
    // An index cannot test a set by itself, so this goes through the due jobs in steps. Each
    // reads 128 of them. In the second that it has then reached, which may be a crowded one,
    // it looks up each bucket. The steps are made only as far as the limit needs them.
    due_in_few_buckets: Some(concat!(
        "WITH RECURSIVE steps (after, reached) AS (
             SELECT NULL::bigint, -1e15::bigint
             UNION ALL SELECT reached, (
                 SELECT wake_second ", from_wakes!("1"), "wake_second > reached AND wake_second <= $3 / 1000000
                 ORDER BY wake_second, bucket OFFSET 127 LIMIT 1)
             FROM steps WHERE reached IS NOT NULL)
         (SELECT h.* FROM steps, LATERAL (
              (", heads_where!(), "wake_second > after AND wake_second <= coalesce(reached - 1, $3 / 1000000)
                  AND wake <= $3 AND ", is_in_share!(), " ORDER BY wake_second, bucket LIMIT 128)
              UNION ALL SELECT h.* FROM unnest((SELECT $7::bigint[])) b, LATERAL (
                  ", heads_where!(), "wake_second = reached AND bucket = b AND wake <= $3 OFFSET 0) h
              WHERE reached IS NOT NULL
              ORDER BY wake) h
          WHERE after IS NOT NULL LIMIT $4)", rest_of_due!()
    )),
    load_names: concat!(
        "SELECT r.* FROM unnest((SELECT $3::text[])) n (name), LATERAL (
             SELECT name, version, spec, state FROM tickonce_records
             WHERE namespace = $1 AND kind = $2 AND name = n.name OFFSET 0) r
         UNION ALL SELECT NULL, ", now!(), ", NULL, NULL"
    ),
    load_page: concat!(
        "(SELECT name, version, spec, state FROM tickonce_records
          WHERE namespace = $1 AND kind = $2 AND name > $3 ORDER BY name LIMIT $4)
         UNION ALL SELECT NULL, ", now!(), ", NULL, NULL"
    ),
    commit: commit_writes!("", "", ""),
    commit_from_inbox: commit_writes!(
        "taken AS MATERIALIZED (
            SELECT t.id, t.place FROM unnest($26::text[], $27::bigint[], $28::bigint[]) t (name, id, place), LATERAL (
                SELECT FROM tickonce_inbox WHERE id = t.id FOR UPDATE SKIP LOCKED) i
        ), ",
        " WHERE place NOT IN (
            SELECT place FROM unnest($27::bigint[], $28::bigint[]) t (id, place) WHERE id NOT IN (SELECT id FROM taken))",
        ", gone AS (
            DELETE FROM tickonce_inbox
            WHERE id = ANY (ARRAY(SELECT id FROM taken WHERE (place IN (SELECT place FROM applied)) IS TRUE))
        )"
    ),
    inbox_by_keys: "unnest((SELECT $3::text[])) k (wanted), LATERAL (
            SELECT * FROM tickonce_inbox WHERE task_key = k.wanted OFFSET 0) i
        WHERE namespace = $1",
    by_position: "WHERE namespace = $1 COLLATE \"POSIX\"",
    history: history!(our_runs!()),
    history_of_job: history_of_job!(our_runs!()),
    marked: marked!(our_runs!(), "/* ", " */"),
    whole_rows: whole_rows!(our_runs!()),
    append: concat!(
        "INSERT INTO tickonce_output AS old (namespace, sequence, job_key, owner_key, place, reaches, size, data)
        SELECT $1, c.sequence, c.job_key, owner_key, place, reaches, size, data
        FROM unnest($2::text[], $3::bigint[], $4::bigint[], $5::bigint[], $6::bigint[], $7::bigint[], $8::bigint[], $9::bytea[])
            c (name, sequence, job_key, owner_key, place, reaches, size, data), LATERAL (
            SELECT FROM tickonce_runs WHERE ", our_runs!(), " AND sequence = c.sequence AND job_key = c.job_key OFFSET 0) r
        ON CONFLICT (namespace, sequence, job_key, place) DO UPDATE
        SET reaches = excluded.reaches, size = excluded.size, data = excluded.data
        WHERE old.reaches <= excluded.reaches"
    ),
    discard: discard!("unnest($2::text[], $3::bigint[], $4::bigint[]) d (name, sequence, job_key)"),
    runs_after: runs_after!(our_runs!(), ""),
    output: output!(our_runs!()),
    prune: concat!(
        "WITH deleted AS (
             DELETE FROM tickonce_runs WHERE ctid = ANY (ARRAY(
                 SELECT ctid FROM tickonce_runs
                 WHERE ", our_runs!(), " AND sequence >= $4 AND sequence < $5 AND finished < $2
                ORDER BY sequence LIMIT $3 FOR UPDATE SKIP LOCKED))
            RETURNING sequence, job_key
        ), discarded AS (", discard!("deleted d"), ")
        SELECT count(*) FROM deleted"
    ),
    // Only the index by job gives this order.
    prune_jobs: concat!(
        "WITH deleted AS (
             DELETE FROM tickonce_runs WHERE ctid = ANY (ARRAY(
                 SELECT ctid FROM tickonce_runs
                 WHERE job_key = ANY ($4::bigint[]) AND ", our_runs!(), "
                   AND sequence < $2 AND finished < $2
                 ORDER BY job_key, sequence LIMIT $3 FOR UPDATE SKIP LOCKED))
            RETURNING sequence, job_key
        ), discarded AS (", discard!("deleted d"), ")
        SELECT count(*) FROM deleted"
    ),
    acquire: concat!(acquire!(now!()), ", ", durably!()),
    extend: extend!(""),
    extend_at_once: Some(extend!("SKIP LOCKED")),
    // One pass through the index, and one reading of the clock. Only a row whose `xmax`
    // shows that another transaction has it, or had, is locked first to find out which.
    // The subqueries keep the planner from going by the values, which are too many to weigh.
    renew_alike: Some(concat!(
        "WITH renewed AS (
             UPDATE tickonce_locks l SET expires = (SELECT ", now!(), " + $2)
             WHERE namespace = (SELECT $1) AND name = ANY ((SELECT $3)::text[])
               AND ((name, owner) IN (SELECT unnest($3::text[]), unnest($4::text[]))) IS TRUE
               AND (xmax = 0 OR xmax = xmin OR EXISTS (
                   SELECT FROM tickonce_locks WHERE ctid = l.ctid FOR NO KEY UPDATE SKIP LOCKED))
             RETURNING name
         )
         SELECT string_agg(place::text, ','), ", durably!(), "
         FROM unnest($3::text[]) WITH ORDINALITY c (name, place)
         WHERE (SELECT count(*) FROM renewed) < cardinality($3::text[])
           AND name NOT IN (SELECT name FROM renewed)"
    )),
    release_one: release_one!(now!()),
    clear: concat!(
        "WITH cleared AS (
             UPDATE tickonce_locks SET owner = '', expires = ", now!(), "
             WHERE namespace = $1 AND name = $2 AND expires > ", now!(), " RETURNING 1)
         SELECT count(*) FROM cleared"
    ),
    list: list!(now!()),
    forget: "
        WITH deleted AS (
            DELETE FROM tickonce_locks WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM tickonce_locks WHERE namespace = $1 AND expires < $2
                LIMIT $3 FOR UPDATE SKIP LOCKED))
            RETURNING 1)
        SELECT count(*) FROM deleted",
};

#[cfg(test)]
mod tests;
