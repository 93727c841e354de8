"""Folders of splits, display names and the demo."""

import gzip
from collections import Counter
from pathlib import Path

import pytest

from tests.io.helpers import TRIPLES, as_text, named, write
from torch_mhr.data import Vocabulary, inspect_kg, load_kg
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


@pytest.mark.parametrize("files", [[], [".lock"], ["checkpoint.safetensors", "metrics.jsonl"]])
def test_the_folder_of_a_run_does_not_hide_a_name(tmp_path, monkeypatch, files):
    (tmp_path / "demo").mkdir()
    for name in [*files, *["run.json"] * bool(files)]:
        write(tmp_path / "demo" / name, '{"stage": "walker", "step": 1, "loss": 0.5}\n')
    monkeypatch.chdir(tmp_path)
    assert load_kg("demo").num_nodes == 4649


OTHER = [("Apex", "borders", "Durham"), ("Durham", "borders", "Wake")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("eval.csv", as_text([("head", "relation", "tail"), *OTHER], ",")),
        ("test (1).txt", as_text(OTHER)),
        ("more", as_text(OTHER, " ")),
        ("train_2.txt", as_text([*TRAIN, ("Boone", "near", "NA")])),
        ("broken.txt", as_text([*OTHER, ("Wake",), *OTHER])),
        ("dated.txt", as_text([(*row, 1990) for row in TRAIN])),
        ("wide.txt", as_text(OTHER).encode("utf-16")),
        ("pairs.txt", "Boone\tCary\n"),
        ("more.jsonl", '{"subject": "a", "predicate": "r", "object": "b"}'),
        ("more.nt", "<x:a> <x:r> <x:b> ."),
    ],
)
def test_other_triples_are_never_passed_over(folder, name, content):
    write(folder / name, content)
    with pytest.raises(InputError, match="its name does not say what it is for") as refusal:
        load_kg(folder)
    assert name in str(refusal.value)


def test_the_advice_on_other_triples_works(folder):
    other = write(folder / "eval.txt", OTHER)
    assert splits(load_kg([folder, other])) == [OTHER + TRAIN, VALID, TEST]
    assert splits(load_kg(folder, val=other)) == [TRAIN, OTHER, TEST]


def test_the_report_lists_every_file(folder):
    write(folder / "sample.txt", TRAIN[:2])
    write(folder / "notes.txt", "Made in May, by hand.\nAsk before you use it.\n")
    write(folder / "stat.txt", [(9, 4, 0)])
    write(folder / "entities.dict", [(0, "Boone"), (1, "Cary")])
    write(folder / "scores.csv", "epoch,loss,mrr\n1,0.5,0.2\n2,0.4,0.3\n")
    write(folder / "text.tsv", [(f"e{i}", f"name {i}", f"about {i}") for i in range(20)])
    files = inspect_kg(folder)["files"]
    assert {Path(f["file"]).name: f["used_as"] or f["notes"][0] for f in files} == {
        **{"train.txt": "train", "valid.txt": "valid", "test.txt": "test"},
        "sample.txt": "its triples all lie in the splits",
        **dict.fromkeys(
            ["notes.txt", "stat.txt", "entities.dict", "scores.csv", "text.tsv"],
            "it does not look like triples",
        ),
    }


def test_negative_files_are_not_the_split(folder):
    (folder / "test.txt").rename(folder / "test_pos.txt")
    write(folder / "neg_test.txt", [("Cary", "near", "NA")])
    data = load_kg(folder)
    assert splits(data) == [TRAIN, VALID, TEST] and data.false_split.tolist() == [2]
    (folder / "test_pos.txt").unlink()
    (folder / "neg_test.txt").rename(folder / "hard_neg_test.txt")
    assert named(load_kg(folder), "test") == []


def test_splits_of_an_edge_list_share_its_relation(tmp_path):
    write(tmp_path / "cites" / "train.txt", "# Directed graph\n1 2\n2 3\n")
    write(tmp_path / "cites" / "test.txt", "1 3\n")
    train = [("1", "cites", "2"), ("2", "cites", "3")]
    assert splits(load_kg(tmp_path / "cites")) == [train, [], [("1", "cites", "3")]]
    data = load_kg(tmp_path / "cites", test=write(tmp_path / "later.txt", "3 1\n"))
    assert named(data, "test") == [("3", "cites", "1")]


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
