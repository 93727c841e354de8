"""Which column of a table is which: by the words of its header, or as the user says."""

import operator
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch_mhr.errors import InputError

Columns = Sequence[str | int]

# Earlier words win: beside "head" and "tail", a "source" column is where the fact came from.
END_WORDS = [
    pair.split("/")
    for pair in (
        *("head/tail", "subject/object", "subj/obj", "source/target", "source/destination"),
        *("src/dst", "from/to", "entity1/entity2", "node1/node2", "start/end", "e1/e2"),
        *("h/t", "s/o", "x/y"),
    )
]
RELATION_WORDS = [
    *("relation", "predicate", "relationship", "rel", "pred", "metaedge", "edge", "property"),
    *("interaction", "type", "label", "r", "p"),
]
ID_ENDINGS = ("", "id", "entity", "node", "name", "label")
ID_WORDS = ["id", "entityid", "nodeid", "entity", "node"]
LABEL_WORDS = ["displayname", "name", "label", "entityname", "nodename", "title"]
TYPE_WORDS = ["type", "entitytype", "nodetype", "kind"]


class Schema(NamedTuple):
    """What a table holds: its roles, the first ``required`` of which must be there."""

    roles: tuple[str, ...]
    required: int
    find: Callable[[list[str]], list[int] | None]


def word(cell: object) -> str:
    """A header cell without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", str(cell).casefold())


def _first(words: list[str], wanted: Sequence[str]) -> int | None:
    return next((words.index(item) for item in wanted if item in words), None)


def _find_triple(words: list[str]) -> list[int] | None:
    endings = ("", "type", "id", "name", "label")
    relation = _first(words, [stem + ending for stem in RELATION_WORDS for ending in endings])
    for stems in END_WORDS:
        head, tail = (_first(words, [stem + ending for ending in ID_ENDINGS]) for stem in stems)
        if head is not None and relation is not None and tail is not None:
            types = [_first(words, [stem + ending for ending in TYPE_WORDS]) for stem in stems]
            found = [column for column in types if column is not None]
            return [head, relation, tail, *(found if len(found) == 2 else [])]
    return None


def query_positions(cells: Sequence[str]) -> list[int | None] | None:
    """The column of each of a triple's five roles, in a table that may lack one end."""
    words = [word(cell) for cell in cells]
    for lacking in ([], *([stem] for pair in END_WORDS for stem in pair)):
        found = _find_triple([*words, *lacking, *(f"{stem}type" for stem in lacking)])
        if found is not None:
            return [at if at < len(words) else None for at in (*found, len(words), len(words))][:5]
    return [0, 1, 2, None, None] if len(words) == 3 else None


def _find_name(words: list[str]) -> list[int] | None:
    found = [_first(words, wanted) for wanted in (ID_WORDS, LABEL_WORDS, TYPE_WORDS)]
    return None if None in found[:2] else [column for column in found if column is not None]


def _find_entity(words: list[str]) -> list[int] | None:
    entity = _first(words, [*ID_WORDS, "entities", "candidate", "candidates", "name"])
    found = [column for column in (entity, _first(words, TYPE_WORDS)) if column is not None]
    return None if entity is None else found


TRIPLES = Schema(("head", "relation", "tail", "head type", "tail type"), 3, _find_triple)
NAMES = Schema(("id", "name", "type"), 2, _find_name)
ENTITIES = Schema(("entity", "type"), 1, _find_entity)


def is_header_word(cell: str) -> bool:
    known = [*RELATION_WORDS, *(end for pair in END_WORDS for end in pair)]
    return word(cell) in known and len(word(cell)) > 2


def checked_columns(columns: Columns | None) -> list[str | int] | None:
    """The user's ``columns`` as a list of header names and 1-based positions."""
    if columns is None:
        return None
    try:
        items = columns.split(",") if isinstance(columns, str) else columns
        out = [item.strip() if isinstance(item, str) else operator.index(item) for item in items]
    except TypeError:
        out = []
    out = [int(item) if str(item).isdecimal() else item for item in out]
    if len(out) not in (3, 5) or any(isinstance(item, int) and item < 1 for item in out):
        raise InputError(
            "columns must give head, relation and tail, then optionally head type and tail type, "
            f"as header names or positions counted from 1, not {columns!r}"
        )
    if len(set(out[:3])) < 3:
        raise InputError(f"columns gives one column twice: {columns!r}")
    return out


def names_columns(columns: Columns | None) -> bool:
    return any(isinstance(item, str) for item in columns or ())


def match_header(cells: Sequence[str], schema: Schema, columns: Columns | None) -> list[int] | None:
    """The 0-based column of each role, if ``cells`` is a header."""
    words = [word(cell) for cell in cells]
    if columns is None:
        return schema.find(words)
    if not names_columns(columns) and schema.find(words) is None:
        return None
    exact = [cell.strip() for cell in cells]
    found = []
    for item in columns:
        if isinstance(item, int):
            found.append(item - 1)
        elif item in exact:
            found.append(exact.index(item))
        elif word(item) and word(item) in words:
            found.append(words.index(word(item)))
        else:
            return None
    return found


def check_unique(cells: Sequence[str], positions: list[int], where: str) -> None:
    for position in positions:
        if position < len(cells) and cells[position] and cells.count(cells[position]) > 1:
            raise InputError(
                f"{where}: more than one column is called {cells[position]!r}; "
                "choose by position with --columns"
            )
