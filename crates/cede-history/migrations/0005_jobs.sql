CREATE TABLE jobs (
    id TEXT NOT NULL PRIMARY KEY, -- its time of submission and its name, which may be used again
    ended BIGINT NOT NULL,
    project TEXT NOT NULL,
    job TEXT NOT NULL -- JSON
);
CREATE INDEX jobs_by_time ON jobs (ended, id);
