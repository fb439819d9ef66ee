"""tilewright.rotary."""

from typing import overload

import torch
from torch import Tensor

from tilewright import _inputs, _native, _ops, _training

_NORMS = {None: _ops.NO_NORM, "rms": _ops.RMS_NORM, "layer": _ops.LAYER_NORM}


def _real_tables(cos: Tensor | None, sin: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
    if cos is not None and cos.dtype == torch.complex64 and sin is None:
        return torch.view_as_real(cos.resolve_conj()).flatten(-2), None
    if (cos is None) != (sin is None):
        raise ValueError("give both cos and sin, or neither, or a complex64 table as cos alone")
    return cos, sin


def _norm_of(norm: str | None, k: Tensor | None, given: dict[str, Tensor | None]) -> int:
    if norm is None and any(each is not None for each in given.values()):
        norm = "rms"
    if norm not in _NORMS:
        raise ValueError(f'norm must be "rms" or "layer", not {norm!r}')
    if norm != "layer" and (given["q_bias"] is not None or given["k_bias"] is not None):
        raise ValueError('a bias needs norm="layer"')
    if (given["k_norm"] is not None) != (k is not None and given["q_norm"] is not None):
        raise ValueError("q and k share one norm: give k_norm exactly if you give k and q_norm")
    return _NORMS[norm]


def op_options(
    q: Tensor,
    k: Tensor | None,
    tables: tuple[Tensor | None, Tensor | None, bool, Tensor | None, bool],
    norm: str | None,
    rounding: tuple[bool, float, float],
    affine: dict[str, Tensor | None],
) -> tuple[object, ...]:
    """The ops' arguments after q and k. The tuples hold theirs in that order."""
    across_heads = affine["q_norm"] is not None and affine["q_norm"].numel() != q.size(-1)
    return (
        *(*_real_tables(*tables[:2]), *tables[2:]),
        *(_norm_of(norm, k, affine), across_heads, *rounding, *affine.values()),
    )


def _train(
    q: Tensor,
    k: Tensor | None,
    options: tuple[object, ...],
    out: tuple[Tensor, Tensor | None] | None,
) -> tuple[Tensor, Tensor | None]:
    if out is None:
        results = _training.rotary(q, k, *options)
        return results[0], None if k is None else results[1]
    # The backward pass reads the inputs, and `out` may be a part of the same buffer.
    results = _training.rotary(q.clone(), None if k is None else k.clone(), *options)
    for name, target, result in zip(("q_out", "k_out"), out, results):  # noqa: B905
        _inputs.copy_into(name, target, result)
    return out


@overload
def rotary(
    q: Tensor,
    k: Tensor,
    cos: Tensor | None,
    sin: Tensor | None,
    *,
    interleaved: bool = ...,
    position_ids: Tensor | None = ...,
    in_place: bool = ...,
    out: tuple[Tensor, Tensor | None] | None = ...,
    wide_tables: bool = ...,
    q_norm: Tensor | None = ...,
    k_norm: Tensor | None = ...,
    norm_eps: float = ...,
    norm: str | None = ...,
    q_bias: Tensor | None = ...,
    k_bias: Tensor | None = ...,
    rounds_twice: bool = ...,
    weight_offset: float = ...,
) -> tuple[Tensor, Tensor]: ...


@overload
def rotary(
    q: Tensor,
    k: None,
    cos: Tensor | None,
    sin: Tensor | None,
    *,
    interleaved: bool = ...,
    position_ids: Tensor | None = ...,
    in_place: bool = ...,
    out: tuple[Tensor, Tensor | None] | None = ...,
    wide_tables: bool = ...,
    q_norm: Tensor | None = ...,
    k_norm: Tensor | None = ...,
    norm_eps: float = ...,
    norm: str | None = ...,
    q_bias: Tensor | None = ...,
    k_bias: Tensor | None = ...,
    rounds_twice: bool = ...,
    weight_offset: float = ...,
) -> tuple[Tensor, None]: ...


def rotary(
    q: Tensor,
    k: Tensor | None,
    cos: Tensor | None,
    sin: Tensor | None,
    *,
    interleaved: bool = False,
    position_ids: Tensor | None = None,
    in_place: bool = False,
    out: tuple[Tensor, Tensor | None] | None = None,
    wide_tables: bool = False,
    q_norm: Tensor | None = None,
    k_norm: Tensor | None = None,
    norm_eps: float = 1e-6,
    norm: str | None = None,
    q_bias: Tensor | None = None,
    k_bias: Tensor | None = None,
    rounds_twice: bool = False,
    weight_offset: float = 0.0,
) -> tuple[Tensor, Tensor | None]:
    """Turns each pair of channels (a, b) into (a * cos - b * sin, a * sin + b * cos).

    With a norm, the same launch first normalises q and k in fp32, and rounds them to their dtype.
    q, k, the weights and the biases get gradients, but the tables do not.

    Args:
        q: [batch, seq_len, heads, head_dim] in bf16, fp16 or fp32.
        k: [batch, seq_len, kv_heads, head_dim], or None to turn q alone.
        cos: [positions, pairs], [positions, 1, pairs] or [batch, positions, 1, pairs]. Channels
            past 2 * pairs do not turn. Every product and sum is rounded to this dtype, which is q's
            or fp32. It may be complex64 and hold the sines too, or be None for the norm alone.
        sin: As cos, or None if that is complex or None.
        interleaved: Channel 2i pairs with 2i + 1, and not i with i + pairs.
        position_ids: int64 [batch, seq_len], each token's row of the tables. By default token i
            takes row i. A position outside the tables gives NaN.
        in_place: Overwrites q and k, and returns them.
        out: Where to write q and k, such as slices of a larger buffer.
        wide_tables: The tables have a column for each channel that turns, and not for each pair.
        q_norm: The norm's weights, in q's dtype or fp32: [head_dim] to normalise each head, or
            [heads * head_dim] to normalise across heads.
        k_norm: The same for k.
        norm_eps: Added to the variance.
        norm: "rms", which weights imply, or "layer". Without weights, each head is normalised.
        q_bias: As q_norm, for "layer".
        k_bias: The same for k.
        rounds_twice: Rounds before the weight too, as Llama's code does and PyTorch's does not.
        weight_offset: 1 to multiply by 1 + weight, as Gemma does.

    Raises:
        ValueError: An argument is wrong.
        RuntimeError: An input needs a derivative that no kernel has, or the GPU or NVRTC failed.
        torch.OutOfMemoryError: The outputs do not fit.
    """
    is_plain = (
        norm is None and q_norm is None and k_norm is None and q_bias is None and k_bias is None
    ) and not (in_place or out or wide_tables)
    trains = _inputs.needs_gradient(q, k, cos, sin, q_norm, k_norm, q_bias, k_bias, *(out or ()))
    if _inputs.is_transformed():
        named = {"q": q, "k": k, "cos": cos, "sin": sin, "q_norm": q_norm, "k_norm": k_norm}
        named |= {"q_bias": q_bias, "k_bias": k_bias}
        named |= {f"out[{index}]": each for index, each in enumerate(out or ())}
        _inputs.refuse_derivatives("rotary", _inputs.TRANSFORMED, **named)
    if trains and _inputs.needs_gradient(cos, sin):
        _inputs.refuse_derivatives("rotary", "for its tables", cos=cos, sin=sin)
    try:
        # PyTorch's dispatcher charges for each argument, so the usual call has an op with few.
        if is_plain and not trains and cos is not None and sin is not None:
            outputs = _ops.rotary(q, k, cos, sin, interleaved, position_ids)
            return outputs[0], None if k is None else outputs[1]
        affine = {"q_norm": q_norm, "k_norm": k_norm, "q_bias": q_bias, "k_bias": k_bias}
        tables = cos, sin, interleaved, position_ids, wide_tables
        options = op_options(q, k, tables, norm, (rounds_twice, norm_eps, weight_offset), affine)
        if out is not None and (in_place or len(out) != 2 or (out[1] is None) != (k is None)):
            raise ValueError("out must be a pair like (q, k), and does not go with in_place")
        if trains:
            return _train(q, k, options, (q, k) if in_place else out)
        if in_place:
            out = q, k
            _ops.rotary_in_place(q, k, *options)
        else:
            out = out or (q.new_empty(q.shape), None if k is None else k.new_empty(k.shape))
            _ops.rotary_into(*out, q, k, *options)
    except RuntimeError as error:
        _native.raise_with_its_own_type(error)
        raise
    _inputs.note_written(*out)
    return out[0], out[1]
