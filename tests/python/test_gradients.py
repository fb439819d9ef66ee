"""Gradients against autograd through the references in fp64."""

import random

import pytest
import torch
from torch.nn import functional
from torch.nn.attention import flex_attention as flex

import reference
import tilewright
from reference import relative_error
from tilewright import _ops


def gradients(function, inputs, d_outs=None):
    """Of each input, for given or for seeded gradients of the outputs."""
    leaves = {name: x.detach().requires_grad_() for name, x in inputs.items()}
    outputs = function(**leaves)
    outputs = [outputs] if isinstance(outputs, torch.Tensor) else list(outputs)
    generator = torch.Generator().manual_seed(1)
    d_outs = d_outs or [torch.randn(x.shape, generator=generator).bfloat16().to(x) for x in outputs]
    found = torch.autograd.grad(outputs, list(leaves.values()), d_outs)
    return dict(zip(leaves, found, strict=True))


def assert_gradients(ours, exact, inputs, d_outs=None):
    found = gradients(ours, inputs, d_outs)
    wide = {name: x.double() for name, x in inputs.items()}
    expected = gradients(exact, wide, d_outs and [x.double() for x in d_outs])
    unit = max(torch.finfo(x.dtype).eps for x in inputs.values())
    for name, x in inputs.items():
        assert (found[name].shape, found[name].dtype) == (x.shape, x.dtype), name
        # A sink's gradient is one sum of terms that cancel.
        assert relative_error(found[name], expected[name]) < unit * (4 if name == "sinks" else 1), (
            name
        )
    return found


def qkv(machine, batch=2, queries=70, keys=90, heads=4, kv_heads=2, size=64, dtype=torch.bfloat16):
    return {
        "q": machine.randn(batch, queries, heads, size, dtype=dtype),
        "k": machine.randn(batch, keys, kv_heads, size, dtype=dtype),
        "v": machine.randn(batch, keys, kv_heads, size, dtype=dtype),
    }


def exact_attention(block_size=(128, 128), deterministic=False, **options):
    return lambda **inputs: reference.attention(
        **inputs, **options, block_m=block_size[0], block_n=block_size[1]
    )


def random_call(machine, dice):
    batch, kv_heads, size = (
        dice.randint(1, 3),
        dice.randint(1, 3),
        dice.choice([32, 64, 72, 128, 256]),
    )
    heads, dtype = kv_heads * dice.choice([1, 1, 4]), dice.choice([torch.bfloat16, torch.float16])
    queries, keys = dice.randint(20, 400), dice.randint(20, 400)
    inputs = qkv(machine, batch, queries, keys, heads, kv_heads, size, dtype)
    choices = {"causal": True, "top_left": True, "window": 37, "softcap": 2.0, "scale": 0.05}
    choices |= {"return_lse": True, "deterministic": True}
    options = {name: value for name, value in choices.items() if dice.random() < 0.3}
    if dice.random() < 0.3:
        inputs["sinks"] = machine.randn(heads, dtype=torch.float32)
    if dice.random() < 0.25:
        inputs |= {name: inputs[name].flatten(0, 1) for name in "qkv"}
        for name, total in (("cu_seqlens_q", batch * queries), ("cu_seqlens_k", batch * keys)):
            options[name] = machine.ints([0, *sorted(dice.sample(range(total - 3), 2)), total - 3])
        return inputs, options
    if dice.random() < 0.3:
        options["key_mask"] = machine.randn(batch, keys) > -0.5
    if dice.random() < 0.2:
        options["kv_lens"] = machine.ints([dice.randint(10, keys) for _ in range(batch)])
    kind = dice.choice(["additive", "additive", "bool", "blocks", None, None])
    if kind == "additive":
        shape = dice.choice([(batch, heads, queries, keys), (queries, keys), (batch, 1, 1, keys)])
        inputs["mask"] = machine.randn(*shape, dtype=dice.choice([dtype, torch.float32]))
    elif kind == "bool":
        options["mask"] = machine.randn(heads, queries, keys) > 0
    elif kind == "blocks":
        options["block_mask"] = machine.randn(1, heads, -(-queries // 64), -(-keys // 64)) > -0.5
        options["block_size"] = (64, 64)
    return inputs, options


@pytest.mark.parametrize("seed", range(32))
def test_attention_over_shapes_and_features(machine, seed):
    inputs, options = random_call(machine, random.Random(seed))
    assert_gradients(
        lambda **given: tilewright.attention(**given, **options), exact_attention(**options), inputs
    )
    assert machine.launches("backward") == 1


def test_a_row_that_sees_no_key_gives_zeros(machine):
    inputs = qkv(machine, queries=100, keys=30)
    found = gradients(lambda **given: tilewright.attention(**given, causal=True), inputs)
    assert not found["q"][:, :70].any()
    assert all(x.isfinite().all() and x.any() for x in found.values())


@pytest.mark.parametrize(("queries", "keys"), [(0, 9), (9, 0)])
def test_an_empty_side_gives_zeros(gpu, queries, keys):
    found = gradients(tilewright.attention, qkv(gpu, queries=queries, keys=keys))
    assert not any(x.any() for x in found.values())


def test_the_least_scale_gives_even_weights(machine):
    inputs = qkv(machine)
    found = gradients(lambda **given: tilewright.attention(**given, scale=2e-38), inputs)
    assert relative_error(found["v"], gradients(exact_attention(scale=2e-38), inputs)["v"]) < 0.01


@pytest.mark.parametrize("kind", ["scalar", "rows", "strided", "unaligned"])
def test_a_gradient_may_have_any_strides(machine, kind):
    d_out = {
        "scalar": machine.randn(1).expand(2, 70, 4, 64),
        "rows": machine.randn(64).expand(2, 70, 4, 64),
        "strided": machine.randn(64, 4, 70, 2).permute(3, 2, 1, 0),
        "unaligned": machine.randn(2, 70, 4, 67)[..., 3:],
    }[kind]
    assert_gradients(tilewright.attention, exact_attention(), qkv(machine), [d_out])


def test_the_log_sum_exp_alone_carries_a_gradient(machine):
    inputs = qkv(machine)
    v = inputs.pop("v")
    assert_gradients(
        lambda q, k: tilewright.attention(q, k, v, return_lse=True)[1].sum(),
        lambda q, k: reference.attention(q, k, v, return_lse=True)[1].sum(),
        inputs,
    )


def training_arguments(q, k, v, mask=None, seed=None):
    return (
        *(
            q,
            k,
            v,
            None,
            mask,
            True,
            None,
            False,
            *[None] * 6,
            0,
            0,
            None,
            128,
            128,
            "none",
            [],
            [],
        ),
        *([], 0.0 if seed is None else 0.2, seed, _ops.AS_QUERY, None, True),
    )


@pytest.mark.parametrize("change", [lambda x: x[:, 1:], torch.Tensor.float, torch.Tensor.cpu])
def test_a_wrong_gradient_is_refused_by_name(gpu, change):
    arguments = training_arguments(*qkv(gpu).values())
    out, lse = _ops.training_attention(*arguments)
    with pytest.raises((RuntimeError, ValueError), match="d_out"):
        _ops.attention_backward(change(out), None, out, lse, False, *arguments)
    assert gpu.launches("backward") == 0


@pytest.mark.parametrize("shape", [(1, 4, 7, 7), (2, 1, 7, 7), (7, 7), (4, 1, 7), (7,)])
def test_a_packed_batch_has_a_deterministic_mask_gradient(machine, shape):
    inputs = {name: machine.randn(12, 4 if name == "q" else 2, 32) for name in "qkv"}
    starts = machine.ints([0, 5, 12])
    packed = {"cu_seqlens_q": starts, "cu_seqlens_k": starts, "max_seq_len": 2, "max_kv_len": 2}
    assert_gradients(
        lambda **x: tilewright.attention(**x, **packed, deterministic=True),
        lambda **x: reference.attention(**x, **packed)[0],
        inputs | {"mask": machine.randn(*shape)},
    )


def test_attention_trains_into_slices_of_one_buffer(machine):
    def ours(q, k, v):
        joint = q.new_empty(2, *q.shape)
        for causal, out in zip((False, True), (joint[0], joint[1]), strict=True):
            tilewright.attention(q, k, v, causal=causal, out=out)
        return joint

    def exact(q, k, v):
        return torch.stack([reference.attention(q, k, v, causal)[0] for causal in (False, True)])

    assert_gradients(ours, exact, qkv(machine, 1, 20, 20, 2, 2))


@pytest.mark.parametrize("by_mode", [False, True])
def test_deterministic_gradients_repeat_their_bits(gpu, by_mode):
    inputs = qkv(gpu, 2, 1500, 1500, 8, 2) | {"mask": gpu.randn(1500, 1500)}
    torch.use_deterministic_algorithms(by_mode)
    try:
        first, *others = (
            gradients(lambda **x: tilewright.attention(**x, deterministic=not by_mode), inputs)
            for _ in range(5)
        )
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(torch.equal(first[name], other[name]) for other in others for name in inputs)


def test_dropout_follows_the_generator_and_has_its_gradient(machine):
    inputs = qkv(machine)

    def dropped(**given):
        torch.manual_seed(5)
        return tilewright.attention(**given, causal=True, dropout_p=0.25)

    torch.manual_seed(5)
    seed = torch.randint(2**62, (1,), device=machine.device)
    assert_gradients(dropped, exact_attention(causal=True, dropout=(0.25, seed)), inputs)
    first = dropped(**inputs)
    assert not torch.equal(first, tilewright.attention(**inputs, causal=True, dropout_p=0.25))


def test_dropout_drops_its_share_independently(machine):
    zeros = torch.zeros(4, 512, 8, 64, device=machine.device, dtype=torch.bfloat16)
    each_key = torch.eye(64).to(zeros)[None, :, None].expand(4, 64, 8, 64)
    weights = tilewright.attention(zeros, zeros[:, :64], each_key, dropout_p=0.3).float() * 64
    assert weights.mean().item() == pytest.approx(1, abs=0.01)
    kept = (weights > 0).float() - 0.7
    assert kept.mean().abs() < 0.002
    for axis in range(4):
        assert (kept * kept.roll(1, axis)).mean().abs() < 0.001


@pytest.mark.parametrize("chance", [-0.1, 1.0, float("nan")])
def test_a_bad_dropout_is_refused(machine, chance):
    with pytest.raises(ValueError, match="dropout_p"):
        tilewright.attention(**qkv(machine), dropout_p=chance)


def test_what_has_no_backward_pass_is_exact_or_raises(machine):
    inputs = qkv(machine, keys=96)
    assert_gradients(
        lambda **x: tilewright.attention(**x, precision="int8_fp8"), exact_attention(), inputs
    )
    q, k, v = inputs.values()
    out = tilewright.attention(q.requires_grad_(), k, v)
    (dq,) = torch.autograd.grad(out.sum(), q, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        dq.sum().backward()
    paged = {"block_table": machine.ints([[0], [1]]), "kv_lens": machine.ints([9, 9])}
    with pytest.raises(RuntimeError, match="paged keys"):
        tilewright.attention(q, k, v, **paged)


@pytest.mark.parametrize("kind", ["causal", "keys", "bias"])
def test_sdpa_trains(machine, kind):
    inputs = {name: x.transpose(1, 2) for name, x in qkv(machine).items()}
    options = {"enable_gqa": True, "is_causal": kind == "causal"}
    if kind == "keys":
        options["attn_mask"] = machine.randn(2, 1, 1, 90) > 0
    if kind == "bias":
        inputs["attn_mask"] = machine.randn(4, 70, 90)

    def through(function):
        return lambda q, k, v, **mask: function(q, k, v, **mask, **options)

    ours, theirs = tilewright.scaled_dot_product_attention, functional.scaled_dot_product_attention
    assert_gradients(through(ours), through(theirs), inputs)
    assert (machine.launches("backward"), tilewright.counts().fallbacks) == (1, {})


@pytest.mark.parametrize("is_compiled", [False, True])
def test_flex_attention_trains(machine, is_compiled, monkeypatch):
    if machine.device == "cpu":  # where PyTorch refuses gradients before it reaches our op
        monkeypatch.setattr(flex, "_validate_device", lambda *_: None)
    inputs = {name: x.transpose(1, 2) for name, x in qkv(machine, 1, 150, 150, 2, 2).items()}
    slopes = torch.tensor([0.02, 0.05], device=machine.device)

    def score_mod(score, b, h, i, j):
        return 2 * torch.tanh(score) + slopes[h] * (j - i)

    blocks = flex.create_block_mask(lambda b, h, i, j: j <= i, 1, 1, 150, 150, machine.device)

    def ours(q, k, v):
        return tilewright.flex_attention(q, k, v, score_mod, blocks, return_lse=True)

    def exact(q, k, v):
        at = torch.arange(150, device=machine.device)
        scores = score_mod(q @ k.mT / 8, 0, at[:2, None, None], at[:, None], at)
        scores = scores.masked_fill(at > at[:, None], -torch.inf)
        return scores.softmax(-1) @ v, scores.logsumexp(-1)

    if is_compiled:
        ours = torch.compile(ours, fullgraph=True, backend=machine.backend)
    assert_gradients(ours, exact, inputs)
    assert machine.launches("backward") == 1


ROTARY = {
    "plain": ({}, {}),
    "wide": ({"wide_tables": True, "interleaved": True}, {}),
    "rms": ({"rounds_twice": True}, {"q_norm": 64, "k_norm": 64}),
    "across_heads": ({"weight_offset": 1.0}, {"q_norm": 256, "k_norm": 128}),
    "layer": ({"norm": "layer"}, dict.fromkeys(("q_norm", "k_norm", "q_bias", "k_bias"), 64)),
    "bare_norm": ({"norm": "rms"}, {}),
}


@pytest.mark.parametrize("target", ["new", "in_place", "out", "slices"])
@pytest.mark.parametrize("name", ROTARY)
def test_rotary_and_its_norms(machine, name, target):
    options, widths = ROTARY[name]
    inputs = {"q": machine.randn(2, 50, 4, 64), "k": machine.randn(2, 50, 2, 64)}
    inputs |= {each: machine.randn(width) for each, width in widths.items()}
    cos, sin = machine.randn(2, 50, 1, 24)

    def ours(q, k, **affine):
        q, k = q * 1, k * 1
        where = {"in_place": True} if target == "in_place" else {}
        if target == "out":
            where["out"] = torch.empty_like(q), torch.empty_like(k)
        if target == "slices":
            joint = q.new_empty(2, 50, 6, 64)
            where["out"] = joint[:, :, :4], joint[:, :, 4:]
        results = tilewright.rotary(q, k, cos, sin, **options, **affine, **where)
        return (q, k) if target == "in_place" else where.get("out", results)

    def exact(q, k, **affine):
        norm = {"layer": 2, "rms": 1, None: int(bool(affine))}[options.get("norm")]
        named = options | {"norm": norm, "across_heads": name == "across_heads", "eps": 1e-6}
        return reference.rotary(q, k, cos.double(), sin.double(), **named, **affine)

    assert_gradients(ours, exact, inputs)
    assert machine.launches("backward") == 1


def test_the_ops_pass_opcheck(machine):
    q, k, v = (x.requires_grad_() for x in qkv(machine).values())
    mask, seed = machine.randn(70, 90).requires_grad_(), machine.ints([7]).long()
    torch.library.opcheck(_ops.training_attention, training_arguments(q, k, v, mask, seed))
    weight, (cos, sin) = machine.randn(64).requires_grad_(), machine.randn(2, 70, 1, 32)
    torch.library.opcheck(_ops.training_rotary, (q, None, cos, sin))
    norm = (False, None, False, _ops.RMS_NORM, False, False, 1e-6, 0.0, weight)
    torch.library.opcheck(_ops.training_rotary, (q, None, cos, sin, *norm))
