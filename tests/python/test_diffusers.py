"""Small diffusion transformers with random weights, patched, against themselves in fp32."""

import copy

import pytest
import torch

import tilewright
from reference import relative_error

diffusers = pytest.importorskip("diffusers")

HEADS = {"num_attention_heads": 2, "attention_head_dim": 64}


def flux(m):
    model = diffusers.FluxTransformer2DModel(
        **HEADS,
        in_channels=8,
        num_layers=1,
        num_single_layers=1,
        joint_attention_dim=32,
        pooled_projection_dim=16,
        axes_dims_rope=(16, 24, 24),
    )
    return model, {
        "hidden_states": m.randn(2, 100, 8),
        "encoder_hidden_states": m.randn(2, 20, 32),
        "pooled_projections": m.randn(2, 16),
        "timestep": m.randn(2).fill_(0.5),
        "img_ids": torch.randint(10, (100, 3), device=m.device),
        "txt_ids": torch.zeros(20, 3, dtype=torch.int64, device=m.device),
    }


def wan(m):
    model = diffusers.WanTransformer3DModel(
        **HEADS, in_channels=4, out_channels=4, text_dim=32, ffn_dim=64, num_layers=2
    )
    return model, {
        "hidden_states": m.randn(2, 4, 3, 12, 12),
        "encoder_hidden_states": m.randn(2, 20, 32),
        "timestep": m.ints([500, 20]),
    }


def hunyuan_video(m):
    model = diffusers.HunyuanVideoTransformer3DModel(
        **HEADS,
        in_channels=4,
        out_channels=4,
        num_layers=1,
        num_single_layers=1,
        num_refiner_layers=1,
        guidance_embeds=False,
        text_embed_dim=32,
        pooled_projection_dim=16,
        rope_axes_dim=(16, 24, 24),
    )
    return model, {
        "hidden_states": m.randn(2, 4, 2, 8, 8),
        "encoder_hidden_states": m.randn(2, 40, 32),
        "encoder_attention_mask": m.ints([[1] * 40, [1] * 5 + [0] * 35]),
        "pooled_projections": m.randn(2, 16),
        "timestep": m.ints([500, 20]),
    }


def widened(tensor):
    return tensor.float() if tensor.is_floating_point() else tensor


@pytest.mark.parametrize(
    ("make", "is_compiled", "attention", "rotary", "fallbacks"),
    [
        (flux, False, 2, 4, {}),
        (flux, True, 2, 4, {}),
        (wan, False, 4, 0, {}),
        (hunyuan_video, False, 3, 0, {}),
    ],
)
@torch.no_grad()
def test_a_patched_model_is_as_exact(machine, make, is_compiled, attention, rotary, fallbacks):
    model, inputs = make(machine)
    model = torch.nn.Module.to(model, machine.device, torch.bfloat16).eval()
    exact = copy.deepcopy(model).float()(**{name: widened(x) for name, x in inputs.items()}).sample
    unpatched_error = relative_error(model(**inputs).sample, exact)
    if is_compiled:
        model = torch.compile(model, fullgraph=True, backend=machine.backend)
    with tilewright.patch():
        assert relative_error(model(**inputs).sample, exact) < 1.5 * unpatched_error < 0.1
    assert (machine.launches(), machine.launches("rotary")) == (attention, rotary)
    assert tilewright.counts().fallbacks == fallbacks


def test_fluxs_rotary_keeps_its_bits(machine):
    from diffusers.models.transformers import transformer_flux

    positions = torch.randint(64, (300, 3), device=machine.device)
    tables = transformer_flux.FluxPosEmbed(10000, [16, 56, 56])(positions)
    x = machine.randn(2, 300, 3, 128)
    with tilewright.patch():
        out = transformer_flux.apply_rotary_emb(x, tables, sequence_dim=1)
    assert torch.equal(out, transformer_flux.apply_rotary_emb(x, tables, sequence_dim=1))
    assert machine.launches("rotary") == 1


def test_a_pair_of_channels_may_have_two_angles(machine):
    from diffusers.models.transformers import transformer_flux

    tables = machine.randn(2, 30, 64, dtype=torch.float32).unbind()
    x = machine.randn(2, 3, 30, 64).transpose(1, 2)
    with tilewright.patch():
        out = transformer_flux.apply_rotary_emb(x, tables, sequence_dim=1)
    assert torch.equal(out, transformer_flux.apply_rotary_emb(x, tables, sequence_dim=1))
    assert machine.launches("rotary") == 1
