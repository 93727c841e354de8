"""Runs that earlier releases saved, against what those releases answered."""

import json
from pathlib import Path

import pytest

from torch_mhr import Reasoner

RUNS = sorted(Path(__file__).parent.glob("format*/*.json"))


@pytest.mark.parametrize("recorded", RUNS, ids=lambda path: f"{path.parent.name} {path.stem}")
def test_an_earlier_run_ranks_as_before_and_saves_again(recorded, tmp_path):
    expected, reasoner = json.loads(recorded.read_text()), Reasoner.load(recorded.with_suffix(""))
    reasoner.save(tmp_path)
    for each in (reasoner, Reasoner.load(tmp_path)):
        predictions = each.predict_batch(expected["queries"], top=5)
        for prediction, answers in zip(predictions, expected["answers"], strict=True):
            assert [a.score for a in prediction] == pytest.approx([a[1] for a in answers], abs=1e-3)
            scores = {entity: score for entity, score, _ in answers}
            for answer in prediction:  # the last place may be a tie
                before = scores.get(answer.entity.id, answers[-1][1])
                assert answer.score == pytest.approx(before, abs=1e-3)
        assert each.evaluate()["both"]["mrr"] == pytest.approx(expected["mrr"], abs=2e-3)


def test_every_kind_of_run_is_covered():
    assert {path.stem for path in RUNS} == {"guided", "typed", "rl-mhr", "no-answer", "moved"}


def test_format_1s_probability_is_now_the_one_that_assumes_an_answer():
    folder = Path(__file__).parent / "format1"
    expected, reasoner = (
        json.loads((folder / "guided.json").read_text()),
        Reasoner.load(folder / "guided"),
    )
    queries, answers = (
        expected["queries"][:5],
        expected["answers"][:5],
    )  # each has a held-out answer
    for query, before in zip(queries, answers, strict=True):
        assumed = reasoner.predict(*query, top=5, assume_answer=True)
        assert [a.probability for a in assumed] == pytest.approx([a[2] for a in before], abs=0.01)
        assert reasoner.predict(*query)[0].probability > 0.7
    assert reasoner.predict("food1", "citizen_of").abstain
