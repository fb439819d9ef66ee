"""tilewright.flash_attn, against what flash_attn's documentation says of each argument."""

import itertools

import pytest
import torch

import reference
from reference import assert_attention_close, relative_error
from tilewright import _inputs
from tilewright.flash_attn import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache


def exact(q, k, v, causal=False, window_size=(-1, -1), softcap=0.0, alibi_slopes=None):
    """One sequence, as [tokens, heads, head_dim]."""
    k, v = (x.double().repeat_interleave(q.size(1) // x.size(1), 1) for x in (k, v))
    scores = torch.einsum("ihd,jhd->hij", q.double(), k) * q.size(2) ** -0.5
    scores = softcap * (scores / softcap).tanh() if softcap else scores
    ahead = (torch.arange(len(k)) - torch.arange(len(q))[:, None] - (len(k) - len(q))).to(q.device)
    if alibi_slopes is not None:
        scores = scores - alibi_slopes[:, None, None] * ahead.abs()
    left, right = (10**6 if side < 0 else side for side in window_size)
    scores = scores.masked_fill((ahead < -left) | (ahead > (0 if causal else right)), -torch.inf)
    return torch.einsum("hij,jhd->ihd", scores.softmax(-1), v).to(q.dtype)


OPTIONS = {
    "plain": {},
    "causal": {"causal": True, "softcap": 1.5},
    "behind": {"window_size": (3, 0)},
    "causal_window": {"causal": True, "window_size": (3, 9)},
    "around": {"window_size": (2, 2)},
    "lopsided": {"window_size": (1, 4)},
    "only_left": {"window_size": (2, -1)},
    "alibi": {"alibi_slopes": [0.5, 0.1, 0.0, 0.02], "window_size": (20, 20)},
}


@pytest.fixture(params=OPTIONS)
def options(request, machine):
    chosen = dict(OPTIONS[request.param])
    if "alibi_slopes" in chosen:
        chosen["alibi_slopes"] = torch.tensor(chosen["alibi_slopes"], device=machine.device)
    return chosen


def test_flash_attn_func_and_its_gradients(machine, options):
    qkv = [machine.randn(2, *sizes, 36).requires_grad_() for sizes in ((19, 4), (30, 2), (30, 2))]
    out = flash_attn_func(*qkv, **options)
    expected = torch.stack([exact(*each, **options) for each in zip(*qkv, strict=True)])
    assert_attention_close(out, expected)
    d_out = torch.randn_like(out)
    found, wanted = (torch.autograd.grad(x, qkv, d_out) for x in (out, expected))
    assert max(map(relative_error, found, wanted)) < 0.008


@pytest.mark.parametrize("is_paged", [False, True])
def test_flash_attn_varlen_func(machine, options, is_paged):
    q, (k, v) = machine.randn(21, 4, 32), machine.randn(2, 2, 32, 2, 32)
    starts = machine.ints([0, 1, 21]), machine.ints([0, 32, 57])
    stored = (k, v) if is_paged else (x.flatten(0, 1)[:57] for x in (k, v))
    table = machine.ints([[0], [1]]) if is_paged else None
    out, lse, _ = flash_attn_varlen_func(
        q, *stored, *starts, 20, 32, **options, return_attn_probs=True, block_table=table
    )
    expected = [exact(q[:1], k[0], v[0], **options), exact(q[1:], k[1, :25], v[1, :25], **options)]
    assert_attention_close(out, torch.cat(expected))
    assert lse.shape == (4, 21)


@pytest.mark.parametrize(
    ("layout", "causal", "new"),
    list(itertools.product(["rows", "picked", "pages"], [False, True], [3, 2])),
)
def test_flash_attn_with_kvcache_turns_appends_and_attends(machine, layout, causal, new):
    q, (k, v) = machine.randn(2, 3, 4, 32), machine.randn(2, 2, new, 2, 32)
    caches, (cos, sin) = machine.randn(2, 3, 48, 2, 32), machine.randn(2, 60, 8)
    lengths, pads, rows = [15, 40], [0, 0], [0, 1] if layout == "rows" else [2, 0]
    given = {"cache_seqlens": machine.ints(lengths), "causal": causal}
    if layout == "pages":
        given["block_table"] = machine.ints([[6, 7, 8], [0, 1, 2]])
    else:
        pads = [4, 0]
        given["cache_leftpad"] = machine.ints(pads)
        given["cache_batch_idx"] = machine.ints(rows) if layout == "picked" else None
    expected_caches = caches.clone()
    stored = caches.view(2, 9, 16, 2, 32) if layout == "pages" else caches
    out = flash_attn_with_kvcache(q, *stored, k, v, cos, sin, **given)

    def turned(x, positions):
        tables = (table[positions].float()[:, None] for table in (cos, sin))
        return reference.rotary(x[None], None, *tables, interleaved=True)[0][0]

    for i, (row, length, pad) in enumerate(zip(rows, lengths, pads, strict=True)):
        keys, values = expected_caches[:, row, : length + new]
        keys[length:], values[length:] = turned(k[i], length + torch.arange(new)), v[i]
        query = turned(q[i], length + torch.arange(3) * causal)
        assert_attention_close(out[i], exact(query, keys[pad:], values[pad:], causal))
    assert torch.equal(caches, expected_caches)


def test_a_full_sequence_cannot_write_into_the_next(machine):
    caches, (q, k, v) = machine.randn(2, 2, 16, 2, 32), machine.randn(3, 2, 1, 2, 32)
    expected = caches.clone()
    expected[0, 1, 5], expected[1, 1, 5] = k[1, 0], v[1, 0]
    flash_attn_with_kvcache(q, *caches, k, v, cache_seqlens=machine.ints([16, 5]))
    assert torch.equal(caches, expected)


@pytest.mark.parametrize("is_paged", [False, True])
def test_a_length_past_the_cache_counts_as_the_caches(machine, options, is_paged):
    q, (k, v) = machine.randn(1, 2, 4, 32), machine.randn(2, 1, 8, 2, 32)
    caches = (x.view(2, 4, 2, 32) if is_paged else x for x in (k, v))
    table = machine.ints([[0, 1]]) if is_paged else None
    out = flash_attn_with_kvcache(q, *caches, cache_seqlens=40, block_table=table, **options)
    assert_attention_close(out[0], exact(q[0], k[0], v[0], **options))


def test_they_follow_autocast(machine, options, monkeypatch):
    qkv = machine.randn(3, 1, 9, 4, 32)
    with torch.autocast(machine.device, torch.bfloat16), monkeypatch.context() as patched:
        if machine.device == "cpu":  # the ops follow only CUDA's autocast
            patched.setattr(torch, "is_autocast_enabled", lambda *_: True)
            patched.setattr(_inputs, "autocast", lambda *given: [x.bfloat16() for x in given])
        out = flash_attn_func(*qkv.float(), **options)
    assert out.dtype == torch.bfloat16
    assert torch.equal(out, flash_attn_func(*qkv, **options))


def test_a_step_of_decoding_compiles_to_one_graph(machine):
    caches, (q, k, v) = machine.randn(2, 2, 16, 2, 32), machine.randn(3, 2, 1, 2, 32)
    rest = k, v, *machine.randn(2, 16, 16), machine.ints([3, 9])
    compiled = torch.compile(flash_attn_with_kvcache, fullgraph=True, backend=machine.backend)
    expected = caches.clone()
    assert torch.equal(compiled(q, *caches, *rest), flash_attn_with_kvcache(q, *expected, *rest))
    assert torch.equal(caches, expected)


def test_they_compile_to_one_graph(machine):
    q, k, v = machine.randn(3, 2, 19, 4, 32)
    options = {"causal": True, "window_size": (5, 0), "alibi_slopes": machine.randn(4).float()}
    compiled = torch.compile(flash_attn_func, fullgraph=True, backend=machine.backend)
    assert torch.equal(compiled(q, k, v, **options), flash_attn_func(q, k, v, **options))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"dropout_p": 0.1, "return_attn_probs": True}, "return_attn_probs"),
        ({"window_size": (1,)}, "window_size"),
        ({"alibi_slopes": torch.ones(3)}, "alibi_slopes"),
    ],
)
def test_what_cannot_be_honoured_raises(machine, options, words):
    with pytest.raises(ValueError, match=words):
        flash_attn_func(*machine.randn(3, 1, 9, 4, 32), **options)
