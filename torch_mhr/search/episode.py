"""One batch of queries on a graph: which actions are legal, and where they lead."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_mhr.graph.graph import Graph
from torch_mhr.nn.action_net import Cues
from torch_mhr.nn.encoder import EntityEncoder
from torch_mhr.nn.policy import Moves, Options, Policy
from torch_mhr.nn.rows import Rows
from torch_mhr.search.choice import Choice
from torch_mhr.segments import (
    Segments,
    arange_like,
    compact,
    distinct,
    expand_rows,
    marked,
    pick,
    where,
)
from torch_mhr.settings import WalkerSettings

# A hidden action gets a logit so low that its probability is exactly zero. A hidden STOP's is
# less low, so that an entity whose actions are all hidden can still stay where it is.
_HIDDEN, _HIDDEN_STOP = -1e9, -1e6


class Prefixes(NamedTuple):
    """Distinct partial paths, sorted by query."""

    query: Tensor
    node: Tensor
    previous: Tensor  # the entity before `node`
    edges: Tensor  # [prefixes, steps so far]: positions in the graph's list of actions
    log_prob: Tensor
    moves: Moves


class Actions(NamedTuple):
    """Every action of some prefixes, one segment a prefix."""

    segments: Segments
    edge: Tensor
    dest: Tensor
    choice: Choice
    entity: Rows  # each destination's vector
    state: Any  # the history's, after each of the prefixes' moves

    @property
    def stops(self) -> Tensor:
        return self.segments.ptr[:-1]


class Episode:
    """Walks `graph`, less the edges that it hides, under `policy` for the queries (head, rel, ?).

    Args:
        skip_known: Whether to hide, at the last step, answers that the graph already states.
        table: Every entity's vector, if it has been computed in advance.
    """

    def __init__(
        self,
        policy: Policy,
        graph: Graph,
        settings: WalkerSettings,
        head: Tensor,
        rel: Tensor,
        skip_known: bool = False,
        table: Tensor | None = None,
    ) -> None:
        self.policy, self.graph, self.settings = policy, graph, settings
        self.head, self.rel, self.skip_known = head, rel, skip_known
        self.table, self.own_ends, hidden = table, False, graph.hidden
        if not isinstance(policy.encoder, EntityEncoder):
            if table is None or hidden is not None:
                self.table = policy.every_entity(graph)
            self.ends = pick(self.table, head)  # type: ignore[arg-type]
        elif hidden is not None and settings.structure:
            # A profile that still counted a hidden edge would give the answer away, so each
            # query has vectors of its own for its two ends.
            ends, query = torch.cat([head, hidden.tail]), arange_like(head).repeat(2)
            self.ends, self.own_ends, self.table = policy.encoder(graph, ends, query), True, None
        else:
            self.ends = policy.encoder(graph, head)

    def start(self) -> Prefixes:
        query, head = arange_like(self.head), self.head
        first = self.rel if self.settings.structure else torch.full_like(query, self.policy.start)
        # Without structure the history never sees the query's relation, so queries that share a
        # head share moves. Training's few samples overlap too little to gain from it.
        shared, own = None, query
        if not (self.settings.structure or self.policy.training):
            shared, own = distinct(head)
        moves = Moves(first[own], Rows(self.ends, own), None, shared)
        edges, log_prob = (
            query.new_zeros(len(query), 0),
            self.policy.rel_emb.weight.new_zeros(len(query)),
        )
        return Prefixes(query, head, torch.full_like(query, -1), edges, log_prob, moves)

    def advance(self, prefixes: Prefixes, actions: Actions, chosen: Tensor) -> Prefixes:
        """The prefixes that the actions at the sorted positions `chosen` make."""
        parent, edge = pick(actions.segments.row, chosen), pick(actions.edge, chosen)
        before, made, shared = parent, chosen, None
        if prefixes.moves.of_prefix is not None:
            before = pick(prefixes.moves.of_prefix, parent)
            shared, own = distinct(before * len(self.graph.rel) + edge)
            before, made = pick(before, own), pick(chosen, own)
        rel = pick(self.graph.rel, pick(actions.edge, made))
        return Prefixes(
            pick(prefixes.query, parent),
            pick(actions.dest, chosen),
            pick(prefixes.node, parent),
            torch.cat([pick(prefixes.edges, parent), edge[:, None]], dim=1),
            pick(prefixes.log_prob, parent) + actions.choice.log_prob(chosen),
            Moves(rel, actions.entity.taken(made), Rows(actions.state, before), shared),
        )

    def actions(self, prefixes: Prefixes, entropy: bool = False) -> Actions:
        """Lists the prefixes' actions, and asks the policy for its choice among the legal ones."""
        graph, query = self.graph, prefixes.query
        segments, edge = expand_rows(graph.ptr, prefixes.node)
        rel, dest = pick(graph.rel, edge), pick(graph.dest, edge)
        entity, cues, illegal = self._vectors(dest), None, self._pointless(prefixes, segments, dest)

        def leading_to(node: Tensor) -> Tensor:
            return where(dest == segments.spread(node))

        if graph.steering is not None:
            illegal.append(self._forbidden(prefixes, segments, rel, dest))
        if self.settings.structure:
            home, back = leading_to(pick(self.head, query)), leading_to(prefixes.previous)
            cues = Cues(pick(graph.fan_out, edge), home, back)
        if graph.hidden is not None:  # only the actions that leave a query's two ends can change
            tail = pick(graph.hidden.tail, query)
            at_end = where((prefixes.node == pick(self.head, query)) | (prefixes.node == tail))
            own, index = expand_rows(segments.ptr, at_end)
            source, asking = (own.spread(pick(value, at_end)) for value in (prefixes.node, query))
            lost = graph.lost(source, pick(rel, index), asking)
            source, asking, index = (pick(value, lost) for value in (source, asking, index))
            illegal.append(index[graph.hides(source, pick(rel, index), pick(dest, index), asking)])
            if cues is not None:
                cues.fan_out.index_copy_(0, index, graph.fan(pick(edge, index), asking))
            if cues is not None and self.own_ends:
                goal, size = leading_to(tail), len(entity.table)
                at = entity.at.clone()  # type: ignore[union-attr]
                at[goal] = size + len(self.head) + pick(query, pick(segments.row, goal))
                at[cues.home] = size + pick(query, pick(segments.row, cues.home))
                entity = Rows(torch.cat([entity.table, self.ends]), at)

        options = Options(segments, rel, entity, cues)
        logit, state = self.policy(prefixes.moves, Rows(self.rel, query), options)
        if not getattr(self.policy.action_net, "takes_rows", False):
            logit = logit.to(prefixes.log_prob.dtype, copy=True)  # what follows works in place
        if len(hide := torch.cat(illegal)):
            floor = torch.where(pick(rel, hide) == graph.stop, _HIDDEN_STOP, _HIDDEN)
            # A hidden action has no probability, so no gradient reaches its logit anyway.
            logit.detach().index_copy_(0, hide, floor.to(logit))
        return Actions(segments, edge, dest, Choice.of(logit, segments, entropy), entity, state)

    def _vectors(self, node: Tensor) -> Rows:
        if self.table is None and len(node) > 4 * self.graph.num_nodes:  # most are in play
            self.table = self.policy.every_entity(self.graph)
        if self.table is not None:
            return Rows(self.table, node)
        nodes, at = compact(node, self.graph.num_nodes)
        return Rows(self.policy.encoder(self.graph, nodes), at)

    def _forbidden(
        self, prefixes: Prefixes, segments: Segments, rel: Tensor, dest: Tensor
    ) -> Tensor:
        """The actions that the graph's steering rules out."""
        graph = self.graph
        assert graph.steering is not None
        first = (graph.rel[prefixes.edges] == graph.stop).all(1)
        allowed = graph.allows(segments.spread(prefixes.node), rel, dest, segments.spread(first))
        # Where a path can neither go on nor end, it would only take a place in the beam.
        ending = where(allowed & ~pick(graph.steering.inner, dest) & (rel < graph.stop))
        query = pick(prefixes.query, pick(segments.row, ending))
        ends = graph.joins(pick(self.head, query), pick(self.rel, query), pick(dest, ending))
        allowed[ending] = marked(ends, len(ending))
        return where(~allowed)

    def _pointless(self, prefixes: Prefixes, segments: Segments, dest: Tensor) -> list[Tensor]:
        """The actions that would end a path where no new answer can be."""
        step, stops, parts = prefixes.edges.size(1), segments.ptr[:-1], [dest[:0]]
        stated = partial(self.graph.stated, self.head, self.rel)
        if self.settings.prunes_stops and step == 0:
            parts.append(stops)
        if self.skip_known and step == self.settings.max_hops - 1:
            parts.append(stated(segments.spread(prefixes.query), dest))
        elif self.skip_known and self.settings.prunes_stops:
            parts.append(pick(stops, stated(prefixes.query, prefixes.node)))
        return parts
