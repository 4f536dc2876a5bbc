CREATE TABLE secrets (
    project TEXT NOT NULL, -- empty for a secret of every project
    name    TEXT NOT NULL,
    row     TEXT NOT NULL,
    sealed  BLOB NOT NULL,
    PRIMARY KEY (project, name)
);

CREATE TABLE learnings (
    id         TEXT PRIMARY KEY,
    project    TEXT NOT NULL, -- empty for the runs that have none
    run        TEXT,
    created_at BIGINT NOT NULL,
    row        TEXT NOT NULL
);

CREATE INDEX learnings_of_a_project ON learnings (project, created_at);
CREATE INDEX learnings_of_a_run ON learnings (run);
