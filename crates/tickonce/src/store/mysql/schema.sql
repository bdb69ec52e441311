-- Text is kept as bytes: no collation that both servers have tells 'a' from 'a '.

CREATE TABLE IF NOT EXISTS tickonce_schema (version BIGINT PRIMARY KEY) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS tickonce_records (
    namespace VARBINARY(255) NOT NULL,
    kind      SMALLINT NOT NULL,
    name      VARBINARY(255) NOT NULL,
    -- Null only inside the transaction that creates the row.
    version   BIGINT,
    wake      BIGINT,
    head_route BIGINT NOT NULL,
    flags     BIGINT NOT NULL,
    state     LONGBLOB NOT NULL,
    spec      LONGBLOB NOT NULL,
    bucket    SMALLINT NOT NULL DEFAULT 1024,
    line_position VARBINARY(80),
    PRIMARY KEY (namespace, kind, name),
    INDEX tickonce_records_due (namespace, kind, wake, bucket),
    INDEX tickonce_records_line (namespace, line_position)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS tickonce_runs (
    namespace VARBINARY(255) NOT NULL,
    sequence  BIGINT NOT NULL,
    job_key   BIGINT NOT NULL,
    job       VARBINARY(255) NOT NULL,
    finished  BIGINT,
    body      LONGBLOB NOT NULL,
    output    LONGBLOB,
    by_state INT,
    by_node INT,
    by_job_state INT,
    by_firing INT,
    PRIMARY KEY (namespace, sequence, job_key),
    INDEX tickonce_runs_job (job_key, namespace, sequence),
    INDEX tickonce_runs_state (by_state, namespace, sequence, job_key),
    INDEX tickonce_runs_node (by_node, namespace, sequence, job_key),
    INDEX tickonce_runs_job_state (by_job_state, namespace, sequence, job_key),
    INDEX tickonce_runs_firing (by_firing, namespace, sequence, job_key)
) ENGINE = InnoDB;

-- Output that is too long for its run's row, or is still being written.
CREATE TABLE IF NOT EXISTS tickonce_output (
    namespace VARBINARY(255) NOT NULL,
    sequence  BIGINT NOT NULL,
    job_key   BIGINT NOT NULL,
    place     BIGINT NOT NULL,
    owner_key BIGINT NOT NULL,
    reaches   BIGINT NOT NULL,
    size      BIGINT NOT NULL,
    data      LONGBLOB NOT NULL,
    PRIMARY KEY (namespace, sequence, job_key, place),
    INDEX tickonce_output_owner (owner_key, namespace, sequence, job_key, place)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS tickonce_locks (
    namespace VARBINARY(255) NOT NULL,
    name      VARBINARY(255) NOT NULL,
    owner     VARBINARY(255) NOT NULL,
    token     BIGINT NOT NULL,
    expires   BIGINT NOT NULL,
    waiter    VARBINARY(255) NOT NULL DEFAULT '',
    waiter_expires BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (namespace, name)
) ENGINE = InnoDB;

-- Applications add tasks here, and nodes take them away.
CREATE TABLE IF NOT EXISTS tickonce_inbox (
    id        BIGINT PRIMARY KEY AUTO_INCREMENT,
    added     BIGINT NOT NULL DEFAULT (TIMESTAMPDIFF(MICROSECOND, '1970-01-01 00:00:00', UTC_TIMESTAMP(6))),
    namespace VARBINARY(255) NOT NULL DEFAULT 'default' CHECK (namespace <> ''),
    action    VARCHAR(255),
    handler   VARCHAR(255),
    task_key  VARCHAR(255),
    payload   LONGTEXT,
    due       VARCHAR(255),
    delay     VARCHAR(255),
    error     VARCHAR(255) NOT NULL DEFAULT '',
    INDEX tickonce_inbox_waiting (namespace, error, id),
    INDEX tickonce_inbox_key (task_key)
) ENGINE = InnoDB CHARACTER SET = utf8mb4 COLLATE = utf8mb4_bin;

INSERT IGNORE INTO tickonce_schema VALUES (2);
DELETE FROM tickonce_schema WHERE version < 2
