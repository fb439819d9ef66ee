"""Every model type of transformers, made small and given random weights, and ways to run one."""

import copy
import inspect
import re

import torch
import transformers
from transformers.models.auto import modeling_auto

# A type that is in several takes the first.
HEADS = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "MASKED_LM": "AutoModelForMaskedLM",
    "SEQ_TO_SEQ_CAUSAL_LM": "AutoModelForSeq2SeqLM",
    "SPEECH_SEQ_2_SEQ": "AutoModelForSpeechSeq2Seq",
    "CTC": "AutoModelForCTC",
    "AUDIO_CLASSIFICATION": "AutoModelForAudioClassification",
    "IMAGE_CLASSIFICATION": "AutoModelForImageClassification",
    "IMAGE": "AutoModel",
    "ZERO_SHOT_IMAGE_CLASSIFICATION": "AutoModelForZeroShotImageClassification",
    "IMAGE_TEXT_TO_TEXT": "AutoModelForImageTextToText",
}
TOKENS, PADDING, VOCABULARY, MOST_PARAMETERS = 20, 7, 128, 8_000_000

# A setting whose name matches is cut down to this.
SMALL = {
    r"(true_)?(hidden|embedding|embed|emb|word_embed_proj|projection)_(size|dim)|d_model|n_embd|dim"
    r"|(en|de)coder_hidden_size|(in|out)put_embedding_size|out_hidden_size|lru_width": 64,
    r".*(intermediate_size.*|ffn_dim|ffn_hidden_size|mlp_dim)|d_ff|dff|n_inner|d_inner": 64,
    r"(num_|n_)?((en|de)coder_)?(attention_|query_)?heads?|num_key_value_heads": 4,
    r"(global_|swa_|index_)?head_dim|d_kv|d_head|kv_channels|v_head_dim|qk_head_dim|dim_head": 16,
    r"qk_(nope|rope)_head_dim|rotary_dim": 8,
    r"[a-z]+_lora_rank|.*state_size|.*d_state|linear_(key|value)_head_dim|hidden.*_layer_input": 16,
    r"linear_num_(key|value)_heads|index_n_heads": 4,
    r"(num_local|n_routed|num|moe_num|zero)_experts?(_num)?": 4,
    r"num_experts_per_tok.*|moe_topk|moe_k|top_k_experts": 2,
    r"n_group|topk_group|first_k_dense_replace|(mamba_)?n_groups": 1,
    r"sliding_window|attention_chunk_size|local_attention|index_topk|(mamba_)?chunk_size": 8,
    r".*vocab_size.*": VOCABULARY,
    r"max_position_embeddings|n_positions|max_seq_len": 256,
    r"max_source_positions": 32,
    r"num_frames": 4,
    r"num_conv_pos_embeddings": 16,
    r"num_kv_shared_layers": 0,
}
# What has no default, or one that the rules above do not reach.
_HEAD = {"head_dim": 16}
_HYBRID = {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1}
SETTINGS = {
    "bamba": {"attn_layer_indices": [1]},
    "deepseek_v2": {"num_experts_per_tok": 2},
    "dots1": {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2},
    "esm": {"vocab_size": VOCABULARY, "pad_token_id": 1},
    "falcon_h1": {"mamba_d_ssm": 128},
    "granitemoehybrid": {"layer_types": ["linear_attention", "full_attention"]},
    "hunyuan_v1_dense": _HEAD,
    "hunyuan_v1_moe": _HEAD,
    "jamba": {**_HYBRID, "num_experts_per_tok": 1, "use_mamba_kernels": False},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "ministral": _HEAD,
    "nemotron": {"num_key_value_heads": 2},
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    "xmod": {"default_language": "en_XX"},
}
LAYERS = r"(num_|n_)?(hidden_|(en|de)coder_)?layers?|depth"


def model_types():
    types = {}
    for task, head in HEADS.items():
        for name in getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES"):
            types.setdefault(name, head)
    # Its decoder alone is a causal model, but the whole has more kinds of attention.
    for task in ("SEQ_TO_SEQ_CAUSAL_LM", "SPEECH_SEQ_2_SEQ"):
        types |= dict.fromkeys(
            getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES"), HEADS[task]
        )
    return types


def _keep_few_layers(settings):
    """One of each kind, and two at least."""
    counts = [x for name, x in settings.items() if re.fullmatch(LAYERS, name) and type(x) is int]
    lists = [
        name
        for name, x in settings.items()
        if isinstance(x, list) and len(x) in counts and re.search("layer|block", name)
    ]
    kinds = [str(row) for row in zip(*(settings[name] for name in lists), strict=False)]
    kept = sorted({0, 1, *map(kinds.index, kinds)})[:4]
    for name, value in settings.items():
        if name in lists and len(value) > kept[-1]:
            settings[name] = [value[index] for index in kept]
        elif re.fullmatch(LAYERS, name) and type(value) is int:
            settings[name] = min(value, len(kept))


def _shrink(settings):
    heads, kv_heads = settings.get("num_attention_heads"), settings.get("num_key_value_heads")
    _keep_few_layers(settings)
    for name, value in settings.items():
        if name == "per_layer_config":
            settings[name] = {}
        elif isinstance(value, dict) and name.endswith(("config", "encoder", "decoder")):
            _shrink(value)
        elif re.search("(token_id|token_index|_index)$", name) and value:
            is_outside = max(value if isinstance(value, list) else [value]) >= VOCABULARY
            settings[name] = (1 if "pad" in name else 2) if is_outside else value
        elif type(value) is int:
            small = next((x for names, x in SMALL.items() if re.fullmatch(names, name)), value)
            settings[name] = min(value, small)
        elif name == "intermediate_size" and isinstance(value, list):
            settings[name] = 64
        elif name == "conv_dim":
            settings[name] = [16] * len(value)
        elif name in ("out_indices", "out_features", "stage_names"):
            settings[name] = None
    if type(kv_heads) is int and type(heads) is int and 2 < kv_heads < heads:
        settings["num_key_value_heads"] = 2
    if type(settings.get("patch_size")) is int and type(settings.get("image_size")) is int:
        settings["image_size"] = min(settings["image_size"], 8 * settings["patch_size"])
    if "mamba_n_heads" in settings:
        settings.update(mamba_n_heads=8, mamba_d_head=16)
    if "qk_rope_head_dim" in settings and settings.get("head_dim"):
        settings["head_dim"] = settings["qk_rope_head_dim"]
    rope = settings.get("rope_parameters") or {}
    if "mrope_section" in rope or re.search(
        "_vl|glm4v|glm_ocr|omni", settings.get("model_type", "")
    ):
        rope["mrope_section"] = [2, 3, 3]
    return settings


def small_config(name, **changes):
    usual = transformers.AutoConfig.for_model(name)
    settings = {key: x for key, x in _shrink(usual.to_dict()).items() if x is not None}
    return type(usual).from_dict(settings | SETTINGS.get(name, {}) | changes)


def make(head, config, attention):
    options = {"attn_implementation": attention, "experts_implementation": "eager"}
    torch.manual_seed(0)
    model = getattr(transformers, head).from_config(
        copy.deepcopy(config), dtype=torch.float32, **options
    )
    # Many models start with attention that is flat, or scaled to nothing.
    for parameter in model.parameters():
        if parameter.is_floating_point():
            rows = parameter[0].numel() if parameter.dim() > 1 and len(parameter) else 100
            parameter.data += torch.randn_like(parameter) * rows**-0.5
    return model.eval()


def make_if_small(head, config):
    with torch.device("meta"):
        size = getattr(transformers, head).from_config(copy.deepcopy(config)).num_parameters()
    if size > MOST_PARAMETERS:
        raise ValueError(f"it still has {size} parameters")
    return make(head, config, "eager")


def _pixels(config):
    config = getattr(config, "vision_config", config)
    size = getattr(config, "image_size", 64)
    size = (size, size) if isinstance(size, int) else size
    frames = [config.num_frames] if hasattr(config, "num_frames") else []
    return torch.randn(2, *frames, getattr(config, "num_channels", 3), *size)


def _inputs(model, padding):
    """The second sequence is padded on the left if the model generates, and else on the right."""
    torch.manual_seed(1)
    config, main = model.config, model.main_input_name
    accepted = inspect.signature(model.forward).parameters
    is_text = main == "input_ids" or ("input_ids" in accepted and model.can_generate())
    inputs = {}
    if is_text:
        inputs["input_ids"] = torch.randint(5, 100, (2, TOKENS))
    elif main == "input_values" and not hasattr(config, "num_mel_bins"):
        inputs[main] = torch.randn(2, 4000)
    elif hasattr(config, "max_source_positions") and hasattr(config, "num_mel_bins"):
        inputs[main] = torch.randn(2, config.num_mel_bins, 2 * config.max_source_positions)
    elif main != "pixel_values":
        names = ("num_mel_bins", "input_feat_per_channel", "feature_projection_input_dim")
        features = next((getattr(config, x) for x in names if hasattr(config, x)), 80)
        inputs[main] = torch.randn(2, getattr(config, "max_length", None) or 64, features)
    if main == "pixel_values" or ("pixel_values" in accepted and not model.can_generate()):
        inputs["pixel_values"] = _pixels(config)
    if config.is_encoder_decoder:
        inputs["decoder_input_ids"] = torch.randint(5, 100, (2, TOKENS - 3))
    if padding:
        mask = torch.ones(next(iter(inputs.values())).shape[:2], dtype=torch.long)
        mask[1, -mask.size(1) * padding // TOKENS :] = 0
        is_left = model.can_generate() and not config.is_encoder_decoder
        inputs["attention_mask"] = mask.flip(1) if is_left else mask
    return inputs


def _without_padding(output, mask):
    values = output["logits"] if "logits" in output else next(iter(output.values()))
    return values[mask.bool()] if mask is not None and values.shape[:2] == mask.shape else values


def _whole(model, padding):
    inputs = _inputs(model, padding)
    return _without_padding(model(**inputs), inputs.get("attention_mask"))


def _in_chunks(model, cache):
    """A prompt in two parts, the second of which meets a cache that is partly full; two steps."""
    if not model.can_generate():
        raise TypeError("it has no cache")
    inputs = _inputs(model, PADDING)
    is_pair = model.config.is_encoder_decoder
    name = "decoder_input_ids" if is_pair else "input_ids"
    tokens, mask = inputs.pop(name), inputs["attention_mask"]
    if is_pair and cache is not None:
        cache = transformers.EncoderDecoderCache(cache, transformers.DynamicCache())
    ends = [tokens.size(1) // 2, *range(tokens.size(1) - 2, tokens.size(1) + 1)]
    logits = []
    for begin, end in zip([0, *ends], ends, strict=False):
        inputs["attention_mask"] = mask if is_pair else mask[:, :end]
        output = model(
            **inputs, **{name: tokens[:, begin:end]}, past_key_values=cache, use_cache=True
        )
        cache = output["past_key_values"]
        logits.append(output["logits"])
    return _without_padding({"logits": torch.cat(logits, 1)}, None if is_pair else mask)


RUNS = {
    "plain": lambda model: _whole(model, 0),
    "padded": lambda model: _whole(model, PADDING),
    "chunked": lambda model: _in_chunks(model, None),
    "static": lambda model: _in_chunks(model, transformers.StaticCache(model.config, 2 * TOKENS)),
}
