"""Asks the native library what its ops can do. A refusal is a phrase that follows "because of"."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tilewright import _native

_devices: dict[int, str | None] = {}


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


@functools.cache
def check_precision(precision: str) -> None:
    """Raises ValueError unless this is a class of error."""
    if not precision.isidentifier():
        raise ValueError(f"precision must be one word, such as exact, not {precision!r}")
    sizes = "batch=1 seq_len=1 heads=1 head_dim=64 dtype=bf16"
    _native.check_problem(f"attention {sizes} precision={precision}")


@torch.compiler.assume_constant_result  # type: ignore[misc]
def check_precision_once(precision: str) -> None:
    """Compiled code does not repeat the check."""
    check_precision(precision)


def _ask(problem: str, *scalars: float) -> str | None:
    try:
        _native.check_problem(problem, *scalars)
    except ValueError as error:
        return f"a limit of the kernels: {error}"
    return None


@functools.lru_cache(maxsize=1024)
def _ask_of_attention(
    dtype: torch.dtype,
    heads: int,
    kv_heads: int,
    head_dim: int,
    head_dim_v: int,
    scale: float | None,
    softcap: float | None,
) -> str | None:
    if scale == 0:  # to the library, that means the default
        return "a scale of 0"
    return _ask(
        f"attention batch=1 seq_len=1 heads={heads} kv_heads={kv_heads} head_dim={head_dim} "
        f"head_dim_v={head_dim_v} dtype={dtype_name(dtype)} softcap={softcap is not None:d}",
        scale or 0,
        softcap or 0,
    )


@functools.lru_cache(maxsize=256)
def _ask_of_rotary(dtype: torch.dtype, heads: int, head_dim: int, across_heads: bool) -> str | None:
    return _ask(
        f"rotary batch=1 seq_len=1 heads={heads} kv_heads=0 head_dim={head_dim} rotary_dim=0 "
        f"dtype={dtype_name(dtype)} norm=rms across_heads={across_heads:d}"
    )


@torch.compiler.assume_constant_result  # type: ignore[misc]
def _ask_while_tracing(op: str, *facts: Any) -> str | None:
    return _ask_of_attention(*facts) if op == "attention" else _ask_of_rotary(*facts)


def fixed(number: Any) -> Any:
    """Compiled code is then kept for this number alone."""
    if number is None or not torch.compiler.is_dynamo_compiling():
        return number
    return torch.fx.experimental.symbolic_shapes.guard_scalar(number)


def _traced(op: str, dtype: torch.dtype, *numbers: float | None) -> str | None:
    return _ask_while_tracing(op, dtype, *[fixed(x) for x in numbers])


@torch.compiler.assume_constant_result  # type: ignore[misc]
def _gpu_refusal(index: int) -> str | None:
    if index not in _devices:
        try:
            if torch.version.cuda is None:
                raise RuntimeError("it is not NVIDIA's")
            _native.check_device(index)
            _devices[index] = None
        except (RuntimeError, ValueError) as error:
            _devices[index] = _without_kernels(str(error))
    return _devices[index]


def _without_kernels(cause: str) -> str:
    return f"a GPU that it has no kernel for: {cause}"


def device_refusal(tensor: Tensor) -> str | None:
    return _gpu_refusal(tensor.get_device()) if tensor.is_cuda else f"{tensor.device.type} tensors"


def attention_refusal(
    query: Tensor, key: Tensor, value: Tensor, scale: float | None, softcap: float | None = None
) -> str | None:
    """For [batch, heads, tokens, head_dim] tensors that have passed the gate."""
    if refusal := device_refusal(query):
        return refusal
    dtype, q_shape, k_shape = query.dtype, query.shape, key.shape
    if key.dtype != dtype or value.dtype != dtype:
        return "dtypes that differ"
    if len(q_shape) != 4 or len(k_shape) != 4:
        return "a rank other than 4"
    batch, heads, seq_len, head_dim = q_shape
    kv_batch, kv_heads, kv_len, kv_head_dim = k_shape
    if value.shape[:-1] != k_shape[:-1] or kv_batch != batch or kv_head_dim != head_dim:
        return "shapes that broadcast or differ"
    if batch == 0 or seq_len == 0 or kv_len == 0:
        return "empty tensors"
    if torch.compiler.is_dynamo_compiling():
        return _traced("attention", dtype, heads, kv_heads, head_dim, value.size(3), scale, softcap)
    return _ask_of_attention(dtype, heads, kv_heads, head_dim, value.size(3), scale, softcap)


def attempt_flex(run: Callable[[], Any], query: Tensor) -> Any:
    """What `run` gives, or else why FlexAttention's call is left to PyTorch."""
    if refusal := device_refusal(query):
        return refusal
    try:
        return run()
    except NotImplementedError as error:
        return f"a function that cannot be translated: {error}"
    except (RuntimeError, ValueError, TypeError) as error:
        # One function's kernel may fail where every other works.
        return f"an error of the kernels: {str(error).partition(chr(10))[0]}"


def rotary_refusal(x: Tensor, across_heads: bool) -> str | None:
    """For a [batch, tokens, heads, head_dim] tensor that has passed the gate."""
    if refusal := device_refusal(x):
        return refusal
    if torch.compiler.is_dynamo_compiling():
        return _traced("rotary", x.dtype, x.size(2), x.size(3), across_heads)
    return _ask_of_rotary(x.dtype, x.size(2), x.size(3), across_heads)


def refusal_after(error: Exception, tensor: Tensor) -> str:
    """Why an op failed. If the GPU has no kernel, later calls do not try again."""
    message = str(error)
    if message.startswith(_native.OUT_OF_MEMORY):
        return "a lack of memory"
    if not message.startswith(_native.NO_KERNEL):
        return f"an error of the kernels: {message}"
    refusal = _without_kernels(message.removeprefix(_native.NO_KERNEL))
    _devices[tensor.get_device()] = refusal
    return refusal
