"""From flash_attn's way to say what a query sees, to ours."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tilewright import _inputs, _native, _training
from tilewright._attention import attention

_NO_LIMIT = 2**29

# Positions count from each sequence's last query at its last key: `shifts` has kv_len - seq_len.
_VARIANT = """
// tensor: int32 1
// tensor: fp32 2
// scalar: 300
// scalar: 40
struct Function : Variant {{
  struct Row {{ int position; float slope; }};
  static DEVICE Row prepare(RowIndex at, const Arguments& given) {{
    return {{at.query + given.tensors[0].at<int>(at.batch),
            given.tensors[1].at<float>(at.batch, at.head)}};
  }}
  static constexpr bool kChangesScores = {has_slopes:d}, kHidesKeys = {is_lopsided:d};
  static DEVICE float score(Score score, Row row, int key, const Arguments&) {{
    return score.value() - row.slope * fabsf(row.position - key);
  }}
  static DEVICE float slope(Score, Row, int, const Arguments&) {{ return 1; }}
  static DEVICE bool is_visible(Row row, int key, const Arguments& given) {{
    const int ahead = key - row.position;
    return -ahead <= given.scalars[0].as_int && ahead <= given.scalars[1].as_int;
  }}
}};
"""


@torch.compiler.assume_constant_result  # type: ignore[misc]
def _variant(has_slopes: bool, is_lopsided: bool) -> str:
    return _native.add_variant(_VARIANT.format(has_slopes=has_slopes, is_lopsided=is_lopsided))


def reach_of(causal: bool, window_size: Sequence[int]) -> tuple[int, int]:
    """How many keys a query sees before its own position, and after it."""
    if len(window_size) != 2:
        raise ValueError(f"window_size must be a pair such as (-1, -1), not {window_size!r}")
    left, right = (
        _NO_LIMIT if side < 0 else min(operator.index(side), _NO_LIMIT) for side in window_size
    )
    return left, 0 if causal else right


def is_local(causal: bool, window_size: Sequence[int]) -> bool:
    return reach_of(causal, window_size) != (_NO_LIMIT, _NO_LIMIT)


def _shifts(q: Tensor, k: Tensor, layout: dict[str, Any]) -> Tensor:
    starts_q, starts_k = layout.get("cu_seqlens_q"), layout.get("cu_seqlens_k")
    lengths, table = layout.get("kv_lens"), layout.get("block_table")
    if starts_k is not None:
        keys = starts_k.diff()
    elif lengths is not None:  # clamped as the kernels clamp them
        keys = lengths.clamp(0, k.size(1) * (1 if table is None else table.size(1)))
    else:
        keys = q.new_full((1,), k.size(1), dtype=torch.int32)
    return keys - (q.size(1) if starts_q is None else starts_q.diff())


def _checked_slopes(slopes: Tensor | None, q: Tensor, layout: dict[str, Any]) -> Tensor:
    if slopes is None:
        return q.new_zeros((1, 1), dtype=torch.float32)
    starts, heads = layout.get("cu_seqlens_q"), q.size(-2)
    batch = q.size(0) if starts is None else starts.size(0) - 1
    if slopes.dtype != torch.float32 or slopes.shape not in ((heads,), (batch, heads)):
        raise ValueError(f"alibi_slopes must be fp32, of the shape [{heads}] or [{batch}, {heads}]")
    if _inputs.needs_gradient(slopes):
        _inputs.refuse_derivatives("flash_attn", "for the slopes", alibi_slopes=slopes)
    return slopes.reshape(-1, heads)


def _attend_with_variant(
    qkv: list[Tensor], reach: tuple[int, int], slopes: Tensor | None, options: dict[str, Any]
) -> list[Tensor]:
    q, k, v = qkv
    if _inputs.is_transformed():
        _inputs.refuse_derivatives("flash_attn", _inputs.TRANSFORMED, q=q, k=k, v=v)
    captured = [_shifts(q, k, options), _checked_slopes(slopes, q, options)]
    starts = options.pop("cu_seqlens_q", None), options.pop("cu_seqlens_k", None)
    longest = options.pop("max_seq_len", 0), options.pop("max_kv_len", 0)
    variant = _variant(slopes is not None, reach[1] not in (0, reach[0]))
    try:
        return _training.attention(
            q, k, v, variant=variant, captured=captured, numbers=[float(side) for side in reach],
            cu_seqlens=starts, longest=longest, **options,
        )  # fmt: skip
    except RuntimeError as error:
        _native.raise_with_its_own_type(error)
        raise


def readable(x: Tensor) -> Tensor:
    """With channels in whole chunks of 16 bytes, as the kernels read them."""
    if x.size(-1) % 8:
        return functional.pad(x, (0, -x.size(-1) % 8)).contiguous()
    is_aligned = x.stride(-1) == 1 and all(stride % 8 == 0 for stride in x.stride()[:-1])
    return x if is_aligned else x.contiguous()


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    softmax_scale: float | None,
    reach: tuple[int, int],
    softcap: float,
    alibi_slopes: Tensor | None,
    wants_lse: bool,
    **options: Any,
) -> Sequence[Tensor]:
    """Gives the output, and the log-sum-exp if it is wanted. `options` are `attention`'s."""
    left, right = reach
    channels = v.size(-1)
    options["scale"] = q.size(-1) ** -0.5 if softmax_scale is None else softmax_scale
    options["softcap"] = softcap if softcap > 0 else None
    options["causal"] = right == 0
    # flash_attn's window includes both of its ends.
    options["window"] = max(reach) + 1 if max(reach) < _NO_LIMIT else None
    if torch.is_autocast_enabled():
        q, k, v = _inputs.autocast(q, k, v)
    q, k, v = (readable(x) for x in (q, k, v))
    outputs: Sequence[Tensor]
    if alibi_slopes is not None or right not in (0, left):
        outputs = _attend_with_variant([q, k, v], reach, alibi_slopes, options)
    elif wants_lse:
        outputs = attention(q, k, v, return_lse=True, **options)
    else:
        outputs = [attention(q, k, v, **options)]
    return outputs if channels == v.size(-1) else [outputs[0][..., :channels], *outputs[1:]]
