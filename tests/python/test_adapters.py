"""patch() beside peft's LoRA and the libraries' offloading, on the libraries themselves."""

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import tilewright
from reference import relative_error
from test_diffusers import flux
from test_prologue import SMALL

accelerate = pytest.importorskip("accelerate")
peft = pytest.importorskip("peft")
transformers = pytest.importorskip("transformers")


def qwen3(machine):
    config = transformers.AutoConfig.for_model("qwen3", **SMALL, use_cache=False)
    model = transformers.AutoModel.from_config(config, dtype=torch.bfloat16)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "norm" in name:
                weight.add_(0.2 * torch.randn_like(weight))
    return model, {"input_ids": torch.randint(99, (2, 30), device=machine.device)}


def built(make, machine):
    model, inputs = make(machine)
    return torch.nn.Module.to(model, machine.device, torch.bfloat16).eval(), inputs


@pytest.mark.parametrize("use_dora", [False, True])
@pytest.mark.parametrize(
    ("make", "targets"), [(qwen3, ["q_proj", "k_proj"]), (flux, ["to_q", "to_k", "add_q_proj"])]
)
def test_lora_gives_stocks_output_and_gradients(machine, make, targets, use_dora):
    model, inputs = built(make, machine)
    config = peft.LoraConfig(
        r=4, target_modules=targets, init_lora_weights=False, use_dora=use_dora
    )
    model = peft.inject_adapter_in_model(config, model)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    d_out = torch.randn_like(model(**inputs)[0])

    def step():
        out = model(**inputs)[0]
        return out, torch.cat([x.flatten() for x in torch.autograd.grad(out, weights, d_out)])

    with sdpa_kernel(SDPBackend.MATH):
        expected = step()
    with tilewright.patch():
        out, gradients = step()
    assert relative_error(out, expected[0]) < 0.01
    assert relative_error(gradients, expected[1]) < 0.03
    assert machine.launches("rotary") > 0
    assert (tilewright.counts().kept, tilewright.counts().fallbacks) == ({}, {})


def by_module(model, device):
    """Between its calls, a module's weights are on the meta device."""
    accelerate.cpu_offload(model, execution_device=device)


def by_leaf(model, device):
    hooks = pytest.importorskip("diffusers.hooks")
    hooks.apply_group_offloading(model, torch.device(device), offload_type="leaf_level")


@pytest.mark.parametrize("is_patched_first", [False, True])
@pytest.mark.parametrize("offload", [by_module, by_leaf])
@pytest.mark.parametrize("make", [qwen3, flux])
@torch.no_grad()
def test_an_offloaded_model_gives_stocks_output(machine, make, offload, is_patched_first):
    model, inputs = built(make, machine)
    expected = model(**inputs)[0]
    if not is_patched_first:
        offload(model, machine.device)
    with tilewright.patch():
        if is_patched_first:
            offload(model, machine.device)
        for _ in range(2):
            assert relative_error(model(**inputs)[0], expected) < 0.01
    launches = machine.launches("rotary")
    assert launches > 0
    assert torch.equal(model(**inputs)[0], expected), "the patch has ended"
    assert machine.launches("rotary") == launches
