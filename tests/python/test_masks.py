"""mask= and block_mask=, and the masks of the SDPA drop-in."""

import math

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as torch_sdpa

import reference
import tilewright
from reference import assert_attention_close, relative_error


def heads_first(machine, batch, heads, queries, keys, head_dim=64, dtype=torch.bfloat16):
    return [machine.randn(batch, heads, n, head_dim, dtype=dtype) for n in (queries, keys, keys)]


def by_math(*tensors):
    with sdpa_kernel(SDPBackend.MATH):
        wide = [x if x.dtype == torch.bool else x.float() for x in tensors]
        return torch_sdpa(*wide).to(tensors[0].dtype)


MASKS = {
    "bool": lambda m, q, k: m.randn(2, 1, q, k) > -0.5,
    "two axes": lambda m, q, k: (m.randn(q, k) > -2).tril(k - q),
    "bias": lambda m, q, k: m.randn(1, 3, q, k),
    "fp32": lambda m, q, k: m.randn(2, 3, q, k, dtype=torch.float32),
    "by key": lambda m, q, k: -1e4 * (m.randn(2, 1, 1, k) > 1).bfloat16(),
    "by query": lambda m, q, k: m.randn(2, 3, q, 1) > -1,
    "heads innermost": lambda m, q, k: m.randn(q, k, 3).permute(2, 0, 1),
    "a slice": lambda m, q, k: m.randn(2, 1, q + 3, k + 9)[..., 3:, 9:],
}


@pytest.mark.parametrize("kind", MASKS)
def test_the_drop_in_takes_every_mask(machine, kind):
    for queries, keys in [(1, 700), (333, 333), (200, 512)]:
        tensors = *heads_first(machine, 2, 3, queries, keys), MASKS[kind](machine, queries, keys)
        assert_attention_close(tilewright.scaled_dot_product_attention(*tensors), by_math(*tensors))
    assert (machine.launches(), tilewright.counts().fallbacks) == (3, {})


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_wholly_masked_rows_come_out_as_pytorchs(gpu, dtype):
    q, k, v = heads_first(gpu, 2, 2, 700, 700, dtype=dtype)
    at = torch.arange(700, device="cuda")
    seen = (at <= at[:, None]) & (at >= gpu.ints([0, 290]).view(2, 1, 1, 1))
    for hidden in (-math.inf, torch.finfo(dtype).min):
        mask = torch.where(seen, 0, hidden).to(dtype)
        out = tilewright.scaled_dot_product_attention(q, k, v, mask)
        torch.testing.assert_close(out, by_math(q, k, v, mask), rtol=0.02, atol=0.004)
    assert not tilewright.scaled_dot_product_attention(q, k, v, seen)[1, :, :290].any()
    assert not tilewright.counts().fallbacks


def test_a_bias_has_the_error_of_pytorchs_fused_kernel(gpu):
    q, k, v = heads_first(gpu, 2, 8, 1024, 1024)
    bias = 2 * gpu.randn(1, 8, 1024, 1024)
    exact = torch_sdpa(q.double(), k.double(), v.double(), bias.double())
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        theirs = relative_error(torch_sdpa(q, k, v, bias), exact)
    assert (
        relative_error(tilewright.scaled_dot_product_attention(q, k, v, bias), exact) < 1.1 * theirs
    )


@pytest.mark.parametrize("sides", [(128, 128), (64, 64), (64, 128), (128, 64)])
def test_a_block_mask_may_change_between_a_graphs_replays(gpu, sides):
    q, k, v = gpu.randn(2, 1500, 12, 128), *gpu.randn(2, 2, 1700, 4, 128)
    kept = gpu.randn(2, 12, -(-1500 // sides[0]), -(-1700 // sides[1])) > 0
    tilewright.attention(q, k, v, block_mask=kept, block_size=sides)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = tilewright.attention(q, k, v, block_mask=kept, block_size=sides)
    for _ in range(2):
        # Rows range from empty to full.
        kept.copy_(torch.rand(kept.shape) < torch.rand(*kept.shape[:3], 1) * 1.2 - 0.1)
        graph.replay()
        (expected,) = reference.attention(
            q, k, v, block_mask=kept, block_m=sides[0], block_n=sides[1]
        )
        assert_attention_close(out, expected)


def test_masks_compile_whole_and_meet_other_features(machine):
    q, k, v = machine.randn(2, 130, 4, 64), *machine.randn(2, 2, 300, 2, 64)
    options = {"mask": machine.randn(4, 130, 300), "block_mask": machine.randn(2, 1, 2, 3) > -1}
    options |= {"causal": True, "softcap": 5.0, "kv_lens": machine.ints([300, 211])}
    compiled = torch.compile(tilewright.attention, fullgraph=True, backend=machine.backend)
    assert_attention_close(compiled(q, k, v, **options), reference.attention(q, k, v, **options)[0])


def test_scratch_is_a_byte_a_cell_and_the_lists(gpu):
    q, k, v = gpu.randn(3, 1, 8191, 16, 64)
    mask = torch.ones(8191, 8191, dtype=torch.bool, device="cuda").tril()
    tilewright.attention(q, k, v, mask=mask)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    tilewright.attention(q, k, v, mask=mask)
    assert torch.cuda.max_memory_allocated() - before - q.nbytes < 128 * 128 + 120_000


def test_a_wrong_mask_is_refused_before_any_launch(gpu):
    q, k, v = gpu.randn(3, 2, 200, 4, 64)
    blocks = gpu.randn(2, 4, 2, 2) > 0
    for options, reason in [
        ({"mask": gpu.randn(200, 199)}, r"mask must broadcast to \[2, 4, 200, 200\]"),
        ({"mask": gpu.randn(1, 2, 4, 200, 200)}, "mask must have 1 to 4 dimensions"),
        ({"mask": gpu.randn(200, 200).half()}, "mask must be bool, fp32 or bf16"),
        ({"mask": gpu.randn(200, 200).cpu()}, "mask must be on device 0"),
        ({"block_mask": blocks.int()}, "block_mask must be bool"),
        ({"block_mask": blocks, "block_size": (64, 64)}, r"must broadcast to \[2, 4, 4, 4\]"),
        ({"block_mask": blocks, "block_size": (100, 128)}, "64 or 128"),
        ({"block_mask": blocks, "block_size": 128}, "a pair"),
    ]:
        with pytest.raises(ValueError, match=reason):
            tilewright.attention(q, k, v, **options)
    assert gpu.launches() == 0
