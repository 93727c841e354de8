"""One batch of queries on a graph: which actions are legal, and where they lead."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_mhr.graph.index import GraphIndex, invert
from torch_mhr.segments import (
    Segments,
    arange_like,
    compact,
    distinct,
    expand_rows,
    locate,
    pick,
    where,
)
from torch_mhr.walk.choice import Choice
from torch_mhr.walk.policy import Memory, Moves, Policy, Unrolled

# A hidden action gets a logit so low that its probability is exactly zero. A hidden STOP's is
# less low, so that an entity whose actions are all hidden can still stay where it is.
_HIDDEN, _HIDDEN_STOP = -1e9, -1e6


class Prefixes(NamedTuple):
    """Distinct partial paths, sorted by query."""

    query: Tensor
    node: Tensor
    previous: Tensor  # the entity before `node`
    edges: Tensor  # [prefixes, steps so far]: positions in the index's action list
    log_prob: Tensor
    history: Tensor | None  # each one's row in `memory`; None if each has its own
    memory: Memory
    intent: Tensor  # the policy's last hidden layer


class Actions(NamedTuple):
    """Every action of some prefixes, one segment a prefix."""

    segments: Segments
    edge: Tensor
    dest: Tensor
    choice: Choice
    table: Tensor  # entity vectors
    col: Tensor  # each destination's row in `table`

    @property
    def stops(self) -> Tensor:
        return self.segments.ptr[:-1]


@dataclass(frozen=True)
class Hidden:
    """Edges between each query's head and tail that may not be walked in either direction."""

    tail: Tensor
    keys: Tensor  # sorted query · 2R + relation, from the head's side
    cut: Tensor  # whether no edge between the two is left

    @classmethod
    def between(
        cls, graph: GraphIndex, head: Tensor, rel: Tensor, tail: Tensor, twins: Tensor | None
    ) -> "Hidden":
        """Hides the query's edge and its `twins` (sorted query · 2R + twin), or all if None."""
        segments, link = graph.between(head, tail)
        asked = segments.spread(rel)

        def restates(other: Tensor) -> Tensor:
            if twins is None:
                return torch.ones_like(other, dtype=torch.bool)
            return (other == asked) | locate(twins, asked * graph.stop + other)[1]

        loop = segments.spread(head == tail)
        hide = restates(link) | (loop & restates(invert(link, graph.num_relations)))
        cut = torch.bincount(segments.row[~hide], minlength=len(head)) == 0
        return cls(tail, (segments.row * graph.stop + link)[hide], cut)

    def only(self, queries: Tensor, graph: GraphIndex) -> "Hidden":
        """The same, for the queries in a mask alone."""
        keys = self.keys[pick(queries, self.keys // graph.stop)]
        return Hidden(self.tail, keys, self.cut & queries)


class Episode:
    """Walks `graph` under `policy` for the queries (head, rel, ?).

    Args:
        hidden: Edges to hide at every step.
        skip_known: Whether to hide, at the last step, answers that the graph already states.
        table: Every entity's vector, if it has been computed in advance.
    """

    def __init__(
        self,
        policy: Policy,
        graph: GraphIndex,
        head: Tensor,
        rel: Tensor,
        hidden: Hidden | None = None,
        skip_known: bool = False,
        table: Tensor | None = None,
    ) -> None:
        self.policy, self.settings, self.graph = policy, policy.settings, graph
        self.head, self.rel, self.hidden, self.skip_known = head, rel, hidden, skip_known
        self.table = None if hidden is not None and self.settings.structure else table
        self.net = Unrolled(policy, rel)
        # With structure, a query's two ends need vectors of their own that omit its hidden edges.
        if hidden is not None and self.settings.structure:
            query, link = hidden.keys // graph.stop, hidden.keys % graph.stop
            back = (query + len(head)) * graph.stop + invert(link, graph.num_relations)
            without = torch.cat([hidden.keys, back.sort().values])
            self.ends = policy.entities(graph, torch.cat([head, hidden.tail]), without)
        else:
            self.ends = policy.entities(graph, head)

    def start(self) -> Prefixes:
        query, head = arange_like(self.head), self.head
        first = self.rel if self.settings.structure else torch.full_like(query, self.policy.start)
        # Without structure the LSTM never sees the query's relation, so queries that share a
        # head share histories. Training's few samples overlap too little to gain from it.
        history, own = None, query
        if not (self.settings.structure or self.policy.training):
            history, own = distinct(head)
        state = self.net.step(None, Moves(own, first[own], own), self.ends, query, history)
        edges, log_prob = query.new_zeros(len(query), 0), self.ends.new_zeros(len(query))
        return Prefixes(query, head, torch.full_like(query, -1), edges, log_prob, history, *state)

    def advance(self, prefixes: Prefixes, actions: Actions, chosen: Tensor) -> Prefixes:
        """The prefixes that the actions at the sorted positions `chosen` make."""
        parent, edge = pick(actions.segments.row, chosen), pick(actions.edge, chosen)
        query, history = pick(prefixes.query, parent), None
        moves = Moves(parent, pick(self.graph.rel, edge), pick(actions.col, chosen))
        if prefixes.history is not None:
            before = pick(prefixes.history, parent)
            history, own = distinct(before * len(self.graph.rel) + edge)
            moves = Moves(*(pick(value, own) for value in (before, moves.rel, moves.col)))
        return Prefixes(
            query,
            pick(actions.dest, chosen),
            pick(prefixes.node, parent),
            torch.cat([pick(prefixes.edges, parent), edge[:, None]], dim=1),
            pick(prefixes.log_prob, parent) + actions.choice.log_prob(chosen),
            history,
            *self.net.step(prefixes.memory, moves, actions.table, query, history),
        )

    def actions(self, prefixes: Prefixes, entropy: bool = False) -> Actions:
        """Eq. 2, with the logit split into a relation term and an entity term."""
        graph, net, x = self.graph, self.net, prefixes.intent
        segments, edge = expand_rows(graph.ptr, prefixes.node)
        rel, dest = pick(graph.rel, edge), pick(graph.dest, edge)

        def leading_to(node: Tensor) -> tuple[Tensor, Tensor]:
            index = where(dest == segments.spread(node))
            return index, pick(segments.row, index)

        if self.table is None and len(dest) > 4 * graph.num_nodes:  # most entities are in play
            self.table = self.policy.every_entity(graph)
        if self.table is None:
            nodes, col = compact(dest, graph.num_nodes)
            table = self.policy.entities(graph, nodes)
        else:
            table, col = self.table, dest
        if self.settings.structure:
            home, home_row = leading_to(pick(self.head, prefixes.query))
            if self.hidden is not None:
                goal, goal_row = leading_to(pick(self.hidden.tail, prefixes.query))
                tails = len(table) + len(self.head) + pick(prefixes.query, goal_row)
                col = col.index_copy(0, goal, tails)
                col[home] = len(table) + pick(prefixes.query, home_row)
                table = torch.cat([table, self.ends])

        logit = net.match(x, net.to_rel, self.policy.rel_emb.weight, segments, rel)
        logit = logit + net.match(x, net.to_entity, table, segments, col)
        if self.settings.structure:
            back, back_row = leading_to(prefixes.previous)
            spread, homing, backing = F.linear(x, *net.to_extra).t().contiguous()
            logit.addcmul_(segments.spread(spread), pick(graph.fan_out, edge).to(logit))
            bonus = torch.cat([pick(homing, home_row), pick(backing, back_row)])
            logit.index_add_(0, torch.cat([home, back]), bonus)

        hide = self._hidden_actions(prefixes, segments, rel, dest)
        if len(hide):
            floor = torch.where(pick(rel, hide) == graph.stop, _HIDDEN_STOP, _HIDDEN)
            # A hidden action has no probability, so no gradient reaches its logit anyway.
            logit.detach().index_copy_(0, hide, floor.to(logit))
        return Actions(segments, edge, dest, Choice.of(logit, segments, entropy), table, col)

    def _hidden_actions(
        self, prefixes: Prefixes, segments: Segments, rel: Tensor, dest: Tensor
    ) -> Tensor:
        graph, query, node = self.graph, prefixes.query, prefixes.node
        step, stops = prefixes.edges.size(1), segments.ptr[:-1]
        parts = [rel[:0]]
        if self.hidden is not None:
            head, tail = pick(self.head, query), pick(self.hidden.tail, query)
            at_end = where((node == head) | (node == tail))
            own, index = expand_rows(segments.ptr, at_end)
            index = index[pick(dest, index) == own.spread(pick(head + tail - node, at_end))]
            index = index[pick(rel, index) < graph.stop]
            row, link = pick(segments.row, index), pick(rel, index)
            link = torch.where(pick(node == head, row), link, invert(link, graph.num_relations))
            parts.append(index[locate(self.hidden.keys, pick(query, row) * graph.stop + link)[1]])

        # Hindsight has no reward to teach it that some STOPs can never be right.
        hindsight = self.settings.objective == "hindsight"
        if hindsight and step == 0:
            parts.append(stops)
        if self.skip_known and step == self.settings.max_hops - 1:
            parts.append(self._known(segments.spread(query), dest))
        elif self.skip_known and hindsight:
            parts.append(pick(stops, self._known(query, node)))
        return torch.cat(parts)

    def _known(self, query: Tensor, node: Tensor) -> Tensor:
        index = self.graph.stated(self.head, self.rel, query, node)
        if self.hidden is None:
            return index
        return index[pick(node, index) != pick(self.hidden.tail, pick(query, index))]

    def padded(self, prefixes: Prefixes) -> Tensor:
        """The prefixes' edges as [prefixes, T - 1]. Action 0, a STOP, is the padding."""
        return F.pad(prefixes.edges, (0, self.settings.max_hops - 1 - prefixes.edges.size(1)))
