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


def sd3(m):
    model = diffusers.SD3Transformer2DModel(
        **HEADS,
        in_channels=4,
        out_channels=4,
        num_layers=1,
        joint_attention_dim=32,
        caption_projection_dim=128,
        pooled_projection_dim=16,
        qk_norm="rms_norm",
    )
    return model, {
        "hidden_states": m.randn(2, 4, 16, 16),
        "encoder_hidden_states": m.randn(2, 20, 32),
        "pooled_projections": m.randn(2, 16),
        "timestep": m.ints([500, 20]),
    }


def widened(tensor):
    return tensor.float() if tensor.is_floating_point() else tensor


@pytest.mark.parametrize(
    ("make", "is_compiled", "attention", "rotary", "fallbacks"),
    [
        (flux, False, 2, 6, {}),
        (flux, True, 2, 6, {}),
        (sd3, False, 1, 4, {}),
        (wan, False, 4, 8, {}),
        (hunyuan_video, False, 3, 8, {}),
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
    assert tilewright.counts().kept == {}


@torch.no_grad()
def test_hooks_see_what_they_did_and_are_obeyed(machine):
    model, inputs = flux(machine)
    model = torch.nn.Module.to(model, machine.device, torch.bfloat16).eval()
    seen = []

    def hook(module, args, out):
        seen.append(type(out))
        return -out

    model.transformer_blocks[0].attn.norm_q.register_forward_hook(hook)
    expected = model(**inputs).sample
    with tilewright.patch():
        assert relative_error(model(**inputs).sample, expected) < 0.01
    assert seen == [torch.Tensor] * 2
    assert "hook" in tilewright.counts().kept["RMSNorm"]


def test_a_model_that_trains_has_stocks_gradients(machine):
    model, inputs = flux(machine)
    model = torch.nn.Module.to(model, machine.device, torch.bfloat16)

    def gradients():
        loss = model(**inputs).sample.float().square().sum()
        weights = list(model.transformer_blocks[0].attn.parameters())
        return torch.cat([x.flatten() for x in torch.autograd.grad(loss, weights)])

    expected = gradients()
    with tilewright.patch():
        assert relative_error(gradients(), expected) < 0.03
    assert (tilewright.counts().kept, tilewright.counts().fallbacks) == ({}, {})
    assert machine.launches("backward") > machine.launches() > 0


@torch.no_grad()
def test_lora_is_applied(machine):
    model, inputs = flux(machine)
    model = torch.nn.Module.to(model, machine.device, torch.bfloat16).eval()
    down, up = machine.randn(128, 4), machine.randn(4, 128)
    model.transformer_blocks[0].attn.to_q.register_forward_hook(
        lambda _, args, out: out + args[0] @ down @ up
    )
    expected = model(**inputs).sample
    with tilewright.patch():
        assert relative_error(model(**inputs).sample, expected) < 0.01
    assert tilewright.counts().kept == {}
