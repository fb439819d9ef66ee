"""What every way to ask for a `density` shares."""

import torch
from torch import Tensor

_MOST_CHANNELS = 128
_MOST_TOKENS = 2**31 - 1


def check(density: float | None, dense_tokens: int) -> None:
    """Raises ValueError, by name."""
    is_number = isinstance(density, (float, int)) and not isinstance(density, bool)
    if density is not None and not (is_number and 0 < density <= 1):
        raise ValueError(f"density must be above 0 and at most 1, or None, not {density!r}")
    is_whole = isinstance(dense_tokens, (int, torch.SymInt)) and not isinstance(dense_tokens, bool)
    if not (is_whole and 0 <= dense_tokens <= _MOST_TOKENS):
        raise ValueError(
            f"dense_tokens must be a whole number from 0 to {_MOST_TOKENS}, not {dense_tokens!r}"
        )


def serves(q: Tensor, k: Tensor, v: Tensor) -> bool:
    """Whether a kernel can choose blocks for these tensors. If not, a call keeps them all."""
    return (
        q.dim() == k.dim() == v.dim() == 4
        and k.dtype == q.dtype
        and q.size(3) == v.size(3) <= _MOST_CHANNELS
        and not torch.are_deterministic_algorithms_enabled()
    )
