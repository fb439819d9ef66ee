"""Parts a hook's statements into those for each row and those for each score."""

import re
from typing import NamedTuple

_NAME = re.compile(r"\w+")


class Statement(NamedTuple):
    type: str
    name: str
    text: str

    def __str__(self) -> str:
        return f"const {self.type} {self.name} = {self.text};"


class Hoisted(NamedTuple):
    for_row: list[Statement]
    kept: list[Statement]  # those of them whose values stay in registers
    for_score: list[Statement]


def _depending_on(names: set[str], statements: list[Statement]) -> set[str]:
    found = set(names)
    for statement in statements:
        if not found.isdisjoint(_NAME.findall(statement.text)):
            found.add(statement.name)
    return found


def hoist(statements: list[Statement], result: str) -> Hoisted:
    """What depends on the scalars alone needs no register, so both parts work it out."""
    by_key = _depending_on({"key", "score"}, statements)
    by_row = _depending_on({"at", "tensors"}, statements) - by_key
    read = set(_NAME.findall(result)).union(
        *(_NAME.findall(each.text) for each in statements if each.name in by_key)
    )
    kept = [each for each in statements if each.name in by_row and each.name in read]
    return Hoisted(
        [each for each in statements if each.name not in by_key],
        kept,
        [Statement(each.type, each.name, f"row.{each.name}") for each in kept]
        + [each for each in statements if each.name not in by_row],
    )
