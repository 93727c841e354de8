"""Which entities lie within a few hops of each query's answer."""

import torch
from torch import Tensor

from torch_mhr.graph.index import GraphIndex
from torch_mhr.segments import arange_like, find, locate, pick, segment_sum


class Reach:
    """A breadth-first search back from each answer, `radius` hops deep.

    A query's search gives up at the hop that would follow more than `limit` edges (the first hop
    gets 32 times as many). From there on, any entity counts as possibly near.

    Args:
        cut_off: For each query, an entity whose edges to the answer are hidden, or -1.
    """

    def __init__(
        self, graph: GraphIndex, tail: Tensor, radius: int, cut_off: Tensor, limit: int = 2048
    ) -> None:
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
            keys = (keys if hop else keys[node != pick(cut_off, query)]).unique()
            keys = keys[~locate(self.balls[-1], keys)[1]]
            self.balls.append(torch.cat([self.balls[-1], keys]).sort().values)
            query, node = keys // self.size, keys % self.size

    def within(self, hops: int, query: Tensor, node: Tensor) -> Tensor:
        """Whether each node may be at most `hops` from its query's answer."""
        near = find(self.balls[hops], torch.add(node, query, alpha=self.size), self.key_limit)
        return pick(self.gave_up[hops], query).index_fill_(0, near, True)


def distances(graph: GraphIndex, head: Tensor, tail: Tensor, most: int) -> Tensor:
    """Hops from each head to its tail, searching from both ends; `most` + 1 if none is found."""
    nobody, radius = torch.full_like(head, -1), (most + 1) // 2
    ahead, behind = (Reach(graph, end, radius, nobody, limit=16384) for end in (head, tail))
    result = torch.full_like(head, most + 1)
    for hops in range(most, -1, -1):
        for near in range(max(hops - radius, 0), min(hops, radius) + 1):
            keys = ahead.balls[near]
            met = find(behind.balls[hops - near], keys, ahead.key_limit)
            result[pick(keys, met) // graph.num_nodes] = hops
    return result
