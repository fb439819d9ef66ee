"""Turns a user's function into a graph of ATen operations, with PyTorch's tracer."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.fx import traceback
from torch.fx.experimental.proxy_tensor import make_fx

aten = torch.ops.aten

MOST_OPERATIONS = 1000

_LIBRARIES = (str(Path(torch.__file__).parent) + "/", str(Path(__file__).parent) + "/")
_READING_VALUES = {
    *("item", "tolist", "numpy", "data_ptr", "equal", "allclose", "is_nonzero"),
    *("__array__", "__bool__", "__contains__", "__float__", "__format__", "__index__", "__int__"),
}


class UntranslatableError(NotImplementedError):
    """A function does something that no kernel can."""

    def __init__(self, reason: str, line: str | None = None) -> None:
        super().__init__(f"{reason}, at {line}" if line else reason)
        self.line = line

    def at(self, line: str | None) -> "UntranslatableError":
        return self if self.line else UntranslatableError(str(self), line)


def _users_line() -> str:
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""


def _subscript(tensor: torch.Tensor, key: Any) -> torch.Tensor:
    """Indexes one axis at a time. PyTorch itself would ask an index for its value."""
    parts = key if isinstance(key, tuple) else (key,)
    axis = 0
    for place, part in enumerate(parts):
        if part is Ellipsis:
            axis = tensor.dim() - sum(later is not None for later in parts[place + 1 :])
        elif isinstance(part, torch.Tensor):
            tensor = aten.index(tensor, [None] * axis + [part])
        elif type(part) is int:
            tensor = tensor.select(axis, part)
        elif part is None:
            tensor, axis = tensor.unsqueeze(axis), axis + 1
        elif part == slice(None):
            axis += 1
        else:
            raise UntranslatableError(f"the index {part!r} cannot be translated", _users_line())
    return tensor


class _Watcher(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Notes each operation's line, and stops a tensor's values from entering the graph."""

    count = 0

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        line = _users_line()
        name = getattr(func, "__name__", "")
        self.count += name != "__get__"
        if self.count > MOST_OPERATIONS:
            raise UntranslatableError(f"it has over {MOST_OPERATIONS} operations", line)
        if name in _READING_VALUES:
            raise UntranslatableError(
                f"Python cannot see a tensor's value ({name}); use torch.where in place of `if`, "
                "`&` and `|` in place of `and` and `or`, and a tensor in place of a list",
                line,
            )
        traceback.set_stack_trace([line])
        return _subscript(*args) if name == "__getitem__" else func(*args, **(kwargs or {}))


@functools.cache
def _decompositions() -> Any:
    """Those of the functions that are short formulas of others."""
    from torch._decomp import get_decompositions

    names = "addcmul elu gelu hardtanh leaky_relu lerp log_sigmoid_forward silu softplus"
    slopes = "elu gelu hardtanh leaky_relu log_sigmoid sigmoid silu softplus tanh threshold"
    both = [*names.split(), *(f"{name}_backward" for name in slopes.split())]
    return get_decompositions([getattr(aten, name) for name in both])


def trace(
    function: Callable[..., Any], takes_score: bool, device: torch.device, gives_slope: bool
) -> Any:
    """Gives a GraphModule of scalar inputs. No kernel runs, and no captured tensor is read.

    With `gives_slope`, its result is the function's derivative by the score.
    """
    # These are the types that PyTorch's eager flex_attention and create_block_mask pass.
    dtypes = [torch.float32] * takes_score + [torch.int64] * 4

    def watched(inputs: list[torch.Tensor]) -> Any:
        with _Watcher():
            return [function(*inputs)]

    def slope(inputs: list[torch.Tensor]) -> Any:
        # A copy, which the function may change in place.
        with torch.enable_grad(), torch.autograd.set_multithreading_enabled(False):
            score = inputs[0].detach().requires_grad_()
            (result,) = watched([score.clone(), *inputs[1:]])
            if not isinstance(result, torch.Tensor) or not result.requires_grad:
                return [0.0]
            return list(torch.autograd.grad(result, score, materialize_grads=True))

    tracer = make_fx(
        slope if gives_slope else watched, _decompositions(), "fake", _allow_non_fake_inputs=True
    )
    # Checkpointing must not count what the tracer's autograd saves.
    unhooked = torch.autograd.graph.saved_tensors_hooks(lambda x: x, lambda x: x)
    with torch.no_grad(), unhooked, traceback.preserve_node_meta():
        module = tracer([torch.empty((), dtype=dtype, device=device) for dtype in dtypes])
    module.graph.eliminate_dead_code()
    return module
