"""attn_implementation="tilewright" for transformers."""

from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tilewright import _inputs, _sdpa
from tilewright._attention import attention
from tilewright._counts import note_fallback

NAME = "tilewright"


class _Pattern(NamedTuple):
    """A mask, in the terms of `tilewright.attention`."""

    causal: bool = False
    top_left: bool = False
    window: int | None = None
    key_mask: Tensor | None = None
    kv_lens: Tensor | None = None


def register(modeling_utils: ModuleType) -> None:
    # Without a mask function, transformers would drop the padding. Old versions have none.
    if hasattr(modeling_utils, "AttentionInterface"):
        try:
            from transformers.masking_utils import AttentionMaskInterface
        except ImportError:
            return
        modeling_utils.AttentionInterface.register(NAME, attention_forward)
        AttentionMaskInterface.register(NAME, make_mask)


def _describe(
    *,
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    mask_function: object = None,
    attention_mask: Tensor | None = None,
    local_size: int | None = None,
    allow_is_causal_skip: bool = True,
    config: object = None,
    device: torch.device | str = "cpu",
    **_: object,
) -> _Pattern | None:
    """The pattern that these arguments of `sdpa_mask` ask for, unless no kernel has it."""
    from transformers.masking_utils import (
        bidirectional_mask_function,
        causal_mask_function,
        prepare_padding_mask,
    )

    padding = prepare_padding_mask(attention_mask, kv_length, kv_offset)
    key_mask = None if padding is None else padding[:, kv_offset : kv_offset + kv_length].bool()
    if key_mask is not None:
        key_mask = key_mask.expand(batch_size, -1).contiguous()
    if mask_function is bidirectional_mask_function:
        return _Pattern(key_mask=key_mask)

    # transformers forbids the skip once it lays anything else over the window.
    is_sliding = (
        allow_is_causal_skip
        and local_size is not None
        and local_size == getattr(config, "sliding_window", None)
        and getattr(config, "attention_chunk_size", None) is None
    )
    if mask_function is not causal_mask_function and not is_sliding:
        return None
    # A static cache has empty slots after the last query's, and counts on the GPU.
    used = q_offset - kv_offset + q_length
    kv_lens = None
    if isinstance(used, Tensor) or used != kv_length:
        kv_lens = (torch.zeros(batch_size, dtype=torch.int32, device=device) + used).int()
    window = local_size if is_sliding else None
    return _Pattern(causal=True, window=window, key_mask=key_mask, kv_lens=kv_lens)


def make_mask(**arguments: Any) -> Tensor | None:
    """SDPA's mask, with its pattern attached.

    Models read, edit and pass on their masks, so the tensor has to be the true one. A tensor made
    from it has no pattern, and takes the fallback.
    """
    from transformers.masking_utils import sdpa_mask

    mask: Tensor | None = sdpa_mask(**arguments)
    # A single query's mask is a key mask already.
    if mask is not None and mask.size(2) > 1 and "q_length" in arguments:
        pattern = _describe(**arguments)
        if pattern is not None:
            mask.tilewright_pattern = pattern  # type: ignore[attr-defined]
    return mask


def _was_written(mask: Tensor) -> bool:
    return not torch.compiler.is_compiling() and not mask.is_inference() and mask._version > 0


def _pattern_of(mask: Tensor | None, query: Tensor, key: Tensor, causal: bool) -> _Pattern | None:
    if mask is None:
        return _Pattern(causal=causal, top_left=causal)
    pattern: _Pattern | None = getattr(mask, "tilewright_pattern", None)
    if pattern is not None and mask.shape[2:] == (query.size(2), key.size(2)):
        return None if _was_written(mask) else pattern
    key_mask = _inputs.as_key_mask(mask, query, key)
    return None if key_mask is None else _Pattern(key_mask=key_mask.contiguous())


def _weigh_against_sinks(out: Tensor, lse: Tensor, sinks: Tensor) -> Tensor:
    """A sink is one more score in each head's softmax, whose value is zero."""
    share = torch.sigmoid(lse.transpose(1, 2) - sinks.float())
    return (out * share.unsqueeze(-1)).to(out.dtype)


def _unfused_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    causal: bool,
    dropout: float,
    scale: float | None,
    softcap: float | None,
    sinks: Tensor | None,
) -> Tensor:
    """The fallback for a softcap or sinks, which transformers' SDPA function would ignore."""
    key, value = (x.repeat_interleave(query.size(1) // x.size(1), 1) for x in (key, value))
    scores = (query @ key.mT).float() * (query.size(3) ** -0.5 if scale is None else scale)
    if softcap is not None:
        scores = softcap * torch.tanh(scores / softcap)
    if causal:
        mask = torch.ones(scores.shape[2:], dtype=torch.bool, device=scores.device).tril()
    if mask is not None:
        lowest = torch.finfo(scores.dtype).min
        scores = scores.masked_fill(~mask, lowest) if mask.dtype == torch.bool else scores + mask
    weights = torch.nn.functional.dropout(scores.softmax(-1), dropout).to(value.dtype)
    out = (weights @ value).transpose(1, 2).contiguous()
    return out if sinks is None else _weigh_against_sinks(out, scores.logsumexp(-1), sinks)


def attention_forward(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    """Takes [batch, heads, tokens, head_dim], and returns [batch, tokens, heads, head_dim]."""
    if torch.is_autocast_enabled():
        query, key, value = _inputs.autocast(query, key, value)
    causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    causal = bool(causal and attention_mask is None and query.size(2) > 1)

    refusal = "dropout" if dropout else _inputs.attention_refusal(query, key, value, scaling)
    if refusal is None and kwargs.get("position_bias") is not None:
        refusal = "a position bias"
    pattern = None if refusal else _pattern_of(attention_mask, query, key, causal)
    if pattern is not None:
        q, k, v = (_readable(x.transpose(1, 2)) for x in (query, key, value))
        options: dict[str, Any] = {
            **pattern._asdict(),
            "scale": scaling,
            "softcap": softcap,
            "precision": _sdpa.default_precision,
        }
        if s_aux is None:
            return attention(q, k, v, **options), None
        out, lse = attention(q, k, v, return_lse=True, **options)
        return _weigh_against_sinks(out, lse, s_aux), None

    note_fallback(refusal or "a mask that is not causal, sliding or key padding")
    if softcap is not None or s_aux is not None:
        out = _unfused_attention(
            query, key, value, attention_mask, causal, dropout, scaling, softcap, s_aux
        )
        return out, None
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    out, _ = sdpa_attention_forward(
        module, query, key, value, attention_mask, dropout, scaling, is_causal, **kwargs
    )
    return out, None


def _readable(tensor: Tensor) -> Tensor:
    """`tensor`, or a copy of it if the kernels cannot read its rows."""
    *outer, last = tensor.stride()
    is_readable = last == 1 and not any(stride % 8 for stride in outer)
    return tensor if is_readable else tensor.contiguous()
