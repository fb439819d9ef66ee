"""flash_attn_with_kvcache."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tilewright._append import append_kv
from tilewright._rotary import rotary
from tilewright.flash_attn._call import attend, is_local, reach_of


def _slots(positions: Tensor, table: Tensor | None, page_size: int) -> Tensor:
    """A position past its sequence's pages gets none, and so cannot reach another's."""
    if table is None:
        table = torch.arange(len(positions), device=positions.device)[:, None]
    column = positions // page_size
    within = column.clamp(0, table.size(1) - 1)
    slots = table.gather(1, within).long() * page_size + positions % page_size
    return slots.masked_fill(column != within, -1)


def _angles(cos: Tensor, sin: Tensor, positions: Tensor) -> list[Tensor]:
    """In fp32, in which flash_attn turns. A position outside the tables gives NaN."""
    rows = positions.clamp(0, len(cos) - 1)
    is_outside = (rows != positions)[..., None]
    return [
        table[rows].float().masked_fill(is_outside, torch.nan)[:, :, None] for table in (cos, sin)
    ]


def _check_rotary(cos: Tensor | None, sin: Tensor | None, k: Tensor | None) -> None:
    if (cos is None) != (sin is None) or (cos is not None and k is None):
        raise ValueError("rotary_cos and rotary_sin go together, and with new k and v")


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Writes k and v to the caches at `cache_seqlens`, turned if there are tables, and attends.

    Pages may have any size. The keys are split by their true lengths, whatever `num_splits` says;
    but 1 keeps its promise that a sequence's bits do not depend on its batch mates.
    """
    _check_rotary(rotary_cos, rotary_sin, k)
    batch = q.size(0)
    if block_table is not None and (cache_batch_idx is not None or cache_leftpad is not None):
        raise ValueError("block_table does not go with cache_batch_idx or cache_leftpad")
    if cache_batch_idx is not None:  # each row of the cache is then one page
        block_table = cache_batch_idx[:, None].contiguous()
    elif block_table is None:
        k_cache, v_cache = k_cache[:batch], v_cache[:batch]
    slots = k_cache.size(1) * (1 if block_table is None else block_table.size(1))
    lengths = cache_seqlens
    if lengths is None and block_table is not None and k is None:
        lengths = slots
    if isinstance(lengths, int):
        lengths = q.new_full((batch,), lengths, dtype=torch.int32)

    if k is not None or v is not None:
        if k is None or v is None or lengths is None:
            raise ValueError("new k and v go together, and need cache_seqlens")
        steps = torch.arange(max(q.size(1), k.size(1)), device=q.device)
        positions = lengths[:, None] + steps[: k.size(1)]
        tables = [] if rotary_cos is None else _angles(rotary_cos, rotary_sin, positions)
        q_moves = is_local(causal, window_size)
        is_alike = q.size(1) == k.size(1) and (q_moves or q.size(1) == 1) and len(tables) > 0
        turned = append_kv(
            *(q if is_alike else k[:, :, :1], k, v, k_cache, v_cache),
            *(_slots(positions, block_table, k_cache.size(1)), *tables),
            interleaved=rotary_interleaved,
        )
        if is_alike:
            q = turned
        elif tables:
            of_q = _angles(rotary_cos, rotary_sin, lengths[:, None] + steps[: q.size(1)] * q_moves)
            q, _ = rotary(q, None, of_q[0], of_q[1], interleaved=rotary_interleaved)
        lengths = lengths + k.size(1)

    key_mask = None
    if cache_leftpad is not None:
        key_mask = torch.arange(slots, device=q.device) >= cache_leftpad[:, None]
    outputs = attend(
        *(q, k_cache, v_cache, softmax_scale, reach_of(causal, window_size), softcap),
        *(alibi_slopes, return_softmax_lse),
        kv_lens=lengths, block_table=block_table, key_mask=key_mask, deterministic=num_splits == 1,
    )  # fmt: skip
    return (outputs[0], outputs[1]) if return_softmax_lse else outputs[0]
