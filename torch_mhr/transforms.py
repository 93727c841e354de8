"""PyG transforms: a reasoner's findings back into a graph, and features into edges."""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import BaseTransform

from torch_mhr.data import Vocabulary, load_kg
from torch_mhr.derived.transform import AddDerivedEdges
from torch_mhr.errors import InputError
from torch_mhr.graph.derived import without_derived
from torch_mhr.io.pyg import source_relations
from torch_mhr.reasoner import Reasoner
from torch_mhr.reasoner.discovering import is_symmetric
from torch_mhr.reasoner.transfer import moved_to
from torch_mhr.settings import check_number

__all__ = ["AddDerivedEdges", "AddEmbeddings", "AddPredictedEdges"]


def _append(store: Any, edge_index: Tensor, probability: Tensor, **columns: Tensor) -> None:
    """Adds edges to a store. They train; their other attributes are zero."""
    count, old = len(probability), store.edge_index.size(1)
    device = store.edge_index.device
    columns |= {
        "edge_probability": probability,
        **dict.fromkeys(("predicted_mask", "train_mask", "fact_mask"), torch.ones(count).bool()),
    }
    if "predicted_mask" not in store:
        store.predicted_mask = torch.zeros(old, dtype=torch.bool, device=device)
        store.edge_probability = torch.ones(old, device=device)
    for key in {*store.edge_attrs(), *(key for key in columns if key in store)} - {"edge_index"}:
        value = store[key]
        if isinstance(value, Tensor) and len(value) == old:
            added = columns.get(key, value.new_zeros(count, *value.shape[1:]))
            store[key] = torch.cat([value, added.to(value)])
    store.edge_index = torch.cat([store.edge_index, edge_index.to(device)], dim=1)


class AddPredictedEdges(BaseTransform):
    """Adds the edges that a `guided` reasoner is confident of.

    It walks the given graph's training edges, and held-out edges play no part in the choice. The
    result marks the new edges in `predicted_mask` and `train_mask`, and has `edge_probability`.

    Args:
        reasoner: A reasoner that was fitted on this graph, or can walk it.
        threshold: The lowest probability that is added.
        relations: The relations to complete; by default all that the reasoner learned.
        top: The most edges to add for each relation.
    """

    def __init__(
        self,
        reasoner: Reasoner,
        threshold: float = 0.5,
        relations: Iterable[Any] | None = None,
        top: int = 10_000,
    ) -> None:
        check_number("threshold", threshold, 0, 1, whole=False)
        if reasoner._run.model.ranker is None:
            raise InputError("only a reasoner with a ranker has probabilities to be confident by")
        self.reasoner, self.threshold, self.top = reasoner, threshold, top
        self.relations = list(relations or reasoner.settings.relations)

    def forward(self, data: Data | HeteroData) -> Data | HeteroData:
        graph = copy.copy(without_derived(load_kg(data)))
        names = Vocabulary.from_data(graph)
        present = graph.edge_type[graph.train_mask] if "train_mask" in graph else graph.edge_type
        if "train_mask" in graph:
            graph.val_mask = graph.test_mask = torch.zeros_like(graph.train_mask)
        reasoner = self.reasoner.with_graph(graph)
        walked, chances = reasoner.walker.graph, {}
        for relation in self.relations or map(names.relation_id, present.unique().tolist()):
            facts = reasoner.discover(relation, top=self.top, paths=1)
            both_ways = facts and is_symmetric(walked, facts[0].relation.number)
            for fact in facts:
                if (probability := fact.answer and fact.answer.probability or 0) >= self.threshold:
                    pair = fact.head.number, fact.tail.number
                    chances[fact.relation.id, *pair] = probability
                    mirror = walked.triples.new_tensor(
                        [[pair[1]], [fact.relation.number], [pair[0]]]
                    )
                    if both_ways and not walked.has(*mirror):  # discover lists such a pair once
                        chances[fact.relation.id, *pair[::-1]] = probability
        ends = torch.tensor([key[1:] for key in chances]).long().view(-1, 2).t()
        rel = torch.tensor([names.relation(key[0])[0] for key in chances]).long()
        chance = torch.tensor(list(chances.values()))
        if isinstance(data, HeteroData):
            local = graph.local_id.cpu()[ends]
            for kind, store in data.edge_items():
                if "derived" in store:
                    continue
                number, flipped = names.relation(kind)
                own = local[:, rel == number]
                _append(store, own.flip(0) if flipped else own, chance[rel == number])
            return data
        # A graph that holds its inverses, or numbers its relations its own way, stays so.
        for ids, pairs in zip(source_relations(graph, data), (ends, ends.flip(0)), strict=False):
            _append(data, pairs, chance, edge_type=torch.tensor(ids)[rel])
        return data


class AddEmbeddings(BaseTransform):
    """Adds a reasoner's entity vectors to a graph's nodes.

    Args:
        reasoner: A reasoner that was fitted on this graph, or can walk it.
        attr_name: The attribute to store them in; by default they are appended to `x`.
    """

    def __init__(self, reasoner: Reasoner, attr_name: str | None = None) -> None:
        self.reasoner, self.attr_name = reasoner, attr_name

    def forward(self, data: Data | HeteroData) -> Data | HeteroData:
        graph = load_kg(data)
        moved = Reasoner(moved_to(self.reasoner._run, graph, final=False))
        table = moved.embeddings().to(graph.edge_index.device)
        table = torch.nn.functional.pad(table, (0, 0, 0, graph.num_nodes - len(table)))  # values
        parts = [(data, table)]
        if isinstance(data, HeteroData):
            kinds = enumerate(graph.node_type_names)
            parts = [(data[name], table[graph.node_type == number]) for number, name in kinds]
        for store, vectors in parts:
            if self.attr_name is None and "x" in store:
                vectors = torch.cat([store.x.view(len(vectors), -1).to(vectors), vectors], dim=1)
            store[self.attr_name or "x"] = vectors
        return data
