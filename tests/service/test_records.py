import itertools
import json
import random
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPException

import pytest

from machines import ADA, HOPPER, config, eventually, jsonl, rotary


def test_records_go_in_and_out_as_with_import_and_export(hub, service, winner):
    rows = [winner(n) for n in range(1, 300)] + [winner(7, config(1, 128)), winner(7, gpu=ADA)]
    assert service.add(rows) == {"read": 301, "added": 301}
    assert service.add(rows[:5]) == {"read": 5, "added": 0}
    for query, options in [
        ({}, []),
        ({"all": "true"}, ["--all"]),
        ({"gpu": "ada"}, ["--gpu", "ada"]),
        ({"timing": "host"}, ["--timing", "host"]),
    ]:
        reply = service.get("/v1/records", **query)
        assert reply.headers["Transfer-Encoding"] == "chunked"
        assert reply.body.decode() == hub.run("export", *options)
    assert service.get("/v1/records", gpus="ada").refuses(400, "unknown parameter 'gpus'")
    assert service.get("/v1/records", all="maybe").refuses(400, "all must be")


def test_a_body_may_come_in_any_chunks_and_as_windows_saves_it(service, winner):
    body = b"\xef\xbb\xbf" + jsonl([winner(1), winner(2)]).replace(b"\n", b"\r\n\r\n").rstrip()
    chunks = (body[at : at + 7] for at in range(0, len(body), 7))
    assert service.post("/v1/records", chunks).json == {"read": 2, "added": 2}


@pytest.mark.parametrize(
    ("line", "reason"),
    [(b'{"ts": 1', "body:3:"), (b"[" * 100, "body:3:"), (b"x" * 3_000_000, "body:3: the line is")],
    ids=["cut", "deep", "long"],
)
def test_one_bad_row_keeps_all_out(hub, service, winner, line, reason):
    assert service.post("/v1/records", jsonl([winner(1), winner(2)]) + line).refuses(400, reason)
    assert service.rows(all=1) == []
    assert {path.name for path in hub.folder.glob("tuning.db-*")} <= {
        "tuning.db-lock",
        "tuning.db-service-lock",
    }


def test_html_in_a_name_or_an_error_reaches_the_page_as_text(service, winner):
    markup = "</script><img src=x onerror=alert(1)>"
    before = service.get("/").body
    failed = winner(8, gpu=markup) | {"ok": False}
    failed["tuning"] |= {"status": "wrong", "message": markup, "final": None}
    service.add([winner(8, gpu=markup), failed])
    reply = service.get("/")
    assert b"onerror" in reply.body and b"onerror" not in before
    assert b"<img src=x" not in reply.body
    assert "frame-ancestors 'none'" in reply.headers["Content-Security-Policy"]


def test_kill_9_loses_nothing_that_was_acknowledged(hub, winner):
    hub.add([winner(1)])
    dice = random.Random(8)
    lengths = itertools.count(2)
    batches, jobs = [], []

    def write(service, is_job):
        try:
            while True:
                if is_job and len(jobs) < 200:
                    jobs.append(service.submit(rotary(next(lengths), gpu=HOPPER)))
                else:
                    first = 1000 * next(lengths)
                    service.add([winner(first + n) for n in range(20)])
                    batches.append(first)
        except (OSError, HTTPException):
            return

    for _ in range(10):
        service = hub.serve()
        with ThreadPoolExecutor(4) as pool:
            before = len(batches)
            writers = [pool.submit(write, service, n == 0) for n in range(4)]
            eventually(lambda before=before: len(batches) > before)
            time.sleep(dice.uniform(0, 0.1))
            service.kill()
        for writer in writers:
            writer.result()

    service = hub.serve()
    stored = {row["wl"]["seqlen"] for row in service.rows(all=1)} - {1}
    whole = {length - length % 1000 for length in stored}
    assert whole >= set(batches)
    assert stored == {first + n for first in whole for n in range(20)}
    assert jobs and all(service.get(f"/v1/jobs/{job['id']}").status == 200 for job in jobs)
    with closing(sqlite3.connect(hub.database)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_locked_store_delays_writes_for_a_bounded_time_and_lookups_not_at_all(hub, winner):
    hub.add([winner(512, config(1, 128)), winner(512, gpu=ADA)])
    service = hub.serve("--timeout", "1")
    writes = [("/v1/records", jsonl([winner(n)])) for n in (1, 2)]
    writes += [("/v1/jobs", json.dumps(rotary(n, gpu=ADA)).encode()) for n in (3, 4)]
    with closing(sqlite3.connect(hub.database, timeout=60)) as other, ThreadPoolExecutor(4) as pool:
        other.execute("BEGIN EXCLUSIVE")
        refused = [pool.submit(service.post, *write) for write in writes]
        assert service.best(rotary(512), gpu=HOPPER)["config"] == config(1, 128)
        assert all(each.result().refuses(503, "locked") for each in refused)
        assert service.get("/v1/records").refuses(503, "locked")
        assert service.best(rotary(600), gpu=HOPPER)["origin"] == "nearest"
        other.rollback()
    assert [service.post(*write).status for write in writes] == [200, 200, 202, 202]
    assert len(service.rows()) == 4


def test_writes_wait_out_a_short_lock(hub, winner):
    service = hub.serve("--timeout", "60")
    with closing(sqlite3.connect(hub.database, timeout=60)) as other, ThreadPoolExecutor(4) as pool:
        other.execute("BEGIN EXCLUSIVE")
        writes = [pool.submit(service.add, [winner(n)]) for n in range(1, 5)]
        time.sleep(0.3)
        assert not any(write.done() for write in writes)
        other.rollback()
    assert [write.result()["added"] for write in writes] == [1] * 4
    assert len(hub.rows()) == 4


def test_a_store_from_before_the_service_is_served_whole(hub, winner):
    hub.add([winner(512)])
    with closing(sqlite3.connect(hub.database)) as database:
        for table in ("identity", "jobs", "pins", "peers"):
            database.execute(f"DROP TABLE {table}")
        database.execute("PRAGMA user_version = 2")
    assert hub.serve().best(rotary(512))["origin"] == "exact"


def test_pins_are_bounded_and_unused_ones_lapse(hub, service):
    def pin_many(day):
        with closing(sqlite3.connect(hub.database, timeout=60)) as database, database:
            rows = [(n, day) for n in range(100_000)]
            database.executemany("INSERT OR REPLACE INTO pins VALUES ('old', ?, ?, '{}')", rows)

    today = int(time.time() // 86400)
    pin_many(today - 29)
    assert service.get("/v1/pins/new/best", **rotary(8)).refuses(429, "100000 answers")
    pin_many(today - 31)
    assert service.get("/v1/pins/new/best", **rotary(8)).status == 200
    assert service.get(f"/v1/pins/{'n' * 129}/best", **rotary(8)).refuses(400, "128 bytes")
