"""What a rewritten layer calls in the place of its norms, its rotary function and torch.cat.

Each gives a Deferred, which only notes the step. The layer settles it before any other use.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module

from tilewright._counts import note_kept
from tilewright._integrations import gate
from tilewright._integrations.prologue import norms, parts, probing, rotaries
from tilewright._integrations.prologue.parts import Part

# The libraries' own code, for each stand-in that a patch may have put in a norm's class.
originals: dict[object, Callable[..., Any]] = {}

_MIDDLE_AXES = ((1, 2), (2, 1), (-3, -2), (-2, -3))


class Deferred:
    """A tensor that has not been computed: its parts, end to end along `axis`."""

    def __init__(self, all_parts: list[Part], is_swapped: bool, axis: int = 0) -> None:
        self.parts, self.is_swapped, self.axis = all_parts, is_swapped, axis
        self.value: Tensor | None = None
        x = all_parts[0].x
        self.dtype, self.device, self.shape = x.dtype, x.device, list(x.shape)
        self.shape[axis] = sum([part.x.size(axis) for part in all_parts])

    def empty(self, part: Part | None = None) -> Tensor:
        """Room for the whole, or for one part."""
        x, shape = self.parts[0].x, self.shape if part is None else part.x.shape
        if not self.is_swapped:
            return x.new_empty(shape)
        batch, first, second, channels = shape
        return x.new_empty((batch, second, first, channels)).transpose(1, 2)

    def settle(self) -> Tensor:
        if self.value is None:
            self.value = self._compute()
            self.parts = []  # which frees the inputs
        return self.value

    def _compute(self) -> Tensor:
        is_fused = all(part.norm is not None and part.rotation is not None for part in self.parts)
        trains = any(part.trains() for part in self.parts)
        if torch.compiler.is_dynamo_compiling() and (trains or not is_fused):
            for name in self.parts[0].names():
                note_kept(name, parts.LEFT_TO_INDUCTOR)
            results = [part.original() for part in self.parts]
            return results[0] if len(results) == 1 else torch.cat(results, self.axis)
        if trains:
            results = [parts.train([part], [self.empty(part)])[0] for part in self.parts]
            return results[0] if len(results) == 1 else torch.cat(results, self.axis)
        out, start = self.empty(), 0
        for part in self.parts:
            length = part.x.size(self.axis)
            parts.write(
                [part], [out if len(self.parts) == 1 else out.narrow(self.axis, start, length)]
            )
            start += length
        return out

    def _viewable(self, rank: int) -> Part | None:
        """A norm works along the last axis, so a view of the others can come before it."""
        if len(self.parts) != 1 or len(self.shape) != rank:
            return None
        part = self.parts[0]
        return part if part.rotation is None and not part.across_heads else None

    def transpose(self, *axes: Any, **named: Any) -> Any:
        part = self._viewable(4)
        if part is None or named or axes not in _MIDDLE_AXES:
            return self.settle().transpose(*axes, **named)
        moved = Part(part.x.transpose(1, 2), part.norm, None, not part.is_transposed)
        return Deferred([moved], not self.is_swapped)

    def unflatten(self, *given: Any, **named: Any) -> Any:
        part = self._viewable(3)
        if (
            part is None
            or named
            or len(given) != 2
            or given[0] not in (2, -1)
            or len(given[1]) != 2
        ):
            return self.settle().unflatten(*given, **named)
        return Deferred([Part(part.x.unflatten(2, given[1]), part.norm, None, False, True)], False)

    def __getitem__(self, index: Any) -> Any:
        part = self._viewable(4)
        is_slices = isinstance(index, tuple) and all(isinstance(each, slice) for each in index)
        if part is None or not is_slices or len(index) > 3:
            return self.settle()[index]
        return Deferred([part.with_x(part.x[index])], self.is_swapped)


def settle(value: Any) -> Any:
    return value.settle() if isinstance(value, Deferred) else value


def _unsettled(value: Any) -> Deferred | None:
    """None for all but a plain tensor and a Deferred."""
    if isinstance(value, Deferred) and value.value is None:
        return value
    x = settle(value)
    if (
        not isinstance(x, Tensor)
        or gate.refusal(x)
        or x.dim() < 2
        or not probing.has_usual_strides(x)
    ):
        return None
    return Deferred([Part(x)], probing.is_swapped(x))


def defer_norm(module: nn.Module, forward: Callable[..., Any], x: Any) -> Deferred | None:
    found = norms.recognise(module, forward, x)
    if isinstance(found, str):
        note_kept(type(module).__name__, found)
        return None
    if x.numel() == 0:
        return None
    return Deferred([Part(x, found)], found.form.keeps_order and probing.is_swapped(x))


def _is_hooked(module: nn.Module) -> bool:
    """Offloading hooks a module by giving it a `forward` of its own."""
    return bool(
        (module._forward_hooks or module._forward_pre_hooks or "forward" in module.__dict__)
        or (module._backward_hooks or module._backward_pre_hooks)
        or (torch_module._global_backward_hooks or torch_module._global_backward_pre_hooks)
        or (torch_module._global_forward_hooks or torch_module._global_forward_pre_hooks)
    )


def norm(module: Any, x: Any) -> Any:
    if not isinstance(module, nn.Module) or isinstance(module, nn.Identity):
        return module(x)
    if _is_hooked(module):
        note_kept(type(module).__name__, "a hook, which must see its output")
        return module(x)
    forward = type(module).forward
    if type(module) not in norms.TORCH_NORMS:
        if torch.compiler.is_dynamo_compiling():
            return module(x)
        forward = originals.get(forward, forward)
        if not probing.is_of_a_library(forward):
            note_kept(type(module).__name__, "code from outside the library")
            return module(x)
    found = defer_norm(module, forward, x)
    return forward(module, x) if found is None else found


def _turned(x: Deferred, rotation: rotaries.Rotation) -> Deferred:
    axis = rotation.token_axis()
    is_ready = len(x.parts) == 1 or x.axis == axis
    if not is_ready or any(
        part.rotation is not None or (part.across_heads and axis != 1) for part in x.parts
    ):
        x = Deferred([Part(x.settle())], x.is_swapped)
    turned, start = [], 0
    for part in x.parts:
        length = part.x.size(axis)
        turned.append(
            part.turned(rotation if len(x.parts) == 1 else rotation.for_tokens(start, length))
        )
        start += length
    return Deferred(turned, rotation.form.keeps_order, x.axis)


def _settle_both(q: Deferred, k: Deferred) -> tuple[Tensor, Tensor]:
    both = [*q.parts, *k.parts]
    if torch.compiler.is_dynamo_compiling() or len(both) != 2 or both[0].kind() != both[1].kind():
        return q.settle(), k.settle()
    outputs = [q.empty(), k.empty()]
    if any(part.trains() for part in both):
        outputs = parts.train(both, outputs)
    else:
        parts.write(both, outputs)
    return outputs[0], outputs[1]


def rotary(name: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Takes x and its tables, or q, k and theirs."""
    is_pair = (
        len(args) > 2
        and all(isinstance(x, (Tensor, Deferred)) for x in args[:3])
        and (
            len(args[1].shape) == 4
            and (len(args[2].shape) < 4 or (len(args) > 3 and isinstance(args[3], Tensor)))
        )
    )
    count = 2 if is_pair else 1
    inputs = [each for each in map(_unsettled, args[:count]) if each is not None]
    rest = [*[settle(x) for x in args[count:]], *kwargs.values()]
    found: rotaries.Rotation | str
    if len(inputs) != count or any(size == 0 for each in inputs for size in each.shape):
        found = gate.refusal(*[settle(x) for x in args[:count]]) or "an unusual dtype or layout"
    elif torch.compiler.is_dynamo_compiling() and any(
        each.parts[0].norm is None for each in inputs
    ):
        found = parts.LEFT_TO_INDUCTOR
    else:
        found = rotaries.recognise(function, name, inputs, rest, tuple(kwargs))
    if isinstance(found, str):
        note_kept(name, found)
        return function(*[settle(x) for x in args], **kwargs)
    turned = [_turned(each, found) for each in inputs]
    return _settle_both(turned[0], turned[1]) if is_pair else turned[0]


def _joins(pieces: list[Deferred], axis: Any) -> bool:
    first = pieces[0]
    return axis in (1, 2) and all(
        (len(each.shape) == 4 and len(each.parts) == 1)
        and (each.dtype, each.device) == (first.dtype, first.device)
        and all(each.shape[i] == first.shape[i] for i in range(4) if i != axis)
        and each.shape[axis] > 0
        for each in pieces
    )


def cat(tensors: list[Any], dim: Any = 0) -> Any:
    """Each part is then written straight into its slice of the whole."""
    pieces = [each for each in map(_unsettled, tensors) if each is not None]
    has_steps = [bool(each.parts[0].names()) for each in pieces]
    if len(pieces) != len(tensors) or not any(has_steps) or not _joins(pieces, dim):
        return torch.cat([settle(x) for x in tensors], dim)
    whole = Deferred([each.parts[0] for each in pieces], False, dim)
    return whole if all(has_steps) else whole.settle()
