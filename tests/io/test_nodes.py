"""Node tables give names and types."""

import pandas as pd
import pytest

from tests.io.helpers import named, write
from torch_mhr.data import inspect_kg, load_kg
from torch_mhr.errors import InputError

EDGES = [("d1", "treats", "x1"), ("d2", "treats", "x1")]
NODES = [
    ("Category", "description", "ID", "Name"),
    ("drug", "a salicylate", "d1", "Aspirin"),
    ("disease", "", "x1", ""),
    ("drug", "", "d9", "Unlinked"),
]


def types(data):
    return [data.node_type_names[kind] for kind in data.node_type]


def test_names_types_and_what_is_left(tmp_path):
    table, bare = write(tmp_path / "things.tsv", NODES), load_kg(EDGES)
    write(tmp_path / "links.tsv", EDGES)
    frame = pd.DataFrame(NODES[1:], columns=NODES[0])
    for data in (load_kg(tmp_path), load_kg(bare, nodes=table), load_kg(EDGES, nodes=frame)):
        assert data.node_labels == ["Aspirin", "x1", "d2"]
        assert types(data) == ["drug", "disease", "untyped"]
        entry = inspect_kg(data)["files"][1]
        assert entry["columns"] == {"type": "Category", "id": "ID", "name": "Name"}
        assert entry["ignored_columns"] == ["description"]
        assert [note[:6] for note in entry["notes"]] == ["1 rows", "1 enti"]
    assert "node_type" not in bare


def test_a_typed_graph_takes_an_untyped_split(tmp_path):
    data = load_kg(EDGES, nodes=write(tmp_path / "nodes.tsv", NODES))
    data = load_kg(data, test=[("d3", "treats", "x1")])
    assert named(data, "test") == [("d3", "treats", "x1")]
    assert types(data) == ["drug", "disease", "untyped", "untyped"]
    assert data.node_labels == ["Aspirin", "x1", "d2", "d3"]


def test_ids_that_two_types_share(tmp_path):
    nodes = write(tmp_path / "n.tsv", [("id", "type", "name"), (1, "a", "Ann"), (1, "b", "Bo")])
    typed = write(tmp_path / "e.csv", ":START_ID(b),:TYPE,:END_ID(a)\n1,r,1\n")
    assert load_kg(typed, nodes=nodes).node_labels == ["Bo", "Ann"]
    with pytest.raises(InputError, match="do not say which"):
        load_kg([(1, "r", 2)], nodes=nodes)
    neo4j = write(tmp_path / "n.csv", "key:ID(a),name:string,:LABEL\n1,Ann,Person\n")
    assert load_kg(typed, nodes=neo4j).node_labels == ["b:1", "Ann"]


def test_a_chosen_table_adds_to_the_folders_names(tmp_path):
    write(tmp_path / "train.txt", EDGES)
    write(tmp_path / "names.tsv", [("d1", "ASA"), ("d2", "Ibuprofen")])
    row = '{"id": "d1", "name": "Aspirin", "category": ["drug", "thing"]}'
    data = load_kg(tmp_path, nodes=write(tmp_path / "nodes.jsonl", row))
    assert (data.node_labels, types(data)[0]) == (["Aspirin", "x1", "Ibuprofen"], "drug")


def test_several_node_tables_need_a_choice(tmp_path, caplog):
    write(tmp_path / "train.txt", EDGES)
    paths = [write(tmp_path / name, NODES) for name in ("a.tsv", "b.tsv")]
    assert "node_labels" not in load_kg(tmp_path) and "choose with --nodes" in caplog.text
    report = inspect_kg(load_kg(tmp_path, nodes=paths[1]))
    assert [entry["used_as"] for entry in report["files"]] == ["train", "nodes", None]


def test_hetionet_by_name(benchmark_graphs):
    data = load_kg(benchmark_graphs / "Hetionet", nodes=benchmark_graphs / "text/Hetionet.tsv.gz")
    assert types(data) == [name.split("::")[0] for name in data.node_names]
    assert data.node_labels[data.node_names.index("Compound::DB00945")] == "Acetylsalicylic acid"
