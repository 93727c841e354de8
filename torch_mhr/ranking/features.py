"""What the answer ranker sees of each candidate."""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_mhr.graph.index import GraphIndex, invert
from torch_mhr.kge.scorer import Scorer, spaced
from torch_mhr.segments import (
    Segments,
    arange_like,
    distinct,
    expand_rows,
    locate,
    pick,
    safe_exp,
    sampled_dot,
    segment_argsort,
    segment_logsumexp,
    segment_max,
    segment_sum,
)
from torch_mhr.walk.episode import Hidden
from torch_mhr.walk.search import Ends, Reached

# The columns, in order, under the source of evidence that explanations credit them to.
GROUPS = {
    "paths": (
        *("total", "best", "behind_leader", "path_rank", "paths", "short_paths"),
        *("rule_total", "rule_best", "backward_total", "two_way_total"),
        *("one_hop", "two_hops", "three_hops", "more_hops"),
    ),
    "embeddings": (
        *("score", "score_share", "score_rank", "reverse_score", "reverse_share", "reverse_gap"),
        *("like_answers", "most_like_answer", "like_heads", "most_like_head", "like_head"),
    ),
    "counts": (
        *(
            "degree",
            "heads",
            "no_heads",
            "room",
            "own_answers",
            "mean_fit",
            "best_fit",
            "worst_fit",
        ),
        *("is_head", "link_out", "link_in", "head_degree", "answers", "no_answers"),
    ),
}
COLUMNS = [name for names in GROUPS.values() for name in names]
DIRECT_LINK = ("link_out", "link_in", "one_hop")
QUERY_COLUMNS = 12

_FLOOR = -25.0  # stands for the log-probability of no path
_PEERS = 24  # known answers that a candidate is compared with
_FIT_BUCKETS = 2048  # more relations than this share rows of the co-occurrence table


class Shortlist(NamedTuple):
    """The candidates of some queries, sorted by query."""

    head: Tensor  # [queries]
    rel: Tensor
    segments: Segments
    position: Tensor  # each candidate's place in `Reached`
    node: Tensor
    hidden: Hidden | None  # the edges of stated triples that are being judged as if unknown

    def missing(self, graph: GraphIndex) -> Tensor:
        """Each query's stated answer that counts as unknown, or -1."""
        if self.hidden is None:
            return torch.full_like(self.head, -1)
        return self.hidden.tail.where(graph.has(self.head, self.rel, self.hidden.tail), -1)


def relation_fit(graph: GraphIndex) -> Tensor:
    """[a, b]: log of the chance that an entity which has relation b also has relation a."""
    size, device = min(graph.stop, _FIT_BUCKETS), graph.ptr.device
    both = torch.zeros(size, size, device=device)
    for node in spaced(graph.num_nodes, 2**17, device).split(4096):
        segments, rel, _ = graph.profile(node)
        has = both.new_zeros(len(node), size)
        has[segments.row, rel % size] = 1
        both.addmm_(has.t(), has)
    return ((both + 0.01) / (both.diag() + 1)).log()


def _log_rank(value: Tensor, segments: Segments) -> Tensor:
    place = arange_like(value) - segments.spread(segments.ptr[:-1])
    return place.index_copy(0, segment_argsort(value, segments.row), place).log1p()


def _log_share(value: Tensor, segments: Segments) -> Tensor:
    total = segment_logsumexp(value, segments.row, len(segments.ptr) - 1)
    return (value - segments.spread(total)).clamp(min=_FLOOR)


def _mean_and_max(value: Tensor, segments: Segments, empty: float = 0.0) -> list[Tensor]:
    count = segments.ptr.diff()
    pair = segments.sum(value) / count.clamp(min=1), segment_max(value, segments.row, len(count))
    return [part.masked_fill(count == 0, empty) for part in pair]


def path_features(
    graph: GraphIndex, ends: Ends, reached: Reached, short: Shortlist
) -> list[Tensor]:
    size = len(short.position)
    path, slot = reached.paths_to(short.position)
    prefix, edge = pick(ends.prefix, path), pick(ends.edge, path)
    total, best = pick(reached.total, short.position), pick(reached.best, short.position)
    below_best = pick(ends.log_prob, path) - pick(best, slot)

    def along(value: Tensor) -> Tensor:
        return pick(value[ends.prefix_edges].sum(1), prefix) + pick(value, edge)

    def log_total(log_weight: Tensor) -> Tensor:
        return segment_sum(safe_exp(log_weight.clamp(max=60)), slot, size).log() + best

    # Undoing each step's split among same-relation edges leaves the weight of the path's rule.
    rule, fan_in = below_best + along(graph.fan_out), along(graph.fan_in)
    hops = ends.hops(graph, path).clamp_(max=4)
    by_hops = torch.add(hops - 1, slot, alpha=4)
    mass = segment_sum(safe_exp(below_best), by_hops, 4 * size).view(size, 4).log() + best[:, None]
    count = torch.bincount(by_hops, minlength=4 * size).view(size, 4)
    leader = short.segments.spread(segment_max(total, short.segments.row, len(short.head)))
    columns = [
        *(total, best, total - leader, _log_rank(total, short.segments)),
        *(count.sum(1).log(), count[:, :2].sum(1).log1p()),
        *(log_total(rule), segment_max(rule, slot, size) + best),
        *(log_total(rule - fan_in), log_total((rule + below_best - fan_in) / 2)),
        *mass.t(),
    ]
    return [column.clamp(min=_FLOOR) for column in columns]


def embedding_features(
    graph: GraphIndex, scorer: Scorer, short: Shortlist, score: Tensor
) -> list[Tensor]:
    head, rel, segments, _, node, _ = short
    scale, (table, length) = scorer.calibration[0], scorer.table_and_lengths()
    reverse = scale * scorer.pairs(head, rel, segments, node, backwards=True)

    def cosine(of: Tensor, pairs: Segments, other: Tensor) -> Tensor:
        product = sampled_dot(pick(table, of), table, pairs, other)
        return product / (pairs.spread(pick(length, of)) * pick(length, other))

    def peers(of: Tensor, by: Tensor, but: Tensor) -> tuple[Segments, Tensor]:
        pairs, other = graph.answers(of, by, _PEERS)
        if short.hidden is None:
            return pairs, other
        keep = other != pairs.spread(but)
        return Segments.from_rows(pairs.row[keep], len(of)), other[keep]

    # The candidate beside the query's known answers, and the head beside the candidate's heads.
    inverse = segments.spread(invert(rel, graph.num_relations))
    to_answers, answers = peers(head, rel, short.missing(graph))
    to_heads, heads = peers(node, inverse, segments.spread(head))
    to_answers, which = expand_rows(to_answers.ptr, segments.row)
    by_query = Segments.from_rows(pick(segments.row, to_heads.row), len(head))
    # Queries of one relation share most candidates, and so what those usually score.
    keys = node * graph.stop + inverse if short.hidden is None else arange_like(node)
    shared, own = distinct(keys)
    pairs, which_head = expand_rows(to_heads.ptr, own)
    usual = scorer.pairs(pick(node, own), pick(inverse, own), pairs, pick(heads, which_head))
    usual = pick(_mean_and_max(scale * usual, pairs)[0], shared)
    return [
        *(score, _log_share(score, segments), _log_rank(score, segments)),
        *(reverse, _log_share(reverse, segments), (reverse - usual) * (to_heads.ptr.diff() > 0)),
        *_mean_and_max(cosine(node, to_answers, pick(answers, which)), to_answers),
        *_mean_and_max(cosine(head, by_query, heads), to_heads),
        cosine(head, segments, node),
    ]


def _fit(graph: GraphIndex, table: Tensor, node: Tensor, rel: Tensor) -> list[Tensor]:
    """How well each node's relations go with having `rel`: on average, at best and at worst."""
    segments, has, _ = graph.profile(node)
    size = len(table)
    value = pick(table.view(-1), segments.spread(rel % size * size) + has % size)
    return [*_mean_and_max(value, segments, -10), -_mean_and_max(-value, segments, 10)[1]]


def _room(graph: GraphIndex, rel: Tensor, answers: Tensor) -> Tensor:
    """Very negative where an answer is known and the relation seldom has a second."""
    return (pick(graph.repeats, rel) + 1e-3).log() * (answers > 0)


def count_features(graph: GraphIndex, fit: Tensor, short: Shortlist) -> list[Tensor]:
    head, rel, segments, _, node, _ = short
    missing = segments.spread(short.missing(graph))
    answers = segments.spread(graph.count(head, rel)) - (missing >= 0).long()
    head, rel = segments.spread(head), segments.spread(rel)
    inverse = invert(rel, graph.num_relations)
    heads = graph.count(node, inverse) - (node == missing).long()
    links, link = graph.between(head, node)
    against = (link < graph.num_relations) != links.spread(rel < graph.num_relations)
    slot = 2 * links.row + against
    if short.hidden is not None:
        hidden = locate(short.hidden.keys, links.spread(segments.row) * graph.stop + link)[1]
        slot = slot[~(hidden & links.spread(node == missing))]
    linked = torch.bincount(slot, minlength=2 * len(node)).view(-1, 2)
    return [
        *(graph.degree(node).log1p(), heads.log1p(), heads == 0),
        *(_room(graph, inverse, heads), graph.count(node, rel).log1p()),
        *_fit(graph, fit, node, inverse),
        *(node == head, *linked.log1p().t()),
        *(graph.degree(head).log1p(), answers.log1p(), answers == 0),
    ]


def query_features(graph: GraphIndex, fit: Tensor, short: Shortlist, x: Tensor) -> Tensor:
    """[queries, QUERY_COLUMNS]: signs of whether a query has any answer left to find."""
    head, rel, segments = short[:3]
    answers = graph.count(head, rel) - (short.missing(graph) >= 0).long()
    peaks = ("total", "rule_best", "score", "reverse_score", "best_fit")
    columns = [
        *(graph.degree(head).log1p(), answers.log1p(), (answers == 0).float()),
        _room(graph, rel, answers),
        *_fit(graph, fit, head, rel),
        *(_mean_and_max(x[:, COLUMNS.index(name)].contiguous(), segments)[1] for name in peaks),
    ]
    return torch.stack(columns, dim=1)
