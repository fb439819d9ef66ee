"""Tuning on a Ray cluster. It needs the extra `tilewright[fleet]`."""

from _tilewright_fleet import tune

__all__ = ["tune"]
