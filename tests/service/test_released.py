"""A service on a store that a release wrote: see tests/store/released."""

import gzip
import json

from contract import ROOT
from machines import ADA, HOPPER, config, rotary

RELEASED = ROOT / "tests" / "store" / "released" / "schema3"


def test_every_record_job_pin_and_wanted_problem_is_served(hub, winner):
    hub.database.write_bytes(gzip.decompress((RELEASED / "tuning.db.gz").read_bytes()))
    service = hub.serve()
    exported = (RELEASED / "export_all.jsonl").read_text().splitlines()
    assert json.dumps(service.rows(all=1)) == json.dumps([json.loads(row) for row in exported])
    assert service.job({"id": "e6b515b71730fec28ebf1a44fc341c26"})["state"] == "queued"
    assert service.job({"id": "565a54ef76aed4f57dd84eaedc80519c"})["state"] == "cancelled"
    assert [key.rpartition("=")[2] for key in service.wanted(ADA)] == ["500", "600"]

    service.add([winner(100, config(4, 512))])
    pinned = service.get("/v1/pins/kept/best", **rotary(100), gpu=HOPPER).json
    assert pinned["config"] == {"heads_a_thread": 2, "threads": 256, "vector": 8}  # as stored
