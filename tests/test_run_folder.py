import io
import itertools
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import torch
from torch_geometric.nn import DistMult

from tests.graphs import QUICK, frame
from tests.test_project import ROOT, torchrun
from torch_mhr import Reasoner, kge, run_folder, storage
from torch_mhr.errors import InputError
from torch_mhr.optim import Journal

BRIEF = QUICK | {"steps": 2}
SAVED = {"run.json", "weights.safetensors", "graph.safetensors", "names.json", "metrics.jsonl"}
OPERATIONS = [
    *((os, name) for name in ("mkdir", "rmdir", "rename", "replace", "unlink", "chmod", "fsync")),
    (io, "open"),
    (storage, "save_file"),
]


def people(count):
    return frame([(f"p{n}", "in", f"c{n % 3}") for n in range(count)])


def never():
    raise AssertionError("the graph was loaded")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def entities(folder):
    return Reasoner.load(folder).data.num_nodes


@pytest.fixture(scope="module")
def old():
    return Reasoner.fit(people(10), **BRIEF)


@pytest.fixture(scope="module")
def new():
    return Reasoner.fit(people(20), **BRIEF)


@contextmanager
def around_file_operations(react):
    """Calls `react` before and after each one, apart from its own."""
    reacting = False

    def point():
        nonlocal reacting
        if not reacting:
            reacting = True
            try:
                react()
            finally:
                reacting = False

    def wrapped(operation):
        def call(*args, **kwargs):
            point()
            result = operation(*args, **kwargs)
            point()
            return result

        return call

    with pytest.MonkeyPatch.context() as patch:
        for module, name in OPERATIONS:
            patch.setattr(module, name, wrapped(getattr(module, name)))
        yield


def left_by_kills(job, folder):
    """Copies of each state that `folder` passes through, which is what a kill there would leave."""
    copies = {}

    def copy():
        state = tuple((path, path.stat().st_size) for path in sorted(folder.rglob("*")))
        if state not in copies:
            copies[state] = shutil.copytree(folder, folder.with_name(f"killed{len(copies)}"))

    with around_file_operations(copy):
        job()
    return list(copies.values())


def test_a_kill_at_any_point_of_a_save_leaves_the_old_run_or_the_new(old, new, tmp_path):
    old.save(tmp_path / "run")
    copies = left_by_kills(lambda: new.save(tmp_path / "run", overwrite=True), tmp_path / "run")
    sizes = [entities(copy) for copy in copies]
    assert sizes == sorted(sizes) and min(sizes.count(13), sizes.count(23)) > 5
    for copy, size in zip(copies, sizes, strict=True):
        with pytest.raises(InputError, match="already holds a run"):
            old.save(copy)
        assert entities(copy) == size and set(contents(copy)) == SAVED


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failure_at_any_point_of_a_save_leaves_a_run_and_no_lock(old, new, tmp_path, failure):
    sizes = set()
    for stop in itertools.count():
        old.save(tmp_path, overwrite=True)
        points = itertools.count()

        def fail(points=points, stop=stop):
            if next(points) == stop:
                raise failure

        with suppress(KeyboardInterrupt, InputError, OSError), around_file_operations(fail):
            new.save(tmp_path, overwrite=True)
        if next(points) <= stop:
            break
        sizes.add(len(run_folder.read_run(tmp_path).files["graph.safetensors"]["edge_type"]))
    assert sizes == {10, 20} and stop > 50


def test_a_fit_that_replaces_a_run_can_be_killed_anywhere_and_resumed(old, tmp_path):
    folder = tmp_path / "run"
    old.save(folder)
    copies = left_by_kills(
        lambda: Reasoner.fit(people(20), out=folder, overwrite=True, **BRIEF), folder
    )
    resumed = 0
    for copy in copies:
        size = entities(copy)
        assert size in (13, 23)
        if size == 23 or (copy / "checkpoint.safetensors").exists():
            Reasoner.fit(people(20), out=copy, resume=True, progress=False)
            assert set(contents(copy)) == SAVED
            assert contents(copy)["weights.safetensors"] == contents(folder)["weights.safetensors"]
            resumed += size == 13
    assert resumed > 5


def test_a_kill_at_any_point_leaves_the_old_scorer_or_the_new(tmp_path):
    folder = tmp_path / "scorer"
    kge.save_pretrained(DistMult(3, 2, 4), folder)
    copies = left_by_kills(lambda: kge.save_pretrained(DistMult(5, 2, 4), folder), folder)
    assert {kge.from_pretrained(copy).num_nodes for copy in copies} == {3, 5}


def test_a_reader_that_a_writer_overtakes_gets_the_new_run(old, new, tmp_path, monkeypatch):
    old.save(tmp_path)
    read = storage.read_tensors

    def overtaken(path):
        monkeypatch.setattr(storage, "read_tensors", read)
        new.save(tmp_path, overwrite=True)
        return read(path)

    monkeypatch.setattr(storage, "read_tensors", overtaken)
    assert entities(tmp_path) == 23


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS does not list a process's mappings")
def test_a_run_is_replaced_as_windows_allows(old, tmp_path, monkeypatch):
    def strict(rename, may_exist):
        def call(source, target):
            process = psutil.Process()
            held = {item.path for item in (*process.open_files(), *process.memory_maps())}
            assert not [path for path in held if path.startswith((str(source), str(target)))]
            assert not Path(target).is_dir() and (may_exist or not Path(target).exists())
            renamed.append(Path(target).name)
            rename(source, target)

        return call

    old.save(tmp_path)
    loaded, renamed = Reasoner.load(tmp_path), []
    monkeypatch.setattr(os, "rename", strict(os.rename, False))
    monkeypatch.setattr(os, "replace", strict(os.replace, True))
    loaded.save(tmp_path, overwrite=True)
    assert set(renamed) >= SAVED


def test_a_fit_keeps_other_writers_out_from_start_to_finish(old, tmp_path, monkeypatch):
    refusals = []

    def intrude(*_, **__):
        for attempt in (
            lambda: Reasoner.fit(never, out=tmp_path, overwrite=True),
            lambda: Reasoner.fit(never, out=tmp_path, resume=True),
            lambda: old.save(tmp_path, overwrite=True),
        ):
            with pytest.raises(InputError, match="another fit or save") as refusal:
                attempt()
            refusals.append(refusal)
        return people(20)

    monkeypatch.setattr(Journal, "advance", intrude)
    Reasoner.fit(intrude, out=tmp_path, **BRIEF)
    assert len(refusals) > 3 and entities(tmp_path) == 23 and set(contents(tmp_path)) == SAVED


def test_another_process_holds_the_lock_until_it_is_killed(old, tmp_path):
    script = (
        "import sys, torch_mhr\n"
        "torch_mhr.Reasoner.fit(lambda: print(flush=True) or input(), out=sys.argv[1])"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], **pipes) as process:
        process.stdout.readline()
        with pytest.raises(InputError, match="another fit or save"):
            old.save(tmp_path)
        process.kill()
    old.save(tmp_path)
    assert set(contents(tmp_path)) == SAVED


def test_every_process_of_a_fit_learns_of_a_refusal(tmp_path):
    (tmp_path / "fit.py").write_text(
        "import sys, torch_mhr\n"
        "try:\n"
        "    torch_mhr.Reasoner.fit('demo', out=sys.argv[1], steps=1)\n"
        "except ValueError as error:\n"
        "    print(error)\n"
    )
    with run_folder.claimed(tmp_path / "run"):
        printed = torchrun(tmp_path / "fit.py", tmp_path / "run", cwd=ROOT)
    assert printed.count("another fit or save") == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": "no such graph"}, "not a file"),
        ({"relations": ["unknown"]}, "unknown"),
        ({"resume": True, "overwrite": True}, "not both"),
        ({"batch_size": 10**9, "num_rollouts": 4000}, "need about"),
    ],
)
def test_a_refused_fit_leaves_nothing(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        Reasoner.fit(**{"data": people(10)} | options, out=tmp_path / "new" / "run", **BRIEF)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", sorted({*SAVED, "checkpoint.safetensors"}))
@pytest.mark.parametrize("beside_a_run", [False, True])
def test_a_users_file_is_never_replaced(old, tmp_path, name, beside_a_run):
    if beside_a_run:
        old.save(tmp_path)
    (tmp_path / name).write_text('{"mine": 1}' if beside_a_run else '{"format": 1, "mine": 1}')
    before = contents(tmp_path)
    for attempt in (
        lambda: Reasoner.fit(never, out=tmp_path),
        lambda: Reasoner.fit(never, out=tmp_path, overwrite=True),
        lambda: Reasoner.fit(never, out=tmp_path, resume=True),
        lambda: old.save(tmp_path, overwrite=True),
    ):
        with pytest.raises(InputError, match=f"{name} is not part of") as refusal:
            attempt()
        assert "overwrite" not in str(refusal.value)
    assert contents(tmp_path) == before


def test_a_file_that_appears_during_a_fit_is_kept_and_so_is_the_fit(tmp_path):
    def load():
        (tmp_path / "names.json").write_text("mine")
        return people(10)

    with pytest.raises(InputError, match="names.json is not part of"):
        Reasoner.fit(load, out=tmp_path, **BRIEF)
    assert (tmp_path / "names.json").rename(tmp_path / "moved").read_text() == "mine"
    Reasoner.fit(people(10), out=tmp_path, resume=True, progress=False)
    assert set(contents(tmp_path)) == {*SAVED, "moved"}


def test_a_scorer_does_not_replace_a_users_config(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(InputError, match="config.json is not part of"):
        kge.save_pretrained(DistMult(3, 2, 4), tmp_path)
    assert contents(tmp_path) == {"config.json": b"{}"}


def test_an_earlier_or_truncated_run_can_be_replaced(new, tmp_path):
    folder = shutil.copytree(ROOT / "tests/runs/format1/guided", tmp_path / "run")
    assert run_folder.read_run(folder).format == 1
    for path in folder.iterdir():
        path.write_bytes(path.read_bytes()[:200])
    new.save(folder, overwrite=True)
    assert entities(folder) == 23


def test_a_changed_weight_is_noticed(old, tmp_path):
    old.save(tmp_path)
    whole = (tmp_path / "weights.safetensors").read_bytes()
    (tmp_path / "weights.safetensors").write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    with pytest.raises(InputError, match="weights.safetensors is truncated, damaged"):
        Reasoner.load(tmp_path)


def test_a_lack_of_memory_is_not_called_damage(old, tmp_path, monkeypatch):
    old.save(tmp_path)
    monkeypatch.setattr(storage, "safe_open", lambda *_: torch.empty(2**58))
    with pytest.raises(RuntimeError, match="allocate"):
        Reasoner.load(tmp_path)
