"""The calls that have gradients, and what autograd needs to know of their ops."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from tilewright import _inputs, _native, _ops


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    sinks: Tensor | None = None,
    mask: Tensor | None = None,
    causal: bool = False,
    scale: float | None = None,
    top_left: bool = False,
    window: int | None = None,
    softcap: float | None = None,
    key_mask: Tensor | None = None,
    kv_lens: Tensor | None = None,
    cu_seqlens: tuple[Tensor | None, Tensor | None] = (None, None),
    longest: tuple[int, int] = (0, 0),
    block_mask: Tensor | None = None,
    block_size: tuple[int, int] = (128, 128),
    variant: str = "none",
    captured: Sequence[Tensor] = (),
    numbers: Sequence[float] = (),
    lists: Sequence[Tensor] = (),
    dropout_p: float = 0.0,
    output_order: int = _ops.TOKENS_FIRST,
    block_table: Tensor | None = None,
    deterministic: bool = False,
) -> list[Tensor]:
    """Gives the output and the log-sum-exp. Tokens come before heads."""
    if block_table is not None and _inputs.needs_gradient(q, k, v, sinks, mask):
        _inputs.refuse_derivatives(
            "attention", "for paged keys", q=q, k=k, v=v, sinks=sinks, mask=mask
        )
    # Drawn as any random tensor is, it is repeated by checkpointing and renewed in a CUDA graph.
    seed = torch.randint(2**62, (1,), device=q.device) if dropout_p else None
    return _record(
        _EagerAttention,
        _ops.training_attention,
        *(q, k, v, sinks, mask, causal, scale, top_left, window, softcap, key_mask, kv_lens),
        *(*cu_seqlens, *longest, block_mask, *block_size, variant, list(captured), list(numbers)),
        *(list(lists), dropout_p, seed, output_order, block_table),
        deterministic or torch.are_deterministic_algorithms_enabled(),
    )


def rotary(*arguments: Any) -> list[Tensor]:
    """Takes the op's arguments."""
    return _record(_EagerRotary, _ops.training_rotary, *arguments)


def _record(function: Any, op: Callable[..., list[Tensor]], *arguments: Any) -> list[Tensor]:
    """An op's own autograd costs hundreds of microseconds a call, so only tracers go through it."""
    if torch.compiler.is_dynamo_compiling() or _inputs.is_transformed():
        return op(*arguments)
    return list(function.apply(*arguments))


def _save(ctx: Any, values: list[Any]) -> None:
    """Each tensor goes through autograd, so that checkpointing and offloading see it."""
    tensors, ctx.places = [], []
    for index, value in enumerate(values):
        if isinstance(value, Tensor):
            ctx.places.append((index, None))
            tensors.append(value)
            values[index] = None
        elif type(value) is list and value and isinstance(value[0], Tensor):
            ctx.places.append((index, len(value)))
            tensors += value
            values[index] = None
    ctx.values = values
    ctx.save_for_backward(*tensors)


def _saved(ctx: Any) -> list[Any]:
    values, tensors = list(ctx.values), iter(ctx.saved_tensors)
    for index, count in ctx.places:
        values[index] = next(tensors) if count is None else [next(tensors) for _ in range(count)]
    return values


def _run(op: Callable[..., list[Tensor]], *arguments: Any) -> list[Tensor]:
    try:
        if torch.is_grad_enabled():  # for a second derivative, which the op then refuses
            return op(*arguments)
        with torch._C._AutoDispatchBelowAutograd():
            return op(*arguments)
    except RuntimeError as error:
        _native.raise_with_its_own_type(error)
        raise


def _save_attention(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.set_materialize_grads(False)
    _save(ctx, [*output, *inputs])


_CU_SEQLENS_Q = 7  # its place among the options that follow the mask


def _for_each_score(mask: Tensor, q: Tensor, k: Tensor, starts: Tensor | None) -> Tensor:
    if starts is None:
        return mask.expand(q.size(0), q.size(2), q.size(1), k.size(1))
    # Only the device knows the longest sequence, so an axis that broadcasts takes every token.
    rows, columns = (1, 1, *mask.shape)[-2:]
    sides = q.size(0) if rows == 1 else rows, k.size(0) if columns == 1 else columns
    return mask.expand(starts.size(0) - 1, q.size(1), *sides)


def _attention_gradients(ctx: Any, gradients: list[Tensor | None]) -> tuple[Any, ...]:
    d_out, d_lse = gradients
    out, lse, q, k, v, sinks, mask, *options, deterministic = _saved(ctx)
    deterministic = deterministic or torch.are_deterministic_algorithms_enabled()
    mask_grad, read_mask = ctx.needs_input_grad[4], mask
    if mask_grad and deterministic:  # so that no two scores add to one element
        read_mask = _for_each_score(mask, q, k, options[_CU_SEQLENS_Q])
    dq, dk, dv, *sums = _run(
        _ops.attention_backward,
        *(torch.zeros_like(out) if d_out is None else d_out, d_lse, out, lse, mask_grad),
        *(q, k, v, sinks, read_mask, *options, deterministic),
    )
    d_sinks = None if sinks is None else sums[0].to(sinks.dtype)
    d_mask = sums[-1].sum_to_size(mask.shape).to(mask.dtype) if mask_grad else None
    return dq, dk, dv, d_sinks, d_mask, *[None] * len(options), None


def _attention_gradients_with_lists(ctx: Any, gradients: list[Tensor | None]) -> tuple[Any, ...]:
    """An op's autograd expects a list of gradients for a list of tensors."""
    found = zip(_attention_gradients(ctx, gradients), ctx.needs_input_grad, strict=True)
    return tuple([None] * len(needs) if isinstance(needs, list) else x for x, needs in found)


# Places among training_rotary's arguments.
_TABLES, _NORM, _AFFINE = slice(2, 4), 7, slice(12, 16)


def _save_rotary(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    if any(table is not None and table.requires_grad for table in inputs[_TABLES]):
        raise RuntimeError("tilewright.rotary has no gradient for cos or sin")
    _save(ctx, [*inputs] if inputs[_NORM] != _ops.NO_NORM else [None, None, *inputs[2:]])


def _rotary_gradients(ctx: Any, gradients: list[Tensor]) -> tuple[Any, ...]:
    d_outs, inputs = (*gradients, None)[:2], _saved(ctx)
    if inputs[_NORM] == _ops.NO_NORM:
        inputs[:2] = d_outs
    affine_grads = any(ctx.needs_input_grad[_AFFINE])
    results = iter(_run(_ops.rotary_backward, *d_outs, affine_grads, *inputs))
    found: list[Tensor | None] = [None] * len(inputs)
    found[:2] = [None if x is None else next(results) for x in d_outs]
    if affine_grads:
        found[_AFFINE] = [None if x is None else next(results).to(x.dtype) for x in inputs[_AFFINE]]
    return tuple(found[: len(ctx.needs_input_grad)])


def _eager(name: str, op: Any, save: Callable[..., None], differentiate: Any) -> Any:
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, ...]:
        outputs = _run(op, *inputs)
        save(ctx, inputs, outputs)
        return tuple(outputs)

    methods = {
        "forward": staticmethod(forward),
        "backward": staticmethod(lambda ctx, *gradients: differentiate(ctx, gradients)),
    }
    return type(name, (torch.autograd.Function,), methods)


def _refuse_second_derivative(*_: object) -> NoReturn:
    raise RuntimeError("tilewright's kernels have no second derivative")


_EagerAttention = _eager(
    "Attention", _ops.training_attention, _save_attention, _attention_gradients
)
_EagerRotary = _eager("Rotary", _ops.training_rotary, _save_rotary, _rotary_gradients)

_register = torch.library.register_autograd
_register(
    "tilewright::training_attention", _attention_gradients_with_lists, setup_context=_save_attention
)
_register("tilewright::training_rotary", _rotary_gradients, setup_context=_save_rotary)
_register("tilewright::attention_backward", _refuse_second_derivative)
_register("tilewright::rotary_backward", _refuse_second_derivative)
