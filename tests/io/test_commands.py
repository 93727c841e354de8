"""What fit and inspect say about their input."""

import json

import pytest

from tests.io.helpers import write
from torch_mhr import Reasoner
from torch_mhr.cli import app

EDGES = [("source", "target", "weight"), ("a", "b", 0.5), ("b", "c", 0.7)]


@pytest.fixture
def interrupted(monkeypatch):
    """Ends a fit once it has loaded its graph and, if asked, written a checkpoint."""

    def patch(checkpoint):
        def fit(load, out, **_):
            load()
            if checkpoint:
                write(out / "checkpoint.safetensors", "new")
            raise KeyboardInterrupt

        monkeypatch.setattr(Reasoner, "fit", fit)

    return patch


def test_inspect_and_fit_list_files_and_columns(interrupted, tmp_path, caplog, capsys):
    def run(*arguments):
        app(list(map(str, arguments)), standalone_mode=False)
        return capsys.readouterr().out

    caplog.set_level("INFO", logger="torch_mhr")
    files = [write(tmp_path / f"{name}.tsv", EDGES) for name in ("likes", "knows")]
    nodes = "--nodes", write(tmp_path / "n.tsv", [("id", "name"), ("a", "Ann")])
    report = json.loads(run("inspect", *files, *nodes, "--json"))
    assert (report["relations"], report["hubs"][1]["label"]) == (2, "Ann")
    assert report["files"][0] == {
        **{"file": str(files[0]), "used_as": "graph", "rows": 2, "ignored_columns": []},
        "columns": {"head": "source", "tail": "target", "attribute 1": "weight"},
        "notes": ["every row has the relation 'likes'"],
    }
    interrupted(checkpoint=False)
    run("fit", *files, *nodes, "--out", tmp_path / "run")
    for text in (caplog.text, run("inspect", *files, *nodes)):
        assert f"Read {files[1]} as graph, 2 rows" in text and "attribute 1 = weight" in text
        assert "id = id, name = name" in text


@pytest.mark.parametrize(
    ("options", "checkpoint", "advice"),
    [
        ([], True, "with --resume to continue"),
        (["--overwrite"], True, "with --resume in place of --overwrite to continue"),
        (["--overwrite"], False, "again"),
        (["--resume"], True, "again"),
    ],
)
def test_advice_after_an_interruption(interrupted, tmp_path, capsys, options, checkpoint, advice):
    interrupted(checkpoint)
    data = write(tmp_path / "a.tsv", EDGES)
    app(["fit", str(data), "--out", str(tmp_path / "run"), *options], standalone_mode=False)
    assert f"Run the same command {advice}." in capsys.readouterr().err
