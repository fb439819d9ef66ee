"""tilewright.query, tune and reload."""

import json
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable
from os import PathLike, fspath
from pathlib import Path
from typing import Any, TypeAlias

import torch

from _tilewright_cli import programs
from tilewright import _loaded_ops, _native
from tilewright._integrations import policies, sdpa
from tilewright._integrations.patch import Patch

Key: TypeAlias = int | str | bool | torch.dtype

CLASSES = ("exact", "relaxed", "int8", "int8_fp8")

_ORIGINS = ("exact", "nearest", "other_gpu", "default")
_STALE_BITS = {"template": 1, "nvrtc": 2, "driver": 4}
_BAD_USAGE = 2


def _words(op: str, keys: dict[str, Key]) -> list[str]:
    spelled = {name: str(value).removeprefix("torch.").lower() for name, value in keys.items()}
    return [*op.split(), *(f"{name}={value}" for name, value in spelled.items())]


def _parse_keys(text: str) -> dict[str, int | str]:
    """The `key=value` words of a problem or a config."""
    pairs = (word.split("=", 1) for word in text.split() if "=" in word)
    return {name: int(value) if value.lstrip("-").isdigit() else value for name, value in pairs}


def _run(*arguments: str, show_progress: bool) -> dict[str, Any]:
    environment = programs.environment()
    with tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
        for name, path in _loaded_ops.paths.items():
            Path(folder, f"{name}.json").symlink_to(path)
        environment["TILEWRIGHT_OPS"] = f"{folder}:{environment.get('TILEWRIGHT_OPS', '')}"
        done = subprocess.run(
            [programs.COMMAND, *arguments, "--json"],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=None if show_progress else subprocess.PIPE,
            text=True,
            check=False,
        )
    if done.returncode != 0:
        why = (done.stderr or "it wrote the cause to stderr").strip()
        error = ValueError if done.returncode == _BAD_USAGE else RuntimeError
        raise error(f"`tilewright {arguments[0]}` failed: {why}")
    output: dict[str, Any] = json.loads(done.stdout)
    return output


def query(op: str, /, *, gpu: int | str | None = None, **keys: Key) -> dict[str, Any]:
    """Returns the best known config of a problem, and how well it is known. It never tunes.

    Args:
        op: Such as "attention", "rotary" or "attention_backward".
        gpu: A device's index, or a GPU's name as `tilewright query --gpu` takes it. By default the
            current device, or without one, a GPU that has results.
        keys: The problem's keys, as on the command line.

    Returns:
        "origin", "stale", "template", "config", "precision", "lat_ms" and "from".
    """
    words = _words(op, keys)
    if gpu is None and torch.cuda.is_available():
        gpu = torch.cuda.current_device()
    elif gpu is None:
        gpu = _run("query", *words, show_progress=False)["gpu"]
    answer = _native.query(" ".join(words), gpu)
    source = {
        "gpu": answer.from_gpu.decode(),
        "problem": answer.from_problem.decode(),
        "faster_baseline": answer.faster_baseline.decode() or None,
    }
    return {
        "origin": _ORIGINS[answer.origin],
        "stale": [name for name, bit in _STALE_BITS.items() if answer.stale & bit],
        "template": answer.template_name.decode(),
        "config": _parse_keys(answer.config.decode()),
        "precision": answer.precision.decode(),
        "lat_ms": answer.lat_ms or None,
        "from": source if source["problem"] else None,
    }


def reload() -> None:
    """Makes later calls use winners that were stored since this process first ran a kernel."""
    _native.reload()
    sdpa.forget_routes()


def workloads_of(problems: Iterable[str]) -> list[dict[str, int | str]]:
    """A suite's rows. Of a decode loop's many lengths, the longest of each doubling stays.

    More exact classes come first, since their winners race in the finals of the others.
    """
    kept: dict[object, dict[str, int | str]] = {}
    for problem in problems:
        workload = {"op": problem.split()[0], **_parse_keys(problem)}
        identity = dict(workload)
        length = int(workload.get("kv_len", 0)) if workload["op"] == "attention" else 0
        if workload["op"] == "attention" and workload["seq_len"] == 1:
            identity["kv_len"] = (length - 1).bit_length()
        group = tuple(identity.items())
        if group not in kept or length > int(kept[group].get("kv_len", 0)):
            kept[group] = workload
    return sorted(kept.values(), key=lambda row: CLASSES.index(str(row.get("precision", "exact"))))


def _tune_words(words: list[str], device: int | None, options: list[str]) -> list[dict[str, Any]]:
    if not torch.cuda.is_available():
        raise RuntimeError("tuning needs an NVIDIA GPU, and PyTorch sees none")
    device = torch.cuda.current_device() if device is None else device
    # The worker is another process: it needs an idle GPU, and the memory that PyTorch holds unused.
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.synchronize(device)
        torch.cuda.empty_cache()
        options = [*options, "--waiting-caller"]
    try:
        output = _run("tune", *words, f"--device={device}", *options, show_progress=True)
    finally:
        reload()
    return list(output["workloads"])


def _calls_of(function: Callable[[], object]) -> list[tuple[int, str]]:
    """Gradients are off unless it asks for them: inference has kernels of its own."""

    def record(has_gradients: bool) -> list[tuple[int, str]]:
        mode = torch.set_grad_enabled(has_gradients)
        with mode, _native.recording() as calls, Patch(sdpa.default_precision(), policies.active):
            function()
        return calls

    try:
        return record(False)
    except RuntimeError as error:
        if "does not require grad" not in str(error):
            raise
    return record(True)


def _tune_calls(function: Callable[[], object], options: list[str]) -> list[dict[str, Any]]:
    calls = _calls_of(function)
    if not calls:
        raise RuntimeError(
            "the callable ran no tilewright kernel; tilewright.counts().fallbacks may say why"
        )
    by_device = defaultdict(list)
    for device, problem in calls:
        by_device[device].append(problem)
    results = []
    for device, problems in by_device.items():
        with tempfile.NamedTemporaryFile("w", prefix="tilewright-", suffix=".json") as suite:
            json.dump({"workloads": workloads_of(problems)}, suite)
            suite.flush()
            results += _tune_words([suite.name], device, options)
    return results


def tune(
    target: Callable[[], object] | str | PathLike[str] = "common",
    /,
    *,
    budget: float | None = None,
    device: int | None = None,
    force: bool = False,
    **keys: Key,
) -> list[dict[str, Any]]:
    """Finds and stores the fastest configs on this GPU. Later calls of the ops use them.

    Args:
        target: An op with `keys`, a suite's name or path, or a callable. That is run patched and
            without gradients, and again with them if it turns out to be a training step. Every
            problem that it calls is tuned on its own device.
            By default the suite `common`: the shapes of widely used models.
        budget: The most seconds to spend on a device.
        device: By default the current one.
        force: Times again what earlier runs have timed.
        keys: The problem's keys, as on the command line.

    Returns:
        A row for each workload, as `tilewright tune --json` prints it.
    """
    options = [*([] if budget is None else [f"--budget={budget}"]), *(["--force"] * force)]
    if not callable(target):
        name = fspath(target)
        return _tune_words(_words(name, keys) if keys or "=" in name else [name], device, options)
    if keys or device is not None:
        raise TypeError("a callable is tuned as it runs, so it takes no keys and no device")
    return _tune_calls(target, options)
