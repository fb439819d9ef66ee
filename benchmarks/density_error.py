"""Measures what `density` keeps and loses, on q, k and v recorded from pretrained models.

    ./run python benchmarks/density_error.py PHOTO.jpg SPEECH.wav...

The speech is 16 kHz, mono, in 16 bits. It needs no GPU: the blocks are chosen by the definition in
tests/python/reference.py, which the kernels are tested against.
"""

import argparse
import statistics
import sys
import wave
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor
from torch.nn import functional

sys.path.append(str(Path(__file__).parents[1] / "tests" / "python"))
import reference

DENSITIES = (0.1, 0.25, 0.5)
# On an H100, approximating takes as long as this share of the blocks.
APPROXIMATING = 0.03
PATCHES = (112, 70)  # of 14 pixels a side


def recorded(run: Callable[[], object]) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Each head of each layer, in bf16, with the scale in q."""
    original = functional.scaled_dot_product_attention
    with mock.patch.object(functional, "scaled_dot_product_attention", wraps=original) as spy:
        run()
    for call in spy.call_args_list:
        q, k, v = (x[0] for x in call.args[:3])
        q = q * (call.kwargs.get("scale") or q.size(-1) ** -0.5)
        yield from zip(q.bfloat16(), k.bfloat16(), v.bfloat16(), strict=True)


def dinov2(photo: Path) -> Callable[[], object]:
    image = Image.open(photo).convert("RGB").resize((14 * PATCHES[0], 14 * PATCHES[1]))
    pixels = torch.tensor(np.array(image)) / 255
    pixels = (pixels - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    return lambda: model(pixels.permute(2, 0, 1)[None])


def whisper(speech: list[Path]) -> Callable[[], object]:
    samples = b""
    for path in speech:
        with wave.open(str(path)) as file:
            samples += file.readframes(file.getnframes())
    name = "openai/whisper-small"
    extract = transformers.WhisperFeatureExtractor.from_pretrained(name)
    audio = np.frombuffer(samples, np.int16) / 32768
    features = extract(audio, sampling_rate=16000, return_tensors="pt").input_features
    encoder = transformers.WhisperModel.from_pretrained(name).encoder
    return lambda: encoder(features)


class Head:
    """Exact attention block by block, so that any choice of blocks is quick to judge."""

    def __init__(self, q: Tensor, k: Tensor, v: Tensor, side: int) -> None:
        self.side, self.tokens = side, len(q)
        self.estimates = reference.estimated_shares(
            q[None, :, None], k[None, :, None], side, side, 1
        )[0, 0]
        q, k, v = q.float(), k.float(), v.float()
        scores = q @ k.T
        lse = scores.logsumexp(1, keepdim=True)
        weights = reference.runs((scores - lse).exp_(), side, -1)
        self.sums = weights.sum(-1)
        self.outputs = torch.einsum("ibj,bjd->ibd", weights, reference.runs(v, side))
        self.exact = self.outputs.sum(1)
        self.shares = reference.runs(self.sums, side).sum(1) / self.tokens

        counts = reference.runs(torch.ones(self.tokens, 1), side).sum(1)
        keys, self.values = (reference.runs(x, side).sum(1) / counts for x in (k, v))
        self.pooled_sums = (q @ keys.T - lse).exp() * counts.T

    def chosen(self, density: float) -> Tensor:
        quota = max(int(density * len(self.shares) + 0.5), 1)
        always: Tensor = reference.always_kept(*[self.tokens] * 2, *[self.side] * 2, 0, "cpu")
        return largest(self.estimates, quota) | always

    def weight(self, table: Tensor) -> float:
        return float(self.shares[table].sum())

    def error(self, table: Tensor, approximates: bool = True) -> float:
        """Relative L1."""
        kept = table.repeat_interleave(self.side, 0)[: self.tokens]
        pooled = self.pooled_sums * ~kept * approximates
        out = torch.einsum("ib,ibd->id", kept.float(), self.outputs) + pooled @ self.values
        out /= (self.sums * kept + pooled).sum(1, keepdim=True).clamp(min=1e-30)
        return float((out - self.exact).abs().sum() / self.exact.abs().sum())


def largest(values: Tensor, counts: Any) -> Tensor:
    return values.argsort(dim=1, descending=True, stable=True).argsort() < counts


def figures(head: Head, density: float) -> dict[str, float]:
    """The best and the random choice keep as many blocks in each row as ours."""
    ours = head.chosen(density)
    counts = ours.sum(1, keepdim=True)
    tables = {
        "ours": ours,
        "best": largest(head.shares, counts),
        "random": largest(torch.rand(ours.shape), counts),
    }
    return {
        "blocks": float(ours.float().mean()),
        **{f"weight, {name}": head.weight(table) for name, table in tables.items()},
        **{f"error, {name}": head.error(table) for name, table in tables.items()},
        "dropping": head.error(head.chosen(density + APPROXIMATING), approximates=False),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path)
    parser.add_argument("speech", type=Path, nargs="+")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    models = [("DINOv2", dinov2(arguments.photo), 128), ("Whisper", whisper(arguments.speech), 64)]
    for name, run, side in models:
        rows = defaultdict(list)
        for tensors in recorded(run):
            head = Head(*tensors, side)
            for density in DENSITIES:
                rows[density].append(figures(head, density))
        for density, each in rows.items():
            means = (f"{key} {statistics.mean(x[key] for x in each):.3f}" for key in each[0])
            print(f"{name}, {len(each)} heads, density {density}:", "; ".join(means))


if __name__ == "__main__":
    main()
