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
from torch_mhr.graph.graph import Graph
from torch_mhr.segments import Segments, arange_like, pick, safe_exp, segment_sum, spaced, where
from torch_mhr.storage import output
from torch_mhr.walk import MHRWalker

MOST_PATHS = 200_000
"""A join that would pass this many paths continues from a sample of its starting entities."""
_ROUTES = 4  # paths kept between two entities when there are too many; two suffice for three hops


@dataclass(repr=False)
class Rule(Result):
    """relation(x, y) ⇐ a chain of relations from x to y."""

    relation: Relation
    body: list[tuple[Relation, bool]]
    """Each hop's relation, and whether it is walked backwards."""
    support: int
    """Those of `pairs` for which the relation holds."""
    pairs: int
    """The distinct pairs that the body joins by a path that visits no entity twice."""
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
            "body": [
                {
                    "relation": hop.id,
                    "inverse": inverse,
                    **({"derived": hop.derived} if hop.derived else {}),
                }
                for hop, inverse in self.body
            ],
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
        """Writes the rules in AnyBURL's syntax, but none with a derived step: no file has those."""
        stated = (rule for rule in self if not any(hop.derived for hop, _ in rule.body))
        with output(path) as scratch:
            scratch.write_text("".join(f"{rule.anyburl()}\n" for rule in stated), encoding="utf-8")


def count_rule(graph: Graph, relation: int, body: tuple[int, ...]) -> tuple[int, int, bool]:
    """The support, the number of joined pairs, and whether both are estimates."""
    starts = torch.searchsorted(graph.group_ptr, where(graph.group_rel == body[0]), right=True) - 1
    # Numbered in a random order, so that the first so many are a fair sample.
    order = torch.randperm(len(starts), generator=torch.Generator().manual_seed(0))
    starts = pick(starts, order.to(starts.device))
    facts = graph.count(starts, torch.full_like(starts, relation))
    support, others, estimated = 0.0, 0.0, False
    # All support comes from starts that have the relation, which one sample of all might miss.
    for part in filter(len, (where(facts), where(facts == 0))):
        origin, node, kept, thinned = _join(graph, body, starts[part])
        sample, own = starts[part[:kept]], facts[part]
        held = len(graph.stated(sample, torch.full_like(sample, relation), origin, node))
        # Scaled by facts, not by starts, so that it cannot pass their number.
        support += held * int(own.sum()) / max(int(own[:kept].sum()), 1)
        others += (len(node) - held) * len(part) / kept
        estimated |= thinned or kept < len(part)
    return round(support), round(support) + round(others), estimated


def _join(graph: Graph, body: tuple[int, ...], starts: Tensor) -> tuple[Tensor, Tensor, int, bool]:
    """The pairs (place in `starts`, end) that `body` joins, for the first so many starts.

    Also returns how many, and whether a pair may have been lost with a dropped path.
    """
    size, kept, thinned = graph.num_nodes, len(starts), False
    origin, visited = arange_like(starts), starts[:, None]
    for hops, rel in enumerate(body):
        node = visited[:, -1].contiguous()
        fan = graph.count(node, torch.full_like(node, rel))
        if int(fan.sum()) > MOST_PATHS:
            keys, order = (origin * size + node).sort(stable=True)
            pairs = Segments.from_counts(keys.unique_consecutive(return_counts=True)[1])
            few = order[arange_like(order) - pairs.spread(pairs.ptr[:-1]) < _ROUTES]
            thinned |= len(few) < len(order) and len(body) > 3
            cost = segment_sum(fan[few], origin[few], kept).cumsum(0)
            kept = max(int((cost <= MOST_PATHS).sum()), min(kept, 2))
            few = few[origin[few] < kept]
            origin, visited, node = origin[few], visited[few], node[few]
        segments, node = graph.answers(node, torch.full_like(node, rel))
        visited = torch.cat([segments.spread(visited), node[:, None]], dim=1)
        fresh = where((visited[:, : hops + 1] != node[:, None]).all(1))
        origin, visited = pick(origin, pick(segments.row, fresh)), pick(visited, fresh)
    keys = (origin * size + visited[:, -1]).unique()
    return keys // size, keys % size, kept, thinned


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
    for found in walker.search(head, rel, 16, skip_known=True, hide=tail, towards=tail):
        share = safe_exp(found.tree.log_prob - pick(found.total, found.pool_of_path))
        index = where(share > 0.01)
        paths = found.tree.paths(walker.graph, index)
        nodes = torch.cat([found.head[paths.query, None], paths.node_index], 1).sort().values
        plain = ~((nodes.diff() == 0) & (nodes[:, 1:] >= 0)).any(1)  # as `count_rule` counts
        columns = found.rel[paths.query], paths.rel_type, paths.length, share[index]
        columns = tuple(column[plain] for column in columns)  # type: ignore[assignment]
        for relation, body, length, weight in zip(*(c.tolist() for c in columns), strict=True):
            weights[relation][tuple(body[:length])] += weight
    return {
        relation: [(body, weight / bodies.total()) for body, weight in bodies.most_common()]
        for relation, bodies in weights.items()
    }
