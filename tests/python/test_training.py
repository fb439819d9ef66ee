"""Training steps under PyTorch's tools, and a whole model that learns."""

import contextlib
import copy

import pytest
import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import tilewright
from reference import relative_error
from tilewright import _tuning


def layer(machine, dropout_p=0.0):
    """A function with each of our ops, and its inputs."""
    cos, sin = machine.randn(2, 60, 1, 32)

    def forward(x, weight):
        q, k, v = x.bfloat16().unbind(2)
        q, k = tilewright.rotary(q, k, cos, sin, q_norm=weight, k_norm=weight)
        return tilewright.attention(q, k, v, causal=True, dropout_p=dropout_p, deterministic=True)

    return forward, [machine.randn(2, 60, 3, 2, 64), machine.randn(64)]


def step(forward, inputs, around=contextlib.nullcontext):
    leaves = [x.detach().requires_grad_() for x in inputs]
    with around():
        loss = forward(*leaves).float().square().sum()
    loss.backward()
    return [x.grad for x in leaves]


def seeded_step(*arguments):
    torch.manual_seed(3)
    return step(*arguments)


def assert_same(found, expected):
    assert all(x.any() and torch.equal(x, y) for x, y in zip(found, expected, strict=True))


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint_drops_the_same_weights_again(machine, is_reentrant):
    forward, inputs = layer(machine, 0.3)
    assert_same(
        seeded_step(lambda *x: checkpoint(forward, *x, use_reentrant=is_reentrant), inputs),
        seeded_step(forward, inputs),
    )


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint_outlives_its_patch(machine, is_reentrant):
    def attend(x):
        return functional.scaled_dot_product_attention(x, x, x, dropout_p=0.3)

    inputs = [machine.randn(2, 2, 60, 64)]
    found = seeded_step(
        lambda x: checkpoint(attend, x, use_reentrant=is_reentrant), inputs, tilewright.patch
    )
    assert relative_error(found[0], seeded_step(attend, inputs, tilewright.patch)[0]) < 0.005
    assert machine.launches("backward") == 2


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_a_compiled_step_is_one_graph(machine, is_dynamic):
    forward, inputs = layer(machine)
    compiled = torch.compile(forward, fullgraph=True, dynamic=is_dynamic, backend=machine.backend)
    for found, expected in zip(step(compiled, inputs), step(forward, inputs), strict=True):
        assert relative_error(found, expected) < 0.005
    assert machine.launches("backward") == 4


def test_compiled_dropout_under_a_checkpoint_has_the_gradient_of_its_output(machine):
    """The output is linear in v, so a gradient for other draws would miss it."""
    q, k, v, d_out = machine.randn(4, 2, 60, 2, 64)

    def attend(v):
        return tilewright.attention(q, k, v, dropout_p=0.5)

    compiled = torch.compile(
        lambda v: checkpoint(attend, v, use_reentrant=False),
        fullgraph=True,
        backend=machine.backend,
    )
    out = compiled(v.requires_grad_())
    (dv,) = torch.autograd.grad(out, v, d_out)
    torch.testing.assert_close(
        (dv.float() * v).sum((1, 3)), (out.float() * d_out).sum((1, 3)), rtol=0, atol=0.5
    )


def test_autocast_gives_fp32_leaves_their_gradients(gpu):
    q, k, v = gpu.randn(3, 2, 60, 2, 64, dtype=torch.float32)
    found = step(tilewright.attention, [q, k, v], lambda: torch.autocast("cuda", torch.bfloat16))
    expected = step(tilewright.attention, [x.bfloat16() for x in (q, k, v)])
    assert all(x.dtype == torch.float32 for x in found)
    assert max(map(relative_error, found, expected)) < 0.005


def test_a_cuda_graph_replays_a_step_with_new_draws(gpu):
    forward, inputs = layer(gpu, 0.3)
    with torch.cuda.stream(torch.cuda.Stream()):
        expected = seeded_step(forward, inputs)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = step(forward, inputs)
    torch.manual_seed(3)
    graph.replay()
    assert_same(found, expected)
    graph.replay()
    assert not torch.equal(found[0], expected[0])


def test_tune_turns_gradients_on_only_for_a_training_step():
    modes, x = [], torch.ones(1, requires_grad=True)

    def forward():
        modes.append(torch.is_grad_enabled())
        return 2 * x

    _tuning._calls_of(forward)
    _tuning._calls_of(lambda: forward().backward())
    assert (modes, x.grad.item()) == ([False, False, True], 2)


def test_tune_covers_a_training_step(gpu):
    forward, inputs = layer(gpu)
    rows = tilewright.tune(lambda: step(forward, inputs), budget=60)
    ops = {row["problem"].split()[0] for row in rows if row["state"] == "tuned"}
    assert ops == {"attention", "attention_backward", "rotary", "rotary_backward"}


def small_model(machine, family, attention="sdpa", dtype=torch.bfloat16, **settings):
    transformers = pytest.importorskip("transformers")
    config = transformers.AutoConfig.for_model(
        family, vocab_size=64, hidden_size=128, intermediate_size=256, num_hidden_layers=2,
        num_attention_heads=4, num_key_value_heads=2, head_dim=32, pad_token_id=0, **settings,
    )  # fmt: skip
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    return model.to(machine.device, dtype).train()


@pytest.mark.parametrize("is_checkpointed", [False, True])
@pytest.mark.parametrize("family", ["llama", "qwen3", "gemma3_text"])
def test_a_patched_models_gradients_are_as_exact_as_stocks(machine, family, is_checkpointed):
    tokens = torch.randint(1, 64, (2, 50), device=machine.device)

    def gradients(model, around=contextlib.nullcontext):
        with around():
            loss = model(tokens, labels=tokens, use_cache=False).loss
        return torch.cat([x.flatten() for x in torch.autograd.grad(loss, list(model.parameters()))])

    stock, ours = small_model(machine, family), small_model(machine, family, "tilewright")
    if is_checkpointed:
        ours.gradient_checkpointing_enable({"use_reentrant": False})
    exact = gradients(copy.deepcopy(stock).float())
    error = relative_error(gradients(ours, tilewright.patch), exact)
    assert error < 1.2 * relative_error(gradients(stock), exact) < 0.05
    counts = tilewright.counts()
    assert (counts.fallbacks, counts.kept) == ({}, {})
    assert machine.launches("backward") == (13 if family == "gemma3_text" else 9)


def test_a_small_llama_follows_sdpas_loss(gpu):
    """It learns to continue a sequence that repeats, which takes attention."""

    def losses(attention, around):
        model = small_model(gpu, "llama", attention)
        optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
        generator, found = torch.Generator().manual_seed(0), []
        for _ in range(200):
            tokens = torch.randint(1, 64, (32, 8), generator=generator).repeat(1, 16).cuda()
            with around():
                loss = model(tokens, labels=tokens).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            found.append(loss.detach())
        return torch.stack(found).view(10, 20).mean(1)

    expected = losses("sdpa", contextlib.nullcontext)
    assert expected[-1] < expected[0] / 4
    torch.testing.assert_close(losses("tilewright", tilewright.patch), expected, rtol=0.05, atol=0)
    assert tilewright.counts().fallbacks == {}
