CREATE TABLE IF NOT EXISTS tickonce_schema (version INTEGER PRIMARY KEY);

CREATE TABLE IF NOT EXISTS tickonce_records (
    namespace TEXT NOT NULL,
    kind      INTEGER NOT NULL,
    name      TEXT NOT NULL,
    version   INTEGER NOT NULL,
    wake      INTEGER,
    head_route INTEGER NOT NULL,
    flags     INTEGER NOT NULL,
    state     TEXT NOT NULL,
    spec      TEXT NOT NULL,
    bucket    INTEGER NOT NULL DEFAULT 1024,
    line_position TEXT,
    PRIMARY KEY (namespace, kind, name)
);
CREATE INDEX IF NOT EXISTS tickonce_records_wake
    ON tickonce_records (namespace, kind, wake, bucket) WHERE wake IS NOT NULL;

CREATE INDEX IF NOT EXISTS tickonce_records_line ON tickonce_records (namespace, line_position)
    WHERE line_position IS NOT NULL;

CREATE TABLE IF NOT EXISTS tickonce_runs (
    namespace TEXT NOT NULL,
    sequence  INTEGER NOT NULL,
    job_key   INTEGER NOT NULL,
    job       TEXT NOT NULL,
    finished  INTEGER,
    body      TEXT NOT NULL,
    output    BLOB,
    by_state INTEGER,
    by_node INTEGER,
    by_job_state INTEGER,
    by_firing INTEGER,
    PRIMARY KEY (namespace, sequence, job_key)
);
CREATE INDEX IF NOT EXISTS tickonce_runs_job ON tickonce_runs (job_key, namespace, sequence);
CREATE INDEX IF NOT EXISTS tickonce_runs_state
    ON tickonce_runs (by_state, namespace, sequence, job_key) WHERE by_state IS NOT NULL;
CREATE INDEX IF NOT EXISTS tickonce_runs_node
    ON tickonce_runs (by_node, namespace, sequence, job_key) WHERE by_node IS NOT NULL;
CREATE INDEX IF NOT EXISTS tickonce_runs_job_state
    ON tickonce_runs (by_job_state, namespace, sequence, job_key) WHERE by_job_state IS NOT NULL;
CREATE INDEX IF NOT EXISTS tickonce_runs_firing
    ON tickonce_runs (by_firing, namespace, sequence, job_key) WHERE by_firing IS NOT NULL;

-- Output that is too long for its run's row, or is still being written.
CREATE TABLE IF NOT EXISTS tickonce_output (
    namespace TEXT NOT NULL,
    sequence  INTEGER NOT NULL,
    job_key   INTEGER NOT NULL,
    place     INTEGER NOT NULL,
    owner_key INTEGER NOT NULL,
    reaches   INTEGER NOT NULL,
    size      INTEGER NOT NULL,
    data      BLOB NOT NULL,
    PRIMARY KEY (namespace, sequence, job_key, place)
);
CREATE INDEX IF NOT EXISTS tickonce_output_owner
    ON tickonce_output (owner_key, namespace, sequence, job_key, place);

CREATE TABLE IF NOT EXISTS tickonce_locks (
    namespace TEXT NOT NULL,
    name      TEXT NOT NULL,
    owner     TEXT NOT NULL,
    token     INTEGER NOT NULL,
    expires   INTEGER NOT NULL,
    waiter    TEXT NOT NULL DEFAULT '',
    waiter_expires INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (namespace, name)
) WITHOUT ROWID;

-- Applications add tasks here, and nodes take them away.
CREATE TABLE IF NOT EXISTS tickonce_inbox (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    added     INTEGER NOT NULL DEFAULT (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000),
    namespace TEXT NOT NULL DEFAULT 'default' CHECK (namespace <> ''),
    action    TEXT,
    handler   TEXT,
    task_key  TEXT,
    payload   TEXT,
    due       TEXT,
    delay     TEXT,
    error     TEXT NOT NULL DEFAULT ''
);

CREATE INDEX IF NOT EXISTS tickonce_inbox_waiting ON tickonce_inbox (namespace, error, id);
CREATE INDEX IF NOT EXISTS tickonce_inbox_key ON tickonce_inbox (task_key) WHERE task_key IS NOT NULL;

INSERT OR IGNORE INTO tickonce_schema VALUES (2);
DELETE FROM tickonce_schema WHERE version < 2;
