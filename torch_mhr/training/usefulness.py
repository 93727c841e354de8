"""Whether a source's derived edges help to predict held-out triples. Nothing is trained for it.

A few fixed random walks over the edges each give a distribution of answers. The source is of use
if they raise the likelihood of the best mixture of such distributions, over that of the facts and
of the sources kept so far: for entities as they are, or as if they had no edges.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_mhr.derived.sources import Edges
from torch_mhr.graph.index import Sizes, TripleSet, invert, with_inverses
from torch_mhr.graph.splits import hold_out
from torch_mhr.segments import arange_like, marked, offsets, pick, spaced, where

_MOST_TRIPLES, _FEWEST_TRIPLES = 300, 40
_TOO_FEW = 5  # triples to tell anything by
_WORK = 2 * 10**8  # held-out triples times facts
_CELLS = 2**23  # entities times queries, at once
# In nats. Chance alone passes the first about once in a hundred times.
_CLEAR_GAIN, _GAIN_A_QUERY = 8.0, 0.02


class _Walk:
    """One step of a random walk on undirected edges, for many distributions [nodes, n] at once."""

    def __init__(self, head: Tensor, tail: Tensor, size: int, both_ways: bool = True) -> None:
        if both_ways:
            head, tail = torch.cat([head, tail]), torch.cat([tail, head])
        tail, order = tail.sort()
        self.source, self.ptr = pick(head, order), offsets(tail.bincount(minlength=size))
        self.weight = 1 / pick(head.bincount(minlength=size), self.source)

    def __call__(self, mass: Tensor) -> Tensor:
        options = {"per_sample_weights": self.weight, "include_last_offset": True}
        return F.embedding_bag(self.source, mass, self.ptr, mode="sum", **options)  # type: ignore[arg-type]


def _log_likelihood(chances: Tensor) -> float:
    """Of the best mixture of the columns of `chances`, [queries, components], found by EM."""
    weight = chances.new_full((chances.size(1),), 1 / chances.size(1))
    for _ in range(200):
        weight = weight * (chances / (chances @ weight)[:, None]).mean(0)
    return float((chances @ weight).log().sum())


class Usefulness:
    """Judges sources in turn, on the CPU. A small `val` is joined by some `wanted` of `train`."""

    def __init__(self, train: Tensor, val: Tensor, wanted: Tensor, sizes: Sizes, seed: int) -> None:
        train, val, self.size = train.cpu(), val.cpu(), sizes.num_nodes
        most = min(max(_WORK // train.size(1), _FEWEST_TRIPLES), _MOST_TRIPLES)
        val = val[:, spaced(val.size(1), most, val.device)]
        more = min(most - val.size(1), int(wanted.sum()) // 4)
        (index,) = hold_out(train.numpy(), wanted.cpu().numpy(), more, 1, seed, may_cut=True)
        aside = marked(torch.from_numpy(index), train.size(1))
        held = with_inverses(torch.cat([val, train[:, aside]], dim=1), sizes.num_relations)
        self.held, train = held[:, held[1].argsort(stable=True)], train[:, ~aside]
        self.facts = TripleSet(train, *sizes)
        edges = with_inverses(train, sizes.num_relations)
        edges = edges[:, edges[1].argsort()]
        self.edges = edges.split(edges[1].bincount(minlength=2 * sizes.num_relations).tolist(), 1)
        if self.held.numel():
            own, usual = self._chances(_Walk(train[0], train[2], self.size))
            uniform = torch.full_like(own[:, :1], 1 / self.size)
            self.known = torch.cat([uniform, usual, own], 1), torch.cat([uniform, usual], 1)

    def _chances(self, step: _Walk) -> tuple[Tensor, Tensor]:
        """Each held-out answer's chance by each walk: for its own head, and for any head alike."""
        parts = self.held.split(max(_CELLS // (len(step.ptr) - 1), 8), dim=1)
        own, usual = zip(*(self._walks(step, *part) for part in parts), strict=True)
        return torch.cat(own).double(), torch.cat(usual).double()

    def _walks(self, step: _Walk, head: Tensor, rel: Tensor, tail: Tensor) -> tuple[Tensor, Tensor]:
        relations, group = rel.unique(return_inverse=True)
        size, query, (known, answer) = (
            len(step.ptr) - 1,
            arange_like(head),
            self.facts.answers(head, rel),
        )
        # A column for each query, and then one for all of each relation's triples.
        heads, tails = torch.zeros(2, size, len(head) + len(relations))
        heads[head, query], tails[answer, known.row] = 1, 1
        of_column = torch.cat([rel, relations])
        for column, relation in enumerate(relations.tolist(), len(head)):
            heads[self.edges[relation][0], column], tails[self.edges[relation][2], column] = 1, 1

        def within_two(mass: Tensor) -> Tensor:
            return (one := step(mass)) + step(one)

        linked = step(heads)
        near, copied = linked + step(linked), torch.zeros_like(heads)
        near[head, query] = 0
        for relation in relations.tolist():
            (source, _, target), own = self.edges[relation], where(of_column == relation)
            copied[:, own] = _Walk(source, target, size, both_ways=False)(near[:, own])
        # To the head's neighbours; their answers; and the neighbours of those, or of known answers.
        walks = linked, near, copied, within_two(copied), within_two(tails)

        def chance(mass: Tensor, column: Tensor) -> Tensor:
            stated = known.sum(mass[answer, known.spread(column)])
            total = mass[: self.size].sum(0)[column]
            return mass[tail, column] / (total - stated).maximum(total * 1e-4 + 1e-30)

        sizes = torch.tensor([self.edges[each].size(1) for each in rel.tolist()]).clamp(min=1)
        popular = self.facts.count(tail, invert(rel, self.facts.num_relations)) / sizes
        usual = [popular, *(chance(mass, len(head) + group) for mass in walks)]
        return torch.stack([chance(mass, query) for mass in walks], 1), torch.stack(usual, 1)

    def accepts(self, edges: Edges) -> bool:
        """Whether `edges` are of use. If so, later sources must add to them."""
        if self.held.size(1) < 2 * _TOO_FEW:
            return True
        head, _, tail = edges.triples
        tail = tail + self.size * bool(edges.values)
        own, usual = self._chances(_Walk(head, tail, self.size + len(edges.values)))
        # What the edges say of any head alike, shuffled features would say too.
        before = [torch.cat([known, usual], dim=1) for known in self.known]
        after = torch.cat([before[0], own], 1), torch.cat([before[1], own[:, :-1]], 1)
        gain = max(
            _log_likelihood(a) - _log_likelihood(b) for a, b in zip(after, before, strict=True)
        )
        if gain < max(_CLEAR_GAIN, _GAIN_A_QUERY * len(own)):
            return False
        self.known = after
        return True
