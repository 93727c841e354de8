"""A frozen embedding model as the walker uses it: in both directions, and calibrated."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import KGEModel

from torch_mhr.data import load_kg, split_triples
from torch_mhr.errors import InputError
from torch_mhr.evaluation import Scores, both_ways, first_copies
from torch_mhr.graph.index import Sizes, TripleSet, invert, with_inverses
from torch_mhr.graph.triples import all_triples, degrees
from torch_mhr.kge.base import VectorModel, private_copy
from torch_mhr.metrics import Metrics, by_direction, check_scores
from torch_mhr.modes import full_precision
from torch_mhr.segments import Segments, pick, spaced

_SCORES_AT_ONCE = 2**22


class Scorer(nn.Module):
    """Scores (head, relation, ?) with any `KGEModel`, relation r + R asking for heads.

    Args:
        model: The model. It is copied and frozen, unless `copy` is false.
        num_nodes: N, the graph's number of entities.
        num_relations: R. A model of 2R relations is taken to know their inverses.
        known: What the model must know, if that is less: the rest is derived, or has no facts.
    """

    calibration: Tensor

    def __init__(
        self,
        model: KGEModel,
        num_nodes: int,
        num_relations: int,
        copy: bool = True,
        known: tuple[int, int] | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(model, KGEModel):
            raise InputError(f"scorer must be a PyG KGEModel, not {type(model).__name__}")
        nodes, relations = self.known = known or (num_nodes, num_relations)
        doubled = getattr(model, "inverse_relations", False) or model.num_relations == 2 * relations
        self.offset = model.num_relations // 2 if doubled else 0
        if model.num_nodes < nodes or (self.offset or model.num_relations) < relations:
            raise InputError(
                f"scorer knows {model.num_nodes} entities and {self.offset or model.num_relations} "
                f"relations, but the graph has {nodes} and {relations}"
            )
        self.inductive = getattr(model, "inductive", False)
        self.model = private_copy(model).eval().requires_grad_(False) if copy else model
        self.num_nodes, self.num_relations = num_nodes, num_relations
        device = model.node_emb.weight.device
        self.register_buffer("calibration", torch.tensor([1.0, 0.0], device=device))
        self._table: tuple[Tensor, Tensor] | None = None

    def table_and_lengths(self) -> tuple[Tensor, Tensor]:
        """Every entity's vector, [N, width], and its norm, [N]."""
        device = self.calibration.device
        if self._table is None or self._table[0].device != device:
            nodes = getattr(self.model, "nodes", self.model.node_emb)
            size = min(self.num_nodes, self.model.num_nodes)
            table = nodes(torch.arange(size, device=device)).detach()
            table = nn.functional.pad(table, (0, 0, 0, self.num_nodes - size))
            self._table = table, table.norm(dim=1).clamp(min=1e-12)
        return self._table

    def table(self) -> Tensor:
        return self.table_and_lengths()[0]

    def _as_model_sees(self, rel: Tensor, backwards: bool) -> tuple[Tensor, Tensor]:
        """The model's relation ids, and where the known entity goes in the tail's place."""
        if backwards and self.offset:
            rel = invert(rel, self.num_relations)
        inverse = rel >= self.num_relations
        rel = (rel % self.num_relations).clamp(max=self.known[1] - 1) + inverse * self.offset
        return rel, torch.full_like(inverse, backwards) if self.offset else inverse

    def _query(self, head: Tensor, rel: Tensor, swapped: Tensor) -> Tensor | None:
        model = self.model
        if not isinstance(model, VectorModel) or (not model.reversible and swapped.any()):
            return None
        vector = model.relations(rel)
        if swapped.any():
            vector = torch.where(swapped[:, None], model.reverse(vector), vector)
        return model.combine(pick(self.table(), head), vector)

    @torch.no_grad()
    @full_precision()
    def pairs(
        self, head: Tensor, rel: Tensor, segments: Segments, tail: Tensor, backwards: bool = False
    ) -> Tensor:
        """Scores each query's own list of tails; `backwards`, as (tail, inverse, head)."""
        rel, swapped = self._as_model_sees(rel, backwards)
        query = self._query(head, rel, swapped)
        if query is not None:
            return self.model.compare_pairs(query, self.table(), segments, tail)
        head, rel, swapped = (segments.spread(value) for value in (head, rel, swapped))
        triples = torch.stack([head.where(~swapped, tail), rel, tail.where(~swapped, head)])
        triples[::2].clamp_(max=self.model.num_nodes - 1)
        return torch.cat([self.model(*part) for part in triples.split(16384, dim=1)])

    @torch.no_grad()
    @full_precision()
    def tails(self, head: Tensor, rel: Tensor, tail: Tensor | None = None) -> Tensor:
        """Scores the same tails, by default all, for every query: [queries, tails]."""
        query = self._query(head, *self._as_model_sees(rel, backwards=False))
        if query is not None:
            table = self.table()
            return self.model.compare(query, table if tail is None else pick(table, tail))
        tail = torch.arange(self.num_nodes, device=head.device) if tail is None else tail
        segments = Segments.from_counts(torch.full_like(head, len(tail)))
        return self.pairs(head, rel, segments, tail.repeat(len(head))).view(len(head), len(tail))

    def _reference(self, head: Tensor, rel: Tensor) -> Tensor:
        most = 1024 if isinstance(self.model, VectorModel) else 128
        return self.tails(head, rel, spaced(self.num_nodes, most, head.device))

    def _log_odds(self, score: Tensor, reference: Tensor, row: Tensor, scale: Any) -> Tensor:
        share = math.log(self.num_nodes / reference.size(1))
        return scale * score - pick((scale * reference).logsumexp(1) + share, row)

    @property
    def calibrated(self) -> bool:
        return self.calibration.tolist() != [1, 0]

    def calibrate(self, triples: Tensor) -> None:
        """Sets the scale and shift of `worth` from true triples, [3, n]."""
        sample = triples[:, spaced(triples.size(1), 256, triples.device)]
        head, rel, tail = with_inverses(sample, self.num_relations)
        segments = Segments.from_counts(torch.ones_like(head))
        true, reference = self.pairs(head, rel, segments, tail), self._reference(head, rel)
        check_scores(reference)
        # The temperature under which true tails are likeliest, in units of the scores' spread.
        spread = reference.std(1, correction=0).mean().clamp(min=1e-12)
        scales = torch.logspace(-1, 2.5, 15, base=2, device=head.device) / spread
        odds = torch.stack([self._log_odds(true, reference, segments.row, s) for s in scales])
        best = nn.functional.logsigmoid(odds).mean(1).argmax()
        self.calibration = torch.stack([scales[best], -odds[best].median()])

    def worth(self, head: Tensor, rel: Tensor, segments: Segments, tail: Tensor) -> Tensor:
        """F of eq. 6, in [0, 1). The median true triple gets about one half.

        Scores are compared with the same query's scores for a fixed sample of entities, so
        neither their sign, nor their scale, nor a shift for each query matters.
        """
        scale, shift = self.calibration
        score, reference = self.pairs(head, rel, segments, tail), self._reference(head, rel)
        return 0.99 * (self._log_odds(score, reference, segments.row, scale) + shift).sigmoid()

    def answer(self, head: Tensor, rel: Tensor, among: Tensor | None = None) -> Iterator[Scores]:
        """For `torch_mhr.evaluation`: the scores of all entities, or of each row of `among`."""
        size = max(_SCORES_AT_ONCE // (self.num_nodes if among is None else 8 * among.size(1)), 8)
        for start in range(0, len(head), size):
            part = slice(start, min(start + size, len(head)))
            if among is None:
                yield Scores(part, self.tails(head[part], rel[part]))
                continue
            query, column = (among[part] < self.num_nodes).nonzero().t().contiguous()
            segments, node = (
                Segments.from_rows(query, part.stop - start),
                among[part][query, column],
            )
            yield Scores(part, self.pairs(head[part], rel[part], segments, node), query, node)

    @full_precision()
    def embeddings(self, width: int) -> tuple[Tensor, Tensor]:
        """Entity [N, width] and relation [2R, width] vectors to start a walker from."""
        every = torch.arange(2 * self.num_relations, device=self.calibration.device)
        return _resized(self.table(), width), _resized(self.relations(every, negated=True), width)

    def relations(self, rel: Tensor, negated: bool = False) -> Tensor:
        """The model's vectors. An inverse that it lacks has its relation's, perhaps `negated`."""
        rel, swapped = self._as_model_sees(rel, backwards=False)
        vectors = getattr(self.model, "relations", self.model.rel_emb)(rel).detach()
        return torch.where(swapped[:, None] & negated, -vectors, vectors)


def _resized(table: Tensor, width: int) -> Tensor:
    """Keeps the main directions of `table`, or pads it, at a scale that suits an LSTM."""
    if table.size(1) > width:
        sample = pick(table, spaced(len(table), 65536, table.device))
        table = table @ torch.linalg.eigh(sample.t() @ sample).eigenvectors[:, -width:]
    table = table * (0.25 / table.square().mean().sqrt().clamp(min=1e-12))
    return nn.functional.pad(table, (0, width - table.size(1)))


def evaluate(model: KGEModel, data: Any, split: str = "test") -> dict[str, Metrics]:
    """Filtered MRR and Hits@1, 3 and 10 of an embedding model, for tails, heads and both.

    Triples that training also holds are left out. One with an entity that training never sees
    is a miss.
    """
    data = load_kg(data)
    sizes = Sizes(data.num_nodes, data.num_relations)
    scorer = Scorer(model, *sizes).to(data.edge_index.device)
    train, triples = split_triples(data, "train"), split_triples(data, split)
    triples = triples[:, first_copies(triples) & ~TripleSet(train, *sizes).has(*triples)]
    if triples.size(1) == 0:
        raise InputError(f"split {split!r} has no triples outside training")
    known, seen = TripleSet(all_triples(data), *sizes), degrees(train, data.num_nodes) > 0
    return by_direction(both_ways(scorer.answer, triples, known, seen))
