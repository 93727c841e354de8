"""Node tables and lists of display names: what entities are called, their types and features."""

from collections import Counter
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch_geometric.data import Data

from torch_mhr.errors import InputError
from torch_mhr.graph.features import add_entities, filled
from torch_mhr.graph.lookup import canonical
from torch_mhr.graph.triples import log
from torch_mhr.graph.vocabulary import Vocabulary
from torch_mhr.io.columns import NAMES, NODES, description_column, word
from torch_mhr.io.frames import read_table
from torch_mhr.io.layout import ReadOptions
from torch_mhr.io.merge import UNTYPED
from torch_mhr.io.table import Numbering, Table


def add_nodes(
    data: Data, source: Any, argument: str, encoding: str, required: bool, all_new: bool = False
) -> dict:
    """Sets names, types and features from a file, a DataFrame or a dict; returns the report.

    Unless it may be `all_new`, a table that names no entity of the graph has the wrong ids.
    """
    table, where = _read(source, argument, encoding)
    space = table.heading.space("id")
    ids, labels = list(map(canonical, table.column("id"))), table.column("name", "")
    kinds = [space] * len(ids) if space and "node_type" in data else table.column("type", space)
    names = Vocabulary.from_data(data)
    rows = _entity_rows(names, ids, kinds, labels, where)
    relations = [canonical(str(names.relation_id(r))) for r in range(data.num_relations)]
    linked = len(rows)
    if (argument == "nodes" or table.spare) and (all_new or rows.count(None) < linked):
        rows += _add_unlinked(data, table, rows, kinds, set(relations))
        names = Vocabulary.from_data(data)

    if any(labels[row] for row in rows if row is not None):
        data.node_labels = [
            (row is not None and labels[row]) or names.entity_label(entity)
            for entity, row in enumerate(rows)
        ]
    if "node_type" not in data and any(kinds[row] for row in rows if row is not None):
        types = Numbering()
        codes = types.codes((row is not None and kinds[row]) or UNTYPED for row in rows)
        data.node_type = torch.from_numpy(codes).long().to(data.edge_index.device)
        data.node_type_names = list(types)
    features = _add_features(data, table, rows)

    used = set(rows) - {None}
    entities = {ids[row] for row in used if row is not None}
    wanted = set(relations) - entities
    pairs = zip(ids[::-1], labels[::-1], strict=True)
    if named := {name: label for name, label in pairs if name in wanted and label}:
        data.relation_labels = [
            named.get(name) or names.relation_label(r) for r, name in enumerate(relations)
        ]
    elif not used:
        example = str(names.entity_id(0))
        message = f"{where}: none of its ids is in the graph, whose ids look like {example!r}"
        if required:
            raise InputError(message)
        log.warning("%s.", message)
    if len(rows) > linked:
        table.notes.append(f"{len(rows) - linked:,} rows are entities with no edges")
    if left := len(ids) - len(used) - len(named):
        table.notes.append(f"{left:,} rows are not used: their id is in no triple, or repeats")
    if lacking := rows.count(None):
        table.notes.append(f"{lacking:,} entities of the graph have no row")
    return table.report(where, argument, **features)


def _add_unlinked(
    data: Data, table: Table, rows: list[int | None], kinds: list[Any], relations: set[str]
) -> list[int]:
    """Appends an entity for each id that is in no triple, and returns their rows."""
    if "node_names" not in data:  # its entities are numbers, and it has said how many
        return []
    ids, typed = table.column("id"), "node_type" in data
    keys = [
        (kind if typed else None, canonical(name)) for kind, name in zip(kinds, ids, strict=True)
    ]
    taken = {keys[row] for row in rows if row is not None}
    names = {canonical(str(name)) for name in data.node_names}
    types = getattr(data, "node_type_names", ())
    first: dict[Any, int] = {}
    for row, (kind, name) in enumerate(keys):
        is_new = name not in relations and (name not in names or kind in types)
        if is_new and (kind, name) not in taken:
            first.setdefault((kind, name), row)
    texts: list[Any] = [table.column("name", ""), table.column("type", ""), *table.spare.values()]
    new = [row for row in first.values() if any(column[row] for column in texts)]
    if new:
        added = [(kinds[row] or UNTYPED) for row in new] if typed else None
        add_entities(data, [ids[row] for row in new], added)
    return new


def _add_features(data: Data, table: Table, rows: list[int | None]) -> dict[str, int]:
    """Sets descriptions and attributes. Returns the column of each, for the report."""
    heading, found = table.heading, {}
    described = description_column([word(cell) for cell in heading.header or ()])
    for column, texts in table.spare.items():
        cells = ["" if row is None else texts[row].strip() for row in rows]
        if not any(cells):
            continue
        if column == described:
            data.node_descriptions = filled(cells, getattr(data, "node_descriptions", None))
            found["description"] = column
        else:
            name, old = heading.name(column), getattr(data, "node_attributes", {})
            data.node_attributes = old | {name: filled(cells, old.get(name))}
            found[f"attribute {len(data.node_attributes)}"] = column
    return found


def _read(source: Any, argument: str, encoding: str) -> tuple[Table, str]:
    schema = NODES if argument == "nodes" else NAMES
    if isinstance(source, Mapping):
        source = pd.DataFrame({"id": list(source), "name": list(source.values())}, dtype=object)
    if isinstance(source, str | PathLike):
        source, argument = Path(source).expanduser(), str(source)
    elif not isinstance(source, pd.DataFrame):
        raise InputError(
            f"{argument} must be a file, a DataFrame or a dict, not {type(source).__name__}"
        )
    return read_table(source, argument, schema, ReadOptions(encoding=encoding)), argument


def _entity_rows(
    names: Vocabulary, ids: list[str], kinds: list[str | None], labels: list[str], where: str
) -> list[int | None]:
    """The table's row for each entity of the graph: the key to any other of its columns."""
    own = [canonical(str(names.entity_id(i))) for i in range(names.num_entities)]
    uses = Counter(own)
    types = set(names.type_names or ())
    first: dict[str, int] = {}
    conflicts = 0
    for row, (name, kind) in enumerate(zip(ids, kinds, strict=True)):
        key = f"{kind}:{name}" if kind and (kind in types or name not in uses) else name
        earlier = first.setdefault(key, row)
        if not labels[earlier] and labels[row]:
            first[key] = row
        elif labels[row] and labels[earlier] != labels[row]:
            if kinds[earlier] != kind and key in uses and not types:
                raise InputError(
                    f"{where}: the id {name!r} is both a {kinds[earlier]} and a {kind}, and the "
                    "triples do not say which; give them the columns head_type and tail_type"
                )
            conflicts += 1
    if conflicts:
        log.warning("%s: %d rows name an id again; its first name is used.", where, conflicts)

    rows = [first.get(name) for name in own]
    for entity, name in enumerate(own if types else ()):
        key = f"{names.entity_type(entity)}:{name}"
        if uses[name] > 1 and name in first and key not in first:
            raise InputError(
                f"{where}: the id {name!r} occurs in several types; write it as "
                f"'{key}', or add a header with id, name, type"
            )
        rows[entity] = first.get(key, rows[entity])
    return rows
