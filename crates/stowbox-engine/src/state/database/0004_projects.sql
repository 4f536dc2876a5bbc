CREATE TABLE projects (
    name       TEXT PRIMARY KEY,
    updated_at BIGINT NOT NULL,
    summary    TEXT NOT NULL, -- its line in a listing, which spares reading its files
    row        TEXT NOT NULL
);
