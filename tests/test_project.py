"""What a new user runs first: the README, the examples and an installed package."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.graphs import family_splits
from tests.io.ogb_folders import make_biokg

ROOT = Path(__file__).parents[1]


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def torchrun(*arguments, **options):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    return python("-m", "torch.distributed.run", *launch, *arguments, **options)


def test_the_readmes_python_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert len(blocks) == 2
    exec("\n".join(blocks), {})
    assert "1. America/New_York" in capsys.readouterr().out


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_the_demo_runs_when_installed_from_a_git_url(tmp_path):
    # pip builds a wheel from the last commit and installs that, so this covers wheels too.
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", tmp_path]
    python("-m", "pip", "install", *options, f"git+{ROOT.as_uri()}")
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path)}}
    assert str(tmp_path) in python("-c", "import torch_mhr; print(torch_mhr.__file__)", **outside)
    command = tmp_path / "bin" / "torch-mhr"
    best = json.loads(python(command, "demo", "--out", "demo", "--json", **outside))["answers"][0]
    assert (best["entity"], best["known"]) == ("America/New_York", "test")
    python(command, "explain", "demo", "Asheville", "near", "Boise", "--html", "page", **outside)
    assert "<svg" in (tmp_path / "page").read_text()


def test_the_fb15k_237_example(tmp_path):
    (tmp_path / "raw").mkdir()
    for name, table in zip(("train", "valid", "test"), family_splits().values(), strict=True):
        table.to_csv(tmp_path / "raw" / f"{name}.txt", sep="\t", header=False, index=False)
    options = "--root", tmp_path, "--epochs", 1, "--scorer-steps", 5
    assert "'queries': 40" in python(ROOT / "examples" / "fb15k_237.py", *options)


def test_the_ogb_example(tmp_path):
    make_biokg(tmp_path)
    options = "--root", tmp_path, "--out", tmp_path / "run", "--minutes", 0.02
    assert "10 given negatives" in python(ROOT / "examples" / "ogb_link_prediction.py", *options)


def test_the_multi_process_example(tmp_path):
    family_splits()["train"].to_csv(tmp_path / "graph.csv", index=False)
    options = "--data", tmp_path / "graph.csv", "--out", tmp_path / "run", "--minutes", 0.1
    assert torchrun(ROOT / "examples" / "multi_process.py", *options).count("test split") == 1
