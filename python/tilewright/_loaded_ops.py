"""tilewright.load_op."""

import functools
import hashlib
import os
import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tilewright import _inputs, _native

# In the order of TwDType.
_DTYPES = (torch.bfloat16, torch.float16, torch.float32, torch.int32, torch.int64, torch.bool)

# Of the manifests that were loaded by their paths, for a tuning's own process.
paths: dict[str, Path] = {}

_lock = threading.Lock()
_defined: dict[str, Callable[..., Any]] = {}


def _kind(argument: dict[str, Any]) -> str:
    if "shape" in argument:
        return "O" if argument["role"] == "output" else "T"
    return "F" if argument["dtype"] == "fp32" else "I"


def _schema(name: str, arguments: list[dict[str, Any]]) -> str:
    """Its names are generated, since PyTorch's parser and Python's each reserve some."""
    parameters = []
    for index, each in enumerate(x for x in arguments if _kind(x) != "O"):
        tensor = f"Tensor(a{index}!)" if each.get("role") == "inout" else "Tensor"
        parameters.append({"T": tensor, "F": "float", "I": "int"}[_kind(each)] + f" x{index}")
    results = ["Tensor" for each in arguments if _kind(each) == "O"]
    return f"{name}({', '.join(parameters)}) -> ({', '.join(results)})"


def _fake(text: str, description: dict[str, Any], *given: Any) -> Any:
    """A size stays symbolic, unless an output's shape does arithmetic with it."""
    tensors = [each for each in description["arguments"] if "shape" in each]
    formulas = [x for each in tensors if _kind(each) == "O" for x in each["shape"]]
    computed = {word for x in formulas if not x.isidentifier() for word in re.findall(r"\w+", x)}
    free = set(description["sizes"]) - computed
    inputs = [x for x in given if isinstance(x, Tensor)]
    sizes: dict[str, Any] = {}
    views, remaining = [], iter(inputs)
    for each in tensors:
        views.append(view := _native.TensorView())
        if _kind(each) == "O":
            continue
        x = next(remaining)
        view.dtype, view.rank = _DTYPES.index(x.dtype) if x.dtype in _DTYPES else -1, x.dim()
        for axis, (name, size) in enumerate(zip(each["shape"], x.shape, strict=False)):
            is_read = name.isidentifier() and name not in free
            view.shape[axis] = int(size) if is_read else 1
            if name in free:
                sizes.setdefault(name, size)
    outputs = tuple(
        inputs[0].new_empty(
            [sizes.get(name, view.shape[axis]) for axis, name in enumerate(each["shape"])],
            dtype=_DTYPES[view.dtype],
        )
        for each, view in zip(tensors, _native.infer_outputs(text, views), strict=True)
        if _kind(each) == "O"
    )
    return outputs[0] if len(outputs) == 1 else outputs or None


def _define(text: str, description: dict[str, Any]) -> Callable[..., Any]:
    name, arguments = description["op"], description["arguments"]
    unique = f"{name}_{hashlib.sha256((description['hash'] + text).encode()).hexdigest()[:12]}"
    _native.define_loaded_op(_schema(unique, arguments), text, "".join(map(_kind, arguments)))
    torch.library.register_fake(
        f"tilewright::{unique}", functools.partial(_fake, text, description)
    )
    op = getattr(torch.ops.tilewright, unique).default
    taken = [each for each in arguments if _kind(each) != "O"]
    names = tuple(each["name"] for each in taken)
    tensors = tuple(i for i, each in enumerate(taken) if _kind(each) == "T")
    written = tuple(i for i in tensors if taken[i]["role"] == "inout")

    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != len(names):
            if len(args) > len(names) or set(kwargs) != set(names[len(args) :]):
                raise TypeError(f"{name} takes the arguments ({', '.join(names)})")
            args = (*args, *[kwargs[each] for each in names[len(args) :]])
        if _inputs.is_transformed() or (
            torch.is_grad_enabled() and any(args[i].requires_grad for i in tensors)
        ):
            _inputs.refuse_derivatives(
                f"load_op({name!r})", "of its own", **{names[i]: args[i] for i in tensors}
            )
        try:
            result = op(*args)
        except RuntimeError as error:
            _native.raise_with_its_own_type(error)
            raise
        if written:
            _inputs.note_written(*[args[i] for i in written])
        return result

    call.__name__ = name
    call.op = op  # type: ignore[attr-defined]
    return call


def load_op(
    name_or_path: str | os.PathLike[str], /, **constants: int | str | torch.dtype
) -> Callable[..., Any]:
    """Makes a manifest's kernel a function of PyTorch tensors.

    The function takes the inputs, the inouts and the caller's scalars in the manifest's order. It
    allocates the outputs and returns them: one tensor, a tuple, or None. Its `op` is PyTorch's.

    Args:
        name_or_path: An op on the search path, or a manifest's file, which ends in ".json".
        constants: Those that no input shows as its dtype or as a whole axis, and have no default.

    Raises:
        ValueError: The manifest has a mistake, or its inputs do not show one of its sizes.
    """
    given = os.fspath(name_or_path)
    description = _native.add_op(given)
    name = description["op"]
    shown = {x for each in description["arguments"] if _kind(each) == "T" for x in each["shape"]}
    if hidden := set(description["sizes"]) - shown:
        raise ValueError(f"no input of {name} has the size {min(hidden)} as an axis")
    words = [name]
    for key, value in sorted(constants.items()):
        if key.lower() not in description["constants"]:
            raise ValueError(f"{name} has the constants {description['constants']}, but no {key!r}")
        word = str(value).removeprefix("torch.")
        if not re.fullmatch(r"[\w.-]+", word):
            raise ValueError(f"{key} must be one word or a number, not {value!r}")
        words.append(f"{key.lower()}={word}")
    text = " ".join(words)
    with _lock:
        if given.lower().endswith(".json"):
            paths[name] = Path(given).resolve()
        if text not in _defined:
            _defined[text] = _define(text, description)
        return _defined[text]
