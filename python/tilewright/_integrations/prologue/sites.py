"""Finds the methods of a library's module that a patch stands in for, and makes the stand-ins."""

import functools
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch import nn

from tilewright._counts import note_kept
from tilewright._integrations import sdpa
from tilewright._integrations.prologue import deferred, parts, probing, rewriting


class _Layer:
    """Rewriting takes some milliseconds, so it waits for the layer's first call."""

    def __init__(self, original: FunctionType) -> None:
        self.original = original
        self.chosen: Any = None


_layers: list[_Layer] = []


@torch.compiler.assume_constant_result  # type: ignore[misc]
def _choose(index: int) -> None:
    layer = _layers[index]
    if layer.chosen is None:
        layer.chosen = rewriting.rewritten(layer.original) or layer.original
    if layer.chosen is layer.original:
        note_kept(layer.original.__qualname__, "source that could not be read")


def _for_layer(original: FunctionType) -> Callable[..., Any]:
    layer, index = _Layer(original), len(_layers)
    _layers.append(layer)

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        if sdpa.patched_precision is None:
            return original(*args, **kwargs)
        _choose(index)
        chosen = layer.chosen
        return chosen(*args, **kwargs)

    return stand_in


def _for_norm(original: FunctionType) -> Callable[..., Any]:
    def stand_in(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if sdpa.patched_precision is not None and len(args) == 1 and not kwargs:
            if torch.compiler.is_dynamo_compiling():
                note_kept(type(module).__name__, parts.LEFT_TO_INDUCTOR)
            elif (found := deferred.defer_norm(module, original, args[0])) is not None:
                return found.settle()
        return original(module, *args, **kwargs)

    deferred.originals[stand_in] = original
    return stand_in


def _is_layer(method: FunctionType) -> bool:
    names = (*method.__code__.co_names, *method.__code__.co_varnames)
    return any(rewriting.NORM.fullmatch(name) or rewriting.ROTARY.fullmatch(name) for name in names)


def _is_eager_norm(owner: type, method: FunctionType) -> bool:
    """Those that spell RMSNorm out in several launches. PyTorch's own are already one."""
    return (
        owner.__name__.endswith(("RMSNorm", "T5LayerNorm"))
        and (issubclass(owner, nn.Module) and method.__name__ == "forward")
        and method.__code__.co_argcount == 2
    )


def find(module: ModuleType) -> Iterator[tuple[type, str, FunctionType, Callable[..., Any]]]:
    """Each class and method's name, with its function and the stand-in."""
    for name, owner in list(vars(module).items()):
        if type(owner) is not type or (owner.__module__, owner.__name__) != (module.__name__, name):
            continue
        for method_name in ("forward", "__call__"):
            method: Any = vars(owner).get(method_name)
            if not probing.is_of_a_library(method):
                continue
            if _is_eager_norm(owner, method):
                stand_in = _for_norm(method)
            elif _is_layer(method):
                stand_in = _for_layer(method)
            else:
                continue
            # torch.compile limits how often one code object is compiled.
            stand_in.__code__ = stand_in.__code__.replace(co_name=f"{name}_stand_in")
            yield owner, method_name, method, functools.wraps(method)(stand_in)
