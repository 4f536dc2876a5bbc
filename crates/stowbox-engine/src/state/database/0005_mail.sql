-- `agent` is the name of an agent's workspace.

CREATE TABLE mail_threads (
    id         TEXT PRIMARY KEY,
    agent      TEXT NOT NULL,
    updated_at BIGINT NOT NULL,
    row        TEXT NOT NULL
);

CREATE INDEX latest_mail_threads ON mail_threads (agent, updated_at);

CREATE TABLE mail_incoming (
    id         TEXT PRIMARY KEY,
    agent      TEXT NOT NULL,
    thread     TEXT,
    message_id TEXT,
    sender     TEXT NOT NULL,
    state      TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    row        TEXT NOT NULL
);

CREATE INDEX latest_mail_incoming ON mail_incoming (agent, created_at);
CREATE INDEX mail_incoming_by_state ON mail_incoming (agent, state, created_at);
CREATE INDEX mail_incoming_by_thread ON mail_incoming (agent, thread);
CREATE INDEX mail_incoming_by_message_id ON mail_incoming (agent, message_id);

CREATE TABLE mail_outgoing (
    id         TEXT PRIMARY KEY,
    agent      TEXT NOT NULL,
    thread     TEXT,
    cause      TEXT,
    message_id TEXT NOT NULL,
    file       TEXT,
    written_at BIGINT,
    state      TEXT NOT NULL,
    to_file    BIGINT NOT NULL, -- 1 while its file is yet to be moved
    to_tell    BIGINT NOT NULL, -- 1 while the agent is yet to hear that it failed
    created_at BIGINT NOT NULL,
    row        TEXT NOT NULL
);

CREATE INDEX latest_mail_outgoing ON mail_outgoing (agent, created_at);
CREATE INDEX mail_outgoing_by_state ON mail_outgoing (agent, state, created_at);
CREATE INDEX mail_outgoing_by_thread ON mail_outgoing (agent, thread);
CREATE INDEX mail_outgoing_by_message_id ON mail_outgoing (agent, message_id);
CREATE INDEX unfiled_mail ON mail_outgoing (agent) WHERE to_file = 1;

-- A mail as it came, or as its JSON was written, until `mail.keep` has passed.
CREATE TABLE mail_contents (
    mail       TEXT PRIMARY KEY,
    agent      TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    content    BLOB NOT NULL
);

CREATE INDEX oldest_mail_contents ON mail_contents (agent, created_at);

CREATE TABLE mail_positions (
    agent TEXT PRIMARY KEY,
    row   TEXT NOT NULL
);
