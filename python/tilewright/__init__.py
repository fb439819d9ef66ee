"""Attention and rotary kernels for PyTorch, tuned for the GPU that they run on."""

from tilewright import _native, flash_attn
from tilewright._append import append_kv
from tilewright._attention import attention
from tilewright._counts import Counts, counts, reset_counts
from tilewright._flex_attention import flex_attention
from tilewright._integrations import imports as _imports
from tilewright._integrations import transformers as _transformers
from tilewright._integrations.patch import Patch, patch
from tilewright._integrations.sdpa import scaled_dot_product_attention
from tilewright._loaded_ops import load_op
from tilewright._plans import Choice, Plan, Trial
from tilewright._precision import choose_precision
from tilewright._rotary import rotary
from tilewright._tuning import query, reload, tune

__version__ = _native.VERSION

__all__ = [
    "Choice",
    "Counts",
    "Patch",
    "Plan",
    "Trial",
    "append_kv",
    "attention",
    "choose_precision",
    "counts",
    "flash_attn",
    "flex_attention",
    "load_op",
    "patch",
    "query",
    "reload",
    "reset_counts",
    "rotary",
    "scaled_dot_product_attention",
    "tune",
]

_imports.when_imported("transformers.modeling_utils", _transformers.register)
