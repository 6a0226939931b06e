-- A row for each change in the GPUs that a project uses. `total` is its GPU-milliseconds from its
-- first row until `since`, so any period's use takes two rows.
CREATE TABLE usage (
    project TEXT NOT NULL,
    since BIGINT NOT NULL,
    gpus BIGINT NOT NULL,
    total BIGINT NOT NULL,
    PRIMARY KEY (project, since)
);

CREATE TABLE idle_spells (
    workload TEXT NOT NULL,
    began BIGINT NOT NULL,
    ended BIGINT NOT NULL,
    project TEXT NOT NULL,
    gpus BIGINT NOT NULL,
    would_stop BIGINT,
    PRIMARY KEY (workload, began)
);
CREATE INDEX idle_spells_by_time ON idle_spells (ended);
