"""Why a triple may hold: its paths, their rules, and where its score came from."""

import math
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.explain import Explanation as PyGExplanation
from torch_geometric.explain import HeteroExplanation

from torch_mhr.data import Vocabulary, load_kg
from torch_mhr.errors import InputError, UnknownNameError
from torch_mhr.explain import picture
from torch_mhr.explain.results import Entity, Fact, Path, Step
from torch_mhr.explain.rules import Rule
from torch_mhr.io.pyg import source_relations
from torch_mhr.storage import output


@dataclass(repr=False)
class Explanation(Fact):
    """A triple, the paths that support it, and how far each path's rule can be trusted."""

    rules: list[Rule] = field(default_factory=list)
    """The rule of each of `paths`."""
    credit: dict[str, float] = field(default_factory=dict)
    """What "paths", "embeddings", "counts" and any "features" add to an average one's score."""
    max_hops: int = 0
    assume_answer: bool = False
    source: Data | HeteroData | None = field(default=None, compare=False)

    @property
    def paths(self) -> list[Path]:
        """The supporting paths, from the head: likely and specific ones first."""
        return self.answer.paths if self.answer else []

    def remarks(self) -> list[str]:
        """The findings other than the paths, one sentence each."""
        lines = []
        if self.known == "train":
            lines.append("The graph states this fact; its own edge is left out here.")
        elif self.known:
            lines.append(f"The {self.known} split states this fact.")
        if self.answer is None:
            return [*lines, f"No path of up to {self.max_hops} hops was found between the two."]
        if self.rank is None:
            lines.append("It would not be offered as an answer, though paths join the two.")
        else:
            lines.append(
                f"Rank {self.rank} among new answers, {self.answer._replace(known=None).summary()}."
            )
        if len(self.credit) > 1:
            parts = ", ".join(f"{value:+.1f} from {name}" for name, value in self.credit.items())
            lines.append(f"Its score against an average candidate's: {parts}.")
        elif self.credit:
            lines.append("All of its score comes from paths.")
        if any(step.derived for path in self.paths for step in path.steps):
            lines.append("A step marked ~ is no fact: it is derived from the entities' features.")
        return lines

    def __str__(self) -> str:
        lines = [self.title, *(f"  {remark}" for remark in self.remarks())]
        for number, (path, rule) in enumerate(zip(self.paths, self.rules, strict=True), 1):
            lines.append(f"{number:3}. {path}")
            lines += [f"       {text}" for text in (*path.notes(), f"its rule {rule.record()}")]
        return "\n".join(lines)

    def to_json(self) -> dict[str, Any]:
        """Plain lists and dicts, as the command line prints them."""
        pairs = zip(self.paths, self.rules, strict=True)
        paths = [path.to_json() | {"rule": rule.to_json()} for path, rule in pairs]
        return super().to_json() | {
            "paths": paths,
            "credit": self.credit,
            "remarks": self.remarks(),
        }

    def rows(self) -> list[dict[str, Any]]:
        return [
            {"path": str(path), "log_prob": path.log_prob, **next(iter(rule.rows()))}
            for path, rule in zip(self.paths, self.rules, strict=True)
        ]

    def _render(self, template: str) -> str:
        drawing = picture.lay_out(self.head, self.relation, self.tail, self.paths)
        return picture.render(template, explanation=self, drawing=drawing)

    def to_svg(self) -> str:
        """The paths as a labelled graph."""
        return self._render("graph.svg")

    def to_html(self, path: str | PathLike[str] | None = None) -> str:
        """One page that needs no network, written to `path` if that is given."""
        page = self._render("page.html")
        if path is not None:
            with output(path) as scratch:
                scratch.write_text(page, encoding="utf-8")
        return page

    def _repr_html_(self) -> str:
        return self._render("explanation.html")

    def to_pyg(self, data: Data | HeteroData | None = None) -> PyGExplanation | HeteroExplanation:
        """A PyG `Explanation` whose `edge_mask` indexes `data.edge_index`.

        An edge's weight is the probability of its best path, relative to the best of all. A
        derived step has no edge there.

        Args:
            data: Your graph, with its edges in any order. By default the one that was passed to
                `fit` or, for a loaded run, `reasoner.data`.
        """
        data = self.source if data is None else data
        if not isinstance(data, Data | HeteroData):
            raise InputError(f"data must be a Data or a HeteroData, not {type(data).__name__}")
        graph = load_kg(data)
        names = Vocabulary.from_data(graph)
        weights: dict[Step, float] = {}
        paths = sorted(self.paths, key=lambda path: path.log_prob)
        for path in paths:
            share = max(math.exp(path.log_prob - paths[-1].log_prob), 1e-6)
            weights |= dict.fromkeys((step for step in path.steps if not step.derived), share)
        if isinstance(data, Data):
            own = torch.tensor(source_relations(graph, data)[0], device=data.edge_type.device)
            kinds = torch.full((int(data.edge_type.max().maximum(own.max())) + 1,), -1).to(own)
            kinds[own] = torch.arange(len(own), device=own.device)
            mask = _mask(data, kinds[data.edge_type], weights, names)
            edges = {"edge_index": data.edge_index, "edge_type": data.edge_type}
            return PyGExplanation(**edges, edge_mask=mask, num_nodes=names.num_entities)
        out, starts = HeteroExplanation(), _type_starts(names)
        for number, name in enumerate(graph.node_type_names):
            out[name].num_nodes = int((graph.node_type == number).sum())
        for kind, store in data.edge_items():
            shift = store.edge_index.new_tensor([[starts[kind[0]]], [starts[kind[2]]]])
            out[kind].edge_index = store.edge_index
            out[kind].edge_mask = _mask(store, kind, weights, names, shift)
        return out


def _type_starts(names: Vocabulary) -> dict[str, int]:
    kinds = names.entity_types or []
    return {name: sum(k < n for k in kinds) for n, name in enumerate(names.type_names or [])}


def _mask(
    store: Any, kind: Any, weights: dict[Step, float], names: Vocabulary, shift: Tensor | int = 0
) -> Tensor:
    """The weights of a store's edges, whose relations are `kind`: a tensor or one edge type."""

    def number(entity: Entity) -> int:
        return names.entity(entity.id if entity.type is None else (entity.type, entity.id))

    head, tail = store.edge_index + shift
    mask = torch.zeros(len(head), device=head.device)
    for step, weight in weights.items():
        try:
            ends, relation = (
                (number(step.head), number(step.tail)),
                names.relation(step.relation.id),
            )
        except UnknownNameError:
            continue  # this graph lacks the edge
        if isinstance(kind, Tensor):
            same = kind == relation[0]
        else:
            same = torch.tensor(names.relation(kind) == relation, device=head.device)
        on_path = same & (head == ends[0]) & (tail == ends[1])
        if "train_mask" in store and (on_path & store.train_mask).any():
            on_path &= store.train_mask
        mask = mask.maximum(on_path * weight)
    return mask
