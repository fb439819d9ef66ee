"""attn_implementation="tilewright" for transformers."""

import functools
from types import ModuleType
from typing import Any

from tilewright._counts import note_fallback
from tilewright._integrations.transformers import forward, masks, models, paged

NAME = "tilewright"


def register(modeling_utils: ModuleType) -> None:
    """Old versions lack the hooks that keep every model right, and then refuse the name."""
    model_class = modeling_utils.PreTrainedModel
    if not hasattr(model_class, "get_correct_attn_implementation"):
        return
    from transformers.masking_utils import AttentionMaskInterface

    modeling_utils.AttentionInterface.register(NAME, forward.attention_forward)
    modeling_utils.AttentionInterface.register(f"paged|{NAME}", paged.attention_forward)
    AttentionMaskInterface.register(NAME, masks.make_mask)
    choose = model_class.get_correct_attn_implementation

    @functools.wraps(choose)
    def choose_if_understood(
        model: Any, requested_attention: Any, *args: Any, **kwargs: Any
    ) -> Any:
        models.note_model(model)
        if requested_attention == NAME and not models.is_understood(model.__class__):
            note_fallback(f"{type(model).__name__}, which has attention code of its own")
            requested_attention = "eager"  # the SDPA code of some such models gives other output
        return choose(model, requested_attention, *args, **kwargs)

    model_class.get_correct_attn_implementation = choose_if_understood
