"""Node tables and lists of display names: what the entities are called, and their types."""

from collections import Counter
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch_geometric.data import Data

from torch_mhr.errors import InputError
from torch_mhr.graph.lookup import canonical
from torch_mhr.graph.triples import log
from torch_mhr.graph.vocabulary import Vocabulary
from torch_mhr.io.columns import NODES
from torch_mhr.io.frames import read_table
from torch_mhr.io.layout import ReadOptions
from torch_mhr.io.merge import UNTYPED
from torch_mhr.io.table import Numbering, Table


def add_nodes(data: Data, source: Any, argument: str, encoding: str, required: bool) -> dict:
    """Sets display names and types from a file, a DataFrame or a dict; returns the report."""
    table, where = _read(source, argument, encoding)
    space = table.heading.space("id")
    ids, labels = list(map(canonical, table.column("id"))), table.column("name", "")
    kinds = [space] * len(ids) if space and "node_type" in data else table.column("type", space)
    names = Vocabulary.from_data(data)
    rows = _entity_rows(names, ids, kinds, labels, where)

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

    used = set(rows) - {None}
    entities = {ids[row] for row in used if row is not None}
    relations = [canonical(str(names.relation_id(r))) for r in range(data.num_relations)]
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
    if left := len(ids) - len(used) - len(named):
        table.notes.append(f"{left:,} rows are not used: their id is in no triple, or repeats")
    if lacking := rows.count(None):
        table.notes.append(f"{lacking:,} entities of the graph have no row")
    return table.report(where, argument)


def _read(source: Any, argument: str, encoding: str) -> tuple[Table, str]:
    if isinstance(source, Mapping):
        source = pd.DataFrame({"id": list(source), "name": list(source.values())}, dtype=object)
    if isinstance(source, str | PathLike):
        source, argument = Path(source).expanduser(), str(source)
    elif not isinstance(source, pd.DataFrame):
        raise InputError(
            f"{argument} must be a file, a DataFrame or a dict, not {type(source).__name__}"
        )
    return read_table(source, argument, NODES, ReadOptions(encoding=encoding)), argument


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
