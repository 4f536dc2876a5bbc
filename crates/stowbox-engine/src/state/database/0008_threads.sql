-- additive
-- The id of the thread's first run. It is NULL in a row that an older program wrote, until
-- `join_threads` has seen that row.
ALTER TABLE runs ADD COLUMN thread TEXT;

CREATE INDEX runs_by_thread ON runs (thread, created_at, id);
