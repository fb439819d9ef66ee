"""The drop-in for the rotary function of diffusers' Flux."""

from collections.abc import Callable

import torch
from torch import Tensor

from tilewright import _inputs, _ops
from tilewright._counts import note_fallback

# The function's other users may give the two channels of a pair different angles. Flux does not.
MODULE = "diffusers.models.transformers.transformer_flux"
FUNCTION = "apply_rotary_emb"

_Tables = tuple[Tensor, Tensor]


def _refusal(x: Tensor, cos: Tensor, sin: Tensor) -> str | None:
    if refusal := _inputs.tensor_refusal(x, cos, sin):
        return refusal
    is_usual = (
        x.dtype in (*_inputs.HALF_DTYPES, torch.float32)
        and cos.dtype == sin.dtype == torch.float32
        and cos.device == sin.device == x.device
        and x.dim() == 4
        and x.size(3) % 8 == 0
        and cos.shape == sin.shape == (x.size(1), x.size(3))
    )
    return None if is_usual else "rotary inputs unlike Flux's"


def replacement_for(original: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def apply_rotary_emb(
        x: Tensor,
        freqs_cis: _Tables,
        use_real: bool = True,
        use_real_unbind_dim: int = -1,
        sequence_dim: int = 2,
    ) -> Tensor:
        is_as_flux = use_real and use_real_unbind_dim == -1 and sequence_dim == 1
        refusal = _refusal(x, *freqs_cis) if is_as_flux else "rotary inputs unlike Flux's"
        if refusal is not None:
            note_fallback(refusal)
            return original(x, freqs_cis, use_real, use_real_unbind_dim, sequence_dim)
        cos, sin = (table[:, ::2].contiguous() for table in freqs_cis)
        return _ops.rotary(x.contiguous(), None, cos, sin, True, None)[0]

    return apply_rotary_emb
