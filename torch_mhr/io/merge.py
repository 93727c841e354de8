"""Joins graphs that each hold some of the splits into one graph."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import filterfalse
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_mhr.errors import InputError
from torch_mhr.graph.columns import join_cells
from torch_mhr.graph.features import take_features
from torch_mhr.graph.lookup import canonical
from torch_mhr.graph.triples import (
    SPLITS,
    all_triples,
    from_splits,
    from_triples,
    has_splits,
    split_triples,
    triple_keys,
)
from torch_mhr.graph.vocabulary import Vocabulary
from torch_mhr.io.table import Numbering, Table

UNTYPED = "untyped"
NAMING = (
    *("node_names", "node_type", "node_type_names", "local_id"),
    *("relation_names", "inverse_names"),
)


@dataclass
class Part:
    """A graph, the splits to take from it, and what to call it in an error."""

    graph: Data
    splits: tuple[str, ...]
    where: str
    false: dict[str, Data] = field(default_factory=dict)  # by split: rows that are marked false
    table: Table | None = None
    report: dict[str, Any] | None = None

    def positions(self, split: str) -> np.ndarray:
        if has_splits(self.graph):
            return np.flatnonzero(self.graph[f"{split}_mask"].cpu().numpy())
        return np.arange(self.graph.edge_type.numel())

    def triples(self, split: str) -> Tensor:
        if has_splits(self.graph):
            return split_triples(self.graph, split)
        return all_triples(self.graph)


def merge(parts: list[Part], masked: bool) -> Data:
    """The first part keeps its ids; names that it lacks are numbered after them, in order."""
    filled = [part for part in parts if part.graph.edge_type.numel()]
    base = filled[0].graph
    device = base.edge_index.device
    naming = {key: base[key] for key in NAMING if key in base}
    for part in filled[1:]:
        part.graph = _typed_like(base, part.graph)
    nodes = _join_entities(filled, naming)
    relations = _join_relations(filled, naming)

    pieces, origins = defaultdict(list), defaultdict(list)
    for part, node, relation in zip(filled, nodes, relations, strict=True):
        maps = [torch.from_numpy(ids).long().to(device) for ids in (node, relation, node)]
        for split in part.splits:
            rows = zip(maps, part.triples(split).to(device), strict=True)
            pieces[split].append(torch.stack([ids[row] for ids, row in rows]))
            origins[split].append((part.graph, part.positions(split)))
    splits = {split: torch.cat(triples, dim=1) for split, triples in pieces.items()}
    for split in filled[0].splits:
        if f"{split}_neg" in base and len(pieces[split]) == 1:
            naming[f"{split}_neg"] = base[f"{split}_neg"]
    naming["num_nodes"] = max(int(ids.max(initial=-1)) for ids in nodes) + 1
    naming["num_relations"] = max(int(ids.max(initial=-1)) for ids in relations) + 1
    data = from_splits(splits, **naming) if masked else from_triples(splits["train"], **naming)
    join_cells(
        data, [origin for split in SPLITS[: 3 if masked else 1] for origin in origins[split]]
    )
    _join_labels(data, filled, nodes, "node_labels", Vocabulary.entity_label)
    _join_labels(data, filled, relations, "relation_labels", Vocabulary.relation_label)
    for part, ids in zip(filled, nodes, strict=True):
        take_features(data, part.graph, torch.from_numpy(ids).long())
    return data


def _typed_like(base: Data, graph: Data) -> Data:
    """An untyped ``graph`` takes the types of ``base``, if each id there has only one."""
    if "node_type" not in base or "node_type" in graph or "node_names" not in base:
        return graph
    kinds = dict(zip(base.node_names, base.node_type.tolist(), strict=True))
    if len(kinds) < base.num_nodes or "node_names" not in graph:
        return graph
    graph = copy.copy(graph)
    graph.node_type_names = [*base.node_type_names, UNTYPED]
    unknown = len(base.node_type_names)
    graph.node_type = torch.tensor([kinds.get(name, unknown) for name in graph.node_names])
    return graph


def _join_labels(
    data: Data, parts: list[Part], maps: list[np.ndarray], key: str, label: Callable
) -> None:
    """Each display name comes from the first part that has one."""
    if not any(key in part.graph for part in parts):
        return
    size = data.num_nodes if key == "node_labels" else data.num_relations
    names = Vocabulary.from_data(data)
    plain = [label(names, index) for index in range(size)]
    data[key] = labels = list(plain)
    for part, ids in zip(parts[::-1], maps[::-1], strict=True):
        for index, text in zip(ids.tolist(), getattr(part.graph, key, ()), strict=False):
            if text != plain[index]:
                labels[index] = text


def named_like(data: Data, triples: Tensor) -> Data:
    """Other ``[3, n]`` triples as a graph with the names of ``data``."""
    keys = (*NAMING, "num_nodes", "num_relations")
    return from_triples(triples, **{key: data[key] for key in keys if key in data})


def located(data: Data, graphs: list[Data]) -> list[Tensor]:
    """The ``[3, n]`` triples of each graph under the ids of ``data``; -1 for a name it lacks."""

    def keys(graph: Data) -> list[Iterable[str]]:
        names = Vocabulary.from_data(_typed_like(data, graph))
        relations = (str(names.relation_id(index)) for index in range(graph.num_relations))
        return [map(canonical, names.entity_keys()), map(canonical, relations)]

    tables = [{key: at for at, key in enumerate(own)} for own in keys(data)] if graphs else []
    found = []
    for graph in graphs:
        node, relation = (
            torch.tensor([table.get(key, -1) for key in own], dtype=torch.long)
            for table, own in zip(tables, keys(graph), strict=True)
        )
        head, kind, tail = all_triples(graph).cpu()
        found.append(torch.stack([node[head], relation[kind], node[tail]]))
    return found


def are_stated(data: Data, triples: Tensor) -> Tensor:
    """``[n]``: whether each triple from :func:`located` is an edge of ``data``."""
    sizes = data.num_nodes, data.num_relations
    found = np.isin(triple_keys(triples, *sizes), triple_keys(all_triples(data), *sizes))
    return torch.from_numpy(found) & (triples >= 0).all(dim=0)


def _join_entities(parts: list[Part], naming: dict[str, Any]) -> list[np.ndarray]:
    """Each part's new entity ids; extends ``naming`` by the entities that the first lacks."""
    first = parts[0]
    if not any(key in part.graph for part in parts for key in ("node_names", "local_id")):
        return [np.arange(part.graph.num_nodes) for part in parts]
    for part in parts:
        if ("node_type" in part.graph) != ("node_type" in first.graph):
            raise InputError(f"only one of {first.where} and {part.where} has entity types")

    vocabularies = [Vocabulary.from_data(part.graph) for part in parts]
    named = "node_names" in naming or "local_id" in naming
    maps, added = _join(parts, [v.entity_keys() for v in vocabularies], named, "entity")
    if not added:
        return maps
    new = [(vocabularies[part], index) for part, index in added]
    naming["node_names"] = (vocabularies[0].entity_names or []) + [v.entity_id(i) for v, i in new]
    naming.pop("local_id", None)
    if "node_type" in naming:
        types = Numbering()
        types.codes(naming["node_type_names"])
        extra = torch.from_numpy(types.codes(v.entity_type(i) for v, i in new))
        naming["node_type"] = torch.cat([naming["node_type"], extra.to(naming["node_type"])])
        naming["node_type_names"] = list(types)
    return maps


def _join_relations(parts: list[Part], naming: dict[str, Any]) -> list[np.ndarray]:
    names = [getattr(p.graph, "relation_names", range(p.graph.num_relations)) for p in parts]
    if not any("relation_names" in part.graph for part in parts):
        return [np.arange(len(ids)) for ids in names]
    keys = [list(map(str, ids)) for ids in names]
    maps, added = _join(parts, keys, "relation_names" in naming, "relation")
    new = [names[part][index] for part, index in added]
    if folded := [name for name in new if str(name) in naming.get("inverse_names", {})]:
        raise InputError(
            f"{folded[0]!r} is an inverse relation in {parts[0].where}; "
            "state the triples of the other splits in the forward direction"
        )
    if "relation_names" in naming:
        naming["relation_names"] = naming["relation_names"] + new
    return maps


def _join(
    parts: list[Part], keys: list[list[str]], named: bool, kind: str
) -> tuple[list[np.ndarray], list[tuple[int, int]]]:
    """Each part's new ids, and the (part, old id) of every id that the first part lacks."""
    numbering, maps, added = Numbering(), [], []
    for index, (part, own) in enumerate(zip(parts, keys, strict=True)):
        known = len(numbering)
        if index:
            spelling = {canonical(key): key for key in filterfalse(str.isascii, numbering)}
            own = [k if k in numbering else _spelt(k, numbering, spelling) for k in own]
        maps.append(numbering.codes(own))
        if len(own) and np.bincount(maps[-1]).max() > 1:
            raise InputError(f"{part.where} gives two {kind} ids the same name")
        new = np.flatnonzero(maps[-1] >= known).tolist() if index else []
        if new and not named:
            raise InputError(
                f"{part.where} has the {kind} {own[new[0]]!r}, but {parts[0].where} has no names, "
                f"only ids from 0 to {known - 1}"
            )
        added += [(index, position) for position in new]
    return maps, added


def _spelt(key: str, known: Numbering, spelling: dict[str, str]) -> str:
    """An earlier part's spelling of a name that looks the same, or else the name itself."""
    plain = canonical(key)
    return plain if plain in known else spelling.get(plain, key)
