"""The relation patterns behind paths, and how often each holds in the graph."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from string import ascii_uppercase
from typing import Any
from urllib.parse import quote

import torch
from torch import Tensor

from torch_mhr.explain.results import Relation, Result, Results, arrow
from torch_mhr.graph.index import GraphIndex
from torch_mhr.kge.scorer import spaced
from torch_mhr.segments import pick, safe_exp, segment_logsumexp, segment_sum, where
from torch_mhr.storage import output
from torch_mhr.walk import MHRWalker

MOST_PAIRS = 200_000
"""A join that would pass this many pairs continues from a sample of its starting entities."""


@dataclass(repr=False)
class Rule(Result):
    """relation(x, y) ⇐ a chain of relations from x to y."""

    relation: Relation
    body: list[tuple[Relation, bool]]
    """Each hop's relation, and whether it is walked backwards."""
    support: int
    """The distinct pairs x ≠ y that the body joins and for which the relation holds."""
    pairs: int
    """All the distinct pairs x ≠ y that the body joins."""
    estimated: bool
    """Whether the counts were scaled up from a sample."""
    share: float | None = None
    """The part of the walker's probability for this relation's answers that the rule carries."""

    @property
    def confidence(self) -> float:
        return self.support / max(self.pairs, 1)

    def _variables(self) -> list[str]:
        return ["X", *ascii_uppercase[: len(self.body) - 1], "Y"]

    def chain(self) -> str:
        hops = zip(self.body, self._variables()[1:], strict=True)
        return " ".join(["X", *(f"{arrow(*hop)} {variable}" for hop, variable in hops)])

    def record(self) -> str:
        about = "about " * self.estimated
        return f"holds for {about}{self.support:,} of {self.pairs:,} pairs ({self.confidence:.1%})"

    def __str__(self) -> str:
        share = "" if self.share is None else f"; carries {self.share:.0%} of the walker's answers"
        return f"X {arrow(self.relation, False)} Y  if  {self.chain()}\n    {self.record()}{share}"

    def to_json(self) -> dict[str, Any]:
        """Plain lists and dicts, as the command line prints them."""
        return {
            "relation": self.relation.id,
            "body": [{"relation": hop.id, "inverse": inverse} for hop, inverse in self.body],
            "support": self.support,
            "confidence": self.confidence,
            **({"estimated": True} if self.estimated else {}),
            **({} if self.share is None else {"share": self.share}),
        }

    def rows(self) -> Iterable[dict[str, Any]]:
        return [self.to_json() | {"body": self.chain(), "estimated": self.estimated}]

    def anyburl(self) -> str:
        """A line of an AnyBURL rule file. White space and `,()%` in names are percent-encoded."""

        def atom(relation: Relation, first: str, second: str) -> str:
            name = re.sub(r"[\s,()%]", lambda match: quote(match.group()), str(relation.id))
            return f"{name}({first},{second})"

        names = self._variables()
        body = ", ".join(
            atom(hop, *((b, a) if inverse else (a, b)))
            for (hop, inverse), a, b in zip(self.body, names, names[1:], strict=False)
        )
        head = atom(self.relation, "X", "Y")
        return f"{self.pairs}\t{self.support}\t{self.confidence}\t{head} <= {body}"


class Rules(Results[Rule]):
    """A list of rules."""

    def to_anyburl(self, path: str | PathLike[str]) -> None:
        """Writes the rules in AnyBURL's syntax."""
        with output(path) as scratch:
            scratch.write_text("".join(f"{rule.anyburl()}\n" for rule in self), encoding="utf-8")


def count_rule(graph: GraphIndex, relation: int, body: tuple[int, ...]) -> tuple[int, int, bool]:
    """The support, the number of joined pairs, and whether both are estimates."""
    starts = torch.searchsorted(graph.group_ptr, where(graph.group_rel == body[0]), right=True) - 1
    # All support comes from starts that have the relation, which one sample of all might miss.
    has = graph.count(starts, torch.full_like(starts, relation)) > 0
    first, second = (_join(graph, relation, body, starts[part]) for part in (has, ~has))
    return first[0], first[1] + second[1], first[2] or second[2]


def _join(
    graph: GraphIndex, relation: int, body: tuple[int, ...], starts: Tensor
) -> tuple[int, int, bool]:
    size = graph.num_nodes
    # Numbered in a random order, so that the first so many are a fair sample.
    order = torch.randperm(len(starts), generator=torch.Generator().manual_seed(0))
    node = starts = pick(starts, order.to(starts.device))
    origin, kept = torch.arange(len(starts), device=node.device), len(starts)
    for rel in body:
        distinct, which = node.unique(return_inverse=True)
        fan = pick(graph.count(distinct, torch.full_like(distinct, rel)), which)
        cost = segment_sum(fan, origin, kept).cumsum(0)
        kept = max(int((cost <= MOST_PAIRS).sum()), min(kept, 2))
        origin, node = origin[origin < kept], node[origin < kept]
        segments, node = graph.answers(node, torch.full_like(node, rel))
        keys = (segments.spread(origin) * size + node).unique()
        origin, node = keys // size, keys % size
    other = node != pick(starts, origin)
    origin, node, sample = origin[other], node[other], starts[:kept]
    support = len(graph.stated(sample, torch.full_like(sample, relation), origin, node))
    scale = len(starts) / max(kept, 1)
    return round(support * scale), round(len(node) * scale), kept < len(starts)


def relied_on(
    walker: MHRWalker, relations: Tensor, samples: int
) -> dict[int, list[tuple[tuple[int, ...], float]]]:
    """Each relation's rule bodies, by the share of the walker's probability that they carry.

    The walker searches towards the tails of up to `samples` triples of each relation, with each
    triple's own edge hidden.
    """
    triples = walker.triples[:, torch.isin(walker.triples[1], relations)]
    triples = triples[:, triples[0] != triples[2]]
    parts = triples[:, triples[1].argsort(stable=True)].split(
        torch.bincount(triples[1], minlength=1).tolist(), dim=1
    )
    picked = [part[:, spaced(part.size(1), samples, part.device)] for part in parts]
    head, rel, tail = torch.cat(picked, dim=1)
    weights: dict[int, Any] = defaultdict(Counter)
    for part, ends in walker.search(head, rel, 16, skip_known=True, hide=tail, towards=tail):
        total = segment_logsumexp(ends.log_prob, ends.query, part.stop - part.start)
        share = safe_exp(ends.log_prob - pick(total, ends.query))
        index = where(share > 0.01)
        paths = ends.paths(walker.graph, index)
        columns = rel[part][paths.query], paths.rel_type, paths.length, share[index]
        for relation, body, length, weight in zip(*(c.tolist() for c in columns), strict=True):
            weights[relation][tuple(body[:length])] += weight
    return {
        relation: [(body, weight / bodies.total()) for body, weight in bodies.most_common()]
        for relation, bodies in weights.items()
    }
