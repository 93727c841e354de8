import json

from tests.io.helpers import write
from torch_mhr.data import inspect_kg


def test_report_of_a_small_graph(tmp_path):
    spokes = [("hub", "treats", f"d{i}") for i in range(2)]
    couples = [(f"p{i}", "married", f"p{i ^ 1}") for i in range(20)]
    write(tmp_path / "train.txt", [*spokes, spokes[0], ("hub", "is", "hub"), *couples])
    write(tmp_path / "test.txt", [spokes[1], ("new", "cures", "d0")])
    report = json.loads(json.dumps(inspect_kg(tmp_path)))
    assert (report["entities"], report["relations"], report["triples"]) == (24, 4, 24)
    assert report["splits"] == {"train": 23, "valid": 0, "test": 2}
    assert (report["duplicates"], report["self_loops"], report["isolated_entities"]) == (1, 1, 0)
    assert report["hubs"][0] == {"entity": "hub", "label": "hub", "degree": 4}
    assert report["relation_counts"][0] == {"relation": "married", "triples": 20}
    assert report["shared"] == {"train_valid": 0, "train_test": 1, "valid_test": 0}
    unseen = {"entities": 1, "triples": 1, "examples": ["new"], "relations": ["cures"]}
    assert report["unseen"]["test"] == unseen
    assert report["mirrors"] == [
        {
            "relation": "married",
            "twin": "married",
            "kind": "symmetric",
            "share": 1.0,
            "hidden": True,
        }
    ]
    alone = inspect_kg(tmp_path / "test.txt")
    assert (alone["triples"], alone["splits"], alone["mirrors"]) == (2, {}, [])


def test_published_counts_of_nell(benchmark_graphs):
    report = inspect_kg(benchmark_graphs / "NELL-995")
    assert (report["entities"], report["relations"]) == (75_492, 200)
    assert report["unseen"]["test"]["triples"] == 1159
