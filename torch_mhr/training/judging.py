"""The stage of a fit that uses held-out triples: the ranker, its probabilities, and the verdict."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_mhr.evaluation import distinct_queries, filtered_ranks, first_copies
from torch_mhr.graph.graph import Graph
from torch_mhr.graph.index import TripleSet, with_inverses
from torch_mhr.metrics import summarize
from torch_mhr.optim import Budget
from torch_mhr.ranking.answers import Answerer
from torch_mhr.ranking.calibration import held_out_rates
from torch_mhr.ranking.votes import BASELINES
from torch_mhr.run import Model
from torch_mhr.segments import arange_like, spaced, where
from torch_mhr.training.adjusting import Shortlists, adjust_ranker, calibrate, offset_newcomers
from torch_mhr.training.examples import MOST_QUERIES, Examples, collect, num_empty
from torch_mhr.training.learning import Learning, of_relations

_SECONDS_TO_LEARN_A_QUERY = 0.001
_MOST_FOR_NEWCOMERS = 5000  # questions on the graph without the newcomers' facts
_QUESTIONS_A_STEP = 16  # of those, under a budget of steps
_COMPARED = 1000  # validation queries on which the baselines are run


class Judging:
    """Gathers the ranker's examples and fits it. Each `spare` is the time that later stages need.

    Args:
        asked: The directed relations that may be asked.
        made_splits: Whether `fit` made the splits.
    """

    def __init__(self, learning: Learning, asked: Tensor, made_splits: bool) -> None:
        self.learning, self.asked, self.made_splits = learning, asked, made_splits
        self.val, self.clock, self.journal = learning.val, learning.clock, learning.journal
        self.held = with_inverses(self.val, learning.sizes.num_relations)
        self.set_aside: list[Examples] = []
        self.newcomers: Examples | None = None

    def seconds(self, model: Model, aside: Tensor | None, newcomers: Tensor | None) -> float:
        """What this stage will need, from a few timed searches. The masks are of more triples."""
        if self.clock.total == math.inf:
            return 0.0
        head, rel, _ = distinct_queries(self.held)
        probe = spaced(len(head), 48, head.device)
        answerer, began = Answerer(model.walker.frozen(), model.ranker), self.journal.now()
        for _ in answerer(head[probe], rel[probe]):
            pass
        each = (self.journal.now() - began) / len(probe)
        real = min(len(head), MOST_QUERIES) + (0 if aside is None else int(aside.sum()) * 3 // 2)
        if newcomers is not None:
            real += min(3 * (len(head) + int(newcomers.sum())), _MOST_FOR_NEWCOMERS)
        seconds = (real + num_empty(len(head))) * each + real * _SECONDS_TO_LEARN_A_QUERY + 1
        # With features a search is slower, and the walker levels off sooner.
        share = 0.4 if model.walker.derived.numel() == 0 else 0.6
        return min(seconds, share * (self.clock.total - self.journal.now()))

    def _examples(
        self,
        stage: str,
        model: Model,
        held: Tensor,
        until: float,
        relations: Tensor | None,
        most: float = math.inf,
    ) -> Examples:
        learning, answerer = self.learning, Answerer(model.walker.frozen(), model.ranker, held)
        lone = model.walker.twins.numel() == 0 or (self.made_splits and held is not self.val)
        held = with_inverses(of_relations(held, learning.wanted), learning.sizes.num_relations)
        arguments = relations, lone, self.journal, learning.settings.seed, until, most
        return collect(stage, answerer, held, *arguments)

    def add_set_aside(self, model: Model, held: Tensor, spare: float) -> None:
        until = self.clock.deadline("set aside", 0.3, spare)
        self.set_aside.append(self._examples("set aside", model, held, until, None))

    def add_newcomers(self, model: Model, held: Tensor, spare: float) -> None:
        """`held` are all the facts of some entities, and `model` walks none of them."""
        # Without other questions, any newcomer that a path reaches would seem to be right.
        held, until = torch.cat([held, self.val], 1), self.clock.deadline("newcomers", 0.25, spare)
        most = _QUESTIONS_A_STEP * (self.learning.settings.steps or math.inf)
        arguments = until, self.asked, min(most, _MOST_FOR_NEWCOMERS)
        self.newcomers = self._examples("newcomers", model, held, *arguments)

    def fit_ranker(self, model: Any, spare: float) -> str:
        """Adjusts the ranker on all examples and calibrates it. Returns the `verdict`."""
        settings, ranker, held = self.learning.settings, model.ranker, self.held

        def adjust(stage: str, examples: Examples, validated: Tensor, newcomers: bool) -> None:
            budget = Budget(
                self.clock.deadline(stage, 0.5, spare), 2 * (settings.steps or math.inf)
            )
            adjust_ranker(
                ranker, examples, validated, budget, self.journal, settings.seed, newcomers
            )

        until = self.clock.deadline("examples", 0.65, spare)
        own = self._examples("examples", model, self.val, until, self.asked)
        every = Examples.join([own, *self.set_aside])
        adjust("ranker", every, arange_like(every.rel) < len(own.rel), False)
        if self.newcomers is not None:
            every = Examples.join([self.newcomers, own])
            adjust("newcomers' ranker", every, torch.ones_like(every.real), True)
            offset_newcomers(ranker, own)
            ranker.newcomer_calibrator.expect_all_facts()
            calibrate(ranker, self.newcomers, newcomers=True)
        walked = model.walker.graph.rel_size
        counts = held[1].bincount(minlength=len(walked))
        ranker.calibrator.rate = held_out_rates(counts, walked, self.asked)
        calibrate(ranker, own)

        asked = where(own.real)[:_COMPARED]
        held = held[:, torch.isin(held[1] << 32 | held[0], (own.rel << 32 | own.head)[asked])]
        held = held[:, first_copies(held)]
        mrr = Shortlists(ranker, own).reciprocal_ranks(asked) / max(held.size(1), 1)
        return self.verdict(held, model.walker.graph, mrr)

    def verdict(self, queries: Tensor, graph: Graph, mrr: float) -> str:
        """How `mrr`, on directed validation triples, stands beside the untrained baselines."""
        known = TripleSet(self.val, graph.num_nodes, graph.num_relations)
        ranks = [
            filtered_ranks(partial(each, graph), queries, known) for each in BASELINES.values()
        ]
        popularity, neighbours = (summarize(own)["mrr"] for own in ranks)
        lead, noise = mrr - max(popularity, neighbours), 0.7 / math.sqrt(max(queries.size(1), 1))
        verdict = "better than both" if lead > noise else "no clear gain over them"
        return (
            f"Validation MRR {mrr:.3f}, against {popularity:.3f} for popularity and "
            f"{neighbours:.3f} for a neighbour vote: "
            f"{'worse than the better one' if lead < -noise else verdict}."
        )
