"""From a score_mod and a mask_mod to a variant's source and arguments."""

import functools
import threading
from collections.abc import Callable, Hashable
from importlib import resources
from typing import Any, NamedTuple

import torch

from tilewright._flex.arguments import SMALL, Arguments
from tilewright._flex.captures import Captures
from tilewright._flex.hoisting import Hoisted, hoist
from tilewright._flex.operations import Value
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
    flag: str
    signature: str


_SCORE = _Hook("score_mod", torch.float32, "kChangesScores", "float score(Score score, ")
_MASK = _Hook("mask_mod", torch.bool, "kHidesKeys", "bool is_visible(")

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
    names = ("at.batch", "at.head", "at.query", "key")
    inputs = [Value(name, "int", (0, limit - 1)) for name in names]
    if hook is _SCORE:
        inputs.insert(0, Value("score.value()", "float"))
    try:
        module = trace(function, hook is _SCORE, arguments.device)
        printer = Printer(module, inputs, arguments, captures.literals, hook.role[0])
        result = printer.result(hook.result).text
    except UntranslatableError as error:
        raise UntranslatableError(f"{hook.role}: {error}") from None
    except RecursionError:
        raise UntranslatableError(f"{hook.role}: its operations nest too deeply") from None
    return hoist(printer.statements, result), result


def _print_function(hooks: dict[_Hook, tuple[Hoisted, str]]) -> list[str]:
    kept = [each for parts, _ in hooks.values() for each in parts.kept]
    lines = [
        "struct Function : Variant {",
        f"  struct Row {{ RowIndex at; {' '.join(f'{each.type} {each.name};' for each in kept)} }};",
        "  static DEVICE Row prepare(RowIndex at, const Arguments& arguments) {",
        *(f"    {each}" for parts, _ in hooks.values() for each in parts.for_row),
        f"    return {{{', '.join(['at', *(each.name for each in kept)])}}};",
        "  }",
    ]
    for hook, (parts, result) in hooks.items():
        lines += [
            f"  static constexpr bool {hook.flag} = true;",
            f"  static DEVICE {hook.signature}const Row& row, int key, const Arguments& arguments) {{",
            "    const RowIndex& at = row.at;",
            *(f"    {each}" for each in parts.for_score),
            f"    return {result};",
            "  }",
        ]
    return [*lines, "};", ""]


def translate(
    score_mod: Function | None, mask_mod: Function | None, device: torch.device, longest: int
) -> Translation:
    """`longest` is the greatest of the batch size, the head count and the two lengths.

    Raises:
        UntranslatableError: It names the operation, and the line of the user's code.
    """
    captures = Captures(score_mod, mask_mod)
    limit = SMALL if longest + _KEYS_PAST_THE_END <= SMALL else 2**31
    key = captures.key, device, limit, torch.get_default_dtype()
    if kept := _kept.get(key):
        source, places, scalars = kept
        return Translation(source, [captures.tensors[place] for place in places], scalars)

    with _lock:
        arguments = Arguments(device)
        hooks = {
            hook: _print_hook(hook, function, arguments, captures, limit)
            for hook, function in ((_SCORE, score_mod), (_MASK, mask_mod))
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
