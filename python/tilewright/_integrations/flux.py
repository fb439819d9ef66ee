"""The drop-in for the rotary function of diffusers' Flux."""

from typing import Any

import torch
from torch import Tensor

from tilewright import _ops
from tilewright._integrations import gate, limits

MODULE = "diffusers.models.transformers.transformer_flux"
FUNCTION = "apply_rotary_emb"


def is_original(function: object) -> bool:
    """By where its code lies, since a wrapper may have copied its names."""
    return getattr(function, "__globals__", {}).get("__name__") == "diffusers.models.embeddings"


def attempt(
    x: Any = None,
    freqs_cis: Any = None,
    use_real: object = True,
    use_real_unbind_dim: object = -1,
    sequence_dim: object = 2,
    *surplus: object,
    **unknown: object,
) -> Tensor | str:
    """The output for the original's arguments, or else why they are left to it."""
    if unknown:
        return f"the keyword {min(unknown)}"
    has_two_tables = isinstance(freqs_cis, (tuple, list)) and len(freqs_cis) == 2
    options = (use_real, use_real_unbind_dim, sequence_dim)
    if surplus or not has_two_tables or options != (True, -1, 1):
        return "rotary arguments unlike Flux's"
    cos, sin = freqs_cis
    if refusal := gate.refusal(x, cos, sin):
        return refusal
    if not (
        (cos.dtype == sin.dtype == torch.float32 and cos.device == sin.device == x.device)
        and (x.dim() == 4 and x.size(3) % 8 == 0)
        and cos.shape == sin.shape == (x.size(1), x.size(3))
    ):
        return "rotary tensors unlike Flux's"
    if refusal := limits.rotary_refusal(x):
        return refusal
    try:
        return _ops.rotary(x, None, cos, sin, interleaved=True, wide_tables=True, may_copy=True)[0]
    except (RuntimeError, ValueError) as error:
        return limits.refusal_after(error, x)
