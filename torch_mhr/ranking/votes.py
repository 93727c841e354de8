"""Neighbour votes and popularity: two baselines that need no training, and inputs of the ranker.

An entity is described by its (relation, neighbour) pairs, each weighted by the log of its rarity.
It votes for its own answers with its squared cosine to the query's head.
"""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from torch_mhr.evaluation import Scores
from torch_mhr.graph.graph import Graph
from torch_mhr.graph.index import invert
from torch_mhr.ranking.features import Feature
from torch_mhr.search import Candidates
from torch_mhr.segments import (
    Segments,
    arange_like,
    compact,
    expand,
    expand_rows,
    locate,
    offsets,
    pick,
    segment_argsort,
    segment_max,
    segment_sum,
    spend,
    where,
)

# The most edges that are followed for one entity, rarest pairs and likest voters first.
_FEATURE_WORK, _BASELINE_WORK = 1536, 16384
_KNOWN_ANSWERS = 6  # that a candidate is compared with, sharing as much work again


def _described(graph: Graph, node: Tensor, query: Tensor) -> tuple[Segments, Tensor, Tensor]:
    """Each node's actions, and the rarity of each as a (relation, neighbour) pair."""
    segments, action = expand_rows(graph.ptr, node)
    rel, query = pick(graph.rel, action), segments.spread(query)
    rarity = (math.log(graph.num_nodes) - graph.fan(action, query, True)) * (rel < graph.stop)
    if graph.hidden is not None:
        rarity[graph.hides(segments.spread(node), rel, pick(graph.dest, action), query)] = 0
    return segments, action, rarity


def _lengths(graph: Graph, node: Tensor, query: Tensor) -> Tensor:
    if "lengths" not in graph.memo:
        rarity = (math.log(graph.num_nodes) - graph.fan_in) * (graph.rel < graph.stop)
        graph.memo["lengths"] = Segments(graph.ptr, graph.ptr).sum(rarity.square()).sqrt()
    length = pick(graph.memo["lengths"], node)
    if graph.hidden is not None:
        # A hidden edge takes a pair from each of its ends, and makes that pair rarer for others.
        changed = torch.zeros_like(node, dtype=torch.bool)
        for end in (pick(graph.hidden.head, query), pick(graph.hidden.tail, query)):
            links, link = graph.between(end, node)
            changed[links.row[graph.lost(links.spread(end), link, links.spread(query))]] = True
            changed |= node == end
        segments, _, rarity = _described(graph, node[changed], query[changed])
        length[changed] = segments.sum(rarity.square()).sqrt()
    return length.clamp(min=1e-6)


def similar(graph: Graph, node: Tensor, query: Tensor, work: int) -> tuple[Tensor, Tensor, Tensor]:
    """Whatever shares a pair with a node: the node's place, that entity, and their cosine."""
    segments, action, rarity = _described(graph, node, query)
    sharing = pick(graph.fan_in, action).exp().round().long() * (rarity > 0)
    most = spend(rarity, sharing, segments.row, len(node), work)
    pair = where(most > 1)
    action, row, rarity, most = (
        pick(value, pair) for value in (action, segments.row, rarity, most)
    )
    back = invert(pick(graph.rel, action), graph.num_relations)
    peers, peer = graph.answers(pick(graph.dest, action), back, most, pick(query, row))
    keys = torch.add(peer, peers.spread(row), alpha=graph.num_nodes)
    keys, place = compact(keys, len(node) * graph.num_nodes)
    product = segment_sum(peers.spread(rarity.square()), place, len(keys))
    row, peer = keys // graph.num_nodes, keys % graph.num_nodes
    lengths = pick(_lengths(graph, node, query), row) * _lengths(graph, peer, pick(query, row))
    return row, peer, product / lengths * (peer != pick(node, row))


def _votes(
    graph: Graph, rel: Tensor, query: Tensor, peer: Tensor, cosine: Tensor, work: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Each vote's key, query · N + entity, and its cosine; and each query's voting weight."""
    count = graph.count(peer, pick(rel, query), query)
    voters = where((count > 0) & (cosine > 0))
    query, peer, cosine, count = (pick(value, voters) for value in (query, peer, cosine, count))
    most = spend(cosine, count, query, len(rel), work)
    voters = where(most)
    query, peer, cosine, most = (pick(value, voters) for value in (query, peer, cosine, most))
    segments, node = graph.answers(peer, pick(rel, query), most, query)
    keys = torch.add(node, segments.spread(query), alpha=graph.num_nodes)
    return keys, segments.spread(cosine), segment_sum(cosine.square(), query, len(rel))


def _log_ahead(value: Tensor, segments: Segments) -> Tensor:
    """Of how many in its segment are greater. Counts often tie, and ids must not break ties."""
    order = segment_argsort(value, segments.row)
    start, place = segments.spread(segments.ptr[:-1]), arange_like(order)
    falls = pick(value, order).diff(prepend=value[:1]) != 0
    ahead = (place * falls).cummax(0).values.maximum(start) - start
    return ahead.index_copy(0, order, ahead).log1p()


class VoteFeatures(Feature):
    """Votes of entities like the head, likeness to the known answers, and popularity."""

    name, source, inductive = "votes", "counts", True
    columns = (
        *("votes", "vote_share", "vote_rank", "best_voter", "voters", "behind_votes", "turnout"),
        *("answer_votes", "best_answer", "head_likeness", "popularity", "popularity_rank"),
        *("relation_size", "tail_repeats", "head_repeats", "density"),
    )

    def forward(self, graph: Graph, candidates: Candidates) -> list[Tensor]:
        graph, segments = graph.facts(), candidates.segments
        rel = segments.spread(candidates.rel)
        inverse, edges = invert(rel, graph.num_relations), pick(graph.rel_size, rel)
        heads = graph.count(candidates.node, inverse, segments.row)
        density = math.log(len(graph.keys) / graph.num_nodes)
        return [
            *self.votes(graph, candidates),
            *(((heads + 0.2) / (edges + 1)).log(), _log_ahead(heads.float(), segments)),
            *(edges.log1p(), pick(graph.repeats, rel), pick(graph.repeats, inverse)),
            torch.full_like(candidates.total, density),
        ]

    @staticmethod
    def votes(graph: Graph, candidates: Candidates) -> list[Tensor]:
        """The columns up to `head_likeness`."""
        head, rel, segments = candidates.head, candidates.rel, candidates.segments
        size, every = len(candidates), arange_like(head)
        own = torch.add(candidates.node, segments.row, alpha=graph.num_nodes)

        def tally(keys: Tensor, cosine: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            place, found = locate(own, keys)
            place, cosine = place[found := where(found)], pick(cosine, found)
            best = segment_max(cosine, place, size).clamp(min=0)
            return segment_sum(cosine.square(), place, size), best, place.bincount(minlength=size)

        query, peer, cosine = similar(graph, head, every, _FEATURE_WORK)
        keys, voted, turnout = _votes(graph, rel, query, peer, cosine, _FEATURE_WORK)
        votes, best, voters = tally(keys, voted)
        likeness = tally(query * graph.num_nodes + peer, cosine)[1]
        known, answer = graph.answers(head, rel, _KNOWN_ANSWERS, every)
        row, peer, cosine = similar(graph, answer, known.row, _FEATURE_WORK // 4)
        by_answers, best_answer, _ = tally(pick(known.row, row) * graph.num_nodes + peer, cosine)

        votes, turnout = (votes + 1e-3).log(), segments.spread(turnout + 0.05).log()
        return [
            *(votes, (votes - turnout).exp(), _log_ahead(votes, segments), best, voters.log1p()),
            *(votes - segments.spread(segment_max(votes, segments.row, len(head))), turnout),
            *((by_answers + 1e-3).log(), best_answer, likeness),
        ]


def most_popular(graph: Graph, rel: Tensor, most: int) -> tuple[Segments, Tensor, Tensor]:
    """Each relation's `most` commonest tails, and how many heads each has."""
    if "popular" not in graph.memo:
        order = segment_argsort(graph.group_size, graph.group_rel)
        node = torch.repeat_interleave(graph.group_ptr.diff())
        ptr = offsets(graph.group_rel.bincount(minlength=graph.stop))
        graph.memo["popular"] = ptr, node[order], graph.group_size[order]
    (ptr, node, heads), inverse = graph.memo["popular"], invert(rel, graph.num_relations)
    start = pick(ptr, inverse)
    segments, index = expand(start, (pick(ptr, inverse + 1) - start).clamp(max=most))
    return segments, pick(node, index), pick(heads, index)


def _in_parts(
    graph: Graph, head: Tensor, rel: Tensor, size: int, scored: Callable[..., tuple[Tensor, ...]]
) -> Iterator[Scores]:
    for start in range(0, len(head), size):
        part = slice(start, min(start + size, len(head)))
        query, node, score = scored(head[part], rel[part])
        index = graph.new_answers(head[part], rel[part], query, node)
        yield Scores(part, *(pick(value, index) for value in (score.float(), query, node)))


def by_popularity(
    graph: Graph, head: Tensor, rel: Tensor, among: object = None
) -> Iterator[Scores]:
    """For `torch_mhr.evaluation`: answers by how many heads they have for the relation."""

    def scored(head: Tensor, rel: Tensor) -> tuple[Tensor, ...]:
        segments, node, heads = most_popular(graph, rel, _BASELINE_WORK)
        return segments.row, node, heads

    return _in_parts(graph, head, rel, 256, scored)


def by_neighbours(
    graph: Graph, head: Tensor, rel: Tensor, among: object = None
) -> Iterator[Scores]:
    """For `torch_mhr.evaluation`: answers by their votes, over facts alone."""
    graph = graph.facts()

    def scored(head: Tensor, rel: Tensor) -> tuple[Tensor, ...]:
        peers = similar(graph, head, arange_like(head), _BASELINE_WORK)
        keys, cosine, _ = _votes(graph, rel, *peers, _BASELINE_WORK)
        keys, place = compact(keys, len(head) * graph.num_nodes)
        votes = segment_sum(cosine.square(), place, len(keys))
        return keys // graph.num_nodes, keys % graph.num_nodes, votes

    return _in_parts(graph, head, rel, 64, scored)


BASELINES = {"popularity": by_popularity, "neighbours": by_neighbours}
