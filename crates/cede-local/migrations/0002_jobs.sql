-- The environment and the limits that a job was submitted from. An array's jobs share one.
CREATE TABLE shells (
    number INTEGER PRIMARY KEY,
    shell TEXT NOT NULL
);

-- The name as it was given. `stem` is the id without an array's index.
ALTER TABLE jobs ADD COLUMN name TEXT NOT NULL DEFAULT '';
ALTER TABLE jobs ADD COLUMN stem TEXT NOT NULL DEFAULT '';
ALTER TABLE jobs ADD COLUMN submitter TEXT NOT NULL DEFAULT '';
-- Shared by an array's jobs. A job that is submitted again hands it on, and is left with NULL.
ALTER TABLE jobs ADD COLUMN family INTEGER;
ALTER TABLE jobs ADD COLUMN shell INTEGER;
ALTER TABLE jobs ADD COLUMN course TEXT NOT NULL DEFAULT '{}';
ALTER TABLE jobs ADD COLUMN ended INTEGER;
-- What its log counts for against the space for logs. NULL until it has ended and been measured.
ALTER TABLE jobs ADD COLUMN log_bytes INTEGER;
ALTER TABLE jobs ADD COLUMN log_removed INTEGER NOT NULL DEFAULT 0;

INSERT INTO shells (number, shell)
SELECT number, json_object('environment', job -> '$.environment') FROM jobs WHERE ending IS NULL;

-- Logs that were stored before there was a bound count for nothing, and so are never removed.
UPDATE jobs SET
    name = job ->> '$.name',
    stem = id,
    submitter = job ->> '$.submitter',
    family = number,
    shell = CASE WHEN ending IS NULL THEN number END,
    ended = CAST(round(unixepoch(ending ->> '$.at', 'subsec') * 1000) AS INTEGER),
    log_bytes = 0,
    job = json_remove(job, '$.environment');

CREATE INDEX jobs_by_name ON jobs (name, family);
CREATE INDEX jobs_by_family ON jobs (family);
CREATE INDEX jobs_by_shell ON jobs (shell, ended);
CREATE INDEX jobs_by_end ON jobs (ended);
CREATE INDEX logs_to_bound ON jobs (number) WHERE log_bytes IS NULL;
CREATE INDEX logs_that_count ON jobs (ended, log_bytes) WHERE log_bytes > 0;

-- What the history may not have stored yet. Each is written with the standings that it tells of.
CREATE TABLE memos (memo TEXT NOT NULL);
