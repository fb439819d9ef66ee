"""The problems on which one of PyTorch's own kernels won the tuning."""

import functools

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend

from tilewright import _native

_BY_BASELINE = {b"cudnn": SDPBackend.CUDNN_ATTENTION, b"flash": SDPBackend.FLASH_ATTENTION}
BACKENDS = (*_BY_BASELINE.values(), SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH)
_EXACT = 0


@functools.lru_cache(maxsize=256)
def _look_up(
    device: int,
    dtype: torch.dtype,
    q_shape: torch.Size,
    k_shape: torch.Size,
    causal: bool,
    precision: str,
) -> SDPBackend | None:
    batch, heads, seq_len, head_dim = q_shape
    _, kv_heads, kv_len, _ = k_shape
    answer = _native.query(
        f"attention batch={batch} seq_len={seq_len} kv_len={kv_len} heads={heads} "
        f"kv_heads={kv_heads} head_dim={head_dim} dtype={str(dtype).removeprefix('torch.')} "
        f"causal={causal:d} top_left={causal and seq_len != kv_len:d} precision={precision}",
        device,
    )
    is_trusted = answer.origin == _EXACT and not answer.stale
    return _BY_BASELINE.get(answer.faster_baseline) if is_trusted else None


def faster_backend(query: Tensor, key: Tensor, causal: bool, precision: str) -> SDPBackend | None:
    # Compiled code may serve many lengths, and a decode loop has a new one at each step.
    if torch.compiler.is_compiling() or not query.is_cuda or query.size(2) == 1:
        return None
    return _look_up(query.get_device(), query.dtype, query.shape, key.shape, causal, precision)


def forget() -> None:
    _look_up.cache_clear()
