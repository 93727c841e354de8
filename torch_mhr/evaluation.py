"""The one protocol, for the walker, the scorers and the reasoner.

Whatever is evaluated is a function from queries to `Scores`. It never sees the answers: other
known ones are filtered out after it has searched.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from torch_mhr.graph.index import Sizes, TripleSet, with_inverses
from torch_mhr.metrics import check_scores, mean_rank, ranks_among
from torch_mhr.segments import arange_like, distinct, locate, marked, pick, where

_NEGATIVES_AT_ONCE = 2048  # triples


class Scores(NamedTuple):
    """The answers to the queries `part` of a batch: a list, or a row of all entities for each."""

    part: slice
    score: Tensor  # [answers], or [queries, entities] if the next two are None
    query: Tensor | None = None  # counted from the start of `part`
    node: Tensor | None = None


Answering = Callable[..., Iterable[Scores]]
"""Takes `head` and `rel`, and perhaps `among`: the entities that matter to each, [queries, k]."""


def first_copies(triples: Tensor) -> Tensor:
    """Which of `triples`, [3, n], repeat no earlier one. A repeat counts once."""
    pair = distinct(triples[0] << 32 | triples[2])[0]
    return marked(distinct(pair << 32 | triples[1])[1], triples.size(1))


def distinct_queries(triples: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct heads and relations of `triples`, and the query that each triple poses.

    They are sorted by relation, because queries of one relation share work.
    """
    asked, first = distinct(triples[1] << 32 | triples[0])
    return pick(triples[0], first), pick(triples[1], first), asked


def filtered_ranks(
    answer: Answering, triples: Tensor, known: TripleSet, shared: bool = True
) -> Tensor:
    """The rank of each triple's tail among the answers that `known` lacks; infinite if unreached.

    Unless `shared` is false, triples that pose the same query ask it once.
    """
    head, rel, asked = (
        distinct_queries(triples) if shared else (*triples[:2], arange_like(triples[0]))
    )
    asked, order = asked.sort()
    ranks = torch.full_like(asked, torch.inf, dtype=torch.float)
    for part, score, query, node in answer(head, rel):
        low, high = torch.searchsorted(asked, asked.new_tensor([part.start, part.stop])).tolist()
        own, row = order[low:high], asked[low:high] - part.start
        if query is not None and node is not None:
            ranks[own] = ranks_among(triples[:, own], row, query, node, score, known)
            continue
        check_scores(score.sum())
        target = score[row, pick(triples[2], own)]
        segments, node = known.answers(head[part], rel[part])
        score[segments.row, node] = -torch.inf
        ranks[own] = mean_rank(pick(score, row), target).float()
    return ranks


def ranks_against(answer: Answering, triples: Tensor, negatives: Tensor) -> Tensor:
    """OGB's rank of each tail against its `negatives`, [n, k]. Unreached entities tie."""
    ranks, size = [], _NEGATIVES_AT_ONCE
    for (head, rel, tail), others in zip(
        triples.split(size, 1), negatives.split(size), strict=True
    ):
        among = torch.cat([tail[:, None], others.long()], dim=1)
        keys = arange_like(head)[:, None] << 32 | among
        scores = torch.full_like(keys, -torch.inf, dtype=torch.float)
        for part, score, query, node in answer(head, rel, among=among):
            check_scores(score)
            given, order = ((query + part.start) << 32 | node).sort()
            position, found = locate(given, keys[part].flatten())
            scores[part].view(-1)[found] = score[order[position[found]]]
        ranks.append(mean_rank(scores[:, 1:], scores[:, 0]))
    return torch.cat(ranks)


def answerable(triples: Tensor, num_relations: int, seen: Tensor, both_ends: bool = True) -> Tensor:
    """[2n]: which tail queries, then head queries, use only entities in the mask `seen`."""
    head, _, tail = with_inverses(triples, num_relations)
    known_relation = Sizes(len(seen), num_relations).cover(triples).repeat(2)
    return known_relation & seen[head] & (seen[tail] | (not both_ends))


def both_ways(
    answer: Answering,
    triples: Tensor,
    known: TripleSet,
    seen: Tensor,
    negatives: Tensor | None = None,
) -> Tensor:
    """The ranks of n tail queries and then of n head queries.

    Args:
        seen: Which entities training saw. A query with another one reaches nothing.
        negatives: [2, n, k], to rank against in place of all entities.
    """
    queries = with_inverses(triples, known.num_relations)
    index = where(answerable(triples, known.num_relations, seen, negatives is None))
    unreached = torch.inf if negatives is None else 1 + negatives.size(2) / 2
    ranks = torch.full_like(queries[0], unreached, dtype=torch.float)
    if len(index) and negatives is not None:
        ranks[index] = ranks_against(answer, queries[:, index], negatives.flatten(0, 1)[index])
    elif len(index):
        ranks[index] = filtered_ranks(answer, queries[:, index], known)
    return ranks
