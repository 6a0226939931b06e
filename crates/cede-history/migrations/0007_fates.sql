-- What became of victims beyond being stopped. One that is moved may also be frozen, or save on SIGTERM.
CREATE TABLE victim_fates (
    preemption TEXT NOT NULL,
    victim TEXT NOT NULL,
    kind TEXT NOT NULL,
    happened BIGINT NOT NULL,
    fate TEXT NOT NULL, -- JSON
    PRIMARY KEY (preemption, victim, kind)
);
CREATE INDEX victim_fates_by_victim ON victim_fates (victim, happened);

-- How each victim saved its work at the time of its stop.
CREATE TABLE victim_habits (
    preemption TEXT NOT NULL,
    victim TEXT NOT NULL,
    save_time BIGINT, -- NULL if it could not be asked to save
    save_interval BIGINT, -- NULL if none was known
    PRIMARY KEY (preemption, victim)
);
