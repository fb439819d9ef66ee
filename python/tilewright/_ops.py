"""The ops of src/python, and what torch.compile needs to know of their outputs."""

from collections.abc import Callable

import torch
from torch import Tensor

import tilewright._native  # noqa: F401 (defines the ops)

_namespace = torch.ops.tilewright
attention: Callable[..., Tensor] = _namespace.attention.default
general_attention: Callable[..., list[Tensor]] = _namespace.general_attention.default
sdpa: Callable[..., Tensor] = _namespace.sdpa.default
rotary: Callable[..., list[Tensor]] = _namespace.rotary.default
rotary_in_place: Callable[..., None] = _namespace.rotary_in_place.default


def _fake_attention(q: Tensor, *_: object) -> Tensor:
    return q.new_empty(q.shape)


def _fake_general_attention(q: Tensor, *arguments: object) -> list[Tensor]:
    # PyTorch leaves out trailing arguments that have their defaults, and return_lse is the last.
    return_lse = len(arguments) == 16 and arguments[-1]
    if not return_lse:
        return [q.new_empty(q.shape)]
    *batch, tokens, heads, _ = q.shape
    return [q.new_empty(q.shape), q.new_empty((*batch, heads, tokens), dtype=torch.float32)]


def _fake_sdpa(query: Tensor, *_: object) -> Tensor:
    if query.stride(1) > query.stride(2):
        return query.new_empty(query.shape)
    batch, heads, tokens, head_dim = query.shape
    return query.new_empty((batch, tokens, heads, head_dim)).transpose(1, 2)


def _fake_rotary(q: Tensor, k: Tensor | None, *_: object) -> list[Tensor]:
    return [x.new_empty(x.shape) for x in (q, k) if x is not None]


torch.library.register_fake("tilewright::attention", _fake_attention)
torch.library.register_fake("tilewright::general_attention", _fake_general_attention)
torch.library.register_fake("tilewright::sdpa", _fake_sdpa)
torch.library.register_fake("tilewright::rotary", _fake_rotary)
torch.library.register_fake("tilewright::rotary_in_place", lambda *_: None)
