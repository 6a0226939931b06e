-- Who last suspended the job and when, as JSON. It stays when the job is resumed.
ALTER TABLE jobs ADD COLUMN suspension TEXT;
