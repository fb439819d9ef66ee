"""Times `import` and `export --all` on made-up rows, and reports their peak memory.

python3 benchmarks/import_export.py build/bin/tilewright 100000 1000000
"""

import argparse
import json
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

SHIPPED = Path(__file__).parent.parent / "tuning_db" / "nvidia_h100_80gb_hbm3.jsonl"
ROWS_A_PROBLEM = 100


def write_rows(path: Path, count: int, *, shuffled: bool) -> None:
    """Copies of the shipped winners, each with its own run, and a problem for every hundred."""
    patterns = []
    for line in SHIPPED.read_text().splitlines():
        row = json.loads(line)
        if "total_tokens" in row["wl"]:
            continue
        del row["tuning"]["final"]
        row["run"] = "@run"
        row["wl"]["seq_len" if "seq_len" in row["wl"] else "seqlen"] = "@length"
        patterns.append(json.dumps(row) + "\n")
    dice = random.Random(0)
    with path.open("w") as rows:
        for number in range(count):
            problem = (dice.randrange(count) if shuffled else number) // ROWS_A_PROBLEM
            pattern = patterns[problem % len(patterns)]
            rows.write(
                pattern.replace("@run", f"{number:032x}").replace('"@length"', str(problem + 1))
            )


def measure(*command: str | Path) -> str:
    start = time.monotonic()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        raise SystemExit(f"{command[1]} failed")
    seconds = time.monotonic() - start
    processor = usage.ru_utime + usage.ru_stime
    return f"{seconds:.1f} s ({processor:.1f} s of CPU), {usage.ru_maxrss / 1024:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("counts", type=int, nargs="+")
    arguments = parser.parse_args()
    for count in arguments.counts:
        for order in ("grouped", "shuffled"):
            with tempfile.TemporaryDirectory() as folder:
                rows, database = Path(folder, "rows.jsonl"), Path(folder, "tuning.db")
                write_rows(rows, count, shuffled=order == "shuffled")
                imported = measure(arguments.program, "import", rows, "--db", database)
                exported = measure(arguments.program, "export", "--all", "--db", database)
                print(f"{count} rows, {order}: import {imported}; export {exported}", flush=True)


if __name__ == "__main__":
    main()
