import csv
import gzip
import os
import re
import stat
import sys
from urllib.parse import unquote

import pytest

from torch_mhr import storage
from torch_mhr.errors import InputError
from torch_mhr.explain.results import Entity, Fact, Relation, Results
from torch_mhr.explain.rules import Rule, Rules

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs links, modes and pipes")


def facts(*names):
    entities = [Entity(0, name, name) for name in names]
    return Results(Fact(entity, Relation(0, "r", "r"), entity, None) for entity in entities)


@pytest.mark.parametrize("writer", ["to_csv", "to_jsonl", "to_html", "to_anyburl"])
def test_a_failed_write_leaves_the_earlier_file(family, tmp_path, monkeypatch, writer):
    def full(_):
        raise OSError(28, "No space left on device")

    result = family.explain("city1", "in_country", "country1") if "html" in writer else Rules()
    (tmp_path / "out").write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="No space left"):
        getattr(result, writer)(tmp_path / "out")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_an_interrupted_write_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), storage.output(tmp_path / "out") as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


@posix
def test_an_output_keeps_its_link_its_mode_and_its_compression(tmp_path):
    real, link = tmp_path / "real", tmp_path / "out.csv.gz"
    real.touch(0o600)
    link.symlink_to(real)
    facts("a").to_csv(link)
    assert link.is_symlink() and stat.S_IMODE(real.stat().st_mode) == 0o600
    assert gzip.decompress(real.read_bytes()).startswith(b"head_label,relation_label,")


@posix
def test_pipes_and_standard_output_are_written_in_place(tmp_path, capfd):
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        facts("a").to_csv(tmp_path / "pipe")
        table = pipe.read()
    print("before")
    facts("a").to_csv("/dev/stdout")
    print("after")
    assert table.startswith("head_label,") and capfd.readouterr().out == f"before\n{table}after\n"


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        *((name, name) for name in ("x\r=2+2", "x\n=2+2", "x\t=2+2", "x;=2+2", 'x",=2', "a-b")),
        *((name, f"'{name}") for name in ("=2+2", " @x", "\r=2+2", "\t=2+2", "\tx")),
    ],
)
def test_a_name_stays_in_its_cell_and_is_no_formula(tmp_path, name, cell):
    facts(name, "plain").to_csv(tmp_path / "out.csv")
    for delimiter in ",\t;":
        with (tmp_path / "out.csv").open(newline="") as file:
            _, *rows = csv.reader(file, delimiter=delimiter)
        assert rows[0][0].startswith(cell)
        if delimiter == ",":
            assert [row[:3] for row in rows] == [[cell, "r", cell], ["plain", "r", "plain"]]


def test_the_anyburl_export_keeps_names_apart(tmp_path):
    names = ["a b", "a_b", "a,b", "a(b", "a)b", "a%20b", "a\tb", "a\nb", "a\u2028b", "/łódź/x"]
    relations = [Relation(0, name, name) for name in names]
    Rules(Rule(r, [(r, True)], 1, 2, False) for r in relations).to_anyburl(tmp_path / "rules")
    lines = (tmp_path / "rules").read_text(encoding="utf-8").splitlines()
    form = r"2\t1\t0\.5\t([^\s,()]+)\(X,Y\) <= \1\(Y,X\)"
    written = [re.fullmatch(form, line)[1] for line in lines]
    assert list(map(unquote, written)) == names and {"a_b", "/łódź/x"} <= set(written)
