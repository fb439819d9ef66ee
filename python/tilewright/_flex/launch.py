"""From FlexAttention's arguments to the op's."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tilewright import _inputs, _native, _ops, _training
from tilewright._flex.translation import Translation
from tilewright._integrations import limits

_WHOLE = 1 << 30  # the side of a block that stands for no block mask


class Blocks(NamedTuple):
    """What a BlockMask holds for the forward pass."""

    lengths: tuple[int, int]
    sides: tuple[int, int]
    lists: Sequence[Tensor | None]


def _lists(blocks: Blocks | None, lengths: tuple[int, int]) -> list[Tensor]:
    if blocks is None or blocks.sides == (_WHOLE, _WHOLE):
        return []
    if tuple(blocks.lengths) != lengths:
        raise ValueError(f"block_mask was made for the lengths {blocks.lengths}, not {lengths}")
    return [each for each in blocks.lists if each is not None]


def launch(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    function: Translation | None,
    blocks: Blocks | None,
    scale: float | None,
    enable_gqa: bool,
    return_lse: bool,
    precision: str,
) -> list[Tensor]:
    """Gives the output, and if it is asked for, the log-sum-exp."""
    q_shape, k_shape = query.shape, key.shape
    if len(q_shape) != 4 or len(k_shape) != 4 or value.dim() != 4:
        raise ValueError("query, key and value must be [batch, heads, tokens, head_dim]")
    if not enable_gqa and q_shape[1] != k_shape[1]:
        raise ValueError(f"{q_shape[1]} heads of queries and {k_shape[1]} of keys need enable_gqa")
    lists = _lists(blocks, (q_shape[2], k_shape[2]))
    source, captured, numbers = function or ("", [], [])
    if _inputs.is_transformed():
        named = {"query": query, "key": key, "value": value}
        _inputs.refuse_derivatives("flex_attention", _inputs.TRANSFORMED, **named)
    if _inputs.is_transformed() or _inputs.needs_gradient(*captured):
        named = {f"captured tensor {index}": each for index, each in enumerate(captured)}
        _inputs.refuse_derivatives("flex_attention", "for captured tensors", **named)
    if torch.is_autocast_enabled():
        query, key, value = _inputs.autocast(query, key, value)
    if k_shape[0] == 1 and q_shape[0] != 1:  # one cache, as in PyTorch's paged attention
        key, value = (x.expand(q_shape[0], -1, -1, -1) for x in (key, value))
    variant = _native.add_variant(source) if source else "none"
    sides = blocks.sides if blocks else (0, 0)
    if precision != "exact" and _inputs.is_within_training_function():
        limits.check_precision_once(precision)
        precision = "exact"
    try:
        if not _inputs.needs_gradient(query, key, value):
            return _ops.flex_attention(
                *(query, key, value, scale, return_lse, precision),
                *(variant, captured, numbers, lists, *sides),
                torch.are_deterministic_algorithms_enabled(),
            )
        if lists and sides[0] % 16:
            raise ValueError(f"gradients need blocks of a multiple of 16 queries, not {sides[0]}")
        out, lse = _training.attention(
            *(x.transpose(1, 2) for x in (query, key, value)),
            scale=scale, block_size=sides, variant=variant, captured=captured, numbers=numbers,
            lists=lists, output_order=_ops.AS_QUERY,
        )  # fmt: skip
        return [out.transpose(1, 2), lse][: 1 + return_lse]
    except RuntimeError as error:
        _native.raise_with_its_own_type(error)
        raise
