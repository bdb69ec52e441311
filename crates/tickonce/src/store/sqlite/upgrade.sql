-- From format 1. Until a job is rewritten, it is in the bucket that every node reads.
ALTER TABLE tickonce_records RENAME COLUMN route TO head_route;
ALTER TABLE tickonce_records ADD COLUMN bucket INTEGER NOT NULL DEFAULT 1024;
ALTER TABLE tickonce_records ADD COLUMN line_position TEXT;
DROP INDEX IF EXISTS tickonce_records_wake;
ALTER TABLE tickonce_runs ADD COLUMN by_state INTEGER;
ALTER TABLE tickonce_runs ADD COLUMN by_node INTEGER;
ALTER TABLE tickonce_runs ADD COLUMN by_job_state INTEGER;
ALTER TABLE tickonce_runs ADD COLUMN by_firing INTEGER;
INSERT INTO tickonce_records (namespace, kind, name, version, head_route, flags, state, spec)
SELECT DISTINCT namespace, 0, 'migration', 0, 0, 0, '', '' FROM tickonce_records WHERE kind = 1;
