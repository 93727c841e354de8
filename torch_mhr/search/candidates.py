"""What a search finds: paths, and the entities that they end on."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_mhr.graph.graph import Graph
from torch_mhr.segments import (
    Segments,
    arange_like,
    compact,
    pick,
    safe_exp,
    segment_max,
    segment_sum,
    where,
)


@dataclass(frozen=True)
class Paths:
    """One row a path, by query and then most probable first. Paths hold no STOP."""

    query: Tensor
    """The query's position in the batch, [paths]."""
    answer: Tensor
    """The last entity, [paths]."""
    log_prob: Tensor
    """The log-probability, STOP included, [paths]."""
    length: Tensor
    """The number of hops, [paths]."""
    node_index: Tensor
    """The entity after each hop, padded with -1, [paths, T]."""
    rel_type: Tensor
    """The relation of each hop, r + R for one walked backwards, padded with -1, [paths, T]."""

    def __len__(self) -> int:
        return len(self.query)

    @classmethod
    def merge(cls, parts: list["Paths"]) -> "Paths":
        """The parts' rows, sorted by query."""
        columns = [torch.cat([getattr(p, spec.name) for p in parts]) for spec in fields(cls)]
        order = columns[0].argsort(stable=True)
        return cls(*(pick(column, order) for column in columns))


class PathTree(NamedTuple):
    """Very many finished paths, each stored as a shared prefix and one last action."""

    query: Tensor
    """The query's position in the batch, [paths]."""
    answer: Tensor
    """The last entity, [paths]."""
    log_prob: Tensor
    """The log-probability, [paths]; in training, with its gradient."""
    edge: Tensor  # [paths]: a position in the graph's list of actions
    prefix: Tensor  # [paths]
    prefix_query: Tensor  # [prefixes]
    prefix_edges: Tensor  # [prefixes, T - 1]; action 0, a STOP, is the padding

    def along(self, value: Callable[[Tensor, Tensor], Tensor], index: Tensor) -> Tensor:
        """The sum of `value(action, query)` over the steps of the paths at `index`."""
        edges = self.prefix_edges
        before = value(edges.flatten(), self.prefix_query.repeat_interleave(edges.size(1)))
        last = value(pick(self.edge, index), pick(self.query, index))
        return pick(before.view_as(edges).sum(1), pick(self.prefix, index)) + last

    def hops(self, graph: Graph, index: Tensor) -> Tensor:
        """The number of real hops of the paths at `index`."""
        before = (graph.rel[self.prefix_edges] != graph.stop).sum(1)
        last = pick(graph.rel, pick(self.edge, index)) != graph.stop
        return pick(before, pick(self.prefix, index)) + last

    def paths(self, graph: Graph, index: Tensor) -> Paths:
        """The paths at `index`, written out."""
        edges = pick(self.prefix_edges, pick(self.prefix, index))
        edges = torch.cat([edges, pick(self.edge, index)[:, None]], dim=1)
        edges = edges.gather(1, (graph.rel[edges] == graph.stop).byte().argsort(dim=1, stable=True))
        rel = graph.rel[edges]
        padding = rel == graph.stop
        return Paths(
            pick(self.query, index),
            pick(self.answer, index),
            pick(self.log_prob, index),
            (~padding).sum(1),
            graph.dest[edges].masked_fill_(padding, -1),
            rel.masked_fill_(padding, -1),
        )


@dataclass(frozen=True)
class Candidates:
    """The entities that a search reached for some queries, sorted by query and entity."""

    part: slice
    """Which queries of the whole batch these are."""
    head: Tensor
    """Each query's known entity, [queries]."""
    rel: Tensor
    """Each query's relation, [queries]."""
    query: Tensor
    """Each candidate's query, counted from the start of `part`, [candidates]."""
    node: Tensor
    """Each candidate's entity, [candidates]."""
    total: Tensor
    """Log of the summed probability of its paths, [candidates]."""
    best: Tensor
    """The log-probability of its best path, [candidates]."""
    graph: Graph
    """The graph as these queries see it."""
    tree: PathTree
    """Every path that the search ended."""
    pool: Tensor  # [candidates]: a number for each entity that was reached, kept by `only`
    pool_of_path: Tensor
    num_pools: int  # the last has no paths

    @classmethod
    def of(
        cls, tree: PathTree, graph: Graph, part: slice, head: Tensor, rel: Tensor
    ) -> "Candidates":
        keys = torch.add(tree.answer, tree.query, alpha=graph.num_nodes)
        keys, pool = compact(keys, len(head) * graph.num_nodes)
        best = segment_max(tree.log_prob, pool, len(keys))
        share = safe_exp(tree.log_prob - pick(best, pool))
        total = segment_sum(share, pool, len(keys)).log_().add_(best)
        query = keys // graph.num_nodes
        found = query, torch.add(keys, query, alpha=-graph.num_nodes), total, best
        return cls(part, head, rel, *found, graph, tree, arange_like(keys), pool, len(keys) + 1)

    def __len__(self) -> int:
        return len(self.node)

    def only(self, index: Tensor) -> "Candidates":
        """The candidates at `index`."""
        names = "query", "node", "total", "best", "pool"
        picked: dict[str, Any] = {name: pick(getattr(self, name), index) for name in names}
        return replace(self, **picked)

    def answers(self) -> "Candidates":
        """Those that may be offered: see `Graph.new_answers`."""
        return self.only(self.graph.new_answers(self.head, self.rel, self.query, self.node))

    def adding(self, query: Tensor, node: Tensor, total: Tensor) -> "Candidates":
        """These and, out of order at the end, entities that have no path in `tree`."""
        pool = torch.full_like(node, self.num_pools - 1)
        more = {"query": query, "node": node, "total": total, "best": total, "pool": pool}
        joined: Any = {name: torch.cat([getattr(self, name), own]) for name, own in more.items()}
        return replace(self, **joined)

    @cached_property
    def segments(self) -> Segments:
        """One segment of candidates a query."""
        return Segments.from_rows(self.query, len(self.head))

    @cached_property
    def paths(self) -> tuple[Tensor, Tensor]:
        """The positions in `tree` of the candidates' paths, and the candidate of each."""
        owner = self.node.new_full((self.num_pools,), -1, dtype=torch.int32)
        owner = pick(
            owner.index_copy_(0, self.pool, arange_like(self.pool).int()), self.pool_of_path
        )
        path = where(owner >= 0)
        return path, pick(owner, path).long()
