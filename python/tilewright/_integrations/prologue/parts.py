"""A tensor with the norm and the rotation that it still needs, and their launch."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tilewright import _inputs, _ops, _training
from tilewright._counts import note_kept, note_replaced
from tilewright._integrations import limits
from tilewright._integrations.prologue import probing
from tilewright._integrations.prologue.norms import Norm
from tilewright._integrations.prologue.rotaries import Rotation

LEFT_TO_INDUCTOR = "torch.compile, which fuses it with its neighbours"

_DIFFERED = "a first result that differed from the original's"
_COMPARED_TOKENS = 64

# Whether each kind of launch gave the original's result, the first time.
_agreed: dict[Hashable, bool] = {}


class Part(NamedTuple):
    x: Tensor
    norm: Norm | None = None
    rotation: Rotation | None = None
    is_transposed: bool = False  # x's middle axes have been exchanged since the norm
    across_heads: bool = False  # x's last axis has been split since the norm

    def with_x(self, x: Tensor) -> "Part":
        return Part(x, self.norm, self.rotation, self.is_transposed, self.across_heads)

    def turned(self, rotation: Rotation) -> "Part":
        return Part(self.x, self.norm, rotation, self.is_transposed, self.across_heads)

    def names(self) -> list[str]:
        norm = [] if self.norm is None else [type(self.norm.module).__name__]
        return norm if self.rotation is None else [*norm, self.rotation.name]

    def trains(self) -> bool:
        affine = () if self.norm is None else (self.norm.weight, self.norm.bias)
        return _inputs.needs_gradient(self.x, *affine)

    def original(self) -> Tensor:
        """As the library's own code computes it."""
        y = self.x
        if self.norm is not None:
            y = y.transpose(1, 2) if self.is_transposed else y
            shape = y.shape
            y = self.norm.forward(self.norm.module, y.flatten(2) if self.across_heads else y)
            y = y.view(shape).transpose(1, 2) if self.is_transposed else y.view(shape)
        return y if self.rotation is None else self.rotation.original(y)

    def token_axis(self) -> int:
        if self.rotation is not None:
            return self.rotation.token_axis()
        return 2 if probing.is_swapped(self.x) else min(1, self.x.dim() - 2)

    def as_rows(self, out: Tensor) -> tuple[Tensor, Tensor]:
        """The input and the output as [batch, tokens, heads, channels]."""
        x = self.x
        if self.rotation is not None:
            return self.rotation.as_rows(x), self.rotation.as_rows(out)
        if x.dim() < 4:
            return (
                (x[None, :, None], out[None, :, None])
                if x.dim() == 2
                else (x.unsqueeze(2), out.unsqueeze(2))
            )
        if self.token_axis() == 2:
            x, out = x.transpose(1, 2), out.transpose(1, 2)
        # The heads are compiled in. Taken as tokens, they need one kernel whatever they count.
        if not self.across_heads and all(y.stride(1) == y.size(2) * y.stride(2) for y in (x, out)):
            return x.flatten(1, 2).unsqueeze(2), out.flatten(1, 2).unsqueeze(2)
        return x, out

    def kind(self) -> tuple[Any, ...]:
        """Parts of one kind and one length can share a launch."""
        norm = self.norm and (type(self.norm.module), self.norm.form, self.norm.eps)
        rotation = self.rotation and (self.rotation.name, self.rotation.form)
        return norm, rotation, self.across_heads, self.x.dtype, self.x.size(-1)


def _arguments(parts: list[Part], inputs: list[Tensor]) -> tuple[Any, ...]:
    """Those that the rotary ops share. The last lets them copy what they cannot read."""
    q, k = inputs[0], inputs[1] if len(inputs) > 1 else None
    rotation, norm, across_heads = parts[0].rotation, parts[0].norm, parts[0].across_heads
    tables: tuple[Any, ...] = (None, None, False, None, False)
    if rotation is not None:
        form = rotation.form
        tables = (*rotation.tables(q.dtype), form.interleaved, None, form.columns == "channel")
    if norm is None:
        return q, k, *tables, _ops.NO_NORM, False, False, 0.0, 0.0, None, None, None, None, True
    of_k = None if k is None else parts[1].norm
    k_weight, k_bias = (None, None) if of_k is None else (of_k.weight, of_k.bias)
    return (
        *(q, k, *tables, norm.form.kind, across_heads, norm.form.rounds_twice),
        *(norm.eps, norm.form.weight_offset, norm.weight, k_weight, norm.bias, k_bias, True),
    )


def _run(parts: list[Part], rows: list[tuple[Tensor, Tensor]]) -> None:
    outputs = rows[0][1], rows[1][1] if len(rows) > 1 else None
    _ops.rotary_into(*outputs, *_arguments(parts, [x for x, _ in rows]))


def _agrees(part: Part, out: Tensor) -> bool:
    """On the first tokens only, so that the original's temporaries are small."""
    axis = part.token_axis()
    tokens = min(_COMPARED_TOKENS, out.size(axis))
    few = part.with_x(part.x.narrow(axis, 0, tokens))
    if part.rotation is not None:
        few = few.turned(part.rotation.for_tokens(0, tokens))
    return probing.is_within_a_rounding(out.narrow(axis, 0, tokens), few.original())


def _attempt(parts: list[Part], outputs: list[Tensor]) -> str | None:
    part = parts[0]
    rows = [each.as_rows(out) for each, out in zip(parts, outputs)]  # noqa: B905
    if refusal := limits.rotary_refusal(rows[0][0], part.across_heads):
        return refusal
    if torch.compiler.is_dynamo_compiling():
        _run(parts, rows)
        return None
    kind = part.kind()
    if _agreed.get(kind) is False:
        return _DIFFERED
    try:
        _run(parts, rows)
    except (RuntimeError, ValueError) as error:
        return limits.refusal_after(error, part.x)
    # A capture allows no look at the result, so a later call takes it.
    if kind not in _agreed and not (part.x.is_cuda and torch.cuda.is_current_stream_capturing()):
        _agreed[kind] = all(map(_agrees, parts, outputs))
    return None if _agreed.get(kind, True) else _DIFFERED


def _note(part: Part, refusal: str | None) -> None:
    for name in part.names():
        note_replaced(name) if refusal is None else note_kept(name, refusal)


def write(parts: list[Part], outputs: list[Tensor]) -> None:
    """One part, or a q and a k of one kind."""
    refusal = _attempt(parts, outputs) if parts[0].names() else "nothing to compute"
    _note(parts[0], refusal)
    if refusal is not None:
        for part, out in zip(parts, outputs):  # noqa: B905
            out.copy_(part.original())


def _in_the_layout_of(like: Tensor, part: Part, result: Tensor) -> Tensor:
    rows = part.as_rows(like)[1]
    if not rows.is_contiguous():
        rows.copy_(result)
        return like
    if like.is_contiguous():
        return result.view(like.shape)
    return result.view(like.transpose(1, 2).shape).transpose(1, 2)


def _attempt_training(parts: list[Part], likes: list[Tensor]) -> list[Tensor] | str:
    # The comparison is a launch of its own: checkpointing needs each pass to save the same tensors.
    if not _agreed.get(parts[0].kind()):
        with torch.no_grad():
            if refusal := _attempt(parts, likes):
                return refusal
    inputs = [part.as_rows(like)[0] for part, like in zip(parts, likes, strict=True)]
    if refusal := limits.rotary_refusal(inputs[0], parts[0].across_heads):
        return refusal
    try:
        results = _training.rotary(*_arguments(parts, inputs))
    except (RuntimeError, ValueError) as error:
        return limits.refusal_after(error, parts[0].x)
    return list(map(_in_the_layout_of, likes, parts, results))


def train(parts: list[Part], likes: list[Tensor]) -> list[Tensor]:
    """As `write`, but it gives tensors that have gradients, in the layouts of `likes`."""
    results = _attempt_training(parts, likes) if parts[0].names() else "nothing to compute"
    _note(parts[0], results if isinstance(results, str) else None)
    return [part.original() for part in parts] if isinstance(results, str) else results
