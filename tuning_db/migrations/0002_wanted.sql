-- Problems that programs ran on a kind of GPU without a winner, for `tilewright tune --wanted`.
CREATE TABLE wanted (
  position INTEGER PRIMARY KEY,  -- order of arrival
  problem TEXT NOT NULL,
  gpu TEXT NOT NULL,
  arch INTEGER NOT NULL,
  sm_count INTEGER NOT NULL,
  UNIQUE (problem, gpu, arch, sm_count)
);
