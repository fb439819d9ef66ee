"""The report in headless Chromium. All times but the shipped winners' are made up."""

import itertools
import json
import math
import shutil
import statistics

import pytest
from playwright.sync_api import expect, sync_playwright

from command import json_lines, run

GPU = "Made-up GPU"
SHAPE = {"batch": 1, "seq_len": 1024, "heads": 8, "head_dim": 128, "dtype": "bfloat16"}
MARKUP = "</script><img src=x onerror='document.title=1'><!--<script> & {{data}} `a` \u2028 Zoë"


def peer(name, us, *, gpu=GPU, workload="small", **keys):
    return {
        "ts": "2025-11-10T22:11:46Z",
        "run": "a" * 32,
        "impl": name,
        "tags": {},
        "wl": {"name": workload, **SHAPE, **keys, "device": "cuda", "seed": 0},
        "env": {"torch": "", "cuda": "", "gpu": gpu, "sm": "9.0", "py": "", "plat": ""},
        "lat_ms": {
            "p50": us / 1000,
            "raw_times": [factor * us / 1000 for factor in (0.98, 1, 1, 1.03, 1.03)],
            "warmup": 2,
        },
        "compile_ms": None,
        "peak_bytes": None,
        "ok": True,
        "absmax": None,
        "corr": {},
        "err": None,
    }


def record(config, us, *, won=False, error=None, timing="device", sms=132, **more):
    """`config` is a baseline's name, or the parameters of the template `hopper`."""
    row = peer("tilewright", us, **more)
    row["tags"] = {"timing": timing}
    if error is not None:
        row["corr"] = {"ok": True, "rtol": 0.02, "atol": 0.02, "rel_l1": error, "ref": "made_up"}
    who = {"template": "hopper", "template_hash": "0" * 32, "config": config}
    row["tuning"] = {
        "format": 1,
        "op": "attention",
        **({"baseline": config} if isinstance(config, str) else who),
        "status": "ok",
        "layout": "contiguous",
        "load": "burst",
        "warnings": [],
        "device": {"arch": 90, "sm_count": sms, "shared_bytes": 232448},
        "versions": {"nvrtc": "13.0", "driver": "13.0"},
    }
    if timing == "device":
        row["tuning"]["after_kernel"] = True
    if won:
        row["tuning"]["final"] = {"id": "f" * 32, "finished_us": 1, "won": True}
    return row


def failed(row, status, message):
    row.update(lat_ms=None, ok=False, err={"type": status, "msg": message})
    if "tuning" in row:
        figures = {key: row[key] for key in ("lat_ms", "compile_ms", "peak_bytes", "ok", "corr")}
        row["tuning"].update(status=status, before_error={**figures, "absmax": None})
    return row


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )


@pytest.fixture
def report(browser, tmp_path):
    """Opens the report of some rows. The page may load nothing, and must log no error."""
    page = browser.new_page(viewport={"width": 1280, "height": 900})
    file = tmp_path / "Zoë's report #1.html"
    faults = []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or faults.append(request))

    def open_report(rows, *options):
        store = f"--db={tmp_path / 'tuning.db'}"
        run("import", "-", store, stdin="\n".join(map(json.dumps, rows)))
        run("report", "-o", file, store, *options)
        page.goto(file.as_uri())
        return page

    yield open_report
    page.close()
    assert faults == []


def cells(page, section):
    rows = page.locator(f"#{section} tbody tr").all_inner_texts()
    return [[" ".join(cell.split()) for cell in row.split("\t")] for row in rows]


def test_an_empty_store_shows_the_shipped_winners_with_their_own_figures(report, tmp_path):
    winners = json_lines("export", "--shipped", "--suite=flux", f"--db={tmp_path / 'none.db'}")
    winners = [row for row in winners if row["env"]["gpu"] == winners[0]["env"]["gpu"]]
    speeds = [
        row["tuning"]["final"]["fastest_baseline"]["p50"] / row["lat_ms"]["p50"] for row in winners
    ]
    page = report([], "--suite=flux", "--gpu", winners[0]["env"]["gpu"])
    shown = float(page.locator("#tiles b").first.inner_text()[:-1])
    assert shown == pytest.approx(statistics.geometric_mean(speeds), abs=0.006)
    names = page.locator("#problems .link").all_inner_texts()
    assert sorted(names) == sorted(row["wl"]["name"] for row in winners)
    expect(page.locator("#problem")).to_contain_text("Only the winner is shipped")


def test_a_report_of_nothing_says_so(report):
    page = report([], "--gpu=absent")
    expect(page.locator("#speed")).to_contain_text("Nothing timed matches")
    expect(page.locator("#failures")).to_contain_text("Nothing has failed")


def test_speed_is_the_winners_against_the_chosen_baseline(report):
    page = report(
        [
            record({"keys": 64}, 100, won=True),
            record({"keys": 128}, 99),  # faster in its screening, but it lost
            record("cudnn", 150),
            record("flash", 300),
            record({"keys": 64}, 200, won=True, workload="large", seq_len=2048),
            record("cudnn", 100, workload="large", seq_len=2048),
        ]
    )
    assert [row[1:] for row in cells(page, "problems")] == [
        ["2", "", "100 µs", "cudnn 150 µs", "1.50×"],
        ["1", "", "200 µs", "cudnn 100 µs", "0.50×"],
    ]
    expect(page.locator(".tile").first).to_contain_text("0.87×Geometric mean; faster on 1 of 2")
    page.get_by_label("Baseline").select_option("flash")
    assert [row[-1] for row in cells(page, "problems")] == ["3.00×", ""]


def test_it_shows_what_tuning_gained_under_labels_that_tell_shapes_apart(report):
    rows = []
    for heads, before in ((24, 0.2), (40, 0.45)):
        name = f"attention_batch=1,dtype=bf16,head_dim=128,heads={heads},seq_len=1024"
        rows.append(record({"keys": 64}, 100, won=True, workload=name, heads=heads))
        rows[-1]["tuning"]["final"]["before_p50"] = before
    page = report(rows)
    assert {row[2] for row in cells(page, "problems")} == {"200 µs 2.00×", "450 µs 4.50×"}
    expect(page.locator(".tile", has_text="Gained by tuning")).to_contain_text("3.00×")
    for label in ("h24", "h40"):
        expect(page.locator("svg").get_by_text(label, exact=True).first).to_be_visible()


def test_gpus_and_ways_of_timing_are_never_mixed(report):
    page = report(
        [
            record({"keys": 64}, 100, won=True),
            record({"keys": 64}, 120, timing="host"),
            record("cudnn", 240, timing="host"),
            record({"keys": 64}, 700, won=True, sms=16),
            peer("here", 360),
            peer("elsewhere", 360, gpu="Another GPU"),
        ]
    )
    page.get_by_label("GPU").select_option(f"{GPU} (132 SMs)")
    assert cells(page, "problems")[0][3:] == ["100 µs", "", ""]
    page.get_by_label("Timing").select_option("host")
    assert cells(page, "problems")[0][3:] == ["120 µs", "cudnn 240 µs", "2.00×"]
    assert {row[1]: row[-1] for row in cells(page, "peers")} == {"here": "3.00×", "elsewhere": ""}
    page.get_by_label("GPU").select_option(f"{GPU} (16 SMs)")
    assert cells(page, "problems")[0][3] == "700 µs"


def grid():
    """`keys` doubles the time, `stages` adds a fifth, and `cut` does nothing."""
    return [
        record({"cut": cut, "keys": keys, "stages": stages}, keys * 1.2 ** (stages - 2))
        for cut, keys, stages in itertools.product(range(30), (64, 128), (2, 3))
    ]


def test_a_problem_shows_every_config_its_spread_and_which_parameters_matter(report):
    crash = failed(record({"cut": 0, "keys": 256, "stages": 2}, 1), "crashed", "an illegal access")
    page = report([*grid(), crash])
    share = math.log(2) ** 2 / (math.log(2) ** 2 + math.log(1.2) ** 2)
    titles = [title.split() for title in page.locator(".effect h4").all_inner_texts()]
    assert [name for name, _ in titles] == ["keys", "stages", "cut"]
    assert float(titles[0][1][:-1]) == pytest.approx(100 * share, abs=1)
    assert titles[2][1] == "0.0%"

    assert cells(page, "problem")[0][:7] == ["hopper", "0", "64", "2", "64.0 µs", "+0.0%", "5.0%"]
    page.get_by_text("Show more (21 to go)").click()
    assert len(cells(page, "problem")) == 121
    assert cells(page, "problem")[-1][-1] == "crashedan illegal access"
    for _ in range(2):
        page.locator("#problem").get_by_role("button", name="Time").click()
    assert cells(page, "problem")[0][4:6] == ["154 µs", "2.40×"]


def point_at(page, dots):
    dots.evaluate("path => path.scrollIntoView({block: 'center'})")
    x, y = dots.evaluate(
        "path => { const at = path.getPointAtLength(0).matrixTransform(path.getScreenCTM());"
        "return [at.x, at.y]; }"
    )
    page.mouse.move(x, y)
    return x, y


def test_a_dot_opens_its_problem_and_the_address_keeps_the_view(report):
    page = report([*grid(), record({"keys": 64}, 10, workload="tiny", seq_len=256)])
    expect(page.locator("#problem h2")).to_contain_text("small")
    x, y = point_at(page, page.locator("#speed .dots").last)
    expect(page.get_by_role("tooltip")).to_contain_text("tilewright: 10.0 µs, 26.8 TFLOP/s")
    page.mouse.click(x, y)
    page.get_by_label("Find").fill("SEQ_LEN=256 bf16")
    page.reload()
    expect(page.locator("#problem h2")).to_contain_text("tiny")
    assert len(cells(page, "problems")) == 1


def test_failures_are_grouped_by_their_reason(report):
    spills = [
        failed(record({"keys": keys}, 1), "compile_failed", f"uses {keys} registers\nlog {keys}")
        for keys in (300, 400, 500)
    ]
    page = report([*spills, failed(peer("sage", 1), "AttributeError", "no attribute 'fwd'")])
    first, second = page.locator("#failures details").all()
    expect(first.locator("summary")).to_contain_text(f"3compile failedhopper{GPU}uses")
    expect(second.locator("summary")).to_contain_text("AttributeError: no attribute 'fwd'")
    first.click()
    expect(first.locator("pre")).to_be_visible()
    expect(first.locator("pre")).to_contain_text("log")
    assert cells(page, "problems")[0][3] == "failed"


def test_markup_in_any_text_is_shown_as_text(report):
    named = {"gpu": MARKUP, "workload": MARKUP}
    unknown = peer(MARKUP, 5, **named)
    unknown["wl"] = {"name": MARKUP, MARKUP: [MARKUP]}
    page = report(
        [
            record({"keys": 64}, 100, won=True, error=0.01, **named),
            record(MARKUP, 200, **named),
            failed(record({"keys": 128}, 1, **named), "crashed", MARKUP),
            failed(peer(MARKUP, 1, **named), MARKUP, MARKUP),
            unknown,
        ],
        f"--note={MARKUP}",
    )
    point_at(page, page.locator("#speed .dots").last)
    for place in (
        "#about .note",
        "#filters option >> nth=-1",
        "#filters option:checked",
        "#tooltip b",
        "#tiles h3",
        "#problems .link",
        "#problem h2",
        "#peers td",
        "#failures .quiet",
        "#failures pre",
    ):
        assert MARKUP in page.locator(place).first.text_content(), place
    assert page.title() == "tilewright report"
    assert page.locator("img").count() == 0
    assert page.locator("script").count() == 3


def test_odd_figures_draw_without_errors(report):
    silent = {**peer("silent", 1), "lat_ms": None}
    rows = [record({"keys": n}, us, error=math.nan) for n, us in enumerate((2e-3, 1, 2, 8e10))]
    page = report([*rows, record("cudnn", 1), silent, peer("zero", 0), peer("huge", 1e308)])
    expect(page.locator("#problem .dots")).to_have_count(1)
    assert "NaN" not in page.locator("main").inner_html()
    assert {row[1] for row in cells(page, "peers")} == {"silent", "zero", "huge"}


def test_the_page_fits_a_phone(report):
    page = report([*grid(), record("cudnn", 100), peer("peer", 100)])
    page.set_viewport_size({"width": 380, "height": 800})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 380")


def test_the_store_is_never_overwritten_and_a_bad_path_is_named(tmp_path):
    store = tmp_path / "tuning.db"
    run("import", "-", "--db", store, stdin=json.dumps(peer("peer", 1)))
    assert "is the store" in run("report", "-o", store, "--db", store, status=2).stderr
    assert len(json_lines("export", "--all", "--db", store)) == 1
    absent = tmp_path / "absent" / "report.html"
    assert f"cannot write '{absent}'" in run("report", "-o", absent, "--db", store, status=1).stderr
    assert "-o FILE" in run("report", "--db", store, status=2).stderr
    assert run("report", "-o", "-", "--db", store).stdout.startswith("<!doctype html>")


def test_error_is_set_against_speed_by_precision_class(report):
    rows = []
    for precision, us, error in (("exact", 100, 0.002), ("int8", 50, 0.03)):
        rows.append(record({"keys": 64}, us, won=True, error=error, precision=precision))
        rows.append(record("cudnn", 125, precision=precision))
    page = report(rows)
    expect(page.locator("#accuracy .legend li")).to_have_text(["exact", "int8"])
    point_at(page, page.locator("#accuracy .dots").first)
    expect(page.get_by_role("tooltip")).to_contain_text("50.0 µs, error 3.0e-2")
    expect(page.locator("#tiles")).to_contain_text("attention, int8: speed over cudnn2.50×")
