"""From a score_mod and a mask_mod to a variant's source and arguments."""

import functools
import threading
from collections.abc import Callable, Hashable
from importlib import resources
from typing import Any, NamedTuple

import torch

from tilewright._flex.arguments import SMALL, Arguments
from tilewright._flex.captures import Captures
from tilewright._flex.hoisting import Hoisted, Part, Statement, hoist
from tilewright._flex.operations import SCORE, Value, key_value
from tilewright._flex.printer import Printer
from tilewright._flex.tracing import UntranslatableError, trace

Function = Callable[..., Any]

_MOST_KEPT = 256
_KEYS_PAST_THE_END = 256  # that a kernel may ask about


class Translation(NamedTuple):
    source: str  # of a variant. It holds no name or text of the user's.
    tensors: list[torch.Tensor]
    scalars: list[float]


class _Hook(NamedTuple):
    role: str
    result: torch.dtype
    flag: str | None
    signature: str
    prefix: str  # of its statements' names


_SCORE = _Hook("score_mod", torch.float32, "kChangesScores", "float score(Score score, ", "s")
_SLOPE = _Hook("score_mod", torch.float32, None, "float slope(Score score, ", "d")
_MASK = _Hook("mask_mod", torch.bool, "kHidesKeys", "bool is_visible(", "m")

_HOOK_PARAMETERS = "const Row& row, Key<Column> key, const Arguments& arguments"
_PREPARE = "prepare(RowIndex at, const Arguments& arguments) {"
_PREPARE_COLUMN = (
    "prepare_column(RowIndex at, int index, const Arguments& arguments) {\n"
    "    const Key<Column> key{index, index, 0, {}};"
)

# An entry has its tensors' places among the captures, and so keeps none of them alive.
_kept: dict[Hashable, tuple[str, list[int], list[float]]] = {}
# The tracer's state is global.
_lock = threading.RLock()


@functools.cache
def _helpers() -> str:
    return resources.files(__package__).joinpath("helpers.cuh").read_text()


def _print_hook(
    hook: _Hook, function: Function, arguments: Arguments, captures: Captures, limit: int
) -> tuple[Hoisted, str]:
    names = ("at.batch", "at.head", "at.query")
    inputs = [*(Value(name, "int", (0, limit - 1)) for name in names), key_value((0, limit - 1))]
    if hook is not _MASK:
        inputs.insert(0, SCORE)
    try:
        module = trace(function, hook is not _MASK, arguments.device, hook is _SLOPE)
        printer = Printer(module, inputs, arguments, captures.literals, hook.prefix)
        result = printer.result(hook.result).text
    except UntranslatableError as error:
        raise UntranslatableError(f"{hook.role}: {error}") from None
    except RecursionError:
        raise UntranslatableError(f"{hook.role}: its operations nest too deeply") from None
    return hoist(printer.statements, result), result


def _print_struct(
    name: str, parts: list[Part], signature: str, first: list[Statement]
) -> list[str]:
    kept = [*first, *(each for part in parts for each in part.kept)]
    return [
        f"  struct {name} {{ {' '.join(f'{each.type} {each.name};' for each in kept)} }};",
        f"  static DEVICE {name} {signature}",
        *(f"    {each}" for part in parts for each in part.statements),
        f"    return {{{', '.join(each.name for each in kept)}}};",
        "  }",
    ]


def _print_function(hooks: dict[_Hook, tuple[Hoisted, str]]) -> list[str]:
    rows, columns, _ = zip(*(parts for parts, _ in hooks.values()), strict=True)
    lines = [
        "struct Function : Variant {",
        *_print_struct("Row", list(rows), _PREPARE, [Statement("RowIndex", "at", "")]),
        *_print_struct("Column", list(columns), _PREPARE_COLUMN, []),
    ]
    for hook, (parts, result) in hooks.items():
        if hook.flag is not None:
            lines.append(f"  static constexpr bool {hook.flag} = true;")
        lines += [
            f"  static DEVICE {hook.signature}{_HOOK_PARAMETERS}) {{",
            "    const RowIndex& at = row.at;",
            *(f"    {each}" for each in parts.hook),
            f"    return {result};",
            "  }",
        ]
    return [*lines, "};", ""]


def translate(
    score_mod: Function | None,
    mask_mod: Function | None,
    device: torch.device,
    longest: int,
    has_slope: bool = False,
) -> Translation:
    """`longest` is the greatest of the batch size, the head count and the two lengths.

    The backward pass needs a variant that `has_slope`.

    Raises:
        UntranslatableError: It names the operation, and the line of the user's code.
    """
    captures = Captures(score_mod, mask_mod)
    limit = SMALL if longest + _KEYS_PAST_THE_END <= SMALL else 2**31
    key = captures.key, device, limit, has_slope, torch.get_default_dtype()
    if kept := _kept.get(key):
        source, places, scalars = kept
        return Translation(source, [captures.tensors[place] for place in places], scalars)

    with _lock:
        arguments = Arguments(device)
        functions = {_SCORE: score_mod, _SLOPE: score_mod if has_slope else None, _MASK: mask_mod}
        hooks = {
            hook: _print_hook(hook, function, arguments, captures, limit)
            for hook, function in functions.items()
            if function is not None
        }
        source = "\n".join([*arguments.declarations(), _helpers(), *_print_function(hooks)])

        place_of = {id(tensor): place for place, tensor in enumerate(captures.tensors)}
        if captures.key is not None and all(id(each) in place_of for each in arguments.tensors):
            if len(_kept) == _MOST_KEPT:
                del _kept[next(iter(_kept))]
            places = [place_of[id(each)] for each in arguments.tensors]
            _kept[key] = source, places, arguments.scalars
    return Translation(source, arguments.tensors, arguments.scalars)
