"""Our own splits, and the twins that they keep together."""

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.graphs import graph_of
from tests.io.helpers import graph, named
from torch_mhr.data import ensure_splits, hidden_twins, load_kg, split_triples
from torch_mhr.errors import InputError
from torch_mhr.graph import splits

SPLITS = ("train", "val", "test")


def random_facts(count=1500, entities=300, relation=0, seed=0):
    pairs = np.random.default_rng(seed).integers(0, entities, (count, 2)).tolist()
    return [(head, relation, tail) for head, tail in pairs]


MIRRORS = {
    "symmetric": (lambda h, t: (t, 0, h), {(0, 3), (3, 0)}),
    "inverse": (lambda h, t: (t, 1, h), {(0, 4), (4, 0), (1, 3), (3, 1)}),
    "duplicate": (lambda h, t: (h, 1, t), {(0, 1), (1, 0), (3, 4), (4, 3)}),
}


def mirrored(kind, share=1.0):
    facts = random_facts()
    twins = [MIRRORS[kind][0](h, t) for h, _, t in facts[: int(share * len(facts))]]
    return facts, twins, graph(facts + twins + random_facts(relation=2, seed=1))


def pairs(data):
    return set(map(tuple, hidden_twins(data).t().tolist()))


@pytest.mark.parametrize("share", [1.0, 0.5, 0.2])
@pytest.mark.parametrize("kind", MIRRORS)
def test_twins_share_a_split_and_are_hidden(kind, share):
    facts, twins, data = mirrored(kind, share)
    split = ensure_splits(data)
    place = {row: name for name in SPLITS for row in named(split, name)}
    assert all(place[fact] == place[twin] for fact, twin in zip(facts, twins, strict=False))
    assert {place[twin] for twin in twins} == set(SPLITS)
    assert pairs(data) == pairs(split) == MIRRORS[kind][1]


@pytest.mark.parametrize("kind", MIRRORS)
def test_twins_stay_visible_if_validation_triples_have_theirs(kind):
    data = mirrored(kind)[2]
    assert pairs(graph(named(data), val_mask=torch.rand(data.num_edges) < 0.1)) == set()


def test_each_pair_follows_its_own_validation_triples():
    first, second = random_facts(), random_facts(relation=1, seed=1)
    rows = first + second + [(t, r, h) for h, r, t in first + second]
    held = torch.zeros(len(rows), dtype=torch.bool)
    held[:100] = held[3000:3100] = held[1500:1600] = True
    assert pairs(graph(rows, val_mask=held)) == {(0, 2), (2, 0)}


@pytest.mark.parametrize(("entities", "count"), [(300, 1500), (14, 120), (40, 1000)])
def test_chance_overlaps_are_not_twins(entities, count):
    rows = [row for r in range(8) for row in random_facts(count, entities, r, seed=r)]
    assert hidden_twins(graph(rows)).shape == (2, 0)


@pytest.mark.parametrize("name", ["WN18RR", "UMLS", "Nations"])
def test_benchmarks_without_hidden_twins(benchmark_graphs, name):
    data = load_kg(benchmark_graphs / name)
    assert pairs(data) == set()
    found = {
        data.relation_names[q]
        for q, _ in pairs(graph(split_triples(data, "train").t()))
        if q < data.num_relations
    }
    symmetric = {"_also_see", "_derivationally_related_form", "_similar_to", "_verb_group"}
    assert found == (symmetric if name == "WN18RR" else set())


def test_splits_are_seeded_and_a_tenth_each(monkeypatch):
    data = graph(random_facts())
    split = ensure_splits(data, seed=1)
    assert "train_mask" not in data and split.fact_mask.all()
    assert all(150 <= split[key].sum() <= 152 for key in ("val_mask", "test_mask"))
    assert torch.equal(split.val_mask, ensure_splits(data, seed=1).val_mask)
    assert (split.val_mask & ensure_splits(data, seed=2).val_mask).sum() < 40
    assert ensure_splits(split, seed=2).val_mask is split.val_mask
    monkeypatch.setattr(splits, "MAX_HELD_OUT", 30)
    assert ensure_splits(data).test_mask.sum() == 30


def test_named_relations_take_only_their_twins_along():
    split = ensure_splits(mirrored("inverse", 0.5)[2], relations=[1])
    held = set(named(split, "val"))
    assert {r for _, r, _ in held} == {0, 1} and 140 <= len(held) <= 160
    assert all((t, 1 - r, h) in held for h, r, t in held)
    with pytest.raises(InputError, match="relations must hold ids from 0 to 2"):
        ensure_splits(split, relations=[3])


def test_validation_comes_from_training_whatever_the_test_set():
    train, results = mirrored("inverse")[2], []
    for test in ([(0, 0, 1)], [(900, 7, 901), (5, 1, 6)]):
        split = ensure_splits(load_kg(train=train, test=graph(test)))
        assert named(split, "test") == test
        assert torch.equal(split.fact_mask, ~split.test_mask)
        results.append(named(split, "val"))
    assert results[0] == results[1] and len(results[0]) >= 450


def test_supplied_validation_grows_only_for_a_relation_that_it_lacks():
    data = load_kg(train=mirrored("inverse")[2], val=graph([(0, 0, 1)]))
    assert named(ensure_splits(data, relations=[0, 2]), "val") == [(0, 0, 1)]
    *added, kept = named(ensure_splits(data, relations=[2]), "val")
    assert kept == (0, 0, 1) and {r for _, r, _ in added} == {2}


@given(
    st.lists(st.tuples(st.integers(0, 12), st.integers(0, 3), st.integers(0, 12)), min_size=1)
    | st.builds(lambda n: [(i // 2, 0, i + 1) for i in range(n)], st.integers(1, 60))
    | st.builds(random_facts, st.integers(20, 200), st.integers(3, 60)),
    st.integers(-5, 5),
)
def test_any_graph_keeps_its_entities_relations_and_duplicates_together(rows, seed):
    split = ensure_splits(graph(rows), seed)
    train, val, test = (named(split, name) for name in SPLITS)
    assert sorted(train + val + test) == sorted(rows)
    assert len({*train}) + len({*val}) + len({*test}) == len({*rows})
    assert {e for row in train for e in row[::2]} == {e for row in rows for e in row[::2]}
    assert {row[1] for row in train} == {row[1] for row in rows}
    assert hidden_twins(split).size(0) == 2


@pytest.mark.parametrize("seed", range(5))
def test_what_a_path_joins_stays_joined(seed):
    graph = nx.gnm_random_graph(600, 800, seed=seed)
    data = ensure_splits(graph_of([(a, (a + b) % 3, b) for a, b in graph.edges]), seed)
    train = nx.Graph(data.edge_index[:, data.train_mask].t().tolist())
    assert data.val_mask.sum() > 50 and data.test_mask.sum() > 50
    assert all(nx.has_path(train, *pair) for pair in graph.edges)
