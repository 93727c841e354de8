"""The benchmarks' bookkeeping. Nothing here measures anything."""

import json
import subprocess
import sys
from unittest.mock import Mock

import pytest

from benchmarks import (
    accuracy,
    against,
    backtest,
    common,
    faithfulness,
    features,
    latency,
    literature,
    scale,
    scorers,
    small,
    study,
    throughput,
)


def test_the_pages_show_what_the_rows_give():
    modules = accuracy, faithfulness, latency, literature, scale, scorers, study, throughput
    tables = [
        table
        for module in (*modules, against, backtest, features, small)
        for table in module.tables().items()
    ]
    texts = (page.read_text(encoding="utf-8") for page in common.pages())
    shown = [block for text in texts for block in common.BLOCK.findall(text)]
    assert sorted(shown) == sorted(tables), "run the benchmark's command with --tables"


@pytest.mark.parametrize("path", sorted(common.RESULTS.glob("*.jsonl")), ids=lambda path: path.stem)
def test_a_name_has_one_row_which_names_its_commit(path):
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    assert len({row["name"] for row in rows}) == len(rows)
    assert all(row["commit"] and "dirty" in row for row in rows)


def test_a_command_measures_again_unless_it_resumes_or_only_writes_tables(tmp_path, monkeypatch):
    def run(*options, stop=None):
        measured = []

        def measure(_, name):
            if name == stop:
                raise KeyboardInterrupt
            measured.append(name)
            common.record("literature", name, steps=1, tail={"mrr": mrr, "hits@1": 0.25})

        monkeypatch.setattr(literature, "measure", measure)
        monkeypatch.setattr(sys, "argv", ["literature", "--only", "UMLS", *options])
        literature.main()
        return measured

    for folder in ("ROOT", "RESULTS", "DOCS", "CACHE"):
        monkeypatch.setattr(common, folder, tmp_path)
    monkeypatch.setattr(common, "keep_freed_memory", Mock())
    page, both, mrr = tmp_path / "README.md", ["UMLS rl-mhr", "UMLS minerva"], 0.5
    page.write_text(empty := "before\n<!-- table: literature -->\n<!-- end -->\nafter")
    assert run() == run() == both and common.keep_freed_memory.called
    mrr = 0.75
    with pytest.raises(KeyboardInterrupt):
        run(stop=both[1])
    page.write_text(empty)
    assert run("--tables") == []
    assert "| .750 | .250 | .940 |" in page.read_text() and "| .500 | .250 |" in page.read_text()
    assert run("--resume") == both[1:]
    assert page.read_text().endswith("| .750 | .250 | .825 |\n\n<!-- end -->\nafter")
    rows = map(json.loads, (tmp_path / "literature.jsonl").read_text().splitlines())
    assert [(row["name"], row["commit"]) for row in rows] == [
        (name, common.SOURCE["commit"]) for name in both
    ]


def test_changed_code_makes_a_row_dirty_and_changed_results_do_not(tmp_path):
    def git(*words):
        author = "-c", "user.name=test", "-c", "user.email=test@example.org"
        return subprocess.check_output(["git", "-C", tmp_path, *author, *words], text=True).strip()

    assert common.source(tmp_path) == {"commit": None, "dirty": None}
    git("init", "--quiet")
    git("commit", "--quiet", "--allow-empty", "--no-gpg-sign", "--message", "first")
    for name in ("benchmarks/results/a.jsonl", "docs/images/a.png", "README.md", "benchmarks/a.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
        found = common.source(tmp_path)
        assert git("rev-parse", "HEAD").startswith(found["commit"])
        assert found["dirty"] == name.endswith(".py")
