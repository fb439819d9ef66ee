"""Loads the compiled library, and calls what is not an op through ctypes."""

import atexit
import contextlib
import ctypes
import functools
import json
import logging
import os
from collections.abc import Iterator
from typing import Any

import torch

from _tilewright_cli import programs

# How the ops' errors begin. PyTorch's stable ABI gives them no types of their own.
OUT_OF_MEMORY = "CUDA out of memory."
NO_KERNEL = "tilewright has no kernel for this GPU: "

_USAGE_STATUSES = (1, 2)
_VisitProblem = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_char_p)


class Answer(ctypes.Structure):
    """TwAnswer of tilewright.h."""

    _fields_ = (
        ("size", ctypes.c_size_t),
        ("origin", ctypes.c_int32),
        ("stale", ctypes.c_uint32),
        ("template_name", ctypes.c_char_p),
        ("config", ctypes.c_char_p),
        ("precision", ctypes.c_char_p),
        ("from_problem", ctypes.c_char_p),
        ("from_gpu", ctypes.c_char_p),
        ("lat_ms", ctypes.c_double),
        ("faster_baseline", ctypes.c_char_p),
    )


class TensorView(ctypes.Structure):
    """TwTensor of tilewright.h."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int64 * 6),
        ("strides", ctypes.c_int64 * 6),
    )


def _load() -> ctypes.CDLL:
    path = programs.PACKAGE / "lib" / "libtilewright_torch.so"
    if not path.exists():
        raise ImportError(f"{path} is missing: install tilewright with pip, which builds it")
    # Left alone, the library might take an NVRTC that is not this PyTorch's.
    os.environ["TILEWRIGHT_NVRTC"] = programs.find_nvrtc()
    library = ctypes.CDLL(str(path))
    library.tilewright_define_ops.restype = ctypes.c_char_p
    if failure := library.tilewright_define_ops():
        raise ImportError(failure.decode(errors="replace"))
    library.tilewright_last_refusal.restype = ctypes.c_char_p
    library.tilewright_define_loaded_op.restype = ctypes.c_char_p
    library.tw_version.restype = ctypes.c_char_p
    library.tw_last_error.restype = ctypes.c_char_p
    library.tilewright_launches.restype = ctypes.c_uint64
    library.tilewright_start_recording.restype = ctypes.c_bool
    return library


_library = _load()
VERSION: str = _library.tw_version().decode()


def _check(status: int) -> None:
    if status != 0:
        message = _library.tw_last_error().decode(errors="replace")
        raise (ValueError if status in _USAGE_STATUSES else RuntimeError)(message)


@functools.cache
def _store() -> ctypes.c_void_p:
    store = ctypes.c_void_p()
    _check(_library.tilewright_open_store(ctypes.byref(store)))
    return store


def query(problem: str, gpu: int | str) -> Answer:
    """`gpu` is a device's ordinal or a GPU's name."""
    answer = Answer(size=ctypes.sizeof(Answer))
    if isinstance(gpu, str):
        status = _library.tw_query_gpu(
            _store(), gpu.encode(), problem.encode(), ctypes.byref(answer)
        )
    else:
        status = _library.tw_query(_store(), gpu, problem.encode(), ctypes.byref(answer))
    _check(status)
    return answer


def check_problem(problem: str, *scalars: float) -> None:
    """Raises ValueError if this is beyond the op's limits. It leaves CUDA alone."""
    values = (ctypes.c_double * len(scalars))(*scalars)
    _check(_library.tw_check(problem.encode(), values, ctypes.c_size_t(len(scalars))))


@functools.lru_cache(maxsize=1024)
def add_variant(source: str) -> str:
    """Gives the name by which the ops know it."""
    name = ctypes.c_char_p()
    _check(_library.tw_add_variant(source.encode(), ctypes.byref(name)))
    return (name.value or b"").decode()


def add_op(name_or_path: str) -> dict[str, Any]:
    """Reads a manifest, and describes its op."""
    text = ctypes.c_char_p()
    _check(_library.tw_add_op(os.fsencode(name_or_path), ctypes.byref(text)))
    return dict(json.loads(text.value or b""))


def define_loaded_op(schema: str, op: str, kinds: str) -> None:
    """See src/python/loaded_ops.cpp."""
    if failure := _library.tilewright_define_loaded_op(
        schema.encode(), op.encode(), kinds.encode()
    ):
        raise ValueError(failure.decode(errors="replace"))


def infer_outputs(op: str, views: list[TensorView]) -> list[TensorView]:
    """A manifest's tensors, with the outputs' dtypes and shapes."""
    array = (TensorView * len(views))(*views)
    ignore = _VisitProblem(lambda *_: None)
    _check(_library.tw_infer_call(op.encode(), array, ctypes.c_size_t(len(views)), ignore, None))
    return list(array)


def check_device(index: int) -> None:
    """Raises unless a kernel can be compiled for this device, and loaded."""
    _check(_library.tilewright_check_device(index))


def is_refusal(error: Exception) -> bool:
    """Whether an op raised this for a bad argument."""
    last = _library.tilewright_last_refusal().decode(errors="replace")
    return isinstance(error, ValueError) or (last != "" and str(error).startswith(last))


def raise_with_its_own_type(error: RuntimeError) -> None:
    """Returns if an op's error is rightly a RuntimeError."""
    if is_refusal(error):
        raise ValueError(*error.args) from None
    if str(error).startswith(OUT_OF_MEMORY):
        raise torch.OutOfMemoryError(*error.args) from None


def reload() -> None:
    _check(_library.tw_store_reload(_store()))


def launches() -> list[int]:
    """Of attention, of rotary, and of their backward passes."""
    return [_library.tilewright_launches(op) for op in range(3)]


def reset_launches() -> None:
    _library.tilewright_reset_launches()


@contextlib.contextmanager
def recording() -> Iterator[list[tuple[int, str]]]:
    """The list has each call's device and problem, without repeats, once the block has ended."""
    if not _library.tilewright_start_recording():
        raise RuntimeError("tilewright.tune is already watching another callable")
    problems: list[tuple[int, str]] = []
    try:
        yield problems
    finally:
        _library.tilewright_stop_recording(
            _VisitProblem(lambda _, device, problem: problems.append((device, problem.decode())))
        )


@atexit.register
def _save_wanted() -> None:
    try:
        _check(_library.tilewright_save_wanted())
    except RuntimeError as error:
        logging.getLogger("tilewright").info("the untuned problems were not noted: %s", error)
