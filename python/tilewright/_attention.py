"""tilewright.attention."""

from typing import Literal, overload

import torch
from torch import Tensor

from tilewright import _density, _inputs, _native, _ops, _training
from tilewright._integrations import limits


def _sides(block_size: tuple[int, int]) -> tuple[int, int]:
    if not isinstance(block_size, (tuple, list)) or len(block_size) != 2:
        raise ValueError(f"block_size must be a pair such as (128, 128), not {block_size!r}")
    return block_size


def _check_training(precision: str, dropout_p: float, k: Tensor, *scales: Tensor | None) -> None:
    if precision != "exact":
        limits.check_precision_once(precision)
    if not 0 <= dropout_p < 1:
        raise ValueError(f"dropout_p must be at least 0 and below 1, not {dropout_p}")
    if k.dtype == torch.float8_e4m3fn or any(scale is not None for scale in scales):
        raise RuntimeError(
            "tilewright.attention has no gradients or dropout with an FP8 cache: call it under "
            "torch.no_grad() or torch.inference_mode()"
        )


def _check_density(density: float | None, dense_tokens: int, block_mask: Tensor | None) -> None:
    _density.check(density, dense_tokens)
    if density is not None and block_mask is not None:
        raise ValueError("density makes a block_mask, so give one of the two")


def _copied(result: Tensor, out: Tensor | None) -> Tensor:
    return result if out is None else _inputs.copy_into("out", out, result)


def _write(out: Tensor, return_lse: bool, q: Tensor, *arguments: object) -> list[Tensor]:
    lse = None
    if return_lse:
        lse = q.new_empty((*q.shape[:-3], q.size(-2), q.size(-3)), dtype=torch.float32)
    _ops.attention_into(out, lse, q, *arguments)
    _inputs.note_written(out)
    return [out] if lse is None else [out, lse]


@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = ...,
    scale: float | None = ...,
    precision: str = ...,
    top_left: bool = ...,
    window: int | None = ...,
    softcap: float | None = ...,
    sinks: Tensor | None = ...,
    mask: Tensor | None = ...,
    block_mask: Tensor | None = ...,
    block_size: tuple[int, int] = ...,
    density: float | None = ...,
    dense_tokens: int = ...,
    key_mask: Tensor | None = ...,
    kv_lens: Tensor | None = ...,
    cu_seqlens_q: Tensor | None = ...,
    cu_seqlens_k: Tensor | None = ...,
    max_seq_len: int | None = ...,
    max_kv_len: int | None = ...,
    block_table: Tensor | None = ...,
    k_scale: Tensor | None = ...,
    v_scale: Tensor | None = ...,
    dropout_p: float = ...,
    deterministic: bool = ...,
    out: Tensor | None = ...,
    return_lse: Literal[False] = ...,
) -> Tensor: ...


@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = ...,
    scale: float | None = ...,
    precision: str = ...,
    top_left: bool = ...,
    window: int | None = ...,
    softcap: float | None = ...,
    sinks: Tensor | None = ...,
    mask: Tensor | None = ...,
    block_mask: Tensor | None = ...,
    block_size: tuple[int, int] = ...,
    density: float | None = ...,
    dense_tokens: int = ...,
    key_mask: Tensor | None = ...,
    kv_lens: Tensor | None = ...,
    cu_seqlens_q: Tensor | None = ...,
    cu_seqlens_k: Tensor | None = ...,
    max_seq_len: int | None = ...,
    max_kv_len: int | None = ...,
    block_table: Tensor | None = ...,
    k_scale: Tensor | None = ...,
    v_scale: Tensor | None = ...,
    dropout_p: float = ...,
    deterministic: bool = ...,
    out: Tensor | None = ...,
    return_lse: Literal[True],
) -> tuple[Tensor, Tensor]: ...


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    scale: float | None = None,
    precision: str = "exact",
    top_left: bool = False,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    mask: Tensor | None = None,
    block_mask: Tensor | None = None,
    block_size: tuple[int, int] = (128, 128),
    density: float | None = None,
    dense_tokens: int = 0,
    key_mask: Tensor | None = None,
    kv_lens: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    max_seq_len: int | None = None,
    max_kv_len: int | None = None,
    block_table: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    dropout_p: float = 0.0,
    deterministic: bool = False,
    out: Tensor | None = None,
    return_lse: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Computes softmax(scale * q @ k.T) @ v.

    q, k, v, the sinks and an additive mask get gradients, from the output and the log-sum-exp.

    Args:
        q: [batch, seq_len, heads, head_dim] in bf16 or fp16; packed: [tokens, heads, head_dim].
        k: [batch, kv_len, kv_heads, head_dim]; packed: [kv_tokens, kv_heads, head_dim]; paged:
            [pages, page_size, kv_heads, head_dim]. kv_heads divides heads. It has q's dtype, or
            is float8_e4m3fn.
        v: As k, but its head size may differ. A view of k's first channels is read only once.
        causal: Hides the keys after each query. The last query sits at the last key.
        scale: By default 1 / sqrt(head_dim).
        precision: The class of error that the caller accepts. Gradients and dropout are exact.
        top_left: The first query sits at the first key instead, as in PyTorch.
        window: Hides the keys that are this far from the query, or farther.
        softcap: Scores become softcap * tanh(score / softcap), before masking.
        sinks: [heads], in fp32 or q's dtype: one more logit in each row's softmax, of value 0.
        mask: Broadcasts to [batch, heads, seq_len, kv_len], with any strides. If it is bool, True
            attends. In q's dtype or fp32, it is added to the scaled scores.
        block_mask: bool [batch or 1, heads or 1, rows of blocks, columns of blocks]; True attends.
        block_size: A block's queries and keys, each 64 or 128.
        density: Attends to this share of each row of blocks, chosen by estimated weight, and
            approximates the others. It goes with `key_mask`, up to a head size of 128. A call with
            any other mask, cache or function, or with gradients, keeps every block.
        dense_tokens: With `density`, the first so many tokens see and are seen by all.
        key_mask: bool [batch, kv_len]; True attends.
        kv_lens: int32 [batch]; how many of each sequence's key slots are in use.
        cu_seqlens_q: int32 [batch + 1], where each sequence starts. It makes the batch packed.
        cu_seqlens_k: The same for keys, unless they are paged.
        max_seq_len: A packed batch's longest query sequence. It only guides the schedule.
        max_kv_len: The same for keys.
        block_table: int32 [batch, pages of a sequence]. It makes keys paged, and needs kv_lens.
        k_scale: With an FP8 cache, fp32 [1] or [kv_heads], by which k's values are multiplied.
        v_scale: The same for v.
        dropout_p: The chance that a weight is dropped, by draws from PyTorch's generator.
        deterministic: A sequence's output does not depend on its batch mates, to the bit, and
            gradients repeat their bits. PyTorch's deterministic mode implies it. Padding counts
            as a part of the sequence, so pack queries of different lengths.
        out: Where to write the output, with any strides that q may have.
        return_lse: Also returns each row's log-sum-exp, as fp32 [batch, heads, seq_len]; packed:
            [heads, tokens].

    Returns:
        A contiguous tensor of q's shape with v's head size. A query that sees no key gets zeros,
        and so does a token of a packed batch that lies in no sequence.

    Raises:
        ValueError: An argument is wrong, or no kernel serves it.
        RuntimeError: An input needs a derivative that no kernel has, or the GPU or NVRTC failed.
        torch.OutOfMemoryError: The output or the scratch does not fit.
    """
    if _inputs.is_transformed():
        named = {"q": q, "k": k, "v": v, "sinks": sinks, "mask": mask, "out": out}
        _inputs.refuse_derivatives("attention", _inputs.TRANSFORMED, **named)
    if torch.is_autocast_enabled():
        q, k, v = _inputs.autocast(q, k, v)
        if sinks is not None and sinks.dtype != q.dtype:
            sinks = sinks.float()
        if mask is not None and mask.is_floating_point() and mask.dtype != q.dtype:
            mask = mask.float()
    if density is not None or dense_tokens != 0:
        _check_density(density, dense_tokens, block_mask)
    if (precision != "exact" or density is not None) and _inputs.is_within_training_function():
        limits.check_precision_once(precision)
        precision, density = "exact", None
    deterministic = deterministic or torch.are_deterministic_algorithms_enabled()
    try:
        if dropout_p or _inputs.needs_gradient(q, k, v, sinks, mask, k_scale, v_scale, out):
            _check_training(precision, dropout_p, k, k_scale, v_scale)
            result, lse = _training.attention(
                q, k, v, sinks=sinks, mask=mask, causal=causal, scale=scale, top_left=top_left,
                window=window, softcap=softcap, key_mask=key_mask, kv_lens=kv_lens,
                cu_seqlens=(cu_seqlens_q, cu_seqlens_k), block_table=block_table,
                longest=(max_seq_len or 0, max_kv_len or 0), block_mask=block_mask,
                block_size=_sides(block_size), dropout_p=dropout_p, deterministic=deterministic,
            )  # fmt: skip
            return (_copied(result, out), lse) if return_lse else _copied(result, out)
        if density is not None and density < 1 and _density.serves(q, k, v):
            caches = (kv_lens, cu_seqlens_q, cu_seqlens_k, block_table, k_scale, v_scale)
            others = (window, softcap, sinks, mask, *caches)
            if not (causal or deterministic) and all(x is None for x in others):
                result, lse, _ = _ops.sparse_attention(
                    q, k, v, density, dense_tokens, *_sides(block_size), scale, precision, key_mask
                )
                return (_copied(result, out), lse) if return_lse else _copied(result, out)
        # PyTorch's dispatcher charges for each argument, so the usual call has an op with few.
        is_usual = block_mask is None and k_scale is None and v_scale is None and not deterministic
        if (
            (window is None and softcap is None and key_mask is None and kv_lens is None)
            and (cu_seqlens_q is None and cu_seqlens_k is None and block_table is None)
            and (sinks is None and mask is None and out is None)
            and (is_usual and not (top_left or return_lse))
        ):
            return _ops.attention(q, k, v, causal, scale, precision)
        arguments = (
            *(q, k, v, causal, scale, precision, top_left, window, softcap, key_mask, kv_lens),
            *(cu_seqlens_q, cu_seqlens_k, 0 if max_seq_len is None else max_seq_len),
            *(0 if max_kv_len is None else max_kv_len, block_table, return_lse, False, sinks, mask),
            *(
                ()
                if is_usual
                else (block_mask, *_sides(block_size), k_scale, v_scale, deterministic)
            ),
        )
        outputs = (
            _ops.general_attention(*arguments)
            if out is None
            else _write(out, return_lse, *arguments)
        )
    except RuntimeError as error:
        _native.raise_with_its_own_type(error)
        raise
    return (outputs[0], outputs[1]) if return_lse else outputs[0]
