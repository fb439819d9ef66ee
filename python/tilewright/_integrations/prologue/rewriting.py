"""Makes a copy of an attention layer's method that calls deferred.py.

    q = attn.norm_q(q)                  q = ours.norm(attn.norm_q, q)
    q = torch.cat([text, q], dim=1)     q = ours.cat([text, q], dim=1)
    q = apply_rotary_emb(q, tables)     q = ours.rotary("its name", apply_rotary_emb, q, tables)
    out = attention(q, ...)             out = attention(ours.settle(q), ...)

Every use of a name that is not one of these forms settles it. So no other code meets a Deferred.
"""

import __future__

import ast
import copy
import functools
import inspect
import re
import sys
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType
from typing import Any

import torch

from tilewright._integrations.prologue import deferred

NORM = re.compile(r"norm_(added_)?[qk]|([qk]|query|key)_(layer_?)?norm")
ROTARY = re.compile(r"_?apply_\w*(rotary|rope)\w*")

_OURS = "_tilewright"


def _ours(name: str, args: list[Any], keywords: list[ast.keyword], at: ast.AST) -> ast.expr:
    function = ast.Attribute(ast.Name(_OURS, ast.Load()), name, ast.Load())
    return ast.copy_location(ast.Call(function, args, keywords), at)


def _viewed(node: ast.AST) -> ast.expr | None:
    """What a view is taken of, if a Deferred has that view."""
    match node:
        case ast.Subscript(value, _, ast.Load()) | ast.Call(
            ast.Attribute(value, "transpose" | "unflatten")
        ):
            return value
    return None


def _changes_things(node: ast.AST) -> bool:
    """Whether a step could give another result if it were taken later."""
    match node:
        case ast.FunctionDef(name) if ROTARY.fullmatch(name):
            return False
        case ast.AugAssign() | ast.With() | ast.Try() | ast.Subscript(ctx=ast.Store()):
            return True
        case ast.keyword("out" | "inplace") | ast.Name("locals" | "vars" | "eval"):
            return True
        case ast.Attribute(attr=name) if name == "data" or re.fullmatch(r".*[^_]_", name):
            return True
    return any(map(_changes_things, ast.iter_child_nodes(node)))


class _Rewriter(ast.NodeTransformer):
    def __init__(self, definition: ast.FunctionDef, function: FunctionType) -> None:
        self._module = function.__globals__["__name__"].rpartition(".")[2]
        self._has_torch = function.__globals__.get("torch") is torch
        self._closures = {code.co_name for code in _codes(function.__code__) if code.co_freevars}
        self._may_keep = not _changes_things(definition)
        self._names: set[str] = set()
        while found := set(filter(None, map(self._kept_in, ast.walk(definition)))) - self._names:
            self._names |= found

    def _step(self, node: ast.AST) -> str | None:
        match node:
            case ast.Call(ast.Attribute(attr=name), [x], []) if NORM.fullmatch(name):
                return None if isinstance(x, ast.Starred) else "norm"
            case ast.Call(ast.Name(name)) if ROTARY.fullmatch(name) and name not in self._closures:
                return "rotary"
            case ast.Call(
                ast.Attribute(ast.Name("torch"), "cat"),
                [ast.List(items) | ast.Tuple(items), *_],
                keywords,
            ):
                is_plain = self._has_torch and all(each.arg == "dim" for each in keywords)
                return "cat" if is_plain and any(map(self._may_defer, items)) else None
        return None

    def _may_defer(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Name):
            return isinstance(node.ctx, ast.Load) and node.id in self._names
        base = _viewed(node)
        return self._step(node) is not None if base is None else self._may_defer(base)

    def _kept_in(self, node: ast.AST) -> str | None:
        """The name in which this statement may leave a Deferred."""
        match node:
            case ast.Assign([ast.Name(name)], value) if self._may_keep and self._may_defer(value):
                while base := _viewed(value):
                    value = base
                # A second name for the same memory would miss a callee's change to the first.
                return None if isinstance(value, ast.Name) and value.id != name else name
        return None

    def _lazily(self, node: Any) -> Any:
        if not self._may_defer(node):
            return self.visit(node)
        if isinstance(node, ast.Name):
            return node
        if isinstance(node, ast.Subscript):
            node.value, node.slice = self._lazily(node.value), self.visit(node.slice)
            return node
        step, keywords = self._step(node), [self.visit(each) for each in node.keywords]
        if step == "rotary":
            name = ast.Constant(f"{self._module}.{node.func.id}")
            return _ours(step, [name, node.func, *map(self._lazily, node.args)], keywords, node)
        if step == "cat":
            items = ast.List(list(map(self._lazily, node.args[0].elts)), ast.Load())
            return _ours(step, [items, *map(self.visit, node.args[1:])], keywords, node)
        args = [self.visit(each) for each in node.args]
        if step == "norm":
            return _ours(step, [self.visit(node.func), *args], [], node)
        node.func.value, node.args, node.keywords = self._lazily(node.func.value), args, keywords
        return node

    def visit(self, node: ast.AST) -> Any:
        if self._may_defer(node):
            return _ours("settle", [self._lazily(node)], [], node)
        if isinstance(node, ast.Assign) and self._kept_in(node):
            node.value = self._lazily(node.value)
            return node
        return self.generic_visit(node)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


@functools.lru_cache(maxsize=4)
def _parsed(module: str) -> tuple[ast.Module, set[CodeType]]:
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return tree, set(_codes(compile(tree, module, "exec", dont_inherit=True)))


def _definition(function: FunctionType) -> ast.FunctionDef | None:
    """None unless the file still holds the very code that was imported."""
    try:
        tree, codes = _parsed(function.__globals__["__name__"])
    except (OSError, TypeError, KeyError, SyntaxError):
        return None
    code = function.__code__
    methods = (x for each in tree.body if isinstance(each, ast.ClassDef) for x in each.body)
    for node in methods if code in codes else ():
        if isinstance(node, ast.FunctionDef) and node.lineno == code.co_firstlineno:
            return copy.deepcopy(node)
    return None


def rewritten(function: FunctionType) -> FunctionType | None:
    """The copy shares the original's globals, and tracebacks show the original's lines."""
    definition = _definition(function)
    if definition is None:
        return None
    old = function.__code__
    outer: Any = ast.parse(f"def outer({_OURS}): pass")
    outer.body[0].body = [_Rewriter(definition, function).visit(definition)]
    flags = old.co_flags & __future__.annotations.compiler_flag
    whole = compile(ast.fix_missing_locations(outer), old.co_filename, "exec", flags, True)
    code = next(each for each in _codes(whole) if each.co_name == old.co_name)
    # Outside its class, a private name would be spelled otherwise.
    if code.co_freevars != (_OURS,) or set(old.co_names) - set(code.co_names) - {"torch"}:
        return None
    made = FunctionType(
        code, function.__globals__, None, function.__defaults__, (CellType(deferred),)
    )
    made.__kwdefaults__ = function.__kwdefaults__
    return made
