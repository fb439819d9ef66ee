"""How a patch trades accuracy for speed, where that is more than one class for every call."""

import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import NamedTuple, TypeAlias

from torch import Tensor, nn

from tilewright import _density, _ops

# Choosing blocks gains little on fewer, and a model's short calls are mostly its text's.
LEAST_SPARSE_TOKENS = 4096


class Call(NamedTuple):
    """Attention without gradients, on [batch, tokens, heads, head_dim]."""

    q: Tensor
    k: Tensor
    v: Tensor
    scale: float | None
    key_mask: Tensor | None
    is_plain: bool  # it has no other option
    dense: Callable[[str], Tensor]  # runs it in a precision class
    output_order: int = _ops.TOKENS_FIRST

    def takes_density(self) -> bool:
        is_long = self.q.size(1) == self.k.size(1) >= LEAST_SPARSE_TOKENS
        return self.is_plain and is_long and _density.serves(self.q, self.k, self.v)

    def run(self, precision: str, density: float | None = None, dense_tokens: int = 0) -> Tensor:
        if density is None or density == 1 or not self.takes_density():
            return self.dense(precision)
        options = (self.scale, precision, self.key_mask, self.output_order)
        blocks = (density, dense_tokens, 128, 128)
        return _ops.sparse_attention(self.q, self.k, self.v, *blocks, *options)[0]


Policy: TypeAlias = Callable[[Call], Tensor]


def fixed(precision: str, density: float | None, dense_tokens: int) -> Policy | None:
    """The same setting for every call. A class alone needs no policy."""
    _density.check(density, dense_tokens)
    if density is None or density == 1:
        return None
    return lambda call: call.run(precision, density, dense_tokens)


# That of the newest active patch, if it has one.
active: Policy | None = None

_Paths: TypeAlias = weakref.WeakKeyDictionary[nn.Module, str]
_paths: weakref.WeakKeyDictionary[nn.Module, _Paths] = weakref.WeakKeyDictionary()


def _running_modules() -> list[nn.Module]:
    """The innermost first. Unlike hooks, the stack costs other modules nothing."""
    modules = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code is nn.Module._call_impl.__code__:
            modules.append(frame.f_locals["self"])
        frame = frame.f_back
    return modules


def layer_name() -> str:
    """The running module's path from the outermost that holds it, as "WanModel.blocks.3.attn1"."""
    modules = _running_modules()
    for root in reversed(modules):
        if modules[0] not in _paths.get(root, ()):
            named = root.named_modules(prefix=type(root).__name__)
            _paths[root] = weakref.WeakKeyDictionary({module: path for path, module in named})
        if name := _paths[root].get(modules[0]):
            return name
    return "no module"
