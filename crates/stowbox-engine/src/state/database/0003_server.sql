ALTER TABLE runs ADD COLUMN project TEXT;

CREATE INDEX runs_by_age ON runs (created_at, id);
CREATE INDEX runs_by_state ON runs (state, created_at, id);
CREATE INDEX runs_by_project ON runs (project, created_at, id) WHERE project IS NOT NULL;
CREATE INDEX runs_by_workspace ON runs (workspace, created_at, id);

CREATE TABLE tokens (
    name TEXT PRIMARY KEY,
    hash TEXT NOT NULL UNIQUE,
    row  TEXT NOT NULL
);

CREATE TABLE idempotency_keys (
    key        TEXT PRIMARY KEY, -- a hash of the caller and its key
    run        TEXT NOT NULL,
    asked      TEXT NOT NULL,    -- a hash of the request
    created_at BIGINT NOT NULL
);

CREATE INDEX idempotency_keys_by_age ON idempotency_keys (created_at);

-- The webhooks that are owed.
CREATE TABLE announcements (
    run             TEXT PRIMARY KEY,
    tries           BIGINT NOT NULL,
    due_at          BIGINT NOT NULL,
    has_told_of_end BIGINT NOT NULL
);
