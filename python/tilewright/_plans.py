"""tilewright.Trial, Choice and Plan: what choose_precision finds."""

import dataclasses
import functools
import json
import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tilewright import _density
from tilewright._integrations import limits, policies

_FORMAT = 1
_MOST_BYTES = 16 << 20
_HEADING = f"{'class':<10}{'served by':<10}{'ms':>10}{'error':>10}{'density':>10}"


@dataclass(frozen=True)
class Trial:
    """One setting on the caller's inputs."""

    precision: str
    served_by: str  # the class of the kernel that ran, which may be more exact
    time_ms: float
    error: float  # relative L1
    density: float | None = None

    def __str__(self) -> str:
        row = f"{self.precision:<10}{self.served_by:<10}{self.time_ms:>10.4f}{self.error:>10.4f}"
        return row if self.density is None else f"{row}{self.density:>10.2f}"


@dataclass(frozen=True)
class Choice:
    """A setting, which `patch` takes, and the evidence for it. It prints as a table."""

    precision: str
    is_within_bound: bool  # False if even `exact` is not
    trials: tuple[Trial, ...]  # each class, with every block
    density: float | None = None
    sparse_trials: tuple[Trial, ...] = ()
    dense_tokens: int = 0

    def __str__(self) -> str:
        chosen = (self.precision, self.density)
        rows = [
            f"{'*' if (each.precision, each.density) == chosen else ' '} {each}"
            for each in (*self.trials, *self.sparse_trials)
        ]
        return "\n".join([f"  {_HEADING}", *rows])


@dataclass(frozen=True)
class Plan:
    """A setting for each layer of a model, which `patch` takes. It prints as a table.

    A layer's time is that of all its calls, and its error that of the worst.
    """

    layers: Mapping[str, Trial]
    dense_tokens: int = 0

    def __post_init__(self) -> None:
        _density.check(None, self.dense_tokens)
        for name, each in self.layers.items():
            try:
                limits.check_precision(each.precision)
                limits.check_precision(each.served_by)
                _density.check(each.density, 0)
            except ValueError as error:
                raise ValueError(f"in the layer {name!a}, {error}") from None

    def __str__(self) -> str:
        rows = [f"{each!s:<{len(_HEADING)}}  {name!a}" for name, each in self.layers.items()]
        return "\n".join([f"{_HEADING}  layer", *rows])

    def save(self, path: str | PathLike[str]) -> None:
        """As JSON."""
        layers = {name: dataclasses.asdict(each) for name, each in self.layers.items()}
        saved = {"format": _FORMAT, "dense_tokens": self.dense_tokens, "layers": layers}
        Path(path).write_text(json.dumps(saved, indent=2) + "\n")

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Plan":
        """Raises ValueError for a file that is no plan."""
        with Path(path).open("rb") as file:
            text = file.read(_MOST_BYTES + 1)
        try:
            if len(text) > _MOST_BYTES:
                raise ValueError(f"it is over {_MOST_BYTES >> 20} MB")
            return _plan_of(json.loads(text, object_pairs_hook=_without_repeats))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path} is not a plan: {error}") from None

    def attend(self, call: policies.Call) -> Tensor:
        """The policy of `patch`. A layer that it cannot name runs exactly."""
        if torch.compiler.is_dynamo_compiling():
            _note_compiled()
            return call.run("exact")
        name = policies.layer_name()
        if name not in self.layers:
            _warn(f"the plan has no layer {name!a}, so it runs exactly")
            return call.run("exact")
        return call.run(self.layers[name].precision, self.layers[name].density, self.dense_tokens)


@functools.lru_cache(maxsize=4096)
def _warn(message: str) -> None:
    logging.getLogger("tilewright").warning(message)


@torch.compiler.assume_constant_result  # type: ignore[misc]
def _note_compiled() -> None:
    _warn("compiled code is shared among layers, so it runs exactly under a plan")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"it repeats the key {key!a}")
    return dict(pairs)


def _refuse_other_keys(saved: dict[str, Any], known: Iterable[str]) -> None:
    if unknown := saved.keys() - known:
        raise ValueError(f"the key {min(unknown)!a} is unknown")


def _trial_of(name: str, saved: Any) -> Trial:
    if not isinstance(saved, dict):
        raise ValueError(f"the layer {name!a} is not an object")
    try:
        _refuse_other_keys(saved, (field.name for field in dataclasses.fields(Trial)))
        precision, served_by = (str(saved[key]).lower() for key in ("precision", "served_by"))
        figures = float(saved["time_ms"]), float(saved["error"])
        return Trial(precision, served_by, *figures, saved["density"])
    except KeyError as error:
        raise ValueError(f"the layer {name!a} lacks {error}") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"in the layer {name!a}, {error}") from None


def _plan_of(saved: Any) -> Plan:
    if not isinstance(saved, dict) or not isinstance(saved.get("layers"), dict):
        raise ValueError('it has no object "layers"')
    if saved.get("format") != _FORMAT:
        raise ValueError(f"its format is {saved.get('format')!a}; this version reads {_FORMAT}")
    _refuse_other_keys(saved, ("format", "dense_tokens", "layers"))
    layers = {name: _trial_of(name, each) for name, each in saved["layers"].items()}
    tokens = saved.get("dense_tokens", 0)
    is_whole = isinstance(tokens, float) and tokens.is_integer()  # as pandas writes 512
    return Plan(layers, int(tokens) if is_whole else tokens)
