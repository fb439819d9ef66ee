"""The `tilewright` command, as the tests run it."""

import json
import subprocess

import _tilewright_programs


def run(*arguments, status=0, stdin=""):
    done = subprocess.run(
        [_tilewright_programs.COMMAND, *map(str, arguments)],
        env=_tilewright_programs.environment(),
        input=stdin,
        capture_output=True,
        text=True,
        check=False,
        timeout=600,
    )
    assert done.returncode == status, done.stderr
    return done


def json_lines(*arguments, **options):
    return [json.loads(line) for line in run(*arguments, "--json", **options).stdout.splitlines()]
