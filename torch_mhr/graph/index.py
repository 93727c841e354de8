"""Sorted indexes over triples: `Facts` for look-ups, and `GraphIndex` for walking."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from torch_mhr.errors import InputError
from torch_mhr.segments import (
    Segments,
    arange_like,
    expand,
    expand_rows,
    find,
    locate,
    offsets,
    pick,
    where,
)


def invert(rel: Tensor, num_relations: int) -> Tensor:
    """Swaps each relation r with its inverse r + R."""
    return (rel + num_relations) % (2 * num_relations)


def with_inverses(triples: Tensor, num_relations: int) -> Tensor:
    """Triples [3, n], then each one from its other end: [3, 2n]."""
    head, rel, tail = triples
    return torch.cat([triples, torch.stack([tail, invert(rel, num_relations), head])], dim=1)


class Facts(nn.Module):
    """A set of triples and their inverses, sorted by head, relation and tail."""

    keys: Tensor

    def __init__(self, triples: Tensor, num_nodes: int, num_relations: int) -> None:
        super().__init__()
        if 2 * num_relations * num_nodes**2 >= 2**63:
            raise InputError(
                f"{num_nodes:,} entities with {num_relations:,} relations are past the limit: "
                "entities² × relations must stay below 2^62"
            )
        self.num_nodes, self.num_relations = num_nodes, num_relations
        self._keep(keys=self._key(*with_inverses(triples, num_relations)).unique())

    def _keep(self, **tensors: Tensor) -> None:
        # Buffers follow `.to(device)`; these stay out of the state dict, as they can be rebuilt.
        for name, value in tensors.items():
            self.register_buffer(name, value, persistent=False)

    def _key(self, head: Tensor, rel: Tensor, tail: Tensor | int) -> Tensor:
        return (head * (2 * self.num_relations) + rel) * self.num_nodes + tail

    def _span(self, head: Tensor, rel: Tensor) -> tuple[Tensor, Tensor]:
        first = self._key(head, rel, 0)
        start = torch.searchsorted(self.keys, first)
        return start, torch.searchsorted(self.keys, first + self.num_nodes) - start

    def has(self, head: Tensor, rel: Tensor, tail: Tensor) -> Tensor:
        return locate(self.keys, self._key(head, rel, tail))[1]

    def count(self, head: Tensor, rel: Tensor) -> Tensor:
        """The number of answers to each (head, rel, ?)."""
        return self._span(head, rel)[1]

    def answers(self, head: Tensor, rel: Tensor, most: int = 2**62) -> tuple[Segments, Tensor]:
        """Up to `most` answers to each (head, rel, ?), one segment a query."""
        start, count = self._span(head, rel)
        segments, position = expand(start, count.clamp(max=most))
        return segments, pick(self.keys, position) % self.num_nodes

    def stated(self, head: Tensor, rel: Tensor, query: Tensor, node: Tensor) -> Tensor:
        """The positions i at which `node[i]` answers the query numbered `query[i]`."""
        most = 8192  # listing a hub's answers would cost more than searching for each candidate
        segments, answer = self.answers(head, rel, most)
        size, hub = self.num_nodes, segments.ptr.diff() == most
        keys = torch.add(node, query, alpha=size)
        found = find(segments.row * size + answer, keys, len(head) * size)
        if not hub.any():
            return found
        index = where(pick(hub, query))
        own = pick(query, index)
        index = index[self.has(pick(head, own), pick(rel, own), pick(node, index))]
        return torch.cat([found, index]).unique()


class GraphIndex(Facts):
    """The graph that a walker sees: a CSR list of each entity's actions.

    Relations 0 to R - 1 are the user's, R to 2R - 1 their inverses, 2R is STOP and 2R + 1 is
    NO_ANSWER. An entity's first action is its STOP. Repeated triples count once.

    Args:
        triples: Head, relation and tail rows, [3, n].
        max_actions: The most edges that an entity keeps. Its relations take turns, each giving
            its best-connected destination first, so a rare relation outlasts a common one.
        exclude: Relations that are known as facts but never walked.
        no_answer: Adds one more entity, `sink`, as every entity's second action.
    """

    edge_ptr: Tensor  # [N + 1]: each entity's edges, in `keys` and in `links`
    links: Tensor  # the edges again, sorted by head, tail and relation
    group_ptr: Tensor  # [N + 1]: each entity's distinct relations, in the next two
    group_rel: Tensor
    group_size: Tensor
    reflexive: Tensor  # [2R]: whether a relation ever joins an entity to itself
    repeats: Tensor  # [2R]: the share of a relation's edges that are not their source's first
    ptr: Tensor  # [N + 1]: each entity's actions, in the next four
    rel: Tensor
    dest: Tensor
    fan_out: Tensor  # log of the number of edges of this relation that leave the source
    fan_in: Tensor  # the same for those that enter the destination

    def __init__(
        self,
        triples: Tensor,
        num_nodes: int,
        num_relations: int,
        max_actions: int | None = None,
        exclude: Sequence[int] = (),
        no_answer: bool = False,
    ) -> None:
        super().__init__(triples, num_nodes + no_answer, num_relations)
        self.stop = 2 * num_relations
        self.sink = num_nodes if no_answer else None
        nodes = self.num_nodes

        group, dest = self.keys // nodes, self.keys % nodes
        group, size = group.unique_consecutive(return_counts=True)
        group_node, group_rel = group // self.stop, group % self.stop
        source, rel = group_node.repeat_interleave(size), group_rel.repeat_interleave(size)
        fan_out = size.float().log().repeat_interleave(size)
        # Sorted by their inverses' keys, edges fall into the places that those inverses hold.
        fan_in = pick(fan_out, self._key(dest, invert(rel, num_relations), source).argsort())
        groups = torch.bincount(group_rel, minlength=self.stop)
        self._keep(
            edge_ptr=offsets(torch.bincount(source, minlength=nodes)),
            links=((source * nodes + dest) * self.stop + rel).sort().values,
            group_ptr=offsets(torch.bincount(group_node, minlength=nodes)),
            group_rel=group_rel,
            group_size=size,
            repeats=1 - groups / torch.bincount(rel, minlength=self.stop).clamp(min=1),
            reflexive=torch.bincount(rel[source == dest], minlength=self.stop) > 0,
        )

        walked = ~torch.isin(rel % num_relations, rel.new_tensor(list(exclude)))
        dropped = self._over_limit(source, rel, dest, walked, max_actions)
        self.dropped_edges = len(dropped)
        kept = where(walked.index_fill_(0, dropped, False))
        self._lay_out(*(pick(value, kept) for value in (source, rel, dest, fan_out, fan_in)))

    def _over_limit(
        self, source: Tensor, rel: Tensor, dest: Tensor, walked: Tensor, limit: int | None
    ) -> Tensor:
        if limit is None:
            return source[:0]
        degree = self.edge_ptr.diff()
        edge = where(walked & pick(degree > limit, source))
        source = pick(source, edge)
        sizes = (source * self.stop + pick(rel, edge)).unique_consecutive(return_counts=True)[1]
        groups, turn = expand(torch.zeros_like(sizes), sizes)
        edge = pick(
            edge, ((groups.row << 32) - pick(degree, pick(dest, edge))).argsort(stable=True)
        )
        edge = pick(edge, ((source << 32) + turn).argsort(stable=True))
        counts = source.unique_consecutive(return_counts=True)[1]
        return edge[expand(torch.zeros_like(counts), counts)[1] >= limit]

    def _lay_out(
        self, source: Tensor, rel: Tensor, dest: Tensor, fan_out: Tensor, fan_in: Tensor
    ) -> None:
        special = torch.full_like(self.edge_ptr[1:], 1 if self.sink is None else 2)
        special[-1] = 1 if self.sink is not None else special[-1]  # the sink can only stay
        ptr = offsets(torch.bincount(source, minlength=self.num_nodes) + special)
        place = arange_like(source) + pick(special.cumsum(0), source)

        def column(value: Tensor, default: int) -> Tensor:
            return value.new_full((int(ptr[-1]),), default).index_copy_(0, place, value)

        self._keep(
            ptr=ptr,
            rel=column(rel, self.stop + 1).index_fill_(0, ptr[:-1], self.stop),
            dest=column(dest, self.sink or 0).index_copy_(0, ptr[:-1], arange_like(special)),
            fan_out=column(fan_out, 0),
            fan_in=column(fan_in, 0),
        )

    def degree(self, node: Tensor) -> Tensor:
        """Edges in and out, before any action limit."""
        return pick(self.edge_ptr, node + 1) - pick(self.edge_ptr, node)

    def neighbours(self, node: Tensor) -> tuple[Segments, Tensor]:
        """The far end of each node's edges, before any action limit."""
        segments, position = expand_rows(self.edge_ptr, node)
        return segments, pick(self.keys, position) % self.num_nodes

    def between(self, head: Tensor, tail: Tensor) -> tuple[Segments, Tensor]:
        """The relations that lead from each head straight to its tail."""
        first = (head * self.num_nodes + tail) * self.stop
        start = torch.searchsorted(self.links, first)
        segments, position = expand(
            start, torch.searchsorted(self.links, first + self.stop) - start
        )
        return segments, pick(self.links, position) % self.stop

    def profile(self, node: Tensor) -> tuple[Segments, Tensor, Tensor]:
        """Each node's distinct relations, and how many edges it has of each."""
        segments, position = expand_rows(self.group_ptr, node)
        return segments, pick(self.group_rel, position), pick(self.group_size, position)
