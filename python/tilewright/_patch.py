"""tilewright.patch."""

import threading
from collections.abc import Callable
from types import ModuleType

import torch
from torch import Tensor

from tilewright import _flux, _imports, _native, _sdpa

_Function = Callable[..., Tensor]


class _Swap:
    """A module's function, and what stands in for it while any patch is active."""

    def __init__(self, module: ModuleType, name: str, make: Callable[[_Function], _Function]):
        self._module = module
        self._name = name
        self._make = make
        self._original: _Function | None = None
        self._replacements: dict[_Function, _Function] = {}

    def set(self, is_on: bool) -> None:
        if is_on and self._original is None:
            self._original = original = getattr(self._module, self._name)
            # The same object each time, or torch.compile would trace again at every patch.
            replacement = self._replacements.setdefault(original, self._make(original))
            setattr(self._module, self._name, replacement)
        elif not is_on and self._original is not None:
            setattr(self._module, self._name, self._original)
            self._original = None


_lock = threading.Lock()
_active: list["Patch"] = []
_swaps = [
    _Swap(
        torch.nn.functional,
        "scaled_dot_product_attention",
        lambda _: _sdpa.scaled_dot_product_attention,
    )
]


def _apply() -> None:
    _sdpa.default_precision = _active[-1].precision if _active else "exact"
    for swap in _swaps:
        swap.set(bool(_active))


def _add_flux(module: ModuleType) -> None:
    if hasattr(module, _flux.FUNCTION):
        with _lock:
            _swaps.append(_Swap(module, _flux.FUNCTION, _flux.replacement_for))
            _apply()


class Patch:
    """An active patch. It ends with `undo`, or with the `with` block that holds it."""

    def __init__(self, precision: str) -> None:
        self.precision = precision
        with _lock:
            _active.append(self)
            _apply()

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


def patch(precision: str = "exact") -> Patch:
    """Swaps in tilewright for PyTorch's scaled_dot_product_attention and Flux's rotary.

    It takes effect at once, on every thread. `with tilewright.patch():` ends it with the block.
    Of several active patches, the newest sets the precision.
    """
    # The library knows the classes, and refuses any other now rather than at the first call.
    sizes = "batch=1 seq_len=1024 heads=8 head_dim=128 dtype=bf16"
    _native.query(f"attention {sizes} precision={precision}", "sm_90a")
    return Patch(precision)


_imports.when_imported(_flux.MODULE, _add_flux)
