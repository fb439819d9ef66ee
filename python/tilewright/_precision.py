"""tilewright.choose_precision."""

import functools
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from tilewright import _native, _tuning
from tilewright._attention import attention
from tilewright._tuning import CLASSES

_ROUNDS = 7
_SAMPLE_SECONDS = 0.01
_MOST_SCORES = 1 << 26  # held at once by the reference
_NOISE = 1.01  # a less exact class must gain more than this


@dataclass(frozen=True)
class Trial:
    """One class on the caller's inputs."""

    precision: str
    served_by: str  # the class of the kernel that ran, which may be more exact
    time_ms: float
    error: float  # relative L1, against attention in fp32


@dataclass(frozen=True)
class Choice:
    """The class to pass as `precision`, and the evidence. It prints as a table."""

    precision: str
    is_within_bound: bool  # False if even `exact` is not
    trials: tuple[Trial, ...]

    def __str__(self) -> str:
        rows = [
            f"{'*' if each.precision == self.precision else ' '} {each.precision:<10}"
            f"{each.served_by:<10}{each.time_ms:>10.4f}{each.error:>10.4f}"
            for each in self.trials
        ]
        return "\n".join([f"  {'class':<10}{'served by':<10}{'ms':>10}{'error':>10}", *rows])


@dataclass(frozen=True)
class _Case:
    q: Tensor
    k: Tensor
    v: Tensor
    causal: bool
    scale: float | None
    top_left: bool
    key_mask: Tensor | None

    def attend(self, precision: str) -> Tensor:
        return attention(
            *(self.q, self.k, self.v),
            causal=self.causal,
            scale=self.scale,
            top_left=self.top_left,
            key_mask=self.key_mask,
            precision=precision,
        )

    def reference(self, batch: int, head: int, rows: slice) -> Tensor:
        queries = self.q[batch, rows, head].float()
        kv_head = head // (self.q.size(2) // self.k.size(2))
        keys, values = (each[batch, :, kv_head].float() for each in (self.k, self.v))
        scores = queries @ keys.T * (self.scale or queries.size(1) ** -0.5)
        if self.key_mask is not None:
            scores.masked_fill_(~self.key_mask[batch], -math.inf)
        if self.causal:
            first = rows.start + (0 if self.top_left else self.k.size(1) - self.q.size(1))
            scores.masked_fill_(
                torch.ones_like(scores, dtype=torch.bool).triu(first + 1), -math.inf
            )
        return scores.softmax(1).nan_to_num_(0) @ values  # a row that sees no key is 0

    def errors(self, outputs: list[Tensor]) -> list[float]:
        batches, seq_len, heads, _ = self.q.shape
        step = max(1, _MOST_SCORES // self.k.size(1))
        sums = self.q.new_zeros(len(outputs) + 1, dtype=torch.float64)
        for batch in range(batches):
            for head in range(heads):
                for start in range(0, seq_len, step):
                    rows = slice(start, start + step)
                    exact = self.reference(batch, head, rows)
                    parts = [*(out[batch, rows, head] - exact for out in outputs), exact]
                    sums += torch.stack([part.abs().sum() for part in parts])
        return [0.0 if missed == 0 else float(missed / sums[-1]) for missed in sums[:-1]]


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


def pick(trials: tuple[Trial, ...], max_error: float) -> Choice:
    """The trials run from the most exact class to the least."""
    within = [each for each in trials if each.error <= max_error]
    if not within:
        return Choice(trials[0].precision, False, trials)
    fastest = min(each.time_ms for each in within)
    best = next(each for each in within if each.time_ms <= fastest * _NOISE)
    return Choice(best.precision, True, trials)


def choose_precision(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    max_error: float,
    causal: bool = False,
    scale: float | None = None,
    top_left: bool = False,
    key_mask: Tensor | None = None,
    tune: bool = True,
) -> Choice:
    """Measures each precision class on these inputs, and picks the fastest within the bound.

    Args:
        q, k, v, causal, scale, top_left, key_mask: As for `attention`. Give a real model's
            tensors: the error depends on their values.
        max_error: The largest relative L1 error to accept, such as 0.02.
        tune: First tunes each class for this shape, unless that is done. A class that was never
            tuned is served by a more exact one.

    Raises:
        ValueError: An argument is wrong, or there is no query or no key.
    """
    if not max_error >= 0:
        raise ValueError(f"max_error must be 0 or more, not {max_error}")
    with torch.no_grad():
        case = _Case(q, k, v, causal, scale, top_left, key_mask)
        if case.attend("exact").numel() == 0 or k.numel() == 0:
            raise ValueError("q and k must hold a token each, or there is nothing to measure")
        calls: list[Callable[[], object]] = [
            functools.partial(case.attend, each) for each in CLASSES
        ]
        if tune:
            _tuning.tune(lambda: [call() for call in calls])
        outputs = [case.attend(each) for each in CLASSES]
        with torch.autocast(q.device.type, enabled=False):
            errors = case.errors(outputs)
        del outputs
        served = [_served_by(call, each) for call, each in zip(calls, CLASSES, strict=True)]
        times = _times_ms(calls, q.device)
    return pick(tuple(map(Trial, CLASSES, served, times, errors)), max_error)
