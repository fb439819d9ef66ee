"""FlexAttention under torch.compile.

Only Dynamo can find what a function captures from the code that it compiles, and it does so for
PyTorch's own higher-order op. So we call that op with a mark among its options. When the graph is
then traced or run, a marked call becomes a call of our op.
"""

import functools
import math
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from tilewright import _inputs
from tilewright._counts import note_fallback
from tilewright._flex.arguments import SMALL
from tilewright._flex.launch import Blocks, launch
from tilewright._flex.tracing import UntranslatableError
from tilewright._flex.translation import Translation, translate
from tilewright._integrations import limits

MODULE = "torch._higher_order_ops.flex_attention"

_PRECISION, _MAY_DECLINE = "TILEWRIGHT_PRECISION", "TILEWRIGHT_MAY_DECLINE"
DECLINED = "TILEWRIGHT_DECLINED"  # so that a call is not offered to us twice


def is_unmarked(options: dict[str, Any]) -> bool:
    return _PRECISION not in options and DECLINED not in options


def marked(options: dict[str, Any], precision: str, may_decline: bool) -> dict[str, Any]:
    return {**options, _PRECISION: precision, _MAY_DECLINE: may_decline}


def _is_plain(graph: Any) -> bool:
    """Whether it returns its score, or shows every key."""
    nodes = list(graph.graph.nodes) if hasattr(graph, "graph") else []
    steps = [node.target for node in nodes if node.op not in ("placeholder", "output")]
    if steps == ["new_ones"]:
        return len([node for node in nodes if node.op == "placeholder"]) == 4
    return bool(nodes) and not steps and nodes[-1].all_input_nodes == nodes[:1]


def _translate_graphs(
    graphs: Any, facts: Any, device: torch.device, longest: int, has_slope: bool
) -> Any:
    """Gives the translation, and its tensors' places among the buffers."""
    buffers = [
        [torch.empty((), dtype=dtype, device=device).expand(shape) for dtype, shape in each]
        for each in facts
    ]
    score_mod, mask_mod = (
        None if _is_plain(graph) else lambda *given, g=graph, more=more: g(*given, *more)
        for graph, more in zip(graphs, buffers, strict=True)
    )
    if score_mod is None and mask_mod is None:
        return None, []
    translation = translate(score_mod, mask_mod, device, longest, has_slope)
    place_of = {id(each): place for place, each in enumerate(buffers[0] + buffers[1])}
    if not all(id(each) in place_of for each in translation.tensors):
        raise UntranslatableError("under torch.compile, a function cannot make a tensor of its own")
    return translation._replace(tensors=[]), [place_of[id(each)] for each in translation.tensors]


@functools.lru_cache(maxsize=256)
def _translate_apart(*arguments: Any) -> Any:
    """On a thread of its own, which the modes of the caller's tracer do not reach."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(_translate_graphs, *arguments).result()


def _as_tensor(buffer: Any, device: torch.device) -> Tensor:
    """A number that changes between calls, or that Dynamo has wrapped on the CPU."""
    if not isinstance(buffer, Tensor):
        is_real = isinstance(buffer, (float, torch.SymFloat))
        return torch.full(
            (), buffer, dtype=torch.float32 if is_real else torch.int64, device=device
        )
    if buffer.dim() == 0 and buffer.device != device:
        return buffer.to(device, torch.float32 if buffer.is_floating_point() else buffer.dtype)
    return buffer


def _example_shape(tensor: Tensor) -> tuple[int, ...]:
    """Sizes are arguments of the kernel, so reading a dynamic one needs no guard."""
    return tuple(
        size if isinstance(size, int) else int(size.node.hint or 2) for size in tensor.shape
    )


def _run(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Any,
    block_mask: tuple[Any, ...],
    scale: float,
    options: dict[str, Any],
    score_buffers: tuple[Any, ...] = (),
    mask_buffers: tuple[Any, ...] = (),
) -> tuple[Tensor, Tensor, Tensor]:
    if options.get("OUTPUT_MAX"):
        raise ValueError("the kernels do not give each row's largest score")
    buffers = [
        [_as_tensor(x, query.device) for x in each] for each in (score_buffers, mask_buffers)
    ]
    facts = tuple(tuple((x.dtype, _example_shape(x)) for x in each) for each in buffers)
    is_short = all(size < SMALL // 2 for size in (*query.shape[:3], key.size(2)))
    translation, places = _translate_apart(
        (score_mod, block_mask[-1]),
        facts,
        query.device,
        1 if is_short else 2**30,
        _inputs.needs_gradient(query, key, value),
    )
    function: Translation | None = translation and translation._replace(
        tensors=[(buffers[0] + buffers[1])[place] for place in places]
    )
    blocks = Blocks(block_mask[:2], block_mask[-3:-1], block_mask[2:6])
    wants_lse = options.get("OUTPUT_LOGSUMEXP", True)
    out, *lse = launch(
        query, key, value, function, blocks, scale, True, wants_lse, options[_PRECISION]
    )
    unused = query.new_empty(query.shape[:3], dtype=torch.float32)
    return out, lse[0] / math.log(2) if lse else torch.empty_like(unused), unused


def take_marked_calls(module: ModuleType) -> None:
    operator = type(module.flex_attention)
    original = operator.__call__

    @functools.wraps(original)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        options = args[6] if len(args) > 6 and isinstance(args[6], dict) else {}
        if _PRECISION not in options:
            return original(self, *args, **kwargs)
        if not options[_MAY_DECLINE]:
            return _run(*args, **kwargs)
        out = limits.attempt_flex(lambda: _run(*args, **kwargs), args[0])
        if not isinstance(out, str):
            return out
        note_fallback(out)
        theirs = {name: x for name, x in options.items() if name not in (_PRECISION, _MAY_DECLINE)}
        return original(self, *args[:6], theirs, *args[7:], **kwargs)

    operator.__call__ = call
