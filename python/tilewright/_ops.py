"""The ops of src/python, and what torch.compile needs to know of their outputs."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import tilewright._native  # noqa: F401 (defines the ops)

_namespace = torch.ops.tilewright
attention: Callable[..., Tensor] = _namespace.attention.default
general_attention: Callable[..., list[Tensor]] = _namespace.general_attention.default
attention_into: Callable[..., None] = _namespace.attention_into.default
sparse_attention: Callable[..., list[Tensor]] = _namespace.sparse_attention.default
sdpa: Callable[..., Tensor] = _namespace.sdpa.default
flex_attention: Callable[..., list[Tensor]] = _namespace.flex_attention.default
training_attention: Callable[..., list[Tensor]] = _namespace.training_attention.default
attention_backward: Callable[..., list[Tensor]] = _namespace.attention_backward.default
rotary: Callable[..., list[Tensor]] = _namespace.rotary.default
rotary_into: Callable[..., None] = _namespace.rotary_into.default
rotary_in_place: Callable[..., None] = _namespace.rotary_in_place.default
rotary_append: Callable[..., None] = _namespace.rotary_append.default
training_rotary: Callable[..., list[Tensor]] = _namespace.training_rotary.default
rotary_backward: Callable[..., list[Tensor]] = _namespace.rotary_backward.default

# The values of sdpa's `output_order`.
AS_QUERY, TOKENS_FIRST, HEADS_FIRST = range(3)

# The values of `norm`, in the rotary ops.
NO_NORM, RMS_NORM, LAYER_NORM = range(3)


def _argument(op: Any, name: str, given: tuple[object, ...]) -> Any:
    """PyTorch leaves out trailing arguments that have their defaults."""
    for index, argument in enumerate(op._schema.arguments):
        if argument.name == name:
            return given[index] if index < len(given) else argument.default_value
    raise KeyError(name)


def _fake_attention(q: Tensor, _k: Tensor, v: Tensor, *_: object) -> Tensor:
    return q.new_empty((*q.shape[:-1], v.size(-1)))


def _fake_general_attention(q: Tensor, k: Tensor, v: Tensor, *rest: object) -> list[Tensor]:
    outputs = [_fake_attention(q, k, v)]
    if _argument(general_attention, "return_lse", (q, k, v, *rest)):
        *batch, tokens, heads, _ = q.shape
        outputs.append(q.new_empty((*batch, heads, tokens), dtype=torch.float32))
    return outputs


def empty_sparse_outputs(q: Tensor, k: Tensor, v: Tensor, *rest: object) -> list[Tensor]:
    m, n = (_argument(sparse_attention, side, (q, k, v, *rest)) for side in ("block_m", "block_n"))
    batch, tokens, heads, _ = q.shape
    table = (batch, heads, (tokens + m - 1) // m, (k.size(1) + n - 1) // n)
    order = _argument(sparse_attention, "output_order", (q, k, v, *rest))
    return [*_empty_out_and_lse(q, k, v, order), q.new_empty(table, dtype=torch.bool)]


def _order_in_memory(tensor: Tensor) -> list[int]:
    """The axes, the outermost first, as dense_in_its_order() of src/python/tensors.cpp has them."""
    last = tensor.dim() - 1
    order = list(reversed(range(last)))
    for inner, outer in itertools.combinations(range(last), 2):
        if 0 < tensor.stride(order[outer]) < tensor.stride(order[inner]):
            order[inner], order[outer] = order[outer], order[inner]
    return [*reversed(order), last]


def _empty_output(query: Tensor, value: Tensor, order: list[int]) -> Tensor:
    shape = (*query.shape[:3], value.size(3))
    return torch.empty_permuted(shape, order, dtype=query.dtype, device=query.device)


def empty_sdpa_output(query: Tensor, key: Tensor, value: Tensor, *rest: object) -> Tensor:
    wanted = _argument(sdpa, "output_order", (query, key, value, *rest))
    if wanted == HEADS_FIRST or any(x.stride(3) != 1 for x in (query, key, value)):
        return _empty_output(query, value, [0, 1, 2, 3])
    order = [0, 2, 1, 3] if wanted == TOKENS_FIRST else _order_in_memory(query)
    return _empty_output(query, value, order)


def empty_flex_outputs(
    query: Tensor, _key: Tensor, value: Tensor, _scale: float | None, return_lse: bool, *_: object
) -> list[Tensor]:
    out = _empty_output(query, value, _order_in_memory(query))
    return [out, query.new_empty(query.shape[:3], dtype=torch.float32)] if return_lse else [out]


def _empty_out_and_lse(q: Tensor, k: Tensor, v: Tensor, wanted: int) -> list[Tensor]:
    *batch, tokens, heads, _ = q.shape
    lse = q.new_empty((*batch, heads, tokens), dtype=torch.float32)
    if wanted == TOKENS_FIRST or not batch:
        return [_fake_attention(q, k, v), lse]
    order = [0, 1, 2, 3] if wanted == HEADS_FIRST else _order_in_memory(q.transpose(1, 2))
    order = [(0, 2, 1, 3)[axis] for axis in order]
    return [_empty_output(q, v, order), lse]


def empty_training_outputs(q: Tensor, k: Tensor, v: Tensor, *rest: object) -> list[Tensor]:
    order = _argument(training_attention, "output_order", (q, k, v, *rest))
    return _empty_out_and_lse(q, k, v, order)


def empty_attention_gradients(*given: Any) -> list[Tensor]:
    mask_grad, q, k, v, sinks, mask = given[4:10]
    rows = [
        torch.empty_permuted(x.shape, _order_in_memory(x), dtype=x.dtype, device=x.device)
        for x in (q, k, v)
    ]
    return [*rows, *_empty_sums(sinks, mask if mask_grad else None)]


def _empty_sums(*tensors: Tensor | None) -> list[Tensor]:
    return [x.new_empty(x.shape, dtype=torch.float32) for x in tensors if x is not None]


def _fake_rotary(q: Tensor, k: Tensor | None, *_: object) -> list[Tensor]:
    return [x.new_empty(x.shape) for x in (q, k) if x is not None]


def empty_rotary_gradients(*given: Any) -> list[Tensor]:
    affine_grads, q, k = given[2:5]
    names = ("q_norm", "k_norm", "q_bias", "k_bias") if affine_grads else ()
    affine = [_argument(rotary_backward, name, given) for name in names]
    return [*_fake_rotary(q, k), *_empty_sums(*affine)]


torch.library.register_fake("tilewright::attention", _fake_attention)
torch.library.register_fake("tilewright::general_attention", _fake_general_attention)
torch.library.register_fake("tilewright::attention_into", lambda *_: None)
torch.library.register_fake("tilewright::sparse_attention", empty_sparse_outputs)
torch.library.register_fake("tilewright::sdpa", empty_sdpa_output)
torch.library.register_fake("tilewright::flex_attention", empty_flex_outputs)
torch.library.register_fake("tilewright::training_attention", empty_training_outputs)
torch.library.register_fake("tilewright::attention_backward", empty_attention_gradients)
torch.library.register_fake("tilewright::rotary", _fake_rotary)
torch.library.register_fake("tilewright::training_rotary", _fake_rotary)
torch.library.register_fake("tilewright::rotary_backward", empty_rotary_gradients)
torch.library.register_fake("tilewright::rotary_append", lambda *_: None)
torch.library.register_fake("tilewright::rotary_into", lambda *_: None)
torch.library.register_fake("tilewright::rotary_in_place", lambda *_: None)
