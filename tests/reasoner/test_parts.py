"""A researcher's own parts, through `fit`, `from_walker`, `save` and `load`."""

import copy
import pickle
import random

import pandas as pd
import pytest
import torch
from torch import nn

from tests.graphs import QUICK, family_rows, family_splits, frame, graph_of
from tests.parts import Bilinear, Recording, SameColour, success
from tests.walk.oracle import sharpen
from torch_mhr import MHRWalker, Reasoner, kge, load_kg
from torch_mhr.data import split_triples
from torch_mhr.errors import InputError
from torch_mhr.training import Recipe

BRIEF, QUERY = QUICK | {"steps": 6}, ("person70", "citizen_of")


def metrics(result, side="tail"):
    return {key: value for key, value in result[side].items() if key != "mrr_interval"}


def modules():
    return {
        "history": nn.GRUCell(32, 16),
        "encoder": Recording(300, 8, 16),
        "action_net": Bilinear(16),
    }


@pytest.mark.parametrize("method", ["guided", "rl-mhr"])
@pytest.mark.parametrize("splits", [True, False], ids=["given splits", "own splits"])
def test_own_modules_are_trained_used_saved_and_loaded(method, splits, tmp_path):
    data, parts = load_kg(**family_splits()) if splits else load_kg(frame(family_rows())), modules()
    before, calls = copy.deepcopy(parts), []
    fitted = Reasoner.fit(data, method=method, out=tmp_path, **parts, **BRIEF)
    for name, part in parts.items():
        assert getattr(fitted.walker.policy, name) is part
        assert not torch.equal(next(part.parameters()), next(before[name].parameters()))
    held = set(map(tuple, split_triples(fitted.data, "test").t().tolist()))
    assert not any(held & edges for edges in parts["encoder"].seen)

    parts["history"].register_forward_hook(lambda *_: calls.append(1))
    prediction = fitted.predict(*QUERY)
    assert calls and Reasoner.load(tmp_path, **modules()).predict(*QUERY) == prediction
    with pytest.raises(InputError, match="pass it to Reasoner.load as encoder"):
        Reasoner.load(tmp_path, **modules() | {"encoder": None})
    with pytest.raises(InputError, match="history that was passed is not like the saved"):
        Reasoner.load(tmp_path, **modules() | {"history": nn.LSTMCell(32, 16)})
    assert fitted.with_graph(data).predict(*QUERY).answers
    with pytest.raises(InputError, match="your own encoder may hold the entities"):
        fitted.with_graph(frame(family_rows()[::-1]))


def test_a_part_that_a_run_lacks_is_refused_on_loading(family_run):
    with pytest.raises(InputError, match="no history of your own"):
        Reasoner.load(family_run, history=nn.GRUCell(32, 16))


def test_a_recipe_with_an_objective_of_ones_own_learns_the_rule(tmp_path):
    recipe = Recipe(
        policy={"history": nn.GRUCell(32, 16)},
        objective={"objective": success, "action_dropout": 0.0},
        search={"self_loop": "no-op", "max_hops": 2},
    )
    options = {"relations": ["citizen_of"], "directions": "tail", "lr": 0.02, "out": tmp_path}
    fitted = Reasoner.fit(load_kg(**family_splits()), method=recipe, **options, **QUICK)
    assert fitted.evaluate()["tail"]["mrr"] > 0.9
    loaded = Reasoner.load(tmp_path, history=nn.GRUCell(32, 16))
    assert loaded.predict(*QUERY) == fitted.predict(*QUERY)
    with pytest.raises(InputError, match="objective of your own"):
        loaded.walker.loss(*loaded.walker.triples[:, :4])


def test_a_feature_of_ones_own_ranks_is_credited_and_is_saved_by_name(tmp_path):
    """Everyone likes the thing of their own colour, which nothing in the graph gives away."""
    rng, people, things = random.Random(0), range(400), range(400, 420)
    colour = torch.tensor([*(rng.randrange(20) for _ in people), *range(20), -1])
    triples = [(node, 0, 420) for node in (*people, *things)]
    triples += [(person, 1, 400 + int(colour[person])) for person in people]
    options = {"relations": [1], "max_hops": 2, "scorer": "none", **QUICK}
    data = graph_of(
        triples, val_mask=torch.arange(820) >= 620, test_mask=torch.arange(820) // 100 == 5
    )
    fitted = Reasoner.fit(data, features=[SameColour(colour)], out=tmp_path, **options)
    assert (
        fitted.evaluate()["tail"]["mrr"] > 0.9 > 0.4 > fitted.evaluate(part="walker")["tail"]["mrr"]
    )
    person, _, thing = triples[550]
    right, wrong = (fitted.explain(person, 1, t).credit for t in (thing, 400 + (thing + 1) % 20))
    assert max(right, key=lambda source: right[source] - wrong[source]) == "own features"
    loaded = Reasoner.load(tmp_path, features=[SameColour(colour[:0])])
    assert loaded.predict(130, 1) == fitted.predict(130, 1)
    with pytest.raises(InputError, match="under the name 'same_colour'"):
        Reasoner.load(tmp_path)
    with pytest.raises(InputError, match="takes features"):
        Reasoner.fit(data, method="rl-mhr", features=[SameColour(colour)], **options)


def test_a_walker_from_ones_own_loop_becomes_a_reasoner(tmp_path):
    data = load_kg(**family_splits())
    walker = sharpen(MHRWalker(data, history=nn.GRUCell(16, 8), hidden_channels=8))
    reasoner = Reasoner.from_walker(walker)
    assert metrics(reasoner.evaluate()) == pytest.approx(walker.test(*split_triples(data, "test")))
    prediction = reasoner.predict(*QUERY)
    assert reasoner.explain(*QUERY, prediction[0].entity.id).paths and reasoner.rules("citizen_of")
    assert walker.training and walker.policy.history.training
    sharpen(walker)
    reasoner.save(tmp_path)
    assert Reasoner.load(tmp_path, history=nn.GRUCell(16, 8)).predict(*QUERY) == prediction


def test_no_call_leaves_a_module_in_another_mode(family_run):
    reasoner = Reasoner.load(family_run)
    walker, triple = reasoner.walker.train(), (*QUERY, "country1")
    walker.policy.history.eval()
    modes, batch = [module.training for module in walker.modules()], walker.triples[:, :4]
    stream = reasoner.predict_stream([(*QUERY, None)] * 2000, top=1, paths=1)
    for call in (
        lambda: (walker(*batch[:2]), walker.test(*batch), walker.frozen(), walker.entity_vectors()),
        lambda: (reasoner.explain(*triple), reasoner.evaluate(), next(stream)),
        lambda: (Reasoner.from_walker(walker), reasoner.with_graph(reasoner.data)),
    ):
        call()
        assert [module.training for module in walker.modules()] == modes


def test_a_callback_sees_each_validation_and_can_stop_the_fit():
    data, rows = load_kg(**family_splits()), []
    whole = Reasoner.fit(data, callback=rows.append, **BRIEF)
    assert pd.DataFrame(rows).equals(whole.history)
    stopped = Reasoner.fit(data, callback=lambda row: row["stage"] == "walker", **QUICK)
    assert stopped.history.query("stage != 'scorer'")["step"].tolist() == [12]
    assert stopped.predict(*QUERY).answers


def test_a_reasoner_and_its_results_pickle(family):
    triple = *QUERY, "country1"
    results = family.predict(*QUERY), family.explain(*triple), family.score([triple])
    for result in (*results, family.rules("likes"), family.evaluate()):
        assert pickle.loads(pickle.dumps(result)).to_json() == result.to_json()
    assert pickle.loads(pickle.dumps(family)).predict(*QUERY) == results[0]
    assert pickle.loads(pickle.dumps(results[1])).to_pyg().edge_mask.max() == 1


@pytest.mark.parametrize("context", [torch.no_grad, lambda: torch.autocast("cpu", torch.bfloat16)])
def test_fit_learns_under_no_grad_and_under_autocast(context):
    with context():
        reasoner = Reasoner.fit(load_kg(**family_splits()), lr=0.02, **QUICK)
        assert reasoner.evaluate(part="walker")["tail"]["mrr"] > 0.9
        assert reasoner.explain(*QUERY, reasoner.predict(*QUERY)[0].entity.id).rank == 1


def test_a_loaded_walker_keeps_its_worth_trying_reward(tmp_path):
    fitted = Reasoner.fit(load_kg(**family_splits()), method="rl-mhr", out=tmp_path, **BRIEF)
    worths = []
    for walker in (fitted.walker, Reasoner.load(tmp_path).walker):
        torch.manual_seed(0)
        worths.append(walker.rollouts(*walker.triples[:, :9]).worth)
    assert worths[0].sum() > 0 and torch.equal(*worths)


def test_a_reward_is_never_dropped_on_resuming(tmp_path):
    def interrupt(row):
        raise KeyboardInterrupt

    def reward(paths):
        return paths.stopped.float()

    data, options = load_kg(**family_splits()), BRIEF | {"method": "rl-mhr", "out": tmp_path}
    with pytest.raises(KeyboardInterrupt):
        Reasoner.fit(data, reward=reward, callback=interrupt, **options)
    with pytest.raises(InputError, match="your own reward: pass it again"):
        Reasoner.fit(data, resume=True, **options)
    Reasoner.fit(data, resume=True, reward=reward, **options)
    walker = Reasoner.load(tmp_path).walker
    with pytest.raises(InputError, match="as reward"):
        walker.loss(*walker.triples[:, :4])
    with pytest.raises(InputError, match="uses no reward"):
        Reasoner.fit(data, reward=reward, **BRIEF)


def test_the_walker_the_scorer_and_the_reasoner_count_a_repeated_triple_once():
    splits = family_splits()
    data = load_kg(**splits | {"test": frame([*splits["test"].values[:5]] * 2)})
    reasoner = Reasoner.fit(data, **BRIEF)
    by_walker = reasoner.walker.test(*split_triples(data, "test"), known=split_triples(data, "val"))
    by_scorer = kge.evaluate(reasoner.walker.scorer.model, data)
    assert by_walker == pytest.approx(metrics(reasoner.evaluate(part="walker")))
    assert by_scorer["both"] == metrics(reasoner.evaluate(part="scorer"), "both")
    assert by_walker["queries"] == by_scorer["tail"]["queries"] == 5
