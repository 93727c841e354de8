"""Settles what each column of a table is read as, from its header and its first rows."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch_mhr.errors import InputError
from torch_mhr.io.columns import (
    NO_COLUMN,
    NODES,
    SURE_RELATION_WORDS,
    TRIPLE_ROLES,
    TRIPLES,
    Roles,
    Schema,
    id_space,
    is_node_header,
    relation_columns,
    word,
)
from torch_mhr.io.marks import are_fractions, is_mark, polarity

DIRECTIONS = {"directed", "undirected", "mutual", ""}  # what Gephi calls an edge's type
ATTRIBUTE = re.compile(
    r"(edge)?(id|key|index)|unnamed\d+|.*(weight|score|confidence|probability|rating|count"
    r"|distance|time|timestamp|date|year|source|evidence|provenance|comment|notes?)|"
)


class Heading(NamedTuple):
    roles: Roles
    header: list[str] | None = None
    width: int = 0
    guessed: bool = False  # neither a header nor the user gave the order of the columns
    marks: Sequence[int] = ()  # other columns that may say which rows are false
    rivals: Sequence[int] = ()  # other columns that may hold the relation
    features: Sequence[int] = ()  # other named columns, whose texts are kept

    @property
    def spare(self) -> list[int]:
        return sorted({*self.marks, *self.rivals, *self.features})

    def name(self, column: int) -> str:
        named = self.header is not None and column < len(self.header) and self.header[column]
        return named or f"column {column + 1}"

    def space(self, role: str) -> str | None:
        """The type that the header gives to all of a role's column."""
        return id_space(self.name(self.roles[role])) if role in self.roles else None

    def option(self, relation: int | None) -> str:
        """The option that reads the same ends and types with this column as the relation."""

        def item(column: int | None) -> str:
            if column is None:
                return NO_COLUMN
            name = self.name(column)
            plain = re.fullmatch(r"(?!\d+$)[\w:.]+", name) and (self.header or []).count(name) == 1
            return name if plain else str(column + 1)

        roles: dict[str, Any] = {**self.roles, "relation": relation}
        return "--columns " + ",".join(item(roles[role]) for role in TRIPLE_ROLES if role in roles)


def are_directions(values: set[str]) -> bool:
    return {value.lower() for value in values} <= DIRECTIONS


def settled(heading: Heading, schema: Schema, sample: list[list[str]], chosen: bool) -> Heading:
    """A graph's ``heading`` once its values are heard too; ``chosen`` if the user gave it."""
    if schema.roles == NODES.roles and not heading.guessed:
        return _with_features(heading)
    if schema.roles != TRIPLES.roles:
        return heading
    roles, header = dict(heading.roles), heading.header
    values = [
        {row[column].strip('"') if column < len(row) else "" for row in sample}
        for column in range(heading.width)
    ]
    words = [word(cell) for cell in header or ()]
    rivals: list[int] = []
    if header is not None and not chosen and not heading.guessed:
        if "head type" in roles and values[roles["head type"]] == {""}:
            del roles["head type"], roles["tail type"]
        rivals = _settle_relation(roles, words, values)
    if schema is not TRIPLES:  # a query needs its relation, and is asked however it is marked
        return heading._replace(roles=roles) if "relation" in roles else heading

    others = [column for column in range(heading.width) if column not in roles.values()]
    if heading.guessed and header is None:
        others = [column for column in others if column > max(roles.values())]
    marks = [
        column
        for column in others
        if 2 * sum(map(is_mark, values[column])) >= len(values[column])
        or (column < len(words) and polarity(words[column]) is not None)
        or (column < len(words) and words[column].endswith(("qualifier", "modifier")))
    ]
    roles = {role: roles[role] for role in TRIPLE_ROLES if role in roles} | roles
    return _with_features(heading._replace(roles=roles, marks=marks, rivals=rivals))


def _with_features(heading: Heading) -> Heading:
    # pandas writes its row numbers under no name, and reads them back as "Unnamed: 0".
    words = enumerate(map(word, heading.header or ()))
    named = (at for at, name in words if not re.fullmatch(r"(unnamed\d+)?", name))
    return heading._replace(features=[at for at in named if at not in heading.roles.values()])


def _settle_relation(roles: Roles, words: list[str], values: list[set[str]]) -> list[int]:
    """Sets the relation's column in ``roles``, if any fits, and returns others that could."""

    def fits(column: int) -> bool:
        if words[column].startswith(tuple(SURE_RELATION_WORDS)):
            return values[column] != {""}
        if are_directions(values[column]):
            return False
        is_truth = words[column] == "label" and all(map(is_mark, values[column]))
        return not (is_truth or are_fractions(values[column]) or words[column] == "edgeid")

    named = relation_columns(words)
    fitting = [column for column in named if fits(column)]
    if named[:1] != fitting[:1]:
        roles.pop("relation name", None)
    if not fitting and named and words[named[0]].startswith(tuple(SURE_RELATION_WORDS)):
        return []  # its first rows are empty, which is reported with their line
    roles.pop("relation", None)
    if fitting:
        roles["relation"] = fitting[0]
        return fitting[1:]
    others = [
        column
        for column, name in enumerate(words)
        if column not in roles.values() and not ATTRIBUTE.fullmatch(name)
    ]
    if others == [1] and len(words) == 3 and not named and not are_fractions(values[1]):
        roles["relation"] = others.pop()  # an unknown word, where the relation usually stands
    return others


def check_not_nodes(cells: Sequence[str], where: str) -> None:
    if is_node_header(cells):
        raise InputError(
            f"{where}: with the columns {', '.join(cells[:6])}, this is a table of entities, not "
            "of triples; pass it with --nodes (or --names) beside the file of triples"
        )
