"""The drop-in for torch.nn.functional.scaled_dot_product_attention."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend

from tilewright import _inputs, _ops, _training
from tilewright._counts import note_fallback
from tilewright._integrations import baselines, gate, limits, policies

# Not the name in torch.nn.functional, which `patch` points at us.
torch_sdpa = torch._C._nn.scaled_dot_product_attention

# What the newest active patch has asked for, or None if there is none.
patched_precision: str | None = None

_NUMBERS = (float, int)


def default_precision() -> str:
    return patched_precision or "exact"


def as_key_mask(mask: Tensor, query: Tensor, key: Tensor) -> Tensor | None:
    """`mask` as [batch, keys], if it is boolean and the same for every head and query."""
    if mask.dtype != torch.bool:
        return None
    mask = mask[(None,) * (4 - mask.dim())]
    batch, keys = query.size(0), key.size(2)
    for axis in (1, 2):
        is_expanded = mask.stride(axis) == 0 and mask.size(axis) == query.size(axis)
        if mask.size(axis) != 1 and not is_expanded:
            return None
    if mask.size(3) != keys or (mask.size(0) != 1 and mask.size(0) != batch):
        return None
    return mask[:, 0, 0].expand(batch, keys)


def mask_refusal(mask: Any, query: Tensor, key: Tensor) -> str | None:
    """PyTorch has errors of its own for most of these."""
    if refusal := gate.refusal(mask):
        return refusal
    if mask.dtype not in (torch.bool, torch.float32, query.dtype) or mask.device != query.device:
        return "a mask of another dtype or device"
    wanted = (*query.shape[:3], key.size(2))[-mask.dim() :]
    if not 2 <= mask.dim() <= 4 or any(
        size != 1 and size != goal
        for size, goal in zip(mask.shape, wanted)  # noqa: B905
    ):
        return "a mask that does not broadcast to the scores"
    return None


class _Route(NamedTuple):
    """Where calls of some shapes go. Finding that anew would take a fifth of a call's time."""

    refusal: str | None = None
    faster_backend: SDPBackend | None = None
    output_order: int = _ops.AS_QUERY


_routes: dict[Hashable, _Route] = {}
_MAX_ROUTES = 1024


def forget_routes() -> None:
    _routes.clear()


def _keep(facts: Hashable, route: _Route) -> _Route:
    if len(_routes) >= _MAX_ROUTES:
        _routes.clear()
    _routes[facts] = route
    return route


def _find_route(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    is_masked: bool,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
    precision: str,
) -> _Route:
    if refusal := limits.attention_refusal(query, key, value, scale):
        return _Route(refusal)
    if not enable_gqa and query.size(1) != key.size(1):
        return _Route("shapes that broadcast or differ")
    if is_masked and is_causal:
        return _Route("a mask together with is_causal")
    is_plain = not is_masked and value.size(3) == key.size(3)
    backend = baselines.faster_backend(query, key, is_causal, precision) if is_plain else None
    return _Route(None, backend, baselines.output_order(query, key, is_masked, is_causal))


def _split_mask(mask: Any, query: Tensor, key: Tensor) -> tuple[Tensor | None, Tensor | None] | str:
    """A mask of keys or a dense one, or else a refusal."""
    if isinstance(mask, Tensor) and torch.is_autocast_enabled():
        (mask,) = _inputs.autocast(mask)
    if refusal := mask_refusal(mask, query, key):
        return refusal
    key_mask = as_key_mask(mask, query, key)
    return key_mask, mask if key_mask is None else None


def _train(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    key_mask: Tensor | None,
    dense: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    order: int,
) -> Tensor:
    is_for_math = any(x.stride(3) != 1 for x in (query, key, value))
    out, _ = _training.attention(
        *(x.transpose(1, 2) for x in (query, key, value)),
        mask=dense,
        causal=is_causal,
        scale=scale,
        top_left=True,
        key_mask=None if key_mask is None else key_mask.contiguous(),
        dropout_p=dropout_p,
        output_order=_ops.HEADS_FIRST if is_for_math else order,
    )
    return out.transpose(1, 2)


def _infer(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    key_mask: Tensor | None,
    dense: Tensor | None,
    is_causal: bool,
    scale: float | None,
    order: int,
    policy: policies.Policy,
) -> Tensor:
    is_deterministic = torch.are_deterministic_algorithms_enabled()

    def attend(precision: str) -> Tensor:
        options = (is_causal, scale, precision, order, dense, is_deterministic)
        return _ops.sdpa(query, key, value, key_mask, *options).transpose(1, 2)

    q, k, v = (x.transpose(1, 2) for x in (query, key, value))
    is_plain = dense is None and not is_causal and all(x.stride(3) == 1 for x in (q, k, v))
    return policy(policies.Call(q, k, v, scale, key_mask, is_plain, attend, order)).transpose(1, 2)


def attempt(
    precision: str,
    policy: policies.Policy | None,
    /,
    query: Any = None,
    key: Any = None,
    value: Any = None,
    attn_mask: Any = None,
    dropout_p: Any = 0.0,
    is_causal: Any = False,
    *surplus: object,
    scale: Any = None,
    enable_gqa: Any = False,
    **unknown: object,
) -> Tensor | str:
    """The output for PyTorch's arguments, or else why they are left to PyTorch."""
    if unknown:
        return f"the keyword {min(unknown)}"
    if surplus or not (
        (isinstance(is_causal, bool) and isinstance(enable_gqa, bool))
        and (isinstance(dropout_p, _NUMBERS) and (scale is None or isinstance(scale, _NUMBERS)))
    ):
        return "arguments of unusual types"
    if not 0 <= dropout_p < 1:
        return "a dropout_p outside [0, 1)"
    if refusal := gate.refusal(query, key, value):
        return refusal
    if torch.is_autocast_enabled():
        query, key, value = _inputs.autocast(query, key, value)
    if gate.has_chosen_backend():
        return gate.CHOSEN_BACKEND
    if (precision != "exact" or policy is not None) and _inputs.is_within_training_function():
        precision, policy = "exact", None
    try:
        options = (attn_mask is not None, is_causal, scale, enable_gqa, precision)
        if torch.compiler.is_dynamo_compiling():
            route = _find_route(query, key, value, *options)
        else:
            tensors = (query.shape, key.shape, value.shape, query.dtype, key.dtype, value.dtype)
            facts = (tensors, query.device, options)
            route = _routes.get(facts) or _keep(facts, _find_route(query, key, value, *options))
        refusal, backend, order = route
        if refusal is not None:
            return refusal
        key_mask = dense = None
        if attn_mask is not None:
            masks = _split_mask(attn_mask, query, key)
            if isinstance(masks, str):
                return masks
            key_mask, dense = masks
            if attn_mask.stride(-1) != 1:  # which only PyTorch's math backend takes
                order = _ops.HEADS_FIRST
        if dropout_p or _inputs.needs_gradient(query, key, value, dense):
            return _train(query, key, value, key_mask, dense, dropout_p, is_causal, scale, order)
        if policy is not None:
            return _infer(query, key, value, key_mask, dense, is_causal, scale, order, policy)
        is_deterministic = torch.are_deterministic_algorithms_enabled()
        if backend is not None and not is_deterministic:
            note_fallback("a PyTorch kernel that was faster in tuning")
            with torch.nn.attention.sdpa_kernel([backend, *baselines.BACKENDS], set_priority=True):
                return torch_sdpa(
                    query, key, value, is_causal=is_causal, scale=scale, enable_gqa=enable_gqa
                )
        if attn_mask is None and not is_deterministic:
            return _ops.sdpa(query, key, value, None, is_causal, scale, precision, order)
        return _ops.sdpa(
            query, key, value, key_mask, is_causal, scale, precision, order, dense, is_deterministic
        )
    except (RuntimeError, ValueError) as error:
        forget_routes()
        return limits.refusal_after(error, query)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    precision: str | None = None,
) -> Tensor:
    """PyTorch's function of this name, on tilewright's kernels.

    Whatever they cannot do goes to PyTorch's own, which is logged once and counted. `precision`
    is by default that of the active `patch`, with its density or plan, or else "exact".
    """
    policy = None
    if precision is None:
        precision, policy = patched_precision or "exact", policies.active
    else:
        limits.check_precision_once(precision)
    out = attempt(
        precision, policy, query, key, value, attn_mask, dropout_p, is_causal,
        scale=scale, enable_gqa=enable_gqa,
    )  # fmt: skip
    if not isinstance(out, str):
        return out
    note_fallback(out)
    return torch_sdpa(
        query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
    )
