"""A custom node for ComfyUI, which runs a model's attention on tilewright's kernels."""

import functools
from collections.abc import Callable
from typing import Any

from torch import Tensor

from tilewright._counts import note_fallback
from tilewright._integrations import limits, policies, sdpa
from tilewright._tuning import CLASSES

_KEY = "optimized_attention_override"
# ComfyUI's own function for PyTorch ignores these too.
_IGNORED = {"transformer_options", "_inside_attn_wrapper"}


def _attempt(
    precision: str,
    policy: policies.Policy | None,
    /,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    heads: int,
    mask: Tensor | None = None,
    attn_precision: object = None,
    skip_reshape: bool = False,
    skip_output_reshape: bool = False,
    *surplus: object,
    scale: float | None = None,
    enable_gqa: bool = False,
    low_precision_attention: bool = True,
    **others: object,
) -> Tensor | str:
    """The output for the arguments of ComfyUI's attention, or else why they are left to it."""
    if unknown := others.keys() - _IGNORED:
        return f"the keyword {min(unknown)}"
    if surplus or not all(isinstance(x, Tensor) and x.dim() == 3 + skip_reshape for x in (q, k, v)):
        return "arguments of unusual types"
    if attn_precision not in (None, q.dtype):
        return "a model that asks for wider attention"
    if not skip_reshape:
        head_dim = q.size(2) // heads
        q, k, v = (x.unflatten(2, (-1, head_dim)).transpose(1, 2) for x in (q, k, v))
    if mask is not None and mask.dim() == 3:
        mask = mask.unsqueeze(1)
    if not low_precision_attention:
        precision, policy = "exact", None
    out = sdpa.attempt(precision, policy, q, k, v, mask, scale=scale, enable_gqa=enable_gqa)
    return out if isinstance(out, str) or skip_output_reshape else out.transpose(1, 2).flatten(2)


def _attend(
    precision: str,
    policy: policies.Policy | None,
    original: Callable[..., Tensor],
    /,
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    out = _attempt(precision, policy, *args, **kwargs)
    if not isinstance(out, str):
        return out
    note_fallback(out)
    return original(*args, **kwargs)


class TilewrightAttention:
    """Put it between the model's loader and the sampler."""

    CATEGORY = "model_patches"
    FUNCTION = "patch"
    RETURN_TYPES = ("MODEL",)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:  # noqa: N802 (ComfyUI's name)
        return {
            "required": {"model": ("MODEL",), "precision": (list(CLASSES),)},
            "optional": {
                "density": ("FLOAT", {"default": 1.0, "min": 0.01, "max": 1.0, "step": 0.01}),
                "dense_tokens": ("INT", {"default": 0, "min": 0, "max": 1 << 20}),
            },
        }

    def patch(
        self, model: Any, precision: str, density: float = 1.0, dense_tokens: int = 0
    ) -> tuple[Any]:
        limits.check_precision(precision)
        policy = policies.fixed(precision, density, dense_tokens)
        model = model.clone()
        options = model.model_options.setdefault("transformer_options", {})
        earlier = options.get(_KEY)

        def override(original: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Any:
            ours = functools.partial(_attend, precision, policy, original)
            # An earlier override may change what attention means, so it still sees every call.
            return ours(*args, **kwargs) if earlier is None else earlier(ours, *args, **kwargs)

        options[_KEY] = override
        return (model,)


NODE_CLASS_MAPPINGS = {"TilewrightAttention": TilewrightAttention}
