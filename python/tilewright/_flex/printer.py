"""Prints a traced graph as the body of a hook.

A function may compute with whole tensors before it indexes them, as in `(2 * slopes)[h]`. So the
printer asks each node for one element, and passes the index on until it reaches a captured tensor.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import torch
from torch.fx import Node

from tilewright._flex import operations
from tilewright._flex.arguments import SMALL, Arguments, rounded
from tilewright._flex.hoisting import Statement
from tilewright._flex.operations import (
    COMPARISONS,
    HALVES,
    STORED_AS,
    Value,
    converted,
    literal,
    range_of,
)
from tilewright._flex.tracing import MOST_OPERATIONS, UntranslatableError

Index = tuple[Value, ...]

_MOST_STATEMENTS = 4 * MOST_OPERATIONS

_SAME = {"alias", "clone", "detach", "expand", "lift_fresh_copy"}
_VIEWS = {"alias", "detach", "expand", "permute", "select", "t", "transpose", "unsqueeze"}
_FILLED = {
    **dict.fromkeys(("zeros", "zeros_like", "new_zeros"), 0),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), 1),
}
_FILLED_WITH = {"scalar_tensor": 0, "full": 1, "full_like": 1, "new_full": 2}  # which argument
_SYNONYMS = {
    "clamp_max": "minimum",
    "clamp_min": "maximum",
    "__lshift__": "bitwise_left_shift",
    "__ilshift__": "bitwise_left_shift",
    "__rshift__": "bitwise_right_shift",
    "__irshift__": "bitwise_right_shift",
    "sgn": "sign",
}
_DIVISIONS = {None: "div", "floor": "floor_divide", "trunc": "trunc_divide"}
# These are far cheaper with a known operand. Any other number is an argument, so that functions
# which differ only in their numbers share a kernel.
_WANT_LITERALS = {"floor_divide", "trunc_divide", "remainder", "fmod", "mul", "pow"}


def _example(operand: Any) -> Any:
    return operand.meta["val"] if isinstance(operand, Node) else operand


def _name(node: Node) -> str:
    packet = getattr(node.target, "overloadpacket", node.target)
    return getattr(packet, "__name__", node.op)


def _writes(node: Node) -> bool:
    return hasattr(node.target, "_schema") and node.target._schema.is_mutable


class Printer:
    def __init__(
        self,
        module: Any,
        inputs: list[Value],
        arguments: Arguments,
        literals: Collection[float],
        prefix: str,
    ) -> None:
        self.statements: list[Statement] = []
        self._prefix = prefix
        self._module, self._arguments, self._literals = module, arguments, literals
        self._named: dict[str, Value] = {}
        placeholders = [node for node in module.graph.nodes if node.op == "placeholder"]
        self._elements: dict[tuple[Node, Index], Value] = {
            (node, ()): value for node, value in zip(placeholders, inputs, strict=True)
        }

    def result(self, dtype: torch.dtype) -> Value:
        *nodes, output = self._module.graph.nodes
        # Taking the scalars in order keeps the recursion shallow.
        for node in nodes:
            is_scalar = getattr(node.meta.get("val"), "shape", None) == ()
            if _writes(node) or (is_scalar and node.op == "call_function"):
                self._element(node, ())
        results = output.args[0]
        found = _example(results[0]) if len(results) == 1 else results
        if isinstance(found, torch.Tensor):
            is_right = found.dim() == 0 and (dtype != torch.bool or found.dtype == torch.bool)
        else:
            is_right = isinstance(found, bool if dtype == torch.bool else (int, float))
        if not is_right:
            raise UntranslatableError(
                f"it must return one {'bool' if dtype == torch.bool else 'number'}"
            )
        return converted(self._operand(results[0], (), dtype), dtype)

    def _statement(self, value: Value) -> Value:
        if value.text not in self._named:
            if len(self.statements) == _MOST_STATEMENTS:
                raise UntranslatableError(f"it comes to over {_MOST_STATEMENTS} statements")
            name = f"{self._prefix}{len(self.statements)}"
            self.statements.append(Statement(value.type, name, value.text))
            self._named[value.text] = replace(value, text=name)
        return self._named[value.text]

    def _element(self, node: Node, index: Index) -> Value:
        if (node, index) not in self._elements:
            try:
                value = self._work_out(node, index)
            except UntranslatableError as error:
                raise error.at(node.stack_trace) from None
            self._elements[node, index] = value if value.text.isalnum() else self._statement(value)
        return self._elements[node, index]

    def _operand(self, operand: Any, index: Index, dtype: torch.dtype) -> Value:
        """A number, or the element that is broadcast to `index`."""
        if not isinstance(operand, Node):
            return self._arguments.scalar(operand, dtype)
        shape = _example(operand).shape
        own = index[len(index) - len(shape) :]
        return self._element(
            operand,
            tuple(literal(0) if size == 1 else at for size, at in zip(shape, own, strict=True)),
        )

    def _work_out(self, node: Node, index: Index) -> Value:
        if node.op == "get_attr":
            return self._load(getattr(self._module, node.target), index)
        name, example = _name(node), node.meta.get("val")
        if _writes(node):
            name = self._out_of_place(node)
        if not isinstance(example, torch.Tensor) or example.dtype not in STORED_AS:
            raise UntranslatableError(f"this use of `{name}` cannot be translated")
        dtype, args = example.dtype, node.args
        if name == "lift_fresh_copy" and example.dim() == 0:
            return self._constant(getattr(self._module, args[0].target).item(), dtype)
        if name in _FILLED:
            return converted(literal(_FILLED[name]), dtype)
        if name in _FILLED_WITH:
            return self._constant(args[_FILLED_WITH[name]], dtype)
        if name in _SAME:
            return self._operand(args[0], index, dtype)
        if name == "_to_copy":
            value = converted(self._operand(args[0], index, dtype), dtype)
            return self._narrowed(value, dtype)
        if name in _VIEWS or name == "index":
            return self._element(args[0], self._index_into(name, args, index))
        return self._elementwise(_SYNONYMS.get(name, name), node, index, dtype)

    @staticmethod
    def _narrowed(value: Value, dtype: torch.dtype) -> Value:
        if dtype not in HALVES:
            return value
        return Value(f"rounded<{HALVES[dtype]}>({value.cast('float')})", "float")

    def _constant(self, number: float, dtype: torch.dtype) -> Value:
        if dtype == torch.bool:
            number = bool(number)
        return self._narrowed(converted(self._arguments.scalar(number, dtype), dtype), dtype)

    @staticmethod
    def _out_of_place(node: Node) -> str:
        """Later uses of a changed scalar refer to this node, unless a view of it exists."""
        target = node.args[0]
        is_own = isinstance(target, Node) and target.op != "get_attr" and "out" not in node.kwargs
        if (
            not is_own
            or _example(target).dim() != 0
            or any(_name(each) in _VIEWS for each in (target, *target.users))
        ):
            raise UntranslatableError(f"`{_name(node)}` changes a tensor that others can see")
        name = _name(node)
        return name if name.endswith("__") else name.removesuffix("_")

    def _load(self, tensor: torch.Tensor, index: Index) -> Value:
        dtype = tensor.dtype
        if dtype not in STORED_AS:
            raise UntranslatableError(f"a tensor of {dtype} cannot be read")
        name = self._arguments.tensor(tensor)
        places = [
            f"from_end({name}, {axis}, {at.text})" if at.range[0] < 0 else at.text
            for axis, at in enumerate(index)
        ]
        text = f"{name}.at<{STORED_AS[dtype]}>({', '.join(places)})"
        if dtype in HALVES:
            return Value(f"widen<{HALVES[dtype]}>({text})", "float")
        if dtype.is_floating_point:
            return Value(text, operations.float_type(dtype))
        limits = range_of(dtype)
        kind = "bool" if dtype == torch.bool else operations.integer_type(limits)
        return Value(text, kind, limits)

    def _index_into(self, name: str, args: Any, index: Index) -> Index:
        """Where an element of a view, or of a subscript, stands in the first argument."""
        rank = _example(args[0]).dim()
        if name == "unsqueeze":
            axis = args[1] % (rank + 1)
            return index[:axis] + index[axis + 1 :]
        if name == "select":
            axis = args[1] % rank
            return (*index[:axis], self._arguments.scalar(args[2], torch.int64), *index[axis:])
        if name == "index":
            return self._subscripted(args[1], list(index))
        order = list(range(rank))
        if name == "permute":
            order = [axis % rank for axis in args[1]]
        elif rank > 1:
            first, second = (0, 1) if name == "t" else args[1:]
            order[first], order[second] = order[second], order[first]
        return tuple(index[order.index(axis)] for axis in range(rank))

    def _subscripted(self, subscripts: list[Any], index: list[Value]) -> Index:
        for axis, subscript in enumerate(subscripts):
            if subscript is None:
                continue
            example = _example(subscript)
            if example.dim() != 0 or example.dtype not in (torch.int32, torch.int64):
                raise UntranslatableError("an index must be one int32 or int64")
            index.insert(axis, self._element(subscript, ()))
        return tuple(index)

    def _elementwise(self, name: str, node: Node, index: Index, dtype: torch.dtype) -> Value:
        args, options = list(node.args), dict(node.kwargs)

        def apply(name: str, *operands: Any, dtype: torch.dtype = dtype) -> Value:
            values = [
                each
                if isinstance(each, Value)
                else self._literal(name, each, dtype) or self._operand(each, index, dtype)
                for each in operands
            ]
            return self._statement(operations.apply(name, values, dtype))

        if name == "rsub":
            name, args, options["alpha"] = "sub", [args[1], args[0]], _alpha(args, options)
        elif name in ("add", "sub"):
            args, options["alpha"] = args[:2], _alpha(args, options)
        if (alpha := options.pop("alpha", 1)) != 1:
            args[1] = apply("mul", args[1], alpha)
        if name == "div":
            name = _DIVISIONS[options.pop("rounding_mode", None)]
        if name == "clamp":
            value, low, high = (*args, None, None)[:3]
            value = value if low is None else apply("maximum", value, low)
            return value if high is None else apply("minimum", value, high)
        if name == "relu":
            name, args = "maximum", [args[0], literal(0)]
        if name == "masked_fill":
            name, args = "where", [args[1], args[2], args[0]]
        if name not in operations.NAMES or options:
            raise UntranslatableError(f"`{_name(node)}` cannot be translated")
        if name in COMPARISONS:
            common = torch.result_type(*map(_example, args))
            if common in HALVES and not isinstance(args[1], Node):
                args[1] = rounded(args[1], common)
            return apply(name, *args, dtype=common)
        # As PyTorch's kernels do, since a division takes many instructions.
        if name == "div" and not isinstance(args[1], Node) and abs(args[1]) > 1e-30:
            return apply("mul", args[0], 1 / args[1])
        if name == "pow" and type(args[1]) is int and args[1] == 2 and 2 in self._literals:
            return apply("mul", args[0], args[0])
        return apply(name, *args)

    def _literal(self, name: str, number: Any, dtype: torch.dtype) -> Value | None:
        is_wanted = name in _WANT_LITERALS and not dtype.is_floating_point
        if is_wanted and type(number) is int and abs(number) < SMALL and number in self._literals:
            return literal(number) if number != 0 else None
        return None


def _alpha(args: list[Any], options: dict[str, Any]) -> Any:
    return args[2] if len(args) > 2 else options.get("alpha", 1)
