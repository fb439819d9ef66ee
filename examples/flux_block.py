"""Times one block of Flux, at its real size and with random weights, with and without tilewright.

It needs an NVIDIA GPU and diffusers.
"""

import argparse
import statistics
from collections.abc import Callable

import torch
from diffusers.models.transformers import transformer_flux

import tilewright

HEADS, HEAD_DIM, TEXT_TOKENS = 24, 128, 512
WIDTH = HEADS * HEAD_DIM
PIXELS_A_TOKEN = 16


def make_block(pixels: int) -> Callable[[], torch.Tensor]:
    side = pixels // PIXELS_A_TOKEN
    with torch.device("cuda"):
        block = transformer_flux.FluxTransformerBlock(WIDTH, HEADS, HEAD_DIM).bfloat16().eval()
        image = torch.randn(1, side * side, WIDTH).bfloat16()
        text = torch.randn(1, TEXT_TOKENS, WIDTH).bfloat16()
        timestep = torch.randn(1, WIDTH).bfloat16()
        positions = torch.zeros(TEXT_TOKENS + side * side, 3)
        positions[TEXT_TOKENS:, 1:] = torch.cartesian_prod(torch.arange(side), torch.arange(side))
    tables = transformer_flux.FluxPosEmbed(theta=10000, axes_dim=[16, 56, 56])(positions)
    return lambda: block(image, text, timestep, tables)[1]


def milliseconds(run: Callable[[], object], calls: int = 10) -> float:
    start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
    run()
    start.record()
    for _ in range(calls):
        run()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pixels", type=int, default=1024, help="the image's width and height")
    parser.add_argument("--tune", action="store_true", help="tune the block's kernels first")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.exit(1, "this example needs an NVIDIA GPU, and PyTorch sees none\n")

    torch.set_grad_enabled(False)
    run = make_block(options.pixels)
    if options.tune:
        tilewright.tune(run)

    # In turns, so that both meet the same clocks and heat.
    before, after = [], []
    for _ in range(9):
        before.append(milliseconds(run))
        with tilewright.patch():
            after.append(milliseconds(run))

    expected = run().float()
    tilewright.reset_counts()
    with tilewright.patch():
        difference = (run().float() - expected).norm() / expected.norm()
    print(f"{torch.cuda.get_device_name()}, {options.pixels} x {options.pixels} pixels")
    print(f"PyTorch     {statistics.median(before):.3f} ms")
    print(f"tilewright  {statistics.median(after):.3f} ms, {tilewright.counts()}")
    print(f"relative difference of the outputs: {difference:.1e}")


if __name__ == "__main__":
    main()
