"""`Graph`: what a walker walks, apart from any weights."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from torch_mhr.graph.index import Sizes, TripleSet, invert, with_inverses
from torch_mhr.segments import (
    Segments,
    arange_like,
    expand,
    expand_rows,
    find,
    locate,
    marked,
    offsets,
    pick,
    where,
)


class Hidden(NamedTuple):
    """Edges between each query's head and tail that the query must not see."""

    head: Tensor  # [queries]
    tail: Tensor
    keys: Tensor  # sorted query · 2R + relation, from the head's side
    cut: Tensor  # [queries]: whether no edge between the two is left


class Steering(NamedTuple):
    """What a search must keep its paths to. Counts and profiles still see the whole graph."""

    relations: Tensor  # [2R + 2]: those that a path may take
    entities: Tensor  # [N]: those that it may touch
    inner: Tensor  # [N]: those that it may pass through


class Graph(TripleSet):
    """Triples, their inverses and entity types, with a CSR list of each entity's actions.

    Relations 0 to R - 1 are the user's, R to 2R - 1 their inverses, 2R is STOP and 2R + 1 is
    NO_ANSWER. An entity's first action is its STOP. Repeated triples count once.

    `hiding` gives a view for one batch of queries. Methods that take `query`, each item's place
    in that batch, then answer as if the query's hidden edges had never been there.

    Args:
        triples: Head, relation and tail rows, [3, n].
        max_actions: The most edges that an entity keeps. Its relations take turns, each giving
            its best-connected destination first, so a rare relation outlasts a common one.
        exclude: Relations that are known as facts but never walked.
        no_answer: Adds one more entity, `sink`, as every entity's second action.
        node_type: Each entity's type, [num_nodes].
        given: How many of the entities and relations are the user's. The further relations are
            derived from features, and the further entities are attribute values.
    """

    def __init__(
        self,
        triples: Tensor,
        num_nodes: int,
        num_relations: int,
        max_actions: int | None = None,
        exclude: Sequence[int] = (),
        no_answer: bool = False,
        node_type: Tensor | None = None,
        given: Sizes | None = None,
    ) -> None:
        super().__init__(triples, num_nodes + no_answer, num_relations)
        self.triples, self.node_type = triples, node_type
        self._arguments = num_nodes, num_relations, max_actions, exclude, no_answer
        self.given = given or Sizes(num_nodes, num_relations)
        self.stop = 2 * num_relations
        self.sink = num_nodes if no_answer else None
        self.hidden: Hidden | None = None
        self.steering: Steering | None = None
        self.memo: dict[str, Any] = {}  # for what features derive from the edges; views share it
        nodes = self.num_nodes

        group, dest = self.keys // nodes, self.keys % nodes
        group, size = group.unique_consecutive(return_counts=True)
        source = (group // self.stop).repeat_interleave(size)
        # Each entity's distinct relations, and how many edges it has of each.
        self.group_ptr = offsets(torch.bincount(group // self.stop, minlength=nodes))
        self.group_rel, self.group_size = group % self.stop, size
        rel = self.group_rel.repeat_interleave(size)
        # Each entity's edges: in `keys` by relation, and in `links` by their other end.
        self.edge_ptr = offsets(torch.bincount(source, minlength=nodes))
        self.links = ((source * nodes + dest) * self.stop + rel).sort().values
        # [2R]: edges; the share that are not their source's first; whether any is a loop.
        self.rel_size = torch.bincount(rel, minlength=self.stop)
        groups = torch.bincount(self.group_rel, minlength=self.stop)
        self.repeats = 1 - groups / self.rel_size.clamp(min=1)
        self.reflexive = torch.bincount(rel[source == dest], minlength=self.stop) > 0
        self.walkable = ~torch.isin(
            arange_like(groups) % num_relations, rel.new_tensor(list(exclude))
        )
        self.derived = arange_like(groups) % num_relations >= self.given.num_relations
        self.bare: Any = None  # with derived relations, a mask of the entities that have no facts
        if self.given.num_relations < num_relations:
            self.bare = ~marked(source[~pick(self.derived, rel)], nodes)
            self.bare[self.given.num_nodes :] = False
        if node_type is not None:
            self.num_types = int(node_type.max()) + 1
            self.signatures = self._signature(source, rel, dest).unique()
            if self.bare is not None:
                self._allow_untyped(source[~pick(self.derived, rel)])

        fan_out = size.float().log().repeat_interleave(size)
        # Sorted by their inverses' keys, edges fall into the places that those inverses hold.
        fan_in = pick(fan_out, self._key(dest, invert(rel, num_relations), source).argsort())
        walked = pick(self.walkable, rel)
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
        special[-1] = 1  # the sink can only stay
        self.ptr = ptr = offsets(torch.bincount(source, minlength=self.num_nodes) + special)
        place = arange_like(source) + pick(special.cumsum(0), source)

        def column(value: Tensor, default: int) -> Tensor:
            return value.new_full((int(ptr[-1]),), default).index_copy_(0, place, value)

        self.rel = column(rel, self.stop + 1).index_fill_(0, ptr[:-1], self.stop)
        self.dest = column(dest, self.sink or 0).index_copy_(0, ptr[:-1], arange_like(special))
        # Log of how many edges of the action's relation leave its source, and enter its end.
        self.fan_out, self.fan_in = column(fan_out, 0), column(fan_in, 0)

    def with_triples(self, triples: Tensor) -> "Graph":
        """The same entities, relations and limits, with other edges."""
        return Graph(triples, *self._arguments, self.node_type, self.given)

    def facts(self) -> "Graph":
        """The same view without the derived edges."""
        if self.bare is None:
            return self
        if "facts" not in self.memo:
            stated = self.triples[1] < self.given.num_relations
            with torch.inference_mode(False):  # training may use it later
                self.memo["facts"] = (
                    None if stated.all() else self.with_triples(self.triples[:, stated])
                )
        view = copy.copy(self.memo["facts"] or self)
        view.hidden = self.hidden
        return view

    def either_bare(self, head: Tensor, tail: Tensor) -> Tensor:
        return pick(self.bare, head) | pick(self.bare, tail)

    def adding(self, triples: Tensor) -> "Graph":
        """A graph that also has `triples`, [3, n]."""
        return self.with_triples(torch.cat([self.triples, triples], dim=1))

    def hiding(
        self, head: Tensor, rel: Tensor, tail: Tensor, twins: Tensor, wholly: Tensor, alone: Tensor
    ) -> Self:
        """A view in which each query's own edge is hidden, with those that restate it.

        Args:
            twins: Sorted keys q · 2R + r: relation r restates q.
            wholly: The queries for which every fact between the two ends is hidden.
            alone: The queries whose twins stay.
        """
        segments, link = self.between(head, tail)
        asked, with_twins = segments.spread(rel), segments.spread(~alone)

        def restates(other: Tensor) -> Tensor:
            return (other == asked) | (locate(twins, asked * self.stop + other)[1] & with_twins)

        loop = segments.spread(head == tail)
        hide = restates(link) | (loop & restates(invert(link, self.num_relations)))
        hide |= segments.spread(wholly) & ~pick(self.derived, link)
        cut = torch.bincount(segments.row[~hide], minlength=len(head)) == 0
        view = copy.copy(self)
        view.hidden = Hidden(head, tail, (segments.row * self.stop + link)[hide], cut)
        return view

    def steered(self, steering: Steering) -> Self:
        view = copy.copy(self)
        view.steering = steering
        return view

    def allows(self, node: Tensor, rel: Tensor, dest: Tensor, first: Tensor | bool) -> Tensor:
        """Whether a path may take each edge, as its `first` hop or as a later one."""
        if self.steering is None:
            return torch.ones_like(node, dtype=torch.bool)
        relations, entities, inner = self.steering
        leaves = pick(entities, node) & (pick(inner, node) | first)
        return (leaves & pick(relations, rel) & pick(entities, dest)) | (rel >= self.stop)

    def joins(self, head: Tensor, rel: Tensor, tail: Tensor) -> Tensor:
        """The positions i at which `rel[i]` may join the types of `head[i]` and `tail[i]`."""
        if self.node_type is None:
            return arange_like(head)
        return find(
            self.signatures, self._signature(head, rel, tail), self.num_types**2 * self.stop
        )

    def restated(self, triples: Tensor, twins: Tensor) -> Tensor:
        """Whether the graph states a twin of each triple; `twins` are as for `hiding`."""
        head, rel, tail = triples
        segments, link = self.between(head, tail)
        found = locate(twins, segments.spread(rel) * self.stop + link)[1]
        return marked(segments.row[found], len(head))

    def lost(self, node: Tensor, rel: Tensor, query: Tensor) -> Tensor:
        """The positions i at which one edge (node[i], rel[i], ·) is hidden from `query[i]`."""
        if self.hidden is None:
            return node[:0]
        at_head = node == pick(self.hidden.head, query)
        index = where((at_head | (node == pick(self.hidden.tail, query))) & (rel < self.stop))
        rel = pick(rel, index)
        link = rel.where(pick(at_head, index), invert(rel, self.num_relations))
        return index[locate(self.hidden.keys, pick(query, index) * self.stop + link)[1]]

    def hides(self, node: Tensor, rel: Tensor, dest: Tensor, query: Tensor) -> Tensor:
        """The positions i at which the edge (node[i], rel[i], dest[i]) is hidden."""
        index = self.lost(node, rel, query)
        if self.hidden is None:
            return index
        ends = pick(self.hidden.head + self.hidden.tail, pick(query, index))
        return index[pick(node, index) + pick(dest, index) == ends]

    def _seen(
        self, segments: Segments, query: Tensor | None, *edges: Tensor
    ) -> tuple[Segments, Tensor | slice]:
        """The layout of (node a segment, rel, dest) edges without the hidden, and which stay."""
        if self.hidden is None or query is None:
            return segments, slice(None)
        gone = self.hides(segments.spread(edges[0]), edges[1], edges[2], segments.spread(query))
        keep = torch.ones_like(segments.row, dtype=torch.bool).index_fill_(0, gone, False)
        return Segments.from_rows(segments.row[keep], len(query)), keep

    def _less_lost(self, count: Tensor, node: Tensor, rel: Tensor, query: Tensor | None) -> Tensor:
        if self.hidden is not None and query is not None:
            count[self.lost(node, rel, query)] -= 1
        return count

    def count(self, head: Tensor, rel: Tensor, query: Tensor | None = None) -> Tensor:
        return self._less_lost(super().count(head, rel), head, rel, query)

    def answers(
        self, head: Tensor, rel: Tensor, most: Any = 2**62, query: Tensor | None = None
    ) -> tuple[Segments, Tensor]:
        segments, tail = super().answers(head, rel, most)
        if self.hidden is None:
            return segments, tail
        segments, keep = self._seen(segments, query, head, segments.spread(rel), tail)
        return segments, tail[keep]

    def stated(self, head: Tensor, rel: Tensor, query: Tensor, node: Tensor) -> Tensor:
        index = super().stated(head, rel, query, node)
        if self.hidden is None:
            return index
        return index[pick(node, index) != pick(self.hidden.tail, pick(query, index))]

    def degree(self, node: Tensor, query: Tensor | None = None) -> Tensor:
        """Edges in and out, before any action limit."""
        degree = pick(self.edge_ptr, node + 1) - pick(self.edge_ptr, node)
        if self.hidden is None or query is None:
            return degree
        head, tail, keys, _ = self.hidden
        gone = pick(torch.bincount(keys // self.stop, minlength=len(head)), query)
        return degree - gone * ((node == pick(head, query)) | (node == pick(tail, query)))

    def neighbours(self, node: Tensor) -> tuple[Segments, Tensor]:
        """The far end of each node's edges, hidden or not, before any action limit."""
        segments, position = expand_rows(self.edge_ptr, node)
        return segments, pick(self.keys, position) % self.num_nodes

    def edges_of(
        self, node: Tensor, query: Tensor | None = None
    ) -> tuple[Segments, Tensor, Tensor]:
        """The relation and the far end of each node's edges, before any action limit."""
        segments, position = expand_rows(self.edge_ptr, node)
        keys = pick(self.keys, position)
        rel, dest = keys // self.num_nodes % self.stop, keys % self.num_nodes
        segments, keep = self._seen(segments, query, node, rel, dest)
        return segments, rel[keep], dest[keep]

    def between(
        self, head: Tensor, tail: Tensor, query: Tensor | None = None
    ) -> tuple[Segments, Tensor]:
        """The relations that lead from each head straight to its tail."""
        first = (head * self.num_nodes + tail) * self.stop
        start = torch.searchsorted(self.links, first)
        segments, position = expand(
            start, torch.searchsorted(self.links, first + self.stop) - start
        )
        rel = pick(self.links, position) % self.stop
        if self.hidden is None:
            return segments, rel
        segments, keep = self._seen(segments, query, head, rel, segments.spread(tail))
        return segments, rel[keep]

    def profile(self, node: Tensor, query: Tensor | None = None) -> tuple[Segments, Tensor, Tensor]:
        """Each node's distinct relations, and how many edges it has of each."""
        segments, position = expand_rows(self.group_ptr, node)
        rel, count = pick(self.group_rel, position), pick(self.group_size, position)
        if self.hidden is None or query is None:
            return segments, rel, count
        keep = where(self._less_lost(count, segments.spread(node), rel, segments.spread(query)))
        return Segments.from_rows(segments.row[keep], len(node)), rel[keep], count[keep]

    def fan(self, action: Tensor, query: Tensor, backwards: bool = False) -> Tensor:
        """`fan_out` or, `backwards`, `fan_in` of some positions in the list of actions."""
        fan = pick(self.fan_in if backwards else self.fan_out, action)
        if self.hidden is None:
            return fan
        rel = pick(self.rel, action)
        if backwards:
            node = pick(self.dest, action)
            rel = invert(rel, self.num_relations).where(rel < self.stop, rel)
        else:
            node = torch.searchsorted(self.ptr, action, right=True) - 1
        index = self.lost(node, rel, query)
        return fan.index_copy_(0, index, pick(fan, index).expm1().clamp(min=1).log())

    def _signature(self, head: Tensor, rel: Tensor, tail: Tensor) -> Tensor:
        assert self.node_type is not None
        kinds = pick(self.node_type, head) * self.num_types + pick(self.node_type, tail)
        return kinds * self.stop + rel

    def _allow_untyped(self, linked: Tensor) -> None:
        """No fact says what a type of entities without facts goes with, so it goes with any."""
        kinds, size = self.node_type, self.num_types
        assert kinds is not None
        free = where(marked(kinds[self.bare[: len(kinds)]], size) & ~marked(kinds[linked], size))
        pair, rel = self.signatures // self.stop, self.signatures % self.stop
        pairs = free[:, None] * size + pair % size, pair // size * size + free[:, None]
        more = [(own * self.stop + rel).flatten() for own in pairs]
        self.signatures = torch.cat([self.signatures, *more]).unique()

    def type_pairs(self, rel: int) -> list[tuple[int, int]]:
        """The types of head and tail that a relation joins."""
        kinds = self.signatures[self.signatures % self.stop == rel] // self.stop
        return [divmod(pair, self.num_types) for pair in kinds.tolist()]

    def new_answers(self, head: Tensor, rel: Tensor, query: Tensor, node: Tensor) -> Tensor:
        """The positions i at which `node[i]` may be offered to the query numbered `query[i]`.

        The graph does not state it, and the relation joins those two types somewhere. The head is
        its own answer only if the relation has such loops.
        """
        keep = node != pick(head.masked_fill(pick(self.reflexive, rel), -1), query)
        if self.given.num_nodes < self.num_nodes:
            keep &= node < self.given.num_nodes
        index = where(keep.index_fill_(0, self.stated(head, rel, query, node), False))
        if self.node_type is None:
            return index
        query = pick(query, index)
        return index[self.joins(pick(head, query), pick(rel, query), pick(node, index))]

    def to_pyg(self) -> tuple[Tensor, Tensor]:
        """`edge_index` and `edge_type` of the walkable facts, less all that any query hides.

        Inverses are at r + R for the user's R relations.
        """
        keys = self.keys
        if self.hidden is not None:
            query, link = self.hidden.keys // self.stop, self.hidden.keys % self.stop
            gone = torch.stack([pick(self.hidden.head, query), link, pick(self.hidden.tail, query)])
            gone = self._key(*with_inverses(gone, self.num_relations))
            keep = torch.ones_like(keys, dtype=torch.bool)
            keys = keys[keep.index_fill_(0, torch.searchsorted(keys, gone), False)]
        keys = keys[pick(self.walkable & ~self.derived, keys // self.num_nodes % self.stop)]
        group, dest = keys // self.num_nodes, keys % self.num_nodes
        rel, derived = group % self.stop, self.num_relations - self.given.num_relations
        return torch.stack([group // self.stop, dest]), rel - derived * (rel >= self.num_relations)
