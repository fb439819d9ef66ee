"""The node, against a stand-in for ComfyUI that calls an override as ComfyUI does."""

import copy
import runpy
from pathlib import Path

import pytest
import torch
from torch.nn import functional

import tilewright
from reference import assert_attention_close
from tilewright import comfyui
from tilewright._integrations import policies

NODE = Path(__file__).parents[2] / "examples" / "comfyui" / "tilewright_node.py"
KEY = "optimized_attention_override"


class Model:
    def __init__(self, **options):
        self.model_options = {"transformer_options": options}

    def clone(self):
        return copy.deepcopy(self)


def plain(q, k, v, heads, mask=None, skip_reshape=False, skip_output_reshape=False, **_):
    if not skip_reshape:
        q, k, v = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (q, k, v))
    mask = mask if mask is None or mask.dim() != 3 else mask[:, None]
    out = functional.scaled_dot_product_attention(q.double(), k.double(), v.double(), mask).to(
        q.dtype
    )
    return out if skip_output_reshape else out.transpose(1, 2).flatten(2)


def attend(model, *args, **kwargs):
    node = runpy.run_path(str(NODE))["NODE_CLASS_MAPPINGS"]["TilewrightAttention"]
    precision = node.INPUT_TYPES()["required"]["precision"][0][0]
    (patched,) = getattr(node(), node.FUNCTION)(model=model, precision=precision)
    options = patched.model_options["transformer_options"]
    return options[KEY](
        plain, *args, transformer_options=options, _inside_attn_wrapper=True, **kwargs
    )


@pytest.mark.parametrize("skip_reshape", [False, True])
@pytest.mark.parametrize("skip_output_reshape", [False, True])
@pytest.mark.parametrize("mask_shape", [None, (40, 40), (2, 40, 40)])
def test_serves_both_layouts(machine, skip_reshape, skip_output_reshape, mask_shape):
    q, k, v = machine.randn(3, *((2, 2, 40, 64) if skip_reshape else (2, 40, 128)))
    options = {
        "mask": mask_shape and machine.randn(*mask_shape) > -1,
        "skip_reshape": skip_reshape,
        "skip_output_reshape": skip_output_reshape,
    }
    model = Model()
    assert_attention_close(attend(model, q, k, v, 2, **options), plain(q, k, v, 2, **options))
    assert machine.launches() == 1
    assert KEY not in model.model_options["transformer_options"]


def test_an_earlier_override_still_has_its_effect(machine):
    def earlier(function, q, k, v, *args, **kwargs):
        return function(q, k, -v, *args, **kwargs)

    q, k, v = machine.randn(3, 2, 40, 128)
    assert_attention_close(attend(Model(**{KEY: earlier}), q, k, v, heads=2), plain(q, k, -v, 2))
    assert machine.launches() == 1


def test_an_unknown_keyword_goes_to_the_original(machine):
    q, k, v = machine.randn(3, 2, 40, 128)
    assert torch.equal(attend(Model(), q, k, v, 2, novelty=1), plain(q, k, v, 2))
    assert tilewright.counts().fallbacks == {"the keyword novelty": 1}


def test_a_density_applies_unless_the_model_forbids_low_precision(machine, monkeypatch):
    monkeypatch.setattr(policies, "LEAST_SPARSE_TOKENS", 1024)
    q, k, v = machine.randn(3, 1, 1024, 64)
    (patched,) = comfyui.TilewrightAttention().patch(Model(), "exact", density=0.2)
    override = patched.model_options["transformer_options"][KEY]
    sparse = tilewright.attention(*(x[:, :, None] for x in (q, k, v)), density=0.2)
    assert torch.equal(override(plain, q, k, v, 1), sparse[:, :, 0])
    exact = override(plain, q, k, v, 1, low_precision_attention=False)
    assert_attention_close(exact, plain(q, k, v, 1))
