-- What a workspace stands for in the E2B API. A row goes when its workspace does.
CREATE TABLE workspace_roles (
    workspace TEXT PRIMARY KEY,
    role      TEXT NOT NULL, -- lease, snapshot or volume
    run       TEXT,          -- a lease's latest run
    row       TEXT NOT NULL
);
