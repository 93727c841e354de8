"""Steering a search, capping a list, asking for a relation, and tables for other programs."""

import itertools
import random
from collections import Counter

import networkx as nx
import pandas as pd
import pytest
import torch

from tests.graphs import QUICK, family_splits, frame, random_triples
from torch_mhr import Reasoner, load_kg
from torch_mhr.data import split_triples
from torch_mhr.errors import InputError
from torch_mhr.reasoner import discovering

ROWS = sorted({(f"e{h}", f"r{r}", f"e{t}") for h, r, t in random_triples(40, 3, 130) if h != t})
KIND = {f"e{n}": "abc"[n % 3] for n in range(40)}


@pytest.fixture(scope="module", params=["guided", "rl-mhr", "minerva"])
def tangle(request):
    nodes = pd.DataFrame({"id": list(KIND), "type": list(KIND.values())})
    options = {"steps": 2, "max_hops": 3, "beam_size": 4096, "method": request.param}
    return Reasoner.fit(frame(ROWS), nodes=nodes, **QUICK | options)


@pytest.mark.parametrize("seed", range(4))
def test_a_steered_search_reaches_what_brute_force_does(tangle, seed):
    rng = random.Random(seed)
    head, *avoid = rng.sample(sorted({row[0] for row in ROWS}), 4)
    avoid, via = avoid + ["r1"] * (seed % 2), rng.sample("abc", 2 + (seed == 3))
    graph = nx.Graph((h, t) for h, r, t in ROWS if not {h, r, t} & set(avoid))
    graph.add_node(head)
    signatures = {(KIND[h], KIND[t]) for h, r, t in ROWS if r == "r0"}
    expected = {
        end
        for end in graph
        for path in nx.all_simple_paths(graph, head, end, cutoff=3)
        if end != head and all(KIND[node] in via for node in path[1:-1])
        if (head, "r0", end) not in ROWS and (KIND[head], KIND[end]) in signatures
    }
    answers = tangle.predict(head, "r0", top=100, paths=20, avoid=avoid, via_type=via).answers
    assert {answer.entity.id for answer in answers} == expected
    shown = [path for answer in answers for path in answer.paths]
    for tail in KIND.keys() & set(tangle.data.node_names) - {head}:
        shown += tangle.explain(head, "r0", tail, avoid=avoid, via_type=via).paths
    for path in shown:
        assert not {part.id for step in path.steps for part in step[:3]} & set(avoid)
        assert all(step.end.type in via for step in path.steps[:-1])


def test_steering_finds_what_a_filter_would_lose(family):
    query = {"head": "person3", "relation": "citizen_of", "beam_size": 2, "top": 50}
    usual = family.predict(**query).answers
    assert all("lives_in" in str(path) for path in usual[0].paths)
    steered = family.predict(**query, avoid="lives_in").answers
    assert steered and not any("lives_in" in str(p) for answer in steered for p in answer.paths)
    assert family.predict(**query).answers == usual
    with pytest.raises(InputError, match="cannot avoid it.*lives_in"):
        family.predict(**query, avoid=["lives_im"])
    with pytest.raises(InputError, match="no types"):
        family.predict(**query, via_type="city")


@pytest.mark.parametrize("cap", [1, 3])
def test_a_capped_list_is_the_greedy_choice_from_the_whole(family, cap, monkeypatch):
    uses, expected = Counter(), []
    for fact in family.discover("likes", top=5000, paths=1):
        if max(uses[fact.head], uses[fact.tail]) < cap and len(expected) < 9:
            uses.update((fact.head, fact.tail))
            expected.append(fact.answer.probability)
    monkeypatch.setattr(discovering, "_PAIRS_AT_ONCE", 1)
    facts = family.discover("likes", top=9, per_entity=cap)
    assert [fact.answer.probability for fact in facts] == pytest.approx(expected, rel=1e-3)
    assert max(Counter(end for fact in facts for end in (fact.head, fact.tail)).values()) <= cap


def test_supplied_held_out_facts_are_shown_hidden_or_walked(family):
    person, _, country = family_splits()["test"].iloc[0]
    shown = family.predict(person, "citizen_of")
    assert (shown[0].entity.id, shown[0].known) == (country, "test")
    assert family.predict(person, "citizen_of", held_out="hide", top=9).answers == shown.answers[1:]
    walked = family.predict(person, "citizen_of", held_out="walk", include_known=True)
    assert (walked[0].entity.id, walked[0].known, len(walked[0].paths[0].steps)) == (
        country,
        "train",
        1,
    )
    assert family.predict(person, "citizen_of").answers == shown.answers


def test_asking_for_the_relation(family):
    person, _, country = family_splits()["test"].iloc[0]
    result = family.predict(person, "?", country)
    best = result.to_json()["answers"][0]
    assert (best["relation"], best["known"], "entity" in best) == ("citizen_of", "test", False)
    assert (
        result.query == {"head": person, "relation": None, "tail": country} and not result.abstain
    )
    assert result[0].probability == pytest.approx(
        family.predict(person, "citizen_of")[0].probability, abs=1e-4
    )
    assert family.predict("food1", None, "city2").abstain
    assert (
        family.predict("city2", "?", "country2", include_known=True)[0].relation.id == "in_country"
    )
    batch = family.predict_batch(
        [(person, "?", country), (person, "citizen_of", "?"), (person, "?", "?")]
    )
    assert (
        batch[0].answers == result.answers and batch[1][0].entity.id == country and batch[2].error
    )


def test_a_step_carries_its_rows_other_columns(tmp_path):
    def cells(row):
        return {"Source": f"<{row[0]}>", "Confidence": "0.9"} if row[1] == "lives_in" else {}

    splits = family_splits()
    for name, table in splits.items():
        rows = [dict(zip(table, row, strict=True)) | cells(row) for row in table.to_numpy()]
        rows += [{**rows[-2], "tail": "nowhere", "Confidence": "0,2"}] * (name == "train")
        pd.DataFrame(rows).to_csv(tmp_path / f"{name}.csv", index=False)
    assert "nowhere" in load_kg(tmp_path).node_names
    data = load_kg(tmp_path, min_confidence=0.5)
    assert data.num_edges == sum(map(len, splits.values()))
    with pytest.raises(InputError, match="needs a column called confidence"):
        load_kg(splits["train"], min_confidence=0.5)
    Reasoner.fit(data, out=tmp_path / "run", **QUICK | {"steps": 2})
    loaded = Reasoner.load(tmp_path / "run")
    for reasoner in (loaded, loaded.with_graph(data.edge_subgraph(torch.randperm(data.num_edges)))):
        answers = reasoner.predict("person3", "citizen_of").to_json()["answers"]
        steps = [step for answer in answers for path in answer["paths"] for step in path["steps"]]
        assert {"attributes" in step for step in steps} == {True, False}
        assert all(s.get("attributes", {}) == cells((s["head"], s["relation"])) for s in steps)
    explanation = loaded.explain("person3", "citizen_of", "country1")
    assert "Source <person3>, Confidence 0.9" in str(explanation)
    assert "Source &lt;person3&gt;" in explanation.to_html()


def test_ranks_are_those_that_evaluate_averages(family, tmp_path):
    result = family.evaluate(ranks=tmp_path / "ranks.csv")
    table = pd.read_csv(tmp_path / "ranks.csv")
    assert list(table)[:3] == ["head_label", "relation_label", "tail_label"]
    assert table[["head", "relation", "tail"]].equals(
        family_splits()["test"].astype(table["head"].dtype)
    )
    for side in ("tail", "head"):
        assert (1 / table[f"{side}_rank"]).mean() == pytest.approx(result[side]["mrr"])


def test_an_export_loads_as_the_same_graph_with_the_scorers_vectors(family, tmp_path):
    family.export(tmp_path)
    data, own = load_kg(tmp_path), family.data
    assert (data.node_names, data.node_labels) == (own.node_names, own.node_labels)
    for split in ("train", "val", "test"):
        assert torch.equal(split_triples(data, split), split_triples(own, split))
    entities, relations = (
        pd.read_csv(tmp_path / "embeddings" / f"{n}.csv") for n in ("entities", "relations")
    )
    vectors = [
        torch.tensor(table.filter(regex=r"^e\d").to_numpy()).chunk(2, 1)
        for table in (entities, relations)
    ]
    node, rel = (torch.complex(*parts) for parts in vectors)
    assert (
        relations["id"].tolist() == own.relation_names * 2
        and entities["id"].tolist() == own.node_names
    )
    for head, number in itertools.product((0, 50), (1, 6)):
        expected = family.walker.scorer.tails(torch.tensor([head]), torch.tensor([number]))[0]
        assert torch.allclose(
            ((node[head] * rel[number]) @ node.conj().t()).real.float(), expected, atol=1e-4
        )
    with pytest.raises(InputError, match="--overwrite"):
        family.export(tmp_path)
