"""Folders of splits, display names and the demo."""

import gzip
from collections import Counter

import pytest

from tests.io.helpers import TRIPLES, as_text, named, write
from torch_mhr.data import Vocabulary, load_kg
from torch_mhr.errors import InputError

TRAIN, VALID, TEST = TRIPLES, [("Boone", "near", "Asheville")], [("Cary", "twin_of", "Boone")]


@pytest.fixture
def folder(tmp_path):
    for name, rows in (("train", TRAIN), ("valid", VALID), ("test", TEST)):
        write(tmp_path / f"{name}.txt", rows)
    return tmp_path


def splits(data):
    return [named(data, split) for split in ("train", "valid", "test")]


@pytest.mark.parametrize("name", ["val.tsv", "dev.txt", "Valid.CSV", "kg_validation.txt"])
def test_the_validation_file_has_many_names(folder, name):
    (folder / "valid.txt").rename(folder / name)
    write(folder / "train_queries.txt", TEST)
    write(folder / "test_2818.txt", VALID)
    assert splits(load_kg(folder)) == [TRAIN, VALID, TEST]


def test_ids_follow_first_appearance_and_ignore_the_test_file(folder):
    data = load_kg(folder)
    assert data.node_names[:3] == ["Asheville", "North Carolina", "Charlotte"]
    assert data.node_names[-2:] == ["Boone", "Cary"]
    other = load_kg(folder, test=write(folder / "other.txt", [("Apex", "near", "NA")]))
    assert other.node_names == [*data.node_names[:-1], "Apex"]
    assert other.relation_names == ["in_state", "time_zone", "near"]
    assert splits(other) == [TRAIN, VALID, [("Apex", "near", "NA")]]


def test_a_loaded_graph_takes_another_split_unchanged(folder):
    data = load_kg(folder)
    other = load_kg(data, val=write(folder / "other.txt", [("Apex", "near", "Cary")]))
    assert splits(other) == [TRAIN, [("Apex", "near", "Cary")], TEST]
    assert other.node_names == [*data.node_names, "Apex"]


def test_masks_exist_only_with_splits(folder):
    assert "train_mask" not in load_kg(folder / "train.txt")
    (folder / "test.txt").unlink()
    write(folder / "valid.txt", "")
    data = load_kg(folder)
    assert data.train_mask.all() and not data.val_mask.any() and not data.test_mask.any()
    lone = write(folder / "lone" / "facts.tsv", TRAIN).parent
    assert "train_mask" not in load_kg(lone)


def test_duplicates_and_repeated_training_triples_stay(folder):
    write(folder / "test.txt", TRAIN[:1] * 2)
    assert named(load_kg(folder), "test") == TRAIN[:1] * 2


def test_unclear_folders_are_refused(folder):
    write(folder / "dev.txt", VALID)
    with pytest.raises(InputError, match="both dev.txt and valid.txt"):
        load_kg(folder)
    (folder / "dev.txt").unlink()
    (folder / "test.txt").rename(folder / "test.xlsx")
    with pytest.raises(InputError, match="test.xlsx"):
        load_kg(folder)
    with pytest.raises(InputError, match="did you mean .*train.txt"):
        load_kg(folder / "trian.txt")
    (folder / "train.txt").unlink()
    with pytest.raises(InputError, match="no training file"):
        load_kg(folder)
    with pytest.raises(InputError, match="needs a source"):
        load_kg(test=folder / "valid.txt")


def test_an_existing_path_wins_over_a_name(tmp_path, monkeypatch):
    write(tmp_path / "demo" / "train.txt", TRAIN)
    monkeypatch.chdir(tmp_path)
    assert named(load_kg("demo")) == TRAIN


def test_openke_ids_are_head_tail_relation(tmp_path):
    write(tmp_path / "entity2id.txt", "3\nNew York\t2\n007\t0\nNA 1\n")
    write(tmp_path / "relation2id.txt", "2\nnear\t0\nin\t1\n")
    write(tmp_path / "train2id.txt", "2\n2 0 1\n0 1 0\n")
    write(tmp_path / "test2id.txt", "1\n1\t2\t0\n")
    train = [("New York", "in", "007"), ("007", "near", "NA")]
    assert splits(load_kg(tmp_path)) == [train, [], [("NA", "near", "New York")]]
    for content, message in (
        ("2\n1 2 0\n", "line 1: expected the number of rows"),
        ("2\n1 2 0\n1 3 0\n", "line 3: the entity 3"),
        ("2\n1 2 0\n1 2\n", "line 3: expected three ids"),
    ):
        write(tmp_path / "test2id.txt", content)
        with pytest.raises(InputError, match=message):
            load_kg(tmp_path)


def test_display_names(folder):
    write(folder / "names.tsv", [("NA", "Namibia"), ("near", "is near"), ("x", "y"), ("Cary", "")])
    names = Vocabulary.from_data(load_kg(folder))
    assert names.entity_label(names.entity("NA")) == "Namibia"
    assert names.entity_label(names.entity("Cary")) == "Cary"
    assert names.relation("is near") == (2, False) and names.relation_label(2) == "is near"
    chosen = write(folder / "labels.csv", "Name;ID\nSodium;NA\n")
    assert "Sodium" in load_kg(folder, names=chosen).node_labels
    assert load_kg(folder, names={"Asheville": "AVL"}).node_labels[0] == "AVL"
    with pytest.raises(InputError, match="none of its ids"):
        load_kg(folder, names={"x": "y"})


def test_display_names_of_typed_ids_need_their_type(tmp_path):
    path = write(tmp_path / "a.tsv.gz", gzip.compress(as_text([(1, "r", 1, "a", "b")]).encode()))
    columns = [1, 2, 3, 4, 5]
    assert load_kg(path, columns=columns, names={"b:1": "flu"}).node_labels == ["a:1", "flu"]
    with pytest.raises(InputError, match="several types"):
        load_kg(path, columns=columns, names={"1": "flu"})


def test_demo_holds_out_its_question():
    train, valid, test = splits(load_kg("demo"))
    assert ("Asheville", "time_zone", "America/New_York") in test
    assert {
        ("Asheville", "in_state", "North Carolina"),
        ("Charlotte", "in_state", "North Carolina"),
        ("Charlotte", "time_zone", "America/New_York"),
    } <= set(train)
    counts = Counter(relation for _, relation, _ in valid)
    assert len(counts) == 4 and min(counts.values()) >= 50
    seen = {entity for row in train for entity in row[::2]}
    for rows in map(set, (valid, test)):
        assert rows.isdisjoint(train) and all({h, t} <= seen for h, _, t in rows)
        assert all((t, r, h) in rows for h, r, t in rows if r == "near")


@pytest.mark.parametrize(("name", "entities"), [("WN18RR", 40_943), ("UMLS", 135)])
def test_benchmarks_equal_their_files(benchmark_graphs, name, entities):
    data = load_kg(benchmark_graphs / name)
    assert data.num_nodes == entities
    for split in ("train", "valid", "test"):
        lines = (benchmark_graphs / name / f"{split}.txt").read_text().splitlines()
        assert named(data, split) == [tuple(line.split("\t")) for line in lines]
