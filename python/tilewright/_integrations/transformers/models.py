"""What a model's code does under a name of attention that it does not know."""

import functools
import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

import torch

_SDPA, _EAGER = "sdpa", "eager"

# transformers' own dispatch, which knows every name.
_FRAMEWORK = ("transformers.modeling_utils", "transformers.generation", "torch.", "builtins")

_models_of_config: defaultdict[type, set[type]] = defaultdict(set)


def _is_model_code(thing: Any) -> bool:
    return not (getattr(thing, "__module__", None) or "").startswith(_FRAMEWORK)


def _functions(thing: Any) -> Iterator[FunctionType]:
    """A function without its decorators, or those of a layer's class."""
    if isinstance(thing, (classmethod, staticmethod)):
        thing = thing.__func__
    if type(thing) is FunctionType and _is_model_code(thing):
        yield thing
        yield from _functions(getattr(thing, "__wrapped__", None))
    elif type(thing) is property:
        yield from _functions(thing.fget)
    elif issubclass(type(thing), type) and torch.nn.Module in thing.__mro__:
        for base in filter(_is_model_code, thing.__mro__):
            for member in vars(base).values():
                if not isinstance(member, type):
                    yield from _functions(member)


def _words(constants: Any) -> Iterator[str]:
    """Every name and string in some code."""
    for constant in constants:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, CodeType):
            yield from _words((*constant.co_names, *constant.co_consts))
        elif isinstance(constant, (tuple, frozenset)):
            yield from _words(constant)


@functools.cache
def _names_singled_out(module_name: str) -> set[str]:
    """The implementations that code in this module treats unlike an unknown one."""
    if module_name not in sys.modules:
        return {_SDPA, _EAGER}
    names: set[str] = set()
    for thing in list(vars(sys.modules[module_name]).values()):
        if type(thing) is dict and isinstance(thing.get(_EAGER), type):  # a layer for each name
            return {_SDPA, _EAGER}
        for function in _functions(thing):
            words = set(_words([function.__code__]))
            if words & {"_attn_implementation", "attn_implementation"}:
                names |= words & {_SDPA, _EAGER}
    return names


@functools.cache
def is_understood(model_class: Any) -> bool:
    """Whether the model runs the code that it has for eager attention, or that for SDPA."""
    modules = {base.__module__ for base in model_class.__mro__ if _is_model_code(base)}
    singled_out = set().union(*map(_names_singled_out, modules))
    if model_class._supports_sdpa:
        return singled_out != {_SDPA, _EAGER}
    # A model that runs on some fused kernel passes all that its attention does as arguments.
    is_fusable = model_class._supports_flash_attn or model_class._supports_flex_attn
    return model_class._supports_attention_backend and is_fusable and _EAGER not in singled_out


def note_model(model: Any) -> None:
    """Layers know their config, but not their model."""
    config_class = type(model.config)
    parts = [type(getattr(model.config, name, None)) for name in model.config.sub_configs]
    for each in (config_class, *parts):
        if each.__module__ == config_class.__module__:
            _models_of_config[each].add(type(model))
    _knows_config.cache_clear()


@functools.cache
def _knows_config(config_class: type) -> bool:
    model_classes = _models_of_config.get(config_class, set())
    return bool(model_classes) and all(map(is_understood, model_classes))


@torch.compiler.assume_constant_result  # type: ignore[misc]
def knows_config(config_class: type) -> bool:
    """Whether models with such a config have been made in this process, and all are understood."""
    return _knows_config(config_class)


@functools.cache
def _find_eager_function(layer_class: type) -> tuple[str, str]:
    for function in _functions(layer_class):
        for name in _words([function.__code__]):
            if name.endswith("eager_attention_forward") and name in function.__globals__:
                return function.__globals__["__name__"], name
    return "", ""


@torch.compiler.assume_constant_result  # type: ignore[misc]
def _names_of_eager_function(layer_class: type) -> tuple[str, str]:
    """Its module's and its own: torch.compile cannot take a function as a constant."""
    return _find_eager_function(layer_class)


def eager_function(layer_class: type) -> Callable[..., Any] | None:
    """What this layer calls under the name "eager"."""
    module, name = _names_of_eager_function(layer_class)
    return getattr(sys.modules[module], name) if name else None


@functools.cache
def _eager_keywords(layer_class: type) -> set[str]:
    function = eager_function(layer_class)
    if function is None:
        return set()
    code = inspect.unwrap(function).__code__
    return {*code.co_varnames, *_words(code.co_consts)}


@torch.compiler.assume_constant_result  # type: ignore[misc]
def eager_reads(layer_class: type, keyword: str) -> bool:
    return keyword in _eager_keywords(layer_class)
