"""Times `tilewright report` on stores of made-up records: python3 benchmarks/report.py PROGRAM."""

import argparse
import json
import random
import resource
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, TextIO

RUNS = 5


def write_rows(file: TextIO, model: dict[str, Any], records: int, configs: int) -> None:
    """Varies a real row. One record in twenty is a failure."""
    dice = random.Random(0)
    model["tuning"].pop("final")
    parameters = list(model["tuning"]["config"])
    for number in range(records):
        problem, config = divmod(number, configs)
        model["wl"].update(name=f"made_up_{problem}", seq_len=128 + problem)
        # Each config's number, spread over the parameters' digits.
        values = {name: 2 ** (config // 6**place % 6) for place, name in enumerate(parameters)}
        is_wrong = dice.random() < 0.05
        model["tuning"].update(config=values, status="wrong" if is_wrong else "ok")
        model["tuning"]["message"] = f"{number} elements are out of tolerance" * is_wrong
        model["ok"] = model["corr"]["ok"] = not is_wrong
        time_ms = dice.uniform(0.1, 1)
        model["lat_ms"]["raw_times"] = [time_ms * dice.uniform(1, 1.02) for _ in range(5)]
        print(json.dumps(model), file=file)


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(program: str, records: int, configs: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        rows, store, page = (Path(folder, name) for name in ("rows", "tuning.db", "report.html"))
        command = [program, f"--db={store}"]
        shipped = subprocess.check_output([*command, "export", "--shipped", "--suite=flux"])
        with rows.open("w") as file:
            write_rows(file, json.loads(shipped.splitlines()[0]), records, configs)
        subprocess.run([*command, "import", rows], check=True, stdout=subprocess.DEVNULL)
        seconds = []
        cpu_before = cpu_seconds_of_children()
        for _ in range(RUNS):
            start = time.perf_counter()
            subprocess.run([*command, "report", "-o", page], check=True, stderr=subprocess.DEVNULL)
            seconds.append(time.perf_counter() - start)
        cpu = (cpu_seconds_of_children() - cpu_before) / RUNS
        text = page.read_text()
        data, _ = json.JSONDecoder().raw_decode(text, text.index('{"made"'))
        print(
            f"{records:,} records, {configs:,} a problem: {statistics.median(seconds):.2f} s "
            f"({cpu:.2f} s of CPU), "
            f"{page.stat().st_size / 1e6:.2f} MB, left out {data['left_out']}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="build/bin/tilewright")
    parser.add_argument("--records", type=int, default=100_000)
    parser.add_argument("--configs", type=int, nargs="+", default=[200, 20_000, 1])
    arguments = parser.parse_args()
    for configs in arguments.configs:
        measure(arguments.program, arguments.records, configs)
