import json
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch
from safetensors.torch import load_file

from tests.graphs import family_splits, library
from tests.reasoner.test_queries import COUNTRY

COMMAND = [sys.executable, "-m", "torch_mhr"]
SMALL = ["--set", "hidden_channels=8", "--set", "scorer_hidden_channels=4"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "graph").mkdir()
    for name, table in family_splits().items():
        table.to_csv(tmp_path / "graph" / f"{name}.csv", index=False)
    return tmp_path / "graph"


def test_a_run_stands_alone_after_its_data_is_gone(run, folder, tmp_path):
    assert json.loads(run("inspect", folder, "--json")[1])["triples"] == 760
    assert "entities: 300" in run("inspect", folder)[1]
    fit = "fit", folder, "--out", tmp_path / "run", "--method", "rl-mhr", "--steps", 3, *SMALL
    assert run(*fit) == (0, "")
    assert "already holds a run" in run(*fit)[0]
    shutil.rmtree(folder)
    result = json.loads(run("evaluate", tmp_path / "run", "--json")[1])
    assert result["both"].keys() == {
        "mrr",
        "mrr_interval",
        "hits@1",
        "hits@3",
        "hits@10",
        "queries",
    }
    assert (result["tail"]["queries"], result["protocol"]["split"]) == (40, "test")
    log = (tmp_path / "run" / "metrics.jsonl").read_text().splitlines()
    assert json.loads(log[-1])["step"] == 3


def test_a_new_process_gives_the_same_answers(family, family_run):
    command = [*COMMAND, "predict", family_run, "Ada Lovelace", "citizen_of", "--json"]
    printed = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    expected = family.predict("person70", "citizen_of").to_json()
    assert printed["query"] == {"head": "person70", "relation": "citizen_of", "tail": None}
    for ours, theirs in zip(printed["answers"], expected["answers"], strict=True):
        assert ours["entity"] == theirs["entity"]
        assert ours["score"] == pytest.approx(theirs["score"], abs=1e-4)
    assert printed["answers"][0]["paths"][0]["steps"][1] == {
        "head": printed["answers"][0]["paths"][0]["steps"][0]["tail"],
        "relation": "in_country",
        "tail": COUNTRY["person70"],
        "inverse": False,
    }


def test_a_query_file_gets_one_line_a_query_in_order(run, family_run, tmp_path):
    (tmp_path / "q").write_text("person70\tcitizen_of\t?\nnobody\tlikes\t?\n?\tlikes\tfood1\n")
    code, out = run("predict", family_run, "--queries", tmp_path / "q", "--top", 2, "--json")
    lines = [json.loads(line) for line in out.splitlines()]
    assert code == 0 and [len(line["answers"]) for line in lines] == [2, 0, 2]
    assert "nobody" in lines[1]["error"] and lines[2]["query"]["tail"] == "food1"


def test_explain_rules_score_and_discover(run, family_run, tmp_path):
    triple = "person70", "citizen_of", COUNTRY["person70"]
    out = run("explain", family_run, *triple, "--json", "--html", tmp_path / "why.html")[1]
    assert json.loads(out)["paths"][0]["rule"]["support"] == 140
    assert "Ada Lovelace" in (tmp_path / "why.html").read_text()
    rule = json.loads(run("rules", family_run, "--relation", "citizen_of", "--json")[1])[0]
    assert rule["body"][0] == {"relation": "lives_in", "inverse": False}
    (tmp_path / "facts").write_text("\t".join(triple))
    assert json.loads(run("score", family_run, tmp_path / "facts", "--json")[1])[0]["rank"] == 1
    assert (
        len(json.loads(run("discover", family_run, "--relation", "likes", "--top", 3, "--json")[1]))
        == 3
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict RUN persn70 citizen_of", "close matches"),
        ("predict RUN person70", "HEAD and RELATION"),
        ("predict RUN person70 likes --top 0", "top must be"),
        ("predict RUN person70 likes --device abacus", "cannot use device"),
        ("evaluate RUN --split tset", "did you mean 'test'"),
        ("evaluate TMP", "not a saved run"),
        ("fit demo --out TMP --method rlmhr", "did you mean 'rl-mhr'"),
        ("fit demo --out TMP --minutes 1 --steps 1", "not both"),
        ("fit demo --out TMP --set hops", "NAME=VALUE"),
        ("fit TMP/missing --out TMP", "missing"),
    ],
)
def test_bad_input_gets_one_message(run, family_run, tmp_path, arguments, message):
    words = arguments.replace("RUN", str(family_run)).replace("TMP", str(tmp_path)).split()
    code, out = run(*words)
    assert message in code and out == ""


def test_help_does_not_import_torch():
    script = "import sys, torch_mhr.cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_killed_fit_resumes_to_the_unbroken_result(run, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    fit = ["fit", folder, "--method", "rl-mhr", "--steps", "60", *SMALL, "--out"]
    often = "from torch_mhr import cli, optim; optim.journal.CHECKPOINT_SECONDS = 0; cli.main()"
    log = tmp_path / "killed" / "metrics.jsonl"
    with subprocess.Popen([sys.executable, "-c", often, *fit, log.parent]) as process:
        while process.poll() is None and not (log.exists() and "walker" in log.read_text()):
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert (
        run("fit", folder, "--out", log.parent, "--resume")[0]
        == run(*fit, tmp_path / "whole")[0]
        == 0
    )
    both = (load_file(tmp_path / name / "weights.safetensors") for name in ("killed", "whole"))
    torch.testing.assert_close(*both, atol=0, rtol=0)


@pytest.mark.parametrize("command", ["", "demo", "fit", "predict", "explain", "rules", "inspect"])
def test_help_is_printed(run, command):
    code, out = run(*command.split(), "--help")
    assert code == 0 and out.startswith(f"Usage: torch-mhr {command}")


def test_a_required_option_is_required(run, family_run):
    assert run("discover", family_run) == (2, "")


def test_features_from_two_files_to_a_new_entity(run, tmp_path):
    facts, nodes = library(100)
    facts.to_csv(tmp_path / "facts.csv", index=False)
    nodes.to_csv(tmp_path / "nodes.csv", index=False)
    nodes[:1].assign(id="new").to_csv(tmp_path / "more.csv", index=False)

    def kinds(*words):
        code, out = run("predict", tmp_path / "run", *words, "--json")
        assert code == 0
        paths = (path for answer in json.loads(out)["answers"] for path in answer["paths"])
        return {step.get("derived") for path in paths for step in path["steps"]}

    fit = (
        "fit",
        tmp_path / "facts.csv",
        "--nodes",
        tmp_path / "nodes.csv",
        "--out",
        tmp_path / "run",
    )
    assert run(*fit, "--steps", 3)[0] == 0
    assert "mentions" in kinds("new", "written_by", "--nodes", tmp_path / "more.csv")
    assert kinds("b1", "genre", "--facts-only") == {None} != kinds("b1", "genre")
    assert run(*fit, "--steps", 3, "--no-features", "--overwrite")[0] == 0
    assert kinds("b1", "genre") == {None}


def test_steering_relations_ranks_and_export(run, family_run, tmp_path):
    def answers(*words):
        code, out = run(*words, "--json")
        assert code == 0
        return json.loads(out)

    found = answers("predict", family_run, "person3", "citizen_of", "--avoid", "lives_in")
    assert found["answers"] and "lives_in" not in json.dumps(found)
    found = answers("predict", family_run, "person3", "?", COUNTRY["person3"])
    assert found["answers"][0]["relation"] == "citizen_of"
    facts = answers("discover", family_run, "--relation", "likes", "--per-entity", 1, "--top", 5)
    assert len({fact["tail"] for fact in facts}) == 5
    answers("evaluate", family_run, "--ranks", tmp_path / "ranks.csv")
    assert len((tmp_path / "ranks.csv").read_text().splitlines()) == 41
    assert run("export", family_run, "--out", tmp_path / "tables")[0] == 0
    assert answers("inspect", tmp_path / "tables")["splits"]["test"] == 40
