-- Tells one store from another, whatever URL it is served at.
CREATE TABLE identity (id TEXT NOT NULL);
INSERT INTO identity VALUES (lower(hex(randomblob(16))));

-- The service's tuning jobs.
CREATE TABLE jobs (
  position INTEGER PRIMARY KEY,  -- order of arrival
  id TEXT NOT NULL UNIQUE,
  key TEXT NOT NULL,  -- equal for equal requests
  created TEXT NOT NULL,
  gpu TEXT NOT NULL,
  arch INTEGER NOT NULL,
  sm_count INTEGER NOT NULL,
  shared_bytes INTEGER NOT NULL,
  ended INTEGER,  -- order of ending; NULL until then
  json TEXT NOT NULL  -- its request, and once it has ended, its outcome
);
CREATE INDEX jobs_by_key ON jobs (key, ended);
CREATE INDEX jobs_by_end ON jobs (ended);

-- The first answer given under a pin's name, which later askers get too.
CREATE TABLE pins (
  name TEXT NOT NULL,
  question TEXT NOT NULL,
  used INTEGER NOT NULL,  -- the day, since 1970, on which it was last asked for
  answer TEXT NOT NULL,
  PRIMARY KEY (name, question)
);
CREATE INDEX pins_by_use ON pins (used);

-- How far `sync` has sent this store's records to another.
CREATE TABLE peers (
  identity TEXT PRIMARY KEY,
  position INTEGER NOT NULL,
  id TEXT NOT NULL  -- of the record at that position, which pruning may give to another
);
