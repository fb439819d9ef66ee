"""How many calls ran on tilewright's kernels, and why the others did not."""

import logging
import threading
from collections import Counter
from dataclasses import dataclass, field

import torch

from tilewright import _native

_logger = logging.getLogger("tilewright")
_lock = threading.Lock()
_fallbacks: Counter[str] = Counter()
_logged: set[str] = set()
_replaced: set[str] = set()
_kept: dict[str, str] = {}
# A reason may quote a value, which may be new at each call.
_MAX_REASONS = 256


@dataclass(frozen=True)
class Counts:
    """Calls since the start or `reset_counts`. A CUDA graph's replays are not calls."""

    attention: int
    rotary: int
    fallbacks: dict[str, int]
    """Calls left to PyTorch, by reason. Compiled code counts one each time that it is traced."""
    replaced: tuple[str, ...] = field(default=(), compare=False)
    """The models' norms and rotary functions that a patch has run on the kernels."""
    kept: dict[str, str] = field(default_factory=dict, compare=False)
    """Those that it has left as they are in some call, each with the latest cause."""
    backward: int = field(default=0, compare=False)
    """Backward passes, of attention and of rotary."""


def counts() -> Counts:
    """Returns how many calls ran on tilewright's kernels, and how many fell back."""
    attention, rotary, backward = _native.launches()
    with _lock:
        return Counts(
            attention, rotary, dict(_fallbacks), tuple(sorted(_replaced)), dict(_kept), backward
        )


def reset_counts() -> None:
    """Sets every count to zero."""
    _native.reset_launches()
    with _lock:
        _fallbacks.clear()
        _replaced.clear()
        _kept.clear()


@torch.compiler.assume_constant_result  # type: ignore[misc]
def note_replaced(name: str) -> None:
    _replaced.add(name)


@torch.compiler.assume_constant_result  # type: ignore[misc]
def note_kept(name: str, reason: str) -> None:
    _kept[name] = reason


# The decorator has torch.compile run this while tracing, and keep it out of the graph.
@torch.compiler.assume_constant_result  # type: ignore[misc]
def note_fallback(reason: str) -> None:
    with _lock:
        if len(_logged) >= _MAX_REASONS and reason not in _logged:
            reason = "yet other causes"
        _fallbacks[reason] += 1
        is_new = reason not in _logged
        _logged.add(reason)
    if is_new:
        _logger.warning("tilewright leaves a call to PyTorch because of %s (logged once)", reason)
