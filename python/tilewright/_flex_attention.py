"""tilewright.flex_attention."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import flex_attention as torch_flex

from tilewright import _inputs
from tilewright._flex import compiled
from tilewright._flex.launch import Blocks, launch
from tilewright._flex.translation import translate
from tilewright._integrations import imports, sdpa


def _run(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Tensor] | None,
    block_mask: Any,
    scale: float | None,
    enable_gqa: bool,
    return_lse: bool,
    precision: str,
) -> list[Tensor]:
    mask_mod = blocks = function = None
    if block_mask is not None:
        if not isinstance(block_mask, torch_flex.BlockMask):
            raise ValueError(f"block_mask must be a BlockMask, not {type(block_mask).__name__}")
        if block_mask.mask_mod is not torch_flex.noop_mask:
            mask_mod = block_mask.mask_mod
        partial = block_mask.kv_num_blocks, block_mask.kv_indices
        full = block_mask.full_kv_num_blocks, block_mask.full_kv_indices
        blocks = Blocks(block_mask.seq_lengths, block_mask.BLOCK_SIZE, partial + full)
    if score_mod is not None or mask_mod is not None:
        longest, has_slope = (
            max(*query.shape, *key.shape),
            _inputs.needs_gradient(query, key, value),
        )
        function = translate(score_mod, mask_mod, query.device, longest, has_slope)
    return launch(query, key, value, function, blocks, scale, enable_gqa, return_lse, precision)


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Tensor] | None = None,
    block_mask: Any = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: dict[str, Any] | None = None,
    *,
    return_aux: Any = None,
    precision: str | None = None,
) -> Any:
    """PyTorch's function of this name, on tilewright's kernels.

    It needs no `torch.compile`. The first call with a function compiles it; new captured values and
    new lengths then compile nothing.

    Args:
        query: [batch, heads, seq_len, head_dim] in bf16 or fp16.
        key: [batch or 1, kv_heads, kv_len, head_dim].
        value: As key, but its head size may differ.
        score_mod: Takes a scaled score and its batch, head, query and key, and gives the new score.
        block_mask: One of PyTorch's BlockMask objects.
        scale: By default 1 / sqrt(head_dim).
        enable_gqa: Lets kv_heads be a divisor of heads.
        return_lse: Also returns each row's log-sum-exp, as fp32 [batch, heads, seq_len].
        kernel_options: Ignored, since they choose among PyTorch's kernels.
        return_aux: An AuxRequest for the log-sum-exp.
        precision: By default that of the active `patch`, or else "exact".

    Raises:
        NotImplementedError: A function does what no kernel can. It names the operation and line.
        ValueError: An argument is wrong, or no kernel serves it.
        RuntimeError: A captured tensor needs a gradient, or the GPU or NVRTC failed.
    """
    precision = precision or sdpa.default_precision()
    if torch.compiler.is_dynamo_compiling():
        options = compiled.marked({}, precision, may_decline=False)
        arguments = (query, key, value, score_mod, block_mask, scale, enable_gqa, return_lse)
        return original(*arguments, options, return_aux=return_aux)
    if return_aux is not None:
        if return_lse or any(
            asked for name, asked in return_aux._asdict().items() if name != "lse"
        ):
            raise ValueError("return_aux can ask only for lse, and does not go with return_lse")
        return_lse = return_aux.lse
    outputs = _run(
        query, key, value, score_mod, block_mask, scale, enable_gqa, return_lse, precision
    )
    if return_aux is not None:
        return outputs[0], torch_flex.AuxOutput(lse=outputs[1] if return_lse else None)
    return tuple(outputs) if return_lse else outputs[0]


# Not the name in its module, which `patch` points at us.
original = torch_flex.flex_attention

imports.when_imported(compiled.MODULE, compiled.take_marked_calls)
