"""A run made ready for queries: its indexes, built on first use, and its names."""

from collections.abc import Iterable
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor

from torch_mhr.data import split_triples
from torch_mhr.errors import InputError
from torch_mhr.explain.naming import Namer, best_walks, distinct_walks
from torch_mhr.explain.results import Answer
from torch_mhr.explain.rules import Rule, count_rule
from torch_mhr.graph.index import Facts
from torch_mhr.graph.triples import all_triples
from torch_mhr.ranking.answers import Answerer, Answers
from torch_mhr.segments import pick, where
from torch_mhr.training.run import Run, within


class Engine:
    """What predicting, explaining and evaluating share."""

    def __init__(self, run: Run) -> None:
        self.run, self.vocabulary = run, run.vocabulary
        self.sizes = run.walker.num_nodes, run.walker.num_relations
        self.namer = Namer(run.vocabulary, self.sizes[1])
        self.learned = [self.vocabulary.relation(name)[0] for name in run.settings.relations]
        self._count_rule = cache(lambda *rule: count_rule(self.evaluator.graph, *rule))

    def ids(self, values: Iterable[Any]) -> Tensor:
        return torch.tensor(list(values), dtype=torch.long, device=self.run.data.edge_type.device)

    def _answerer(self, triples: Tensor | None) -> Answerer:
        run = self.run
        node_type = run.data.node_type[: self.sizes[0]] if "node_type" in run.data else None
        return Answerer(run.walker.frozen(triples), run.scorer, run.ranker, node_type)

    @cached_property
    def evaluator(self) -> Answerer:
        """Walks the training split alone."""
        return self._answerer(None)

    @cached_property
    def predictor(self) -> Answerer:
        """Walks all of the user's facts, those that `fit` itself held out included."""
        data = self.run.data
        if torch.equal(data.fact_mask, data.train_mask):
            return self.evaluator
        return self._answerer(self.modelled(all_triples(data)[:, data.fact_mask]))

    def modelled(self, triples: Tensor) -> Tensor:
        return triples[:, within(triples, *self.sizes)]

    def facts(self, triples: Tensor) -> Facts:
        return Facts(self.modelled(triples), self.run.walker.graph.num_nodes, self.sizes[1])

    @cached_property
    def held_out(self) -> dict[str, Facts]:
        splits = ("valid", "test")
        return {split: self.facts(split_triples(self.run.data, split)) for split in splits}

    def known(self, head: Tensor, rel: Tensor, tail: Tensor) -> list[str | None]:
        """The split that states each triple; "train" for any that is walked."""
        names, first = [None, "test", "valid", "train"], torch.zeros_like(head)
        splits = self.held_out["test"], self.held_out["valid"], self.predictor.graph
        for number, facts in enumerate(splits, 1):
            first.masked_fill_(facts.has(head, rel, tail), number)
        return [names[number] for number in first.tolist()]

    def relation(self, name: Any) -> tuple[int, bool]:
        number, flipped = self.vocabulary.relation(name)
        if self.learned and number not in self.learned:
            learned = ", ".join(map(repr, self.run.settings.relations))
            raise InputError(f"this run learned {learned} alone, not {name!r}")
        return number, flipped

    def entity(self, name: Any, relation: int, as_tail: bool) -> int:
        """An entity's number. The relation settles a name that several types share."""
        takes, types = self.predictor.takes, None
        if takes is not None and relation < self.sizes[1]:
            types = where(takes[relation + self.sizes[1] * (not as_tail)]).tolist()
        return self.vocabulary.entity(name, types)

    def named(
        self, answers: Answers, index: Tensor, most_paths: int, swept: bool = False
    ) -> list[Answer]:
        """The answers at `index`, each with a few distinct paths."""
        query, node = answers.query[index], answers.node[index]
        head, rel = pick(answers.head, query), pick(answers.rel, query)
        paths = answers.reached.paths_to(answers.index[index])
        found = best_walks(self.predictor.graph, answers.ends, *paths, head, 4 * most_paths + 2)
        probability = self.predictor.probability(answers, index, swept)
        columns = (
            map(self.namer.entity, node.tolist()),
            answers.score[index].tolist(),
            [None] * len(index) if probability is None else probability.tolist(),
            ([*map(self.namer.path, distinct_walks(walks, most_paths))] for walks in found),
            self.known(head, rel, node),
        )
        return [Answer(*row) for row in zip(*columns, strict=True)]

    def rule(self, relation: int, body: tuple[int, ...], share: float | None = None) -> Rule:
        hops = [self.namer.directed(rel) for rel in body]
        return Rule(self.namer.relations[relation], hops, *self._count_rule(relation, body), share)
