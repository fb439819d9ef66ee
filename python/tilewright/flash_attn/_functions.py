"""flash_attn_func and flash_attn_varlen_func."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from tilewright.flash_attn._call import attend, reach_of


def _results(outputs: Sequence[Tensor], return_attn_probs: bool) -> Any:
    return (outputs[0], outputs[1], outputs[0].new_empty(0)) if return_attn_probs else outputs[0]


def _check_probs(return_attn_probs: bool, dropout_p: float) -> None:
    if return_attn_probs and dropout_p:
        raise ValueError(
            "return_attn_probs does not go with dropout_p: no kernel stores the weights"
        )


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Attention on [batch, tokens, heads, head_dim], with gradients.

    With `return_attn_probs` it gives the output, the log-sum-exp and an empty tensor.
    """
    _check_probs(return_attn_probs, dropout_p)
    reach = reach_of(causal, window_size)
    outputs = attend(
        q, k, v, softmax_scale, reach, softcap, alibi_slopes, return_attn_probs,
        dropout_p=dropout_p, deterministic=deterministic,
    )  # fmt: skip
    return _results(outputs, return_attn_probs)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    """The same on a packed batch, [tokens, heads, head_dim]. With `block_table`, keys are paged."""
    _check_probs(return_attn_probs, dropout_p)
    keys = {"cu_seqlens_k": cu_seqlens_k}
    if block_table is not None:
        keys = {"block_table": block_table, "kv_lens": cu_seqlens_k.diff()}
    reach = reach_of(causal, window_size)
    outputs = attend(
        q, k, v, softmax_scale, reach, softcap, alibi_slopes, return_attn_probs,
        dropout_p=dropout_p, deterministic=deterministic, cu_seqlens_q=cu_seqlens_q,
        max_seq_len=max_seqlen_q, max_kv_len=max_seqlen_k, **keys,
    )  # fmt: skip
    return _results(outputs, return_attn_probs)
