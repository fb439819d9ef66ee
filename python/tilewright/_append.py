"""tilewright.append_kv."""

from torch import Tensor

from tilewright import _inputs, _native, _ops
from tilewright._rotary import op_options


def append_kv(
    q: Tensor,
    k: Tensor,
    v: Tensor | None,
    k_cache: Tensor,
    v_cache: Tensor | None,
    slots: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    *,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    interleaved: bool = False,
    position_ids: Tensor | None = None,
    wide_tables: bool = False,
    q_norm: Tensor | None = None,
    k_norm: Tensor | None = None,
    norm_eps: float = 1e-6,
    norm: str | None = None,
    q_bias: Tensor | None = None,
    k_bias: Tensor | None = None,
    rounds_twice: bool = False,
    weight_offset: float = 0.0,
) -> Tensor:
    """Normalises and turns q and k as `rotary` does, and writes k and v to a cache, in one launch.

    Args:
        q: [batch, seq_len, heads, head_dim]; packed: [tokens, heads, head_dim].
        k: As q, with kv_heads.
        v: As k, but its head size may differ. None if k holds the values, and nothing turns.
        k_cache: [pages, page_size, kv_heads, head_dim], in k's dtype or float8_e4m3fn.
        v_cache: The same for v.
        slots: int32 or int64 [batch, seq_len]; packed: [tokens]. A token's slot is its page times
            page_size, plus its place in the page. One outside the cache, such as -1, is skipped.
        cos: As for `rotary`, and so are the arguments from `interleaved` on. None turns nothing.
        sin: As for `rotary`.
        k_scale: With an FP8 cache, fp32 [1] or [kv_heads]. k is divided by it, and saturates.
        v_scale: The same for v.

    Returns:
        The new q.
    """
    affine = {"q_norm": q_norm, "k_norm": k_norm, "q_bias": q_bias, "k_bias": k_bias}
    named = {"q": q, "k": k, "v": v, "cos": cos, "sin": sin, "k_cache": k_cache, "v_cache": v_cache}
    named |= {"k_scale": k_scale, "v_scale": v_scale, **affine}
    if _inputs.is_transformed() or _inputs.needs_gradient(*named.values()):
        _inputs.refuse_derivatives("append_kv", "through a cache", **named)
    if (v is None) != (v_cache is None):
        raise ValueError("give both v and v_cache, or neither")
    if v is None and cos is not None:
        raise ValueError(
            "without v, cos and sin would turn the values, which are the keys' first channels: "
            "give the channels that turn as k, and the others as v"
        )
    result = q_out = q.new_empty(q.shape)
    if q.dim() == 3:
        q, q_out, k, slots = q[None], q_out[None], k[None], slots[None]
        v, position_ids = (None if x is None else x[None] for x in (v, position_ids))
    tables = cos, sin, interleaved and cos is not None, position_ids, wide_tables
    options = op_options(q, k, tables, norm, (rounds_twice, norm_eps, weight_offset), affine)
    try:
        _ops.rotary_append(q_out, k_cache, v_cache, v, slots, k_scale, v_scale, q, k, *options)
    except RuntimeError as error:
        _native.raise_with_its_own_type(error)
        raise
    _inputs.note_written(k_cache, v_cache)
    return result
