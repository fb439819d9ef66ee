"""Times models of diffusers and transformers with and without tilewright.patch(), on a GPU.

    ./run python benchmarks/whole_models.py [NAME...]

Each has its real width, a few layers and random weights. The name `requests` instead sends a warm
Llama 200 prompts of random sizes, and prints how much longer a size's first call takes.
"""

import argparse
import contextlib
import functools
import random
import statistics
import time
from collections.abc import Callable
from typing import Any

import diffusers
import torch
import transformers
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

import tilewright

Call = Callable[[], Tensor]
ROUNDS = 7


def noise(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16)


def denoiser(
    name: str, settings: dict[str, Any], latents: Tensor, text: Tensor, **rest: Any
) -> Call:
    model = torch.nn.Module.to(getattr(diffusers, name)(**settings), torch.bfloat16).eval()
    if hasattr(model, "rope"):
        model.rope.float()  # as from_pretrained leaves the tables
    step = torch.full(latents.shape[:1], 0.7)
    return lambda: model(latents, encoder_hidden_states=text, timestep=step, **rest).sample


def flux(name: str, channels: int, text_width: int, axes: int, **rest: Any) -> Call:
    """1024 x 1024 pixels."""
    patch = torch.arange(64 * 64)
    image_ids = torch.stack([0 * patch, patch // 64, patch % 64, 0 * patch][:axes], 1)
    ids = {"img_ids": image_ids, "txt_ids": image_ids.new_zeros(512, axes)}
    layers = {"num_layers": 2, "num_single_layers": 4}
    return denoiser(
        name, layers, noise(1, 4096, channels), noise(1, 512, text_width), **ids, **rest
    )


def language_model(family: str, implementation: str, **settings: Any) -> Any:
    config = transformers.AutoConfig.for_model(family, num_hidden_layers=4, **settings)
    torch.manual_seed(0)
    return transformers.AutoModel.from_config(
        config, attn_implementation=implementation, dtype=torch.bfloat16
    ).eval()


def prefill(family: str, tokens: int, **settings: Any) -> Call:
    model = language_model(family, "sdpa", **settings)
    prompt = torch.randint(1000, (1, tokens))
    return lambda: model(prompt, use_cache=False).last_hidden_state


LLAMA_8B = {"intermediate_size": 14336, "num_key_value_heads": 8}
SD35_LARGE = {"num_attention_heads": 38, "caption_projection_dim": 2432, "qk_norm": "rms_norm"}
MODELS: dict[str, Callable[[], Call]] = {
    "flux": lambda: flux("FluxTransformer2DModel", 64, 4096, 3, pooled_projections=noise(1, 768)),
    "flux2": lambda: flux("Flux2Transformer2DModel", 128, 15360, 4, guidance=torch.ones(1)),
    "qwen_image": lambda: denoiser(
        "QwenImageTransformer2DModel",
        {"num_layers": 4},
        noise(1, 4096, 64),
        noise(1, 256, 3584),
        img_shapes=[[(1, 64, 64)]],
    ),
    "sd35": lambda: denoiser(
        "SD3Transformer2DModel",
        {"num_layers": 4, **SD35_LARGE},
        noise(2, 16, 128, 128),
        noise(2, 333, 4096),
        pooled_projections=noise(2, 2048),
    ),
    "wan": lambda: denoiser(
        "WanTransformer3DModel", {"num_layers": 2}, noise(1, 16, 21, 60, 104), noise(1, 512, 4096)
    ),
    "llama": lambda: prefill("llama", 4096, **LLAMA_8B),
    "qwen3": lambda: prefill("qwen3", 8192, intermediate_size=12288, num_key_value_heads=8),
}


def milliseconds(call: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    call()
    torch.cuda.synchronize()
    return 1000 * (time.perf_counter() - start)


def under(context: Callable[[], contextlib.AbstractContextManager[Any]], call: Call) -> Tensor:
    with context():
        return call()


def peak_megabytes(call: Call) -> float:
    torch.cuda.reset_peak_memory_stats()
    call()
    return float(torch.cuda.max_memory_allocated() / 1e6)


def compare(name: str) -> str:
    with torch.device("cuda"):
        stock = MODELS[name]()
    patched = functools.partial(under, tilewright.patch, stock)
    expected = stock().float()
    other_backend = under(lambda: sdpa_kernel(SDPBackend.FLASH_ATTENTION), stock)
    gaps = [float((out - expected).norm() / expected.norm()) for out in (patched(), other_backend)]
    times: dict[Call, list[float]] = {stock: [], patched: []}
    for turn in range(2 * ROUNDS):
        call = (stock, patched, patched, stock)[turn % 4]
        call()  # so that each starts from its own state of the card's clock
        times[call].append(milliseconds(call))
    before, after = (statistics.median(each) for each in times.values())
    memory = [peak_megabytes(call) for call in times]
    return (
        f"| {name} | {before:.1f} | {after:.1f} | {before / after:.2f} | {memory[0]:.0f} "
        f"| {memory[1]:.0f} | {gaps[0]:.4f} | {gaps[1]:.4f} |"
    )


def requests() -> str:
    with torch.device("cuda"):
        model = language_model("llama", "sdpa", **LLAMA_8B)

    def serve(batch: int, tokens: int) -> Callable[[], object]:
        prompt = torch.ones(batch, tokens, dtype=torch.long, device="cuda")
        return lambda: model(prompt, use_cache=False)

    dice = random.Random(0)
    sizes = [(dice.randint(1, 8), round(2 ** dice.uniform(1, 12))) for _ in range(200)]
    lines = []
    # PyTorch goes first, so that what cuBLAS does for a new size is not counted twice.
    for implementation, context in (
        ("sdpa", contextlib.nullcontext),
        ("tilewright", tilewright.patch),
    ):
        model.set_attn_implementation(implementation)
        with context():
            serve(8, 4096)()  # the largest, so that PyTorch's allocator has grown too
            calls = [serve(*each) for each in sizes]
            delays = [milliseconds(call) - milliseconds(call) for call in calls]
        median, worst = statistics.median(delays), max(delays)
        lines.append(
            f"{implementation}: a new size waits {median:.1f} ms, and {worst:.1f} at worst"
        )
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=[*MODELS, "requests"], metavar="NAME")
    names = parser.parse_args().names
    if unknown := set(names) - {*MODELS, "requests"}:
        parser.error(f"{min(unknown)} is not one of {', '.join(MODELS)} and requests")
    print(torch.cuda.get_device_name())
    print("| Model | Stock, ms | Patched | Speed | Stock, MB | Patched | Gap | PyTorch's own gap |")
    with torch.no_grad():
        for name in names:
            print(requests() if name == "requests" else compare(name), flush=True)
    print(tilewright.counts())


if __name__ == "__main__":
    main()
