"""Small language models with random weights, against eager attention in fp32."""

import copy

import pytest
import torch

import tilewright
from reference import relative_error
from tilewright import _transformers

transformers = pytest.importorskip("transformers")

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
def test_packed_positions_fall_back_with_their_softcap(machine, name):
    tokens, _ = batch(machine)
    positions = (torch.arange(tokens.size(1), device=machine.device) % 10).expand(2, -1)
    Trio(machine, name).assert_as_exact_as_eager(
        lambda model: model(tokens, position_ids=positions, use_cache=False).logits
    )
    assert list(tilewright.counts().fallbacks.values()) == [LAYERS]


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


def test_a_mask_that_a_model_edits_is_obeyed(machine):
    padding = torch.tensor([[False, True, True, True]], device=machine.device)
    mask = _transformers.make_mask(
        batch_size=1,
        q_length=4,
        kv_length=4,
        mask_function=transformers.masking_utils.causal_mask_function,
        attention_mask=padding,
        device=machine.device,
    )
    mask[:] = torch.eye(4, dtype=torch.bool, device=machine.device)
    q, k, v = machine.randn(3, 1, 2, 4, 64)
    out, _ = _transformers.attention_forward(torch.nn.Module(), q, k, v, mask)
    torch.testing.assert_close(out, v.transpose(1, 2))
