"""Stand-ins for the two kinds of torch.utils.checkpoint.

A checkpoint runs its function again in the backward pass, when the patch may have ended. Other
kernels would then save other tensors, and dropout would drop other weights.
The reentrant kind first runs it without gradients, and compiled code cannot tell that from
inference. So that pass runs under an exact patch.
"""

from collections.abc import Callable
from typing import Any

from torch.utils import checkpoint

Function = Callable[..., Any]


def stand_ins(keep_patched: Callable[..., Function]) -> dict[str, Any]:
    """By their names in that module."""
    frame, reentrant = checkpoint._CheckpointFrame, checkpoint.CheckpointFunction

    def make_frame(recompute: Function, *args: Any, **kwargs: Any) -> Any:
        return frame(keep_patched(recompute), *args, **kwargs)

    class CheckpointFunction(reentrant):  # type: ignore[misc, valid-type]
        @staticmethod
        def forward(ctx: Any, function: Function, *args: Any) -> Any:
            patched = keep_patched(function, is_exact=any(ctx.needs_input_grad))
            return reentrant.forward(ctx, patched, *args)

    return {"_CheckpointFrame": make_frame, "CheckpointFunction": CheckpointFunction}
