"""The ops in plain PyTorch: what the kernels are checked against."""

import functools
import itertools
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

import host_variant
from tilewright import _ops


def _softmax(scores):
    """And the log-sum-exp. A row that sees no key has no weights and no gradient."""
    is_blind = (scores == -torch.inf).all(-1, keepdim=True)
    scores = scores.masked_fill(is_blind, 0)
    return scores.softmax(-1) * ~is_blind, scores.logsumexp(-1).masked_fill(
        is_blind[..., 0], -torch.inf
    )


def _scramble(x):
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> np.uint64(31)


def _kept(dropout, batch, heads, queries, keys):
    """The factor on each weight, as kernel_templates/attention/dropout.cuh draws it."""
    chance, seed = dropout
    golden, u64, u32 = np.uint64(0x9E3779B97F4A7C15), np.uint64, np.uint32
    of_heads = _scramble(u64(int(seed)) + (u64(batch << 32) | np.arange(heads, dtype=u64)) * golden)
    rows = _scramble(of_heads[:, None] + np.arange(queries, dtype=u64) * golden) >> u64(32)
    bits = rows.astype(u32)[..., None] + np.arange(keys, dtype=u32) * u32(0x9E3779B9)
    bits = (bits ^ bits >> 16) * u32(0x7FEB352D)
    is_kept = (bits ^ bits >> 15) * u32(0x846CA68B) >= int(chance * 2**32)
    return torch.from_numpy(is_kept / (1 - chance)).to(seed.device)


def _one_sequence(
    q, k, v, causal, scale, top_left, window, softcap, sinks, key_mask, bias, kept, change
):
    """On [tokens, heads, head_dim], in float64."""
    k, v = (x.double().repeat_interleave(q.size(1) // x.size(1), 1) for x in (k, v))
    scores = torch.einsum("ihd,jhd->hij", q.double(), k) * (scale or q.size(2) ** -0.5)
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    scores = change(scores)
    if bias is not None:
        scores = scores + bias[:, : len(q), : len(k)]
    rows = torch.arange(len(q), device=q.device)[:, None] + (0 if top_left else len(k) - len(q))
    ahead = torch.arange(len(k), device=q.device) - rows
    hidden = (ahead > 0) & causal
    if window:
        hidden |= ahead.abs() >= window
    if key_mask is not None:
        hidden |= ~key_mask[: len(k)]
    scores = scores.masked_fill(hidden, -torch.inf)
    if sinks is not None:
        scores = torch.cat([scores, sinks.double()[:, None, None].expand(-1, len(q), 1)], -1)
    weights, lse = _softmax(scores)
    return torch.einsum("hij,jhd->ihd", weights[..., : len(k)] * kept, v), lse


def _sequences(tensor, starts):
    if starts is None:
        return list(tensor)
    return [tensor[begin:end] for begin, end in itertools.pairwise(starts.tolist())]


def _bias(mask, block_mask, block_m, block_n):
    """What both add to the scores, with four axes."""
    total = None
    if block_mask is not None:
        block_mask = block_mask.repeat_interleave(block_m, -2).repeat_interleave(block_n, -1)
    for each in (mask, block_mask):
        if each is None:
            continue
        each = each[(None,) * (4 - each.dim())]
        each = each.double().log() if each.dtype == torch.bool else each.double()
        if total is not None:
            rows, keys = (size if size > 1 else None for size in total.shape[2:])
            each = total + each[:, :, :rows, :keys]
        total = each
    return total


def attention(
    q, k, v, causal=False, scale=None, precision="exact", top_left=False, window=None,
    softcap=None, key_mask=None, kv_lens=None, cu_seqlens_q=None, cu_seqlens_k=None,
    max_seq_len=0, max_kv_len=0, block_table=None, return_lse=False, may_copy=False, sinks=None,
    mask=None, block_mask=None, block_m=128, block_n=128, k_scale=None, v_scale=None,
    deterministic=False, dropout=None, change=None,
):  # fmt: skip
    """As torch.ops.tilewright.general_attention."""
    if k_scale is not None:
        k, v = k.double() * k_scale.view(-1, 1), v.double() * v_scale.view(-1, 1)
    if block_table is not None:
        k, v = (x[block_table.long()].flatten(1, 2) for x in (k, v))
    sequences = zip(
        _sequences(q, cu_seqlens_q), *(_sequences(x, cu_seqlens_k) for x in (k, v)), strict=True
    )
    outs, lses = [], []
    bias = _bias(mask, block_mask, block_m, block_n)
    for index, (queries, keys, values) in enumerate(sequences):
        used = len(keys) if kv_lens is None else min(int(kv_lens[index]), len(keys))
        out, lse = _one_sequence(
            *(queries, keys[:used], values[:used], causal, scale, top_left, window, softcap, sinks),
            None if key_mask is None else key_mask[index],
            None if bias is None else bias[index % len(bias)],
            1 if dropout is None else _kept(dropout, index, q.size(-2), len(queries), used),
            functools.partial(change or (lambda _, scores: scores), index),
        )
        outs.append(out.to(q.dtype))
        lses.append(lse.float())
    if cu_seqlens_q is None:
        out, lse = torch.stack(outs), torch.stack(lses)
    else:
        out = q.new_zeros(*q.shape[:-1], v.size(-1))
        lse = q.new_full(q.shape[1::-1], -torch.inf, dtype=torch.float32)
        tokens = slice(int(cu_seqlens_q[0]), int(cu_seqlens_q[-1]))
        out[tokens], lse[:, tokens] = torch.cat(outs), torch.cat(lses, 1)
    return [out.contiguous(), lse.contiguous()][: 1 + return_lse]


def attention_into(out, lse, *rest):
    for target, result in zip((out, lse), attention(*rest), strict=False):
        target.copy_(result)


def sdpa(
    query,
    key,
    value,
    key_mask=None,
    is_causal=False,
    scale=None,
    precision="exact",
    output_order=0,
    mask=None,
    deterministic=False,
):
    """As torch.ops.tilewright.sdpa."""
    q, k, v = (x.transpose(1, 2) for x in (query, key, value))
    (out,) = attention(q, k, v, is_causal, scale, top_left=True, key_mask=key_mask, mask=mask)
    options = key_mask, is_causal, scale, precision, output_order
    return _ops.empty_sdpa_output(query, key, value, *options).copy_(out.transpose(1, 2))


def runs(x, size, axis=-2):
    """Splits an axis, counted from the end, into runs. The last is padded with zeros."""
    padded = torch.nn.functional.pad(x, (0, 0) * (-1 - axis) + (0, -x.size(axis) % size))
    return padded.unflatten(axis, (-1, size))


def _pooled(x, present, size):
    """Of [batch, heads, tokens, channels]: the runs' rounded means, and their counts."""
    counts = runs(present.double(), size, -1).sum(-1)
    sums = runs(x.double().masked_fill(~present[..., None], 0), size).sum(-2)
    return (sums / counts.clamp(min=1)[..., None]).to(x.dtype).double(), counts


def _heads_first(q, k, v, key_mask):
    present = k.new_ones(k.shape[:2], dtype=torch.bool) if key_mask is None else key_mask
    k, v = (x.repeat_interleave(q.size(2) // x.size(2), 2) for x in (k, v))
    return *(x.transpose(1, 2) for x in (q, k, v)), present[:, None]


def estimated_shares(q, k, m, n, scale=None, key_mask=None):
    """[batch, heads, rows, columns], as kernel_templates/attention/density/ defines them."""
    q, k, _, present = _heads_first(q, k, k, key_mask)
    queries, weights = _pooled(q, q.new_ones(1, 1, q.size(2), dtype=torch.bool), 32)
    means, counts = _pooled(k, present, 32)
    groups = runs(k.double().masked_fill(~present[..., None], 0), 32)
    apart = (groups - means[..., None, :]).square().sum(-1).masked_fill(~runs(present, 32, -1), -1)
    farthest = groups.take_along_dim(apart.argmax(-1)[..., None, None], -2)[..., 0, :]
    keys = torch.stack([means, farthest], -2).flatten(2, 3)
    bias = torch.stack([counts, counts.clamp(max=1)], -1).flatten(2).log()[:, :, None]
    scores = queries @ keys.mT * (scale or q.size(3) ** -0.5) + bias
    shares = (scores.softmax(-1) * weights[..., None]).nan_to_num()
    return runs(runs(shares, m // 32).sum(-2), n // 16, -1).sum(-1)


def always_kept(seq_len, kv_len, m, n, dense_tokens, device):
    query = torch.arange(0, seq_len, m, device=device)[:, None]
    key = torch.arange(0, kv_len, n, device=device)
    ahead = key - query - (kv_len - seq_len)
    return ((ahead > -2 * n) & (ahead < m + n)) | (torch.minimum(query, key) < dense_tokens)


def approximated(q, k, v, table, m, n, scale=None, key_mask=None):
    """The output and the log-sum-exp, where each dropped block's keys and values are their mean."""
    q, k, v, present = _heads_first(q, k, v, key_mask)
    (keys, counts), (values, _) = (_pooled(x, present, n) for x in (k, v))
    q = q.double() * (scale or q.size(3) ** -0.5)
    kept = table.repeat_interleave(m, 2)[:, :, : q.size(2)]
    seen = kept.repeat_interleave(n, 3)[..., : k.size(2)] & present[:, :, None]
    exact = (q @ k.double().mT).masked_fill(~seen, -torch.inf)
    pooled = (q @ keys.mT + counts.log()[:, :, None]).masked_fill(kept, -torch.inf)
    weights, lse = _softmax(torch.cat([exact, pooled], -1))
    return (weights @ torch.cat([v.double(), values], 2)).transpose(1, 2), lse


def sparse_attention(*given):
    """As torch.ops.tilewright.sparse_attention."""
    names = [argument.name for argument in _ops.sparse_attention._schema.arguments]
    q, k, v, density, dense_tokens, m, n, scale, _, key_mask, _ = (
        _ops._argument(_ops.sparse_attention, name, given) for name in names
    )
    shares = estimated_shares(q, k, m, n, scale, key_mask)
    ranks = shares.argsort(dim=-1, descending=True, stable=True).argsort()
    table = ranks < max(int(density * ranks.size(-1) + 0.5), 1)
    table |= always_kept(q.size(1), k.size(1), m, n, dense_tokens, q.device)
    results = *approximated(q, k, v, table, m, n, scale, key_mask), table
    outputs = _ops.empty_sparse_outputs(*given)
    return [out.copy_(result) for out, result in zip(outputs, results, strict=True)]


def _listed(counts, indexes, columns):
    in_use = torch.arange(indexes.size(-1)) < counts[..., None]
    return ((indexes[..., None] == torch.arange(columns)) & in_use[..., None]).any(-2)


def _changed(variant, captured, numbers, batch, scores):
    """One sequence's [heads, queries, keys]. The variant's own source runs, on the CPU."""
    source = Path(os.environ["XDG_CACHE_HOME"], "tilewright", "variants", f"{variant}.cuh")
    function = SimpleNamespace(source=source.read_text(), tensors=captured, scalars=numbers)
    at = torch.cartesian_prod(torch.tensor([batch]), *map(torch.arange, scores.shape))
    with tempfile.TemporaryDirectory() as folder:
        given = [function], scores.detach().float().flatten(), at, Path(folder)
        changed = host_variant.run(*given)[0].view_as(scores).double()
        if not scores.requires_grad:
            return changed
        (slopes,) = host_variant.run(*given, slope=True)
    return changed + slopes.view_as(scores) * (scores - scores.detach())


def flex_attention(
    query, key, value, scale, return_lse, precision, variant, captured, numbers, lists, m, n, *_
):
    """As torch.ops.tilewright.flex_attention."""
    k, v = (x.double().repeat_interleave(query.size(1) // x.size(1), 1) for x in (key, value))
    scores = query.double() @ k.mT * (scale or query.size(3) ** -0.5)
    if variant != "none":
        scores = torch.stack(
            [_changed(variant, captured, numbers, *each) for each in enumerate(scores)]
        )
    if lists:
        columns = -(-key.size(2) // n)
        kept = _listed(*lists[:2], columns) | _listed(*lists[-2:], columns)
        scores = scores + _bias(None, kept, m, n)[:, :, : query.size(2), : key.size(2)]
    outputs = _ops.empty_flex_outputs(query, key, value, scale, return_lse)
    weights, lse = _softmax(scores)
    results = weights @ v, lse
    return [out.copy_(result) for out, result in zip(outputs, results, strict=False)]


def training_attention(*given):
    """As torch.ops.tilewright.training_attention."""
    names = [argument.name for argument in _ops.training_attention._schema.arguments]
    named = dict(zip(names, given, strict=True))
    flex = [named.pop(name) for name in ("variant", "captured", "numbers", "lists")]
    dropout = named.pop("dropout_p"), named.pop("seed")
    del named["output_order"], named["deterministic"]
    if not flex[3]:
        named["change"] = None if flex[0] == "none" else functools.partial(_changed, *flex[:3])
        out, lse = attention(**named, return_lse=True, dropout=dropout if dropout[0] else None)
    else:
        heads_first = (x.transpose(1, 2) for x in given[:3])
        sides = named["block_m"], named["block_n"]
        out, lse = flex_attention(*heads_first, named["scale"], True, "exact", *flex, *sides)
        out = out.transpose(1, 2)
    return [_ops.empty_training_outputs(*given)[0].copy_(out), lse]


def _gradients(function, arguments, places, d_outs, outputs):
    """On a thread of its own, since a kernel runs with autograd switched off."""

    def run():
        given = [x.detach() if isinstance(x, torch.Tensor) else x for x in arguments]
        leaves = [given[place].requires_grad_() for place in places]
        pairs = [
            each for each in zip(function(*given), d_outs, strict=False) if each[1] is not None
        ]
        results, weights = zip(*pairs, strict=True)
        found = torch.autograd.grad(results, leaves, weights, materialize_grads=True)
        return [out.copy_(x) for out, x in zip(outputs, found, strict=True)]

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(run).result()


def attention_backward(*given):
    """As torch.ops.tilewright.attention_backward."""
    d_outs, mask_grad, arguments = given[:2], given[4], given[5:]
    places = [0, 1, 2, *[3] * (arguments[3] is not None), *[4] * mask_grad]
    outputs = _ops.empty_attention_gradients(*given)
    return _gradients(training_attention, arguments, places, d_outs, outputs)


def _normalised(x, norm, across_heads, rounds_twice, eps, weight_offset, weight, bias):
    y = (x.flatten(2) if across_heads else x).to(torch.promote_types(x.dtype, torch.float32))
    if norm == _ops.LAYER_NORM:
        y = y - y.mean(-1, keepdim=True)
    y = y * (y.square().mean(-1, keepdim=True) + eps).rsqrt()
    y = y.to(x.dtype).to(y.dtype) if rounds_twice else y
    y = y if weight is None else y * (weight.to(y.dtype) + weight_offset)
    return (y if bias is None else y + bias).to(x.dtype).reshape(x.shape)


def rotary(
    q, k, cos, sin, interleaved=False, position_ids=None, wide_tables=False, norm=0,
    across_heads=False, rounds_twice=False, eps=0.0, weight_offset=0.0, q_norm=None, k_norm=None,
    q_bias=None, k_bias=None, may_copy=False,
):  # fmt: skip
    """As torch.ops.tilewright.rotary, with the options of rotary_into."""
    both = [
        _normalised(x, norm, across_heads, rounds_twice, eps, weight_offset, *affine) if norm else x
        for x, *affine in [(q, q_norm, q_bias), (k, k_norm, k_bias)]
        if x is not None
    ]
    if cos is None:
        return both
    if sin is None:
        cos, sin = cos[..., 0::2], cos[..., 1::2]
    pairs = cos.size(-1) // (1 + wide_tables)
    rows = torch.arange(q.size(1), device=q.device) if position_ids is None else position_ids
    cos, sin = (
        table[:, rows] if table.dim() == 4 else table.reshape(-1, 1, table.size(-1))[rows]
        for table in (cos, sin)
    )
    first = slice(0, 2 * pairs, 2) if interleaved else slice(0, pairs)
    second = slice(1, 2 * pairs, 2) if interleaved else slice(pairs, 2 * pairs)
    of_a, of_b = (first, second) if wide_tables else (slice(None),) * 2

    def turn(x):
        a, b = x[..., first], x[..., second]
        out = x.clone(memory_format=torch.contiguous_format)
        out[..., first] = a * cos[..., of_a] - b * sin[..., of_a]
        out[..., second] = a * sin[..., of_b] + b * cos[..., of_b]
        return out

    return [turn(x) for x in both]


def rotary_backward(*given):
    """As torch.ops.tilewright.rotary_backward."""
    d_outs, affine_grads, arguments = given[:2], given[2], given[3:]
    places = [0, 1, *(range(12, min(len(arguments), 16)) if affine_grads else ())]
    places = [place for place in places if arguments[place] is not None]
    return _gradients(rotary, arguments, places, d_outs, _ops.empty_rotary_gradients(*given))


def rotary_into(q_out, k_out, *rest):
    for out, turned in zip((q_out, k_out), rotary(*rest), strict=False):
        out.copy_(turned)


def rotary_append(q_out, k_cache, v_cache, v, slots, k_scale, v_scale, *rest):
    q, k = rotary(*rest)
    q_out.copy_(q)
    size = k_cache.size(1)
    is_kept = (slots >= 0) & (slots < len(k_cache) * size)
    for cache, x, scale in [(k_cache, k, k_scale), (v_cache, v, v_scale)][: 1 + (v is not None)]:
        x = x if scale is None else (x.float() / scale.view(-1, 1)).clamp(-448, 448)
        cache[slots[is_kept] // size, slots[is_kept] % size] = x[is_kept].to(cache.dtype)


def rotary_in_place(q, k, *rest):
    rotary_into(q, k, q, k, *rest)


def relative_error(out, expected):
    return ((out.double() - expected.double()).norm() / expected.double().norm()).item()


def assert_attention_close(out, expected):
    """The published tolerance, which small outputs would pass as zeros, and a relative one."""
    torch.testing.assert_close(out, expected, rtol=0.02, atol=0.02)
    assert relative_error(out, expected) < torch.finfo(out.dtype).eps
