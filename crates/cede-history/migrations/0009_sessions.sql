CREATE TABLE sessions (
    id TEXT NOT NULL PRIMARY KEY, -- derived from the cookie, which cannot be found from it
    holder TEXT NOT NULL,
    method TEXT NOT NULL,
    began BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    sealed TEXT NOT NULL -- the credentials, under a key that only the cookie gives
);
CREATE INDEX sessions_by_holder ON sessions (holder, began);
CREATE INDEX sessions_by_time ON sessions (began);
CREATE INDEX sessions_by_expiry ON sessions (expires);
