-- Finds the records that can take a config out of service. src/store/referee.cpp repeats the
-- condition word for word, as SQLite uses the index only then.
CREATE INDEX IF NOT EXISTS records_by_failure ON records (subject)
WHERE kernel IS NULL AND NOT is_foreign
  AND (instr(json, '"status": "wrong"') OR instr(json, '"status": "crashed"'));
