"""What the ops do to their inputs, and ask of them, before the native library sees them."""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch
from torch.autograd import forward_ad
from torch.autograd.function import BackwardCFunction

_AUTOCAST = (torch.bfloat16, torch.float16, torch.float32)
TRANSFORMED = "under the transforms of torch.func"


def autocast(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Casts as autocast does for PyTorch's own attention."""
    dtype = torch.get_autocast_dtype("cuda")
    return tuple(x.to(dtype) if x.is_cuda and x.dtype in _AUTOCAST else x for x in tensors)


def is_transformed() -> bool:
    """Whether forward-mode differentiation or a transform of torch.func is under way."""
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def needs_gradient(*tensors: Tensor | None) -> bool:
    if torch.is_grad_enabled():
        for tensor in tensors:
            # What is no tensor is left for the op to refuse by name.
            if tensor is not None and getattr(tensor, "requires_grad", False):
                return True
    return False


def _running_functions() -> list[Any]:
    """The contexts of the autograd.Functions that this call is within."""
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    # Reading a frame's locals keeps them alive until it ends, so the callers' are left alone.
    while frames and frames[-1].f_globals is not vars(torch.autograd.function):
        frames.pop()
    firsts = (x.f_locals.get(x.f_code.co_varnames[0]) for x in frames if x.f_code.co_argcount > 0)
    return [x for x in firsts if issubclass(type(x), BackwardCFunction)]


def is_within_training_function() -> bool:
    """Whether this is either pass of an autograd.Function that is part of a graph.

    Every library's reentrant checkpoint is one. It runs its function without gradients and then
    with them, and the two runs must agree.
    """
    if torch.compiler.is_dynamo_compiling():
        return False
    # A Function's forward pass turns this off, so other calls need not walk the stack.
    if not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled()):
        contexts = _running_functions()
        training = [ctx for ctx in contexts if ctx.next_functions]
        for ctx in training:
            ctx.tilewright_ran_exactly = True
        # One with `setup_context` shows no context, so it may be training.
        return bool(training) or not contexts
    is_backward = torch._C._current_graph_task_id() >= 0
    return is_backward and any(hasattr(x, "tilewright_ran_exactly") for x in _running_functions())


def _layers(tensor: Tensor) -> Iterator[Tensor]:
    """Each transform wraps a tensor, and the wrapper hides that the inside needs a gradient."""
    yield tensor
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
        yield tensor


def _may_have_tangent(tensor: Tensor) -> bool:
    *wrappers, plain = _layers(tensor)
    transforms = _functorch.get_interpreter_stack() or []
    forward = {each.level() for each in transforms if each.key() == _functorch.TransformType.Jvp}
    if any(_functorch.maybe_get_level(wrapper) in forward for wrapper in wrappers):
        return True
    with torch._C._DisableFuncTorch():
        return forward_ad.unpack_dual(plain).tangent is not None


@torch.compiler.disable  # type: ignore[misc]
def refuse_derivatives(function: str, where: str, /, **tensors: Tensor | None) -> None:
    """Raises if a derivative would be lost. `where` ends "it has no backward pass"."""
    for name, tensor in tensors.items():
        if tensor is None:
            continue
        if torch.is_grad_enabled() and any(layer.requires_grad for layer in _layers(tensor)):
            raise RuntimeError(
                f"tilewright.{function} has no backward pass {where}, but {name} requires a "
                "gradient: detach it, or call under torch.no_grad() or torch.inference_mode()"
            )
        if _may_have_tangent(tensor):
            raise RuntimeError(
                f"tilewright.{function} has no forward-mode derivative, but {name} has a tangent"
            )


def copy_into(name: str, target: Tensor | None, result: Tensor) -> Tensor:
    """Writes a result so that its gradient flows back through `target`."""
    if target is None or (target.shape, target.dtype) != (result.shape, result.dtype):
        raise ValueError(f"{name} must be {result.dtype}, of the shape {list(result.shape)}")
    # Autograd takes a view for a leaf if its buffer joined the graph later. A new view is current.
    target[:].copy_(result)
    return target


def note_written(*tensors: Tensor | None) -> None:
    """So that autograd notices if it has saved the old values."""
    if not torch.compiler.is_compiling():
        torch.autograd.graph.increment_version([x for x in tensors if x is not None])
