"""transformers' masks, with what the kernels need to know of them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from tilewright._integrations.transformers import conventions


class Pattern(NamedTuple):
    """A mask, in the terms of `tilewright.attention`."""

    causal: bool = False
    top_left: bool = False
    window: int | None = None
    key_mask: Tensor | None = None
    kv_lens: Tensor | None = None


# These can neither write to a tensor, nor give out another that shares its memory.
_HARMLESS = {
    *(getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device", "is_cuda")),
    *(Tensor.size, Tensor.dim, Tensor.numel, Tensor.is_floating_point, Tensor.to),
    Tensor.contiguous,
}


_KNOWN = {
    *("batch_size", "q_length", "kv_length", "q_offset", "kv_offset", "mask_function"),
    *("attention_mask", "local_size", "allow_is_causal_skip", "allow_is_bidirectional_skip"),
    *("config", "device", "dtype", "use_vmap"),
}


class DescribedMask(Tensor):  # type: ignore[misc]
    """A true mask, since models read, edit and pass on theirs, that also knows its pattern.

    It forgets the pattern at any use that could change it. A tensor made from it is a plain one.
    """

    pattern: Pattern | None = None

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func not in _HARMLESS:
            for argument in tree_leaves((args, kwargs)):
                if isinstance(argument, DescribedMask):
                    argument.pattern = None
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **(kwargs or {}))


def plain(mask: Tensor) -> Tensor:
    """For a reader that is known not to write."""
    if not isinstance(mask, DescribedMask):
        return mask
    with torch._C.DisableTorchFunctionSubclass():
        return mask.view(mask.shape)


def _describe(
    *,
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    mask_function: object = None,
    attention_mask: Tensor | None = None,
    local_size: int | None = None,
    allow_is_causal_skip: bool = True,
    config: object = None,
    device: torch.device | str = "cpu",
    **_: object,
) -> Pattern | None:
    """The pattern that these arguments of `sdpa_mask` ask for, unless no kernel has it."""
    from transformers.masking_utils import (
        bidirectional_mask_function,
        causal_mask_function,
        prepare_padding_mask,
    )

    padding = prepare_padding_mask(attention_mask, kv_length, kv_offset)
    key_mask = None if padding is None else padding[:, kv_offset : kv_offset + kv_length].bool()
    if key_mask is not None:
        key_mask = key_mask.expand(batch_size, -1).contiguous()
    if mask_function is bidirectional_mask_function:
        return Pattern(key_mask=key_mask)

    # transformers forbids the skip once it lays anything else over the window.
    is_sliding = (
        allow_is_causal_skip
        and local_size is not None
        and local_size == getattr(config, "sliding_window", None)
        and getattr(config, "attention_chunk_size", None) is None
    )
    if mask_function is not causal_mask_function and not is_sliding:
        return None
    # A static cache has empty slots after the last query's, and counts on the GPU.
    used = q_offset - kv_offset + q_length
    if not isinstance(used, Tensor) and used > kv_length:
        return None
    kv_lens = None
    if isinstance(used, Tensor) or used != kv_length:
        kv_lens = (torch.zeros(batch_size, dtype=torch.int32, device=device) + used).int()
    window = local_size if is_sliding else None
    return Pattern(causal=True, window=window, key_mask=key_mask, kv_lens=kv_lens)


def make_mask(**arguments: Any) -> Tensor | None:
    """The mask that the model's convention calls for."""
    from transformers.masking_utils import eager_mask, sdpa_mask

    convention = conventions.of_config(type(arguments.get("config")))
    mask: Tensor | None = (sdpa_mask if convention == conventions.SDPA else eager_mask)(**arguments)
    if mask is None or convention is None or type(mask) is not Tensor or mask.size(1) != 1:
        return mask
    if mask.size(2) > 1:
        pattern = _describe(**arguments) if _KNOWN.issuperset(arguments) else None
    elif convention == conventions.EAGER:
        pattern = Pattern(key_mask=mask[:, 0, 0] == 0)
    else:
        return mask  # a single query's boolean mask is a key mask already
    if pattern is None:
        return mask
    described = mask.as_subclass(DescribedMask)
    described.pattern = pattern
    return described
