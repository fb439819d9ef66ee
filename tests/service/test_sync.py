import socket
import sqlite3
import threading
from contextlib import closing, contextmanager, suppress

import pytest

from machines import ADA, HOPPER, TOKEN, config, eventually, key_of, rotary, words


def problem_key(seq_len):
    return f"rotary batch=1 dtype=bf16 head_dim=128 heads=8 rotary_dim=64 seq_len={seq_len}"


def wanted_of(machine):
    with closing(sqlite3.connect(machine.database, timeout=60)) as database:
        return [key for (key,) in database.execute("SELECT problem FROM wanted ORDER BY position")]


def want(machine, key):
    """As a program does that runs it without a winner."""
    machine.add([])
    with closing(sqlite3.connect(machine.database)) as database, database:
        database.execute("INSERT INTO wanted VALUES (NULL, ?, ?, 90, 132)", (key, HOPPER))


@contextmanager
def failing_link(service, upward=None, downward=None):
    """The URL of a proxy that hangs up once that many bytes have passed on one connection."""

    def pump(source, target, limit):
        passed = 0
        with suppress(OSError):
            while (data := source.recv(4096)) and (limit is None or passed + len(data) <= limit):
                passed += len(data)
                target.sendall(data)
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def relay(listener):
        with suppress(OSError):
            while True:
                with listener.accept()[0] as client, service.connect() as server:
                    back = threading.Thread(target=pump, args=(server, client, downward))
                    back.start()
                    pump(client, server, upward)
                    back.join()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=relay, args=(listener,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()


def test_one_machine_tunes_and_the_others_get_the_answer(new_machine, service):
    first, second = new_machine(has_gpus=True), new_machine(has_gpus=True)
    first.script({key_of(config(4, 128)): 1.0})
    first.run("tune", *words(rotary(333)))
    count = len(first.rows("--all"))
    assert first.sync(service.url)["records"] == {"sent": count, "new": count}
    assert service.rows(all=1) == first.rows("--all")

    done = second.sync(service.url)
    assert (done["winners"], done["records"]["sent"]) == ({"fetched": 1, "new": 1}, 0)
    assert second.run("query", *words(rotary(333))) == first.run("query", *words(rotary(333)))
    for machine in (first, second):
        again = machine.sync(service.url)
        assert (again["winners"]["new"], again["records"]["sent"]) == (0, 0)
    assert first.sync(service.url, "--all")["records"] == {"sent": count - 1, "new": 0}


def test_it_fetches_the_winners_of_its_own_gpus(new_machine, service, winner):
    odd = "Other/GPU #2 & 50% more+"
    service.add([winner(8), winner(8, gpu=ADA), winner(8, gpu=odd)])
    for has_gpus, options, names in [
        (True, [], {HOPPER, ADA}),
        (True, ["--gpu", odd], {odd}),
        (False, [], {HOPPER, ADA, odd}),
    ]:
        machine = new_machine(has_gpus)
        machine.sync(service.url + "/", *options)
        assert {row["env"]["gpu"] for row in machine.rows()} == names


def test_a_wanted_problem_goes_out_and_its_winner_comes_back(new_machine, tuner):
    service = tuner.serve()
    machine = new_machine()
    want(machine, problem_key(333))
    want(machine, "an_op_that_only_this_machine_has rows=1")
    assert machine.sync(service.url)["wanted"] == {"sent": 2, "queued": 1, "taken": 0}
    eventually(lambda: service.rows())
    assert machine.sync(service.url)["winners"]["new"] == 1
    assert wanted_of(machine) == ["an_op_that_only_this_machine_has rows=1"]


def test_a_service_with_no_gpu_has_another_machine_do_its_jobs(tuner, service, winner):
    service.add([winner(1)])
    job = service.submit({"workloads": [rotary(1), rotary(333)], "gpu": HOPPER})
    assert (job["state"], job["local"], job["progress"]["finished"]) == ("queued", False, 1)
    service.best(rotary(444), gpu=HOPPER)
    eventually(lambda: len(service.wanted(HOPPER)) == 2)

    assert tuner.sync(service.url, "--wanted")["wanted"]["taken"] == 2
    assert wanted_of(tuner) == [problem_key(333), problem_key(444)]
    tuner.run("tune", "--wanted", "--evals", "2")
    tuner.sync(service.url)
    assert service.ended(job)["state"] == "done"
    assert service.wanted(HOPPER) == []


def test_a_gpu_that_has_no_records_yet_gets_its_wanted_problems(new_machine, tuner, service):
    machine = new_machine()
    want(machine, problem_key(333))
    machine.sync(service.url)
    tuner.sync(service.url, "--wanted")
    tuner.run("tune", "--wanted", "--evals", "1")
    assert [row["wl"]["seqlen"] for row in tuner.rows()] == [333]


@pytest.mark.parametrize(
    "cut", [{"upward": 30_000}, {"downward": 30_000}, {"downward": 0}], ids=["up", "down", "dead"]
)
def test_an_interrupted_sync_is_made_good_by_the_next(new_machine, service, winner, cut):
    machine = new_machine()
    machine.add([winner(n) for n in range(1, 101)])
    service.add([winner(n) for n in range(101, 201)])
    with failing_link(service, **cut) as url:
        assert "the transfer failed" in machine.run("sync", url, status=1)
    assert len(service.rows()) == 100 and len(machine.rows()) in (100, 200)
    machine.sync(service.url)
    assert len(machine.rows()) == 200 and machine.rows() == service.rows()


def test_a_long_upload_resumes_after_its_last_whole_batch(new_machine, hub, service, winner):
    machine = new_machine()
    rows = [winner(n) for n in range(1, 21)]
    for row in rows:
        row["tuning"]["warnings"] = ["w" * 600_000]
    rows[-1]["ts"] = "2020-01-01T00:00:00Z"
    machine.add(rows[:-1])
    machine.add(rows[-1:])
    with closing(sqlite3.connect(hub.database)) as database:
        database.execute(
            "CREATE TRIGGER fault BEFORE INSERT ON records WHEN new.ts < '2021' "
            "BEGIN SELECT raise(FAIL, 'a fault of the disk'); END"
        )
        assert "a fault of the disk" in machine.run("sync", service.url, "--gpu", "none", status=1)
        database.execute("DROP TRIGGER fault")
    assert machine.sync(service.url, "--gpu", "none")["records"] == {"sent": 6, "new": 6}
    assert len(service.rows()) == 20


def test_records_are_sent_after_pruning_and_to_another_store(new_machine, service, winner):
    machine = new_machine()
    older, newer = winner(8, config(1, 128)), winner(8, config(4, 512))
    machine.add([newer])
    machine.add([older | {"ts": "2020-01-01T00:00:00Z"}])
    machine.sync(service.url)
    machine.run("prune", "--older-than", "1")
    machine.add([winner(9)])  # in the place of the last record that was sent
    assert machine.sync(service.url)["records"]["new"] == 1
    assert machine.sync(new_machine().serve().url)["records"]["new"] == 2


def test_the_source_that_a_compilers_log_quotes_stays_at_home(new_machine, hub, service, winner):
    log = "k.cuh(3): error: expected a ';'\n    float secret_sauce = 1\n    ^\n\n1 error detected"
    row = winner(8) | {"ok": False, "err": {"type": "compile_failed", "msg": log}}
    row["tuning"] |= {"status": "compile_failed", "before_error": {"corr": {}}, "final": None}
    machine = new_machine()
    machine.add([row])
    machine.sync(service.url)
    (arrived,) = hub.rows("--all")
    assert arrived["err"]["msg"] == "k.cuh(3): error: expected a ';'\n\n1 error detected"

    hub.add([row])
    assert service.rows(all=1) == [arrived, arrived]
    assert b"secret_sauce" not in service.get("/").body


def test_it_says_what_is_wrong_and_leaves_no_store(new_machine, hub):
    hub.environment["TILEWRIGHT_TOKEN"] = TOKEN
    service = hub.serve()
    machine = new_machine()
    assert "status 401: this service needs" in machine.run("sync", service.url, status=1)
    machine.environment["TILEWRIGHT_TOKEN"] = TOKEN
    assert "status 404" in machine.run("sync", service.url + "/elsewhere", status=1)
    for url in ("ftp://localhost", "http://localhost:99999", "http://", "http://a b"):
        assert "is not of the form" in machine.run("sync", url, status=2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"127.0.0.1:{closed.getsockname()[1]}"
        assert "cannot connect" in machine.run("sync", url, status=1)
    assert not machine.database.exists()
    assert "Fetched 0 winners" in machine.run("sync", service.url)
