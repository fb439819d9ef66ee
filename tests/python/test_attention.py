from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import reference
import tilewright
from reference import assert_attention_close
from tilewright import _native


def dense(m, seq_len=150, kv_len=200, heads=4, kv_heads=2, dtype=torch.bfloat16):
    k, v = m.randn(2, 2, kv_len, kv_heads, 64, dtype=dtype)
    return m.randn(2, seq_len, heads, 64, dtype=dtype), k.clone(), v.clone()


def packed(m):
    starts = {"cu_seqlens_q": m.ints([0, 30, 30, 170]), "cu_seqlens_k": m.ints([0, 50, 60, 260])}
    qkv = m.randn(170, 4, 64), m.randn(260, 2, 64), m.randn(260, 2, 64)
    return qkv, {**starts, "causal": True, "max_seq_len": 140, "max_kv_len": 200}


def paged(m, q):
    pages = {"block_table": m.ints([[5, 0, 3], [1, 4, 2]]), "kv_lens": m.ints([40, 17])}
    return (q, m.randn(6, 16, 2, 64), m.randn(6, 16, 2, 64)), {**pages, "causal": True}


def narrow_values(m):
    q, k, v = dense(m)
    return q, k, v[..., :40]


def with_options(case, **more):
    return case[0], {**case[1], **more}


CASES = {
    "plain": lambda m: (dense(m, kv_heads=4), {}),
    "fp16_scaled": lambda m: (dense(m, dtype=torch.float16), {"scale": 0.2}),
    "fused_qkv": lambda m: (m.randn(2, 150, 3, 4, 64).unbind(2), {}),
    "causal": lambda m: (dense(m), {"causal": True}),
    "causal_with_blind_rows": lambda m: (dense(m, kv_len=100), {"causal": True}),
    "top_left": lambda m: (dense(m), {"causal": True, "top_left": True}),
    "top_left_one_query": lambda m: (dense(m, 1), {"causal": True, "top_left": True}),
    "decode": lambda m: (dense(m, 1, 3000), {"causal": True}),
    "window": lambda m: (dense(m), {"causal": True, "window": 33}),
    "softcap": lambda m: (dense(m), {"softcap": 1.5}),
    "sinks": lambda m: (dense(m), {"sinks": m.randn(4) + 4, "return_lse": True}),
    "fp32_sinks_in_decode": lambda m: (dense(m, 1, 3000), {"sinks": m.randn(4).float() + 8}),
    "narrow_values": lambda m: (narrow_values(m), {}),
    "narrow_values_lse": lambda m: (narrow_values(m), {"return_lse": True, "causal": True}),
    "lse": lambda m: (dense(m), {"return_lse": True}),
    "key_mask": lambda m: (dense(m), {"key_mask": m.randn(2, 200) > 0}),
    "kv_lens": lambda m: (dense(m), {"kv_lens": m.ints([200, 160]), "causal": True}),
    "packed": packed,
    "packed_with_padding": lambda m: with_options(
        packed(m), cu_seqlens_q=m.ints([0, 30, 30, 100]), return_lse=True
    ),
    "packed_lse": lambda m: with_options(packed(m), return_lse=True),
    "paged": lambda m: paged(m, m.randn(2, 1, 4, 64)),
    "packed_paged": lambda m: with_options(
        paged(m, m.randn(9, 4, 64)), cu_seqlens_q=m.ints([0, 8, 9])
    ),
}


def assert_matches_reference(result, qkv, options):
    out, *lse = result if options.get("return_lse") else [result]
    expected, *expected_lse = reference.attention(*qkv, **options)
    assert out.is_contiguous()
    assert_attention_close(out, expected)
    torch.testing.assert_close(lse, expected_lse, rtol=0, atol=5e-3)


@pytest.mark.parametrize("case", CASES)
def test_each_feature_matches_the_reference(machine, case):
    qkv, options = CASES[case](machine)
    assert_matches_reference(tilewright.attention(*qkv, **options), qkv, options)
    assert machine.launches() == 1


@pytest.mark.parametrize("case", ["plain", "sinks", "narrow_values", "packed_lse", "paged"])
def test_compiles_to_one_graph(machine, case):
    qkv, options = CASES[case](machine)
    compiled = torch.compile(
        lambda *qkv: tilewright.attention(*qkv, **options), fullgraph=True, backend=machine.backend
    )
    assert_matches_reference(compiled(*qkv), qkv, options)
    assert machine.launches() == 1


@pytest.mark.parametrize(
    ("sinks", "message"),
    [
        (lambda m: m.randn(3), r"sinks must have the shape \[4\]"),
        (lambda m: m.randn(4, dtype=torch.float16), "sinks must be fp32, not fp16"),
        (lambda m: m.randn(4).cpu(), "sinks must be on device 0"),
    ],
)
def test_bad_sinks_are_refused(gpu, sinks, message):
    with pytest.raises(ValueError, match=message):
        tilewright.attention(*dense(gpu), sinks=sinks(gpu))


def test_one_dynamic_graph_serves_every_length(machine):
    compiled = torch.compile(
        lambda *qkv: tilewright.attention(*qkv, causal=True),
        fullgraph=True,
        dynamic=True,
        backend=machine.backend,
    )
    compiled(*dense(machine, 30, 50))
    qkv = dense(machine)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_matches_reference(compiled(*qkv), qkv, {"causal": True})


@pytest.mark.parametrize(
    "case", ["causal", "sinks", "narrow_values_lse", "key_mask", "packed_lse", "paged"]
)
def test_passes_opcheck(machine, case):
    qkv, options = CASES[case](machine)
    ops = torch.ops.tilewright
    op = ops.attention if case == "causal" else ops.general_attention
    assert set(torch.library.opcheck(op.default, qkv, options).values()) == {"SUCCESS"}


@pytest.mark.parametrize("case", ["plain", "decode", "key_mask"])
def test_a_cuda_graph_replays_it_on_new_values(gpu, case):
    qkv, options = CASES[case](gpu)
    tilewright.attention(*qkv, **options)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = tilewright.attention(*qkv, **options)
    for _ in range(2):
        for tensor in qkv:
            tensor.normal_()
        graph.replay()
        assert_matches_reference(out, qkv, options)


def test_threads_launch_on_their_own_streams(gpu):
    def attend(_):
        with torch.cuda.stream(torch.cuda.Stream()):
            qkv = dense(gpu)
            assert_matches_reference(tilewright.attention(*qkv), qkv, {})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(attend, range(8)))
    assert gpu.launches() == 8


def test_autocast_chooses_the_dtype(gpu):
    qkv = dense(gpu, dtype=torch.float32)
    with torch.autocast("cuda", torch.float16):
        out = tilewright.attention(*qkv)
    assert_matches_reference(out, [x.half() for x in qkv], {})


def test_no_queries_give_nothing_and_no_keys_give_zeros(gpu):
    assert tilewright.attention(*dense(gpu, seq_len=0)).shape == (2, 0, 4, 64)
    assert not tilewright.attention(*dense(gpu, kv_len=0)).any()


def zeros(*shape, dtype=torch.bfloat16):
    return torch.zeros(shape, dtype=dtype)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "q must be on a CUDA device"),
        ({"q": zeros(8, 4, 64)}, r"q must have the 4 dimensions .* shape \[8, 4, 64\]"),
        ({"k": zeros(64)}, "k must have the 4 dimensions"),
        ({"q": zeros(*[1] * 7)}, "q must have at most 4 dimensions, not 7"),
        ({"q": zeros(1, 8, 4, 64, dtype=torch.float32)}, "q must be bf16 or fp16, not fp32"),
        ({"v": zeros(1, 8, 4, 64, dtype=torch.float64)}, "v has a dtype that no kernel takes"),
        ({"k": zeros(1, 8, 3, 64)}, "q's 4 heads must be a multiple of k's 3"),
        ({"scale": 0.0}, "scale must be positive, not 0"),
        ({"window": 0}, "window must be at least 1"),
        ({"softcap": -1.0}, "softcap must be positive"),
        ({"precision": "exact causal=1"}, "precision must be one word"),
        ({"block_table": zeros(1, 1, dtype=torch.int32)}, "block_table needs kv_lens"),
        ({"cu_seqlens_q": zeros(2, dtype=torch.int32)}, "cu_seqlens_q needs cu_seqlens_k"),
        ({"cu_seqlens_k": zeros(2, dtype=torch.int32)}, "cu_seqlens_k goes with cu_seqlens_q"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        tilewright.attention(**{**dict.fromkeys("qkv", zeros(1, 8, 4, 64)), **changes})


def test_bad_input_on_the_gpu_is_named_before_any_launch(gpu):
    q, k, v = dense(gpu)
    for changes, message in [
        ({"k": k.cpu()}, r"^k "),
        ({"v": v.half()}, "v must be bf16, not fp16"),
        ({"v": v[:, :100]}, "v must have the shape"),
        ({"q": gpu.randn(2, 150, 4, 128)[..., ::2]}, "q must have a last stride of 1, not 2"),
        ({"kv_lens": gpu.ints([1, 2]).long()}, "kv_lens must be int32, not int64"),
        ({"precision": "sloppy"}, "sloppy"),
    ]:
        with pytest.raises(ValueError, match=message):
            tilewright.attention(**{"q": q, "k": k, "v": v, **changes})
    assert gpu.launches() == 0


def test_ever_new_windows_are_right_and_share_their_kernels(gpu):
    qkv = dense(gpu)
    with _native.recording() as problems:
        for window in range(1, 200):
            assert_matches_reference(
                tilewright.attention(*qkv, window=window), qkv, {"window": window}
            )
    assert len(problems) <= 16 + 8
