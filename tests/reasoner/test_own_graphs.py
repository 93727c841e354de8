"""Graphs as users bring them: mirrored, typed, named, and split anew."""

import random

import pandas as pd
import pytest
import torch

from tests.graphs import QUICK, family_rows, family_splits, frame, graph_of, random_triples
from torch_mhr import Reasoner, load_kg
from torch_mhr.errors import InputError
from torch_mhr.transforms import AddPredictedEdges

BRIEF = QUICK | {"steps": 6}


@pytest.mark.parametrize(("method", "steps"), [("guided", 40), ("rl-mhr", 60)])
@pytest.mark.parametrize("twin", [0, 1], ids=["symmetric", "inverse"])
def test_a_missing_mirror_ranks_first_though_held_out_twins_score_at_chance(twin, method, steps):
    facts = sorted({(h, 0, t) for h, _, t in random_triples(300, 1, 1500) if h < t})
    mirrors = [(t, twin, h) for h, _, t in facts]
    missing = mirrors[::20]
    data = graph_of(facts + [mirror for mirror in mirrors if mirror not in missing], 300)
    reasoner = Reasoner.fit(data, method=method, lr=0.02, **QUICK | {"steps": steps})
    predictions = reasoner.predict_batch([(h, r, None) for h, r, _ in missing], top=1)
    firsts = [(h, r, p[0].entity.id) for (h, r, _), p in zip(missing, predictions, strict=True)]
    assert sum(first in missing for first in firsts) >= 0.9 * len(missing)
    assert reasoner.evaluate("valid+test")["both"]["mrr"] < 0.06


def test_another_split_of_the_same_facts_counts_only_what_was_never_fitted_on(tmp_path):
    rows = [(f"e{h}", f"r{r}", f"e{t}") for h, r, t in set(random_triples(200, 4, 1500))]
    random.Random(0).shuffle(rows := sorted(rows))
    fitted = Reasoner.fit(frame(rows), **QUICK)
    unseen = int(fitted.data.test_mask[1100:].sum())
    splits = {
        "train": frame(rows[:1100]),
        "val": frame(rows[1100:1300]),
        "test": frame(rows[1300:]),
    }
    fitted.with_graph(load_kg(**splits)).save(tmp_path)
    moved = Reasoner.load(tmp_path)
    for reasoner in (moved, moved.with_graph(frame(rows[:900])).with_graph(load_kg(**splits))):
        result = reasoner.evaluate("valid+test", part="scorer")
        assert result["tail"]["queries"] == unseen and result["both"]["mrr"] < 0.1
        assert f"Left out: {len(rows) - 1100 - unseen} triples" in result["protocol"]["notes"][0]
    with pytest.raises(InputError, match="no test triples to evaluate. Left out"):
        fitted.with_graph(frame(rows)).with_graph(load_kg(**splits)).evaluate()


def test_on_another_graph_validation_triples_count_unless_the_ranker_saw_them(family):
    result = family.with_graph(load_kg(**family_splits())).evaluate("valid+test")
    assert result["both"] == family.evaluate()["both"]
    assert "60 triples" in result["protocol"]["notes"][0]


@pytest.fixture(scope="module")
def both_ways():
    """Ids recur in each type, and every edge is stated from both of its ends."""
    rows = []
    for n in range(60):
        rows += [
            (n, "targets", n * 7 % 30, "drug", "gene"),
            (n, "treats", n % 9, "drug", "disease"),
        ]
        rows += [(n % 30, "causes", n % 11, "gene", "disease")]
    rows += [(t, r, h, of_t, of_h) for h, r, t, of_h, of_t in rows]
    table = pd.DataFrame(rows, columns=["head", "relation", "tail", "head_type", "tail_type"])
    return table, Reasoner.fit(table, **BRIEF)


def test_an_answers_type_goes_with_the_heads(both_ways):
    for kind, other in (("drug", "disease"), ("disease", "drug")):
        prediction = both_ways[1].predict((kind, 3), "treats", top=999)
        assert {answer.entity.type for answer in prediction} == {other}
    assert not both_ways[1].predict(("gene", 3), "treats").answers


def test_discover_lists_a_symmetric_pair_once_and_the_transform_adds_both_ways(both_ways):
    table, reasoner = both_ways
    found = reasoner.discover("treats", top=20)
    assert len({frozenset([fact.head, fact.tail]) for fact in found}) == 20
    out = AddPredictedEdges(reasoner, 0, ["treats"], top=5)(load_kg(table))
    added = set(map(tuple, out.edge_index[:, out.predicted_mask].t().tolist()))
    assert len(added) == 10 and added == {pair[::-1] for pair in added}


def test_candidates_mean_the_same_whatever_else_is_in_the_batch(both_ways):
    queries = [("drug:1", "targets", "?"), ("drug:1", "treats", "?")]
    predictions = both_ways[1].predict_batch(queries, candidates=["4"])
    found = [[(answer.entity.type, answer.entity.id) for answer in p] for p in predictions]
    assert found == [[("gene", "4")], [("disease", "4")]]


def test_score_reads_a_frame_by_its_header_and_goes_on_after_an_unknown_name(both_ways):
    table = pd.DataFrame({"object": [2, 2], "predicate": "treats", "subject": ["drug:1", "nobody"]})
    known, unknown = both_ways[1].score(table)
    assert (known.head.type, known.head.id, known.tail.type, known.tail.id) == (
        "drug",
        "1",
        "disease",
        "2",
    )
    assert known.rank and "error" not in known.to_json()
    assert "nobody" in unknown.to_json()["error"] and "Error" in str(unknown)


def test_a_typed_graph_moves_to_itself_in_another_order(both_ways):
    table, reasoner = both_ways
    moved = reasoner.with_graph(table[::-1])
    scores = [
        {answer.entity.id: answer.score for answer in each.predict("drug:3", "treats")}
        for each in (reasoner, moved)
    ]
    assert scores[0] == pytest.approx(scores[1], abs=0.02)


def test_another_graph_inherits_display_names_and_types():
    table = frame(family_rows())
    for end in ("head", "tail"):
        table[f"{end}_type"] = table[end].str.rstrip("0123456789")
    reasoner = Reasoner.fit(load_kg(table, names={"person0": "Ann"}), **BRIEF)
    moved = reasoner.with_graph(frame([("newcomer", "lives_in", "city5"), *family_rows()]))
    assert moved.predict("Ann", "likes").title.startswith("Ann")
    assert moved.predict("newcomer", "citizen_of").query["head_type"] == "person"


def test_predicted_edges_are_walked_after_a_refit():
    rows = [row for row in family_rows() if row[:2] != ("person0", "citizen_of")]
    first = Reasoner.fit(frame(rows), **BRIEF)
    grown = AddPredictedEdges(first, 0, ["citizen_of"], top=3)(first.data)
    second = Reasoner.fit(grown, **BRIEF)
    added = grown.edge_index[:, grown.predicted_mask].t().tolist()
    rel = grown.relation_names.index("citizen_of")
    assert len(added) == 3
    assert second._engine.predictor.graph.has(
        *torch.tensor([(h, rel, t) for h, t in added]).t()
    ).all()


def test_a_stated_fact_scores_as_it_would_in_a_graph_without_it():
    splits = family_splits()
    reasoner = Reasoner.fit(load_kg(**splits), inductive=True, **BRIEF)
    rows = list(splits["train"].itertuples(index=False, name=None))
    for fact in [row for row in rows if row[1] in ("citizen_of", "lives_in")][-4:]:
        without = reasoner.with_graph(frame([row for row in rows if row != fact]))
        stated, absent = (each.score([fact])[0] for each in (reasoner, without))
        assert (stated.known, absent.known) == ("train", None)
        assert stated.answer.score == pytest.approx(absent.answer.score, abs=0.02)
