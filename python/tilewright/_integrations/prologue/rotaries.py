"""Finds out which of the kernel's rotations a function computes, and how it holds its tables.

A layout has a letter for each axis but the last: batch, sequence, heads, or 1.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tilewright import _inputs
from tilewright._integrations import gate, limits
from tilewright._integrations.prologue import probing
from tilewright._integrations.prologue.norms import UNKNOWN

_LAYOUTS = {3: ("bs",), 4: ("bsh", "bhs")}
_TABLE_LAYOUTS = {2: ("s",), 3: ("1s", "bs", "s1"), 4: ("1s1", "bs1", "11s", "b1s")}
# Tables have a column for each channel or each pair, or repeat each pair's in one of two ways.
_COLUMNS = ("channel", "pair", "alternate", "first_half")
_PROBE_SIZES = {"b": 2, "s": 5, "h": 3, "1": 1}
_PLAIN = (bool, int, float, str, type(None))


class Form(NamedTuple):
    layout: str
    table_layout: str
    columns: str  # one of _COLUMNS, or "complex"
    interleaved: bool
    in_fp32: bool  # else each product is rounded to the tensor's dtype
    keeps_order: bool  # of its input's axes in memory; else the output is contiguous


def _leaves(values: Sequence[Any]) -> list[Any]:
    return [y for x in values for y in (x if isinstance(x, (tuple, list)) else (x,))]


def _mapped(change: Callable[[Any], Any], values: Sequence[Any]) -> list[Any]:
    """Tables may come as a pair."""
    return [
        tuple(change(y) for y in x) if isinstance(x, (tuple, list)) else change(x) for x in values
    ]


def _in_kernel_order(table: Tensor, layout: str) -> Tensor:
    """As [batch or 1, tokens, 1, columns]."""
    if layout == "s":
        return table[None, :, None]
    if len(layout) == 2:
        return table[None] if layout == "s1" else table[:, :, None]
    return table if layout[1] == "s" else table.transpose(1, 2)


class Rotation(NamedTuple):
    """One call, but for the one or two tensors that it turns."""

    form: Form
    name: str
    function: Callable[..., Any]
    inputs: int
    rest: list[Any]  # the other arguments, those with keywords last
    keywords: tuple[str, ...]

    def token_axis(self) -> int:
        return self.form.layout.index("s")

    def as_rows(self, x: Tensor) -> Tensor:
        """As [batch, tokens, heads, channels]."""
        if self.form.layout == "bs":
            return x.unsqueeze(2)
        return x if self.form.layout == "bsh" else x.transpose(1, 2)

    def tables(self, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
        """As the op takes them."""
        given = [x for x in _leaves(self.rest) if isinstance(x, Tensor)]
        given = [_in_kernel_order(x, self.form.table_layout) for x in given]
        if self.form.columns == "complex":
            return torch.view_as_real(given[0].resolve_conj()).flatten(3).float(), None
        cos, sin = given
        if self.form.columns == "alternate":
            cos, sin = cos[..., 0::2], sin[..., 1::2]
        elif self.form.columns == "first_half":
            cos, sin = cos[..., : cos.size(3) // 2], sin[..., : cos.size(3) // 2]
        dtype = torch.float32 if self.form.in_fp32 else dtype
        return (cos, sin) if cos.dtype == sin.dtype == dtype else (cos.to(dtype), sin.to(dtype))

    def for_tokens(self, start: int, length: int) -> "Rotation":
        axis = self.form.table_layout.index("s")
        rest = _mapped(
            lambda x: x.narrow(axis, start, length) if isinstance(x, Tensor) else x, self.rest
        )
        return Rotation(self.form, self.name, self.function, self.inputs, rest, self.keywords)

    def call(self, *inputs: Tensor) -> Any:
        unnamed = len(self.rest) - len(self.keywords)
        named = {name: self.rest[unnamed + i] for i, name in enumerate(self.keywords)}
        return self.function(*inputs, *self.rest[:unnamed], **named)

    def original(self, x: Tensor) -> Tensor:
        return self.call(x) if self.inputs == 1 else self.call(x, x)[0]


def _formula(rotation: Rotation, x: Tensor) -> Tensor | None:
    cos, sin = rotation.tables(x.dtype)
    if sin is None:
        cos, sin = cos[..., 0::2], cos[..., 1::2]
    is_wide = rotation.form.columns == "channel"
    pairs = cos.size(3) // (1 + is_wide)
    if cos.shape != sin.shape or cos.size(3) % (1 + is_wide) or not 0 < 2 * pairs <= x.size(-1):
        return None
    first, second = slice(0, pairs), slice(pairs, 2 * pairs)
    if rotation.form.interleaved:
        first, second = slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)
    of_a, of_b = (first, second) if is_wide else (slice(None), slice(None))
    out = x.clone()
    rows = rotation.as_rows(out)
    a, b = rows[..., first].clone(), rows[..., second].clone()
    rows[..., first] = a * cos[..., of_a] - b * sin[..., of_a]
    rows[..., second] = a * sin[..., of_b] + b * cos[..., of_b]
    return out


def _match(rotation: Rotation, inputs: list[Tensor], is_complex: bool) -> Iterator[Form]:
    try:
        result = rotation.call(*[x.clone() for x in inputs])
    except Exception:
        return
    outputs = result if isinstance(result, tuple) else (result,)
    if len(outputs) != len(inputs) or isinstance(result, tuple) != (len(inputs) == 2):
        return
    flags = (False, True)
    for columns, interleaved, in_fp32 in itertools.product(
        ("complex",) if is_complex else _COLUMNS, flags, flags
    ):
        form = rotation.form._replace(columns=columns, interleaved=interleaved, in_fp32=in_fp32)
        ours = [_formula(rotation._replace(form=form), x) for x in inputs]
        if all(
            a is not None and probing.rounds_alike(a, b) for a, b in zip(ours, outputs, strict=True)
        ):
            yield form._replace(keeps_order=probing.is_swapped(outputs[0]))
            return


def _probe(function: Callable[..., Any], facts: tuple[Any, ...]) -> tuple[Form, ...]:
    """Each layout in which the function is a rotation. In `described`, ... stands for a table."""
    count, dtype, rank, channels, is_swapped, table_dtype, table_rank, columns = facts[:8]
    keywords, *described = facts[8:]
    seeds = itertools.count()

    def draw(layout: str, last: int, dtype: torch.dtype) -> Tensor:
        return probing.draw([*(_PROBE_SIZES[axis] for axis in layout), last], dtype, next(seeds))

    def arguments(layout: str) -> list[Any]:
        return _mapped(lambda x: draw(layout, columns, table_dtype) if x is ... else x, described)

    forms: list[Form] = []
    for layout, table_layout in itertools.product(_LAYOUTS[rank], _TABLE_LAYOUTS[table_rank]):
        inputs = [8 * draw(layout, channels, dtype) for _ in range(count)]
        if is_swapped:
            inputs = [x.transpose(1, 2).contiguous().transpose(1, 2) for x in inputs]
        form = Form(layout, table_layout, "", False, False, False)
        rotation = Rotation(form, "", function, count, arguments(table_layout), keywords)
        forms += _match(rotation, inputs, table_dtype.is_complex)
    return tuple(forms)


_MAX_PROBES = 1024
_probes: dict[Any, tuple[Any, ...]] = {}


@torch.compiler.assume_constant_result  # type: ignore[misc]
def _forms_of(function: Any, facts: tuple[Any, ...]) -> tuple[Any, ...]:
    """As plain tuples, which torch.compile takes as constants."""
    # A function that is defined inside another is a new object at each call.
    key = (function.__code__, function.__defaults__, facts)
    if key not in _probes:
        if len(_probes) >= _MAX_PROBES:
            _probes.clear()
        forms = _probe(function, facts) if probing.is_of_a_library(function) else ()
        _probes[key] = tuple(map(tuple, forms))
    return _probes[key]


def _fits(form: Form, x: Any, table: Tensor) -> bool:
    sizes = {"1": 1, "b": x.shape[0], "s": x.shape[form.layout.index("s")]}
    return all(table.size(i) == sizes[axis] for i, axis in enumerate(form.table_layout))


def recognise(
    function: Any, name: str, inputs: list[Any], rest: list[Any], keywords: tuple[str, ...]
) -> Rotation | str:
    """What the call computes, or else why it is left as it is.

    `inputs` have the shape, dtype, device and `is_swapped` of the tensors that it turns.
    """
    x, leaves = inputs[0], _leaves(rest)
    tables = [each for each in leaves if isinstance(each, Tensor)]
    if not isinstance(function, FunctionType) or not all(
        isinstance(each, (Tensor, *_PLAIN)) for each in leaves
    ):
        return "arguments of unusual types"
    if not tables or len(tables) != (1 if tables[0].is_complex() else 2):
        return "unusual tables"
    table = tables[0]
    if refusal := gate.refusal(*tables) or limits.device_refusal(table):
        return refusal
    if _inputs.needs_gradient(*tables):
        return "tables that need gradients"
    if any(
        (each.shape, each.dtype, each.device) != (table.shape, table.dtype, x.device)
        for each in tables
    ):
        return "unusual tables"
    rank = len(x.shape)
    if x.dtype not in probing.DTYPES or rank not in _LAYOUTS or table.dim() not in _TABLE_LAYOUTS:
        return "an unusual dtype or layout"
    kind = (x.dtype, rank, x.shape[-1], x.device)
    if any((y.dtype, len(y.shape), y.shape[-1], y.device) != kind for y in inputs):
        return "a q and a k that differ"
    channels, columns = limits.fixed(x.shape[-1]), limits.fixed(table.size(-1))
    described = _mapped(lambda each: ... if isinstance(each, Tensor) else each, rest)
    facts = (len(inputs), x.dtype, rank, channels, x.is_swapped, table.dtype, table.dim(), columns)
    forms = [Form(*each) for each in _forms_of(function, (*facts, keywords, *described))]
    forms = [form for form in forms if all(_fits(form, y, table) for y in inputs)]
    # Code that guesses its layout from the sizes may guess otherwise than we would.
    if not forms or (x.shape[1] > 1 and any(form.layout != forms[0].layout for form in forms)):
        return UNKNOWN
    return Rotation(forms[0], name, function, len(inputs), rest, keywords)
