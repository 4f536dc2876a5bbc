-- The one pod that answers for a run now.
CREATE TABLE pods (
    run      TEXT PRIMARY KEY,
    name     TEXT NOT NULL UNIQUE,
    due_at   BIGINT NOT NULL, -- when to look after it, unless it is heard from first
    heard_at BIGINT NOT NULL,
    row      TEXT NOT NULL,
    sealed   BLOB             -- the whole request, until the pod has begun
);

CREATE INDEX due_pods ON pods (due_at);

-- The logs of runs in pods, in pieces.
CREATE TABLE logs (
    run   TEXT NOT NULL,
    start BIGINT NOT NULL,
    bytes BLOB NOT NULL,
    PRIMARY KEY (run, start)
);
