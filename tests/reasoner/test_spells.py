"""Which triples each set of weights sees, where the ranker starts, and when training ends."""

from pathlib import Path

import pytest
import torch

from scripts.start.graphs import SOURCES
from tests.graphs import QUICK, family_rows, family_splits, frame, graph_of, random_triples
from torch_mhr import MHRWalker, Reasoner, load_kg, ranking
from torch_mhr.data import split_triples
from torch_mhr.optim import Budget, Journal, MixedOptimizer, train
from torch_mhr.training import judging, stages


def as_set(triples):
    return set(map(tuple, triples.t().tolist()))


@pytest.mark.parametrize("supplied", [False, True])
def test_held_out_triples_are_searched_before_any_weight_sees_them(supplied, monkeypatch):
    trained, collected, loss, collect = set(), [], MHRWalker.loss, judging.collect

    def noting(self, *batch):
        trained.update(as_set(self.triples))
        return loss(self, *batch)

    def checking(stage, answerer, held, *arguments):
        collected.append(as_set(held))
        assert not collected[-1] & (trained | as_set(answerer.graph.triples))
        return collect(stage, answerer, held, *arguments)

    monkeypatch.setattr(MHRWalker, "loss", noting)
    monkeypatch.setattr(judging, "collect", checking)
    data = load_kg(**family_splits()) if supplied else frame(family_rows())
    reasoner = Reasoner.fit(data, **QUICK | {"steps": 8})
    splits = [as_set(split_triples(reasoner.data, name)) for name in ("train", "val", "test")]
    assert collected[0] & splits[0] and splits[1] <= collected[1]
    assert trained == (splits[0] if supplied else set.union(*splits))


def test_the_last_spell_serves_predict_and_leaves_evaluate_at_chance(tmp_path):
    options = QUICK | {"scorer_steps": 400, "scorer_hidden_channels": 32, "steps": 8}
    Reasoner.fit(graph_of(random_triples(100, 2, 700)), out=tmp_path, **options)
    reasoner = Reasoner.load(tmp_path)
    head, rel, tail = split_triples(reasoner.data, "test")
    models = reasoner._run.model, reasoner._run.final
    before, after = (model.walker.scorer.tails(head, rel).softmax(1) for model in models)
    assert after[range(len(tail)), tail].median() > 3 * before[range(len(tail)), tail].median()
    assert reasoner._engine.predictor.walker.scorer is models[1].walker.scorer
    assert reasoner.evaluate(part="scorer")["both"]["mrr"] < 0.1  # chance is .05


def test_the_start_alone_ranks_a_graph_too_small_to_adjust_it(monkeypatch):
    monkeypatch.setattr(stages, "_ENOUGH_VALIDATION", 0)  # no training triple becomes an example
    splits = family_splits()
    data = load_kg(**splits | {"val": splits["val"][:5]})
    reasoner = Reasoner.fit(data, **QUICK | {"steps": 1})
    assert "ranker" not in set(reasoner.history["stage"])
    ranked, walked = (reasoner.evaluate(part=part)["tail"]["mrr"] for part in ("all", "walker"))
    assert ranked > max(0.9, walked + 0.2)


def test_the_start_is_small_and_owes_nothing_to_graphs_that_forbid_it():
    assert Path(ranking.__file__).with_name("start.safetensors").stat().st_size < 2_000_000
    assert not [name for name in SOURCES if name.startswith(("Hetionet", "NL-", "WK-", "FB-"))]


@pytest.mark.parametrize(("rising_until", "ends"), [(0, 169), (200, 859)])
def test_a_stage_without_a_budget_ends_soon_after_validation_levels_off(rising_until, ends):
    """It is validated at steps 40, 60, 90, 135, 203, 305, 458 and 687."""
    model, journal = torch.nn.Linear(1, 1), Journal()
    train(
        "stage",
        model,
        MixedOptimizer(model.parameters(), 0.1),
        lambda _: model.weight.square().sum(),
        examples=1,
        batch_size=1,
        budget=Budget(steps=10**6, levels=True),
        journal=journal,
        seed=0,
        validate=lambda: min(journal.notes["stage"]["step"], rising_until),
    )
    assert journal.history[-1]["step"] == ends
