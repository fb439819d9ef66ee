"""Caches as engines hold them, and transformers' continuous batching."""

import pytest
import torch

import reference
import tilewright
from reference import assert_attention_close, relative_error

FP8 = torch.float8_e4m3fn


def paged(machine, page_size, lengths, dtype=torch.bfloat16, is_head_major=False):
    """k and v lie side by side in one pool, as in vLLM."""
    columns = -(-max(lengths) // page_size)
    pages = len(lengths) * columns
    pool = machine.randn(pages, 2, page_size, 128, dtype=dtype).transpose(1, 2)
    k, v = (pool if is_head_major else pool.contiguous()).chunk(2, -1)
    table = torch.randperm(pages, device=machine.device).int().view(-1, columns)
    return k, v, {"block_table": table, "kv_lens": machine.ints(lengths)}


@pytest.mark.parametrize(("page_size", "is_head_major"), [(1, False), (24, True), (64, True)])
@pytest.mark.parametrize("queries", [1, 40])
def test_an_fp8_cache_gives_exact_attention_over_its_values(
    machine, queries, page_size, is_head_major
):
    k, v, options = paged(machine, page_size, [900, 45, 300], FP8, is_head_major)
    options |= {"k_scale": machine.randn(2).float().abs(), "v_scale": machine.ints([3]).float()}
    q = machine.randn(3, queries, 8, 64)
    with torch.autocast(machine.device, torch.bfloat16):
        out = tilewright.attention(q, k, v, causal=True, **options)
    assert relative_error(out, *reference.attention(q.double(), k, v, True, **options)) < 0.003


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"k_scale": None}, "k_scale"),
        ({"v_scale": torch.ones(3)}, "v_scale"),
        ({"k_scale": torch.ones(1).half()}, "k_scale"),
    ],
)
def test_a_bad_scale_is_refused_before_any_launch(gpu, change, words):
    k, v, options = paged(gpu, 16, [90], FP8)
    scales = {"k_scale": torch.ones(1), "v_scale": torch.ones(2)} | change
    options |= {name: x.cuda() for name, x in scales.items() if x is not None}
    with pytest.raises(ValueError, match=words):
        tilewright.attention(gpu.randn(1, 1, 8, 64), k, v, **options)
    assert gpu.launches() == 0


def test_a_number_in_the_place_of_a_scale_is_refused_by_name(machine):
    k, v, options = paged(machine, 16, [90], FP8)
    q, scales = machine.randn(1, 1, 2, 64), {"k_scale": 0.5, "v_scale": machine.ints([1]).float()}
    with pytest.raises(RuntimeError, match="k_scale"):
        tilewright.attention(q, k, v, **options, **scales)
    with pytest.raises(RuntimeError, match="k_scale"):
        tilewright.append_kv(q, q, q, k, v, machine.ints([[0]]), **scales)


def test_append_kv_turns_only_a_latent_caches_last_channels(machine):
    q, (cos, sin) = machine.randn(1, 3, 4, 64), machine.randn(2, 3, 32)
    new, slots = machine.randn(1, 3, 1, 576), machine.ints([[0, 1, 2]])
    cache = torch.zeros_like(new)
    with pytest.raises(ValueError, match="would turn the values"):
        tilewright.append_kv(new, new, None, cache, None, slots, cos, sin)
    latent, k = new.split([512, 64], -1)
    tilewright.append_kv(q, k, latent, cache[..., 512:], cache[..., :512], slots, cos, sin)
    assert torch.equal(cache, torch.cat([latent, tilewright.rotary(q, k, cos, sin)[1]], -1))


@pytest.mark.parametrize("heads", [16, 128])
def test_latent_attention_takes_its_values_from_the_keys(machine, heads):
    q, k = machine.randn(3, 1, heads, 576), machine.randn(3, 700, 1, 576)
    options = {"scale": 192**-0.5, "kv_lens": machine.ints([700, 1, 333])}
    with tilewright._native.recording() as calls:
        out = tilewright.attention(q, k, k[..., :512], **options)
    assert_attention_close(out, *reference.attention(q, k, k[..., :512], **options))
    assert all("shared_kv=1" in problem for _, problem in calls)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_out_may_be_a_slice(machine, is_compiled):
    k, v, options = paged(machine, 16, [400, 45])
    q, buffer = machine.randn(2, 3, 8, 64), machine.randn(2, 5, 8, 64)
    rest = buffer[:, 3:].clone()

    def call(buffer):
        return tilewright.attention(q, k, v, **options, out=buffer[:, :3], return_lse=True)[1]

    lse = (torch.compile(call, fullgraph=True, backend=machine.backend) if is_compiled else call)(
        buffer
    )
    expected = reference.attention(q, k, v, **options, return_lse=True)
    assert_attention_close(buffer[:, :3], expected[0])
    torch.testing.assert_close(lse, expected[1], rtol=0, atol=1e-3)
    assert torch.equal(buffer[:, 3:], rest)


def test_one_graph_serves_any_lengths(gpu):
    k, v, options = paged(gpu, 16, [5000] * 6)
    q = gpu.randn(6, 1, 8, 64)
    tilewright.attention(q, k, v, **options)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = tilewright.attention(q, k, v, **options)
    for lengths in ([5000, 1, 2, 3, 0, 70], [9] * 6, [0, 0, 0, 0, 0, 4999]):
        options["kv_lens"].copy_(gpu.ints(lengths))
        graph.replay()
        assert_attention_close(out, *reference.attention(q, k, v, **options))


@pytest.mark.parametrize("by_mode", [False, True])
def test_a_sequences_bits_do_not_depend_on_its_batch_mates(gpu, by_mode):
    k, v, options = paged(gpu, 16, [3000, 9000, 17, 700] * 8)
    q = gpu.randn(631, 8, 64)

    def first_row(sequences, starts):
        own = {name: x[:sequences] for name, x in options.items()} | {"deterministic": not by_mode}
        if starts is None:
            return tilewright.attention(q[:sequences, None], k, v, **own)[0]
        return tilewright.attention(q[: starts[-1]], k, v, **own, cu_seqlens_q=gpu.ints(starts))[0]

    torch.use_deterministic_algorithms(by_mode)
    try:
        assert torch.equal(first_row(1, None), first_row(32, None))
        assert torch.equal(first_row(1, [0, 1]), first_row(32, [0, 1, *range(601, 632)]))
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("dtype", [torch.bfloat16, FP8])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_append_kv_is_rotary_and_then_a_scatter(machine, dtype, is_compiled):
    q, k, v = machine.randn(7, 12, 64).split([8, 2, 2], 1)
    (cos, sin), weight = machine.randn(2, 50, 1, 32), machine.randn(64)
    options = {"q_norm": weight, "k_norm": weight, "position_ids": machine.ints([9] * 7).long()}
    scale = machine.ints([1, 200]).float() / 200
    scales = {"k_scale": scale, "v_scale": scale} if dtype == FP8 else {}
    pool = torch.zeros(4, 5, 2, 128, device=machine.device, dtype=dtype)
    slots = machine.ints([3, 19, -1, 20, 0, 7, 8]).long()

    def call(pool):
        return tilewright.append_kv(
            q, k, v, *pool.chunk(2, -1), slots, cos, sin, **options, **scales
        )

    if is_compiled:
        call = torch.compile(call, fullgraph=True, backend=machine.backend)
    new_q = call(pool)
    assert machine.launches("rotary") == 1
    options["position_ids"] = options["position_ids"][None]
    expected_q, new_k = tilewright.rotary(q[None], k[None], cos, sin, **options)
    rows = torch.cat([new_k[0], v], -1).float()
    expected = torch.zeros(20, 2, 128, device=machine.device)
    expected[[3, 19, 0, 7, 8]] = (rows / scale[:, None] if scales else rows)[[0, 1, 4, 5, 6]]
    assert relative_error(new_q, expected_q[0]) < 1e-3
    assert relative_error(pool.flatten(0, 1), expected.clamp(-448, 448).to(dtype)) < 0.01


SMALL = {"vocab_size": 100, "hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 2}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32, "pad_token_id": 0}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize(
    ("family", "settings"),
    [("llama", {}), ("gemma2", {"sliding_window": 8, "attn_logit_softcapping": 0.5})],
)
def test_continuous_batching_gives_eagers_logits(machine, family, settings, dtype):
    """In fp32 the kernels step aside."""
    transformers = pytest.importorskip("transformers")
    config = transformers.AutoConfig.for_model(family, **SMALL, **settings, initializer_range=0.08)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="tilewright")
    model = model.to(machine.device, dtype).eval()
    prompts = [torch.randint(1, 100, (length,)).tolist() for length in (40, 3, 17)]
    results = model.generate_batch(
        prompts,
        transformers.GenerationConfig(max_new_tokens=5, do_sample=False, eos_token_id=-1),
        transformers.ContinuousBatchingConfig(
            block_size=16, num_blocks=32, max_batch_tokens=24, return_logprobs=True
        ),
        progress_bar=False,
    )
    is_served = dtype == torch.bfloat16
    assert (machine.launches() > 0, not tilewright.counts().fallbacks) == (is_served, is_served)
    assert len(results) == len(prompts)
    model.float().set_attn_implementation("eager")
    for result in results.values():
        tokens = torch.tensor([*result.prompt_ids, *result.generated_tokens], device=machine.device)
        with torch.no_grad():
            expected = (
                model(tokens[None]).logits[0, -6:-1].log_softmax(-1).gather(1, tokens[-5:, None])
            )
        assert result.logprobs == pytest.approx(
            expected.flatten().tolist(), abs=0.08 if is_served else 1e-3
        )


@torch.no_grad()
def test_deepseek_runs_on_the_kernels(machine):
    transformers = pytest.importorskip("transformers")
    settings = SMALL | {"num_key_value_heads": 4, "q_lora_rank": 32, "kv_lora_rank": 32}
    del settings["head_dim"]
    config = transformers.AutoConfig.for_model("deepseek_v3", **settings)
    model = transformers.AutoModel.from_config(config, attn_implementation="tilewright")
    model = model.to(machine.device, torch.bfloat16).eval()
    tokens = torch.randint(1, 100, (2, 50), device=machine.device)
    out = model(tokens).last_hidden_state
    assert (machine.launches(), tilewright.counts().fallbacks) == (2, {})
    model.set_attn_implementation("eager")
    assert relative_error(out, model(tokens).last_hidden_state) < 0.01
