"""Finds out which of the kernel's norms a module computes."""

import copy
import itertools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tilewright import _ops
from tilewright._integrations import gate, limits
from tilewright._integrations.prologue import probing

TORCH_NORMS = (nn.RMSNorm, nn.LayerNorm)
UNKNOWN = "arithmetic that the kernels lack"

_SETTINGS = (bool, int, float, str, tuple, torch.Size, type(None))
_MAX_FORMS = 1024


class Form(NamedTuple):
    kind: int  # as the op numbers them
    rounds_twice: bool
    weight_offset: float
    keeps_order: bool  # of its input's axes in memory; else the output is contiguous


class Norm(NamedTuple):
    """One module's, with its parameters as they were at the call."""

    form: Form
    eps: float
    weight: Tensor | None
    bias: Tensor | None
    module: nn.Module
    forward: Callable[[nn.Module, Tensor], Tensor]


_forms: dict[Hashable, Form | None] = {}


def _formula(form: Form, x: Tensor, eps: float, weight: Any, bias: Any) -> Tensor:
    y = x.float()
    if form.kind == _ops.LAYER_NORM:
        y = y - y.mean(-1, keepdim=True)
    y = y * torch.rsqrt(y.square().mean(-1, keepdim=True) + eps)
    if form.rounds_twice:
        y = y.to(x.dtype).float()
    if weight is not None:
        y = y * (weight.float() + form.weight_offset)
    if bias is not None and form.kind == _ops.LAYER_NORM:
        y = y + bias.float()
    return y.to(x.dtype)


def _probe(module: nn.Module, forward: Callable[..., Any], like: Tensor, eps: float) -> Form | None:
    stand_in = copy.copy(module)
    drawn: dict[str, Any] = {
        name: None if each is None else probing.draw(each.shape, each.dtype, seed)
        for seed, (name, each) in enumerate(module._parameters.items(), 1)
    }
    vars(stand_in)["_parameters"] = drawn
    # Small rows show where eps is added, and large ones any clamp.
    x = probing.draw((*(2, 3, 7)[4 - like.dim() :], like.size(-1)), torch.float32, 0) + 0.5
    x = (x * torch.logspace(-3, 3, 7, dtype=x.dtype, device="cpu")[:, None]).to(like.dtype)
    x = x.transpose(1, 2) if x.dim() == 4 else x
    try:
        theirs = forward(stand_in, x.clone())
    except Exception:
        return None
    kinds = (_ops.RMS_NORM, _ops.LAYER_NORM)
    for kind, rounds_twice, offset in itertools.product(kinds, (False, True), (0.0, 1.0)):
        form = Form(kind, rounds_twice, offset, keeps_order=False)
        ours = _formula(form, x, eps, drawn.get("weight"), drawn.get("bias"))
        if probing.rounds_alike(ours, theirs):
            # On a GPU, PyTorch's own norms give contiguous tensors.
            keeps_order = probing.is_swapped(theirs) and type(module) not in TORCH_NORMS
            return form._replace(keeps_order=keeps_order)
    return None


def _form_of(module: nn.Module, forward: Callable[..., Any], x: Tensor, eps: float) -> Form | None:
    if torch.compiler.is_dynamo_compiling():
        kind = _ops.RMS_NORM if type(module) is nn.RMSNorm else _ops.LAYER_NORM
        is_plain = tuple(module.normalized_shape) == (x.size(-1),)
        return Form(kind, False, 0.0, False) if is_plain else None
    if module._modules or module._buffers or module._parameters.keys() - {"weight", "bias"}:
        return None
    settings = [each for each in vars(module).values() if type(each) in _SETTINGS]
    dtypes = [each if each is None else each.dtype for each in module._parameters.values()]
    key = (type(module), forward, x.dtype, x.dim(), x.size(-1), *settings, *dtypes)
    if key not in _forms:
        if len(_forms) >= _MAX_FORMS:
            _forms.clear()
        _forms[key] = _probe(module, forward, x, eps)
    return _forms[key]


def recognise(module: nn.Module, forward: Callable[..., Any], x: Any) -> Norm | str:
    """What `forward(module, x)` computes, or else why it is left as it is."""
    weight, bias = module._parameters.get("weight"), module._parameters.get("bias")
    parameters = [each for each in (weight, bias) if each is not None]
    if refusal := gate.refusal(x, *parameters) or limits.device_refusal(x):
        return refusal
    if torch.is_autocast_enabled():
        return "autocast"
    if x.dtype not in probing.DTYPES or not 2 <= x.dim() <= 4 or not probing.has_usual_strides(x):
        return "an unusual dtype or layout"
    for each in parameters:
        if each.shape != x.shape[-1:] or each.device != x.device:
            return "parameters of another shape or device"
        if each.dtype not in (x.dtype, torch.float32):
            return "parameters of another dtype"
    eps = module.eps if hasattr(module, "eps") else getattr(module, "variance_epsilon", None)
    if not isinstance(eps, float) or (form := _form_of(module, forward, x, eps)) is None:
        return UNKNOWN
    return Norm(form, eps, weight, bias, module, forward)
