import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlencode

import pytest

from machines import HOPPER, config, eventually, rotary, words

FLUX = {"op": "attention", "batch": 1, "seq_len": 4224, "heads": 24, "head_dim": 128}


def test_an_answer_is_that_of_query(hub, winner):
    hub.add([winner(512, config(1, 128)), winner(8192, config(4, 512))])
    service = hub.serve()
    origins = set()
    for workload, gpu in [
        (rotary(512), HOPPER),
        (rotary(600), "hopper"),
        (rotary(8000), None),
        (rotary(512), "sm_89"),
        (rotary(512, interleaved="true", heads=3), HOPPER),
        (FLUX | {"dtype": "BFloat16", "load": "sustained"}, "H100"),
        (FLUX | {"dtype": "bf16"}, None),
    ]:
        printed = hub.run("query", *words(workload), *(["--gpu", gpu] if gpu else []))
        for _ in range(2):  # worked out, then recalled
            assert service.best(workload, **({"gpu": gpu} if gpu else {})) == json.loads(printed)
        origins.add(json.loads(printed)["origin"])
    assert origins == {"exact", "nearest", "other_gpu", "default"}


def test_a_posted_winner_replaces_every_answer_that_it_bears_on(service, winner):
    service.add([winner(512, config(1, 128))])
    assert [service.best(rotary(n))["config"] for n in (512, 600)] == [config(1, 128)] * 2
    service.add([winner(512, config(4, 512))])
    assert [service.best(rotary(n))["config"] for n in (512, 600)] == [config(4, 512)] * 2


def test_an_older_final_that_arrives_later_changes_nothing(service, winner):
    older, newer = winner(512, config(1, 128)), winner(512, config(4, 512))
    service.add([newer])
    service.add([older])
    assert service.best(rotary(512))["config"] == config(4, 512)


def test_a_config_is_not_served_while_its_newest_check_has_failed(service, winner):
    def check(ts, status):
        row = winner(512, config(4, 512)) | {"ts": ts, "ok": status == "ok"}
        row["tuning"] |= {"status": status, "final": None}
        return row

    service.add([winner(512, config(4, 512)) | {"ts": "2020-01-01T00:00:00Z"}])
    assert service.best(rotary(512), gpu=HOPPER)["origin"] == "exact"
    service.add([check("2020-01-02T00:00:00Z", "wrong")])
    for seq_len in (512, 600):
        assert service.best(rotary(seq_len), gpu=HOPPER)["config"] != config(4, 512)
    assert service.rows() == []
    service.add([check("2020-01-03T00:00:00Z", "ok")])
    assert service.best(rotary(512), gpu=HOPPER)["origin"] == "exact"


def test_a_row_that_cannot_be_true_is_refused(service, winner):
    future, instant = winner(512) | {"ts": "2200-01-01T00:00:00Z"}, winner(512)
    instant["lat_ms"]["raw_times"] = [0, 0, 0]
    assert service.post("/v1/records", future).refuses(400, "past tomorrow")
    assert service.post("/v1/records", instant).refuses(400, "impossible time")
    assert service.rows(all=1) == []


def test_what_other_processes_store_is_served_even_after_pruning(hub, service, winner):
    older, newer = winner(512, config(1, 128)), winner(512, config(4, 512))
    hub.add([newer])
    hub.add([older | {"ts": "2020-01-01T00:00:00Z"}])
    eventually(lambda: service.best(rotary(512))["origin"] == "exact")
    hub.run("prune", "--older-than", "1")  # the next record takes the place of `older`
    hub.add([winner(1024)])
    eventually(lambda: service.best(rotary(1024))["origin"] == "exact")


@pytest.mark.parametrize(
    "name",
    [
        "Test Hopper PCIe",
        "Test Hopper SXM MIG 1g.10gb",
        "../Test/Hopper?a=b&c#d+e%20f",
        "<script>alert('Zoë')</script>",
    ],
)
def test_a_variant_of_a_name_borrows_until_it_has_its_own_winner(service, winner, name):
    service.add([winner(512, config(1, 128))])
    borrowed = service.best(rotary(512), gpu=name)
    assert (borrowed["origin"], borrowed["gpu"], borrowed["lat_ms"]) == ("other_gpu", name, None)
    assert borrowed["from"]["gpu"] in (HOPPER, "NVIDIA H100 80GB HBM3")

    service.add([winner(512, config(4, 512), gpu=name)])
    own = service.best(rotary(512), gpu=name)
    assert (own["origin"], own["config"]) == ("exact", config(4, 512))
    assert [row["env"]["gpu"] for row in service.rows(gpu=name)] == [name]


def test_a_slice_with_its_cards_name_is_never_an_exact_hit(service, winner):
    service.add([winner(512)])
    assert service.best(rotary(512), gpu=HOPPER, sm_count=132)["origin"] == "exact"
    assert service.best(rotary(512), gpu=HOPPER, sm_count=16)["origin"] == "other_gpu"


def test_every_length_is_answered_and_few_are_queued(service, winner):
    service.add([winner(4096, config(1, 128))])
    for length in range(4097, 5097):
        answer = service.best(rotary(length), gpu=HOPPER)
        assert (answer["origin"], answer["from"]["name"]) == ("nearest", "length_4096")
    service.best(rotary(77, heads=4), gpu=HOPPER)  # another family still has room
    eventually(lambda: any("seq_len=77" in key for key in service.wanted(HOPPER)))
    assert len(service.wanted(HOPPER)) == 16 + 1


def test_a_burst_of_untuned_problems_is_wanted_whole_when_asked_again(hub, service, winner):
    service.add([winner(512)])
    problems = [rotary(9, heads=heads) for heads in range(1, 601)]

    def ask_all():
        for problem in problems:
            service.best(problem, gpu=HOPPER)
        return len(service.wanted(HOPPER)) == len(problems)

    with closing(sqlite3.connect(hub.database)) as store:
        store.execute("BEGIN IMMEDIATE")  # so that the notes pile up
        assert not ask_all()
    eventually(ask_all)


@pytest.mark.parametrize("path", ["/v1/best", "/v1/pins/run/best"])
def test_a_problem_that_found_its_family_full_is_wanted_once_there_is_room(service, winner, path):
    service.add([winner(512)])
    for length in range(1, 18):
        service.get(path, **rotary(length), gpu=HOPPER)
    eventually(lambda: service.metric("tilewright_wanted") == 16)
    service.add([winner(1)])
    eventually(lambda: service.metric("tilewright_wanted") == 15)
    service.get(path, **rotary(17), gpu=HOPPER)
    eventually(lambda: any("seq_len=17" in key for key in service.wanted(HOPPER)))


def test_exact_answers_and_guessed_gpus_queue_nothing(service, winner):
    service.add([winner(512)])
    service.best(rotary(512), gpu=HOPPER)
    service.best(rotary(512), gpu="A100")
    service.best(rotary(513), gpu=HOPPER)
    eventually(lambda: service.metric("tilewright_wanted"))
    assert service.metric("tilewright_wanted") == 1
    service.add([winner(513)])
    eventually(lambda: service.metric("tilewright_wanted") == 0)


def test_ranks_that_share_a_pin_agree_through_new_winners_and_a_crash(hub, winner):
    service = hub.serve()
    service.add([winner(512, config(1, 128))])

    def ask(pin, length=512):
        return service.get(f"/v1/pins/{pin}/best", gpu=HOPPER, **rotary(length)).json

    with ThreadPoolExecutor(9) as ranks:
        rival = ranks.submit(service.add, [winner(512, config(2, 512))])
        first = list(ranks.map(ask, ["run-1"] * 8))
        rival.result()
    assert first == [first[0]] * 8
    borrowed = ask("run-1", 600)

    service.add([winner(512, config(4, 512)), winner(600, config(4, 128))])
    service.kill()
    service = hub.serve()
    assert (ask("run-1"), ask("run-1", 600)) == (first[0], borrowed)
    assert ask("run-2")["config"] == config(4, 512)
    assert service.request("DELETE", "/v1/pins/run-1").json == {"released": 2}
    assert ask("run-1")["config"] == config(4, 512)


def test_a_pin_holds_when_its_gpus_short_name_becomes_ambiguous(service, winner):
    service.add([winner(512)])
    pinned = service.get("/v1/pins/run/best", gpu="hopper", **rotary(512)).json
    service.add([winner(512, gpu="Test Hopper PCIe")])
    assert service.get("/v1/best", gpu="hopper", **rotary(512)).refuses(400, "could be")
    assert service.get("/v1/pins/run/best", gpu="hopper", **rotary(512)).json == pinned


@pytest.mark.parametrize(
    ("query", "status", "reason"),
    [
        ("", 400, "'op' is missing"),
        ("op=rotery", 400, "did you mean 'rotary'"),
        ("op=../../etc/passwd", 400, "unknown op"),
        ("op=rotary&batch=1", 400, "needs the key"),
        (urlencode(rotary(-1)), 400, "seq_len"),
        (urlencode(rotary("9" * 30)), 400, "seq_len"),
        (urlencode(rotary(8, colour="red")), 400, "unknown key 'colour'"),
        (urlencode(rotary(8)) + "&BATCH=2", 400, "twice"),
        (urlencode(rotary(8)) + "&%ff%00=1", 400, "unknown key"),
        (urlencode(rotary(8, gpu="a\nb")), 400, "control character"),
        (urlencode(rotary(8, gpu="x" * 300)), 400, "256 bytes"),
        (urlencode(rotary(8, sm_count="many")), 400, "sm_count"),
        (urlencode(rotary(8, gpu="Tesla V100")), 422, "older than sm_80"),
    ],
)
def test_a_bad_question_is_refused(service, query, status, reason):
    assert service.get(f"/v1/best?{query}").refuses(status, reason)
    assert service.get(f"/v1/pins/run/best?{query}").refuses(status, reason)
