"""A run made ready for queries: its indexes, built on first use, and its names."""

from collections.abc import Iterable
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor

from torch_mhr.data import split_triples
from torch_mhr.errors import InputError
from torch_mhr.explain.naming import Namer, best_paths, distinct_paths, id_paths
from torch_mhr.explain.results import Answer
from torch_mhr.explain.rules import Rule, count_rule
from torch_mhr.graph.columns import RowColumns
from torch_mhr.graph.index import TripleSet
from torch_mhr.graph.triples import all_triples
from torch_mhr.ranking.answers import Answerer, Answers
from torch_mhr.run import Run
from torch_mhr.search.routes import shortest_paths
from torch_mhr.segments import pick

MOST_PROBABLE = 0.995
"""Scaling an estimate up to both splits must not make a certainty of it."""


class Engine:
    """What predicting, explaining and evaluating share.

    `sizes` are the entities and relations that can be asked about. Relation r + `inverse` is r's.
    """

    def __init__(self, run: Run) -> None:
        self.run, self.vocabulary = run, run.vocabulary
        self.sizes, self.inverse = run.model.walker.given, run.model.walker.num_relations
        self.namer = Namer(run.vocabulary, self.inverse, run.derivation, RowColumns.of(run.data))
        self.learned = [self.vocabulary.relation(name)[0] for name in run.settings.relations]
        self._count_rule = cache(lambda *rule: count_rule(self.evaluator.graph, *rule))

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.run,)  # the rest is rebuilt

    @cached_property
    def on_every_split(self) -> Answerer:
        """Walks the user's valid and test splits too."""
        data, (walker, ranker) = self.run.data, self.run.final or self.run.model
        stated = data.fact_mask | data.val_mask | data.test_mask
        return Answerer(walker.frozen(self.modelled(all_triples(data)[:, stated])), ranker)

    def ids(self, values: Iterable[Any]) -> Tensor:
        return torch.tensor(list(values), dtype=torch.long, device=self.run.data.edge_type.device)

    @cached_property
    def evaluator(self) -> Answerer:
        """Walks the training split alone."""
        walker, ranker = self.run.model
        return Answerer(walker.frozen(), ranker)

    @cached_property
    def predictor(self) -> Answerer:
        """Walks all of the user's facts, those that `fit` itself held out included."""
        data, (walker, ranker) = self.run.data, self.run.final or self.run.model
        if torch.equal(data.fact_mask, data.train_mask):
            return self.evaluator
        facts = self.modelled(all_triples(data)[:, data.fact_mask])
        return Answerer(walker.frozen(facts), ranker)

    def modelled(self, triples: Tensor) -> Tensor:
        return triples[:, self.sizes.cover(triples)]

    def triple_set(self, triples: Tensor) -> TripleSet:
        walker = self.run.model.walker
        nodes = walker.num_nodes + walker.settings.no_answer
        return TripleSet(self.modelled(triples), nodes, self.inverse)

    @cached_property
    def held_out(self) -> dict[str, TripleSet]:
        splits = ("valid", "test")
        return {split: self.triple_set(split_triples(self.run.data, split)) for split in splits}

    def known(self, head: Tensor, rel: Tensor, tail: Tensor) -> list[str | None]:
        """The split that states each triple; "train" for any that is walked."""
        names, first = [None, "test", "valid", "train"], torch.zeros_like(head)
        splits = self.held_out["test"], self.held_out["valid"], self.predictor.graph
        for number, triples in enumerate(splits, 1):
            first.masked_fill_(triples.has(head, rel, tail), number)
        return [names[number] for number in first.tolist()]

    def relation(self, name: Any) -> tuple[int, bool]:
        number, flipped = self.vocabulary.relation(name)
        if self.learned and number not in self.learned:
            learned = ", ".join(map(repr, self.run.settings.relations))
            raise InputError(f"this run learned {learned} alone, not {name!r}")
        return number, flipped

    def entity(self, name: Any, relation: int, as_tail: bool, other: int | None = None) -> int:
        """An entity's number. The relation and its `other` end settle a name that types share."""
        kinds, types = self.vocabulary.entity_types, None
        if kinds is not None and relation < self.sizes.num_relations:
            pairs = self.predictor.graph.type_pairs(relation + self.inverse * as_tail)
            types = [own for own, far in pairs if other is None or far == kinds[other]]
        return self.vocabulary.entity(name, types)

    def probability(
        self, answers: Answers, index: Tensor, assume_answer: bool = False
    ) -> Tensor | None:
        """The chance that each answer at `index` is among the facts held out of training.

        It is the calibrator's chance of being a validation triple, scaled up to both splits.
        """
        if self.predictor.ranker is None:
            return None
        chance, given_answer = self.predictor.chances(answers, index)
        (valid, test), unscaled = self.run.held_out, chance
        if test or not valid:
            chance = chance * (1 + test / valid if valid else 2)
        elif len(self.held_out["valid"].keys):
            # A triple that validation lacks can only be in a further split, taken to be as large.
            found = answers.found.only(index)
            stated = self.held_out["valid"].has(
                found.head[found.query], found.rel[found.query], found.node
            )
            chance = chance.where(stated, chance / (1 - chance))
        if answers.newcomers is not None:  # all of a newcomer's facts count as held out already
            chance = unscaled.where(answers.newcomers[answers.found.query[index]], chance)
        chance = chance.clamp(max=MOST_PROBABLE)
        return chance.maximum(given_answer) if assume_answer else chance

    def named(
        self, answers: Answers, index: Tensor, most_paths: int, probability: Tensor | None
    ) -> list[Answer]:
        """The answers at `index`, each with a few distinct paths."""
        chosen = answers.found.only(index)
        head, rel = pick(chosen.head, chosen.query), pick(chosen.rel, chosen.query)
        paths = [distinct_paths(own, most_paths) for own in best_paths(chosen, 4 * most_paths + 2)]
        if missed := [place for place, own in enumerate(paths) if not own]:  # by the beam
            own, hops = chosen.only(self.ids(missed)), self.predictor.max_hops
            found = shortest_paths(own.graph, own.head, own.query, own.node, hops)
            for place, path in zip(missed, id_paths(found, own.head[own.query]), strict=True):
                paths[place] = [path]
        # Where nothing could be held out, the start's guess decides on abstaining, and no more.
        probability = probability if self.run.held_out[0] else None
        columns = (
            map(self.namer.entity, chosen.node.tolist()),
            answers.score[index].tolist(),
            [None] * len(index) if probability is None else probability.tolist(),
            ([*map(self.namer.path, own)] for own in paths),
            self.known(head, rel, chosen.node),
        )
        return [Answer(*row) for row in zip(*columns, strict=True)]

    def rule(self, relation: int, body: tuple[int, ...], share: float | None = None) -> Rule:
        hops = [self.namer.directed(rel) for rel in body]
        return Rule(self.namer.relations[relation], hops, *self._count_rule(relation, body), share)
