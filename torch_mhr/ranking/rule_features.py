"""How often the rules that a candidate's paths follow hold in the graph."""

import torch
from torch import Tensor

from torch_mhr.graph.graph import Graph
from torch_mhr.ranking.features import Feature
from torch_mhr.search import Candidates
from torch_mhr.segments import (
    arange_like,
    expand,
    find,
    locate,
    pick,
    segment_max,
    segment_sum,
    where,
)

_LONGEST = 3  # hops; longer rules are too rare to count
_PATHS_AN_EDGE, _MOST_PATHS = 60, 8_000_000  # sampled in all
_FEWEST_A_HEAD, _MOST_A_HEAD = 128, 4096
_BODY_BITS, _HEADS_AT_ONCE = 27, 512  # with an entity's number, these fill a key
_DOUBT = 3.0  # pairs that every rule is taken to have got wrong besides


def _extended(body: Tensor, rel: Tensor) -> Tensor:
    """A hash of a chain of relations, from that of the chain before `rel`; 0 is no chain."""
    return (body * 1_000_003 + rel + 1) % 134_217_689  # the last prime below 2^27


def _sampled_pairs(graph: Graph, head: Tensor, most: int) -> tuple[Tensor, Tensor, Tensor]:
    """Distinct (place in `head`, body, end) of paths that visit no entity twice, in that order.

    Each hop follows about `most` edges for each head, evenly spaced through the lists of actions.
    """
    row, visited, body, keys = arange_like(head), [head], torch.zeros_like(head), []
    for hop in range(_LONGEST):
        start = pick(graph.ptr, visited[-1]) + 1
        count = pick(graph.ptr, visited[-1] + 1) - start
        paths = pick(row.bincount(minlength=len(head)), row)
        take = count.minimum((most // (1 if hop == _LONGEST - 1 else 2) // paths).clamp(min=1))
        segments, turn = expand(torch.zeros_like(take), take)
        # Each path starts its turns elsewhere, so that together they cover a hub's edges.
        shift = arange_like(take) * 7919 % count.clamp(min=1)
        action = (turn * segments.spread(count) + segments.spread(shift)) // segments.spread(take)
        action += segments.spread(start)
        rel, dest = pick(graph.rel, action), pick(graph.dest, action)
        fresh = rel < graph.stop
        for node in visited:
            fresh &= dest != segments.spread(node)
        parent = pick(segments.row, fresh := where(fresh))
        row, body = pick(row, parent), _extended(pick(body, parent), pick(rel, fresh))
        visited = [*(pick(node, parent) for node in visited), pick(dest, fresh)]
        keys.append(((row << _BODY_BITS) + body) * graph.num_nodes + visited[-1])
    distinct = torch.cat(keys).unique()
    group = distinct // graph.num_nodes
    return group >> _BODY_BITS, group & (2**_BODY_BITS - 1), distinct - group * graph.num_nodes


class RuleFeatures(Feature):
    """Rules are counted once, on sampled paths of up to three hops, and then looked up.

    A rule's confidence is the share of the pairs that its body joins for which the relation holds:
    among all pairs, and among those whose head has the relation at all, as a query's head does.
    """

    name, source, inductive = "rules", "paths", True
    columns = (
        *("confidence", "second_confidence", "any_rule", "rules", "behind_rules"),
        *("open_confidence", "support", "link_confidence", "best_rule_of_query"),
    )
    keys: Tensor  # sorted body · 2R + relation
    counts: Tensor  # [rules, 3]: support; pairs whose head has the relation; all pairs

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("keys", torch.zeros(0, dtype=torch.long))
        self.register_buffer("counts", torch.zeros(0, 3, dtype=torch.int32))

    def prepare(self, graph: Graph) -> None:
        budget = min(_PATHS_AN_EDGE * len(graph.keys), _MOST_PATHS)
        heads = where(graph.edge_ptr.diff())
        most = min(max(budget // len(heads), _FEWEST_A_HEAD), _MOST_A_HEAD)
        order = torch.randperm(len(heads), generator=torch.Generator().manual_seed(0))
        held, groups = [], []
        for head in heads[order[: budget // most + 1].to(heads.device)].split(_HEADS_AT_ONCE):
            row, body, end = _sampled_pairs(graph, head, most)
            near, node = graph.neighbours(head)
            keys, size = near.row * graph.num_nodes + node, len(head) * graph.num_nodes
            linked = find(keys.unique(), row * graph.num_nodes + end, size)
            links, rel = graph.between(head[row[linked]], end[linked])
            own = links.spread(body[linked])
            held.append((own * graph.stop + rel)[own != rel + 1])  # no fact is its own evidence
            group, pairs = ((row << _BODY_BITS) + body).unique_consecutive(return_counts=True)
            groups.append(torch.stack([head[group >> _BODY_BITS], group % 2**_BODY_BITS, pairs]))
        self.keys, support = torch.cat(held).unique(return_counts=True)
        bodies, of_rule = (self.keys // graph.stop).unique_consecutive(return_inverse=True)
        closed, every = torch.zeros_like(self.keys), torch.zeros_like(bodies)
        for group in groups:
            head, body, pairs = group[:, find(bodies, group[1], 2**_BODY_BITS)]
            every.index_add_(0, torch.searchsorted(bodies, body), pairs)
            has, rel, _ = graph.profile(head)
            keys = has.spread(body) * graph.stop + rel
            found = find(self.keys, keys, 2**_BODY_BITS * graph.stop)
            closed.index_add_(0, torch.searchsorted(self.keys, keys[found]), pairs[has.row[found]])
        self.counts = torch.stack([support, closed, pick(every, of_rule)], dim=1).int()

    def _fired(self, graph: Graph, candidates: Candidates) -> tuple[Tensor, Tensor]:
        """The distinct pairs of a candidate and a rule that one of its paths follows."""
        (path, owner), tree = candidates.paths, candidates.tree
        # Of each prefix: its body, its hops, and the entity that a third hop must not return to.
        body = torch.zeros_like(tree.prefix_query)
        head, hops, first = pick(candidates.head, tree.prefix_query), body.clone(), body - 1
        for action in tree.prefix_edges.t():
            rel, dest = pick(graph.rel, action), pick(graph.dest, action)
            moved = rel < graph.stop
            body, first = (
                _extended(body, rel).where(moved, body),
                dest.where(moved & (hops == 0), first),
            )
            hops += moved + (moved & (dest == head)) * _LONGEST
        prefix, rel = pick(tree.prefix, path), pick(graph.rel, pick(tree.edge, path))
        body, moved = pick(body, prefix), rel < graph.stop
        keys = _extended(body, rel).where(moved, body) * graph.stop
        keys += pick(candidates.rel, pick(tree.query, path))
        returns = moved & (pick(tree.answer, path) == pick(first, prefix))
        plain = where((pick(hops, prefix) + moved <= _LONGEST) & ~returns)
        keys, again = pick(keys, plain).unique_consecutive(return_inverse=True)
        rule, found = (pick(value, again) for value in locate(self.keys, keys))
        size = len(self.keys) + 1
        fired = torch.add(rule, pick(owner, plain), alpha=size)[found].unique()
        return fired // size, fired % size

    def forward(self, graph: Graph, candidates: Candidates) -> list[Tensor]:
        size, segments = len(candidates), candidates.segments
        owner, rule = self._fired(graph, candidates)
        support, closed, every = pick(self.counts, rule).float().t()
        confidence = support / (closed + _DOUBT)

        def highest(value: Tensor) -> Tensor:
            return segment_max(value, owner, size).clamp(min=0)

        best = highest(confidence)
        leads = confidence == pick(best, owner)
        direct = pick(self.keys, rule) // graph.stop <= graph.stop
        columns = [
            *(best, highest(confidence * ~leads), segment_sum(-(-confidence).log1p(), owner, size)),
            *(highest(support / (every + _DOUBT)), highest(confidence * direct)),
        ]
        first, second, together, loose, link = ((column + 2e-3).log() for column in columns)
        leader = segments.spread(segment_max(first, segments.row, len(candidates.head)))
        rules = owner.bincount(minlength=size).log1p()
        most = highest(support * leads).log1p()
        return [first, second, together, rules, first - leader, loose, most, link, leader]
