import math

import pytest
import torch

import reference
import tilewright
from tilewright import Trial, _precision


def trials(*times_and_errors):
    return tuple(
        Trial(name, name, *each)
        for name, each in zip(_precision.CLASSES, times_and_errors, strict=True)
    )


@pytest.mark.parametrize(
    ("bound", "picked"), [(0.002, "exact"), (0.01, "relaxed"), (0.02, "int8"), (1, "int8_fp8")]
)
def test_the_fastest_class_within_the_bound_is_picked(bound, picked):
    evidence = trials((1.0, 0.002), (0.9, 0.003), (0.8, 0.011), (0.7, 0.039))
    assert _precision.pick(evidence, bound).precision == picked


def test_accuracy_is_not_given_up_for_noise_or_for_nan():
    evidence = trials((1.0, 0.002), (0.995, 0.003), (1.3, 0.011), (0.5, math.nan))
    assert _precision.pick(evidence, 1).precision == "exact"


def test_a_bound_that_nothing_meets_is_said(machine):
    choice = tilewright.choose_precision(*machine.randn(3, 1, 40, 2, 64), max_error=0, tune=False)
    assert (choice.precision, choice.is_within_bound) == ("exact", False)
    assert str(choice).splitlines()[1].split()[:3] == ["*", "exact", "exact"]


@pytest.mark.parametrize(
    "options", [{}, {"causal": True, "scale": 0.3}, {"causal": True, "top_left": True}]
)
def test_errors_are_those_against_the_whole_reference(machine, monkeypatch, options):
    monkeypatch.setattr(_precision, "_MOST_SCORES", 16 * 30)
    q, (k, v) = machine.randn(2, 41, 4, 64), machine.randn(2, 2, 30, 2, 64)
    options = {**options, "key_mask": machine.randn(2, 30) > -1}
    choice = tilewright.choose_precision(q, k, v, max_error=0.01, tune=False, **options)
    (exact,) = reference.attention(q.float(), k.float(), v.float(), **options)
    error = (tilewright.attention(q, k, v, **options) - exact).abs().sum() / exact.abs().sum()
    assert [each.precision for each in choice.trials] == list(_precision.CLASSES)
    assert choice.trials[0].error == pytest.approx(float(error), rel=1e-3)
    assert choice.is_within_bound
    assert all(each.time_ms > 0 for each in choice.trials)


def test_bad_arguments_are_refused(machine):
    q = machine.randn(1, 8, 1, 64)
    for bound in (-1, math.nan):
        with pytest.raises(ValueError, match="max_error"):
            tilewright.choose_precision(q, q, q, max_error=bound)
    with pytest.raises(ValueError, match="nothing to measure"):
        tilewright.choose_precision(q[:, :0], q, q, max_error=1)


@pytest.mark.parametrize("precision", _precision.CLASSES)
def test_an_untuned_class_is_served_exactly_and_says_so(precision):
    keys = {"batch": 1, "seq_len": 999, "heads": 5, "head_dim": 128, "dtype": torch.float16}
    answer = tilewright.query("attention", **keys, precision=precision, gpu="sm_80")
    assert answer["precision"] == "exact"


def test_each_class_is_tuned_and_keeps_its_bound(gpu):
    q, k, v = gpu.randn(3, 1, 8192, 16, 128)
    choice = tilewright.choose_precision(q, k, v, max_error=0.015)
    bounds = {"exact": 0.004, "relaxed": 0.004, "int8": 0.015, "int8_fp8": 0.04}
    for rank, each in enumerate(choice.trials):
        assert each.served_by in _precision.CLASSES[: rank + 1]
        assert each.error <= bounds[each.served_by]
    assert choice.is_within_bound
