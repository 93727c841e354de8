"""Node tables give names, types and features."""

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
        assert data.node_labels == ["Aspirin", "x1", "d2", "Unlinked"]
        assert types(data) == ["drug", "disease", "untyped", "drug"]
        assert data.node_descriptions == ["a salicylate", "", "", ""]
        entry = inspect_kg(data)["files"][1]
        roles = {"type": "Category", "id": "ID", "name": "Name", "description": "description"}
        assert (entry["columns"], entry["ignored_columns"]) == (roles, [])
        assert entry["notes"] == [
            "1 rows are entities with no edges",
            "1 entities of the graph have no row",
        ]
    assert bare.num_nodes == 3
    assert "node_type" not in bare


def test_a_typed_graph_takes_an_untyped_split(tmp_path):
    data = load_kg(EDGES, nodes=write(tmp_path / "nodes.tsv", NODES))
    data = load_kg(data, test=[("d3", "treats", "x1")])
    assert named(data, "test") == [("d3", "treats", "x1")]
    assert types(data) == ["drug", "disease", "untyped", "drug", "untyped"]
    assert data.node_labels == ["Aspirin", "x1", "d2", "Unlinked", "d3"]
    assert data.node_descriptions == ["a salicylate", "", "", "", ""]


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


DESCRIBED = pd.DataFrame(
    {
        "ID": ["d2", "d1", "007"],
        "Definition": ['A "new" drug;\nit cures, at times', 'Said to be "safe"', ""],
        "colour": ["NA", "red|blue", ""],
        "dose": ["1.5", "", "20"],
    }
)


@pytest.mark.parametrize(
    "form", ["frame", "csv", "semicolons", "tsv", "jsonl", "parquet", "folder"]
)
def test_descriptions_and_attributes_in_any_form(form, tmp_path):
    table, path = DESCRIBED.copy(), tmp_path / f"things.{form}"
    if form in ("tsv", "folder"):  # a line of a TSV is a row
        table["Definition"] = table["Definition"].str.replace("\n", " ")
    if form == "parquet":
        table.assign(colour=table["colour"].str.split("|")).to_parquet(path)
    elif form == "jsonl":
        table.to_json(path, orient="records", lines=True)
    else:
        separator = {"csv": ",", "semicolons": ";"}.get(form, "\t")
        table.to_csv(path, sep=separator, index=form == "csv", encoding="utf-8-sig")
    if form == "folder":
        data = load_kg(write(tmp_path / "train.txt", EDGES).parent)
    else:
        data = load_kg(EDGES, nodes=table if form == "frame" else path)
    assert data.node_names == ["d1", "x1", "d2", "007"]
    assert data.node_descriptions == [table["Definition"][1], "", table["Definition"][0], ""]
    assert data.node_attributes == {
        "colour": ["red|blue", "", "NA", ""],
        "dose": ["", "", "1.5", "20"],
    }


@pytest.mark.parametrize("key", ["name", "drug"])
def test_beside_a_description_the_first_column_is_the_id(key, tmp_path):
    path = write(tmp_path / "n.csv", f"{key},description\nd2,A pill\n")
    for data in (load_kg(EDGES, nodes=path), load_kg(EDGES, names=path)):
        assert data.node_descriptions == ["", "", "A pill"] and "node_labels" not in data


def test_a_list_of_names_adds_no_entity_and_no_attribute(tmp_path):
    data = load_kg(EDGES, names=write(tmp_path / "n.csv", "id,english\nd1,Aspirin\nd9,Other\n"))
    assert data.node_labels == ["Aspirin", "x1", "d2"] and "node_attributes" not in data


def test_rdf_literals_in_several_languages_and_of_subjects_with_no_edges(tmp_path):
    turtle = """@prefix : <http://x.org/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
    :a :near :b ; rdfs:comment "Stadt"@de, "A city"@en ; :tag "old", "big" . :b :tag "alt"@de .
    :c rdfs:comment "A village" ; rdfs:label "C" . :near rdfs:comment "Close to" ."""
    data = load_kg(write(tmp_path / "a.ttl", turtle))
    assert data.node_labels == ["a", "b", "C"]
    assert data.node_descriptions == ["A city", "", "A village"]
    assert data.node_attributes == {"tag": ["old|big", "alt", ""]}
