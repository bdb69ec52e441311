-- From format 1, if the tables have that. Stop the nodes of the first release before: in
-- every namespace, they can do nothing afterwards. Each step commits, and can be repeated.
SET @is_old = EXISTS (
    SELECT 1 FROM information_schema.columns
    WHERE table_schema = DATABASE() AND table_name = 'tickonce_records' AND column_name = 'route');
SET @has_bucket = EXISTS (
    SELECT 1 FROM information_schema.columns
    WHERE table_schema = DATABASE() AND table_name = 'tickonce_records' AND column_name = 'bucket');

-- Until a job is rewritten, it is in the bucket that every node reads.
SET @step = IF(@is_old AND NOT @has_bucket, '
    ALTER TABLE tickonce_records ADD COLUMN bucket SMALLINT NOT NULL DEFAULT 1024,
    ADD INDEX tickonce_records_due (namespace, kind, wake, bucket),
        ADD COLUMN line_position VARBINARY(80), ADD INDEX tickonce_records_line (namespace, line_position)', 'DO 0');
PREPARE step FROM @step; EXECUTE step;
SET @has_marks = EXISTS (
    SELECT 1 FROM information_schema.columns
    WHERE table_schema = DATABASE() AND table_name = 'tickonce_runs' AND column_name = 'by_state');
SET @step = IF(@is_old AND NOT @has_marks, '
    ALTER TABLE tickonce_runs
        ADD COLUMN by_state INT, ADD INDEX tickonce_runs_state (by_state, namespace, sequence, job_key),
        ADD COLUMN by_node INT, ADD INDEX tickonce_runs_node (by_node, namespace, sequence, job_key),
        ADD COLUMN by_job_state INT, ADD INDEX tickonce_runs_job_state (by_job_state, namespace, sequence, job_key),
        ADD COLUMN by_firing INT, ADD INDEX tickonce_runs_firing (by_firing, namespace, sequence, job_key)', 'DO 0');
PREPARE step FROM @step;
EXECUTE step;

-- Before the last step, since the first release would take its result for damage.
SET @step = IF(@is_old, 'INSERT IGNORE INTO tickonce_schema VALUES (2)', 'DO 0');
PREPARE step FROM @step; EXECUTE step;
SET @step = IF(@is_old, 'DELETE FROM tickonce_schema WHERE version < 2', 'DO 0');
PREPARE step FROM @step; EXECUTE step;
SET @step = IF(@is_old, '
    INSERT IGNORE INTO tickonce_records (namespace, kind, name, version, route, flags, state, spec)
    SELECT DISTINCT namespace, 0, ''migration'', 0, 0, 0, '''', '''' FROM tickonce_records WHERE kind = 1', 'DO 0');
PREPARE step FROM @step; EXECUTE step;
SET @step = IF(@is_old, '
    ALTER TABLE tickonce_records CHANGE route head_route BIGINT NOT NULL,
    DROP INDEX tickonce_records_wake', 'DO 0');
PREPARE step FROM @step; EXECUTE step;
DEALLOCATE PREPARE step;
