"""Beam search, freely or towards a given answer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_mhr.errors import InputError
from torch_mhr.graph.graph import Graph
from torch_mhr.metrics import check_scores
from torch_mhr.search.candidates import PathTree
from torch_mhr.search.choice import ILLEGAL
from torch_mhr.search.episode import Actions, Episode, Prefixes
from torch_mhr.search.routes import Neighbourhood
from torch_mhr.segments import pick, segment_topk, where

STATE_COST = 32
"""A prefix's own state costs about as much as this many actions."""
MOST_ACTIONS = 50_000_000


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


def beam_search(
    episode: Episode,
    width: int,
    goal: Goal | None = None,
    most: float = torch.inf,
    cut: bool = False,
) -> PathTree:
    """Keeps `width` prefixes a query at each step, and returns every path that they end.

    With `cut`, the last step too keeps only `width` paths.

    A path ends at its first STOP or after T steps; a NO_OP does not end it. A path with no real
    hop is left out. Log-probabilities carry gradients.
    """
    graph, settings, size = episode.graph, episode.settings, len(episode.head)
    stop_ends = settings.self_loop == "stop"
    if goal is not None:
        near = Neighbourhood(graph, goal.tail, settings.max_hops - 1)
    parts: list[PathTree] = []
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
            useful = near.within(left, actions.segments.spread(prefixes.query), actions.dest)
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
        parts.append(_ended(episode, prefixes, actions, ending, offset))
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
    return PathTree(*(torch.cat(column) for column in zip(*parts, strict=True)))


def step_cost(graph: Graph, node: Tensor) -> int:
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


def _ended(
    episode: Episode, prefixes: Prefixes, actions: Actions, index: Tensor, offset: int
) -> PathTree:
    row = pick(actions.segments.row, index)
    return PathTree(
        pick(prefixes.query, row),
        pick(actions.dest, index),
        pick(prefixes.log_prob - actions.choice.log_norm, row) + pick(actions.choice.logit, index),
        pick(actions.edge, index),
        row + offset,
        prefixes.query,
        F.pad(prefixes.edges, (0, episode.settings.max_hops - 1 - prefixes.edges.size(1))),
    )
