"""Small files in the layouts that people publish. Most hold one graph of books."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.io.helpers import false_named, named
from torch_mhr.data import inspect_kg, load_kg
from torch_mhr.errors import InputError

CASES = Path(__file__).with_name("cases")
LINES = (CASES / "head_tail_relation.tsv").read_text().splitlines()
BOOKS = [(head, relation, tail) for head, tail, relation in map(str.split, LINES)]
FALSE = [(f"book{i}", "written_by", "author8") for i in range(4)]


@pytest.mark.parametrize(
    ("name", "options", "sizes"),
    [
        *((name, {}, [24, 0, 0]) for name in ("sif_folder", "kgx_folder", "gephi.csv")),
        *((name, {}, [24, 0, 0]) for name in ("kgx_empty_relation.tsv", "long_comment.tsv")),
        *((name, {}, [24, 0, 0]) for name in ("recbole.kg", "edges.jsonl")),
        *((name, {}, [24, 0, 0]) for name in ("negated.tsv", "label_column.csv")),
        ("head_tail_relation.tsv", {"columns": "1,3,2"}, [24, 0, 0]),
        ("long_comment.tsv", {"columns": "subject_id,predicate_id,object_id"}, [24, 0, 0]),
        ("long_comment.tsv", {"columns": "1,2,3", "header": True}, [24, 0, 0]),
        ("qualifiers.txt", {"columns": "1,2,3"}, [24, 0, 0]),
        ("facts_folder", {}, [20, 2, 2]),
        ("libkge", {}, [20, 2, 2]),
        ("signed", {}, [20, 0, 4]),
    ],
)
def test_the_books_come_back(name, options, sizes):
    data = load_kg(CASES / name, **options)
    splits = [named(data, split) for split in ("train", "valid", "test")]
    assert [row for rows in splits for row in rows] == BOOKS
    assert (list(map(len, splits)), data.num_nodes, data.num_relations) == (sizes, 28, 2)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("sif_folder/nodes.tsv", "id, name, kind.*--nodes.*--names"),
        ("head_tail_relation.tsv", "--columns 1,3,2"),
        ("weighted_pairs.tsv", "column 3 holds numbers.*--columns 1,-,2"),
        ("user_item_rating.csv", "--columns 1,-,2.*--columns 1,3,2"),
    ],
)
def test_nonsense_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        load_kg(CASES / name)


@pytest.mark.parametrize(
    ("name", "split"), [("negated.tsv", 0), ("label_column.csv", 0), ("signed", 2)]
)
def test_false_rows_are_negatives(name, split):
    data = load_kg(CASES / name)
    for graph in (data, load_kg(data), pickle.loads(pickle.dumps(data)), copy.copy(data).cpu()):
        assert false_named(graph) == FALSE and graph.false_split.tolist() == [split] * 4
        assert graph.false_triples.dtype == graph.false_split.dtype == torch.int64
        assert inspect_kg(graph)["files"][-1]["notes"] == ["4 rows are false: 4 kept as negatives"]


def test_the_predicate_wins_over_the_sources_own_relation():
    assert named(load_kg(CASES / "kgx_both.tsv")) == [(h, f"model:{r}", t) for h, r, t in BOOKS]


@pytest.mark.parametrize(
    ("name", "types", "relations", "edges"),
    [
        ("numbered_types.csv", {"gene": 2, "disease": 2}, 1, 3),
        ("neo4j_id_spaces.csv", {"Reader": 3, "Book": 3}, 2, 5),
    ],
)
def test_equal_ids_of_two_types_stay_apart(name, types, relations, edges):
    report = inspect_kg(CASES / name)
    assert (report["types"], report["relations"], report["triples"]) == (types, relations, edges)


def test_names_from_a_node_table_or_from_beside_the_ids():
    data = load_kg(CASES / "sif_folder/edges.sif", names=CASES / "sif_folder/nodes.tsv")
    assert data.node_labels[:2] == ["The book0", "The author0"] and named(data) == BOOKS
    assert load_kg(CASES / "both_ways.csv").node_labels[:3] == ["G4", "Ailment 0", "G18"]


def test_rdf_xml():
    rows = [("oak", "kindOf", "tree"), ("tree", "kindOf", "plant")]
    expected = [tuple(f"urn:example:{name}" for name in row) for row in rows]
    assert named(load_kg(CASES / "tiny.owl")) == expected


def test_a_weighted_edge_list_is_one_relation():
    data = load_kg(CASES / "source_target_weight.csv")
    assert named(data)[0] == ("aspirin", "source_target_weight", "pain")
    assert (data.num_relations, data.num_edges) == (1, 6)


@pytest.mark.parametrize("form", [list, tuple, np.array])
def test_arrays_and_lists(form):
    rows = [("a", "r", "b"), ("b", "r", "c")]
    assert named(load_kg(form(rows))) == rows
    assert named(load_kg(form([("head", "relation", "tail"), *rows]))) == rows
