"""tilewright.choose_precision."""

import dataclasses
import functools
import itertools
import math
import statistics
import time
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple, overload

import torch
from torch import Tensor

from tilewright import _density, _native, _tuning
from tilewright._attention import attention
from tilewright._integrations import policies
from tilewright._integrations.patch import Patch
from tilewright._integrations.policies import Call
from tilewright._plans import Choice, Plan, Trial
from tilewright._tuning import CLASSES

DENSITIES = (0.75, 0.6, 0.5, 0.4, 0.3, 0.25, 0.2, 0.15, 0.1)

_ROUNDS = 7
_SAMPLE_SECONDS = 0.01
_MOST_SCORES = 1 << 26  # held at once by the reference
_NOISE = 1.01  # a less exact setting must gain more than this


class _Setting(NamedTuple):
    precision: str
    density: float | None = None


# The more exact come first.
_SETTINGS = [
    _Setting(name, density) for density, name in itertools.product((None, *DENSITIES), CLASSES)
]


def _reference(call: Call, causal: bool, top_left: bool) -> Tensor:
    """Attention in fp32, some rows of one head at a time."""
    q, k, v = call.q, call.k, call.v
    out = q.new_empty((*q.shape[:3], v.size(3)), dtype=torch.float32)
    step = max(1, _MOST_SCORES // k.size(1))
    for batch, head in itertools.product(range(q.size(0)), range(q.size(2))):
        keys, values = (x[batch, :, head // (q.size(2) // k.size(2))].float() for x in (k, v))
        for start in range(0, q.size(1), step):
            queries = q[batch, start : start + step, head].float()
            scores = queries @ keys.T * (call.scale or q.size(3) ** -0.5)
            if call.key_mask is not None:
                scores.masked_fill_(~call.key_mask[batch], -math.inf)
            if causal:
                first = start + (0 if top_left else k.size(1) - q.size(1))
                is_later = torch.ones_like(scores, dtype=torch.bool).triu(first + 1)
                scores.masked_fill_(is_later, -math.inf)
            weights = scores.softmax(1).nan_to_num_(0)  # a row that sees no key is 0
            out[batch, start : start + step, head] = weights @ values
    return out


def _error(out: Tensor, exact: Tensor) -> float:
    missed, whole = (
        torch.linalg.vector_norm(x, 1, dtype=torch.float32) for x in (out - exact, exact)
    )
    return 0.0 if missed == 0 else float(missed / whole)


def _seconds_a_call(call: Callable[[], object], calls: int, device: torch.device) -> float:
    synchronize = torch.get_device_module(device).synchronize
    synchronize(device)
    start = time.perf_counter()
    for _ in range(calls):
        call()
    synchronize(device)
    return (time.perf_counter() - start) / calls


def _times_ms(calls: list[Callable[[], object]], device: torch.device) -> list[float]:
    """Interleaved, and each round from another start, so that the card's clock favours none."""
    repeats = math.ceil(_SAMPLE_SECONDS / _seconds_a_call(calls[0], 1, device))
    samples: list[list[float]] = [[] for _ in calls]
    for first in range(_ROUNDS):
        for turn in range(first, first + len(calls)):
            index = turn % len(calls)
            samples[index].append(_seconds_a_call(calls[index], repeats, device))
    return [1000 * statistics.median(each) for each in samples]


def _served_by(call: Callable[[], object], precision: str) -> str:
    with _native.recording() as problems:
        call()
    answers = (_native.query(problem, device) for device, problem in problems)
    return next((answer.precision.decode() for answer in answers), precision)


def pick(trials: Iterable[Trial], max_error: float) -> Trial | None:
    """The trials run from the most exact setting to the least.

    A class whose own kernel never ran is unmeasured, and another size or tuning could serve it.
    """
    within = [x for x in trials if x.error <= max_error and x.served_by == x.precision]
    fastest = min((each.time_ms for each in within), default=0)
    return next((each for each in within if each.time_ms <= fastest * _NOISE), None)


@dataclasses.dataclass
class _Search:
    max_error: float
    dense_tokens: int
    tunes: bool

    def run(self, call: Call, setting: _Setting) -> Tensor:
        return call.run(setting.precision, setting.density, self.dense_tokens)

    def tune(self, call: Call) -> None:
        """Every density has the same winner."""
        some = [each for each in _SETTINGS if each.density in (None, 0.25)]

        def run_each() -> None:
            for setting in some:
                self.run(call, setting)

        if self.tunes:
            _tuning.tune(run_each)

    def errors(self, call: Call, exact: Tensor, among: Iterable[_Setting]) -> dict[_Setting, float]:
        """A class tries no lower density once it has missed the bound."""
        found: dict[_Setting, float] = {}
        missed: set[str] = set()
        for setting in among:
            if setting.precision in missed or (setting.density and not call.takes_density()):
                continue
            found[setting] = _error(self.run(call, setting), exact)
            if not found[setting] <= self.max_error:
                missed.add(setting.precision)
        return found

    def trials(self, call: Call, errors: dict[_Setting, float]) -> list[Trial]:
        calls: list[Callable[[], object]] = [
            functools.partial(self.run, call, each) for each in errors
        ]
        served = [_served_by(run, each.precision) for run, each in zip(calls, errors, strict=True)]
        times = _times_ms(calls, call.q.device)
        return [
            Trial(each.precision, by, ms, errors[each], each.density)
            for each, by, ms in zip(errors, served, times, strict=True)
        ]


class _Survey:
    """A policy that tries the settings on each call. The model goes on with exact's output."""

    def __init__(self, search: _Search) -> None:
        self.search = search
        # Of each kind of call: its trials' times, and which kernels ran.
        self.timed: dict[Hashable, dict[_Setting, Trial]] = {}
        # Of each layer: the settings that have kept the bound in all of its calls.
        self.layers: dict[str, dict[_Setting, Trial]] = {}
        self.sparse_layers: set[str] = set()
        self.failure: Exception | None = None

    def attend(self, call: Call) -> Tensor:
        """A patch answers an error with PyTorch's kernel, which would leave the call unmeasured."""
        if self.failure is not None:
            return call.run("exact")
        try:
            return self.measure(call)
        except Exception as error:
            self.failure = error
            raise

    def measure(self, call: Call) -> Tensor:
        name = policies.layer_name()
        tensors = (call.q.shape, call.k.shape, call.v.shape, call.q.dtype, call.q.device)
        kind = (tensors, call.is_plain, call.key_mask is None)
        if kind not in self.timed:
            self.search.tune(call)
        timed = self.timed.setdefault(kind, {})
        if call.takes_density():
            self.sparse_layers.add(name)

        exact = call.run("exact")
        left = self.layers.get(name) or dict.fromkeys(_SETTINGS, Trial("", "exact", 0, 0))
        errors = self.search.errors(call, exact, left) | {_Setting("exact"): 0.0}
        errors = {each: error for each, error in errors.items() if error <= self.search.max_error}
        if untimed := {each: 0.0 for each in errors if each not in timed}:
            timed.update(zip(untimed, self.search.trials(call, untimed), strict=True))
        self.layers[name] = {}
        for setting, before in left.items():
            ran = setting if call.takes_density() else _Setting(setting.precision)
            if ran in errors:
                served_by = max(before.served_by, timed[ran].served_by, key=CLASSES.index)
                figures = before.time_ms + timed[ran].time_ms, max(before.error, errors[ran])
                trial = Trial(setting.precision, served_by, *figures, setting.density)
                self.layers[name][setting] = trial
        return exact

    def plan(self) -> Plan:
        layers = {}
        for name, trials in self.layers.items():
            # A density that no call has tried must not apply to a longer one.
            tried = (x for x in trials.values() if x.density is None or name in self.sparse_layers)
            layers[name] = pick(tried, self.search.max_error) or trials[_Setting("exact")]
        return Plan(layers, self.search.dense_tokens)


def _plan_for(function: Callable[[], object], search: _Search) -> Plan:
    survey = _Survey(search)
    with torch.no_grad(), torch.compiler.set_stance("force_eager"), Patch("exact", survey.attend):
        function()
    if survey.failure is not None:
        raise survey.failure
    if not survey.layers:
        raise RuntimeError(
            "the callable ran no attention that a plan applies to; a patch of its own hides its "
            "calls, and tilewright.counts().fallbacks has other reasons"
        )
    return survey.plan()


def _choice_for(call: Call, causal: bool, top_left: bool, search: _Search) -> Choice:
    if call.run("exact").numel() == 0 or call.k.numel() == 0:
        raise ValueError("q and k must hold a token each, or there is nothing to measure")
    search.tune(call)
    with torch.autocast(call.q.device.type, enabled=False):
        exact = _reference(call, causal, top_left)
    trials = search.trials(call, search.errors(call, exact, _SETTINGS))
    best = pick(trials, search.max_error)
    dense, sparse = tuple(trials[: len(CLASSES)]), tuple(trials[len(CLASSES) :])
    if best is None:
        return Choice("exact", False, dense)
    return Choice(best.precision, True, dense, best.density, sparse, search.dense_tokens)


@overload
def choose_precision(
    q: Callable[[], object], /, *, max_error: float, dense_tokens: int = ..., tune: bool = ...
) -> Plan: ...


@overload
def choose_precision(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    max_error: float,
    causal: bool = ...,
    scale: float | None = ...,
    top_left: bool = ...,
    key_mask: Tensor | None = ...,
    dense_tokens: int = ...,
    tune: bool = ...,
) -> Choice: ...


def choose_precision(
    q: Tensor | Callable[[], object],
    k: Tensor | None = None,
    v: Tensor | None = None,
    *,
    max_error: float,
    causal: bool = False,
    scale: float | None = None,
    top_left: bool = False,
    key_mask: Tensor | None = None,
    dense_tokens: int = 0,
    tune: bool = True,
) -> Choice | Plan:
    """Measures each precision class and density, and picks the fastest within the bound.

    Args:
        q, k, v, causal, scale, top_left, key_mask, dense_tokens: As for `attention`. Give a real
            model's tensors: the error depends on their values. In the place of q, k and v, give a
            callable that runs a model, to get a Plan with a setting for each of its layers.
        max_error: The largest relative L1 error of one call's output to accept, such as 0.02.
        tune: First tunes each class for each shape, unless that is done.

    Raises:
        ValueError: An argument is wrong, or there is no query or no key.
        RuntimeError: The callable ran no attention, or a call could not be measured.
    """
    if not max_error >= 0:
        raise ValueError(f"max_error must be 0 or more, not {max_error}")
    _density.check(None, dense_tokens)
    search = _Search(max_error, dense_tokens, tune)
    if callable(q):
        if causal or top_left or any(x is not None for x in (k, v, scale, key_mask)):
            raise TypeError("a callable is measured as it runs, so it takes no tensors or masks")
        return _plan_for(q, search)
    if k is None or v is None:
        raise TypeError("give q, k and v, or a callable")
    attend = functools.partial(
        attention, q, k, v, causal=causal, scale=scale, top_left=top_left, key_mask=key_mask
    )
    call = Call(q, k, v, scale, key_mask, not causal, lambda name: attend(precision=name))
    with torch.no_grad():
        return _choice_for(call, causal, top_left, search)
