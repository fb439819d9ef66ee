"""The functions of the package flash_attn, with its signatures and meanings, on our kernels."""

from tilewright.flash_attn._cache import flash_attn_with_kvcache
from tilewright.flash_attn._functions import flash_attn_func, flash_attn_varlen_func

__all__ = ["flash_attn_func", "flash_attn_varlen_func", "flash_attn_with_kvcache"]
