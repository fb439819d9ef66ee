"""The kinds of tensor, and the modes of PyTorch, under which a kernel can stand in for its code.

Everything here allows what it knows, and refuses the rest. A refusal is a phrase that follows
"because of".
"""

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch.nn.attention import SDPBackend
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from tilewright import _inputs

PLAIN_TYPES = (Tensor, torch.nn.Parameter)
CHOSEN_BACKEND = "a choice among PyTorch's SDPA backends"

# What a thread adds to every op's dispatch, in inference mode and outside it. Each tracer, dispatch
# mode and transform adds a key of its own.
_INFERENCE_KEYS = DispatchKeySet(DispatchKey.BackendSelect)
_USUAL_KEYS = _INFERENCE_KEYS | DispatchKeySet(DispatchKey.ADInplaceOrView)
_PLAIN_DISPATCH = (_USUAL_KEYS.raw_repr(), _INFERENCE_KEYS.raw_repr())
_MATH = int(SDPBackend.MATH)


def has_function_mode() -> bool:
    """Whether a mode sees every call. That of `torch.set_default_device` only makes tensors."""
    if torch._C._len_torch_function_stack() == 0 or torch._C._is_torch_function_all_disabled():
        return False
    return any(type(mode) is not DeviceContext for mode in _get_current_function_mode_stack())


@torch.compiler.assume_constant_result  # type: ignore[misc]
def _is_exporting() -> bool:
    """Traced, that function would be true under any torch.compile of PyTorch 2.11."""
    return bool(torch.compiler.is_exporting())


def mode_refusal() -> str | None:
    if _inputs.is_transformed():
        return "a function transform or forward-mode differentiation"
    if has_function_mode():
        return "an export" if _is_exporting() else "a torch function mode"
    if torch.compiler.is_dynamo_compiling():
        # An exported program must run where tilewright is not installed.
        return "an export" if _is_exporting() else None
    if torch._C._dispatch_tls_local_include_set().raw_repr() not in _PLAIN_DISPATCH:
        return "a tracer or a dispatch mode"
    return None


def refusal(*tensors: Tensor) -> str | None:
    """What rules out every kernel, whatever the tensors' shapes."""
    if reason := mode_refusal():
        return reason
    for tensor in tensors:
        if type(tensor) not in PLAIN_TYPES or tensor.is_nested:
            return "nested tensors or a tensor subclass"
    return None


@torch.compiler.assume_constant_result  # type: ignore[misc]
def has_chosen_backend() -> bool:
    """Whether the program has asked for some of SDPA's backends, and so not for ours."""
    flags = torch._C
    return not (
        flags._get_cudnn_sdp_enabled()
        and flags._get_flash_sdp_enabled()
        and flags._get_mem_efficient_sdp_enabled()
        and flags._get_math_sdp_enabled()
        and flags._get_sdp_priority_order()[0] != _MATH
    )
