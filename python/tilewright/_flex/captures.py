"""Finds what a function reads from outside, to tell whether an earlier trace of it still holds."""

import dis
import functools
from collections.abc import Hashable
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import torch

_PLAIN = (bool, int, str, type(None), torch.dtype, torch.device)
_PURE_MODULES = {"math", "operator", "_operator", "functools", "torch"}
_PURE_BUILTINS = (abs, bool, enumerate, float, int, isinstance, len, max, min, range, sum, zip)
_MOST_VALUES = 1000


class _OpaqueError(Exception):
    """The function may read something that can change unseen."""


@functools.lru_cache(maxsize=1024)
def _read_code(code: CodeType) -> tuple[tuple[str, ...], frozenset[float], bool]:
    """Gives the globals that it loads, the numbers written in it, and whether it imports."""
    instructions = list(dis.get_instructions(code))
    names = {each.argval for each in instructions if each.opname == "LOAD_GLOBAL"}
    imports = any(each.opname == "IMPORT_NAME" for each in instructions)
    numbers = {each.argval for each in instructions if each.opname == "LOAD_SMALL_INT"}
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner_names, inner_numbers, inner_imports = _read_code(constant)
            names.update(inner_names)
            numbers.update(inner_numbers)
            imports |= inner_imports
        elif isinstance(constant, int | float):
            numbers.add(constant)
    return tuple(sorted(names)), frozenset(numbers), imports


def _is_pure(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _PURE_MODULES


class Captures:
    """
    Attributes:
        key: Equal for functions whose traces differ only in their tensors' contents. It is None
            if they reach an object, whose attributes may change. Those are traced at every call.
        tensors: The captured ones, in an order that the key fixes.
        literals: The numbers that are written in the functions' code.
    """

    def __init__(self, *functions: Any) -> None:
        self.tensors: list[torch.Tensor] = []
        self.literals: set[float] = set()
        self._places: dict[int, int] = {}
        self._count = 0
        self.key: Hashable
        try:
            self.key = self._describe(functions)
        except (_OpaqueError, RecursionError):
            self.key = None

    def _describe(self, value: Any) -> Hashable:
        self._count += 1
        kind = type(value)
        if self._count > _MOST_VALUES:
            raise _OpaqueError
        if kind in _PLAIN:
            return kind, value
        if kind is float:
            return value.hex()  # tells the two zeros apart, and makes NaN equal itself
        if kind in (torch.Tensor, torch.nn.Parameter) and not value.__dict__:
            place = self._places.setdefault(id(value), len(self.tensors))
            if place == len(self.tensors):
                self.tensors.append(value)
            return place, value.dtype, value.shape, value.device
        if kind is FunctionType:
            return self._describe_function(value)
        if kind in (tuple, list, torch.Size):
            return kind, *map(self._describe, value)
        if kind is dict:
            return kind, *map(self._describe, value.items())
        if kind is functools.partial:
            return kind, self._describe((value.func, value.args, value.keywords))
        if isinstance(value, ModuleType) and _is_pure(value.__name__):
            return value
        if kind is BuiltinFunctionType and _is_pure(value.__module__):
            return value
        if any(value is builtin for builtin in _PURE_BUILTINS):
            return value
        raise _OpaqueError

    def _describe_function(self, function: Any) -> Hashable:
        names, numbers, imports = _read_code(function.__code__)
        self.literals.update(numbers)
        if (names or imports) and _is_pure(function.__globals__.get("__name__")):
            names = ()
        elif imports or function.__dict__:
            raise _OpaqueError
        scope, builtins = function.__globals__, function.__builtins__
        try:
            values = [scope[name] if name in scope else builtins[name] for name in names]
            values += [cell.cell_contents for cell in function.__closure__ or ()]
        except (KeyError, ValueError):  # a name that is not bound yet
            raise _OpaqueError from None
        if function.__defaults__ or function.__kwdefaults__:
            values += function.__defaults__, function.__kwdefaults__
        return function.__code__, *map(self._describe, values)
