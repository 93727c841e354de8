"""Ids become names here, and a search's many paths become a few that are worth reading."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import pairwise

import torch
from torch import Tensor

from torch_mhr.data import Vocabulary
from torch_mhr.explain.results import Entity, Path, Relation, Step
from torch_mhr.graph.index import GraphIndex
from torch_mhr.segments import Segments, pick, segment_topk
from torch_mhr.walk.search import Ends

Walk = tuple[tuple[int, ...], tuple[int, ...], float]
"""A path's entities from the head on, its directed relations and its log-probability."""


def short_labels(labels: list[str]) -> list[str]:
    """The shortest endings that tell path-like names apart: /people/person/gender is gender."""
    parts = [
        re.split(r"\.?[/#]", text) if re.match(r"/|\w+://", text) else [text] for text in labels
    ]
    depth = [1] * len(labels)
    while True:
        endings = ["/".join(own[-n:]) for own, n in zip(parts, depth, strict=True)]
        uses = Counter(endings)
        grow = [i for i, text in enumerate(endings) if uses[text] > 1 or not text]
        grow = [i for i in grow if depth[i] < len(parts[i])]
        if not grow:
            return endings
        for i in grow:
            depth[i] += 1


def _is_plain(nodes: tuple[int, ...]) -> bool:
    # A path whose answer is the head has to come back to it.
    return len(set(nodes)) + (nodes[0] == nodes[-1]) == len(nodes)


def _without_cycles(walk: Walk) -> Walk:
    nodes, rels = [walk[0][0]], list[int]()
    for step, (node, rel) in enumerate(zip(walk[0][1:], walk[1], strict=True), 1):
        if node in nodes and not (step == len(walk[1]) and node == nodes[0]):
            keep = nodes.index(node)
            del nodes[keep + 1 :], rels[keep:]
        else:
            nodes.append(node)
            rels.append(rel)
    return tuple(nodes), tuple(rels), walk[2]


def distinct_walks(walks: list[Walk], most: int) -> list[Walk]:
    """Up to `most` of one answer's walks, which come best first.

    Cycles are left out or, if all have one, cut out. A detour around another walk is left out.
    Walks that follow a new rule go before further instances of one that is already shown.
    """
    plain = [walk for walk in walks if _is_plain(walk[0])] or list(map(_without_cycles, walks))
    # A single edge is passed by every walk, so it makes none of them a detour.
    routes = [set(nodes) for nodes, rels, _ in plain if len(rels) > 1]
    new_rules: dict[tuple[int, ...], Walk] = {}
    seen, repeats = set(), []
    for walk in plain:
        nodes, rels, _ = walk
        if nodes in seen or (len(rels) > 2 and any(map(set(nodes).__gt__, routes))):
            continue
        seen.add(nodes)
        if new_rules.setdefault(rels, walk) is not walk:
            repeats.append(walk)
        if len(new_rules) == most:
            break
    return sorted([*new_rules.values(), *repeats][:most], key=lambda walk: -walk[2])


def best_walks(
    graph: GraphIndex, ends: Ends, index: Tensor, group: Tensor, head: Tensor, most: int
) -> Iterator[list[Walk]]:
    """Each group's `most` likeliest walks, among the paths `index` that start at its `head`."""
    best = segment_topk(pick(ends.log_prob, index), group, len(head), most)
    paths, group = ends.paths(graph, pick(index, best)), pick(group, best)
    nodes = torch.cat([pick(head, group)[:, None], paths.node_index], dim=1)
    # Flat lists of numbers: thousands of small lists at once would set off the garbage collector.
    columns = paths.length, nodes.flatten(), paths.rel_type.flatten(), paths.log_prob
    length, route, rels, log_prob = (tuple(value.tolist()) for value in columns)
    hops = paths.rel_type.size(1)

    def walk(row: int) -> Walk:
        at, size = row * hops, length[row]
        return route[at + row : at + row + size + 1], rels[at : at + size], log_prob[row]

    bounds = Segments.from_rows(group, len(head)).ptr.tolist()
    return (list(map(walk, range(start, end))) for start, end in pairwise(bounds))


class Namer:
    """Makes named entities, relations and paths, for a walker of `num_relations` relations."""

    def __init__(self, vocabulary: Vocabulary, num_relations: int) -> None:
        self.vocabulary, self.num_relations = vocabulary, num_relations
        numbers = range(vocabulary.num_relations)
        labels = short_labels([vocabulary.relation_label(number) for number in numbers])
        self.relations = [Relation(n, vocabulary.relation_id(n), labels[n]) for n in numbers]
        self.entity = cache(self._entity)

    def _entity(self, number: int) -> Entity:
        names = self.vocabulary
        return Entity(
            number, names.entity_id(number), names.entity_label(number), names.entity_type(number)
        )

    def directed(self, rel: int) -> tuple[Relation, bool]:
        return self.relations[rel % self.num_relations], rel >= self.num_relations

    def path(self, walk: Walk) -> Path:
        entities, steps = list(map(self.entity, walk[0])), []
        for start, rel, end in zip(entities, walk[1], entities[1:], strict=False):
            relation, inverse = self.directed(rel)
            steps.append(
                Step(end, relation, start, True) if inverse else Step(start, relation, end, False)
            )
        return Path(tuple(steps), walk[2])
