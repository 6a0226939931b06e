-- Usage by tenant, project, user and model. It goes on where the table `usage` ends.

-- One measure of the GPUs of one model that one user has in one project, while that is in one tenant.
CREATE TABLE usage_streams (
    id BIGINT NOT NULL PRIMARY KEY,
    measure TEXT NOT NULL, -- held, borrowed, idle or reserved; or project, for all that the project holds
    project TEXT NOT NULL,
    tenants TEXT NOT NULL, -- JSON, from the top down
    submitter TEXT NOT NULL, -- empty where it is not known, as is the model
    model TEXT NOT NULL
);
CREATE INDEX usage_streams_by_project ON usage_streams (project, submitter);

-- A row for each change of a stream. `total` is its GPU-milliseconds until `since`, so any period
-- takes two rows.
CREATE TABLE usage_levels (
    stream BIGINT NOT NULL,
    since BIGINT NOT NULL,
    gpus BIGINT NOT NULL, -- 72,072,000 to a card
    total BIGINT NOT NULL,
    PRIMARY KEY (stream, since)
);

-- What each run, idle spell and reservation that goes on adds to the streams.
CREATE TABLE usage_sources (
    name TEXT NOT NULL PRIMARY KEY,
    source TEXT NOT NULL -- JSON
);

-- One row, for the last pass that was stored. Whoever writes the three tables above locks it.
CREATE TABLE usage_writer (
    term BIGINT NOT NULL, -- the time of its scheduler's first pass
    pass BIGINT NOT NULL,
    heard BIGINT NOT NULL
);
INSERT INTO usage_writer (term, pass, heard) VALUES (0, 0, 0);

-- What each victim held when it was stopped.
CREATE TABLE victim_gpus (
    preemption TEXT NOT NULL,
    victim TEXT NOT NULL,
    model TEXT NOT NULL,
    tenants TEXT NOT NULL,
    submitter TEXT NOT NULL,
    part DOUBLE PRECISION NOT NULL, -- of its GPUs, on this model
    gpus DOUBLE PRECISION NOT NULL, -- of all models
    PRIMARY KEY (preemption, victim, model)
);

-- NULL in earlier rows, which are of whole cards.
ALTER TABLE idle_spells ADD COLUMN exact_gpus DOUBLE PRECISION;
ALTER TABLE withdrawals ADD COLUMN exact_gpus DOUBLE PRECISION;
