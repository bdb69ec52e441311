-- One implicit transaction. The lock lines up nodes that start together, since
-- IF NOT EXISTS alone still fails when two create the same table at once.
SET LOCAL client_min_messages = warning;
SELECT pg_advisory_xact_lock(8388345094036415333); -- "tickonce" in ASCII

CREATE TABLE IF NOT EXISTS tickonce_schema (version bigint PRIMARY KEY);

-- Pages are left half empty, and the index knows only the second of a wake. So most
-- claims, and the ends of runs, find room beside the old row and change no index.
CREATE TABLE IF NOT EXISTS tickonce_records (
    version   bigint NOT NULL,
    wake      bigint,
    wake_second bigint GENERATED ALWAYS AS (wake / 1000000) STORED,
    head_route bigint NOT NULL,
    flags     bigint NOT NULL,
    kind      smallint NOT NULL,
    bucket    smallint NOT NULL DEFAULT 1024,
    namespace text COLLATE "C" NOT NULL,
    name      text COLLATE "C" NOT NULL,
    state     text NOT NULL,
    spec      text NOT NULL,
    line_position text COLLATE "C",
    PRIMARY KEY (namespace, kind, name)
) WITH (fillfactor = 50);
-- POSIX sorts as C does. Queries name it to keep the planner from the primary key, which reads the whole
-- namespace and looks as cheap until the table has statistics. An expression would lose those statistics.
CREATE INDEX IF NOT EXISTS tickonce_records_wake
    ON tickonce_records (namespace COLLATE "POSIX", kind, wake_second, bucket) WHERE wake_second IS NOT NULL;
CREATE INDEX IF NOT EXISTS tickonce_records_line
    ON tickonce_records (namespace COLLATE "POSIX", line_position) WHERE line_position IS NOT NULL;

CREATE TABLE IF NOT EXISTS tickonce_runs (
    namespace_key bigint NOT NULL,
    sequence  bigint NOT NULL,
    job_key   bigint NOT NULL,
    finished  bigint,
    namespace text COLLATE "C" NOT NULL,
    job       text COLLATE "C" NOT NULL,
    body      text NOT NULL,
    output    bytea,
    by_state integer,
    by_node integer,
    by_job_state integer,
    by_firing integer,
    PRIMARY KEY (namespace_key, sequence, job_key)
) WITH (fillfactor = 50);
CREATE INDEX IF NOT EXISTS tickonce_runs_job ON tickonce_runs (job_key, namespace_key, sequence);
CREATE INDEX IF NOT EXISTS tickonce_runs_state
    ON tickonce_runs (by_state, namespace_key, sequence, job_key) WHERE by_state IS NOT NULL;
CREATE INDEX IF NOT EXISTS tickonce_runs_node
    ON tickonce_runs (by_node, namespace_key, sequence, job_key) WHERE by_node IS NOT NULL;
CREATE INDEX IF NOT EXISTS tickonce_runs_job_state
    ON tickonce_runs (by_job_state, namespace_key, sequence, job_key) WHERE by_job_state IS NOT NULL;
CREATE INDEX IF NOT EXISTS tickonce_runs_firing
    ON tickonce_runs (by_firing, namespace_key, sequence, job_key) WHERE by_firing IS NOT NULL;

-- Output that is too long for its run's row, or is still being written.
CREATE TABLE IF NOT EXISTS tickonce_output (
    namespace text COLLATE "C" NOT NULL,
    sequence  bigint NOT NULL,
    job_key   bigint NOT NULL,
    place     bigint NOT NULL,
    owner_key bigint NOT NULL,
    reaches   bigint NOT NULL,
    size      bigint NOT NULL,
    data      bytea NOT NULL,
    PRIMARY KEY (namespace, sequence, job_key, place)
);
CREATE INDEX IF NOT EXISTS tickonce_output_owner
    ON tickonce_output (owner_key, namespace, sequence, job_key, place);

CREATE TABLE IF NOT EXISTS tickonce_locks (
    token     bigint NOT NULL,
    expires   bigint NOT NULL,
    waiter_expires bigint NOT NULL DEFAULT 0,
    namespace text COLLATE "C" NOT NULL,
    name      text COLLATE "C" NOT NULL,
    owner     text COLLATE "C" NOT NULL,
    waiter    text COLLATE "C" NOT NULL DEFAULT '',
    PRIMARY KEY (namespace, name)
) WITH (fillfactor = 50);
-- Statistics from when the table was small would say that a namespace has
-- a row or two, and each batch of renewals would read all of them.
ALTER TABLE tickonce_locks ALTER namespace SET (n_distinct = 1);

-- At its default pace autovacuum falls behind a busy node, and the tables grow without end.
-- To give their last pages back it would lock them whole, and those are soon needed again.
ALTER TABLE tickonce_records SET (autovacuum_vacuum_cost_limit = 10000, vacuum_truncate = false);
ALTER TABLE tickonce_runs SET (autovacuum_vacuum_cost_limit = 10000, vacuum_truncate = false);

-- Applications add tasks here, and nodes take them away.
CREATE TABLE IF NOT EXISTS tickonce_inbox (
    id        bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    added     bigint NOT NULL DEFAULT (date_part('epoch', clock_timestamp()) * 1e6)::bigint,
    namespace text COLLATE "C" NOT NULL DEFAULT 'default' CHECK (namespace <> ''),
    action    text,
    handler   text,
    task_key  text COLLATE "C",
    payload   text,
    due       text,
    delay     text,
    error     text NOT NULL DEFAULT ''
);

CREATE INDEX IF NOT EXISTS tickonce_inbox_waiting ON tickonce_inbox (namespace, id) WHERE error = '';
CREATE INDEX IF NOT EXISTS tickonce_inbox_refused ON tickonce_inbox (namespace, id) WHERE error <> '';
CREATE INDEX IF NOT EXISTS tickonce_inbox_key ON tickonce_inbox (task_key) WHERE task_key IS NOT NULL;

INSERT INTO tickonce_schema VALUES (2) ON CONFLICT DO NOTHING;
DELETE FROM tickonce_schema WHERE version < 2;
