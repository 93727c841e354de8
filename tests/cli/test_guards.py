"""What protects a user's files, and what a command says where the machine falls short."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from tests.cli.test_commands import COMMAND
from tests.graphs import family_splits
from torch_mhr import Reasoner, cli
from torch_mhr.errors import InputError, UnknownNameError, is_out_of_memory
from torch_mhr.io import catalog


@pytest.fixture
def desk(family_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(catalog, "DEMO", tmp_path / "graph")
    shutil.copytree(family_run, "run")
    Path("graph").mkdir()
    family_splits()["train"].to_csv("graph/train.csv", index=False)
    Path("facts").write_text("city1\tin_country\tcountry1\n")
    Path("link").symlink_to("facts")
    Path("hard").hardlink_to("run/names.json")
    return tmp_path


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("score run facts --csv facts", "an input"),
        ("score run facts --csv link", "an input"),
        ("score run link --csv graph/../facts", "an input"),
        ("score run facts --csv ~/facts", "an input"),
        ("predict run --queries facts --csv facts", "an input"),
        ("predict run city1 in_country --candidates facts --csv facts", "an input"),
        ("discover run --relation likes --candidates facts --csv facts", "an input"),
        ("discover run --relation likes --graph graph/train.csv --csv graph/train.csv", "an input"),
        ("discover run --relation likes --graph demo --csv graph/train.csv", "an input"),
        ("explain run a b c --graph graph --html graph/train.csv", "an input"),
        ("explain run a b c --html run/run.json", "a file of the run"),
        ("rules run --anyburl run/checkpoint.safetensors", "a file of the run"),
        ("rules run --csv hard", "an input"),
        ("rules run --csv out --anyburl ./out", "already an output"),
        ("rules run --csv missing/out", "a folder that exists"),
        ("rules run --csv graph", "a folder that exists"),
    ],
)
def test_a_harmful_output_is_refused_before_any_work(run, desk, monkeypatch, command, message):
    def files():
        return {path: path.read_bytes() for path in desk.rglob("*") if path.is_file()}

    monkeypatch.setattr(Reasoner, "load", Mock(side_effect=AssertionError("the run was loaded")))
    before = files()
    assert message in run(*command.split())[0] and files() == before


@pytest.mark.parametrize("name", ["earlier.csv", "run/earlier.csv"])
def test_an_output_replaces_any_other_file(run, desk, name):
    Path(name).write_text("earlier")
    assert run("score", "run", "facts", "--graph", "graph", "--csv", name)[0] == 0
    assert Path(name).read_text().splitlines()[1].startswith("city1,in_country,country1,")


def test_redirected_output_is_utf8_in_any_code_page(tmp_path):
    (tmp_path / "facts.csv").write_text("".join(f"p{n},in,Łódź\n" for n in range(9)), "utf-8")
    options = {"env": os.environ | {"PYTHONIOENCODING": "cp1252"}, "capture_output": True}
    done = subprocess.run([*COMMAND, "inspect", tmp_path / "facts.csv"], **options)
    assert done.returncode == 0 and "Łódź".encode() in done.stdout
    assert "Łódź".encode() in subprocess.run([*COMMAND, "inspect", "Łódź"], **options).stderr


def caused_by(cause):
    error = ImportError("importing the extension failed")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    "failure",
    [
        MemoryError(),
        lambda *_: torch.empty(2**58),
        torch.OutOfMemoryError("Tried to allocate 2.00 GiB"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"),
        RuntimeError("can't start new thread"),
        ImportError("libtorch_cpu.so: failed to map segment from shared object"),
        OSError(errno.ENOMEM, "Cannot allocate memory"),
        caused_by(MemoryError()),
    ],
)
def test_a_lack_of_memory_gets_one_line(run, monkeypatch, failure):
    monkeypatch.setattr(Reasoner, "load", Mock(side_effect=failure))
    message, _ = run("evaluate", "run")
    assert message.startswith("Error: out of memory") and "\n" not in message


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("shapes cannot be multiplied"),
        InputError("out of memory.csv is empty"),
        UnknownNameError("no entity 'out of memory'"),
        FileNotFoundError(errno.ENOENT, "No such file or directory", "out of memory.csv"),
    ],
)
def test_other_errors_are_not_blamed_on_memory(error):
    assert not is_out_of_memory(error)


def test_a_bug_keeps_its_traceback(run, monkeypatch):
    monkeypatch.setattr(Reasoner, "load", Mock(side_effect=RuntimeError("a bug")))
    with pytest.raises(RuntimeError, match="a bug"):
        run("evaluate", "run")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
@pytest.mark.parametrize("loaded", ["numpy", "torch_mhr.reasoner"], ids=["importing", "fitting"])
def test_a_limit_on_address_space_gets_one_line(tmp_path, loaded):
    script = (
        f"import psutil, resource, {loaded}, torch_mhr.cli\n"
        "limit = psutil.Process().memory_info().vms + 2**27\n"
        "resource.setrlimit(resource.RLIMIT_AS, (limit, limit))\n"
        "torch_mhr.cli.main()"
    )
    (tmp_path / "facts.csv").write_text("".join(f"p{n},in,c{n % 3}\n" for n in range(30)))
    fit = "fit facts.csv --out run --steps 1 --device cpu --set hidden_channels=2048"
    command = [sys.executable, "-c", script, *fit.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=400)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert done.stderr.splitlines()[-1].startswith("Error: out of memory under a limit of")


@pytest.mark.parametrize(
    ("command", "calls"), [("", 0), ("--help", 0), ("fit --help", 0), ("evaluate missing", 1)]
)
def test_the_allocator_is_tuned_only_when_a_command_runs(run, monkeypatch, command, calls):
    monkeypatch.setattr(cli, "keep_freed_memory", Mock())
    run(*command.split())
    assert cli.keep_freed_memory.call_count == calls
