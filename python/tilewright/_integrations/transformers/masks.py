"""The masks that eager attention would get, with what the kernels need to know of them.

SDPA's masks would not do. They are left out when they are causal, and some models' layers do not
know that they are. Eager attention is what a model means.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from tilewright._integrations import gate, imports


class Pattern(NamedTuple):
    """A mask, in the terms of `tilewright.attention`."""

    causal: bool = False
    top_left: bool = False
    window: int | None = None
    key_mask: Tensor | None = None
    kv_lens: Tensor | None = None


_PROPERTIES = ("shape", "ndim", "dtype", "device", "is_cuda", "requires_grad", "is_nested")
_METADATA = {
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES),
    *(Tensor.size, Tensor.dim, Tensor.numel, Tensor.is_floating_point),
}


def _is_inspected_by_compiler() -> bool:
    """torch.compile itself, not the code that it traces, looks at its inputs' layout."""
    is_traced = torch.compiler.is_dynamo_compiling()
    return not is_traced and torch._guards.CompileContext.try_get() is not None


class DescribedMask(Tensor):  # type: ignore[misc]
    """Stands for a mask whose pattern is known, and which the kernels therefore need not read.

    Models read, edit and pass on their masks. So any use of the values builds the true mask, acts
    on that, and forgets the pattern.
    """

    pattern: Pattern | None
    build: Callable[[], Tensor]
    built: Tensor | None

    def true_mask(self) -> Tensor:
        """For a reader that is known not to write."""
        if self.built is None:
            self.built = self.build()
        return self.built

    def given_out(self) -> Tensor:
        self.pattern = None
        return self.true_mask()

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is Tensor.contiguous:
            return args[0]
        reads_no_value = func in _METADATA or _is_inspected_by_compiler()
        if reads_no_value or (func is Tensor.to and isinstance(args[0], DescribedMask)):
            with torch._C.DisableTorchFunctionSubclass():
                result = func(*args, **kwargs)
            if reads_no_value or result is args[0]:
                return result
        args, kwargs = tree_map_only(DescribedMask, DescribedMask.given_out, (args, kwargs))
        return func(*args, **kwargs)


def _show_compiled_assignments(module: ModuleType) -> None:
    """PyTorch 2.16 compiles `mask[i] = x` past `__torch_function__`, and the edit would be lost."""
    variable = module.TensorWithTFOverrideVariable
    original = getattr(variable, "mp_ass_subscript_impl", None)
    if original is None:
        return

    def assign(self: Any, tracer: Any, key: Any, value: Any) -> Any:
        if self.python_type() is DescribedMask and value is not None:
            return self.call_method(tracer, "__setitem__", [key, value], {})
        return original(self, tracer, key, value)

    variable.mp_ass_subscript_impl = assign


imports.when_imported("torch._dynamo.variables.torch_function", _show_compiled_assignments)

_KNOWN = {
    *("batch_size", "q_length", "kv_length", "q_offset", "kv_offset", "mask_function"),
    *("attention_mask", "local_size", "allow_is_causal_skip", "allow_is_bidirectional_skip"),
    *("config", "device", "dtype", "use_vmap"),
}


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
    """The pattern that these arguments of `eager_mask` ask for, unless no kernel has it."""
    from transformers.masking_utils import (
        bidirectional_mask_function,
        causal_mask_function,
        prepare_padding_mask,
    )

    padding = prepare_padding_mask(attention_mask, kv_length, kv_offset)
    key_mask = None if padding is None else padding[:, kv_offset : kv_offset + kv_length].bool()
    if key_mask is not None:
        key_mask = key_mask.expand(batch_size, -1).clone(memory_format=torch.contiguous_format)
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


def _simplified(pattern: Pattern, arguments: dict[str, Any]) -> Pattern:
    """Without what hides nothing. It looks at the padding where transformers' SDPA masks do."""
    if pattern.window is not None and pattern.window >= arguments["kv_length"]:
        pattern = pattern._replace(window=None)
    may_look = not torch.compiler.is_dynamo_compiling() and (
        arguments.get("allow_is_causal_skip", True) or arguments.get("allow_is_bidirectional_skip")
    )
    if pattern.key_mask is not None and may_look and pattern.key_mask.all():
        return pattern._replace(key_mask=None)
    return pattern


def _standing_in(pattern: Pattern, arguments: dict[str, Any], built: Tensor | None) -> Tensor:
    from transformers.masking_utils import eager_mask

    shape = (arguments["batch_size"], 1, arguments["q_length"], arguments["kv_length"])
    like = {"dtype": arguments.get("dtype", torch.float32), "device": arguments.get("device")}
    # Code that got around __torch_function__ would read NaN, and not a plausible mask.
    mask = torch.full((), torch.nan, **like).expand(shape).as_subclass(DescribedMask)
    # A static cache counts in place.
    kept = {name: x.clone() if isinstance(x, Tensor) else x for name, x in arguments.items()}
    kept["allow_is_bidirectional_skip"] = False
    mask.pattern, mask.built, mask.build = pattern, built, functools.partial(eager_mask, **kept)
    return mask


def make_mask(**arguments: Any) -> Tensor | None:
    from transformers.masking_utils import eager_mask

    if gate.mode_refusal() or not _KNOWN.issuperset(arguments) or "q_length" not in arguments:
        return eager_mask(**arguments)
    pattern = _describe(**arguments)
    if pattern is None:
        mask = eager_mask(**arguments)
        if mask is None or mask.shape[1:3] != (1, 1):
            return mask
        return _standing_in(Pattern(key_mask=mask[:, 0, 0] == 0), arguments, mask)
    pattern = _simplified(pattern, arguments)
    hides_nothing = not pattern.causal and pattern.key_mask is None
    if hides_nothing and arguments.get("allow_is_bidirectional_skip"):
        return None
    return _standing_in(pattern, arguments, None)
