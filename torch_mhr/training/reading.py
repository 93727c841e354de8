"""Training the feature scorer, and choosing its share beside the scorer."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_mhr.derived.content import Content
from torch_mhr.derived.derivation import Derivation
from torch_mhr.evaluation import filtered_ranks
from torch_mhr.graph.features import has_features
from torch_mhr.graph.index import TripleSet, with_inverses
from torch_mhr.graph.triples import degrees
from torch_mhr.kge.features import FeaturePretraining
from torch_mhr.metrics import summarize
from torch_mhr.optim import Budget
from torch_mhr.optim.distributed import agree
from torch_mhr.ranking.answers import Answerer
from torch_mhr.ranking.feature_scores import FeatureScores
from torch_mhr.run import Model
from torch_mhr.segments import spaced, where
from torch_mhr.training.learning import Learning

_TIME_SHARE, _EPOCHS, _FEWEST_STEPS = 0.25, 12, 300
_HUBS, _SMALLEST_HUB, _MOST_BY_NAME = 0.9, 10, 30_000  # a quantile of degree; a degree; entities
_SHARES = 0.0, 0.25, 0.5, 0.75, 1.0
_COMPARED_SCORES = 10**7  # validation triples times entities


def _known_by_name(content: Content, train: Tensor) -> list[int]:
    """Entities with no features, such as classes, which would all look alike; and hubs."""
    degree = degrees(train, content.size).cpu()
    featured = has_features(Data(num_nodes=content.size, **content.as_attributes()))
    hub = max(int(degree.kthvalue(max(int(_HUBS * len(degree)), 1)).values), _SMALLEST_HUB)
    chosen = where((degree > hub) | (~featured & (degree > 1)))
    return chosen[degree[chosen].argsort(descending=True, stable=True)[:_MOST_BY_NAME]].tolist()


class Reading:
    """The feature scorer's spells."""

    def __init__(self, derivation: Derivation, learning: Learning, train: Tensor) -> None:
        self.derivation, self.learning = derivation, learning
        by_name = [] if learning.settings.inductive else _known_by_name(derivation.content, train)
        self.inputs = derivation.inputs(by_name)

    def _job(self, triples: Tensor, val: Tensor) -> FeaturePretraining:
        tokens, relations = len(self.derivation.tokens or ()), self.derivation.given.num_relations
        triples = self.learning.with_wanted(triples)
        return FeaturePretraining(self.inputs, tokens, triples, val, relations)

    def _trained(self, job: FeaturePretraining, stage: str, budget: Budget, start: Any) -> Any:
        learning = self.learning
        model: Any = job.run(stage, budget, learning.journal, learning.settings.seed, start)[0]
        model.read(self.inputs)
        return model

    def first(self, triples: Tensor, spare: float) -> FeatureScores:
        learning, job = self.learning, self._job(triples, self.learning.val)
        steps = learning.settings.scorer_steps or learning.settings.steps
        until = learning.clock.deadline("feature scorer", _TIME_SHARE, spare)
        budget = Budget(until, steps or max(job.steps_for(_EPOCHS), _FEWEST_STEPS), learning.levels)
        model = self._trained(job, "feature scorer", budget, None)
        scores = FeatureScores(model, learning.sizes.num_relations)
        scores.scorer.calibrate(learning.val if learning.val.size(1) >= 20 else triples)
        return scores

    def go_on(self, model: Model, suffix: str, until: float) -> None:
        """A later spell, on the triples that `model` walks."""
        assert model.ranker is not None
        scores = model.ranker.feature_scores
        job = self._job(model.walker.triples, self.learning.val[:, :0])
        budget = Budget(until, self.learning.later_steps("feature scorer"))
        scores.use(self._trained(job, f"feature scorer{suffix}", budget, scores.scorer.model))

    @torch.no_grad()
    def choose_share(self, model: Model) -> None:
        """That with which the two scorers rank validation triples best."""
        (walker, ranker), val = model, self.learning.val
        if ranker is None or walker.scorer is None:
            return
        val = val[:, spaced(val.size(1), max(_COMPARED_SCORES // walker.num_nodes, 50), val.device)]
        stated = torch.cat([walker.triples, val], dim=1)
        known = TripleSet(stated, walker.num_nodes, walker.num_relations)
        queries, answerer = with_inverses(val, walker.num_relations), Answerer(walker, ranker)

        def mrr(share: float) -> float:
            ranks = filtered_ranks(partial(answerer.by_scorers, share=share), queries, known)
            return summarize(ranks)["mrr"]

        ranker.feature_share.fill_(agree(max(_SHARES, key=mrr)) if val.size(1) >= 20 else 0.5)
