-- Times are milliseconds since the Unix epoch, and costs GPU-milliseconds.

-- What the engine reported. A step happens once for each victim, so storing it again changes nothing.
CREATE TABLE preemption_entries (
    preemption TEXT NOT NULL,
    kind TEXT NOT NULL,
    victim TEXT NOT NULL, -- empty for a step of the whole preemption
    happened BIGINT NOT NULL,
    step TEXT NOT NULL, -- JSON
    PRIMARY KEY (preemption, kind, victim)
);

-- The other tables follow from the entries, and serve filters and totals.
CREATE TABLE preemptions (
    id TEXT NOT NULL PRIMARY KEY,
    decided BIGINT NOT NULL,
    preemptor TEXT NOT NULL,
    project TEXT NOT NULL
);
CREATE INDEX preemptions_by_time ON preemptions (decided, id);
CREATE INDEX preemptions_by_project ON preemptions (project, decided);

CREATE TABLE preemption_victims (
    preemption TEXT NOT NULL,
    workload TEXT NOT NULL,
    whole TEXT NOT NULL, -- the service that it is a replica of, or else itself
    project TEXT NOT NULL,
    cause TEXT NOT NULL,
    predicted BIGINT NOT NULL,
    stopped BIGINT,
    lost BIGINT,
    time_to_resume BIGINT,
    PRIMARY KEY (preemption, workload)
);
CREATE INDEX preemption_victims_by_project ON preemption_victims (project, stopped);
CREATE INDEX preemption_victims_by_time ON preemption_victims (stopped);

-- Every project that any table names, deleted ones included.
CREATE TABLE projects (name TEXT NOT NULL PRIMARY KEY);
