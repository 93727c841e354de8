"""Which column of a table is which: by the words of its header, or as the user says."""

import operator
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch_mhr.errors import InputError

Columns = Sequence[str | int]
Roles = dict[str, int]  # the 0-based column of each role

NO_COLUMN = "-"
TRIPLE_ROLES = ("head", "relation", "tail", "head type", "tail type")
# Earlier words win: beside "head" and "tail", a "source" column is where the fact came from.
END_WORDS = [
    pair.split("/")
    for pair in (
        *("head/tail", "subject/object", "subj/obj", "source/target", "source/destination"),
        *("src/dst", "from/to", "entity1/entity2", "node1/node2", "start/end", "e1/e2"),
        *("h/t", "s/o", "x/y"),
    )
]
SURE_RELATION_WORDS = ["relation", "predicate", "relationship", "rel", "pred", "metaedge"]
RELATION_WORDS = [*SURE_RELATION_WORDS, "edge", "property", "interaction"]
VAGUE_RELATION_WORDS = ["type", "label", "r", "p", "kind"]
ID_ENDINGS = ("", "id", "entity", "node", "nodeid", "name", "label")
ID_WORDS = ["id", "entityid", "nodeid", "identifier", "entity", "node"]
LABEL_WORDS = ["displayname", "name", "label", "entityname", "nodename", "title"]
DESCRIPTION_WORDS = ["description", "definition", "abstract", "summary", "gloss", "desc", "text"]
TYPE_WORDS = ["type", "entitytype", "nodetype", "kind"]
# Neo4j and RecBole write a role or a data type after a colon.
ANNOTATED = re.compile(r"(.*):(START_ID|END_ID|ID|TYPE|LABEL)(?:\((.+)\))?")
ANNOTATIONS = {"TYPE": "relation", "LABEL": "type"}
DATA_TYPE = re.compile(r":(token|token_seq|string|int|long|float|double|boolean)(\[\])?$")


class Schema(NamedTuple):
    """What a table holds: its roles where it has no header, and how to find them in one."""

    roles: tuple[str, ...]
    find: Callable[[list[str]], Roles | None]


def word(cell: object) -> str:
    """A header cell without its letter case, spaces and punctuation."""
    text = DATA_TYPE.sub("", str(cell))
    if match := ANNOTATED.fullmatch(text):
        text = ANNOTATIONS.get(match[2], match[2])
    return re.sub(r"[\W_]", "", text.casefold())


def id_space(cell: str) -> str | None:
    """The type that a header such as ``:START_ID(Book)`` gives to its whole column."""
    match = ANNOTATED.fullmatch(cell)
    return match[3] if match else None


def _first(words: list[str], wanted: Sequence[str]) -> int | None:
    return next((words.index(item) for item in wanted if item in words), None)


def _found(columns: dict[str, int | None]) -> Roles:
    return {role: column for role, column in columns.items() if column is not None}


def relation_columns(words: list[str]) -> list[int]:
    """The columns whose header could mean the relation, likeliest first."""
    # Beside subject and predicate, a "relation" is the source's own term for the predicate.
    stems = ["predicate"] * any(item.startswith("subject") for item in words)
    stems += RELATION_WORDS + VAGUE_RELATION_WORDS
    wanted = (stem + ending for stem in stems for ending in ("", "type", "id", "name", "label"))
    return list(dict.fromkeys(words.index(item) for item in wanted if item in words))


def _beside(words: list[str], stem: str, endings: Sequence[str]) -> int | None:
    """A column about another, such as ``x_type``, ``entity1_type`` or ``entity_type1``."""
    forms = [stem + ending for ending in endings]
    if stem[-1].isdecimal():
        forms += [start + e + stem[-1] for start in (stem[:-1], "") for e in endings if e]
    return _first(words, forms)


def _find_triple(words: list[str]) -> Roles | None:
    """The ends, and whichever of the relation, types and display names the header has too."""
    for stems in END_WORDS:
        ends = dict(zip(("head", "tail"), stems, strict=True))
        roles = _found({end: _beside(words, stem, ID_ENDINGS) for end, stem in ends.items()})
        if len(roles) < 2:
            continue
        types = _found({f"{end} type": _beside(words, s, TYPE_WORDS) for end, s in ends.items()})
        if relations := relation_columns(words):
            roles["relation"] = relations[0]
            ends["relation"] = words[relations[0]].removesuffix("id")
        names = _found({f"{end} name": _beside(words, s, LABEL_WORDS) for end, s in ends.items()})
        names = {role: column for role, column in names.items() if column not in roles.values()}
        return roles | (types if len(types) == 2 else {}) | names
    return None


def _find_query(words: list[str]) -> Roles | None:
    """A triple, which may lack the end that is asked for."""
    for lacking in ([], *([stem, f"{stem}type"] for pair in END_WORDS for stem in pair)):
        roles = _find_triple([*words, *lacking]) or {}
        if "relation" in roles:
            return {r: at for r, at in roles.items() if at < len(words) and r in TRIPLE_ROLES}
    return None


def _node_roles(words: list[str]) -> Roles:
    wanted = {"id": ID_WORDS, "name": LABEL_WORDS, "type": [*TYPE_WORDS, "category"]}
    return _found({role: _first(words, choices) for role, choices in wanted.items()})


def description_column(words: list[str]) -> int | None:
    return _first(words, DESCRIPTION_WORDS)


def _find_names(words: list[str]) -> Roles | None:
    """An id beside a name, a type or a description. Beside the last, it may have any header."""
    roles, described = _node_roles(words), description_column(words)
    if "id" not in roles and described and (len(words) == 2 or "name" in roles):
        roles["id"] = roles.pop("name", 0)
    return roles if "id" in roles and (len(roles) > 1 or described is not None) else None


def _find_node(words: list[str]) -> Roles | None:
    """The same, or an id beside attributes alone."""
    roles = _node_roles(words)
    alone = "id" in roles and 1 < len(words) == len(set(words))
    return _find_names(words) or (roles if alone and not {*words} & {*RELATION_WORDS} else None)


def _find_chosen_node(words: list[str]) -> Roles | None:
    """In a file that is known to be a node table, names may be the ids."""
    roles = _node_roles(words)
    if "id" not in roles and "name" in roles and len(words) > 1:
        roles["id"] = roles.pop("name")
    return roles if "id" in roles and len(words) > 1 else _find_names(words)


def _find_entity(words: list[str]) -> Roles | None:
    entity = _first(words, [*ID_WORDS, "entities", "candidate", "candidates", "name"])
    return None if entity is None else _found({"entity": entity, "type": _first(words, TYPE_WORDS)})


TRIPLES = Schema(TRIPLE_ROLES[:3], _find_triple)
QUERIES = Schema(TRIPLE_ROLES[:3], _find_query)
NAMES = Schema(("id", "name"), _find_names)
NODES = Schema(NAMES.roles, _find_chosen_node)
ENTITIES = Schema(("entity",), _find_entity)


def is_header_word(cell: str) -> bool:
    known = [*RELATION_WORDS, *VAGUE_RELATION_WORDS, *(end for pair in END_WORDS for end in pair)]
    return word(cell) in known and len(word(cell)) > 2


def is_node_header(cells: Sequence[str]) -> bool:
    words = [word(cell) for cell in cells]
    return _find_node(words) is not None and _find_triple(words) is None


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
    wrong = any(isinstance(item, int) and item < 1 for item in out)
    if len(out) not in (3, 5) or wrong or NO_COLUMN in (out[0], *out[2:]):
        raise InputError(
            "columns must give head, relation and tail, then optionally head type and tail type, "
            f"as header names or positions counted from 1, not {columns!r}; "
            f"where no column holds the relation, write {NO_COLUMN} for it, as in 1,{NO_COLUMN},2"
        )
    if len(set(out[:3])) < 3:
        raise InputError(f"columns gives one column twice: {columns!r}")
    return out


def names_columns(columns: Columns | None) -> bool:
    return any(isinstance(item, str) and item != NO_COLUMN for item in columns or ())


def chosen_roles(cells: Sequence[str], columns: Columns) -> Roles | None:
    """The roles that the user's ``columns`` give, unless the header ``cells`` lacks one."""
    exact, words = [cell.strip() for cell in cells], [word(cell) for cell in cells]
    roles = {}
    for role, item in zip(TRIPLE_ROLES, columns, strict=False):
        if isinstance(item, int):
            roles[role] = item - 1
        elif item == NO_COLUMN:
            continue
        elif item in exact:
            roles[role] = exact.index(item)
        elif word(item) and word(item) in words:
            roles[role] = words.index(word(item))
        else:
            return None
    found = _find_triple(words) or {}
    for role in TRIPLES.roles:
        if f"{role} name" in found and found[role] == roles.get(role):
            roles[f"{role} name"] = found[f"{role} name"]
    return roles


def match_header(cells: Sequence[str], schema: Schema, columns: Columns | None) -> Roles | None:
    """The column of each role, if ``cells`` is a header."""
    found = schema.find([word(cell) for cell in cells])
    if columns is None or (found is None and not names_columns(columns)):
        return found
    return chosen_roles(cells, columns)


def check_unique(cells: Sequence[str], roles: Roles, where: str) -> None:
    for position in roles.values():
        if position < len(cells) and cells[position] and cells.count(cells[position]) > 1:
            raise InputError(
                f"{where}: more than one column is called {cells[position]!r}; "
                "choose by position with --columns"
            )
