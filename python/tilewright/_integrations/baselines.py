"""PyTorch's own SDPA kernels: where one won the tuning, and how each lays out its output."""

import functools
from collections.abc import Hashable

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend

from tilewright import _native, _ops
from tilewright._integrations.limits import dtype_name

_BY_BASELINE = {b"cudnn": SDPBackend.CUDNN_ATTENTION, b"flash": SDPBackend.FLASH_ATTENTION}
BACKENDS = (
    *_BY_BASELINE.values(),
    *(SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH, SDPBackend.OVERRIDEABLE),
)
_OUTPUT_ORDERS = {
    int(SDPBackend.EFFICIENT_ATTENTION): _ops.TOKENS_FIRST,
    int(SDPBackend.MATH): _ops.HEADS_FIRST,
}
_EXACT = 0


def faster_backend(query: Tensor, key: Tensor, causal: bool, precision: str) -> SDPBackend | None:
    # Compiled code may serve many lengths, and a decode loop has a new one at each step.
    if torch.compiler.is_dynamo_compiling() or not query.is_cuda or query.size(2) == 1:
        return None
    batch, heads, seq_len, head_dim = query.shape
    _, kv_heads, kv_len, _ = key.shape
    answer = _native.query(
        f"attention batch={batch} seq_len={seq_len} kv_len={kv_len} heads={heads} "
        f"kv_heads={kv_heads} head_dim={head_dim} dtype={dtype_name(query.dtype)} "
        f"causal={causal:d} top_left={causal and seq_len != kv_len:d} precision={precision}",
        query.get_device(),
    )
    is_trusted = answer.origin == _EXACT and not answer.stale
    return _BY_BASELINE.get(answer.faster_baseline) if is_trusted else None


@functools.cache
def _ask_for_order(
    device: torch.device,
    dtype: torch.dtype,
    head_dim: int,
    is_masked: bool,
    is_causal: bool,
    is_grouped: bool,
    has_one_query: bool,
    has_one_key: bool,
) -> int:
    """PyTorch's choice turns on these facts alone, so small tensors stand in for the caller's."""
    seq_len, kv_len = 1 if has_one_query else 16, 1 if has_one_key else 32
    query = torch.empty(1, 2, seq_len, head_dim, dtype=dtype, device=device)
    key = query.new_empty(1, 1 if is_grouped else 2, kv_len, head_dim)
    mask = query.new_empty(1, 1, 1, kv_len, dtype=torch.bool) if is_masked else None
    backend = torch._fused_sdp_choice(query, key, key, mask, 0, is_causal, enable_gqa=is_grouped)
    return _OUTPUT_ORDERS.get(backend, _ops.AS_QUERY)


@torch.compiler.assume_constant_result  # type: ignore[misc]
def _order(*facts: Hashable) -> int:
    return _ask_for_order(*facts)


def output_order(query: Tensor, key: Tensor, is_masked: bool, is_causal: bool) -> int:
    """That of the kernel which PyTorch would run, so that the same views of the output work."""
    _, heads, seq_len, head_dim = query.shape
    _, kv_heads, kv_len, _ = key.shape
    if not is_masked and kv_len > 1 and (not is_causal or seq_len == kv_len):
        return _ops.AS_QUERY
    facts = [head_dim, is_masked, is_causal, heads != kv_heads, seq_len == 1, kv_len == 1]
    if torch.compiler.is_dynamo_compiling():
        facts = [torch.fx.experimental.symbolic_shapes.guard_scalar(fact) for fact in facts]
    return _order(query.device, query.dtype, *facts)
