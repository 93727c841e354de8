"""Routes through the graph that need no policy: neighbourhoods, distances and shortest paths."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_mhr.graph.graph import Graph
from torch_mhr.graph.index import invert
from torch_mhr.search.candidates import Paths
from torch_mhr.segments import (
    arange_like,
    expand_rows,
    find,
    locate,
    pick,
    segment_sum,
    segment_topk,
    where,
)

_SUMMED: Any = {"mode": "sum", "include_last_offset": True}


class Neighbourhood:
    """A breadth-first search back from each query's answer, `radius` hops deep.

    A query's search gives up at the hop that would follow more than `limit` edges (the first hop
    gets 32 times as many). From there on, any entity counts as possibly near.
    """

    def __init__(self, graph: Graph, tail: Tensor, radius: int, limit: int = 2048) -> None:
        self.size, self.key_limit = graph.num_nodes, len(tail) * graph.num_nodes
        query, node = arange_like(tail), tail
        self.balls = [query * self.size + node]
        self.gave_up = [torch.zeros_like(tail, dtype=torch.bool)]
        for hop in range(radius):
            cost = segment_sum(graph.degree(node), query, len(tail))
            self.gave_up.append(self.gave_up[-1] | (cost > (limit if hop else 32 * limit)))
            going = ~pick(self.gave_up[-1], query)
            segments, node = graph.neighbours(node[going])
            query = segments.spread(query[going])
            keys = query * self.size + node
            if hop == 0 and graph.hidden is not None:
                keys = keys[node != pick(graph.hidden.head.where(graph.hidden.cut, -1), query)]
            keys = keys.unique()
            keys = keys[~locate(self.balls[-1], keys)[1]]
            self.balls.append(torch.cat([self.balls[-1], keys]).sort().values)
            query, node = keys // self.size, keys % self.size

    def within(self, hops: int, query: Tensor, node: Tensor) -> Tensor:
        """Whether each node may be at most `hops` from its query's answer."""
        near = find(self.balls[hops], torch.add(node, query, alpha=self.size), self.key_limit)
        return pick(self.gave_up[hops], query).index_fill_(0, near, True)


def distances(graph: Graph, head: Tensor, tail: Tensor, most: int) -> Tensor:
    """Hops from each head to its tail, searching from both ends; `most` + 1 if none is found."""
    radius = (most + 1) // 2
    ahead, behind = (Neighbourhood(graph, end, radius, limit=16384) for end in (head, tail))
    result = torch.full_like(head, most + 1)
    for hops in range(most, -1, -1):
        for near in range(max(hops - radius, 0), min(hops, radius) + 1):
            keys = ahead.balls[near]
            met = find(behind.balls[hops - near], keys, ahead.key_limit)
            result[pick(keys, met) // graph.num_nodes] = hops
    return result


def _open_backwards(graph: Graph, first: bool) -> Tensor:
    """Whether a path may take the inverse of each action."""
    rel = invert(graph.rel, graph.num_relations).where(graph.rel < graph.stop, graph.rel)
    return graph.allows(graph.dest, rel, torch.repeat_interleave(graph.ptr.diff()), first)


def hops_to(graph: Graph, head: Tensor, query: Tensor, node: Tensor, most: int) -> Tensor:
    """The hops from `head[query]` to each other `node`, or 0 past `most`. Each passes all edges."""
    asking, column = query.unique(return_inverse=True)
    near, result = graph.fan_out.new_zeros(graph.num_nodes, len(asking)), torch.zeros_like(node)
    near[head[asking], arange_like(asking)] = 1
    for hops in range(1, most + 1):  # STOP keeps what is near already
        before = near
        # An entity gathers from the ends of its own actions, so a path takes those backwards.
        open_ = None if graph.steering is None else _open_backwards(graph, hops == 1).to(near)
        near = F.embedding_bag(graph.dest, near, graph.ptr, **_SUMMED, per_sample_weights=open_)
        if graph.hidden is not None:  # the tail again, without its hidden edges
            tail = graph.hidden.tail[asking]
            own, action = expand_rows(graph.ptr, tail)
            value, edges = (
                before[graph.dest[action], own.row],
                (graph.rel[action], graph.dest[action]),
            )
            value = value if open_ is None else value * open_[action]
            value[graph.hides(own.spread(tail), *edges, own.spread(asking))] = 0
            near[tail, arange_like(asking)] = own.sum(value)
        result.masked_fill_((near[node, column] > 0) & (result == 0), hops)
        if result.all():
            break
    return result


def shortest_paths(graph: Graph, head: Tensor, query: Tensor, tail: Tensor, most: int) -> Paths:
    """For each `tail`, a shortest path of up to `most` hops from `head[query]`, if there is one.

    Among equally short paths it is the one that a random walk is likeliest to take, which avoids
    hubs; `log_prob` is that walk's. Hubs keep all their edges. `Paths.query` numbers the tails.
    """
    size, asking = graph.num_nodes, query.unique()
    wanted, length = query * size + tail, torch.zeros_like(tail)
    keys, log_prob = asking * size + pick(head, asking), graph.fan_out.new_zeros(len(asking))
    seen, layers = keys[~torch.isin(keys, wanted)], []  # a loop's path ends on its head
    result = log_prob.new_zeros(len(tail))
    for hops in range(1, most + 1):
        going = where(torch.isin(keys // size, query[length == 0]))
        source, node, asking = keys[going], keys[going] % size, keys[going] // size
        segments, rel, dest = graph.edges_of(node, asking)
        keys = segments.spread(asking) * size + dest
        allowed = pick(graph.walkable, rel) & graph.allows(
            segments.spread(node), rel, dest, hops == 1
        )
        edge = where(allowed & ~locate(seen, keys)[1])
        value = pick(log_prob[going] - graph.degree(node, asking).log(), segments.row[edge])
        keys, place = keys[edge].unique(return_inverse=True)
        best = segment_topk(value, place, len(keys), 1)
        log_prob, edge = value[best], edge[best]
        layers.append((keys, source[segments.row[edge]], rel[edge]))
        place, found = locate(keys, wanted)
        found = where(found & (length == 0))
        length[found], result[found] = hops, log_prob[place[found]]
        seen = torch.cat([seen, keys]).sort().values

    found = where(length)
    nodes, rels = tail.new_full((2, len(found), most), -1)
    at = wanted[found]
    for hop, (keys, source, rel) in reversed(list(enumerate(layers))):
        own = where(length[found] > hop)
        place = torch.searchsorted(keys, at[own])
        nodes[own, hop], rels[own, hop], at[own] = at[own] % size, rel[place], source[place]
    return Paths(found, tail[found], result[found], length[found], nodes, rels)
