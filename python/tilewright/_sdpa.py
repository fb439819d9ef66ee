"""The drop-in for torch.nn.functional.scaled_dot_product_attention."""

import torch
from torch import Tensor

from tilewright import _inputs, _ops, _rivals
from tilewright._counts import note_fallback

# Not the name in torch.nn.functional, which `patch` points at us.
_torch_sdpa = torch._C._nn.scaled_dot_product_attention

# What `patch` has asked for.
default_precision = "exact"


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    precision: str | None = None,
) -> Tensor:
    """PyTorch's function of this name, on tilewright's kernels.

    Whatever they cannot do goes to PyTorch's own, which is logged once and counted. `precision`
    is by default that of the active `patch`, or else "exact".
    """
    if attn_mask is not None and type(attn_mask).__name__ == "CausalBias":
        # It answers only to whichever function has PyTorch's public name.
        note_fallback("a mask that is not boolean key padding")
        return attn_mask._dispatch(  # type: ignore[attr-defined, no-any-return]
            query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa
        )

    q, k, v = query, key, value
    if torch.is_autocast_enabled():
        q, k, v = _inputs.autocast(q, k, v)
    refusal = "dropout" if dropout_p else _inputs.attention_refusal(q, k, v, scale)
    if refusal is None and not enable_gqa and q.size(1) != k.size(1):
        refusal = "shapes that broadcast or differ"
    key_mask = None
    if refusal is None and attn_mask is not None:
        key_mask = _inputs.as_key_mask(attn_mask, q, k)
        if key_mask is None:
            refusal = "a mask that is not boolean key padding"

    if refusal is None:
        precision = precision or default_precision
        rival = None if key_mask is not None else _rivals.faster_backend(q, k, is_causal, precision)
        if rival is None:
            return _ops.sdpa(q, k, v, key_mask, is_causal, scale, precision)
        note_fallback("a PyTorch kernel that was faster in tuning")
        with torch.nn.attention.sdpa_kernel([rival, *_rivals.BACKENDS], set_priority=True):
            return _torch_sdpa(q, k, v, is_causal=is_causal, scale=scale, enable_gqa=enable_gqa)
    note_fallback(refusal)
    return _torch_sdpa(q, k, v, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)
