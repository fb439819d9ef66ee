"""Prints the host time of a call from Python, on a shape so small that the GPU keeps up."""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

import tilewright

CALLS, ROUNDS = 200, 25


def microseconds(call: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) * 1e6 / CALLS


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("this example needs an NVIDIA GPU, and PyTorch sees none")
    q, k, v = torch.randn(3, 1, 128, 2, 64, device="cuda").bfloat16()
    query, key, value = (x.transpose(1, 2) for x in (q, k, v))
    cos, sin = torch.randn(2, 128, 1, 32, device="cuda").bfloat16()
    torch_sdpa = torch.nn.functional.scaled_dot_product_attention
    swiglu = tilewright.load_op(Path(__file__).parent / "swiglu" / "swiglu.json")
    gate, up = q.flatten(0, 2).chunk(2, -1)
    calls: dict[str, Callable[[], object]] = {
        "PyTorch's SDPA": lambda: torch_sdpa(query, key, value),
        "tilewright.attention": lambda: tilewright.attention(q, k, v),
        "  with a window": lambda: tilewright.attention(q, k, v, window=64),
        "tilewright's SDPA": lambda: tilewright.scaled_dot_product_attention(query, key, value),
        "tilewright.rotary": lambda: tilewright.rotary(q, k, cos, sin),
        "tilewright.load_op": lambda: swiglu(gate, up),
    }
    rounds = [[microseconds(call) for call in calls.values()] for _ in range(ROUNDS)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    for name, median in zip(calls, medians, strict=True):
        print(f"{name:22}{median:6.1f} us  {median / medians[0]:.2f}x")


if __name__ == "__main__":
    main()
