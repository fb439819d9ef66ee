"""Each model type of transformers under attn_implementation="tilewright", against eager attention.

The models run in fp32, on references in the kernels' place, so that a small error shows.
"""

import contextlib
import dataclasses

import pytest
import torch

import tilewright
from reference import relative_error

pytest.importorskip("transformers")
import small_transformers

pytestmark = pytest.mark.filterwarnings("ignore")

TYPES = small_transformers.model_types()
TOLERANCE = 1e-4
# These are held to transformers' SDPA instead.
EAGER_IS_WRONG = {
    "moshi": "given no mask, it is not causal, though its layers say that they are",
    "seamless_m4t_v2": "it adds a boolean mask to its scores",
}


@dataclasses.dataclass
class Outcome:
    why_not_made: str = ""
    errors: dict = dataclasses.field(default_factory=dict)
    launches: int = 0
    counts: tilewright.Counts | None = None


@torch.no_grad()
def compare(name, machine):
    try:
        config = small_transformers.small_config(name)
        eager = small_transformers.make_if_small(TYPES[name], config)
        expected = {"plain": small_transformers.RUNS["plain"](eager)}
        assert expected["plain"].isfinite().all(), "its output is not finite"
    except Exception as error:
        return Outcome(why_not_made=repr(error)[:150])
    for way in ("padded", "chunked", "static"):
        with contextlib.suppress(Exception):  # not every model can be run in every way
            expected[way] = small_transformers.RUNS[way](eager)

    if name in EAGER_IS_WRONG:
        sdpa = small_transformers.make(TYPES[name], config, "sdpa")
        expected = {way: small_transformers.RUNS[way](sdpa) for way in expected}

    tilewright.reset_counts()
    before = machine.launches()
    ours = small_transformers.make(TYPES[name], config, "tilewright")
    errors = {
        way: relative_error(small_transformers.RUNS[way](ours), output)
        for way, output in expected.items()
        if output.isfinite().all()
    }
    launches = machine.launches() - before
    with tilewright.patch():
        for way in {"plain", "chunked"} & set(errors):
            output = small_transformers.RUNS[way](ours)
            errors[f"{way}, patched"] = relative_error(output, expected[way])
    return Outcome("", errors, launches, tilewright.counts())


@pytest.fixture(scope="module")
def outcomes():
    return {}


@pytest.mark.parametrize("name", TYPES)
def test_it_gives_eagers_output(name, cpu_with_fp32_references, outcomes):
    outcome = outcomes[name] = compare(name, cpu_with_fp32_references)
    if outcome.why_not_made:
        pytest.skip("it cannot be made small, or run, by the general rules")
    assert all(error < TOLERANCE for error in outcome.errors.values()), outcome


def test_most_types_are_tried_and_take_the_kernels_path(cpu_with_fp32_references, outcomes):
    every = [outcomes.get(name) or compare(name, cpu_with_fp32_references) for name in TYPES]
    counts = {
        "made": sum(not each.why_not_made for each in every),
        "on the kernels": sum(each.launches > 0 for each in every),
        "with a static cache": sum("static" in each.errors for each in every),
        "fused": sum(bool(each.counts and each.counts.replaced) for each in every),
    }
    print(counts)
    assert counts["made"] > 200, counts
    assert counts["on the kernels"] >= 150, counts
    assert counts["with a static cache"] >= 100, counts
