"""Every transformer model of diffusers, made small and given random weights, with inputs for it."""

import inspect
import itertools
import re

import diffusers
import torch

WIDTH, HEADS, SIDE, FRAMES, TEXT, MOST_PARAMETERS = 32, 2, 8, 3, 12, 30_000_000

_INNER = "hidden_size|dim|model_dim|inner_dim"
SMALL = {
    r"(num|n)_.*(layers|blocks)|depth.*|.*_depth": 1,
    r"(num|n)_(.*_)?heads(_num)?|heads_num": HEADS,
    r"(text|caption|cap_feat|joint_attention|cross_attention|context|pooled_projection|cond|in_text"
    r"|condition|text_embed|text_encoder|time_embed|ffn|intermediate)(_in|_feat|_embed)?"
    r"_(dim2?|dim_2|dim_t5|2_dim|channels|size)|embedding_dim": WIDTH,
    r"sample_(size|width|height)": SIDE,
    r"text_len(_t5)?|max_text_seq_length": TEXT,
    r"num_(routed_)?experts": 2,
}

# What has no default, or one that the rules above do not reach. Names end in "Model" or the like.
_PATCHES = {"in_channels": 4, "out_channels": 4, "patch_size": 2}
_TEXT = {"caption_channels": WIDTH, "norm_type": "ada_norm_single", "cross_attention_dim": 176}
SETTINGS = {
    "ChromaTransformer2D": {"approximator_hidden_dim": 32, "approximator_layers": 1},
    "EasyAnimateTransformer3D": {**_PATCHES, "mmdit_layers": 1},
    "HiDreamImageTransformer2D": {
        **_PATCHES, "caption_channels": [WIDTH] * 2, "text_emb_dim": WIDTH, "llama_layers": [0, 1],
        "axes_dims_rope": (64, 32, 32), "max_resolution": (SIDE, SIDE),
    },
    "HunyuanVideo15Transformer3D": {"image_embed_dim": WIDTH},
    "Kandinsky5Transformer3D": {"model_dim": 128, "ff_dim": 64, "time_dim": 32},
    "LatteTransformer3D": {**_PATCHES, **_TEXT, "video_length": FRAMES, "num_embeds_ada_norm": 10},
    "LTX2VideoTransformer3D": {"audio_cross_attention_dim": 128},
    "MiniMaxH3Transformer3D": {"time_embed_hidden_dim": 32, "patch_size": (1, 1, 1)},
    "Transformer2D": {"in_channels": 32, "cross_attention_dim": WIDTH},
    "WanVACETransformer3D": {"vace_layers": [0]},
}  # fmt: skip


def model_classes():
    exported = (getattr(diffusers.models, name) for name in diffusers.models.__all__)
    return {
        each.__name__: each
        for each in exported
        if getattr(each, "__module__", "").startswith("diffusers.models.transformers.")
        and issubclass(each, diffusers.ModelMixin)
    }


def _settings(model_class):
    """Heads keep their size, which the rotary axes must add up to."""
    usual = {name: x.default for name, x in inspect.signature(model_class).parameters.items()}
    heads = next((x for name, x in usual.items() if re.fullmatch(list(SMALL)[1], name)), None)
    settings = {}
    for name, value in usual.items():
        if type(value) is not int:
            continue
        if re.fullmatch(_INNER, name) and heads:
            settings[name] = value // heads * HEADS
        else:
            small = (x for names, x in SMALL.items() if re.fullmatch(names, name))
            settings[name] = min(value, next(small, value))
    # Captions are projected to the model's own width first.
    for name in (
        "caption_projection_dim",
        *["cross_attention_dim"] * ("caption_channels" in usual),
    ):
        if name in usual and "attention_head_dim" in usual:
            settings[name] = HEADS * usual["attention_head_dim"]
    if "caption_channels" in usual:
        settings["caption_channels"] = WIDTH
    if "cross_attention_head_dim" in usual and "attention_head_dim" in usual:
        settings["cross_attention_head_dim"] = usual["attention_head_dim"]
    return settings | SETTINGS.get(model_class.__name__.removesuffix("Model"), {})


def make(model_class):
    settings = _settings(model_class)
    with torch.device("meta"):
        size = model_class(**settings).num_parameters()
    if size > MOST_PARAMETERS:
        raise ValueError(f"it still has {size} parameters")
    torch.manual_seed(0)
    model = model_class(**settings).float()
    # Many models start with their attention gated to nothing.
    for parameter in model.parameters():
        rows = parameter[0].numel() if parameter.dim() > 1 else 100
        parameter.data = parameter.data.nan_to_num().clamp(-1, 1) / 2
        parameter.data += torch.randn_like(parameter) * rows**-0.5
    return model.eval()


def _guesses(config):
    """What each argument might be, by its name."""
    channels = config.get("in_channels") or config.get("in_visual_dim") or 4
    axes = len(config.get("axes_dims_rope") or range(3))
    pixels = SIDE * SIDE
    text = [torch.randn(2, TEXT, WIDTH)]
    padding = torch.arange(TEXT) < torch.tensor([[TEXT], [5]])
    times = [torch.tensor([0.7, 0.2]), torch.tensor([700, 200])]
    rows = torch.arange(TEXT + pixels + 4)
    return {
        "hidden_states": [
            torch.randn(2, *shape)
            for shape in [
                (channels, SIDE, SIDE),
                (channels, FRAMES, SIDE, SIDE),
                (FRAMES, channels, SIDE, SIDE),
                (pixels, channels),
                (channels, pixels),
                (FRAMES, SIDE, SIDE, channels),
            ]
        ],
        "(audio_)?encoder_hidden_states(_2)?|text_bth|image_embeds": text,
        "encoder_hidden_states_t5": [*text, None],
        "encoder_hidden_states_llama3": [torch.randn(2, 2, TEXT, WIDTH)],
        "audio_hidden_states": [torch.randn(2, 4, config.get("audio_in_channels", 1))],
        "audio_num_frames": [4],
        "control_hidden_states": [torch.randn(2, 96, FRAMES, SIDE, SIDE)],
        "x": [list(torch.randn(2, channels, 1, SIDE, SIDE))],
        "cap_feats": [[torch.randn(40, WIDTH), torch.randn(5, WIDTH)]],
        "position_ids": [torch.randint(SIDE, (len(rows), 3))],
        "timestep_indices|token_tags": [rows % 2],
        "text_indices": [rows[:TEXT]],
        "video_indices": [rows[TEXT:-4]],
        "audio_indices": [rows[-4:]],
        "visual_rope_pos": [[torch.arange(size) for size in (FRAMES, SIDE // 2, SIDE // 2)]],
        "text_rope_pos": [torch.arange(TEXT)],
        "prior_token_id": [torch.randint(10, (2, pixels // 4))],
        "prior_token_drop": [torch.tensor([False, True])],
        "encoder_(attention_|hidden_states_)?mask(_2)?|text_embedding_mask(_t5)?": [
            padding,
            padding.long(),
            None,
        ],
        "pooled_(projections|embeds)": [torch.randn(2, WIDTH)],
        "(r_)?timesteps?|t": times,
        "guidance": [None, times[0]],
        "class_labels": [None, torch.tensor([1, 2])],
        "img_ids": [torch.randint(SIDE, (pixels, axes)), None],
        "txt_ids": [torch.zeros(TEXT, axes)],
        "img_shapes": [[[(1, SIDE, SIDE)]] * 2],
        "text_lens": [padding.sum(1)],
        "(original|target)_size|crop_coords": [torch.full((2, 2), 64.0)],
        "num_frames": [1],
        "height|width": [SIDE],
        "padding_mask": [torch.zeros(1, 1, SIDE, SIDE)],
        "added_cond_kwargs": [{"resolution": None, "aspect_ratio": None}],
    }


def first_tensor(output):
    return output if isinstance(output, torch.Tensor) else first_tensor(output[0])


def inputs_for(model):
    """The first guess that the model runs on."""
    guesses = _guesses(model.config)
    choices = {
        name: values
        for name in inspect.signature(model.forward).parameters
        for names, values in guesses.items()
        if re.fullmatch(names, name)
    }
    errors = []
    for values in itertools.islice(itertools.product(*choices.values()), 400):
        inputs = dict(zip(choices, values, strict=True))
        try:
            if first_tensor(model(**inputs)).isfinite().all():
                return inputs
        except Exception as error:
            errors.append(repr(error)[:100])
    raise ValueError(f"no guess at its inputs ran: {sorted(set(errors))}")
