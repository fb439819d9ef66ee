"""The attention function that transformers' layers call."""

from typing import Any

import torch
from torch import Tensor

from tilewright import _inputs, _ops
from tilewright._counts import note_fallback
from tilewright._integrations import gate, limits, patch, sdpa
from tilewright._integrations.transformers import conventions, masks
from tilewright._integrations.transformers.masks import Pattern

_HONOURED = {"dropout", "scaling", "is_causal", "softcap", "s_aux"}
# Eager attention ignores these too. The mask already says what the first row would.
_IGNORED = {
    *("sliding_window", "cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k"),
    *("position_ids", "cache_position", "seq_idx", "deterministic", "use_cache", "return_dict"),
    *("output_hidden_states", "output_router_logits", "num_items_in_batch", "logits_to_keep"),
}


def _strange_keywords(module: torch.nn.Module, keywords: dict[str, Any]) -> list[str]:
    """Those that ask for something, which the kernels would not do."""
    return [
        name
        for name, value in keywords.items()
        if not (value is None or name in _HONOURED or (name == "output_attentions" and not value))
        and (name not in _IGNORED or conventions.eager_reads(type(module), name))
    ]


def _pattern_of(mask: Tensor | None, query: Tensor, key: Tensor, causal: bool) -> Pattern | None:
    if mask is None:
        return Pattern(causal=causal, top_left=causal)
    if isinstance(mask, masks.DescribedMask):
        fits = mask.shape == (query.size(0), 1, query.size(2), key.size(2))
        if fits and mask.pattern is not None:
            return mask.pattern
    key_mask = sdpa.as_key_mask(masks.plain(mask), query, key)
    return None if key_mask is None else Pattern(key_mask=key_mask.contiguous())


def _weigh_against_sinks(out: Tensor, lse: Tensor, sinks: Tensor) -> Tensor:
    """A sink is one more score in each head's softmax, whose value is zero."""
    share = torch.sigmoid(lse.transpose(1, 2) - sinks.float())
    return (out * share.unsqueeze(-1)).to(out.dtype)


def _attempt(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    causal: bool,
    keywords: dict[str, Any],
) -> Tensor | str:
    """The output, or else why the call is left to transformers."""
    scale, softcap, sinks = (keywords.get(name) for name in ("scaling", "softcap", "s_aux"))
    if keywords.get("dropout"):
        return "dropout"
    if refusal := gate.refusal(query, key, value):
        return refusal
    if patch.is_sdpa_wrapped():
        return "another library's replacement of scaled_dot_product_attention"
    if not all(x is None or isinstance(x, (float, int)) for x in (scale, softcap)):
        return "a scale or softcap that is not a number"
    if torch.is_autocast_enabled():
        query, key, value = _inputs.autocast(query, key, value)
    if refusal := limits.attention_refusal(query, key, value, scale, softcap):
        return refusal
    if sinks is not None and sinks.shape != (query.size(1),):
        return "sinks other than one for each head"
    pattern = _pattern_of(mask, query, key, causal)
    if pattern is None:
        return "a mask that is not causal, sliding or key padding"
    try:
        outputs = _ops.general_attention(
            *(x.transpose(1, 2) for x in (query, key, value)),
            *(pattern.causal, scale, sdpa.default_precision(), pattern.top_left, pattern.window),
            *(softcap, pattern.key_mask, pattern.kv_lens),
            return_lse=sinks is not None,
            may_copy=True,
        )
    except (RuntimeError, ValueError) as error:
        return limits.refusal_after(error, query)
    return outputs[0] if sinks is None else _weigh_against_sinks(outputs[0], outputs[1], sinks)


def _additive(mask: Tensor | None, query: Tensor, key: Tensor, causal: bool) -> Tensor | None:
    """SDPA's mask, as eager attention takes it."""
    if causal:
        mask = query.new_ones((1, 1, query.size(2), key.size(2)), dtype=torch.bool).tril()
    if mask is None or mask.dtype != torch.bool:
        return mask
    return torch.where(mask, query.new_zeros(()), torch.finfo(query.dtype).min)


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
    layer = type(module)
    convention = conventions.of_config(type(getattr(module, "config", None)))
    causal = False
    if convention == conventions.SDPA and attention_mask is None and query.size(2) > 1:
        is_causal = keywords.get("is_causal")
        causal = bool(getattr(module, "is_causal", True) if is_causal is None else is_causal)

    strange = _strange_keywords(module, keywords)
    out: Tensor | str
    if convention is None:
        out = f"{layer.__name__}, whose model it does not know"
    elif strange or surplus:
        out = f"the keyword {strange[0]}" if strange else "an argument without a name"
    else:
        out = _attempt(query, key, value, attention_mask, causal, keywords)
    if not isinstance(out, str):
        return out, None
    note_fallback(out)

    # transformers' SDPA function ignores what it does not know, but needs far less memory.
    beyond_sdpa = [
        name
        for name in (*strange, "softcap", "s_aux")
        if keywords.get(name) is not None and name != "position_bias"
    ]
    needs_eager = convention is None or any(
        name in ("softcap", "s_aux", "output_attentions") or conventions.eager_reads(layer, name)
        for name in beyond_sdpa
    )
    mask = None if attention_mask is None else masks.plain(attention_mask)
    eager = conventions.eager_function(layer)
    if eager is not None and (needs_eager or surplus):
        return eager(
            module, query, key, value, _additive(mask, query, key, causal), *surplus, **keywords
        )
    if beyond_sdpa and eager is None:
        raise ValueError(
            f"tilewright cannot honour {beyond_sdpa[0]} here, and {layer.__name__} has no eager "
            'attention to fall back on: load the model with attn_implementation="eager"'
        )
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    if convention == conventions.EAGER:
        keywords["is_causal"] = False
    return sdpa_attention_forward(module, query, key, value, mask, *surplus, **keywords)
