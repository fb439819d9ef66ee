"""Small language models with random weights, against eager attention in fp32."""

import copy
import types

import pytest
import torch

import tilewright
from reference import relative_error

transformers = pytest.importorskip("transformers")
import small_transformers  # noqa: E402

LAYERS, PROMPT, STEPS = 2, 24, 3
MODELS = {
    "llama": {},
    "mistral": {"sliding_window": 8},
    "gemma2": {"sliding_window": 8, "attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 48},
    "gpt_oss": {"sliding_window": 8, "num_local_experts": 1, "num_experts_per_tok": 1},
    "bert": {},
}


class Trio:
    """One set of weights: in fp32 and in bf16 with eager attention, and in bf16 with ours."""

    def __init__(self, machine, name):
        config = transformers.AutoConfig.for_model(
            name,
            vocab_size=100,
            hidden_size=128,
            intermediate_size=128,
            num_hidden_layers=LAYERS,
            num_attention_heads=4,
            num_key_value_heads=2,
            head_dim=32,
            initializer_range=0.08,  # large enough for attention to matter
            pad_token_id=0,
            bos_token_id=1,
            eos_token_id=None,
            **MODELS[name],
        )
        kind = "AutoModelForMaskedLM" if name == "bert" else "AutoModelForCausalLM"

        def make(attention, dtype):
            model = getattr(transformers, kind).from_config(
                copy.deepcopy(config),
                attn_implementation=attention,
                experts_implementation="eager",
                dtype=dtype,
            )
            return model.to(machine.device).eval().requires_grad_(False)

        self.ours = make("tilewright", torch.bfloat16)
        self.eager, self.exact = make("eager", torch.bfloat16), make("eager", torch.float32)
        for model in (self.eager, self.exact):
            model.load_state_dict(self.ours.state_dict())

    def assert_as_exact_as_eager(self, run):
        exact = run(self.exact)
        eager_error = relative_error(run(self.eager), exact)
        assert relative_error(run(self.ours), exact) < 1.5 * eager_error < 0.1


def batch(machine, padding=9):
    tokens = torch.randint(2, 100, (2, PROMPT + STEPS), device=machine.device)
    mask = torch.ones_like(tokens)
    mask[1, :padding] = 0
    return tokens, mask


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("padding", [0, 9])
@pytest.mark.parametrize("name", ["llama", "mistral", "gemma2", "gpt_oss"])
def test_prefill_and_decode_give_eager_logits(machine, name, padding, cache):
    tokens, mask = batch(machine, padding)
    # The prompt comes in two parts, so that the second meets a cache that is partly full.
    ends = [PROMPT // 2, *range(PROMPT, PROMPT + STEPS + 1)]

    def run(model):
        past = transformers.DynamicCache(config=model.config)
        if cache == "static":
            past = transformers.StaticCache(config=model.config, max_cache_len=40)
        logits = [
            model(tokens[:, begin:end], attention_mask=mask[:, :end], past_key_values=past).logits
            for begin, end in zip([0, *ends], ends, strict=False)
        ]
        return torch.cat(logits, 1)[mask.bool()]

    Trio(machine, name).assert_as_exact_as_eager(run)
    assert (machine.launches(), tilewright.counts().fallbacks) == (LAYERS * len(ends), {})


def test_an_encoder_keeps_its_padding(machine):
    tokens, mask = batch(machine)
    Trio(machine, "bert").assert_as_exact_as_eager(
        lambda model: model(tokens, attention_mask=mask).logits
    )
    assert (machine.launches(), tilewright.counts().fallbacks) == (LAYERS, {})


@pytest.mark.parametrize("name", ["llama", "gemma2"])
def test_packed_positions_run_on_the_kernels_with_their_softcap(machine, name):
    tokens, _ = batch(machine)
    positions = (torch.arange(tokens.size(1), device=machine.device) % 10).expand(2, -1)
    Trio(machine, name).assert_as_exact_as_eager(
        lambda model: model(tokens, position_ids=positions, use_cache=False).logits
    )
    assert (machine.launches(), tilewright.counts().fallbacks) == (LAYERS, {})


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generate_runs_on_the_kernels(machine, cache):
    tokens, mask = batch(machine)
    options = {"max_new_tokens": STEPS, "cache_implementation": cache, "disable_compile": True}
    Trio(machine, "llama").ours.generate(tokens, attention_mask=mask, **options)
    assert (machine.launches(), tilewright.counts().fallbacks) == (LAYERS * STEPS, {})


def test_a_padded_batch_compiles_to_one_graph(machine):
    tokens, mask = batch(machine)
    trio = Trio(machine, "llama")
    trio.ours = torch.compile(trio.ours, fullgraph=True, backend=machine.backend)
    trio.assert_as_exact_as_eager(
        lambda model: model(tokens, attention_mask=mask, use_cache=False).logits[mask.bool()]
    )
    assert (machine.launches(), tilewright.counts().fallbacks) == (LAYERS, {})


def assign(mask):
    mask[..., 9:20, 9:20] = 0


EDITS = {
    "assignment": assign,
    "through_a_view": lambda mask: mask[:, 0, 9:20, 9:20].zero_(),
    "through_data": lambda mask: mask.data[..., 9:20, 9:20].zero_(),
    "as_an_output": lambda mask: torch.maximum(mask, mask[:, :, -1:].clone(), out=mask),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_a_mask_that_a_hook_edits_is_obeyed(machine, edit, mode):
    tokens, mask = batch(machine)
    trio = Trio(machine, "llama")

    def hook(layer, args, kwargs):
        EDITS[edit](kwargs["attention_mask"])

    def run(model):
        with model.model.layers[1].register_forward_pre_hook(hook, with_kwargs=True), mode():
            return model(tokens, attention_mask=mask).logits[mask.bool()]

    trio.assert_as_exact_as_eager(run)
    assert machine.launches() == 2


@pytest.mark.parametrize("edit", ["assignment", "through_a_view", "as_an_output"])
def test_a_mask_that_compiled_code_edits_is_obeyed(machine, edit):
    def hook(layer, args, kwargs):
        EDITS[edit](kwargs["attention_mask"])

    tokens, mask = batch(machine)
    trio = Trio(machine, "llama")
    for model in (trio.ours, trio.eager, trio.exact):
        model.model.layers[1].register_forward_pre_hook(hook, with_kwargs=True)
    trio.ours = torch.compile(trio.ours, fullgraph=True, backend=machine.backend)
    trio.assert_as_exact_as_eager(
        lambda model: model(tokens, attention_mask=mask, use_cache=False).logits[mask.bool()]
    )


@pytest.mark.parametrize("padding", [0, 9])
def test_layers_compiled_one_by_one_take_the_mask(machine, padding):
    tokens, mask = batch(machine, padding)
    trio = Trio(machine, "llama")
    for layer in trio.ours.model.layers:
        layer.compile(fullgraph=True, backend=machine.backend)
    trio.assert_as_exact_as_eager(
        lambda model: model(tokens, attention_mask=mask, use_cache=False).logits[mask.bool()]
    )
    assert (machine.launches(), tilewright.counts().fallbacks) == (LAYERS, {})


def test_generate_compiles_its_steps_with_a_static_cache(machine):
    tokens, mask = batch(machine)
    model = Trio(machine, "mistral").ours
    options = {"attention_mask": mask, "max_new_tokens": 6, "cache_implementation": "static"}
    options |= {"return_dict_in_generate": True, "output_logits": True}
    expected = model.generate(tokens, **options, disable_compile=True)
    how = {"backend": machine.backend, "mode": None} if machine.device == "cpu" else {}
    config = transformers.CompileConfig(fullgraph=True, **how)
    config._compile_all_devices = True
    out = model.generate(tokens, **options, compile_config=config)
    assert relative_error(out.logits[1], expected.logits[1]) < 0.05
    assert (len(out.logits), tilewright.counts().fallbacks) == (6, {})


@pytest.mark.parametrize("padding", [0, 9])
@pytest.mark.parametrize("is_reentrant", [False, True])
def test_training_with_checkpoints_gives_eagers_gradients(machine, padding, is_reentrant):
    tokens, mask = batch(machine, padding)

    def run(model):
        model.train().requires_grad_().gradient_checkpointing_enable(
            {"use_reentrant": is_reentrant}
        )
        model(tokens, attention_mask=mask).logits[mask.bool()].square().mean().backward()
        return model.model.layers[0].self_attn.q_proj.weight.grad

    Trio(machine, "llama").assert_as_exact_as_eager(run)


def test_a_mask_that_only_the_kernels_need_is_never_built(machine, monkeypatch):
    tokens, mask = batch(machine)
    monkeypatch.setattr(transformers.masking_utils, "sdpa_mask", None)
    Trio(machine, "gpt_oss").ours(tokens, attention_mask=mask)
    assert machine.launches() == LAYERS


def test_a_name_set_by_hand_on_a_model_that_expects_more_of_it_is_refused():
    config = small_transformers.small_config("llama")
    model = small_transformers.make("AutoModelForCausalLM", config, "tilewright")
    model.model.layers[0].self_attn.config = types.SimpleNamespace(
        _attn_implementation="tilewright"
    )
    with pytest.raises(ValueError, match=r'tilewright .*\(indices\).*"eager"'):
        model(torch.ones(1, 4, dtype=torch.long), indices=1)


def test_a_keyword_that_is_not_known_goes_to_transformers(machine):
    tokens, _ = batch(machine)
    Trio(machine, "llama").assert_as_exact_as_eager(lambda model: model(tokens, indices=1).logits)
    assert (machine.launches(), tilewright.counts().fallbacks) == (0, {"the keyword indices": 2})


def test_a_keyword_that_eager_attention_reads_reaches_it(machine, monkeypatch):
    from transformers.models.gemma2 import modeling_gemma2

    original = modeling_gemma2.eager_attention_forward

    def eager_attention_forward(*args, gain=1, **kwargs):
        out, weights = original(*args, **kwargs)
        return out * gain, weights

    class Layer(modeling_gemma2.Gemma2Attention):
        """Its eager function is found anew."""

    monkeypatch.setattr(modeling_gemma2, "eager_attention_forward", eager_attention_forward)
    tokens, _ = batch(machine)
    trio = Trio(machine, "gemma2")
    for layer in trio.ours.model.layers:
        layer.self_attn.__class__, layer.self_attn.attn_logit_softcapping = Layer, None
    for layer in (*trio.eager.model.layers, *trio.exact.model.layers):
        layer.self_attn.attn_logit_softcapping = None
    trio.assert_as_exact_as_eager(lambda model: model(tokens, gain=-1).logits)


def test_attention_weights_come_when_asked_for(machine):
    tokens, _ = batch(machine)
    Trio(machine, "llama").assert_as_exact_as_eager(
        lambda model: model(tokens, output_attentions=True).attentions[-1]
    )


def test_a_softcap_beyond_the_kernels_goes_to_eager_attention(machine, monkeypatch):
    monkeypatch.setitem(MODELS["gemma2"], "attn_logit_softcapping", 2000.0)
    tokens, _ = batch(machine)
    Trio(machine, "gemma2").assert_as_exact_as_eager(lambda model: model(tokens).logits)
    (reason,) = tilewright.counts().fallbacks
    assert "softcap must be at most 1000" in reason


def test_a_view_that_is_not_aligned_is_served(machine):
    def shift(layer, args, out):
        return torch.cat([out.new_zeros(1), out.flatten()])[1:].view_as(out)

    tokens, _ = batch(machine)
    trio = Trio(machine, "llama")
    trio.ours.model.layers[0].self_attn.v_proj.register_forward_hook(shift)
    trio.assert_as_exact_as_eager(lambda model: model(tokens, use_cache=False).logits)
    assert (machine.launches(), tilewright.counts().fallbacks) == (LAYERS, {})


@pytest.mark.parametrize("name", ["bloom", "gptj"])
def test_a_model_with_attention_of_its_own_keeps_it(name):
    model = small_transformers.make(
        "AutoModelForCausalLM", small_transformers.small_config(name), "tilewright"
    )
    assert model.config._attn_implementation == "eager"
    (reason,) = tilewright.counts().fallbacks
    assert type(model).__name__ in reason


@pytest.mark.parametrize(("name", "launches"), [("llama", 2), ("bloom", 0)])
@torch.no_grad()
def test_the_name_may_be_set_after_loading(cpu_with_fp32_references, name, launches):
    config = small_transformers.small_config(name)
    model = small_transformers.make("AutoModelForCausalLM", config, "eager")
    expected = small_transformers.RUNS["plain"](model)
    model.config._attn_implementation = "tilewright"
    assert relative_error(small_transformers.RUNS["plain"](model), expected) < 1e-5
    assert cpu_with_fp32_references.launches() == launches


@torch.no_grad()
def test_a_model_that_slices_its_queries_stays_causal(cpu_with_fp32_references):
    config = small_transformers.small_config(
        "gemma4_text",
        num_hidden_layers=4,
        num_kv_shared_layers=2,
        sliding_window=64,
        layer_types=["sliding_attention", "full_attention"] * 2,
    )
    tokens = torch.randint(5, 100, (1, 20))
    ours, eager = (
        small_transformers.make("AutoModelForCausalLM", config, name)(
            tokens, logits_to_keep=3
        ).logits
        for name in ("tilewright", "eager")
    )
    assert relative_error(ours, eager) < 1e-4
    assert cpu_with_fp32_references.launches() > 0
