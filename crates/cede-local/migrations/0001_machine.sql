-- Projects, Reservations, Settings and PriorityClasses. `state` is a project's meter or a reservation's booking.
CREATE TABLE objects (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    version INTEGER NOT NULL,
    created INTEGER NOT NULL,
    spec TEXT NOT NULL,
    state TEXT,
    PRIMARY KEY (kind, name)
);

CREATE TABLE jobs (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL,
    submitted INTEGER NOT NULL,
    job TEXT NOT NULL,
    token_hash TEXT NOT NULL,
    standing TEXT NOT NULL DEFAULT '{}',
    cards TEXT NOT NULL DEFAULT '[]',
    suspended INTEGER NOT NULL DEFAULT 0,
    cancelled INTEGER NOT NULL DEFAULT 0,
    ending TEXT
);
CREATE UNIQUE INDEX one_live_job_for_each_id ON jobs (id) WHERE ending IS NULL;
CREATE INDEX jobs_by_id ON jobs (id, number);
CREATE INDEX live_jobs_by_token ON jobs (token_hash) WHERE ending IS NULL;

CREATE TABLE tokens (
    hash TEXT PRIMARY KEY,
    user TEXT NOT NULL,
    groups TEXT NOT NULL,
    administrator INTEGER NOT NULL,
    expires INTEGER NOT NULL
);

INSERT INTO objects (kind, name, version, created, spec)
VALUES ('Project', 'default', 1, 0, '{"description":"Open to every user of this machine"}');
