"""`TripleSet`: triples and their inverses, sorted for look-ups."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_mhr.errors import InputError
from torch_mhr.segments import Segments, expand, find, locate, pick, where


class Sizes(NamedTuple):
    num_nodes: int
    num_relations: int

    def cover(self, triples: Tensor) -> Tensor:
        """Which of `triples`, [3, n], have ids below these sizes."""
        head, rel, tail = triples
        return (torch.maximum(head, tail) < self.num_nodes) & (rel < self.num_relations)


def invert(rel: Tensor, num_relations: int) -> Tensor:
    """Swaps each relation r with its inverse r + R."""
    return (rel + num_relations) % (2 * num_relations)


def directed_relations(relations: list[int], num_relations: int, device: torch.device) -> Tensor:
    """`relations`, or all if none is named, and then their inverses."""
    forward = torch.tensor(relations or range(num_relations), device=device)
    return torch.cat([forward, forward + num_relations])


def with_inverses(triples: Tensor, num_relations: int) -> Tensor:
    """Triples [3, n], then each one from its other end: [3, 2n]."""
    head, rel, tail = triples
    return torch.cat([triples, torch.stack([tail, invert(rel, num_relations), head])], dim=1)


class TripleSet:
    """A set of triples and their inverses, sorted by head, relation and tail."""

    def __init__(self, triples: Tensor, num_nodes: int, num_relations: int) -> None:
        if 2 * num_relations * num_nodes**2 >= 2**63:
            raise InputError(
                f"{num_nodes:,} entities with {num_relations:,} relations are past the limit: "
                "entities² × relations must stay below 2^62"
            )
        self.num_nodes, self.num_relations = num_nodes, num_relations
        self.keys = self._key(*with_inverses(triples, num_relations)).unique()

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

    def answers(self, head: Tensor, rel: Tensor, most: Any = 2**62) -> tuple[Segments, Tensor]:
        """Each (head, rel, ?)'s answers as a segment: up to `most`, a number or a tensor."""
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
