//! The queries that a dialect must have, and those that differ only by an expression.

use super::schema::Tables;

/// A dialect's queries. `$1` is always the namespace. "Places" are one cell
/// that lists, with commas, the rows of a table parameter that applied, from 1.
pub(in crate::store) struct Queries {
    pub(in crate::store) tables: Tables,
    /// kind, until, limit → name, version, wake, route, flags; and a clock row.
    pub(in crate::store) poll: &'static str,
    /// The buckets' mask, until, limit, overdue, its limit → the same, of both lists of a share.
    pub(in crate::store) due: &'static str,
    /// The same, with a table of (bucket) at the end. A quicker `due` for a few buckets.
    pub(in crate::store) due_in_few_buckets: Option<&'static str>,
    /// kind, table of (name) → name, version, spec, state; and a clock row.
    pub(in crate::store) load_names: &'static str,
    /// kind, after, limit → the same.
    pub(in crate::store) load_page: &'static str,
    /// kind, table of (name, expected, version, wake, route, flags, spec, state, bucket, position),
    /// table of (write's name, expected, sequence, job_key, finished, body, output, write's place, job, four marks) → places.
    pub(in crate::store) commit: &'static str,
    /// The same, with a table of (name, id of a row of the inbox, its write's place) at the end.
    pub(in crate::store) commit_from_inbox: &'static str,
    /// What follows `FROM` to give the namespace's rows of the inbox whose keys are in the table `$3`.
    pub(in crate::store) inbox_by_keys: &'static str,
    /// What follows the table's name to choose the namespace's records, by the index of positions.
    pub(in crate::store) by_position: &'static str,
    /// sequence, job_key, limit → job, body.
    pub(in crate::store) history: &'static str,
    /// The same, of one job.
    pub(in crate::store) history_of_job: &'static str,
    /// The same and a mark, for each `marks::Index`.
    pub(in crate::store) marked: [&'static str; 4],
    /// sequence, job_key, limit → job, body, sequence, job_key, output.
    pub(in crate::store) whole_rows: &'static str,
    /// table of (null, sequence, job_key, owner_key, place, reaches, size, data).
    pub(in crate::store) append: &'static str,
    /// table of (null, sequence, job_key).
    pub(in crate::store) discard: &'static str,
    /// sequence, job_key, limit → sequence, body.
    pub(in crate::store) runs_after: &'static str,
    /// sequence, job_key → output.
    pub(in crate::store) output: &'static str,
    /// before, limit, the first sequence, the one after the last → count.
    pub(in crate::store) prune: &'static str,
    /// before, limit, table of (job_key) → count.
    pub(in crate::store) prune_jobs: &'static str,
    /// name, owner, ttl, wait or 0 → owner, token; or no row, if nothing changed.
    pub(in crate::store) acquire: &'static str,
    /// table of (name, owner, ttl, next owner) → places.
    pub(in crate::store) extend: &'static str,
    /// The same, but it skips rows that are locked. `None` where no row is locked alone.
    pub(in crate::store) extend_at_once: Option<&'static str>,
    /// ttl, table of (name, owner) → the places that did not apply. A quicker `extend_at_once` for large batches.
    pub(in crate::store) renew_alike: Option<&'static str>,
    /// name, owner, ttl.
    pub(in crate::store) release_one: &'static str,
    /// name → count.
    pub(in crate::store) clear: &'static str,
    /// from, to → name, token, owner, expires; and a clock row.
    pub(in crate::store) list: &'static str,
    /// before, limit → count.
    pub(in crate::store) forget: &'static str,
}

/// `Queries::acquire` for the dialects that have `ON CONFLICT`.
///
/// The row that would have been inserted has the time as its token. That is
/// from before any wait for the row, which can only make a lock look taken.
/// A waiter's place is written again only when half of it has run out.
/// A first sending that is overtaken by the second must not shorten the lease.
#[cfg(any(feature = "postgres", feature = "sqlite"))]
macro_rules! acquire {
    ($now:expr) => {
        concat!(
            "INSERT INTO tickonce_locks AS l (namespace, name, owner, token, expires)
             VALUES ($1, $2, $3, ", $now, ", ", $now, " + $4)
             ON CONFLICT (namespace, name) DO UPDATE SET
                 token = CASE WHEN l.owner = $3 OR l.expires > excluded.token THEN l.token
                              WHEN l.token < excluded.token THEN excluded.token
                              ELSE l.token + 1 END,
                 owner = CASE WHEN l.expires <= excluded.token THEN $3 ELSE l.owner END,
                 expires = CASE WHEN l.owner = $3 AND l.expires < excluded.expires
                                  OR l.expires <= excluded.token
                                THEN excluded.expires ELSE l.expires END,
                 waiter = CASE WHEN l.owner <> $3 AND l.expires > excluded.token THEN $3
                               ELSE l.waiter END,
                 waiter_expires = CASE WHEN l.owner <> $3 AND l.expires > excluded.token
                                       THEN excluded.token + $5
                                       WHEN l.waiter = $3 THEN 0 ELSE l.waiter_expires END
             WHERE l.owner = $3
                OR (l.waiter_expires <= excluded.token OR l.waiter >= $3)
                   AND (l.expires <= excluded.token
                        OR $5 > 0 AND (l.waiter <> $3 OR l.waiter_expires < excluded.token + $5 / 2))
             RETURNING owner, token"
        )
    };
}
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub(in crate::store) use acquire;

/// `Queries::history`, given the condition for the namespace's runs. Its like have more columns, an index or a condition.
macro_rules! history {
    ($ours:expr) => {
        history!($ours, "", "", "")
    };
    ($ours:expr, $columns:literal, $index:expr, $condition:expr) => {
        // MySQL would not use the key for a comparison of rows.
        concat!(
            "SELECT job, body",
            $columns,
            " FROM tickonce_runs ",
            $index,
            " WHERE ",
            $ours,
            $condition,
            " AND sequence <= $2 AND (sequence < $2 OR job_key < $3)
            ORDER BY sequence DESC, job_key DESC LIMIT $4"
        )
    };
}

/// Given also what stands around an index's name to make the dialect use it.
macro_rules! marked {
    ($ours:expr, $before:literal, $after:literal) => {
        marked!($ours, $before, $after, "state", "node", "job_state", "firing")
    };
    ($ours:expr, $before:literal, $after:literal, $($by:literal),*) => {
        [$(history!($ours, "", concat!($before, "tickonce_runs_", $by, $after), concat!(" AND by_", $by, " = $5"))),*]
    };
}

macro_rules! whole_rows {
    ($ours:expr) => {
        history!($ours, ", sequence, job_key, output", "", "")
    };
}

macro_rules! history_of_job {
    ($ours:expr) => {
        concat!(
            "SELECT job, body FROM tickonce_runs
             WHERE ",
            $ours,
            " AND sequence <= $2 AND job_key = $3
             ORDER BY sequence DESC LIMIT $4"
        )
    };
}

/// Given also what makes the dialect use the index by job.
macro_rules! runs_after {
    ($ours:expr, $index:expr) => {
        concat!(
            "SELECT sequence, body FROM tickonce_runs ",
            $index,
            " WHERE ",
            $ours,
            " AND sequence > $2 AND job_key = $3 ORDER BY sequence LIMIT $4"
        )
    };
}

macro_rules! output {
    ($ours:expr) => {
        concat!(
            "SELECT output FROM tickonce_runs
             WHERE ",
            $ours,
            " AND sequence = $2 AND job_key = $3"
        )
    };
}

/// The condition for the overdue list, but for the buckets: not busy, and not always awake.
macro_rules! is_overdue {
    () => {
        "wake <= $5 AND wake <> 0 AND (flags & 1) < 1"
    };
}

macro_rules! release_one {
    ($now:expr) => {
        concat!(
            "UPDATE tickonce_locks SET owner = '', expires = ",
            $now,
            " + $4
             WHERE namespace = $1 AND name = $2 AND owner = $3"
        )
    };
}

macro_rules! list {
    ($now:expr) => {
        concat!(
            "SELECT name, token, owner, expires FROM tickonce_locks
             WHERE namespace = $1 AND name BETWEEN $2 AND $3 AND expires > ",
            $now,
            "
             UNION ALL SELECT NULL, ",
            $now,
            ", NULL, NULL ORDER BY name"
        )
    };
}

pub(in crate::store) use {
    history, history_of_job, is_overdue, list, marked, output, release_one, runs_after, whole_rows,
};

impl Queries {
    /// Whether the query carries payloads, output and the jobs' secrets. An application's
    /// connection may log a statement's text, so on one of those they are bound.
    #[cfg(feature = "_sql_server")]
    pub(in crate::store) fn is_commit(&self, query: &str) -> bool {
        [self.commit, self.commit_from_inbox, self.append].contains(&query)
    }
}
