import math

import pytest
import torch
from torch.nn import functional

import reference
import tilewright
from tilewright import _ops
from tilewright._integrations import policies


def clustered(machine, tokens, heads=2, kv_heads=2, head_dim=64, batch=1):
    """Each run of 64 tokens has a topic, and attends mostly to the runs that share it."""
    topics = machine.randn(6, head_dim)[torch.randint(6, (batch, math.ceil(tokens / 64)))]
    topics = topics.repeat_interleave(64, 1)[:, :tokens, None]
    q, k, v = (machine.randn(batch, tokens, n, head_dim) for n in (heads, kv_heads, kv_heads))
    return q + topics, k + topics, v


@pytest.mark.parametrize("block_size", [(128, 128), (64, 64), (128, 64), (64, 128)])
def test_the_largest_shares_are_kept_and_the_rest_approximated(machine, block_size):
    q, k, v = clustered(machine, 1490, heads=4, batch=2)
    key_mask = machine.randn(2, 1490) > -1
    out, lse, table = _ops.sparse_attention(q, k, v, 0.25, 70, *block_size, 0.1, "exact", key_mask)
    shares = reference.estimated_shares(q, k, *block_size, 0.1, key_mask)
    always = reference.always_kept(1490, 1490, *block_size, 70, q.device)
    last = shares.topk(round(0.25 * shares.size(-1))).values[..., -1:]
    assert table[always | (shares > 1.05 * last)].all()
    assert not table[~always & (shares < 0.95 * last)].any()
    expected = reference.approximated(q, k, v, table, *block_size, 0.1, key_mask)
    reference.assert_attention_close(out, expected[0].to(q.dtype))
    torch.testing.assert_close(lse, expected[1].float(), rtol=1e-3, atol=2e-3)

    options = {"density": 0.25, "dense_tokens": 70, "block_size": block_size, "scale": 0.1}
    into = torch.empty_like(out)
    both = tilewright.attention(q, k, v, **options, key_mask=key_mask, out=into, return_lse=True)
    assert both[0] is into
    assert torch.equal(into, out)
    assert torch.equal(both[1], lse)


def test_the_error_falls_as_the_density_rises(machine):
    q, k, v = clustered(machine, 2048)
    exact = tilewright.attention(q, k, v)
    errors = [
        reference.relative_error(
            tilewright.attention(q, k, v, density=d, block_size=(64, 64)), exact
        )
        for d in (0.05, 0.15, 0.5, 1)
    ]
    assert errors == sorted(set(errors), reverse=True)
    assert errors[2] < errors[0] / 5
    assert errors[3] == 0


@pytest.mark.parametrize("density", [0, -0.5, 1.01, math.nan, math.inf, "0.5", True])
def test_a_density_out_of_range_is_refused_by_name(machine, density):
    q = machine.randn(1, 8, 1, 64)
    with pytest.raises(ValueError, match="density"):
        tilewright.attention(q, q, q, density=density, causal=True)
    with pytest.raises(ValueError, match="density"):
        tilewright.patch(density=density)
    assert machine.launches() == 0


def test_other_bad_arguments_are_refused(machine):
    q = machine.randn(1, 8, 1, 64)
    with pytest.raises(ValueError, match="dense_tokens"):
        tilewright.attention(q, q, q, density=0.5, dense_tokens=-1)
    with pytest.raises(ValueError, match="block_mask"):
        tilewright.attention(q, q, q, density=0.5, block_mask=q[0, 0, 0, :1] > 0)


@pytest.mark.parametrize("options", [{"causal": True}, {"window": 300}, {"deterministic": True}])
def test_what_density_cannot_serve_keeps_every_block(machine, options):
    q, k, v = clustered(machine, 1024)
    out = tilewright.attention(q, k, v, density=0.1, **options)
    assert torch.equal(out, tilewright.attention(q, k, v, **options))


def test_gradients_are_exact(machine):
    q, k, v = clustered(machine, 1024)
    q.requires_grad_()
    out = tilewright.attention(q, k, v, density=0.1)
    assert out.requires_grad
    assert torch.equal(out, tilewright.attention(q, k, v))


def test_it_compiles_whole(machine):
    q, k, v = clustered(machine, 1024)
    attend = torch.compile(tilewright.attention, fullgraph=True, backend=machine.backend)
    options = {"density": 0.2, "dense_tokens": 3}
    assert torch.equal(attend(q, k, v, **options), tilewright.attention(q, k, v, **options))
    torch.library.opcheck(_ops.sparse_attention, (q, k, v, 0.2))


def test_a_graph_chooses_anew_at_each_replay(gpu):
    first, second = clustered(gpu, 2048), clustered(gpu, 2048)
    expected = tilewright.attention(*second, density=0.2)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = tilewright.attention(*first, density=0.2)
    for held, new in zip(first, second, strict=True):
        held.copy_(new)
    graph.replay()
    assert torch.equal(out, expected)


def test_patch_applies_it_to_long_self_attention_only(machine, monkeypatch):
    monkeypatch.setattr(policies, "LEAST_SPARSE_TOKENS", 1024)
    tensors = clustered(machine, 1024)
    q, k, v = (x.transpose(1, 2).contiguous() for x in tensors)
    short = [x[:, :, :900] for x in (q, k, v)]

    def calls():
        attend = functional.scaled_dot_product_attention
        others = attend(*short), attend(short[0], k, v), attend(q, k, v, is_causal=True)
        return attend(q, k, v), *others

    with tilewright.patch():
        dense = calls()
    with tilewright.patch(density=0.2, dense_tokens=5):
        sparse = calls()
        compiled = torch.compile(calls, fullgraph=True, backend=machine.backend)()
        asked = tilewright.scaled_dot_product_attention(q, k, v, precision="exact")
    expected = tilewright.attention(*tensors, density=0.2, dense_tokens=5).transpose(1, 2)
    assert torch.equal(sparse[0], expected)
    assert sparse[0].stride() == dense[0].stride()
    assert not torch.equal(sparse[0], dense[0])
    assert all(map(torch.equal, (asked, *sparse[1:]), dense))
    assert all(map(torch.equal, compiled, sparse))
    assert policies.active is None
