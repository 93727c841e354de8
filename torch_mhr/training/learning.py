"""Training the scorer and the walker, in one spell or in a later one."""

import math
from dataclasses import asdict
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from torch_mhr.evaluation import filtered_ranks
from torch_mhr.graph.index import Sizes, TripleSet, with_inverses
from torch_mhr.kge import Scorer
from torch_mhr.kge.models import Bilinear
from torch_mhr.kge.pretraining import Pretraining, is_dense
from torch_mhr.metrics import summarize
from torch_mhr.modes import autocast, casting
from torch_mhr.optim import Budget, Journal, train
from torch_mhr.optim.distributed import agree
from torch_mhr.ranking.answers import Answerer
from torch_mhr.run import Model
from torch_mhr.segments import spaced
from torch_mhr.settings import FitSettings, ScorerSettings, WalkerSettings
from torch_mhr.training.newcomers import Newcomers
from torch_mhr.training.plan import plan_scorer
from torch_mhr.training.recipes import Recipe
from torch_mhr.walk import MHRWalker

SCORER_EPOCHS = 30
LATER_SPELL = 0.12
"""The share of the whole time that each later spell may take."""
_LATER_STEPS, _LATER_LR = 0.25, 0.4  # of the first spell's


def of_relations(triples: Tensor, relations: list[int]) -> Tensor:
    """Those of `triples` that have one of `relations`; all, if none is named."""
    return (
        triples[:, torch.isin(triples[1], triples.new_tensor(relations))] if relations else triples
    )


class Clock:
    """Shares out `total` seconds. A deadline is noted, so that a resumed fit keeps it."""

    def __init__(self, journal: Journal, total: float, triples: int) -> None:
        self.journal, self.total = journal, total
        # Saving the run, and leaving the process, take time too.
        self.end = total * 0.99 - min(1.5, total / 20) - triples / 1e6

    def deadline(self, name: str, share: float, spare: float = 0.0, end: float = math.inf) -> float:
        """When a stage must end that gets `share` of the time left, less `spare` seconds."""
        if self.total == math.inf:
            return math.inf
        now = self.journal.now()
        left = min(end, self.end) - spare - now
        return self.journal.notes.setdefault(f"{name} ends", now + share * left)


class Learning:
    """What the spells of one fit share. `val` are its validation triples, of `wanted` relations.

    `scored` is what the scorer knows: no derived relation, nor an entity after the last with facts.
    """

    def __init__(
        self,
        settings: FitSettings,
        recipe: Recipe,
        plan: WalkerSettings,
        sizes: Sizes,
        scored: Sizes,
        wanted: list[int],
        val: Tensor,
        clock: Clock,
    ) -> None:
        self.settings, self.recipe, self.plan, self.sizes = settings, recipe, plan, sizes
        self.scored, self.newcomers = scored, cast(Newcomers | None, None)
        self.wanted, self.val, self.clock, self.journal = wanted, val, clock, clock.journal
        self.casting, self.batch_size = casting(), settings.batch_size or recipe.batch_size
        self.levels = "levels" in self.journal.notes
        needs_scorer = recipe.ranking or plan.worth_trying or plan.entity_embeddings
        self.pretrains = (
            needs_scorer and settings.scorer not in ("none", "own") and not settings.inductive
        )
        # Enough triples to choose well, and few enough to take a small share of the budget.
        most = int(min(max(4 * settings.steps if settings.steps else 2 * clock.total, 32), 1500))
        self.queries = self._directed(val[:, spaced(val.size(1), most, val.device)])

    def _directed(self, triples: Tensor) -> Tensor:
        both = self.settings.directions == "both"
        return with_inverses(triples, self.sizes.num_relations) if both else triples

    def _scorer_share(self, triples: Tensor) -> float:
        counts = self.recipe.ranking and is_dense(triples.size(1), self.scored.num_nodes)
        return (0.5 if counts else 0.2) * (1 if self.newcomers is None else 0.7)

    def with_wanted(self, triples: Tensor) -> Tensor:
        """What a scorer trains on. A rare relation would hardly be seen without repeats."""
        wanted = of_relations(triples, self.wanted)
        repeats = min(triples.size(1) // max(2 * wanted.size(1), 1), 10)
        return torch.cat([triples, wanted.repeat(1, repeats)], dim=1)

    def _pretraining(self, triples: Tensor, val: Tensor) -> Pretraining:
        own, val = (
            ScorerSettings(**self.journal.notes["scorer plan"]),
            val[:, self.scored.cover(val)],
        )
        return Pretraining(self.settings.scorer, self.with_wanted(triples), val, *self.scored, own)

    def _as_scorer(self, model: Any) -> Scorer:
        return Scorer(model.requires_grad_(False), *self.sizes, copy=False, known=self.scored)

    def scorer(self, triples: Tensor, spare: float) -> Scorer:
        """Trains the scorer and, while its share of the time lasts, tries other penalties."""
        settings, journal = self.settings, self.journal
        until = self.clock.deadline("scorer", self._scorer_share(triples), spare)
        planned = plan_scorer(settings, triples, self.scored.num_nodes, until - journal.now())
        own = journal.notes.setdefault("scorer plan", agree(asdict(planned)))
        job = self._pretraining(triples, self.val)
        steps = settings.scorer_steps or settings.steps or max(job.steps_for(SCORER_EPOCHS), 600)
        began = journal.notes.setdefault("scorer starts", journal.now())
        budget = Budget(until, steps, self.levels)
        best, best_score = job.run("scorer", budget, journal, settings.seed)
        probing = isinstance(best, Bilinear) and planned.regularization is None and until < math.inf
        took = journal.notes.setdefault("scorer took", journal.now() - began)
        first = job.settings
        for factor in (3, 1 / 3) if probing and best_score is not None else ():
            stage = f"scorer with penalty x{factor:.1f}"
            if stage in journal.notes or (journal.now() + took < until and not journal.stopped):
                job.settings = first.updated({"regularization": first.regularization * factor})
                model, score = job.run(stage, budget, journal, settings.seed)
                if score > best_score:  # type: ignore[operator]
                    best, best_score = model, score
                    own["regularization"] = job.settings.regularization
        return self._as_scorer(best)

    def validate(self, walker: MHRWalker) -> float:
        known = TripleSet(self.val, walker.graph.num_nodes, self.sizes.num_relations)
        answer = partial(Answerer(walker.frozen()).answer, beam_size=min(self.plan.beam_size, 32))
        return summarize(filtered_ranks(answer, self.queries, known))["mrr"]

    def _train(self, stage: str, walker: MHRWalker, loss: str, budget: Budget, checks: int) -> None:
        """Without `checks`, it goes on gently from trained weights. `loss` names a method."""
        examples = self._directed(of_relations(walker.triples, self.wanted))

        def of_triples(view: MHRWalker, triples: Tensor) -> Tensor:
            return getattr(view, loss)(*triples)

        def of_batch(index: Tensor) -> Tensor:
            return of_triples(walker, examples[:, index])

        mixed = self.newcomers and self.newcomers.mixed_in(walker, examples, of_triples)
        train(
            stage,
            walker,
            walker.optimizer((self.settings.lr or 0.005) * (1 if checks else _LATER_LR)),
            autocast(self.casting)(mixed or of_batch),
            examples=examples.size(1),
            batch_size=self.batch_size,
            budget=budget,
            journal=self.journal,
            seed=self.settings.seed,
            validate=partial(self.validate, walker) if checks and self.val.size(1) else None,
            validations=max(checks, 1),
        )

    def walker(self, walker: MHRWalker, spare: float) -> None:
        steps, warm = self.settings.steps or math.inf, self.recipe.warm_start
        if warm:
            budget = Budget(
                self.clock.deadline("warm start", warm, spare), steps * warm, self.levels
            )
            self._train("warm start", walker, "imitation_loss", budget, 1)
        if self.levels and self.val.size(1) == 0:  # nothing will level off
            steps = max(SCORER_EPOCHS * walker.triples.size(1) // self.batch_size, 100)
        budget = Budget(self.clock.deadline("walker", 1, spare), steps * (1 - warm), self.levels)
        self._train("walker", walker, "loss", budget, 5)
        chosen = "pooling" in self.settings.walker_settings or "pooling" not in self.recipe.planned
        if self.val.size(1) and not chosen:
            scores = {}
            for pooling in ("sum", "max"):
                walker.settings = self.plan.updated({"pooling": pooling})
                scores[walker.settings] = self.validate(walker)
            walker.settings = max(scores, key=scores.__getitem__)

    def later_steps(self, stage: str) -> int:
        return math.ceil(_LATER_STEPS * max(self.journal.notes[stage]["best step"], 1))

    def go_on(self, model: Model, suffix: str, until: float, frozen: bool = False) -> None:
        """A later spell, on the triples that `model` walks. A `frozen` walker sits it out."""
        (walker, ranker), journal = model, self.journal

        if ranker is not None:
            ranker.prepare(walker.graph)
        if self.pretrains and walker.scorer is not None:
            stage, job = f"scorer{suffix}", self._pretraining(walker.triples, self.val[:, :0])
            ends = self.clock.deadline(stage, self._scorer_share(walker.triples), end=until)
            arguments = Budget(ends, self.later_steps("scorer")), journal, self.settings.seed
            trained = job.run(stage, *arguments, walker.scorer.model)[0]
            scorer = self._as_scorer(trained)
            scorer.calibration, walker.scorer = walker.scorer.calibration, scorer
        if not frozen:
            self._train(
                f"walker{suffix}", walker, "loss", Budget(until, self.later_steps("walker")), 0
            )
