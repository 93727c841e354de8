"""Ids become names here, and a search's many paths become a few that are worth reading."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from torch_mhr.data import Vocabulary
from torch_mhr.derived.derivation import Derivation
from torch_mhr.explain.results import Entity, Path, Relation, Step
from torch_mhr.graph.columns import RowColumns
from torch_mhr.graph.derived import VALUE_TYPE
from torch_mhr.search import Candidates, Paths
from torch_mhr.segments import Segments, pick, segment_topk


class IdPath(NamedTuple):
    """A `Path` before it is named."""

    nodes: tuple[int, ...]  # from the head on
    rels: tuple[int, ...]  # directed
    log_prob: float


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


def _without_cycles(path: IdPath) -> IdPath:
    nodes, rels = [path.nodes[0]], list[int]()
    for step, (node, rel) in enumerate(zip(path.nodes[1:], path.rels, strict=True), 1):
        if node in nodes and not (step == len(path.rels) and node == nodes[0]):
            keep = nodes.index(node)
            del nodes[keep + 1 :], rels[keep:]
        else:
            nodes.append(node)
            rels.append(rel)
    return IdPath(tuple(nodes), tuple(rels), path.log_prob)


def distinct_paths(paths: list[IdPath], most: int) -> list[IdPath]:
    """Up to `most` of one answer's paths, which come best first and keep that order.

    Cycles are left out or, if all have one, cut out. A detour around another path is left out.
    Paths that follow a new rule are chosen before further instances of one that is shown.
    """
    plain = [path for path in paths if _is_plain(path.nodes)] or list(map(_without_cycles, paths))
    # A single edge is passed by every path, so it makes none of them a detour.
    longest = max((len(path.rels) for path in plain), default=0)
    routes = [set(nodes) for nodes, rels, _ in plain if 1 < len(rels) < longest]
    new_rules: dict[tuple[int, ...], int] = {}
    seen, repeats = set(), []
    for place, (nodes, rels, _) in enumerate(plain):
        if nodes in seen or (len(rels) > 2 and any(map(set(nodes).__gt__, routes))):
            continue
        seen.add(nodes)
        if new_rules.setdefault(rels, place) != place:
            repeats.append(place)
        if len(new_rules) == most:
            break
    return [plain[place] for place in sorted([*new_rules.values(), *repeats][:most])]


def id_paths(paths: Paths, head: Tensor) -> Iterator[IdPath]:
    """Each of `paths`, which start at their own `head`."""
    nodes = torch.cat([head[: len(paths), None], paths.node_index], dim=1)
    # Flat lists of numbers: thousands of small lists at once would set off the garbage collector.
    columns = paths.length, nodes.flatten(), paths.rel_type.flatten(), paths.log_prob
    length, route, rels, log_prob = (tuple(value.tolist()) for value in columns)
    hops = paths.rel_type.size(1)
    for row, size in enumerate(length):
        at = row * hops
        yield IdPath(route[at + row : at + row + size + 1], rels[at : at + size], log_prob[row])


def best_paths(
    candidates: Candidates, most: int, merit: Tensor | None = None
) -> Iterator[list[IdPath]]:
    """Each candidate's `most` best paths: by `merit`, one for each of its paths, or likeliest."""
    (path, owner), tree = candidates.paths, candidates.tree
    merit = pick(tree.log_prob, path) if merit is None else merit
    best = segment_topk(merit, owner, len(candidates), most)
    paths = tree.paths(candidates.graph, pick(path, best))
    rows = id_paths(paths, pick(candidates.head, paths.query))
    counts = Segments.from_rows(pick(owner, best), len(candidates)).ptr.diff().tolist()
    return (list(islice(rows, count)) for count in counts)


class Namer:
    """Makes named entities, relations and paths, for a walker of `num_relations` relations."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        num_relations: int,
        derivation: Derivation | None = None,
        columns: RowColumns | None = None,
    ) -> None:
        self.vocabulary, self.num_relations, self.derivation = vocabulary, num_relations, derivation
        self.columns, numbers = columns, range(vocabulary.num_relations)
        labels = short_labels([vocabulary.relation_label(number) for number in numbers])
        self.relations = [Relation(n, vocabulary.relation_id(n), labels[n]) for n in numbers]
        self._walked = list(self.relations)
        if derivation is not None:
            own = enumerate(derivation.relations, first := derivation.given.num_relations)
            self._walked[first:] = (Relation(n, name, name, kind) for n, (kind, name) in own)
        self.entity, self._derived_step = cache(self._entity), lru_cache(2**16)(self._derived)

    def _entity(self, number: int) -> Entity:
        names = self.vocabulary
        if self.derivation is not None and number >= names.num_entities:
            value = self.derivation.values[number - names.num_entities][1]
            return Entity(number, value, value, names.type_names and VALUE_TYPE or None)
        return Entity(
            number, names.entity_id(number), names.entity_label(number), names.entity_type(number)
        )

    def directed(self, rel: int) -> tuple[Relation, bool]:
        return self._walked[rel % self.num_relations], rel >= self.num_relations

    def _derived(self, step: Step) -> Step:
        """A reader needs its kind, not which of the kind's relations the walker took."""
        assert self.derivation is not None
        relation, kind = step.relation, step.relation.derived
        words = self.derivation.quote(step.head.number, relation.number, step.tail.number)
        name = relation.label if kind == "attribute" else kind or ""
        return step._replace(relation=relation._replace(id=name, label=name), words=words)

    def path(self, path: IdPath) -> Path:
        entities, steps = list(map(self.entity, path.nodes)), []
        for start, rel, end in zip(entities, path.rels, entities[1:], strict=False):
            relation, inverse = self.directed(rel)
            step = (
                Step(end, relation, start, True) if inverse else Step(start, relation, end, False)
            )
            if relation.derived is not None:
                step = self._derived_step(step)
            elif self.columns is not None:
                row = self.columns.row(step.head.number, relation.number, step.tail.number)
                step = step._replace(attributes=row)
            steps.append(step)
        return Path(tuple(steps), path.log_prob)
