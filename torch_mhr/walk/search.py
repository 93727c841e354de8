"""Beam search, freely or towards a given answer, and the paths that it finds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_mhr.data.index import GraphIndex
from torch_mhr.errors import InputError
from torch_mhr.metrics import check_scores
from torch_mhr.segments import (
    compact,
    pick,
    safe_exp,
    segment_max,
    segment_sum,
    segment_topk,
    where,
)
from torch_mhr.walk.episode import ILLEGAL, Actions, Episode, Prefixes
from torch_mhr.walk.reach import Reach

# A chunk of queries aims at this many actions a step, counting each prefix's own state as 32.
# Smaller chunks stay in a CPU's cache; a GPU wants large ones.
_CHUNK_ACTIONS = {"cpu": 2**20}
_ACCELERATOR_ACTIONS = 2**24
MOST_ACTIONS = 50_000_000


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
    def cat(cls, parts: list["Paths"]) -> "Paths":
        return cls(*(torch.cat([getattr(p, spec.name) for p in parts]) for spec in fields(cls)))


class Ends(NamedTuple):
    """Finished paths, each as a prefix and one last action."""

    query: Tensor
    answer: Tensor
    log_prob: Tensor
    edge: Tensor
    prefix: Tensor
    prefix_edges: Tensor  # [prefixes, T - 1]

    def hops(self, graph: GraphIndex, index: Tensor) -> Tensor:
        before = (graph.rel[self.prefix_edges] != graph.stop).sum(1)
        last = pick(graph.rel, pick(self.edge, index)) != graph.stop
        return pick(before, pick(self.prefix, index)) + last

    def paths(self, graph: GraphIndex, index: Tensor, first_query: int = 0) -> Paths:
        edges = pick(self.prefix_edges, pick(self.prefix, index))
        edges = torch.cat([edges, pick(self.edge, index)[:, None]], dim=1)
        edges = edges.gather(1, (graph.rel[edges] == graph.stop).byte().argsort(dim=1, stable=True))
        rel = graph.rel[edges]
        padding = rel == graph.stop
        return Paths(
            pick(self.query, index) + first_query,
            pick(self.answer, index),
            pick(self.log_prob, index),
            (~padding).sum(1),
            graph.dest[edges].masked_fill_(padding, -1),
            rel.masked_fill_(padding, -1),
        )


class Reached(NamedTuple):
    """The distinct entities that paths end on, sorted by query and entity."""

    query: Tensor
    node: Tensor
    total: Tensor  # log of the summed probability of its paths
    best: Tensor  # log-probability of its best path
    of_path: Tensor  # each path's position in the above

    @classmethod
    def pool(cls, ends: Ends, queries: int, num_nodes: int) -> "Reached":
        keys = torch.add(ends.answer, ends.query, alpha=num_nodes)
        keys, of_path = compact(keys, queries * num_nodes)
        best = segment_max(ends.log_prob, of_path, len(keys))
        share = safe_exp(ends.log_prob - pick(best, of_path))
        total = segment_sum(share, of_path, len(keys)).log_().add_(best)
        query = keys // num_nodes
        return cls(query, torch.add(keys, query, alpha=-num_nodes), total, best, of_path)


@dataclass(frozen=True)
class Goal:
    """Steers a search to prefixes that can still end on `tail`.

    `rank` maps their log-probabilities to the priorities by which they are kept. Unless `only`,
    they join the usual beam instead of replacing it.
    """

    tail: Tensor
    rank: Callable[[Tensor], Tensor] = lambda log_prob: log_prob
    only: bool = True


class _TooLargeError(Exception):
    pass


def search(
    episode: Episode,
    width: int,
    goal: Goal | None = None,
    most: float = torch.inf,
    cut: bool = False,
) -> Ends:
    """Keeps `width` prefixes a query at each step, and returns every path that they end.

    With `cut`, the last step too keeps only `width` paths.

    A path ends at its first STOP or after T steps; a NO_OP does not end it. A path with no real
    hop is left out. Log-probabilities carry gradients.
    """
    graph, settings, size = episode.graph, episode.settings, len(episode.head)
    stop_ends = settings.self_loop == "stop"
    if goal is not None:
        hidden = episode.hidden
        apart = torch.zeros_like(goal.tail, dtype=torch.bool) if hidden is None else hidden.cut
        reach = Reach(graph, goal.tail, settings.max_hops - 1, episode.head.where(apart, -1))
    parts: list[Ends] = []
    prefixes, offset = episode.start(), 0
    for left in reversed(range(settings.max_hops)):
        actions = episode.actions(prefixes)
        query = actions.segments.spread(prefixes.query)
        total = actions.segments.spread(prefixes.log_prob.detach()).add_(actions.log_prob.detach())
        check_scores(total.sum())
        moved = (graph.rel[prefixes.edges] != graph.stop).any(1)
        legal = total > ILLEGAL
        beams: list[tuple[Tensor, Any]] = [] if goal is not None and goal.only else [(legal, None)]
        if goal is not None:
            # On the answer a path can only stay; elsewhere it can only move towards it.
            arrived = (prefixes.node == pick(goal.tail, prefixes.query)) & moved
            useful = reach.within(left, query, actions.dest) & ~actions.segments.spread(arrived)
            beams.append((useful.index_copy_(0, actions.stops, arrived) & legal, goal.rank))

        allowed = beams[0][0]
        may_stop = pick(allowed, actions.stops) & moved
        if left == 0 and cut:
            allowed.index_copy_(0, actions.stops, may_stop)
            ending = segment_topk(total.masked_fill_(~allowed, -torch.inf), query, size, width)
            ending = ending[pick(allowed, ending)]
        elif left == 0:
            ending = where(allowed.index_copy_(0, actions.stops, may_stop))
        else:
            ending = actions.stops[may_stop & stop_ends]
        parts.append(_ends(episode, prefixes, actions, ending, offset))
        offset += len(prefixes.query)
        if left == 0:
            break

        kept = []
        for allowed, rank in beams:
            index = where(allowed.index_fill_(0, actions.stops, False) if stop_ends else allowed)
            priority = pick(total, index) if rank is None else rank(pick(total, index))
            kept.append(pick(index, segment_topk(priority, pick(query, index), size, width)))
        chosen = torch.cat(kept).unique()
        if len(chosen) == 0:
            break
        cost = _cost(graph, pick(actions.dest, chosen))
        if size > 1 and cost > most:
            raise _TooLargeError
        if size == 1 and cost > MOST_ACTIONS:
            raise InputError(
                f"one step of one query would weigh {cost:,} actions, past the limit of "
                f"{MOST_ACTIONS:,}: lower beam_size or max_actions"
            )
        prefixes = episode.advance(prefixes, actions, chosen)
    return Ends(*(torch.cat(column) for column in zip(*parts, strict=True)))


def _cost(graph: GraphIndex, node: Tensor) -> int:
    return int((pick(graph.ptr, node + 1) - pick(graph.ptr, node)).sum()) + 32 * len(node)


def _ends(
    episode: Episode, prefixes: Prefixes, actions: Actions, index: Tensor, offset: int
) -> Ends:
    row = pick(actions.segments.row, index)
    return Ends(
        pick(prefixes.query, row),
        pick(actions.dest, index),
        pick(prefixes.log_prob, row) + pick(actions.log_prob, index),
        pick(actions.edge, index),
        row + offset,
        episode.padded(prefixes),
    )


def search_in_chunks(
    graph: GraphIndex, head: Tensor, width: int, run: Callable[[slice, float], Ends]
) -> Iterator[tuple[slice, Ends]]:
    """Calls `run` on runs of queries sized by the edges that they visit, not by their number."""
    target = _CHUNK_ACTIONS.get(head.device.type, _ACCELERATOR_ACTIONS)
    start, size = 0, max(target // (256 * width), 1)
    while start < len(head):
        part = slice(start, min(start + size, len(head)))
        size = part.stop - start
        try:
            if size > 1 and _cost(graph, head[part]) > 4 * target:
                raise _TooLargeError
            ends = run(part, 4 * target)
        except _TooLargeError:
            size = max(size // 4, 1)
            continue
        yield part, ends
        cost = len(ends.query) + 32 * len(ends.prefix_edges)
        start, size = part.stop, max(min(size * target // cost, 2 * size), 1)
