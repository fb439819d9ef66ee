"""Starts the programs inside the tilewright package, on this Python's PyTorch and NVRTC.

It lies outside the package so that the `tilewright` command does not import PyTorch, which takes
seconds.
"""

import importlib.metadata
import importlib.util
import os
import signal
import sys
from pathlib import Path

PACKAGE = Path(__file__).resolve().with_name("tilewright")
COMMAND = PACKAGE / "bin" / "tilewright"

_COMMANDS_WITH_A_WORKER = ("tune", "bench")


def _folders_of(package: str) -> list[Path]:
    spec = importlib.util.find_spec(package)
    return [Path(folder) for folder in (spec and spec.submodule_search_locations) or ()]


def find_nvrtc() -> str:
    """TILEWRIGHT_NVRTC, else the newest NVRTC among PyTorch's wheels, else the system's."""
    if chosen := os.environ.get("TILEWRIGHT_NVRTC"):
        return chosen
    for name in ("libnvrtc.so.13", "libnvrtc.so.12"):
        for folder in _folders_of("nvidia"):
            for library in sorted(folder.glob(f"*/lib/{name}")):
                return str(library)
    return "libnvrtc.so"


def environment() -> dict[str, str]:
    """This process's environment, with what the programs need to find their libraries."""
    search_path = [str(folder / "lib") for folder in (PACKAGE, *_folders_of("torch"))]
    if inherited := os.environ.get("LD_LIBRARY_PATH"):
        search_path.append(inherited)
    return {
        **os.environ,
        "TILEWRIGHT_NVRTC": find_nvrtc(),
        "LD_LIBRARY_PATH": os.pathsep.join(search_path),
    }


def worker_refusal() -> str | None:
    """Why the worker cannot run on the installed PyTorch, or None.

    The worker checks this too, but on another PyTorch the loader may fail before it gets to.
    """
    built_for = (PACKAGE / "bin" / "torch-version").read_text().strip()
    installed = importlib.metadata.version("torch")
    if "TILEWRIGHT_WORKER" in os.environ or installed.split(".")[:2] == built_for.split("."):
        return None
    return (
        f"tuning was built for PyTorch {built_for}, but {installed} is installed; reinstall "
        "tilewright from source with `pip install --force-reinstall --no-deps "
        "--no-build-isolation`. Its ops work as they are."
    )


def main() -> None:
    """The `tilewright` command."""
    arguments = sys.argv[1:]
    if arguments[:1] == ["fleet"]:
        import _tilewright_fleet_command

        sys.exit(_tilewright_fleet_command.main(arguments[1:]))
    if arguments and arguments[0] in _COMMANDS_WITH_A_WORKER and (refusal := worker_refusal()):
        sys.exit(f"tilewright: {refusal}")
    # Python ignores SIGPIPE, and a program that it becomes would go on ignoring it.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execve(COMMAND, ["tilewright", *arguments], environment())
