import os
import shutil
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from contract import ROOT
from machines import (
    ADA,
    BUILD,
    CONFIGS,
    HOPPER,
    config,
    eventually,
    is_alive,
    key_of,
    rotary,
    words,
)

FASTEST = config(4, 128)


def start_hanging(machine, service, request):
    """A running job, whose worker will not answer. Later workers do."""
    machine.script({"*": "hang"})
    before = len(machine.workers())
    job = service.submit(request)
    eventually(lambda: len(machine.workers()) > before)
    machine.script({})
    return job


def test_a_job_tunes_and_its_winner_is_served_at_once(tuner):
    tuner.script({key_of(FASTEST): 1.0})
    service = tuner.serve("--no-idle-tuning")
    assert service.best(rotary(333))["origin"] != "exact"
    reply = service.post("/v1/jobs", rotary(333))
    assert (reply.status, reply.headers["Location"]) == (202, f"/v1/jobs/{reply.json['id']}")

    job = service.ended(reply.json)
    assert (job["state"], job["gpu"], job["device"]) == ("done", HOPPER, 0)
    (result,) = job["results"]
    assert (result["state"], result["config"], result["tried"]) == ("tuned", FASTEST, CONFIGS)
    answer = service.best(rotary(333))
    assert (answer["origin"], answer["config"], answer["lat_ms"]) == ("exact", FASTEST, 1.0)


def test_progress_counts_configs(tuner):
    tuner.script({key_of(FASTEST): "hang"})
    service = tuner.serve()
    job = service.submit(rotary(333, name="mine", exhaustive=True))
    current = eventually(lambda: service.job(job)["progress"]["current"])
    assert (current["name"], current["of"]) == ("mine", CONFIGS) and 0 < current["tried"] < CONFIGS
    assert [each["id"] for each in service.get("/v1/jobs").json["jobs"]] == [job["id"]]
    assert service.metric('tilewright_jobs{state="running"}') == 1


@pytest.mark.parametrize("act", ["fault", "die"])
def test_a_crashing_candidate_costs_only_itself(tuner, act):
    tuner.script({key_of(config(1, 256)): act, key_of(FASTEST): 1.0})
    service = tuner.serve()
    job = service.ended(service.submit(rotary(333)))
    assert (job["state"], job["results"][0]["failed"]) == ("done", 1)
    assert service.best(rotary(333))["config"] == FASTEST
    statuses = {
        key_of(row["tuning"]["config"]): row["tuning"]["status"]
        for row in service.rows(all=1)
        if "config" in row["tuning"]
    }
    assert statuses.pop(key_of(config(1, 256))) == "crashed"
    assert Counter(statuses.values()) == {"ok": CONFIGS - 1}
    assert len(tuner.workers()) == 2


def test_a_job_that_breaks_off_fails_and_the_next_one_runs(tuner):
    service = tuner.serve()
    tuner.script({"*": "kill_tuner"})
    job = service.ended(service.submit(rotary(333, evals=2)))
    assert (job["state"], job["error"]) == ("failed", "the tuner died of signal 9")

    tuner.script({"workload big": "out_of_memory"})
    workloads = [rotary(444, name="big"), rotary(555, name="small")]
    job = service.ended(service.submit({"workloads": workloads, "evals": 2}))
    assert (job["state"], job["error"]) == ("failed", "big: it does not fit")
    assert service.best(rotary(555))["origin"] == "exact"

    assert service.ended(service.submit(rotary(333, evals=2)))["state"] == "done"


def test_eight_ranks_share_one_job_and_one_winner(tuner):
    service = tuner.serve()
    spellings = [
        rotary(333),
        rotary(333, dtype="bfloat16", gpu="hopper"),
        rotary("333", kv_heads=8),
    ]
    with ThreadPoolExecutor(8) as ranks:
        replies = list(ranks.map(lambda n: service.post("/v1/jobs", spellings[n % 3]), range(8)))
    assert sorted(reply.status for reply in replies) == [200] * 7 + [202]
    assert len({reply.json["id"] for reply in replies}) == 1
    job = service.ended(replies[0].json)
    assert service.submit(rotary(333)) == job  # a rank that comes late
    assert len(tuner.workers()) == 1
    assert (
        len({row["tuning"].get("final", {}).get("id") for row in service.rows(all=1)} - {None}) == 1
    )


def test_an_ended_job_is_not_shared_once_its_winner_is_replaced_or_when_forced(tuner, winner):
    service = tuner.serve()
    first = service.ended(service.submit(rotary(333, evals=2)))
    forced = service.ended(service.submit(rotary(333, evals=2, force=True)))
    assert service.ended(service.submit(rotary(333, evals=2, force=True)))["id"] != forced["id"]
    rival = winner(333, config(4, 512, vector=4))
    rival["tuning"]["final"]["finished_us"] = int((time.time() + 3600) * 1e6)
    service.add([rival])
    assert service.submit(rotary(333, evals=2))["id"] != first["id"]


def test_a_card_runs_one_job_at_a_time_and_cancelling_frees_it(tuner):
    service = tuner.serve()
    hanging = start_hanging(tuner, service, rotary(111))
    (worker,) = tuner.workers()
    dropped, waiting = (service.submit(rotary(n, evals=2)) for n in (222, 333))
    other_card = service.ended(service.submit(rotary(444, gpu=ADA, evals=2)))
    assert (other_card["state"], other_card["device"]) == ("done", 1)
    assert [service.job(job)["state"] for job in (hanging, waiting)] == ["running", "queued"]

    for job in (dropped, hanging, hanging):
        assert service.request("DELETE", f"/v1/jobs/{job['id']}").json["state"] == "cancelled"
    assert service.ended(waiting)["state"] == "done"
    assert not is_alive(worker)
    assert service.request("DELETE", f"/v1/jobs/{waiting['id']}").json["state"] == "done"
    assert service.best(rotary(222))["origin"] != "exact"


@pytest.mark.parametrize("ending", ["kill", "stop", "stop_everything"])
def test_jobs_survive_a_restart(tuner, ending):
    service = tuner.serve()
    done = service.ended(service.submit(rotary(111, evals=2)))
    running = start_hanging(tuner, service, rotary(222, evals=2))
    queued = service.submit(rotary(333, evals=2))
    if ending == "stop_everything":  # as systemd does
        stat = Path(f"/proc/{tuner.workers()[-1]}/stat").read_text()
        os.kill(int(stat.rpartition(")")[2].split()[1]), signal.SIGTERM)
    service.kill() if ending == "kill" else service.stop()
    eventually(lambda: not any(map(is_alive, tuner.workers())))

    service = tuner.serve()
    assert service.job(done) == done
    assert [service.ended(job)["state"] for job in (running, queued)] == ["done", "done"]


def test_an_idle_card_tunes_what_was_answered_inexactly(tuner):
    tuner.script({key_of(FASTEST): 1.0})
    service = tuner.serve()
    assert service.best(rotary(333))["origin"] != "exact"
    eventually(lambda: service.best(rotary(333))["origin"] == "exact")
    assert service.best(rotary(333))["config"] == FASTEST
    eventually(lambda: service.metric("tilewright_wanted") == 0)


def test_a_job_goes_before_idle_tuning(tuner):
    tuner.script({"*": "hang"})
    service = tuner.serve()
    service.best(rotary(333))
    (idle_worker,) = eventually(tuner.workers)
    tuner.script({})
    assert service.ended(service.submit(rotary(444, evals=2)))["state"] == "done"
    assert not is_alive(idle_worker)
    eventually(lambda: service.best(rotary(333))["origin"] == "exact")
    assert {row["tuning"]["status"] for row in service.rows(all=1)} == {"ok"}  # it did not time out


def test_a_wanted_problem_that_cannot_be_tuned_is_given_up(tuner):
    service = tuner.serve()
    too_big = rotary(1_000_000, batch=64)
    key = service.best(too_big)["problem"]
    eventually(lambda: "its tensors take" in service.log.read_text())
    eventually(lambda: not service.wanted(HOPPER))
    gpu = {"name": HOPPER, "arch": 90, "sm_count": 132}
    assert service.post("/v1/wanted", {"gpu": gpu, "problems": [key]}).json["queued"] == 0


def test_a_config_from_outside_its_space_is_neither_served_nor_compiled(tuner, winner):
    service = tuner.serve("--no-idle-tuning")
    outside = [config(1, 100), config(1, 128, vector=1), config(1, 128) | {"x = 0; //": 1}]
    service.add([winner(333 + n, each) for n, each in enumerate(outside)])
    for n, each in enumerate(outside):
        assert service.best(rotary(333 + n))["config"] != each
    workloads = [rotary(333 + n) for n in range(3)]
    assert service.ended(service.submit({"workloads": workloads}))["state"] == "done"
    tried = [row["tuning"].get("config") for row in service.rows(all=1)]
    assert [tried.count(each) for each in outside] == [1, 1, 1]  # as they were posted


def test_memory_files_and_processes_level_off_over_2000_candidates(tuner):
    failing = [
        key_of(config(heads, 512, vector, streams))
        for heads in (1, 2, 4)
        for vector in (4, 8)
        for streams in (0, 1)
    ]
    tuner.script(dict.fromkeys(failing, "wrong") | {failing[0]: "fault"})
    tuner.environment["ASAN_OPTIONS"] += ":quarantine_size_mb=0"  # it holds freed memory back
    service = tuner.serve()
    levels = []
    totals = Counter()
    for batch in range(28):
        workloads = [rotary(1000 + 2 * batch + n) for n in range(2)]
        job = service.ended(service.submit({"workloads": workloads, "exhaustive": True}))
        for result in job["results"]:
            totals.update(tried=result["tried"], failed=result["failed"])
        files = min(service.metric("process_open_fds") for _ in range(5))
        levels.append((service.metric("process_resident_memory_bytes"), files))
    assert totals == {"tried": 2016, "failed": 672}
    early, late = levels[4:10], levels[-6:]
    assert min(memory for memory, _ in late) < min(memory for memory, _ in early) + 4e6
    assert min(files for _, files in late) <= min(files for _, files in early)
    eventually(lambda: not any(map(is_alive, tuner.workers())))
    tasks = Path(f"/proc/{service.process.pid}/task")
    assert not any(children.read_text() for children in tasks.glob("*/children"))


def test_the_programs_work_from_an_odd_path(tuner):
    """As the store, the cache and the worker do in every test."""
    for name in ("tilewright", "tilewright-compiler"):
        shutil.copy(BUILD / "bin" / name, tuner.folder)
    tuner.program = tuner.folder / "tilewright"
    tuner.environment["XDG_CACHE_HOME"] = str(tuner.folder)
    service = tuner.serve()
    assert service.ended(service.submit(rotary(333, evals=1)))["state"] == "done"


def test_the_queue_is_bounded(service, winner):
    service.add([winner(1)])
    jobs = [service.submit(rotary(1000 + n, gpu=HOPPER)) for n in range(256)]
    assert service.post("/v1/jobs", rotary(2000, gpu=HOPPER)).refuses(429, "256 jobs")
    assert service.submit(rotary(1000, gpu=HOPPER)) == jobs[0]
    service.request("DELETE", f"/v1/jobs/{jobs[0]['id']}")
    assert service.post("/v1/jobs", rotary(2000, gpu=HOPPER)).status == 202


def test_a_bad_request_is_refused(service, tmp_path):
    suite = tmp_path / "suite.json"
    suite.write_text('{"workloads": [{"op": "rotary"}]}')
    for body, status, reason in [
        (b"", 400, "request:1"),
        (b'{\n"op": "rotary",', 400, "request:2"),
        (b"[1]", 400, "an object"),
        (b"[" * 100_000, 400, "64"),
        (b'{"op": "rotary", "OP": "rotary"}', 400, "twice"),
        ({}, 400, "a job needs"),
        ({"op": "matmul"}, 400, "unknown op 'matmul'"),
        ({"op": str(suite)}, 400, "unknown op"),
        ({"suite": str(suite)}, 400, "unknown suite"),
        ({"suite": "flux", "batch": 2}, 400, "'batch' cannot go with 'suite'"),
        ({"workloads": []}, 400, "one workload or more"),
        ({"workloads": [rotary(8), rotary(0)]}, 400, "seq_len"),
        ({"workloads": [rotary(n) for n in range(1, 1026)]}, 400, "at most 1024"),
        (rotary(8, source="__global__ void f() {}"), 400, "unknown key 'source'"),
        (rotary(8, budget=-1), 400, "budget"),
        (rotary(8, evals=0), 400, "evals"),
        (rotary(8, force="yes"), 400, "force"),
        (rotary(8, template="vectr"), 400, "did you mean 'vector'"),
        (rotary(8, gpu="A100"), 422, "has no 'A100'"),
        (rotary(8, gpu="H100", force=True), 422, "cannot be forced"),
    ]:
        assert service.post("/v1/jobs", body).refuses(status, reason)
    assert service.get("/v1/jobs").json == {"jobs": []}
    assert service.get("/v1/jobs/absent").refuses(404, "no job 'absent'")
    assert service.request("DELETE", "/v1/jobs/absent").refuses(404, "no job 'absent'")


def test_a_users_op_is_tuned_where_its_manifest_is_and_passed_on_where_not(new_machine, tuner):
    hub, other = new_machine().serve(), new_machine()
    for machine in (tuner, other):
        machine.environment["TILEWRIGHT_OPS"] = str(ROOT / "examples" / "rmsnorm")
    service = tuner.serve("--no-idle-tuning")
    problem = {"op": "rmsnorm", "rows": 64, "hidden": 4096, "dtype": "bf16"}
    assert service.ended(service.submit(problem | {"evals": 1}))["state"] == "done"
    origins = [
        service.best(problem | more)["origin"] for more in ({}, {"rows": 8}, {"hidden": 2048})
    ]
    assert origins == ["exact", "nearest", "default"]

    tuner.sync(hub.url)
    assert hub.get("/v1/best", **problem).refuses(400, "unknown op")
    other.sync(hub.url)
    assert '"origin": "exact"' in other.run("query", *words(problem))
