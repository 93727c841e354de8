"""The stages of a fit, in order: the scorers, the walker and the answer ranker.

The scorer and the walker learn in up to three spells, each going on from the last on more triples:
without some training triples, with all of them, and with all of the user's facts. So the triples
that one spell leaves out are examples for the ranker that no weight has seen.
"""

import logging
import math
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_mhr.data import Vocabulary, hidden_twins, split_triples
from torch_mhr.derived.derivation import Derivation
from torch_mhr.errors import InputError
from torch_mhr.graph.index import Sizes, TripleSet, directed_relations
from torch_mhr.graph.triples import all_triples
from torch_mhr.modes import full_precision
from torch_mhr.optim import Journal, seeded
from torch_mhr.optim.distributed import sparse_gradients_work
from torch_mhr.ranking.feature_scores import FeatureScores
from torch_mhr.ranking.ranker import DIRECT_LINK, Ranker, read_start
from torch_mhr.run import Model, Run, visible_part
from torch_mhr.settings import FitSettings, WalkerSettings, check_parts
from torch_mhr.training import plan
from torch_mhr.training.judging import Judging
from torch_mhr.training.learning import LATER_SPELL, Clock, Learning, of_relations
from torch_mhr.training.newcomers import Newcomers, touching
from torch_mhr.training.reading import Reading
from torch_mhr.training.recipes import Recipe
from torch_mhr.walk import MHRWalker

log = logging.getLogger("torch_mhr")

LONE_SHARE = 0.5
"""Where twins are held out together, this share of the walker's queries shows that one may lack."""
_WORTH_A_SPELL = 1.01  # facts for each training triple; fewer would change nothing
# With fewer validation triples, and at least so many seconds, some training triples join them.
_ENOUGH_VALIDATION, _SECONDS_TO_CROSS_FIT = 1500, 20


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
        derivation: Derivation | None = None,
    ) -> None:
        self.data, self.vocabulary, self.settings = data, vocabulary, settings
        self.recipe, self.parts, self.journal = recipe, dict(parts), journal
        self.own_scorer, self.features = (self.parts.pop(k, None) for k in ("scorer", "features"))
        self.train = split_triples(data, "train")
        self.derivation, self.derived = derivation, self.train[:, :0]
        self.sizes = Sizes(int(self.train[[0, 2]].max()) + 1, int(self.train[1].max()) + 1)
        self.given = scored = self.sizes
        if derivation is not None:  # now an entity needs no fact to take part
            self.sizes, self.given = derivation.sizes, derivation.given
            self.derived = derivation.triples.to(self.train)
            last = int(data.edge_index[:, data.fact_mask].max())
            scored = self.given._replace(num_nodes=last + 1)
        self.visible = visible_part(data, self.given, derivation)
        self.wanted = [vocabulary.relation(name)[0] for name in settings.relations]
        learned = self.wanted or list(range(self.given.num_relations))
        self.asked = directed_relations(learned, self.sizes.num_relations, self.train.device)
        excluded = {vocabulary.relation(name)[0] for name in settings.exclude_relations}
        self.excluded = sorted(rel for rel in excluded if rel < self.given.num_relations)
        val = of_relations(split_triples(self.visible, "val"), self.wanted)
        self.val = val[:, ~TripleSet(of_relations(self.train, self.wanted), *self.sizes).has(*val)]
        self.twins = hidden_twins(self.visible)
        self.made_splits = not torch.equal(data.fact_mask, data.train_mask)
        self.total = math.inf if settings.minutes is None else 60 * settings.minutes
        self.total += journal.notes.get("extra seconds", 0)

        self.plan = self._planned()
        self._check()
        self.ranks = recipe.ranking and self.val.size(1) > 0
        self.start = read_start(settings.start) if recipe.ranking else {}
        self.clock = Clock(journal, self.total, self.train.size(1))
        self.learning = Learning(
            settings, recipe, self.plan, self.sizes, scored, self.wanted, self.val, self.clock
        )
        self.judging, self.reading = Judging(self.learning, self.asked, self.made_splits), None
        if derivation is not None:
            wanted = of_relations(self.train, self.wanted)
            arguments = wanted, self.derived, self.sizes.num_nodes, settings.seed
            self.learning.newcomers = Newcomers(*arguments)
        if derivation is not None and recipe.ranking:
            self.reading = Reading(derivation, self.learning, self.train)
        batch_size, pretrains = self.learning.batch_size, self.learning.pretrains
        edges = torch.cat([self.train, self.derived], dim=1)
        plan.check_memory(settings, self.plan, batch_size, pretrains, edges, self.sizes)

    def _planned(self) -> WalkerSettings:
        if "plan" not in self.journal.notes:
            arguments = self.train, self.val, self.sizes, self.excluded, self.derived, self.given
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

    def _spells(self) -> tuple[Tensor | None, Tensor | None]:
        """Which training triples the first spell leaves out, and the last spell's facts."""
        facts, aside = all_triples(self.data)[:, self.data.fact_mask], None
        grows = facts.size(1) > self.train.size(1) * _WORTH_A_SPELL
        mirrored = self.made_splits and self.twins.numel() > 0
        # Features slow a search, and the time must first do for the validation triples.
        seconds = _SECONDS_TO_CROSS_FIT * (1 if self.derivation is None else 3)
        few = self.val.size(1) < _ENOUGH_VALIDATION and self.total >= seconds
        # A scorer of the user's has seen every training triple.
        if self.ranks and self.own_scorer is None and (mirrored or few):
            wanted = torch.isin(self.train[1], self.asked)
            if not self.made_splits:  # triples like those that the user validates on
                wanted &= torch.isin(self.train[1], self.val[1])
                if self.plan.hide_links:
                    wanted &= plan.links(self.train, self.sizes.num_nodes) == 1
            lone = self.made_splits or self.twins.numel() == 0
            aside = plan.set_aside(self.train, wanted, self.settings.seed, lone)
        return aside, facts[:, self.given.cover(facts)] if grows else None

    @full_precision()
    def run(self) -> Run:
        (aside, facts), judging = self._spells(), self.judging
        spell = 0.0 if self.total == math.inf else LATER_SPELL * self.total
        last = spell * (facts is not None)
        model = self._learn(aside, spell, last)
        if self.ranks:
            verdict = judging.fit_ranker(model, last)
        elif self.val.size(1):
            mrr = self.learning.validate(model.walker)
            verdict = judging.verdict(self.learning.queries, model.walker.graph, mrr)
        else:
            verdict = (
                "No triple could be held out for validation: nothing about this reasoner is "
                "measured, and it gives no probabilities."
            )
        final = None if facts is None or self.journal.stopped else self._final(model, facts, spell)
        log.warning("%s", verdict)
        valid = int(self.data.val_mask.sum()) * (self.val.size(1) > 0)
        model.walker.eval()
        fitted = model, self.journal.history, (valid, int(self.data.test_mask.sum())), final
        return Run(self.settings, self.data, self.vocabulary, *fitted, derivation=self.derivation)

    def _learn(self, aside: Tensor | None, spell: float, last: float) -> Model:
        """The first two spells. Between them, what the first left out becomes examples."""
        learning, reading, judging, clock = self.learning, self.reading, self.judging, self.clock
        first = self.train if aside is None else self.train[:, ~aside]
        later, newcomers = last + spell * (aside is not None), self._newcomers(first)
        read = first if newcomers is None else first[:, ~newcomers]

        scorer = learning.scorer(first, later) if learning.pretrains else self.own_scorer
        model = self._new_model(scorer, None if reading is None else reading.first(read, later))
        if reading is not None:
            reading.choose_share(model)
        early = Model(model.walker.on(None if aside is None else first), model.ranker)
        if model.ranker is not None:
            model.ranker.prepare(early.walker.graph)
        needed = judging.seconds(early, aside, newcomers) if self.ranks else 0.0
        learning.walker(early.walker, later + needed)
        model.walker.settings = early.walker.settings

        if newcomers is not None:
            without = Model(model.walker.on(read), model.ranker)
            judging.add_newcomers(without, first[:, newcomers], later)
        if aside is not None:
            judging.add_set_aside(early, self.train[:, aside], later)
            learning.go_on(model, ", all of train", clock.deadline("second spell", 0) + spell)
        if reading is not None and (newcomers is not None or aside is not None):
            reading.go_on(model, ", all of train", clock.deadline("second reading", 0.15, last))
        return model

    def _final(self, model: Model, facts: Tensor, spell: float) -> Model:
        final, clock = model.twin(), self.clock
        grown = Model(final.walker.on(facts), final.ranker)
        until = min(clock.deadline("last spell", 1), clock.deadline("it starts", 0) + 2 * spell)
        if self.reading is not None:
            self.reading.go_on(
                grown, ", all facts", clock.deadline("last reading", 0.25, end=until)
            )
        frozen = bool(grown.walker.policy.own_parts())
        self.learning.go_on(grown, ", all facts", until, frozen)
        final.walker.scorer = grown.walker.scorer
        return final

    def _newcomers(self, triples: Tensor) -> Tensor | None:
        """Which of `triples` show the ranker what the facts of an entity with no edges are like."""
        if not self.ranks or self.learning.newcomers is None:
            return None
        own = touching(triples, self.learning.newcomers.examples)
        return own if of_relations(triples[:, own], self.wanted).numel() and not own.all() else None

    def _new_model(self, scorer: Any, scores: FeatureScores | None) -> Model:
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
        return Model(walker, self.new_ranker(scores) if self.recipe.ranking else None)

    def new_ranker(self, scores: FeatureScores | None = None) -> Ranker:
        with seeded(self.train.device, self.settings.seed, "ranker"):
            further = [*filter(None, [scores]), *(self.features or ())]
            ranker = Ranker.from_start(self.start, self.sizes.num_relations, further)
        for name in () if self.settings.direct_link else DIRECT_LINK:
            ranker.scale[ranker.columns.index(name)] = 0
        ranker.longest.fill_(self.settings.walker_settings.get("max_hops", ranker.longest))
        return ranker.to(self.train.device)
