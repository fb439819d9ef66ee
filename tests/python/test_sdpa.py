import itertools
import types

import pytest
import torch
from torch.nn import functional
from torch.nn.attention.bias import causal_lower_right

import tilewright
from reference import assert_attention_close
from tilewright import _counts, _native

TORCH_SDPA = functional.scaled_dot_product_attention


def inputs(m, seq_len=70, kv_heads=4, head_dim=64, **like):
    return {
        "query": m.randn(2, 4, seq_len, head_dim, **like),
        "key": m.randn(2, kv_heads, 90, head_dim, **like),
        "value": m.randn(2, kv_heads, 90, head_dim, **like),
    }


def mask(m, *shape):
    return m.randn(*shape) > -0.5


def exact(arguments):
    wide = {name: arguments[name].double() for name in ("query", "key", "value")}
    return TORCH_SDPA(**{**arguments, **wide}).to(arguments["query"].dtype)


SERVED = {
    "narrow_values": lambda m: {**inputs(m), "value": m.randn(2, 4, 90, 32)},
    "plain": inputs,
    "tokens_first": lambda m: {**inputs(m), "query": m.randn(2, 70, 4, 64).transpose(1, 2)},
    "causal_is_top_left": lambda m: {**inputs(m), "is_causal": True},
    "causal_one_query": lambda m: {**inputs(m, 1), "is_causal": True},
    "grouped": lambda m: {**inputs(m, kv_heads=2), "enable_gqa": True, "scale": 0.1},
    "key_padding": lambda m: {**inputs(m), "attn_mask": mask(m, 2, 1, 1, 90)},
    "shared_padding": lambda m: {**inputs(m), "attn_mask": mask(m, 1, 90)},
    "expanded_padding": lambda m: {
        **inputs(m),
        "attn_mask": mask(m, 2, 1, 1, 180)[..., ::2].expand(2, 4, 70, 90),
    },
    "expanded_rows": lambda m: {
        **inputs(m),
        "attn_mask": mask(m, 2, 1, 1, 90).expand(2, 4, 70, 90),
    },
    "expanded_keys": lambda m: {**inputs(m), "key": m.randn(1, 1, 90, 64).expand(2, 4, 90, 64)},
    "channels_apart": lambda m: {**inputs(m), "key": m.randn(2, 4, 64, 90).mT},
    "misaligned": lambda m: {**inputs(m), "value": m.randn(2, 4, 90, 65)[..., 1:]},
}

REFUSED = {
    "dropout": lambda m: {**inputs(m), "dropout_p": 1.0},
    "dtype": lambda m: inputs(m, dtype=torch.float32),
    "head_dim": lambda m: inputs(m, head_dim=20),
    "4097": lambda m: dict(zip(("query", "key", "value"), m.randn(3, 1, 4097, 2, 8), strict=True)),
    "rank": lambda m: {name: x[0] for name, x in inputs(m).items()},
    "broadcast": lambda m: inputs(m, kv_heads=1),
    "differ": lambda m: {**inputs(m), "value": m.randn(1, 4, 90, 64)},
    "scale": lambda m: {**inputs(m), "scale": -0.1},
}


@pytest.mark.parametrize("case", SERVED)
def test_means_what_pytorch_means(machine, case):
    arguments = SERVED[case](machine)
    assert_attention_close(tilewright.scaled_dot_product_attention(**arguments), exact(arguments))
    assert (machine.launches(), tilewright.counts().fallbacks) == (1, {})


@pytest.mark.parametrize("case", ["plain", "tokens_first"])
def test_the_output_is_laid_out_as_the_query(machine, case):
    arguments = SERVED[case](machine)
    out = tilewright.scaled_dot_product_attention(**arguments)
    assert out.stride() == arguments["query"].stride()
    results = torch.library.opcheck(torch.ops.tilewright.sdpa.default, tuple(arguments.values()))
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("case", SERVED)
def test_the_output_has_pytorchs_strides(gpu, case):
    arguments = SERVED[case](gpu)
    query = arguments["query"]
    queries = [query[:1].expand_as(query), query[:, :1].expand_as(query)]
    for order in itertools.permutations(range(3)):
        stored = torch.empty_permuted(query.shape, (*order, 3), dtype=query.dtype, device="cuda")
        queries.append(stored.copy_(query))
    for query in queries:
        given = {**arguments, "query": query}
        ours, theirs = tilewright.scaled_dot_product_attention(**given), TORCH_SDPA(**given)
        assert ours.squeeze().stride() == theirs.squeeze().stride(), query.stride()
        assert_attention_close(ours, exact(given))
    assert gpu.launches() == len(queries)


def test_a_query_stored_sequence_first_gives_an_output_that_is(machine):
    arguments = {**inputs(machine), "query": machine.randn(70, 2, 4, 64).permute(1, 2, 0, 3)}
    assert tilewright.scaled_dot_product_attention(**arguments).permute(2, 0, 1, 3).is_contiguous()
    results = torch.library.opcheck(torch.ops.tilewright.sdpa.default, tuple(arguments.values()))
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("cause", REFUSED)
def test_the_rest_goes_to_pytorch_and_is_counted(machine, cause):
    arguments = REFUSED[cause](machine)
    outputs = []
    for function in (tilewright.scaled_dot_product_attention, TORCH_SDPA):
        torch.manual_seed(1)
        outputs.append(function(**arguments))
    torch.testing.assert_close(*outputs, rtol=0, atol=0, equal_nan=True)
    ((reason, count),) = tilewright.counts().fallbacks.items()
    assert cause in reason
    assert (count, machine.launches()) == (1, 0)


def test_a_fallback_is_logged_once(caplog, monkeypatch):
    monkeypatch.setattr(_counts, "_logged", set())
    x = torch.ones(1, 1, 4, 8)
    for _ in range(3):
        tilewright.scaled_dot_product_attention(x, x, x)
    assert ["cpu tensors" in message for message in caplog.messages] == [True]
    assert tilewright.counts().fallbacks == {"cpu tensors": 3}


def test_autocast_brings_fp32_to_the_kernels(gpu):
    arguments = inputs(gpu, dtype=torch.float32)
    with torch.autocast("cuda", torch.bfloat16):
        out = tilewright.scaled_dot_product_attention(**arguments)
    assert_attention_close(out, exact({name: x.bfloat16() for name, x in arguments.items()}))
    assert gpu.launches() == 1


def test_a_pytorch_kernel_that_won_the_tuning_is_used(gpu, monkeypatch):
    answer = types.SimpleNamespace(origin=0, stale=0, faster_baseline=b"flash")
    monkeypatch.setattr(_native, "query", lambda *_: answer)
    arguments = inputs(gpu)
    out = tilewright.scaled_dot_product_attention(**arguments)
    assert_attention_close(out, exact(arguments))
    assert tilewright.counts().fallbacks == {"a PyTorch kernel that was faster in tuning": 1}


def test_patches_nest_and_end_in_any_order():
    with pytest.raises(KeyError), tilewright.patch():
        permanent = tilewright.patch()
        raise KeyError
    assert functional.scaled_dot_product_attention is not TORCH_SDPA
    permanent.undo()
    permanent.undo()
    assert functional.scaled_dot_product_attention is TORCH_SDPA


def test_patch_refuses_an_unknown_precision():
    with pytest.raises(ValueError, match=r"precision.*sloppy"):
        tilewright.patch(precision="sloppy")
    assert functional.scaled_dot_product_attention is TORCH_SDPA


def test_pytorchs_causal_bias_works_under_a_patch(machine):
    arguments = inputs(machine)
    lower_right = torch.ones(70, 90, dtype=torch.bool, device=machine.device).tril(20)
    with tilewright.patch():
        out = functional.scaled_dot_product_attention(
            **arguments, attn_mask=causal_lower_right(70, 90)
        )
    assert_attention_close(out, exact({**arguments, "attn_mask": lower_right}))


@pytest.mark.parametrize("dynamic", [False, True])
def test_patched_code_compiles_to_one_graph_with_its_fallbacks(machine, dynamic):
    @torch.compile(fullgraph=True, dynamic=dynamic, backend=machine.backend)
    def both(served, refused):
        return [functional.scaled_dot_product_attention(**each) for each in (served, refused)]

    cases = SERVED["key_padding"](machine), REFUSED["broadcast"](machine)
    with tilewright.patch():
        both(*cases)
        with torch.compiler.set_stance("fail_on_recompile"):
            outputs = both(*cases)
    for out, arguments in zip(outputs, cases, strict=True):
        assert_attention_close(out, exact(arguments))
    assert machine.launches() == 2
    assert list(tilewright.counts().fallbacks) == ["shapes that broadcast or differ"]
