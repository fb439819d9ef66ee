"""The attention function that transformers' layers call."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from tilewright import _inputs, _ops, _training
from tilewright._counts import note_fallback
from tilewright._integrations import gate, limits, patch, policies, sdpa
from tilewright._integrations.transformers import masks, models
from tilewright._integrations.transformers.masks import Pattern

_HONOURED = {"dropout", "scaling", "is_causal", "softcap", "s_aux", "position_bias"}
# Eager attention ignores these too. The mask already says what the first row would.
_IGNORED = {
    *("sliding_window", "cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k"),
    *("position_ids", "cache_position", "seq_idx", "deterministic", "use_cache", "return_dict"),
    *("output_hidden_states", "output_router_logits", "num_items_in_batch", "logits_to_keep"),
}


def strange_keywords(module: torch.nn.Module, keywords: dict[str, Any]) -> list[str]:
    """Those that ask for something, which the kernels would not do."""
    return [
        name
        for name, value in keywords.items()
        if not (value is None or name in _HONOURED or (name == "output_attentions" and not value))
        and (name not in _IGNORED or models.eager_reads(type(module), name))
    ]


def _known_pattern(mask: Tensor | None, query: Tensor, key: Tensor, causal: bool) -> Pattern | None:
    if mask is None:
        return Pattern(causal=causal, top_left=causal)
    if isinstance(mask, masks.DescribedMask):
        return (
            mask.pattern if mask.shape == (query.size(0), 1, query.size(2), key.size(2)) else None
        )
    return None


def _read_masks(
    mask: Tensor | None, bias: Any, query: Tensor, key: Tensor, causal: bool
) -> tuple[Pattern, Tensor | None] | str:
    """What the kernels need not read, and the dense mask that they must; or else a refusal."""
    pattern = _known_pattern(mask, query, key, causal)
    parts = [x for x in (_true_mask(mask) if pattern is None else None, bias) if x is not None]
    for index, part in enumerate(parts):
        if isinstance(part, Tensor) and part.dtype not in (torch.bool, query.dtype):
            parts[index] = part.float()
        if refusal := sdpa.mask_refusal(parts[index], query, key):
            return refusal
    if pattern is None and (key_mask := sdpa.as_key_mask(parts[0], query, key)) is not None:
        pattern, parts = Pattern(key_mask=key_mask.contiguous()), parts[1:]
    if len(parts) == 2:
        hidden, added = parts
        least = torch.finfo(added.dtype).min
        parts = [
            torch.where(hidden, added, least) if hidden.dtype == torch.bool else hidden + added
        ]
    # A bias from an embedding has its heads innermost, and every tile would gather it.
    dense = next((x.contiguous() if x.stride(-1) > 1 else x for x in parts), None)
    return pattern or Pattern(), dense


class Packing(NamedTuple):
    """Where a batch of one holds several causal sequences, end to end."""

    cu_seqlens_q: Tensor
    cu_seqlens_k: Tensor
    max_seq_len: int
    max_kv_len: int
    window: int | None


def _infer(q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> Tensor:
    def attend(precision: str) -> Tensor:
        return _ops.general_attention(q, k, v, **options, precision=precision, may_copy=True)[0]

    if _inputs.is_within_training_function():
        return attend("exact")
    if policies.active is None:
        return attend(sdpa.default_precision())
    others = (x for name, x in options.items() if name not in ("scale", "key_mask"))
    is_plain = all(x is None or x is False for x in others)
    call = policies.Call(q, k, v, options["scale"], options["key_mask"], is_plain, attend)
    return policies.active(call)


def attempt(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    causal: bool,
    keywords: dict[str, Any],
    packing: Packing | None = None,
) -> Tensor | str:
    """The output, or else why the call is left to transformers."""
    scale, softcap, sinks = (keywords.get(name) for name in ("scaling", "softcap", "s_aux"))
    dropout_p = keywords.get("dropout") or 0.0
    if not isinstance(dropout_p, (float, int)) or not 0 <= dropout_p < 1:
        return "a dropout_p outside [0, 1)"
    if refusal := gate.refusal(query, key, value):
        return refusal
    if gate.has_chosen_backend():
        return gate.CHOSEN_BACKEND
    if patch.is_sdpa_wrapped():
        return "another library's replacement of scaled_dot_product_attention"
    if not all(x is None or isinstance(x, (float, int)) for x in (scale, softcap)):
        return "a scale or softcap that is not a number"
    if torch.is_autocast_enabled():
        query, key, value = _inputs.autocast(query, key, value)
    if refusal := limits.attention_refusal(query, key, value, scale, softcap):
        return refusal
    if sinks is not None:
        if refusal := gate.refusal(sinks):
            return refusal
        if sinks.shape != (query.size(1),):
            return "sinks other than one for each head"
        sinks = (sinks if sinks.dtype == query.dtype else sinks.float()).contiguous()
    masking = _read_masks(mask, keywords.get("position_bias"), query, key, causal)
    if isinstance(masking, str):
        return masking
    pattern, dense = masking
    q, k, v = (x.transpose(1, 2) for x in (query, key, value))
    options: dict[str, Any] = {"sinks": sinks, "mask": dense, "scale": scale, "softcap": softcap}
    options |= {"causal": pattern.causal, "top_left": pattern.top_left, "window": pattern.window}
    options |= {"key_mask": pattern.key_mask, "kv_lens": pattern.kv_lens}
    if packing is not None:
        if dropout_p or _inputs.needs_gradient(q, k, v, sinks):
            return "gradients or dropout in a continuous batch"
        q, k, v = q[0], k[0], v[0]
        options |= {**packing._asdict(), "top_left": False}
    if keywords.get("deterministic") or torch.are_deterministic_algorithms_enabled():
        options["deterministic"] = True
    try:
        if dropout_p or _inputs.needs_gradient(q, k, v, sinks, dense):
            return _training.attention(q, k, v, **options, dropout_p=dropout_p)[0]
        return _infer(q, k, v, options)
    except (RuntimeError, ValueError) as error:
        return limits.refusal_after(error, query)


def _true_mask(mask: Tensor | None) -> Tensor | None:
    return mask.true_mask() if isinstance(mask, masks.DescribedMask) else mask


def _for_eager(mask: Tensor | None, query: Tensor, key: Tensor, causal: bool) -> Tensor | None:
    mask = _true_mask(mask)
    if causal:
        mask = query.new_ones((1, 1, query.size(2), key.size(2)), dtype=torch.bool).tril()
    if mask is None or mask.dtype != torch.bool:
        return mask
    return torch.where(mask, query.new_zeros(()), torch.finfo(query.dtype).min)


def _for_sdpa(
    mask: Tensor | None, query: Tensor, key: Tensor, causal: bool
) -> tuple[Tensor | None, bool]:
    """The mask and `is_causal`. PyTorch's fastest kernels take no mask."""
    pattern = _known_pattern(mask, query, key, causal)
    if mask is None:
        return None, causal
    is_bare = pattern is not None and all(
        x is None for x in (pattern.window, pattern.key_mask, pattern.kv_lens)
    )
    if pattern is not None and is_bare and query.size(2) in (1, key.size(2)):
        return None, pattern.causal
    mask = _true_mask(mask)
    if isinstance(mask, Tensor) and mask.dtype not in (torch.bool, torch.float32):
        mask = mask.to(query.dtype)
    return mask, False


def _needs_eager(layer: type, keywords: dict[str, Any], strange: list[str]) -> bool:
    """transformers' SDPA function needs far less memory, but ignores what it does not know."""
    return any(keywords.get(name) is not None for name in ("softcap", "s_aux")) or any(
        name == "output_attentions" or models.eager_reads(layer, name) for name in strange
    )


def attention_forward(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *surplus: Any,
    **keywords: Any,
) -> tuple[Tensor, Tensor | None]:
    """Takes [batch, heads, tokens, head_dim], and returns [batch, tokens, heads, head_dim]."""
    layer, mask = type(module), attention_mask
    causal = False
    if mask is None and query.size(2) > 1:
        is_causal = keywords.get("is_causal")
        causal = bool(getattr(module, "is_causal", False) if is_causal is None else is_causal)

    is_known = models.knows_config(type(getattr(module, "config", None)))
    strange = strange_keywords(module, keywords)
    out: Tensor | str
    if not is_known:
        out = f"{layer.__name__}, whose model it does not know"
    elif strange or surplus:
        out = f"the keyword {strange[0]}" if strange else "an argument without a name"
    else:
        out = attempt(query, key, value, mask, causal, keywords)
    if not isinstance(out, str):
        return out, None
    note_fallback(out)

    eager = models.eager_function(layer)
    needs_eager = _needs_eager(layer, keywords, strange)
    # A model that is not known may pass a keyword to us alone, and expect more than eager does.
    asked = [*strange, *(["position_bias"] if keywords.get("position_bias") is not None else [])]
    is_unheeded = not is_known and any(not models.eager_reads(layer, name) for name in asked)
    if is_unheeded or (eager is None and needs_eager):
        raise ValueError(
            f"tilewright cannot honour all that {layer.__name__} passes to its attention "
            f'({", ".join(asked or keywords)}): load the model with attn_implementation="eager"'
        )
    if eager is not None and (needs_eager or surplus or not is_known):
        mask = _for_eager(mask, query, key, causal)
        return eager(module, query, key, value, mask, *surplus, **keywords)
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    mask, keywords["is_causal"] = _for_sdpa(mask, query, key, causal)
    return sdpa_attention_forward(module, query, key, value, mask, *surplus, **keywords)
