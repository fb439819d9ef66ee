"""What the kernels can take. Each refusal is a phrase that follows "because of"."""

import functools

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

# The last two stand in for plain tensors while PyTorch traces.
PLAIN_TYPES = (Tensor, torch.nn.Parameter, FakeTensor, FunctionalTensor)
HALF_DTYPES = (torch.bfloat16, torch.float16)
_OLDEST_ARCHITECTURE = (8, 0)
_MAX_HEAD_DIM = 256


def autocast(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Casts as autocast does for PyTorch's own attention."""
    dtype = torch.get_autocast_dtype("cuda")
    return tuple(
        x.to(dtype) if x.is_cuda and x.is_floating_point() and x.dtype != torch.float64 else x
        for x in tensors
    )


@functools.cache
def _architecture(index: int) -> tuple[int, int]:
    return torch.cuda.get_device_capability(index) if torch.version.cuda else (0, 0)


@torch.compiler.assume_constant_result  # type: ignore[misc]
def _is_recent_gpu(index: int) -> bool:
    return _architecture(index) >= _OLDEST_ARCHITECTURE


def device_refusal(tensor: Tensor) -> str | None:
    if not tensor.is_cuda:
        return f"{tensor.device.type} tensors"
    return None if _is_recent_gpu(tensor.get_device()) else "a GPU other than NVIDIA's from Ampere"


def tensor_refusal(*tensors: Tensor) -> str | None:
    """What rules out every kernel: the tensors' kind, their device, or a need for gradients."""
    for tensor in tensors:
        if type(tensor) not in PLAIN_TYPES or tensor.is_nested:
            return "nested tensors or a tensor subclass"
        if tensor.requires_grad and torch.is_grad_enabled():
            return "gradients"
    return device_refusal(tensors[0])


def attention_refusal(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> str | None:
    """For [batch, heads, tokens, head_dim] tensors, whose heads may be grouped."""
    if refusal := tensor_refusal(query, key, value):
        return refusal
    dtype = query.dtype
    if dtype not in HALF_DTYPES or key.dtype != dtype or value.dtype != dtype:
        return "a dtype other than bf16 or fp16"
    q_shape, k_shape = query.shape, key.shape
    if len(q_shape) != 4 or len(k_shape) != 4:
        return "a rank other than 4"
    batch, heads, _, head_dim = q_shape
    kv_batch, kv_heads, _, kv_head_dim = k_shape
    if query.numel() == 0 or key.numel() == 0:
        return "empty tensors"
    if value.shape != k_shape or kv_batch != batch or kv_head_dim != head_dim or heads % kv_heads:
        return "shapes that broadcast or differ"
    if head_dim % 8 or head_dim > _MAX_HEAD_DIM:
        return "a head_dim that is not a multiple of 8 up to 256"
    if scale is not None and not scale > 0:
        return "a scale that is not positive"
    return None


def gradient_error(function: str, **tensors: Tensor | None) -> RuntimeError:
    name = next(name for name, x in tensors.items() if x is not None and x.requires_grad)
    return RuntimeError(
        f"tilewright.{function} has no backward pass, but {name} requires a gradient: call it "
        "under torch.no_grad() or torch.inference_mode()"
    )


def as_key_mask(mask: Tensor, query: Tensor, key: Tensor) -> Tensor | None:
    """`mask` as [batch, keys], if it is boolean and the same for every head and query."""
    if type(mask) not in PLAIN_TYPES or mask.dtype != torch.bool or not 2 <= mask.dim() <= 4:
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
