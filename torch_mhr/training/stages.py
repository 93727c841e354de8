"""The stages of a fit, in order: the scorer, the walker and the answer ranker."""

import logging
import math
from dataclasses import asdict

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import KGEModel

from torch_mhr.data import Vocabulary, split_triples
from torch_mhr.graph.index import Facts, with_inverses
from torch_mhr.kge import Scorer
from torch_mhr.kge.models import Bilinear
from torch_mhr.kge.pretraining import Pretraining, is_dense
from torch_mhr.kge.scorer import spaced
from torch_mhr.metrics import summarize
from torch_mhr.optim import Budget, Journal, seeded, train
from torch_mhr.optim.distributed import agree, sparse_gradients_work
from torch_mhr.ranking.answers import Answerer
from torch_mhr.ranking.evaluation import distinct_queries, rank_triples
from torch_mhr.ranking.features import DIRECT_LINK, relation_fit
from torch_mhr.ranking.ranker import Ranker
from torch_mhr.rewards import Reward
from torch_mhr.settings import FitSettings, ScorerSettings, WalkerSettings
from torch_mhr.training import plan
from torch_mhr.training.ranker import MOST_QUERIES, collect, fit_ranker
from torch_mhr.training.run import Run, visible_part
from torch_mhr.walk import MHRWalker

log = logging.getLogger("torch_mhr")

SCORER_EPOCHS = 30


class Fit:
    """One fit of `data`, which has all its masks. Each stage picks up from the journal."""

    def __init__(
        self,
        data: Data,
        vocabulary: Vocabulary,
        settings: FitSettings,
        journal: Journal,
        reward: Reward | None = None,
    ) -> None:
        self.data, self.vocabulary, self.settings = data, vocabulary, settings
        self.journal, self.reward = journal, reward
        self.train = split_triples(data, "train")
        self.sizes = int(self.train[[0, 2]].max()) + 1, int(self.train[1].max()) + 1
        self.visible = visible_part(data, *self.sizes)
        self.node_type = data.node_type[: self.sizes[0]] if "node_type" in data else None
        self.wanted = [vocabulary.relation(name)[0] for name in settings.relations]
        excluded = {vocabulary.relation(name)[0] for name in settings.exclude_relations}
        self.excluded = sorted(rel for rel in excluded if rel < self.sizes[1])
        val = self._of_wanted(split_triples(self.visible, "val"))
        self.val = val[:, ~Facts(self._of_wanted(self.train), *self.sizes).has(*val)]

        if "plan" not in journal.notes:
            planned = plan.plan_walker(settings, self.train, self.val, self.sizes, self.excluded)
            journal.notes["plan"] = asdict(planned)
        self.plan = WalkerSettings(**journal.notes["plan"])
        if not sparse_gradients_work(self.train.device):
            self.plan = self.plan.updated({"sparse": False})
        self.guided = settings.method == "guided"
        self.batch_size = settings.batch_size or (64 if self.guided else 128)
        needs_scorer = self.guided or self.plan.worth_trying or self.plan.entity_embeddings
        self.pretrains = (
            needs_scorer and settings.scorer not in ("none", "own") and not settings.inductive
        )
        plan.check_memory(
            settings, self.plan, self.batch_size, self.pretrains, self.train, self.sizes
        )
        self.total = math.inf if settings.minutes is None else 60 * settings.minutes

    def _of_wanted(self, triples: Tensor) -> Tensor:
        if not self.wanted:
            return triples
        return triples[:, torch.isin(triples[1], triples.new_tensor(self.wanted))]

    def _deadline(self, name: str, share: float, spare: float = 0.0) -> float:
        """When a stage must end that gets `share` of the time left, less `spare` seconds."""
        if self.total == math.inf:
            return math.inf
        # Saving the run, and leaving the process, take time too.
        end = self.total * 0.99 - 1.5 - self.train.size(1) / 1e6 - spare
        now = self.journal.now()
        return self.journal.notes.setdefault(f"{name} ends", now + share * (end - now))

    def run(self, own_scorer: KGEModel | None = None) -> Run:
        scorer = None if own_scorer is None else Scorer(own_scorer, *self.sizes)
        if self.pretrains:
            scorer = Scorer(self.pretrain().requires_grad_(False), *self.sizes, copy=False)
        with seeded(self.settings.seed, "walker"):
            walker = MHRWalker(
                self.visible,
                scorer,
                self.reward,
                exclude_relations=self.excluded,
                **asdict(self.plan),
            )
            ranker = None
            if self.guided:
                ranker = Ranker(self.sizes[1], relation_fit(walker.graph)).to(self.train.device)
        log.info(
            "Walking up to %d hops at width %d. %s",
            self.plan.max_hops,
            self.plan.hidden_channels,
            f"Hubs keep {self.plan.max_actions} actions each, which drops "
            f"{walker.graph.dropped_edges:,} of {len(walker.graph.keys):,} directed edges."
            if walker.graph.dropped_edges
            else "No edge is dropped.",
        )
        self.train_walker(walker, self._ranker_seconds(walker, ranker))
        if ranker is not None and self.val.size(1):
            self.train_ranker(Answerer(walker.frozen(), scorer, ranker, self.node_type), ranker)
        history = self.journal.history
        return Run(self.settings, self.data, self.vocabulary, walker, scorer, ranker, history)

    def pretrain(self) -> KGEModel:
        """Trains the scorer and, while its share of the time lasts, tries other penalties."""
        settings, journal = self.settings, self.journal
        counts = self.guided and is_dense(self.train.size(1), self.sizes[0])
        until = self._deadline("scorer", 0.5 if counts else 0.2)
        planned = plan.plan_scorer(settings, self.train, self.sizes[0], until - journal.now())
        own = ScorerSettings(**journal.notes.setdefault("scorer plan", agree(asdict(planned))))
        triples, wanted = self.train, self._of_wanted(self.train)
        if self.wanted:  # a rare relation would hardly be seen otherwise
            repeats = min(triples.size(1) // (2 * wanted.size(1)), 10)
            triples = torch.cat([triples, wanted.repeat(1, repeats)], dim=1)
        job = Pretraining(settings.scorer, triples, self.val, *self.sizes, own)
        steps = settings.scorer_steps or settings.steps or max(job.steps_for(SCORER_EPOCHS), 600)
        began = journal.notes.setdefault("scorer starts", journal.now())
        best, best_score = job.run("scorer", Budget(until, steps), journal, settings.seed)
        probing = isinstance(best, Bilinear) and own.regularization is None and until < math.inf
        took = journal.notes.setdefault("scorer took", journal.now() - began)
        first = job.settings
        for factor in (3, 1 / 3) if probing and best_score is not None else ():
            stage = f"scorer with penalty x{factor:.1f}"
            if stage in journal.notes or journal.now() + took < until:
                job.settings = first.updated({"regularization": first.regularization * factor})
                model, score = job.run(stage, Budget(until, steps), journal, settings.seed)
                if score > best_score:  # type: ignore[operator]
                    best, best_score = model, score
        return best

    def _queries(self, triples: Tensor) -> Tensor:
        both = self.settings.directions == "both"
        return with_inverses(triples, self.sizes[1]) if both else triples

    def _ranker_seconds(self, walker: MHRWalker, ranker: Ranker | None) -> float:
        """What the ranker will need, from the time that a few searches take."""
        if ranker is None or self.total == math.inf or self.val.size(1) == 0:
            return 0.0
        head, rel, _ = distinct_queries(with_inverses(self.val, self.sizes[1]), self.sizes[0])
        probe = spaced(len(head), 32, head.device)
        answerer = Answerer(walker.frozen(), walker.scorer, ranker, self.node_type)
        began = self.journal.now()
        for _ in answerer(head[probe], rel[probe]):
            pass
        each = (self.journal.now() - began) / len(probe)
        searches = min(len(head), MOST_QUERIES) + min(len(head), 2000)
        return min(searches * (each + 0.003) + 6, 0.4 * (self.total - self.journal.now()))

    def train_walker(self, walker: MHRWalker, spare: float) -> None:
        settings, examples = self.settings, self._queries(self._of_wanted(self.train))
        # Enough triples to choose well, and few enough to take a small share of the budget.
        most = int(min(max(4 * settings.steps if settings.steps else 2 * self.total, 32), 1500))
        val = self._queries(self.val[:, spaced(self.val.size(1), most, self.val.device)])
        known = Facts(self.val, walker.graph.num_nodes, self.sizes[1])

        def validate() -> float:
            answerer = Answerer(walker.frozen(), node_type=self.node_type)
            beam = min(self.plan.beam_size, 32)
            return summarize(rank_triples(answerer, val, known, beam).ranks)["mrr"]

        stages = [("walker", walker.loss, 1.0)]
        if self.plan.no_answer:
            stages.insert(0, ("warm start", walker.imitation_loss, 0.25))
        steps = settings.steps or math.inf
        for number, (stage, loss, share) in enumerate(stages):
            own_steps = steps * (share - 0.25 * number)
            train(
                stage,
                walker,
                walker.optimizer(settings.lr or 0.005),
                lambda index, loss=loss: loss(*examples[:, index]),  # type: ignore[misc]
                examples=examples.size(1),
                batch_size=self.batch_size,
                budget=Budget(self._deadline(stage, share, spare), own_steps),
                journal=self.journal,
                seed=settings.seed,
                validate=validate if val.size(1) else None,
                validations=5 if stage == "walker" else 1,
            )
        if not self.guided and val.size(1) and "pooling" not in settings.walker_settings:
            scores = {}
            for pooling in ("sum", "max"):
                walker.settings = self.plan.updated({"pooling": pooling})
                scores[walker.settings] = validate()
            walker.settings = max(scores, key=scores.__getitem__)

    def train_ranker(self, answerer: Answerer, ranker: Ranker) -> None:
        settings, val = self.settings, with_inverses(self.val, self.sizes[1])
        until = self._deadline("examples", 0.65)
        examples = collect(answerer, val, until, self.journal, settings.seed)
        unused = () if settings.direct_link else DIRECT_LINK
        budget = Budget(self._deadline("ranker", 0.85), 2 * (settings.steps or math.inf))
        fit_ranker(ranker, examples, unused, budget, self.journal, settings.seed)
