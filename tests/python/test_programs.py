import importlib.metadata
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import _tilewright_programs as programs
from tilewright._integrations import imports


def test_the_command_does_not_import_pytorch():
    program = "import _tilewright_programs as p, sys; p.environment(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "_tilewright_programs" in modules
    assert "torch" not in modules


def test_nvrtc_comes_from_this_pythons_wheels_unless_it_is_named(monkeypatch, tmp_path):
    library = tmp_path / "nvidia" / "cu13" / "lib" / "libnvrtc.so.13"
    library.parent.mkdir(parents=True)
    library.touch()
    monkeypatch.delitem(sys.modules, "nvidia", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("TILEWRIGHT_NVRTC")
    assert programs.environment()["TILEWRIGHT_NVRTC"] == str(library)
    monkeypatch.setenv("TILEWRIGHT_NVRTC", "chosen.so")
    assert programs.environment()["TILEWRIGHT_NVRTC"] == "chosen.so"


def test_the_command_refuses_to_tune_on_another_pytorch(monkeypatch):
    assert programs.worker_refusal() is None
    monkeypatch.setattr(importlib.metadata, "version", lambda _: "2.99.0+cu130")
    monkeypatch.setattr(sys, "argv", ["tilewright", "tune", "flux"])
    monkeypatch.setattr(os, "execve", None)
    with pytest.raises(SystemExit, match=r"but 2\.99\.0\+cu130 is installed; reinstall"):
        programs.main()


def test_the_worker_refuses_another_pytorch(tmp_path):
    other_torch = tmp_path / "other_torch.so"
    subprocess.run(
        ["cc", "-shared", "-xc", "-", "-o", other_torch],
        input=b"unsigned long aoti_torch_abi_version(void) { return 2UL << 56 | 99UL << 48; }",
        check=True,
    )
    environment = {**programs.environment(), "LD_PRELOAD": str(other_torch)}
    ours, workers = socket.socketpair()
    with ours, workers:
        worker = Path(programs.COMMAND).with_name("tilewright-worker")
        assert subprocess.call([worker, "0"], stdin=workers, env=environment, timeout=120) == 1
        answer = ours.recv(4096, socket.MSG_DONTWAIT)
    built_for = ".".join(torch.__version__.split(".")[:2])
    assert f"built for PyTorch {built_for}, but found 2.99; reinstall".encode() in answer


def test_a_library_is_extended_whenever_it_is_imported(monkeypatch, tmp_path):
    (tmp_path / "late_library.py").write_text("loaded = True")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    seen = []
    imports.when_imported("late_library", lambda module: seen.append(module.loaded))
    assert seen == []
    importlib.import_module("late_library")
    imports.when_imported("late_library", lambda module: seen.append(module.loaded))
    assert seen == [True, True]
