"""What trying a library's code has in common. It runs on the CPU, and so during any capture too."""

from collections.abc import Sequence
from types import FunctionType

import torch
from torch import Tensor

LIBRARIES = ("diffusers.models.", "transformers.models.")
DTYPES = (torch.bfloat16, torch.float16, torch.float32)

# Values are normalised in 16 bits or in 32, where a sum's order shows in every one.
_FP32_ROUNDING = 2.0**-18


def is_of_a_library(function: object) -> bool:
    """By where its code lies, since a wrapper may have copied its names."""
    return (
        isinstance(function, FunctionType)
        and function.__globals__.get("__name__", "").startswith(LIBRARIES)
        and function.__closure__ is None
    )


def draw(shape: Sequence[int], dtype: torch.dtype, seed: int) -> Tensor:
    """It leaves the program's own generator alone."""
    generator = torch.Generator("cpu").manual_seed(seed)
    wide = torch.complex64 if dtype.is_complex else torch.float32
    return torch.randn(*shape, generator=generator, dtype=wide, device="cpu").to(dtype)


def is_swapped(x: Tensor) -> bool:
    """Whether the middle two of four axes lie the other way round in memory."""
    return x.dim() == 4 and x.stride(1) < x.stride(2)


def has_usual_strides(x: Tensor) -> bool:
    middle = [x.stride(axis) for axis in range(1, x.dim() - 1) if x.size(axis) > 1]
    return x.stride(-1) == 1 and (x.size(0) == 1 or x.stride(0) >= max([0, *middle]))


def is_within_a_rounding(ours: Tensor, theirs: object) -> bool:
    """Of each row's largest value, since a rotation mixes large values into small ones."""
    if not isinstance(theirs, Tensor) or (theirs.shape, theirs.dtype) != (ours.shape, ours.dtype):
        return False
    unit = max(torch.finfo(ours.dtype).eps, _FP32_ROUNDING)
    a, b = ours.float(), theirs.float()
    bound = 2 * unit * b.nan_to_num(0, 0, 0).abs().amax(-1, keepdim=True)
    return bool((((a - b).abs() <= bound) | (a == b) | (a.isnan() & b.isnan())).all())


def rounds_alike(ours: Tensor, theirs: Tensor) -> bool:
    """A rounding in another place moves a quarter of the values, and a sum's order very few."""
    return is_within_a_rounding(ours, theirs) and (
        ours.dtype == torch.float32 or float((ours != theirs).float().mean()) < 0.02
    )
