-- A problem on a kind of GPU. Rows from other programs have no family, and know only a GPU's name.
CREATE TABLE subjects (
  id INTEGER PRIMARY KEY,
  problem TEXT NOT NULL,
  gpu TEXT NOT NULL,
  arch INTEGER NOT NULL,
  sm_count INTEGER NOT NULL,
  shared_bytes INTEGER NOT NULL,
  family TEXT NOT NULL,
  UNIQUE (problem, gpu, arch, sm_count)
);
CREATE INDEX subjects_by_family ON subjects (family);

-- `json` is the exported row and holds everything. The other columns only help to find it.
CREATE TABLE records (
  position INTEGER PRIMARY KEY,  -- order of arrival
  subject INTEGER NOT NULL REFERENCES subjects,
  ts TEXT NOT NULL,
  id TEXT NOT NULL,  -- the hash of `json`
  import INTEGER NOT NULL,  -- the import that brought it; 0 if it was added directly
  timing TEXT NOT NULL,
  is_foreign INTEGER NOT NULL,
  kernel TEXT,  -- a hash of the template and config; NULL unless it is a config that was correct
  won_us INTEGER,  -- when the final that it won finished
  json TEXT NOT NULL,
  -- `id` alone is unique, but an index in hash order would rewrite most of its pages in each batch.
  UNIQUE (subject, ts, id)
);
CREATE INDEX records_by_win ON records (subject, won_us DESC, id, import) WHERE won_us IS NOT NULL;
CREATE INDEX records_by_import ON records (import) WHERE import > 0;

-- Imports run one at a time and are numbered from 1. Records of one that is not published are hidden.
CREATE TABLE imports (published INTEGER NOT NULL);
INSERT INTO imports VALUES (0);

CREATE VIEW visible_records AS
SELECT * FROM records WHERE import <= (SELECT published FROM imports);
