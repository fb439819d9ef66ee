"""tilewright.flex_attention must give what PyTorch's eager function gives."""

import random

import pytest
import torch
from torch.nn.attention import flex_attention as flex
from torch.nn.attention.flex_attention import flex_attention as imported_before_the_patch

import tilewright
from reference import assert_attention_close, relative_error

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without", "ignore:return_lse")


def tensors(machine, queries=150, keys=150, heads=4, kv_heads=4):
    return [
        machine.randn(2, n, h, 64).transpose(1, 2)
        for n, h in [(queries, heads), (keys, kv_heads), (keys, kv_heads)]
    ]


def eager(query, key, value, *rest, **options):
    torch.compiler.reset()
    with torch.no_grad():
        out = imported_before_the_patch(query.float(), key.float(), value.float(), *rest, **options)
    return out.to(query.dtype)


def blocks(machine, mask_mod, queries=150, keys=150, side=128):
    return flex.create_block_mask(mask_mod, 2, 4, queries, keys, machine.device, side)


def alibi(slopes):
    return lambda score, b, h, i, j: score + slopes[h] * (j - i)


def sliding(window):
    return lambda b, h, i, j: (j <= i) & (i - j < window)


@pytest.mark.parametrize("side", [128, 32, (64, 256)])
def test_functions_and_block_masks_mean_what_they_do_in_pytorch(machine, side):
    length = 150 if machine.device == "cpu" else 1100
    q, k, v = tensors(machine, length, length, kv_heads=2)
    document = torch.arange(length, device=machine.device).mul(5 / length).to(torch.uint8)
    mask = blocks(
        machine,
        lambda b, h, i, j: (document[i] == document[j]) & (j <= i + 9 * h - 20 * b),
        length,
        length,
        side,
    )
    arguments = q, k, v, alibi(machine.randn(4).abs() / 9), mask, 0.1, True
    out = tilewright.flex_attention(*arguments)
    assert_attention_close(out, eager(*arguments))
    assert out.stride() == q.stride()


def test_a_few_queries_attend_to_one_shared_cache(machine):
    q, k, v = tensors(machine, 2, 900, kv_heads=1)
    offset = machine.ints([898, 300])
    mask = blocks(machine, lambda b, h, i, j: j <= i + offset[b], 2, 900)
    out, lse = tilewright.flex_attention(
        q, k[:1], v[:1], None, mask, enable_gqa=True, return_lse=True
    )
    assert_attention_close(out, eager(q, k[[0, 0]], v[[0, 0]], None, mask, enable_gqa=True))
    scores = q[1].float() @ k[0, :, :301].float().mT / 8
    torch.testing.assert_close(lse[1, :, 0], scores[:, 0].logsumexp(-1), rtol=0, atol=2e-3)


def test_blocks_that_are_not_listed_are_hidden(machine):
    q, k, v = tensors(machine, 128, 256)
    counts, indexes = machine.ints([[[1, 2]]]), machine.ints([[[[3, 0, 0, 0], [0, 2, 0, 0]]]])
    out = tilewright.flex_attention(
        q, k, v, block_mask=flex.BlockMask.from_kv_blocks(counts, indexes, BLOCK_SIZE=64)
    )
    assert_attention_close(out[:, :, :64], eager(q[:, :, :64], k[:, :, 192:], v[:, :, 192:]))


def random_score(dice, depth):
    """A smooth expression of moderate size, so that rounding cannot change it much."""
    if depth == 0:
        return dice.choice(
            ["s", "s", "(j - i) / 200", "table[h, j % 9]", "table[b, (i + j) // 150]"]
        )
    a, b = random_score(dice, depth - 1), random_score(dice, dice.randrange(depth))
    number = round(dice.uniform(0.3, 2), 2)
    return dice.choice([
        f"({a} + {b})", f"({a} - {number} * {b})", f"({a} * torch.sigmoid({b}))",
        f"({number} * torch.tanh({a}))", f"torch.maximum({a}, {b})", f"torch.log1p(({a}).abs())",
        f"torch.where({random_mask(dice, 1)}, {a}, {b})", f"torch.cos({a})",
    ])  # fmt: skip


def random_mask(dice, depth):
    if depth == 0:
        n = dice.randrange(2, 300)
        return dice.choice([
            "(j <= i)", f"((i - j).abs() < {n})", f"(i // {n} == j // {n})", f"(j < {n} + 50 * b)",
            f"((i + h) % {n} > j % 7)", "(table[h, j // 90] > 0)",
        ])  # fmt: skip
    return f"({random_mask(dice, depth - 1)} {dice.choice('&||^')} {random_mask(dice, 0)})"


@pytest.mark.parametrize("seed", range(8))
def test_random_functions_meet_pytorchs_eager_result(gpu, seed):
    dice = random.Random(seed)
    scope = {"torch": torch, "table": gpu.randn(4, 9, dtype=torch.float32)}
    score_mod = eval(f"lambda s, b, h, i, j: s + {random_score(dice, 3)}", scope)
    mask_mod = eval(f"lambda b, h, i, j: {random_mask(dice, 2)}", scope)
    queries, keys = dice.choice([3, 333, 640]), dice.choice([500, 700])
    arguments = *tensors(gpu, queries, keys), score_mod, blocks(gpu, mask_mod, queries, keys)
    assert_attention_close(tilewright.flex_attention(*arguments), eager(*arguments))


def test_the_error_is_that_of_pytorchs_fused_kernel(gpu):
    q, k, v = tensors(gpu, 1024, 1024)
    q = 4 * q

    def capped(score, b, h, i, j):
        return 30 * torch.tanh(score / 30)

    exact = (30 * torch.tanh(q.double() @ k.double().mT / 240)).softmax(-1) @ v.double()
    theirs = relative_error(torch.compile(imported_before_the_patch)(q, k, v, capped), exact)
    assert relative_error(tilewright.flex_attention(q, k, v, capped), exact) < 1.1 * theirs


@pytest.mark.parametrize("dynamic", [False, True])
def test_it_compiles_whole_with_captures_from_the_graph(machine, dynamic):
    def layer(attend, q, k, v, slopes, mask, shift):
        doubled = 2 * slopes
        return attend(q, k, v, lambda s, b, h, i, j: s + doubled[h] * (j - i + shift), mask)

    compiled = torch.compile(layer, fullgraph=True, dynamic=dynamic, backend=machine.backend)
    calls = [
        (
            *tensors(machine, n, n),
            machine.randn(4).float() / 50,
            blocks(machine, sliding(n // 3), n, n),
            n,
        )
        for n in (140, 170)
    ]
    outs = [compiled(tilewright.flex_attention, *arguments) for arguments in calls]
    assert machine.launches() == 2
    for out, arguments in zip(outs, calls, strict=True):
        assert_attention_close(out, layer(eager, *arguments))


def test_the_patch_covers_pytorchs_function_however_it_is_reached(machine):
    arguments = *tensors(machine), alibi(machine.randn(4) / 50), blocks(machine, sliding(40))
    expected = eager(*arguments)
    compiled = torch.compile(imported_before_the_patch, fullgraph=True, backend=machine.backend)
    with tilewright.patch():
        for function in (flex.flex_attention, imported_before_the_patch, compiled):
            assert_attention_close(function(*arguments), expected)
    assert (machine.launches(), tilewright.counts().fallbacks) == (3, {})
    assert flex.flex_attention is imported_before_the_patch
    assert_attention_close(compiled(*arguments), expected)
    assert machine.launches() == 3


def test_what_cannot_be_translated_is_named_or_left_to_pytorch(machine):
    def strange(score, b, h, i, j):
        return score + torch.lgamma(j + 1.0) / 500

    arguments = *tensors(machine), strange
    expected = eager(*arguments)
    line = strange.__code__.co_firstlineno + 1
    with pytest.raises(NotImplementedError, match=f"`lgamma`.*{__file__}:{line}"):
        tilewright.flex_attention(*arguments)
    with tilewright.patch():
        for function in (flex.flex_attention, imported_before_the_patch):
            torch.testing.assert_close(function(*arguments), expected, rtol=0.02, atol=0.02)
    assert machine.launches() == 0
    assert all("lgamma" in reason for reason in tilewright.counts().fallbacks)


def test_a_captured_tensors_gradient_is_never_lost(machine):
    slopes = machine.randn(4).float().requires_grad_()
    with pytest.raises(RuntimeError, match="captured tensor 0 requires a gradient"):
        tilewright.flex_attention(*tensors(machine), alibi(slopes))
    with torch.inference_mode():
        tilewright.flex_attention(*tensors(machine), alibi(slopes))


def test_wrong_arguments_are_refused(machine):
    q, k, v = tensors(machine, kv_heads=2)
    with pytest.raises(ValueError, match="enable_gqa"):
        tilewright.flex_attention(q, k, v)
    with pytest.raises(ValueError, match="made for the lengths"):
        tilewright.flex_attention(q, q, q, block_mask=blocks(machine, sliding(3), 150, 151))
    with pytest.raises(ValueError, match="must be a BlockMask"):
        tilewright.flex_attention(q, q, q, block_mask=q > 0)
