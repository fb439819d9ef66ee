"""What the ops do to their inputs, and ask of them, before the native library sees them."""

import sys
from collections.abc import Iterator
from types import FrameType

import torch
from torch import Tensor
from torch._C import _functorch
from torch.autograd import forward_ad

_AUTOCAST = (torch.bfloat16, torch.float16, torch.float32)
_APPLY = vars(torch.autograd.Function)["apply"].__func__.__code__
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
            if tensor is not None and tensor.requires_grad:
                return True
    return False


def is_training_without_graph() -> bool:
    """Whether this is the forward pass of an autograd.Function whose inputs need gradients.

    Every library's reentrant checkpoint is one. Its second pass is exact, so its first must be.
    """
    # Only such a pass and inference mode turn this off, so other calls do not walk the stack.
    if torch.compiler.is_dynamo_compiling() or torch._C._is_fwd_grad_enabled():
        return False
    frame: FrameType | None = None if torch.is_inference_mode_enabled() else sys._getframe()
    while frame is not None:
        if frame.f_code is _APPLY and any(
            isinstance(x, Tensor) and x.requires_grad for x in frame.f_locals["args"]
        ):
            return True
        frame = frame.f_back
    return False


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


def note_written(*tensors: Tensor | None) -> None:
    """So that autograd notices if it has saved the old values."""
    if not torch.compiler.is_compiling():
        torch.autograd.graph.increment_version([x for x in tensors if x is not None])
