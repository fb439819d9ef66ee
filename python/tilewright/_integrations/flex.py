"""What `patch` puts in the place of PyTorch's flex_attention, and of the op under it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import flex_attention as torch_flex

from tilewright import _flex_attention
from tilewright._counts import note_fallback
from tilewright._flex import compiled
from tilewright._integrations import gate, limits, sdpa

original_op: Callable[..., Any] = torch_flex.flex_attention_hop


def _attempt(*args: Any, **kwargs: Any) -> Any:
    named = dict(zip(("query", "key", "value"), args, strict=False)) | kwargs
    tensors = [named.get(name) for name in ("query", "key", "value")]
    if not all(isinstance(each, Tensor) for each in tensors) or "precision" in kwargs:
        return "arguments of unusual types"
    return gate.refusal(*tensors) or limits.attempt_flex(
        lambda: _flex_attention.flex_attention(*args, **kwargs), tensors[0]
    )


def flex_attention(*args: Any, **kwargs: Any) -> Any:
    if sdpa.patched_precision is None or torch.compiler.is_dynamo_compiling():
        return _flex_attention.original(*args, **kwargs)
    out = _attempt(*args, **kwargs)
    if not isinstance(out, str):
        return out
    note_fallback(out)
    *first, options = args if len(args) == 9 else (*args, kwargs.pop("kernel_options", None))
    return _flex_attention.original(
        *first, kernel_options={**(options or {}), compiled.DECLINED: True}, **kwargs
    )


def flex_attention_op(*args: Any) -> Any:
    """PyTorch's function calls this, also where a program has imported it before the patch."""
    options = args[6]
    if sdpa.patched_precision is not None and compiled.is_unmarked(options):
        options = compiled.marked(options, sdpa.patched_precision, may_decline=True)
    return original_op(*args[:6], options, *args[7:])
