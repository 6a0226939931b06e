CREATE TABLE audit (
    id TEXT NOT NULL PRIMARY KEY,
    happened BIGINT NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    project TEXT NOT NULL, -- empty for what belongs to none
    entry TEXT NOT NULL -- JSON
);
CREATE INDEX audit_by_time ON audit (happened, id);
