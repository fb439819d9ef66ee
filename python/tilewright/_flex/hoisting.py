"""Parts a hook's statements into those for each row, for each key, and for each score."""

import re
from typing import NamedTuple

_NAME = re.compile(r"\w+")


class Statement(NamedTuple):
    type: str
    name: str
    text: str

    def __str__(self) -> str:
        return f"const {self.type} {self.name} = {self.text};"


class Part(NamedTuple):
    statements: list[Statement]
    kept: list[Statement]  # those whose values the hook reads


class Hoisted(NamedTuple):
    row: Part
    column: Part
    hook: list[Statement]


def _depending_on(names: set[str], statements: list[Statement]) -> set[str]:
    found = set(names)
    for statement in statements:
        if not found.isdisjoint(_NAME.findall(statement.text)):
            found.add(statement.name)
    return found


def hoist(statements: list[Statement], result: str) -> Hoisted:
    """Only what a tensor or the row goes into is kept. The rest is cheaper to work out again."""

    def depending_on(*names: str) -> set[str]:
        return _depending_on(set(names), statements)

    by_key, by_more = depending_on("key", "score"), depending_on("score", "head", "query")
    by_row = depending_on("at", "tensors") - by_key
    reads = {each.name for each in statements if "tensors" in each.text} & by_key
    by_column = depending_on(*reads) - by_more
    own = [each for each in statements if each.name not in by_row | by_column]
    read = set(_NAME.findall(result)).union(*(_NAME.findall(each.text) for each in own))

    def part(without: set[str], hoisted: set[str]) -> Part:
        return Part(
            [each for each in statements if each.name not in without],
            [each for each in statements if each.name in hoisted & read],
        )

    row, column = part(by_key, by_row), part(by_more, by_column)
    fetched = [each._replace(text=f"row.{each.name}") for each in row.kept]
    fetched += [each._replace(text=f"key.column.{each.name}") for each in column.kept]
    return Hoisted(row, column, fetched + own)
