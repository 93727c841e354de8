import json
import random
from dataclasses import asdict

import pytest
import torch
from safetensors.torch import load_file
from torch_geometric import nn

from tests.graphs import QUICK, family_rows, family_splits, frame, graph_of, random_triples
from tests.kge.test_scorers import Own
from torch_mhr import Reasoner, load_kg, storage
from torch_mhr.errors import InputError
from torch_mhr.optim import journal
from torch_mhr.training.presets import PRESETS

BRIEF = QUICK | {"steps": 6}


def weights(folder):
    return load_file(folder / "weights.safetensors")


def assert_same(first, second):
    torch.testing.assert_close(weights(first), weights(second), atol=0, rtol=0)


@pytest.mark.parametrize("method", ["rl-mhr", "minerva", "multihop", "no-answer"])
def test_each_method_learns_the_rule(method):
    options = {"method": method, "relations": ["citizen_of"], "directions": "tail", "lr": 0.02}
    reasoner = Reasoner.fit(load_kg(**family_splits()), batch_size=32, **options, **QUICK)
    result = reasoner.evaluate()
    assert result["tail"]["mrr"] > 0.9
    assert ("top_answers" in result) == (method == "no-answer")
    assert reasoner.predict("person70", "citizen_of")[0].probability is None


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_is_applied_and_gives_way_to_a_keyword(name):
    data = graph_of(random_triples(12, 2, 40), 12)
    reasoner = Reasoner.fit(data, preset=name, steps=1, hidden_channels=4, progress=False)
    used = asdict(reasoner.settings) | asdict(reasoner.walker.settings)
    expected = PRESETS[name] | {"hidden_channels": 4}
    assert {key: used[key] for key in expected} == expected


def test_a_seed_decides_the_result_and_the_test_split_does_not(tmp_path):
    splits = family_splits()
    other = splits | {  # of the test split, only the size is used
        "test": frame([("stranger", "knows", "person3"), ("city1", "likes", "food1")] * 20)
    }
    state = torch.get_rng_state()
    runs = [
        Reasoner.fit(load_kg(**data), out=tmp_path / name, seed=seed, **BRIEF)
        for name, data, seed in [("a", splits, 0), ("b", other, 0), ("c", splits, 1)]
    ]
    assert torch.equal(torch.get_rng_state(), state)
    assert_same(tmp_path / "a", tmp_path / "b")
    a, b, c = (
        [answer._replace(known=None) for answer in run.predict("person70", "citizen_of")]
        for run in runs
    )
    assert a == b != c


@pytest.mark.parametrize("method", ["guided", "no-answer"])
def test_resuming_after_any_interruption_gives_the_unbroken_result(method, tmp_path, monkeypatch):
    data, options = load_kg(**family_splits()), BRIEF | {"method": method, "sparse": True}
    Reasoner.fit(data, out=tmp_path / "whole", **options)
    write, stages = journal.Journal.checkpoint, []

    def interrupting(self, running=dict):
        stage = list(self.notes)[-1]
        stages.append(stage)
        if stages.count(stage) in (1, 3):
            self._next_save = 0
            write(self, running)
            raise KeyboardInterrupt

    monkeypatch.setattr(journal.Journal, "checkpoint", interrupting)
    interruptions = 0
    while not (tmp_path / "broken" / "run.json").exists():
        try:
            given = {"progress": False} if interruptions else options
            Reasoner.fit(data, out=tmp_path / "broken", resume=True, **given)
        except KeyboardInterrupt:
            interruptions += 1
    assert interruptions >= 4
    assert_same(tmp_path / "whole", tmp_path / "broken")
    assert not (tmp_path / "broken" / "checkpoint.safetensors").exists()


def test_a_full_disk_harms_no_checkpoint_and_a_resume_checks_its_arguments(tmp_path, monkeypatch):
    data, save, calls = load_kg(**family_splits()), storage.save_file, []

    def filling(tensors, path, metadata):
        calls.append(path)
        if len(calls) < 3:
            return save(tensors, path, metadata)
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(storage, "save_file", filling)
        patch.setattr(journal, "CHECKPOINT_SECONDS", 0)
        patch.setattr(journal.Journal, "elapsed", lambda self: 0)
        with pytest.raises(InputError, match="No space left"):
            Reasoner.fit(data, out=tmp_path, **BRIEF)
    assert {path.name for path in tmp_path.iterdir()} == {"checkpoint.safetensors", "metrics.jsonl"}
    with pytest.raises(InputError, match="--resume"):
        Reasoner.load(tmp_path)
    with pytest.raises(InputError, match="seed=4"):
        Reasoner.fit(data, out=tmp_path, resume=True, seed=4)
    with pytest.raises(InputError, match="other triples"):
        Reasoner.fit(frame(family_rows(seed=1)), out=tmp_path, resume=True)
    assert Reasoner.fit(data, out=tmp_path, resume=True, **BRIEF).history["step"].max() >= 6


def test_a_run_is_never_overwritten_unasked_and_a_bad_folder_fails_first(family, tmp_path):
    def never():
        raise AssertionError("the graph was loaded")

    family.save(tmp_path)
    assert len({path.stat().st_mode for path in tmp_path.iterdir()}) == 1
    for attempt in (lambda: Reasoner.fit(never, out=tmp_path), lambda: family.save(tmp_path)):
        with pytest.raises(InputError, match="already holds a run"):
            attempt()
    with pytest.raises(InputError, match="cannot write a run"):
        Reasoner.fit(never, out=tmp_path / "run.json" / "inside")
    Reasoner.fit(load_kg(**family_splits()), out=tmp_path, overwrite=True, seed=5, **BRIEF)
    assert Reasoner.load(tmp_path).settings.seed == 5


@pytest.mark.parametrize(
    "name", ["run.json", "weights.safetensors", "graph.safetensors", "names.json"]
)
def test_a_truncated_run_is_refused(family, tmp_path, name):
    family.save(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:200])
    with pytest.raises(InputError, match=f"{name} is truncated"):
        Reasoner.load(tmp_path)


def test_a_newer_format_is_refused(family, tmp_path):
    family.save(tmp_path)
    manifest = json.loads((tmp_path / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(manifest | {"format": manifest["format"] + 1}))
    with pytest.raises(InputError, match="upgrade"):
        Reasoner.load(tmp_path)


def test_settings_that_cannot_fit_are_refused_with_the_estimate():
    with pytest.raises(InputError, match=r"need about [\d,.]+ GB"):
        Reasoner.fit(frame(family_rows()), batch_size=10**7, num_rollouts=4000, steps=1)


@pytest.mark.parametrize("mirrored", [False, True])
def test_a_random_graph_scores_at_chance(mirrored):
    triples = random_triples(300, 2, 900)
    triples += [(t, 2 * r, h) for h, r, t in triples] * mirrored
    result = Reasoner.fit(graph_of(triples), lr=0.02, **QUICK).evaluate()
    assert result["both"]["mrr"] < 0.06  # chance is .02; one leaked twin each would give 1


def test_held_out_triples_that_training_holds_do_not_count():
    splits = family_splits()
    splits["test"] = frame([*splits["test"].values.tolist(), *splits["train"].values.tolist()[:50]])
    result = Reasoner.fit(load_kg(**splits), **BRIEF).evaluate()
    assert result["tail"]["queries"] == 40 and "50 triples" in result["protocol"]["notes"][0]


def test_named_relations_get_the_split_and_excluded_ones_no_step():
    options = {"relations": ["citizen_of"], "exclude_relations": ["likes"]}
    reasoner = Reasoner.fit(frame(family_rows()), **options, **BRIEF)
    assert list(reasoner.evaluate()["relations"]) == ["citizen_of"]
    answers = reasoner.predict("person1", "citizen_of", top=500)
    used = {step.relation.id for a in answers for path in a.paths for step in path.steps}
    assert used == {"lives_in", "citizen_of", "in_country"}
    with pytest.raises(InputError, match="learned 'citizen_of' alone"):
        reasoner.predict("person1", "lives_in")


def test_with_its_own_splits_predict_walks_all_facts_and_offers_none_as_new():
    rows = family_rows()
    reasoner = Reasoner.fit(frame(rows), **BRIEF)
    assert reasoner.data.test_mask.any()
    walked = set()
    for prediction, row in zip(
        reasoner.predict_batch([(h, r, None) for h, r, _ in rows]), rows, strict=True
    ):
        assert row[2] not in [answer.entity.id for answer in prediction]
        steps = (step for answer in prediction for path in answer.paths for step in path.steps)
        walked |= {(step.head.id, step.relation.id, step.tail.id) for step in steps}
    held = {row for row, mask in zip(rows, reasoner.data.test_mask, strict=True) if mask}
    assert walked <= set(rows) and walked & held


@pytest.mark.parametrize("method", ["guided", "rl-mhr"])
@pytest.mark.parametrize(
    "triples",
    [
        [(0, 0, 1)],
        [(0, 0, 0)],
        [(n, 0, n + 1) for n in range(30)],
        [(0, 0, n) for n in range(1, 3000)] + [(n, 1, n + 1) for n in range(1, 200)],
        [(h, r, t) for h in range(5) for t in range(5) for r in range(2)],
    ],
    ids=["one edge", "one loop", "chain", "hub", "complete"],
)
def test_odd_graphs_fit_and_answer(triples, method):
    reasoner = Reasoner.fit(graph_of(triples), method=method, **BRIEF)
    stated = {t for h, r, t in triples if (h, r) == (0, 0)}
    assert not stated & {answer.entity.id for answer in reasoner.predict(0, 0)}
    assert reasoner.explain(*triples[0]).known == "train"
    assert all(rule.support > 0 for rule in reasoner.rules())


def test_hops_follow_the_distances_of_validation_triples():
    rng, rows = random.Random(0), []
    for chain in range(0, 600, 6):
        rows += [(chain + n, rng.randrange(2), chain + n + 1) for n in range(5)] + [
            (chain, 2, chain + 5)
        ]
    val = torch.arange(600) % 12 == 5
    reasoner = Reasoner.fit(graph_of(rows, train_mask=~val, val_mask=val), **BRIEF)
    assert reasoner.walker.settings.max_hops == 5


def test_a_scorer_of_ones_own(tmp_path):
    data = load_kg(**family_splits())
    sizes = data.num_nodes, data.num_relations, 8
    fitted = Reasoner.fit(data, scorer=nn.RotatE(*sizes), out=tmp_path / "a", **BRIEF)
    query = "person70", "citizen_of"
    assert Reasoner.load(tmp_path / "a").predict(*query) == fitted.predict(*query)
    own = Reasoner.fit(data, scorer=Own(*sizes), out=tmp_path / "b", **BRIEF)
    assert len(own.predict(*query)) == 10
    assert Reasoner.load(tmp_path / "b", scorer=Own(*sizes)).predict(*query) == own.predict(*query)
    with pytest.raises(InputError, match="pass it to Reasoner.load as scorer"):
        Reasoner.load(tmp_path / "b")
