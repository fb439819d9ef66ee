"""The tensors and numbers that a translated function is given at each call."""

from ctypes import c_int32

import torch

from tilewright._flex.operations import Value, float_type, holds, range_of
from tilewright._flex.tracing import UntranslatableError

# The sizes of the arrays in kernel_templates/attention/variants/arguments.cuh.
_MOST_AXES = 6
_MOST_TENSORS = 16
_MOST_SCALARS = 64

SMALL = 2**22  # integers below this leave room for arithmetic in 32 bits

_DTYPE_NAMES = {
    torch.bfloat16: "bf16",
    torch.float16: "fp16",
    torch.float32: "fp32",
    torch.int32: "int32",
    torch.int64: "int64",
    torch.bool: "bool",
}


class Arguments:
    """Each method adds one, and gives the code that reads it."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.tensors: list[torch.Tensor] = []
        self.scalars: list[float] = []

    def tensor(self, tensor: torch.Tensor) -> str:
        if tensor.device != self.device:
            raise UntranslatableError(f"a tensor is on {tensor.device}, and not on {self.device}")
        if tensor.numel() == 0 or tensor.dim() > _MOST_AXES or max((0, *tensor.shape)) >= 2**31:
            raise UntranslatableError(
                f"a tensor of the shape {list(tensor.shape)} cannot be read: it needs an element, "
                f"at most {_MOST_AXES} axes, and sizes below 2^31"
            )
        if tensor.layout != torch.strided or tensor.is_neg():
            raise UntranslatableError("a tensor is no plain array in memory")
        if not any(each is tensor for each in self.tensors):
            self.tensors.append(tensor)
        if len(self.tensors) > _MOST_TENSORS:
            raise UntranslatableError(f"it reads over {_MOST_TENSORS} tensors")
        return f"arguments.tensors[{[id(each) for each in self.tensors].index(id(tensor))}]"

    def scalar(self, number: float, dtype: torch.dtype) -> Value:
        if dtype.is_floating_point:
            kind = float_type(dtype)
            return Value(self._slot(number, kind), kind)
        if abs(number := int(number)) < SMALL:
            return Value(self._slot(number, "int"), "int", (-SMALL, SMALL))
        if not holds(range_of(torch.int64), (number, number)):
            raise UntranslatableError(f"{number} does not fit in 64 bits")
        # A scalar travels as a double, which cannot hold every such number.
        high, low = self._slot(number >> 32, "int"), self._slot(c_int32(number).value, "int")
        return Value(f"joined({high}, {low})", "i64")

    def declarations(self) -> list[str]:
        """The lines of a variant's file that say what it takes."""
        return [
            *(
                f"// tensor: {_DTYPE_NAMES.get(x.dtype, 'any')} {max(x.dim(), 1)}"
                for x in self.tensors
            ),
            *(f"// scalar: {number!r}" for number in self.scalars),
        ]

    def _slot(self, number: float, kind: str) -> str:
        if len(self.scalars) == _MOST_SCALARS:
            raise UntranslatableError(f"it uses over {_MOST_SCALARS} numbers")
        self.scalars.append(float(number))
        return f"arguments.scalars[{len(self.scalars) - 1}].as_{kind}"


def rounded(number: float, dtype: torch.dtype) -> float:
    return torch.tensor(float(number), dtype=torch.float64, device="cpu").to(dtype).item()
