"""Each transformer model of diffusers under patch(), against itself without.

The models run in fp32, on references in the kernels' place, so that a small error shows.
"""

import pytest
import torch

import tilewright
from reference import relative_error

pytest.importorskip("diffusers")
import small_diffusers

pytestmark = pytest.mark.filterwarnings("ignore")

CLASSES = small_diffusers.model_classes()
FUSED = {
    *(f"{name}Transformer2D" for name in ("Flux", "Flux2", "QwenImage")),
    *(f"{name}Transformer3D" for name in ("Wan", "HunyuanVideo", "LTXVideo", "MiniMaxH3")),
}


@torch.no_grad()
def compare(name, machine):
    """The error and the launches, or else why the model could not be tried."""
    try:
        model = small_diffusers.make(CLASSES[name])
        inputs = small_diffusers.inputs_for(model)
    except Exception as error:
        return repr(error)
    expected = small_diffusers.first_tensor(model(**inputs))
    before = machine.launches()
    tilewright.reset_counts()
    with tilewright.patch():
        out = small_diffusers.first_tensor(model(**inputs))
    counts = tilewright.counts()
    return {
        "error": relative_error(out, expected),
        "launches": machine.launches() - before,
        "replaced": counts.replaced,
        "kept": counts.kept,
    }


@pytest.fixture(scope="module")
def outcomes():
    return {}


@pytest.mark.parametrize("name", CLASSES)
def test_a_patch_changes_nothing(name, cpu_with_fp32_references, outcomes):
    outcome = outcomes[name] = compare(name, cpu_with_fp32_references)
    if isinstance(outcome, str):
        pytest.skip("it cannot be made small, or run, by the general rules")
    assert outcome["error"] < 1e-4
    if name.removesuffix("Model") in FUSED:
        assert outcome["replaced"]
        assert outcome["kept"] == {}


def test_most_classes_are_tried_and_take_the_kernels_path(cpu_with_fp32_references, outcomes):
    every = [outcomes.get(name) or compare(name, cpu_with_fp32_references) for name in CLASSES]
    launches = [each["launches"] for each in every if not isinstance(each, str)]
    counts = {"made": len(launches), "on the kernels": sum(map(bool, launches))}
    counts["fused"] = sum(bool(each["replaced"]) for each in every if not isinstance(each, str))
    print(counts)
    assert counts["made"] >= 40, counts
    assert counts["on the kernels"] >= 30, counts
