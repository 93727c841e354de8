"""Files of triples, queries, entities and display names."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Data

from torch_mhr.errors import InputError
from torch_mhr.graph.lookup import canonical
from torch_mhr.graph.triples import from_triples, log, split_triples
from torch_mhr.graph.vocabulary import Vocabulary
from torch_mhr.io.columns import ENTITIES, NAMES, TRIPLES, Schema, is_header_word, query_positions
from torch_mhr.io.layout import ReadOptions
from torch_mhr.io.openke import is_openke_split, read_openke
from torch_mhr.io.rdf import RDF_FORMATS, read_rdf
from torch_mhr.io.table import Doubts, Table, frame_table, read_table
from torch_mhr.io.text import file_kind


def read_queries(path: str | PathLike, encoding: str = "utf-8") -> list[tuple[str, str, str]]:
    """The (head, relation, tail) rows of a file, where ``?`` stands for the end that is asked for.

    With type columns, an entity comes back as ``"type:id"``.
    """
    return [
        (_typed(head, *types[:1]), relation, _typed(tail, *types[1:]))
        for head, relation, tail, *types in _rows(path, TRIPLES, encoding)
    ]


def frame_queries(frame: pd.DataFrame) -> list[tuple]:
    """The (head, relation, tail) rows of a DataFrame, whose header is read as a graph's is.

    A missing value or end column gives None. With a type column, an entity is ``(type, id)``.
    """
    cells = [str(column) for column in frame.columns]
    positions = query_positions(cells)
    if positions is None:
        raise InputError(f"queries need columns such as head, relation and tail, not {cells}")
    columns = [
        [None] * len(frame) if at is None else list(map(_asked, frame.iloc[:, at].tolist()))
        for at in positions
    ]
    return [
        (_paired(head, head_type), relation, _paired(tail, tail_type))
        for head, relation, tail, head_type, tail_type in zip(*columns, strict=True)
    ]


def _asked(value: Any) -> Any:
    if isinstance(value, str):
        return value.strip() or None
    if pd.isna(value) is True:
        return None
    # pandas turns a column of integers into floats when it has a gap.
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _paired(name: Any, kind: Any) -> Any:
    return name if kind is None or name in (None, "?") else (str(kind), name)


def read_entities(path: str | PathLike, encoding: str = "utf-8") -> list[str]:
    """The entities of a file that lists one a line; ``"type:id"`` if it has a type column."""
    return [_typed(*row) for row in _rows(path, ENTITIES, encoding)]


def _rows(path: str | PathLike, schema: Schema, encoding: str) -> list[list[str]]:
    rows = read_table(Path(path).expanduser(), schema, ReadOptions(encoding=encoding)).rows()
    if not rows:
        raise InputError(f"{path} is empty")
    return rows


def _typed(name: str, kind: str | None = None) -> str:
    return name if kind is None or name == "?" else f"{kind}:{name}"


def read_triples(source: Path | pd.DataFrame, argument: str, options: ReadOptions) -> Data:
    """One file or DataFrame as a graph without splits, numbered by first appearance.

    Its ``doubts``, if any, are for :func:`check_doubts`.
    """
    labels: dict[str, str] = {}
    if isinstance(source, pd.DataFrame):
        table = frame_table(source, argument, TRIPLES, options)
    elif file_kind(source) in RDF_FORMATS:
        table, labels = read_rdf(source, options.encoding)
    elif is_openke_split(source):
        table = read_openke(source, options.encoding)
    else:
        table = read_table(source, TRIPLES, options)
    data = _graph(table)
    if labels:
        data.node_labels = [labels[name] for name in data.node_names]
    if table.doubts and data.num_edges:
        data.doubts = table.doubts
    return data


def _graph(table: Table) -> Data:
    texts = np.array(table.texts, dtype=object)
    ends, typed = table.codes[:, [0, 2]].ravel(), table.codes.shape[1] == 5
    if typed:
        ends = table.codes[:, 3:].ravel().astype(np.int64) * len(texts) + ends
    ends, nodes = pd.factorize(ends)
    relation, relations = pd.factorize(table.codes[:, 1])
    data = from_triples(
        torch.from_numpy(np.stack([ends[::2], relation, ends[1::2]])),
        num_nodes=len(nodes),
        num_relations=len(relations),
        node_names=texts[nodes % max(len(texts), 1)].tolist(),
        relation_names=texts[relations].tolist(),
    )
    if typed and len(nodes):
        node_type, types = pd.factorize(nodes // len(texts))
        data.node_type, data.node_type_names = torch.from_numpy(node_type), texts[types].tolist()
    return data


def check_doubts(data: Data, doubts: dict[str, Doubts]) -> None:
    """Refuse a graph if the files of these splits were probably read in the wrong way."""
    if not doubts:
        return
    if unordered := [doubt.first_row for doubt in doubts.values() if doubt.order]:
        _check_order(data, unordered[0])
    firsts = {
        doubt.first_row: split_triples(data, split)[:, 0].tolist()
        for split, doubt in doubts.items()
        if doubt.header
    }
    uses = data.edge_type.bincount()
    for where, (head, relation, tail) in firsts.items():
        copies = list(firsts.values()).count([head, relation, tail])
        if uses[relation] > copies:
            continue
        degree = data.edge_index.flatten().bincount()
        names = [data.node_names[head], data.relation_names[relation], data.node_names[tail]]
        alone = (uses[data.edge_type] == 1) & (degree[data.edge_index] == 1).all(dim=0)
        rest = data.num_edges - copies
        unusual = rest >= 4 and alone.sum() <= 1 and (uses == 1).sum() <= 1 + rest // 10
        # A held-out triple may well be all new; a header would be in the training file too.
        unusual = unusual and "train" in doubts and where == doubts["train"].first_row
        wordy = rest >= 1 and any(map(is_header_word, names))
        if degree[[head, tail]].max() <= copies * (1 + (head == tail)) and (unusual or wordy):
            raise InputError(
                f"{where}: {names} could be a header, as none of these names occurs again; "
                "pass --header if it is one, or --no-header if it is a triple"
            )


def _check_order(data: Data, where: str) -> None:
    """Relations are few and rarely entities too, so a middle column of entities shows."""
    for end, column, fix in ((1, 3, "1,3,2"), (0, 1, "2,1,3")):
        if data.num_relations <= 2 * data.edge_index[end].bincount().count_nonzero():
            continue
        others = {data.node_names[i] for i in data.edge_index[1 - end].unique().tolist()}
        if 2 * len(others.intersection(data.relation_names)) > data.num_relations:
            raise InputError(
                f"{where}: column 2 seems to hold entities and column {column} relations; pass "
                f"--columns {fix} if so, or --columns 1,2,3 for head, relation, tail"
            )


def add_labels(data: Data, names: Any, encoding: str, required: bool) -> None:
    """Set display names from a file, a DataFrame or a mapping of ids to names."""
    where, options = "names", ReadOptions(encoding=encoding)
    if isinstance(names, Mapping):
        names = pd.DataFrame({"id": list(names), "name": list(names.values())}, dtype=object)
    if isinstance(names, pd.DataFrame):
        table = frame_table(names, where, NAMES, options)
    elif isinstance(names, str | PathLike):
        where, table = str(names), read_table(Path(names).expanduser(), NAMES, options)
    else:
        raise InputError(f"names must be a file, a DataFrame or a dict, not {type(names).__name__}")
    rows = [(canonical(_typed(key, *kind)), label) for key, label, *kind in table.rows() if label]
    labels = dict(reversed(rows))
    if conflicts := sum(labels[name] != label for name, label in rows):
        log.warning("%s: %d rows name an id again; its first name is used.", where, conflicts)

    vocabulary = Vocabulary.from_data(data)
    entities = range(data.num_nodes)
    ids = [canonical(str(vocabulary.entity_id(i))) for i in entities]
    found = [labels.get(name) for name in ids]
    if "node_type" in data:
        shared = pd.Series(ids).duplicated(keep=False).tolist()
        for i in entities:
            if shared[i] and found[i] is not None:
                raise InputError(
                    f"{where}: the id {ids[i]!r} occurs in several types; write it as "
                    f"'{vocabulary.entity_type(i)}:{ids[i]}', or add a header with id, name, type"
                )
            found[i] = labels.get(f"{vocabulary.entity_type(i)}:{ids[i]}", found[i])
    if any(found):
        data.node_labels = [label or vocabulary.entity_label(i) for i, label in enumerate(found)]

    relations = [str(vocabulary.relation_id(r)) for r in range(data.num_relations)]
    if named := labels.keys() & set(relations).difference(ids):
        data.relation_labels = [labels[name] if name in named else name for name in relations]
    elif not any(found):
        message = f"{where}: none of its ids is in the graph, whose ids look like {ids[0]!r}"
        if required:
            raise InputError(message)
        log.warning("%s.", message)
