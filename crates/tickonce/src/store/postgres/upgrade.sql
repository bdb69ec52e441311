-- From format 1, if the tables have that. Stop the nodes of the first release before: in
-- every namespace, they can do nothing afterwards. The rest of the transaction builds the index.
SET LOCAL statement_timeout = 0;
SELECT pg_advisory_xact_lock(8388345094036415333);
SET LOCAL lock_timeout = '2s';
DO $$ BEGIN
    IF EXISTS (SELECT FROM pg_attribute WHERE attrelid = to_regclass('tickonce_records') AND attname = 'route') THEN
        ALTER TABLE tickonce_records RENAME route TO head_route;
        -- Until a job is rewritten, it is in the bucket that every node reads.
        ALTER TABLE tickonce_records ADD bucket smallint NOT NULL DEFAULT 1024;
        ALTER TABLE tickonce_records ADD line_position text COLLATE "C";
        DROP INDEX IF EXISTS tickonce_records_wake;
        ALTER TABLE tickonce_runs
            ADD by_state integer, ADD by_node integer, ADD by_job_state integer, ADD by_firing integer;
        INSERT INTO tickonce_records (namespace, kind, name, version, head_route, flags, state, spec)
        SELECT DISTINCT namespace, 0, 'migration', 0, 0, 0, '', '' FROM tickonce_records WHERE kind = 1;
    END IF;
END $$;

