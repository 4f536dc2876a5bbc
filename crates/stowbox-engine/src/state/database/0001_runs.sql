CREATE TABLE runs (
    id         TEXT PRIMARY KEY,
    workspace  TEXT NOT NULL,
    state      TEXT NOT NULL,
    created_at BIGINT NOT NULL, -- microseconds since 1970, as is every time here
    due_at     BIGINT,          -- when to retry an undelivered run, or to delete a done one's log
    request    TEXT NOT NULL,
    record     TEXT NOT NULL,
    progress   TEXT NOT NULL,
    sealed     BLOB             -- the caller's credentials, until the run is done
);

CREATE UNIQUE INDEX one_sandbox_a_workspace ON runs (workspace)
    WHERE state IN ('starting', 'running', 'finishing');
CREATE INDEX unfinished_runs ON runs (created_at) WHERE state <> 'done';
CREATE INDEX due_runs ON runs (due_at) WHERE due_at IS NOT NULL;

CREATE TABLE workspaces (
    name       TEXT PRIMARY KEY,
    expires_at BIGINT,
    row        TEXT NOT NULL
);

CREATE INDEX expiring_workspaces ON workspaces (expires_at) WHERE expires_at IS NOT NULL;
