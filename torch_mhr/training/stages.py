"""The stages of a fit, in order: the scorer, the walker and the answer ranker.

The scorer and the walker learn in up to three spells, each going on from the last on more triples:
without some training triples, with all of them, and with all of the user's facts. So the triples
that one spell leaves out are examples for the ranker that no weight has seen.
"""

import logging
import math
from dataclasses import asdict
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_mhr.data import Vocabulary, hidden_twins, split_triples
from torch_mhr.errors import InputError
from torch_mhr.evaluation import distinct_queries, filtered_ranks
from torch_mhr.graph.index import Sizes, TripleSet, with_inverses
from torch_mhr.graph.triples import all_triples
from torch_mhr.kge import Scorer
from torch_mhr.kge.models import Bilinear
from torch_mhr.kge.pretraining import Pretraining, is_dense
from torch_mhr.metrics import summarize
from torch_mhr.modes import autocast, casting, full_precision
from torch_mhr.optim import Budget, Journal, seeded, train
from torch_mhr.optim.distributed import agree, sparse_gradients_work
from torch_mhr.ranking.answers import Answerer
from torch_mhr.ranking.ranker import DIRECT_LINK, FEATURES, Ranker
from torch_mhr.run import Model, Run, visible_part
from torch_mhr.segments import spaced
from torch_mhr.settings import FitSettings, ScorerSettings, WalkerSettings, check_parts
from torch_mhr.training import plan
from torch_mhr.training.adjusting import MOST_QUERIES, Examples, adjust_ranker, collect
from torch_mhr.training.recipes import Recipe
from torch_mhr.walk import MHRWalker

log = logging.getLogger("torch_mhr")

SCORER_EPOCHS = 30
LATER_SPELL = 0.12
"""The share of the time, and of the first spell's steps, that each later spell takes."""
LONE_SHARE = 0.5
"""Where twins are held out together, this share of the walker's queries shows that one may lack."""


class Stages:
    """One fit of `data`, which has all its masks. Each stage picks up from the journal.

    Args:
        parts: The user's own code, by the keyword that it was passed as.
    """

    def __init__(
        self,
        data: Data,
        vocabulary: Vocabulary,
        settings: FitSettings,
        recipe: Recipe,
        parts: dict[str, Any],
        journal: Journal,
    ) -> None:
        self.data, self.vocabulary, self.settings = data, vocabulary, settings
        self.recipe, self.parts, self.journal = recipe, dict(parts), journal
        self.own_scorer, self.features = (self.parts.pop(k, None) for k in ("scorer", "features"))
        self.train, self.casting = split_triples(data, "train"), casting()
        self.sizes = Sizes(int(self.train[[0, 2]].max()) + 1, int(self.train[1].max()) + 1)
        self.visible = visible_part(data, self.sizes)
        self.wanted = [vocabulary.relation(name)[0] for name in settings.relations]
        excluded = {vocabulary.relation(name)[0] for name in settings.exclude_relations}
        self.excluded = sorted(rel for rel in excluded if rel < self.sizes.num_relations)
        val = self._of_wanted(split_triples(self.visible, "val"))
        self.val = val[:, ~TripleSet(self._of_wanted(self.train), *self.sizes).has(*val)]
        self.twins = hidden_twins(self.visible)
        self.made_splits = not torch.equal(data.fact_mask, data.train_mask)
        self.total = math.inf if settings.minutes is None else 60 * settings.minutes

        self.plan = self._planned()
        self._check()
        self.batch_size = settings.batch_size or recipe.batch_size
        needs_scorer = recipe.ranking or self.plan.worth_trying or self.plan.entity_embeddings
        self.pretrains = (
            needs_scorer and settings.scorer not in ("none", "own") and not settings.inductive
        )
        dense = is_dense(self.train.size(1), self.sizes.num_nodes)
        self.scorer_share = 0.5 if recipe.ranking and dense else 0.2
        plan.check_memory(
            settings, self.plan, self.batch_size, self.pretrains, self.train, self.sizes
        )

    def _planned(self) -> WalkerSettings:
        if "plan" not in self.journal.notes:
            arguments = self.train, self.val, self.sizes, self.excluded
            self.journal.notes["plan"] = asdict(
                plan.plan_walker(self.settings, self.recipe, *arguments)
            )
        planned = self.journal.notes["plan"]
        if self.made_splits and self.twins.numel():
            planned = planned | {"lone_share": LONE_SHARE}
        if "encoder" in self.parts:
            planned = planned | {"entity_embeddings": False, "sparse": False}
        planned = planned | self.settings.walker_settings
        planned["sparse"] &= sparse_gradients_work(self.train.device)
        return WalkerSettings(**planned)

    def _check(self) -> None:
        check_parts(self.plan, self.settings.walker_settings, **self.parts)
        if self.features and not self.recipe.ranking:
            raise InputError('only a method with a ranker, such as "guided", takes features')
        if self.own_scorer is not None and self.settings.inductive:
            raise InputError("an inductive reasoner takes no scorer")
        if self.own_scorer is not None and self.made_splits:
            log.warning(
                "fit held out some of the triples. If your scorer was trained on them, its "
                "metrics and probabilities are inflated: pass the splits that the scorer was "
                "trained with."
            )

    def _is_wanted(self, triples: Tensor) -> Tensor:
        return torch.isin(triples[1], triples.new_tensor(self.wanted)) | (not self.wanted)

    def _of_wanted(self, triples: Tensor) -> Tensor:
        return triples[:, self._is_wanted(triples)] if self.wanted else triples

    def _deadline(self, name: str, share: float, spare: float = 0.0) -> float:
        """When a stage must end that gets `share` of the time left, less `spare` seconds."""
        if self.total == math.inf:
            return math.inf
        # Saving the run, and leaving the process, take time too.
        end = self.total * 0.99 - min(1.5, self.total / 20) - self.train.size(1) / 1e6 - spare
        now = self.journal.now()
        return self.journal.notes.setdefault(f"{name} ends", now + share * (end - now))

    @full_precision()
    def run(self) -> Run:
        settings, ranking = self.settings, self.recipe.ranking and self.val.size(1) > 0
        aside = self._set_aside() if ranking else None
        facts = all_triples(self.data)[:, self.data.fact_mask]
        last = facts.size(1) > self.train.size(1) * plan.WORTH_A_SPELL
        spell = 0.0 if self.total == math.inf else LATER_SPELL * self.total
        first, spare = self.train if aside is None else self.train[:, ~aside], spell * last

        later = spare + spell * (aside is not None)
        model = self._new_model(self.pretrain(first, later) if self.pretrains else self.own_scorer)
        walker = model.walker.on(None if aside is None else first)
        if model.ranker is not None:
            model.ranker.prepare(walker.graph)
        searching = self._ranker_seconds(Model(walker, model.ranker)) if ranking else 0.0
        searching *= 1 if aside is None else 1.6
        self.train_walker(walker, later + searching)
        model.walker.settings = walker.settings

        examples = []
        if aside is not None:
            held, until = self.train[:, aside], self._deadline("set aside", 0.4, later)
            examples.append(self._examples("set aside", Model(walker, model.ranker), held, until))
            self.train_on(model, ", all of train", self.val, self._deadline("second", 0, 0) + spell)
        if ranking:
            self.train_ranker(model, examples, spare)

        final = None
        if last and not self.journal.stopped:
            final = model.twin()
            grown = Model(final.walker.on(facts[:, self.sizes.cover(facts)]), final.ranker)
            until = min(self._deadline("last", 1), self._deadline("last starts", 0) + 2 * spell)
            self.train_on(grown, ", all facts", self.val[:, :0], until)
            final.walker.scorer = grown.walker.scorer
        model.walker.eval()
        return Run(settings, self.data, self.vocabulary, model, self.journal.history, final)

    def _set_aside(self) -> Tensor | None:
        """A mask of the training triples that the first spell leaves out, if any."""
        if self.own_scorer is not None or not (self.made_splits and self.twins.numel()):
            return None
        return plan.set_aside(self.train, self._is_wanted(self.train), self.settings.seed)

    def _new_model(self, scorer: Any) -> Model:
        with seeded(self.train.device, self.settings.seed, "walker"):
            options: Any = {"exclude_relations": self.excluded, "twins": self.twins}
            walker = MHRWalker(self.visible, scorer, **options, **asdict(self.plan) | self.parts)
        graph = walker.graph
        log.info(
            "Walking up to %d hops at width %d. %s",
            self.plan.max_hops,
            self.plan.hidden_channels,
            f"Hubs keep {self.plan.max_actions} actions each, which drops "
            f"{graph.dropped_edges:,} of {len(graph.keys):,} directed edges."
            if graph.dropped_edges
            else "No edge is dropped.",
        )
        return Model(walker, self.new_ranker() if self.recipe.ranking else None)

    def new_ranker(self) -> Ranker:
        features = [*(kind() for kind in FEATURES.values()), *(self.features or ())]
        with seeded(self.train.device, self.settings.seed, "ranker"):
            return Ranker(self.sizes.num_relations, features).to(self.train.device).eval()

    def _pretraining(self, triples: Tensor, val: Tensor) -> tuple[Pretraining, int]:
        """The scorer's job, and the steps of its first spell."""
        settings, wanted = self.settings, self._of_wanted(triples)
        if self.wanted:  # a rare relation would hardly be seen otherwise
            repeats = min(triples.size(1) // (2 * wanted.size(1)), 10)
            triples = torch.cat([triples, wanted.repeat(1, repeats)], dim=1)
        own = ScorerSettings(**self.journal.notes["scorer plan"])
        job = Pretraining(settings.scorer, triples, val, *self.sizes, own)
        return job, settings.scorer_steps or settings.steps or max(
            job.steps_for(SCORER_EPOCHS), 600
        )

    def pretrain(self, triples: Tensor, spare: float) -> Scorer:
        """Trains the scorer and, while its share of the time lasts, tries other penalties."""
        settings, journal = self.settings, self.journal
        until = self._deadline("scorer", self.scorer_share, spare)
        planned = plan.plan_scorer(settings, triples, self.sizes.num_nodes, until - journal.now())
        own = journal.notes.setdefault("scorer plan", agree(asdict(planned)))
        job, steps = self._pretraining(triples, self.val)
        began = journal.notes.setdefault("scorer starts", journal.now())
        best, best_score = job.run("scorer", Budget(until, steps), journal, settings.seed)
        probing = isinstance(best, Bilinear) and planned.regularization is None and until < math.inf
        took = journal.notes.setdefault("scorer took", journal.now() - began)
        first = job.settings
        for factor in (3, 1 / 3) if probing and best_score is not None else ():
            stage = f"scorer with penalty x{factor:.1f}"
            if stage in journal.notes or (journal.now() + took < until and not journal.stopped):
                job.settings = first.updated({"regularization": first.regularization * factor})
                model, score = job.run(stage, Budget(until, steps), journal, settings.seed)
                if score > best_score:  # type: ignore[operator]
                    best, best_score = model, score
                    own["regularization"] = job.settings.regularization
        return Scorer(best.requires_grad_(False), *self.sizes, copy=False)

    def _ranker_seconds(self, model: Model) -> float:
        """What the ranker will need, from the time that a few searches take."""
        if self.total == math.inf:
            return 0.0
        head, rel, _ = distinct_queries(with_inverses(self.val, self.sizes.num_relations))
        probe = spaced(len(head), 32, head.device)
        answerer, began = Answerer(model.walker.frozen(), model.ranker), self.journal.now()
        for _ in answerer(head[probe], rel[probe]):
            pass
        each = (self.journal.now() - began) / len(probe)
        searches = min(len(head), MOST_QUERIES) + min(len(head), 2000)
        return min(searches * (each + 0.003) + 6, 0.3 * (self.total - self.journal.now()))

    def _queries(self, triples: Tensor) -> Tensor:
        both = self.settings.directions == "both"
        return with_inverses(triples, self.sizes.num_relations) if both else triples

    def _validate(self, walker: MHRWalker) -> float:
        # Enough triples to choose well, and few enough to take a small share of the budget.
        steps = self.settings.steps
        most = int(min(max(4 * steps if steps else 2 * self.total, 32), 1500))
        val = self._queries(self.val[:, spaced(self.val.size(1), most, self.val.device)])
        known = TripleSet(self.val, walker.graph.num_nodes, self.sizes.num_relations)
        answer = partial(Answerer(walker.frozen()).answer, beam_size=min(self.plan.beam_size, 32))
        return summarize(filtered_ranks(answer, val, known))["mrr"]

    def _train(
        self, stage: str, walker: MHRWalker, loss: Any, budget: Budget, validations: int, lr: float
    ) -> None:
        examples = self._queries(self._of_wanted(walker.triples))
        train(
            stage,
            walker,
            walker.optimizer(lr * (self.settings.lr or 0.005)),
            autocast(self.casting)(lambda index: loss(*examples[:, index])),
            examples=examples.size(1),
            batch_size=self.batch_size,
            budget=budget,
            journal=self.journal,
            seed=self.settings.seed,
            validate=partial(self._validate, walker) if validations and self.val.size(1) else None,
            validations=max(validations, 1),
        )

    def train_walker(self, walker: MHRWalker, spare: float) -> None:
        steps, warm = self.settings.steps or math.inf, self.recipe.warm_start
        if warm:
            budget = Budget(self._deadline("warm start", warm, spare), steps * warm)
            self._train("warm start", walker, walker.imitation_loss, budget, 1, lr=1)
        budget = Budget(self._deadline("walker", 1, spare), steps * (1 - warm))
        self._train("walker", walker, walker.loss, budget, 5, lr=1)
        chosen = "pooling" in self.settings.walker_settings or "pooling" not in self.recipe.planned
        if self.val.size(1) and not chosen:
            scores = {}
            for pooling in ("sum", "max"):
                walker.settings = self.plan.updated({"pooling": pooling})
                scores[walker.settings] = self._validate(walker)
            walker.settings = max(scores, key=scores.__getitem__)

    def train_on(self, model: Model, suffix: str, val: Tensor, until: float) -> None:
        """A later spell, on the triples that `model` walks. It ends by `until`."""
        (walker, ranker), journal = model, self.journal
        if ranker is not None:
            ranker.prepare(walker.graph)
        if self.pretrains and walker.scorer is not None:
            job, steps = self._pretraining(walker.triples, val[:, :0])
            stage, start = f"scorer{suffix}", journal.now()
            steps = math.ceil(LATER_SPELL * steps)
            ends = until if until == math.inf else start + self.scorer_share * (until - start)
            budget = Budget(journal.notes.setdefault(f"{stage} ends", ends), steps)
            trained = job.run(stage, budget, journal, self.settings.seed, walker.scorer.model)[0]
            scorer = Scorer(trained.requires_grad_(False), *self.sizes, copy=False)
            scorer.calibration, walker.scorer = walker.scorer.calibration, scorer
        if val.size(1) or not walker.policy.own_parts():  # else `evaluate` shares these weights
            steps = math.ceil(LATER_SPELL * journal.notes["walker"]["step"])
            self._train(f"walker{suffix}", walker, walker.loss, Budget(until, steps), 0, lr=0.3)

    def train_ranker(self, model: Any, examples: list[Examples], spare: float) -> None:
        """Fits the ranker on the validation triples, and on any earlier `examples`."""
        settings, until = self.settings, self._deadline("examples", 0.65, spare)
        joined = Examples.join([*examples, self._examples("examples", model, self.val, until)])
        unused = () if settings.direct_link else DIRECT_LINK
        budget = Budget(self._deadline("ranker", 0.85, spare), 2 * (settings.steps or math.inf))
        adjust_ranker(model.ranker, joined, unused, budget, self.journal, settings.seed)

    def _examples(self, stage: str, model: Model, held: Tensor, until: float) -> Examples:
        answerer = Answerer(model.walker.frozen(), model.ranker)
        lone = held is not self.val or not self.made_splits
        held = with_inverses(self._of_wanted(held), self.sizes.num_relations)
        return collect(stage, answerer, held, lone, until, self.journal, self.settings.seed)
