"""Whether top answers and probabilities come true in a held-out split."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from torch_mhr.evaluation import Scores
from torch_mhr.graph.index import TripleSet, with_inverses
from torch_mhr.metrics import calibration_error
from torch_mhr.optim import seeded
from torch_mhr.ranking.answers import Answerer, Answers
from torch_mhr.ranking.questions import empty_questions
from torch_mhr.segments import marked

THRESHOLDS = (0.0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
BANDS = (0.01, 0.03, 0.1, 0.3, 0.6, 1.0)
_TOP = 10
_FEWEST_EMPTY, _MOST_EMPTY = 500, 3000  # questions with no answer in the split


class Backtest:
    """Answers a split's queries for the evaluator, and notes its promises and its hits."""

    def __init__(self, answerer: Answerer, triples: Tensor, beam_size: int | None) -> None:
        self.answerer, self.triples, self.beam_size = answerer, triples, beam_size
        self.split = TripleSet(triples, answerer.graph.num_nodes, answerer.graph.num_relations)
        self.queries, self.named = 0, marked(triples[::2].flatten(), answerer.graph.num_nodes)
        self.firsts: list[tuple[Tensor, Tensor]] = []  # whether each top answer is right; how sure
        self.tops: list[
            tuple[Tensor, ...]
        ] = []  # chance; weight; whether right; whether a newcomer's

    def __call__(self, head: Tensor, rel: Tensor) -> Iterator[Scores]:
        self.queries += len(head)
        for answers in self.answerer(head, rel, beam_size=self.beam_size):
            query, correct, sure = self._note(answers, torch.ones_like(head))
            first = query.diff(prepend=query[:1] - 1) > 0
            self.firsts.append((correct[first], sure[first].float()))
            yield answers.scores()

    def _note(self, answers: Answers, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        top = answers.found.only(index := answers.top(_TOP))
        correct = self.split.has(top.head[top.query], top.rel[top.query], top.node)
        if self.answerer.ranker is None:
            return top.query, correct, ~answers.declined[top.query]
        chance, given_answer = self.answerer.chances(answers, index)
        weight, new = weight[top.part][top.query].float(), torch.zeros_like(correct)
        if answers.newcomers is not None:  # the split says nothing of one that it does not name
            absent = self.answerer.graph.bare & ~self.named
            new, weight = answers.newcomers[top.query], weight * ~absent[top.head[top.query]]
            weight *= ~absent[top.node]
        self.tops.append((chance, weight, correct, new))
        return top.query, correct, given_answer

    def top_answers(self) -> dict[str, Any]:
        """Precision against the share of the split's queries that are answered."""
        correct, probability = map(torch.cat, zip(*self.firsts, strict=True))

        def at(threshold: float) -> dict[str, float]:
            answered = correct[probability >= threshold]
            precision = int(answered.sum()) / max(len(answered), 1)
            rate = len(answered) / self.queries
            qa_score = 2 * precision * rate / max(precision + rate, 1e-12)
            return {"precision": precision, "answer_rate": rate, "qa_score": qa_score}

        if self.answerer.ranker is None:
            return at(0.5)
        curve = [{"threshold": threshold, **at(threshold)} for threshold in THRESHOLDS]
        return {"calibration_error": calibration_error(probability, correct), "curve": curve}

    def bands(self, relations: Tensor, share: float, scale: float) -> list[dict[str, float]]:
        """Over the top answers to every question, by probability: the hits promised and got.

        Questions with no answer in the split are sampled, and weighted.

        Args:
            relations: The directed relations that may be asked.
            share: This split's triples for each validation triple that the run was calibrated on.
            scale: A probability for each chance of being a validation triple.
        """
        graph, ranker = self.answerer.graph, self.answerer.ranker
        assert ranker is not None
        held, size = with_inverses(self.triples, graph.num_relations), self.queries // 2
        with seeded(held.device, "backtest"):
            size = min(max(size, _FEWEST_EMPTY), _MOST_EMPTY)
            head, rel, weight = empty_questions(
                graph, ranker.features["counts"], held, relations, size
            )
        for answers in self.answerer(head, rel, beam_size=self.beam_size):
            self._note(answers, weight)
        chance, weight, correct, new = map(torch.cat, zip(*self.tops, strict=True))
        shown, due = (chance.where(new, chance * factor) for factor in (scale, share))
        rows = []
        for low, high in pairwise(BANDS):
            own = (shown >= low) & ((shown < high) | (high == 1))
            promised = float((weight * due.clamp(max=1))[own].sum())
            rows.append(
                {"from": low, "to": high, "promised": promised, "hits": int(correct[own].sum())}
            )
        return rows
