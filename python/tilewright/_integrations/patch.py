"""tilewright.patch."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import flex_attention as torch_flex
from torch.utils import checkpoint

from tilewright import _flex_attention
from tilewright._counts import note_fallback
from tilewright._integrations import checkpoints, flex, gate, imports, limits, policies, sdpa
from tilewright._integrations.prologue import probing, sites
from tilewright._plans import Choice, Plan

_Function = Callable[..., Tensor]


class _Swap:
    """A module's or a class's function, and what stands in for it while any patch is active.

    Another library's wrapper is neither covered nor removed: under context parallelism, each rank
    would attend to its own shard alone. Such a wrapper may keep our replacement after the patch has
    ended, so a replacement acts only while one is active.
    """

    def __init__(self, module: object, name: str, original: _Function, ours: _Function):
        self.module, self.name, self.original, self.ours = module, name, original, ours

    def is_foreign(self) -> bool:
        return getattr(self.module, self.name) not in (self.original, self.ours)

    def set(self, is_on: bool) -> None:
        if getattr(self.module, self.name) is (self.original if is_on else self.ours):
            setattr(self.module, self.name, self.ours if is_on else self.original)


# It must have PyTorch's name, under which context parallelism puts its wrapper.
def scaled_dot_product_attention(*args: Any, **kwargs: Any) -> Tensor:
    if sdpa.patched_precision is not None:
        out = sdpa.attempt(sdpa.patched_precision, policies.active, *args, **kwargs)
        if not isinstance(out, str):
            return out
        note_fallback(out)
    if torch.compiler.is_dynamo_compiling() or not _is_observed(*args, *kwargs.values()):
        return sdpa.torch_sdpa(*args, **kwargs)
    with _original_in_its_place():
        return sdpa.torch_sdpa(*args, **kwargs)


scaled_dot_product_attention.__doc__ = sdpa.torch_sdpa.__doc__
with contextlib.suppress(AttributeError):  # PyTorch is removing TorchScript
    torch.jit._builtins._register_builtin(  # type: ignore[no-untyped-call]
        scaled_dot_product_attention, "aten::scaled_dot_product_attention"
    )


def _keep_patched(function: _Function, *, is_exact: bool = False) -> _Function:
    precision, policy = sdpa.patched_precision, policies.active
    if is_exact and precision is not None:
        precision, policy = "exact", None

    def patched(*args: Any, **kwargs: Any) -> Tensor:
        if precision is None or (precision, policy) == (sdpa.patched_precision, policies.active):
            return function(*args, **kwargs)
        with Patch(precision, policy):
            return function(*args, **kwargs)

    return patched


_lock = threading.Lock()
_active: list["Patch"] = []
_observed_calls = 0
_sdpa = _Swap(
    functional, "scaled_dot_product_attention", sdpa.torch_sdpa, scaled_dot_product_attention
)
_others = [
    _Swap(torch_flex, "flex_attention", _flex_attention.original, flex.flex_attention),
    _Swap(torch_flex, "flex_attention_hop", flex.original_op, flex.flex_attention_op),
]
_checkpoints = [
    _Swap(checkpoint, name, getattr(checkpoint, name), ours)
    for name, ours in checkpoints.stand_ins(_keep_patched).items()
]
_methods: list[_Swap] = []  # of the libraries' norms and attention layers
_unsearched: list[ModuleType] = []


def is_sdpa_wrapped() -> bool:
    """Whether another library has put its own function in PyTorch's place."""
    present = functional.scaled_dot_product_attention
    return not (
        present is sdpa.torch_sdpa
        or present is scaled_dot_product_attention
        or present is sdpa.scaled_dot_product_attention
    )


def _apply() -> None:
    sdpa.patched_precision = _active[-1].precision if _active else None
    policies.active = _active[-1].policy if _active else None
    _sdpa.set(bool(_active) and _observed_calls == 0)
    while _active and _unsearched:
        _methods.extend(_Swap(*site) for site in sites.find(_unsearched.pop()))
    for swap in (*_others, *_checkpoints, *_methods):
        swap.set(bool(_active))


def _is_observed(*arguments: object) -> bool:
    overrides = (x for x in arguments if type(x) not in gate.PLAIN_TYPES)
    return gate.has_function_mode() or any(hasattr(x, "__torch_function__") for x in overrides)


@contextlib.contextmanager
def _original_in_its_place() -> Iterator[None]:
    """A `__torch_function__` knows SDPA by comparing it with what torch.nn.functional has."""

    def count(change: int) -> None:
        global _observed_calls
        with _lock:
            _observed_calls += change
            _apply()

    count(1)
    try:
        yield
    finally:
        count(-1)


def _keep_causal_bias_working(module: ModuleType) -> None:
    """It makes that comparison too, and may be reached from compiled code or an older reference."""
    original = module.CausalBias.__torch_function__.__func__

    def __torch_function__(cls: type, func: _Function, *args: Any, **kwargs: Any) -> Any:  # noqa: N807
        if func is sdpa.torch_sdpa:
            func = functional.scaled_dot_product_attention
        return original(cls, func, *args, **kwargs)

    module.CausalBias.__torch_function__ = classmethod(__torch_function__)


def _add_methods(module: ModuleType) -> None:
    with _lock:
        _unsearched.append(module)
        _apply()


class Patch:
    """An active patch. It ends with `undo`, or with the `with` block that holds it."""

    def __init__(self, precision: str, policy: policies.Policy | None = None) -> None:
        limits.check_precision(precision)
        self.precision, self.policy = precision, policy
        with _lock:
            _active.append(self)
            _apply()
        for swap in (_sdpa, *_others):
            if swap.is_foreign():
                note_fallback(f"another library's replacement of {swap.name}")

    def undo(self) -> None:
        """Ends this patch. PyTorch's function returns once every patch has ended."""
        with _lock:
            if self in _active:
                _active.remove(self)
            _apply()

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()


def patch(
    precision: str | Choice | Plan = "exact", *, density: float | None = None, dense_tokens: int = 0
) -> Patch:
    """Swaps in tilewright for PyTorch's SDPA and flex_attention, and for models' norms and rotary.

    It takes effect at once, on every thread. `with tilewright.patch():` ends it with the block.
    Of several active patches, the newest sets the precision. A function that another library has
    already replaced is left as it is.

    Args:
        precision: A class of error, or a Choice or Plan from `choose_precision`.
        density, dense_tokens: As for `attention`, but only for self-attention over 4,096 tokens or
            more.
    """
    if isinstance(precision, str):
        return Patch(precision, policies.fixed(precision, density, dense_tokens))
    if not isinstance(precision, (Choice, Plan)):
        raise TypeError(f"precision must be a class's name, a Choice or a Plan, not {precision!r}")
    if density is not None or dense_tokens:
        raise ValueError("a choice or a plan has its own density and dense_tokens")
    if isinstance(precision, Choice):
        return patch(
            precision.precision, density=precision.density, dense_tokens=precision.dense_tokens
        )
    return Patch("exact", precision.attend)


imports.when_imported("torch.nn.attention.bias", _keep_causal_bias_working)
imports.whenever_imported(probing.LIBRARIES, _add_methods)
