"""patch() runs a model's norms and rotary on the kernels, and steps aside where it is unsure."""

import importlib
import sys
import textwrap

import pytest
import torch

import tilewright
from reference import relative_error
from tilewright._integrations.prologue import probing

transformers = pytest.importorskip("transformers")

SMALL = {
    **{"vocab_size": 99, "hidden_size": 128, "intermediate_size": 64, "num_hidden_layers": 1},
    **{"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64, "pad_token_id": 0},
}

LAYER = """
import torch
from torch import nn


class OddRMSNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.randn(64)), 1e-6

    def forward(self, x):
        y = x.float()
        y = (y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True) + self.eps)).to(x.dtype) * self.weight
        return {norm}


def apply_rotary_emb(x, cos, sin):
    a, b = x.chunk(2, -1)
    return {rotary}


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.q_norm = OddRMSNorm()

    def forward(self, x, cos, sin):
        q = self.q_norm(x)
        {between}
        q = apply_rotary_emb(q, cos, sin)
        return q
"""
USUAL = {
    "norm": "y",
    "between": "pass",
    "rotary": "torch.cat([a * cos - b * sin, a * sin + b * cos], -1)",
}


@pytest.fixture
def release(machine, tmp_path, monkeypatch, request):
    """Runs a made-up model of a later transformers, and compares it with itself unpatched."""
    monkeypatch.setattr(
        transformers.models, "__path__", [*transformers.models.__path__, str(tmp_path)]
    )
    name = f"transformers.models.{tmp_path.name}"
    request.addfinalizer(lambda: sys.modules.pop(name, None))

    @torch.no_grad()
    def run(edited=None, columns=32, **changes):
        file = tmp_path / f"{tmp_path.name}.py"
        file.write_text(textwrap.dedent(LAYER).format(**USUAL | changes))
        layer = importlib.import_module(name).Layer().to(machine.device, torch.bfloat16)
        if edited:
            file.write_text(LAYER.format(**USUAL | edited))
        x, tables = machine.randn(2, 100, 3, 64), machine.randn(2, 100, 1, columns)
        expected = layer(x.clone(), *tables)
        with tilewright.patch():
            for _ in range(2):
                out = layer(x.clone(), *tables)
                assert relative_error(out, expected) < 1e-3
                assert out.stride() == expected.stride()
        return tilewright.counts()

    return run


def test_a_new_model_of_a_known_form_gets_one_launch_a_call(machine, release):
    counts = release()
    assert (len(counts.replaced), counts.kept, machine.launches("rotary")) == (2, {}, 2)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"norm": "y * 1.05"}, "arithmetic"),
        ({"norm": "y.float()"}, "arithmetic"),
        ({"rotary": "torch.cat([a * cos + b * sin, b * cos - a * sin], -1)"}, "arithmetic"),
        ({"rotary": USUAL["rotary"] + ".clamp(-5, 5)"}, "arithmetic"),
        ({"norm": "y * 2 if x.size(1) > 50 else y"}, "differed"),
        ({"columns": 1}, "arithmetic"),
        ({"edited": {"between": "q = -q"}}, "source"),
    ],
)
def test_other_arithmetic_is_left_as_it_is(release, changes, cause):
    assert any(cause in each for each in release(**changes).kept.values())


@pytest.mark.parametrize(
    "between",
    [
        "x.zero_()",
        "q[:, 0] = 1",
        "q *= 2",
        "other = q; torch.nn.init.ones_(other[:, :9])",
        "q = q if isinstance(q, torch.Tensor) else None",
        "q = q[..., :64].transpose(0, 1).transpose(0, 1)",
        "q = torch.cat([q[:, 40:], x[:, :40]], dim=1)",
        "q = torch.cat((q[:, :, 1:], q[:, :, :1]), 2)",
        "q = (lambda: q)()",
    ],
)
def test_code_between_the_steps_keeps_its_meaning(release, between):
    assert "OddRMSNorm" in release(between=between).replaced


@pytest.mark.parametrize(
    ("family", "launches"),
    [("llama", 4), ("mistral", 4), ("qwen2", 4), ("qwen3", 4), ("gemma2", 6), ("gemma3_text", 6)],
)
@torch.no_grad()
def test_a_language_model_has_every_norm_and_rotation_replaced(machine, family, launches):
    config = transformers.AutoConfig.for_model(family, **SMALL)
    model = transformers.AutoModel.from_config(config, dtype=torch.bfloat16).to(machine.device)
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.add_(0.2 * torch.randn_like(weight))
    tokens = torch.randint(99, (2, 30), device=machine.device)
    expected = model(tokens).last_hidden_state
    generator = torch.get_rng_state()
    with tilewright.patch():
        assert relative_error(model(tokens).last_hidden_state, expected) < 0.01
    assert (machine.launches("rotary"), tilewright.counts().kept) == (launches, {})
    assert torch.equal(torch.get_rng_state(), generator)
    assert probing.is_of_a_library(type(model.norm).forward), "the patch has ended"

    compiled = torch.compile(model, fullgraph=True, backend=machine.backend)
    if family == "qwen3":
        with tilewright.patch():
            assert relative_error(compiled(tokens).last_hidden_state, expected) < 0.02
        assert machine.launches("rotary") == launches
