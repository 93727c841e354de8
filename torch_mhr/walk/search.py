"""Beam search, freely or towards a given answer, and the paths that it finds."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_mhr.errors import InputError
from torch_mhr.graph.index import GraphIndex
from torch_mhr.metrics import check_scores
from torch_mhr.segments import (
    arange_like,
    compact,
    pick,
    safe_exp,
    segment_max,
    segment_sum,
    segment_topk,
    where,
)
from torch_mhr.walk.choice import ILLEGAL
from torch_mhr.walk.episode import Actions, Episode, Prefixes
from torch_mhr.walk.reach import Reach

STATE_COST = 32
"""A prefix's own state costs about as much as this many actions."""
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
    def merge(cls, parts: list["Paths"]) -> "Paths":
        """The parts' rows, sorted by query."""
        columns = [torch.cat([getattr(p, spec.name) for p in parts]) for spec in fields(cls)]
        order = columns[0].argsort(stable=True)
        return cls(*(pick(column, order) for column in columns))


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

    def paths(self, graph: GraphIndex, index: Tensor) -> Paths:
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

    def paths_to(self, position: Tensor) -> tuple[Tensor, Tensor]:
        """The paths that end on the entities at `position`, and the place of each one's there."""
        slot = torch.full_like(self.node, -1, dtype=torch.int32)
        slot = pick(slot.index_copy_(0, position, arange_like(position).int()), self.of_path)
        path = where(slot >= 0)
        return path, pick(slot, path).long()


@dataclass(frozen=True)
class Goal:
    """Steers a search to prefixes that can still end on `tail`.

    `rank` maps their log-probabilities to the priorities by which they are kept. Unless `only`,
    they join the usual beam instead of replacing it.
    """

    tail: Tensor
    rank: Callable[[Tensor], Tensor] = lambda log_prob: log_prob
    only: bool = True


class TooLargeError(Exception):
    """A step would cost more than the caller allows; fewer queries would do."""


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
        choice, stops = actions.choice, actions.stops
        check_scores(choice.log_norm)
        moved = (graph.rel[prefixes.edges] != graph.stop).any(1)
        free = choice.logit > ILLEGAL
        beams: list[tuple[Tensor, Any]] = [] if goal is not None and goal.only else [(free, None)]
        if goal is not None:
            # On the answer a path can only stay; elsewhere it can only move towards it.
            arrived = (prefixes.node == pick(goal.tail, prefixes.query)) & moved
            useful = reach.within(left, actions.segments.spread(prefixes.query), actions.dest)
            useful &= ~actions.segments.spread(arrived)
            beams.append((useful.index_copy_(0, stops, arrived) & free, goal.rank))

        allowed = beams[0][0]
        may_stop = pick(allowed, stops) & moved
        if left > 0:
            ending = stops[may_stop & stop_ends]
        elif cut:
            ending = _likeliest(prefixes, actions, allowed.index_copy_(0, stops, may_stop), width)
        else:
            ending = where(allowed.index_copy_(0, stops, may_stop))
        parts.append(_ends(episode, prefixes, actions, ending, offset))
        offset += len(prefixes.query)
        if left == 0:
            break

        for allowed, _ in beams if stop_ends else ():
            allowed.index_fill_(0, stops, False)
        kept = [_likeliest(prefixes, actions, allowed, width, rank) for allowed, rank in beams]
        chosen = torch.cat(kept).unique()
        if len(chosen) == 0:
            break
        cost = step_cost(graph, pick(actions.dest, chosen))
        if size > 1 and cost > most:
            raise TooLargeError
        if size == 1 and cost > MOST_ACTIONS:
            raise InputError(
                f"one step of one query would weigh {cost:,} actions, past the limit of "
                f"{MOST_ACTIONS:,}: lower beam_size or max_actions"
            )
        prefixes = episode.advance(prefixes, actions, chosen)
    return Ends(*(torch.cat(column) for column in zip(*parts, strict=True)))


def step_cost(graph: GraphIndex, node: Tensor) -> int:
    """The cost, in actions, of one step from each of `node`."""
    return int((pick(graph.ptr, node + 1) - pick(graph.ptr, node)).sum()) + STATE_COST * len(node)


@torch.no_grad()
def _likeliest(
    prefixes: Prefixes,
    actions: Actions,
    allowed: Tensor,
    width: int,
    rank: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    """Each query's `width` best allowed actions, by their paths' log-probability or its `rank`."""
    choice, size = actions.choice, int(prefixes.query[-1]) + 1
    before = prefixes.log_prob - choice.log_norm
    if rank is None:  # nearly all are allowed, so masking the rest beats listing them
        total = actions.segments.spread(before).add_(choice.logit).where(allowed, 2 * ILLEGAL)
        best = segment_topk(total, actions.segments.spread(prefixes.query), size, width)
        return best[pick(allowed, best)]
    index = where(allowed)
    row = pick(actions.segments.row, index)
    total = rank(pick(before, row) + pick(choice.logit, index))
    return pick(index, segment_topk(total, pick(prefixes.query, row), size, width))


def _ends(
    episode: Episode, prefixes: Prefixes, actions: Actions, index: Tensor, offset: int
) -> Ends:
    row = pick(actions.segments.row, index)
    return Ends(
        pick(prefixes.query, row),
        pick(actions.dest, index),
        pick(prefixes.log_prob - actions.choice.log_norm, row) + pick(actions.choice.logit, index),
        pick(actions.edge, index),
        row + offset,
        episode.padded(prefixes),
    )
