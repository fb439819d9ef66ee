"""The attention function of transformers' continuous batching, "paged|tilewright"."""

from typing import Any

import torch
from torch import Tensor

from tilewright._integrations.transformers import forward, models
from tilewright._integrations.transformers.forward import Packing

# The scheduler's own, which say nothing more of the attention.
_OF_SCHEDULER = ("logits_indices", "logits_processor_args")


def _for_layer(value: Any, window: int | None) -> Any:
    kind = "full_attention" if window is None else "sliding_attention"
    return value[kind] if isinstance(value, dict) else value


def _dense_mask(packing: Packing, queries: int, keys: int) -> Tensor:
    starts_q, starts_k = packing.cu_seqlens_q, packing.cu_seqlens_k
    query, key = (torch.arange(n, device=starts_q.device) for n in (queries, keys))
    # Padding counts as a part of the last sequence, and sees its keys.
    sequence = torch.searchsorted(starts_q[1:-1], query, right=True)
    end = starts_k[sequence + 1]
    position = (query - starts_q[sequence + 1] + end).minimum(end - 1)[:, None]
    visible = (key >= starts_k[sequence][:, None]) & (key <= position)
    return (visible if packing.window is None else visible & (key > position - packing.window))[
        None, None
    ]


def attention_forward(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    **keywords: Any,
) -> tuple[Tensor, Tensor | None]:
    """Takes the step's new tokens as [1, heads, tokens, head_dim], and adds them to the cache."""
    cache = keywords.pop("cache", None)
    if cache is None or attention_mask is not None or keywords.pop("block_table", None) is not None:
        raise ValueError(
            '"paged|tilewright" is for generate_batch and continuous batching; for any other call, '
            'use attn_implementation="tilewright"'
        )
    indexes = keywords.pop("read_index"), keywords.pop("write_index")
    key, value = (
        x.transpose(0, 1)[None] for x in cache.update(key, value, module.layer_idx, *indexes)
    )
    window = cache.sliding_windows[module.layer_idx]
    window = None if window == 1 else window
    packing = Packing(
        keywords.pop("cu_seq_lens_q"),
        _for_layer(keywords.pop("cu_seq_lens_k"), window),
        keywords.pop("max_seqlen_q"),
        _for_layer(keywords.pop("max_seqlen_k"), window),
        window,
    )
    keywords = {name: each for name, each in keywords.items() if name not in _OF_SCHEDULER}
    if (
        models.knows_config(type(getattr(module, "config", None)))
        and not forward.strange_keywords(module, keywords)
        and keywords.get("position_bias") is None
    ):
        out = forward.attempt(query, key, value, None, True, keywords, packing)
        if not isinstance(out, str):
            return out[None], None
    mask = _dense_mask(packing, query.size(2), key.size(2))
    return forward.attention_forward(module, query, key, value, mask, **keywords)
