"""tilewright.rotary."""

from typing import overload

import torch
from torch import Tensor

from tilewright import _inputs, _native, _ops


@overload
def rotary(
    q: Tensor,
    k: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: bool = ...,
    position_ids: Tensor | None = ...,
    in_place: bool = ...,
) -> tuple[Tensor, Tensor]: ...


@overload
def rotary(
    q: Tensor,
    k: None,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: bool = ...,
    position_ids: Tensor | None = ...,
    in_place: bool = ...,
) -> tuple[Tensor, None]: ...


def rotary(
    q: Tensor,
    k: Tensor | None,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: bool = False,
    position_ids: Tensor | None = None,
    in_place: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """Turns each pair of channels (a, b) into (a * cos - b * sin, a * sin + b * cos).

    Args:
        q: [batch, seq_len, heads, head_dim] in bf16, fp16 or fp32.
        k: [batch, seq_len, kv_heads, head_dim], or None to turn q alone.
        cos: [positions, 1, pairs] or [positions, pairs]. Channels past 2 * pairs are copied.
            Every product and sum is rounded to this dtype, which is q's or fp32.
        sin: As cos.
        interleaved: Channel 2i pairs with 2i + 1, and not i with i + pairs.
        position_ids: int64 [batch, seq_len], each token's row of the tables. By default token i
            takes row i. A position outside the tables gives NaN.
        in_place: Overwrites q and k, and returns them.

    Raises:
        ValueError: An argument is wrong.
        RuntimeError: An input needs a derivative, or the GPU or NVRTC failed.
        torch.OutOfMemoryError: The outputs do not fit.
    """
    needs_gradient = torch.is_grad_enabled() and (
        (q.requires_grad or cos.requires_grad or sin.requires_grad)
        or (k is not None and k.requires_grad)
    )
    if needs_gradient or _inputs.is_transformed():
        _inputs.refuse_derivatives("rotary", q=q, k=k, cos=cos, sin=sin)
    if in_place:
        _ops.rotary_in_place(q, k, cos, sin, interleaved, position_ids)
        if not torch.compiler.is_compiling():
            # So that autograd notices if it has saved the old values.
            torch.autograd.graph.increment_version((q,) if k is None else (q, k))
        return q, k
    try:
        outputs = _ops.rotary(q, k, cos, sin, interleaved, position_ids)
    except RuntimeError as error:
        _native.raise_with_its_own_type(error)
        raise
    return outputs[0], None if k is None else outputs[1]
