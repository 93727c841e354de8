"""Joins graphs that each hold some of the splits into one graph."""

from itertools import filterfalse
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_mhr.errors import InputError
from torch_mhr.graph.lookup import canonical
from torch_mhr.graph.triples import all_triples, from_splits, has_splits, split_triples
from torch_mhr.graph.vocabulary import Vocabulary
from torch_mhr.io.table import Numbering

NAMING = (
    *("node_names", "node_labels", "node_type", "node_type_names", "local_id"),
    *("relation_names", "relation_labels", "inverse_names"),
)


class Part(NamedTuple):
    """A graph, the splits to take from it, and what to call it in an error."""

    graph: Data
    splits: tuple[str, ...]
    where: str

    def triples(self, split: str) -> Tensor:
        if has_splits(self.graph):
            return split_triples(self.graph, split)
        return all_triples(self.graph)


def merge(parts: list[Part]) -> Data:
    """The first part keeps its ids; names that it lacks are numbered after them, in order."""
    base = parts[0].graph
    device = base.edge_index.device
    filled = [parts[0], *(part for part in parts[1:] if part.graph.edge_type.numel())]
    naming = {key: base[key] for key in NAMING if key in base}
    nodes = _join_entities(filled, naming)
    relations = _join_relations(filled, naming)

    splits = {}
    for part, node, relation in zip(filled, nodes, relations, strict=True):
        maps = [torch.from_numpy(ids).long().to(device) for ids in (node, relation, node)]
        for split in part.splits:
            rows = zip(maps, part.triples(split).to(device), strict=True)
            splits[split] = torch.stack([ids[row] for ids, row in rows])
    return from_splits(
        splits,
        num_nodes=max(int(ids.max(initial=-1)) for ids in nodes) + 1,
        num_relations=max(int(ids.max(initial=-1)) for ids in relations) + 1,
        **naming,
        **{key: base[key] for split in parts[0].splits if (key := f"{split}_neg") in base},
    )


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
    if "node_labels" in naming:
        naming["node_labels"] = naming["node_labels"] + [v.entity_label(i) for v, i in new]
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
    for key, extra in (("relation_names", new), ("relation_labels", list(map(str, new)))):
        if key in naming:
            naming[key] = naming[key] + extra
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
