"""What the ops raise, and what the drop-ins do instead."""

import os
import subprocess
import sys

import pytest
import torch
from torch.autograd import forward_ad

import tilewright
from reference import assert_attention_close
from tilewright import _counts, _native, _ops

OPS = {
    "attention": lambda x: tilewright.attention(x, x, x),
    "rotary": lambda x: tilewright.rotary(x, None, *torch.ones(2, 24, 32).to(x))[0],
}


def with_a_dual_tensor(op, x):
    with forward_ad.dual_level():
        op(forward_ad.make_dual(x, x.clone()))


DERIVATIVES = {
    "jvp": lambda op, x: torch.func.jvp(op, (x,), (x.clone(),)),
    "jvp_of_vmap": lambda op, x: torch.func.jvp(torch.vmap(op), (x[None],), (x[None].clone(),)),
    "dual_tensors": with_a_dual_tensor,
    "dual_tensors_in_vmap": lambda op, x: with_a_dual_tensor(torch.vmap(op), x[None]),
    "grad": lambda op, x: torch.func.grad(lambda y: op(y).sum())(x),
    "vmap": lambda op, x: torch.vmap(op)(x[None].requires_grad_()),
}


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("way", DERIVATIVES)
def test_an_op_never_loses_a_derivative(machine, op, way):
    with pytest.raises(RuntimeError, match=f"tilewright.{op} has no .*, but q"):
        DERIVATIVES[way](OPS[op], machine.randn(1, 24, 2, 64))


@pytest.mark.filterwarnings("ignore")
def test_an_op_works_under_transforms_that_need_no_derivative_of_it(machine):
    x, attend = machine.randn(2, 1, 24, 2, 64), OPS["attention"]
    expected = attend(x[1])
    assert_attention_close(torch.vmap(attend)(x)[1], expected)
    with forward_ad.dual_level():
        assert_attention_close(attend(x[1]), expected)


def failing(message, calls):
    def op(*arguments):
        calls.append(arguments)
        raise RuntimeError(message)

    return op


@pytest.mark.parametrize("op", OPS)
def test_a_lack_of_memory_has_pytorchs_type(op, monkeypatch):
    monkeypatch.setattr(_ops, op, failing(_native.OUT_OF_MEMORY, []))
    with pytest.raises(torch.OutOfMemoryError):
        OPS[op](torch.ones(1, 24, 2, 64))


@pytest.mark.parametrize("op", [*OPS, "drop_in"])
def test_an_output_that_does_not_fit_raises_what_batch_size_finders_catch(gpu, op):
    huge = gpu.randn(1, 24, 8, 64).expand(1 << 24, -1, -1, -1)
    calls = {**OPS, "drop_in": lambda x: tilewright.scaled_dot_product_attention(x, x, x)}
    with pytest.raises(torch.OutOfMemoryError):
        calls[op](huge)


def test_a_kernel_that_cannot_be_had_is_tried_once(cpu_with_references, monkeypatch, caplog):
    calls = []
    monkeypatch.setattr(_counts, "_logged", set())
    monkeypatch.setattr(_ops, "sdpa", failing(_native.NO_KERNEL + "no NVRTC", calls))
    x = cpu_with_references.randn(1, 2, 24, 64)
    expected = torch.nn.functional.scaled_dot_product_attention(x, x, x)
    for _ in range(3):
        assert torch.equal(tilewright.scaled_dot_product_attention(x, x, x), expected)
    assert (len(calls), ["no NVRTC" in message for message in caplog.messages]) == (1, [True])


def run(program, **variables):
    environment = {**os.environ, **variables}
    done = subprocess.run(
        [sys.executable, "-c", program],
        env=environment,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    return done


WITHOUT_A_COMPILER = """
import torch, tilewright
attend = lambda x: torch.nn.functional.scaled_dot_product_attention(x, x, x)
x = torch.randn(1, 2, 24, 64, device="cuda").bfloat16()
expected = attend(x)
with tilewright.patch():
    for each in (attend, attend, torch.compile(attend, backend="aot_eager", fullgraph=True)):
        torch.testing.assert_close(each(x), expected)
"""


def test_without_a_compiler_a_patch_warns_once_and_uses_pytorch(gpu, tmp_path):
    library = tmp_path / "libnvrtc.so.12"
    library.write_text("damaged")
    done = run(WITHOUT_A_COMPILER, TILEWRIGHT_NVRTC=str(library), XDG_CACHE_HOME=str(tmp_path))
    assert done.stderr.count("a GPU that it has no kernel for") == 1
    assert "libnvrtc" in done.stderr


FORKED_WORKER = """
import os, sys, traceback, torch, tilewright
tilewright.patch()
tilewright.query("attention", gpu="H100", batch=1, seq_len=8, heads=1, head_dim=64, dtype="bf16")
if os.fork() == 0:
    try:
        x = torch.randn(3, 5, 77, 64, device="cuda").bfloat16()
        torch.nn.functional.scaled_dot_product_attention(x, x, x).sum().item()
        os._exit(tilewright.counts().attention - 1)
    finally:
        traceback.print_exc()
        os._exit(1)
sys.exit(os.wait()[1] != 0)
"""


def test_a_forked_worker_can_use_cuda_and_its_problems_are_wanted(gpu, tmp_path):
    run(FORKED_WORKER, TILEWRIGHT_DB=str(tmp_path / "tuning.db"))
    assert "seq_len=77" in (tmp_path / "tuning.db-wanted").read_text()
