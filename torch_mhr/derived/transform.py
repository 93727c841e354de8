"""Derived edges for any PyG pipeline."""

import copy
from collections.abc import Collection
from dataclasses import replace
from os import PathLike
from typing import Any, get_args

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import BaseTransform

from torch_mhr.data import Vocabulary, load_kg
from torch_mhr.derived.content import Content
from torch_mhr.derived.derivation import Derivation
from torch_mhr.derived.sources import Kind, with_prose
from torch_mhr.derived.text_model import TextModel
from torch_mhr.errors import InputError
from torch_mhr.graph.derived import VALUE_TYPE, is_derived
from torch_mhr.graph.index import Sizes
from torch_mhr.graph.triples import MASKS
from torch_mhr.settings import check_choice


class AddDerivedEdges(BaseTransform):
    """Turns `x`, `node_descriptions` and `node_attributes` into edges. It reads no edge.

    A `Data` comes back as from `load_kg`, with the new edges last, marked in `derived_mask` and in
    any `train_mask`. Their relations follow its own, and attribute values follow its nodes. A
    `HeteroData` gets new edge types, each with its kind as `derived`.

    Args:
        kinds: Some of "mentions", "similar" and "attribute"; by default all.
        text_model: A sentence-transformers model: its name on the hub, or its folder.
    """

    def __init__(
        self, kinds: Collection[str] | None = None, text_model: str | PathLike[str] | None = None
    ) -> None:
        self.kinds = [kinds] if isinstance(kinds, str) else list(kinds or get_args(Kind))
        for kind in self.kinds:
            check_choice("kind", kind, get_args(Kind))
        self.text_model = text_model

    def forward(self, data: Data | HeteroData) -> Data | HeteroData:
        graph = load_kg(data)
        if "derived_kinds" in graph:
            raise InputError("this graph has derived edges already")
        names = Vocabulary.from_data(graph)
        content = with_prose(Content.of(graph, names))
        if self.text_model is not None:
            model = TextModel(str(self.text_model), graph.edge_type.device)
            content = replace(content, vectors=model.encode(content.texts))
        sizes = Sizes(graph.num_nodes, graph.num_relations)
        derivation = Derivation.of(content, sizes, kinds=self.kinds)
        if derivation is None:
            raise InputError(
                f"this graph has no features that give {' or '.join(self.kinds)} edges"
            )
        if isinstance(data, HeteroData):
            return _typed(data, graph, derivation)
        return _plain(graph, names, derivation)


def _padded(value: Any, size: int, filler: Any = "") -> Any:
    if isinstance(value, Tensor):
        return torch.cat(
            [
                value.to_dense(),
                value.new_zeros(size - len(value), *value.shape[1:], layout=torch.strided),
            ]
        )
    return [*value, *[filler] * (size - len(value))]


def _plain(graph: Data, names: Vocabulary, derivation: Derivation) -> Data:
    out, values = derivation.added_to(graph), derivation.values
    nodes, edges = out.num_nodes, out.edge_type.numel()
    for key, value in graph.to_dict().items():
        if not isinstance(value, Tensor) or out[key] is not value or key.startswith("false_"):
            continue
        if graph.is_edge_attr(key):
            out[key] = _padded(value, edges)
        elif graph.is_node_attr(key) and values:
            out[key] = _padded(value, nodes)
    out.derived_mask, new = is_derived(out), [name for _, name in derivation.relations]
    own = range(graph.num_relations)
    taken = {str(names.relation_id(number)) for number in own}
    new = [f"{name} (derived)" if name in taken else name for name in new]
    out.relation_names = [*map(names.relation_id, own), *new]
    if "relation_labels" in graph:
        out.relation_labels = graph.relation_labels + new
    if values:
        own = range(graph.num_nodes)
        out.node_names = [*map(names.entity_id, own), *_value_ids(derivation)]
        out.node_labels = [*map(names.entity_label, own), *(value for _, value in values)]
        if "node_type" in graph:
            out.node_type_names = [*graph.node_type_names, VALUE_TYPE]
            out.node_type[graph.num_nodes :] = len(graph.node_type_names)
        if "node_descriptions" in graph:
            out.node_descriptions = _padded(graph.node_descriptions, nodes)
        out.node_attributes = {k: _padded(own, nodes) for k, own in graph.node_attributes.items()}
    return out


def _value_ids(derivation: Derivation) -> list[str]:
    return [f"{column}={value}" for column, value in derivation.values]


def _typed(data: HeteroData, graph: Data, derivation: Derivation) -> HeteroData:
    out, types = copy.copy(data), [*graph.node_type_names, VALUE_TYPE]
    count, device = len(derivation.values), graph.edge_type.device
    if count:
        out[VALUE_TYPE].num_nodes, out[VALUE_TYPE].node_names = count, _value_ids(derivation)
    kind = torch.cat([graph.node_type, graph.node_type.new_full((count,), len(types) - 1)])
    local = torch.cat([graph.local_id, torch.arange(count, device=device)])
    head, rel, tail = derivation.triples.to(device)
    groups, group = torch.stack([rel, kind[head], kind[tail]]).unique(dim=1, return_inverse=True)
    for number, (relation, first, second) in enumerate(groups.t().tolist()):
        derived, name = derivation.relations[relation - graph.num_relations]
        store = out[types[first], name, types[second]]
        if "edge_index" in store:
            raise InputError(f"this graph has an edge type called {name!r} already")
        store.edge_index, store.derived = (
            local[torch.stack([head, tail])[:, group == number]],
            derived,
        )
        for key in MASKS if "train_mask" in graph else ():
            store[key] = torch.full_like(store.edge_index[0], key == MASKS[0]).bool()
    return out
