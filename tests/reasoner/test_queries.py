import pandas as pd
import pytest
import torch

from tests.graphs import QUICK, family_rows, family_splits, frame
from torch_mhr import Reasoner, load_kg
from torch_mhr.errors import InputError, UnknownNameError

SPLITS = {
    name: set(table.itertuples(index=False, name=None)) for name, table in family_splits().items()
}
COUNTRY = {h: t for h, r, t in family_rows() if r == "citizen_of"}


def test_the_held_out_answer_comes_first_with_its_real_path(family):
    prediction = family.predict("Ada Lovelace", "citizen_of")
    best = prediction[0]
    assert (best.entity.id, best.known, prediction.abstain) == (COUNTRY["person70"], "test", False)
    assert best.probability > 0.7
    assert [step.relation.id for step in best.paths[0].steps] == ["lives_in", "in_country"]
    assert [a.score for a in prediction] == sorted((a.score for a in prediction), reverse=True)
    chances = [answer.probability for answer in prediction]
    assert chances == sorted(chances, reverse=True)


@pytest.mark.parametrize(
    "query", [("person70", "citizen_of", None), (None, "citizen_of", "country1")]
)
def test_every_answer_has_a_chain_of_training_facts_from_the_known_end(family, query):
    prediction = family.predict(*query, top=10**9)
    assert len(prediction) > 20
    for answer in prediction:
        assert answer.paths
        for path in answer.paths:
            nodes = [query[0] or query[2], *(step.end.id for step in path.steps)]
            assert [step.start.id for step in path.steps] == nodes[:-1]
            assert nodes[-1] == answer.entity.id and len(set(nodes)) == len(nodes)
            assert all((s.head.id, s.relation.id, s.tail.id) in SPLITS["train"] for s in path.steps)


def test_evaluate_agrees_with_ranks_counted_from_predict(family):
    known, result = set().union(*SPLITS.values()), family.evaluate()
    for side, end in (("tail", 2), ("head", 0)):
        total = 0
        for triple in SPLITS["test"]:
            query = [*triple[:end], None, *triple[end + 1 :]]
            scores = {a.entity.id: a.score for a in family.predict(*query, top=999, paths=1)}
            rivals = [
                s for e, s in scores.items() if (*triple[:end], e, *triple[end + 1 :]) not in known
            ]
            if triple[end] in scores:
                own = scores[triple[end]]
                total += 1 / (1 + sum(s > own for s in rivals) + rivals.count(own) / 2)
        assert result[side]["mrr"] == pytest.approx(total / 40, abs=1e-3)
    assert result["tail"]["mrr"] > 0.95
    assert result["relations"]["citizen_of"]["both"] == result["both"]


def test_validation_triples_are_ranked_by_members_that_never_saw_them(family_run):
    reasoner = Reasoner.load(family_run)
    honest = reasoner.evaluate("valid")
    assert "not fitted on it" in honest["protocol"]["notes"][0]
    reasoner._run.model.ranker.linear.data[:, 0] = (
        -50 * reasoner._run.model.ranker.linear.data[:, 0].sign()
    )
    # One member is now ruined: that spoils its own quarter of the triples, and no others.
    assert 0.5 < reasoner.evaluate("valid")["tail"]["mrr"] < 0.9 < honest["tail"]["mrr"]


def test_known_answers_come_only_on_request_and_candidates_restrict(family):
    query = "person150", "citizen_of"
    assert COUNTRY["person150"] not in [a.entity.id for a in family.predict(*query, top=999)]
    first = family.predict(*query, include_known=True)[0]
    assert (first.entity.id, first.known) == (COUNTRY["person150"], "train")
    allowed = {"city3", COUNTRY["person70"]}
    found = {a.entity.id for a in family.predict("person70", "citizen_of", candidates=allowed)}
    assert COUNTRY["person70"] in found and found <= allowed


def test_a_batch_lists_each_querys_own_known_answers_first(family):
    queries = [(None, "citizen_of", COUNTRY["person150"]), ("person150", "citizen_of", None)]
    citizens = {h for h, r, t in SPLITS["train"] if (r, t) == ("citizen_of", COUNTRY["person150"])}
    many, one = family.predict_batch(queries, include_known=True, top=3)
    assert len(many) == 3 and {answer.entity.id for answer in many} <= citizens
    assert [answer.known == "train" for answer in one] == [True, False, False]
    (few,) = family.predict_batch(queries[:1], include_known=True, candidates=["person150"])
    assert [answer.entity.id for answer in few] == ["person150"]


def test_names_that_are_unknown_or_ambiguous(family):
    with pytest.raises(UnknownNameError, match="close matches.*Ada Lovelace"):
        family.predict("Ada Lovelase", "citizen_of")
    with pytest.raises(UnknownNameError, match="person71.*person72"):
        family.predict("Twin", "citizen_of")
    with pytest.raises(InputError, match="two of head, relation and tail"):
        family.predict("person1", "citizen_of", "country1")
    table = pd.DataFrame(
        {"relation": ["citizen_of", "nope", "likes"], "head": ["nobody", "city1", "person1"]}
    )
    batch = family.predict_batch(table, top=2)
    assert [(len(p), p.error is None) for p in batch] == [(0, False), (0, False), (2, True)]
    assert len(batch.to_frame()) == 4


def test_discover_finds_missing_facts_and_none_that_a_split_states(family):
    splits = family_splits()
    missing = set(splits["test"].itertuples(index=False, name=None))
    without = family.with_graph(load_kg(train=splits["train"], val=splits["val"]))
    found = without.discover("citizen_of", top=40)
    assert len({(f.head.id, f.relation.id, f.tail.id) for f in found} & missing) >= 38
    assert all(fact.answer.paths for fact in found)
    assert (
        not {(f.head.id, f.relation.id, f.tail.id) for f in family.discover("citizen_of")} & missing
    )


def test_new_facts_and_entities_are_walked_without_training(family, tmp_path):
    rows = [("newcomer", "lives_in", "city5"), ("newcomer", "likes", "food2"), *family_rows()[::-1]]
    updated = family.with_graph(frame([*rows, ("city1", "twinned", "city2")]))
    assert updated.predict("newcomer", "citizen_of")[0].entity.id == "country5"
    updated.save(tmp_path)
    assert Reasoner.load(tmp_path).predict("newcomer", "citizen_of")[0].entity.id == "country5"
    with pytest.raises(InputError, match="--inductive"):
        family.with_graph(frame(family_rows(prefix="other ")))


def test_an_inductive_reasoner_walks_a_wholly_new_graph():
    reasoner = Reasoner.fit(load_kg(**family_splits()), inductive=True, lr=0.02, **QUICK)
    assert all(reasoner.data.num_nodes not in p.shape for p in reasoner.walker.parameters())
    other = reasoner.with_graph(load_kg(**family_splits(seed=1, prefix="other ")))
    result = other.evaluate("valid+test")
    assert result["tail"]["queries"] == 100 and result["tail"]["mrr"] > 0.95


def test_an_unseen_entity_gets_no_answers_and_counts_as_a_miss():
    splits = family_splits() | {"test": frame([("stranger", "citizen_of", "country1")])}
    reasoner = Reasoner.fit(load_kg(**splits), **QUICK | {"steps": 2})
    prediction = reasoner.predict("stranger", "citizen_of")
    assert prediction.abstain and not prediction.answers
    assert reasoner.evaluate()["both"] == {
        "mrr": 0,
        "mrr_interval": [0, 0],
        "hits@1": 0,
        "hits@3": 0,
        "hits@10": 0,
        "queries": 2,
    }
    assert not reasoner.explain("stranger", "citizen_of", "country1").paths
    assert torch.equal(reasoner.embeddings()[-1], torch.zeros(16))
