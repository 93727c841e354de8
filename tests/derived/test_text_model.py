"""The text model: its vectors, its cache, and that a run needs it only for new texts."""

import json
import shutil
import sys

import pandas as pd
import pytest
import torch

from tests.graphs import GENRES, QUICK, frame
from torch_mhr import Reasoner
from torch_mhr.derived.text_model import TextModel
from torch_mhr.errors import InputError

NAME, CPU = "sentence-transformers/all-MiniLM-L6-v2", torch.device("cpu")


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def library_model():
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(NAME, device="cpu")


def test_vectors_are_the_librarys_and_each_text_is_encoded_once(library_model):
    texts, asked = ["a small hound", "", "a violin", "a small hound"], []
    model = TextModel(NAME, CPU)
    vectors = model.encode(texts).float()
    cosine = (vectors * library_model.encode(texts, convert_to_tensor=True)).sum(1)
    assert torch.allclose(cosine, torch.tensor([1.0, 0, 1, 1]), atol=0.01)
    again = TextModel(NAME, CPU).encode(
        ["a cello", "a violin"], lambda _, total: asked.append(total)
    )
    assert asked == [1] and torch.equal(again[1].float(), vectors[2])


def test_a_folders_own_code_never_runs(library_model, tmp_path):
    library_model.save(str(folder := tmp_path / "model"))
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nclass Own: ...\n")
    modules = json.loads((folder / "modules.json").read_text())
    modules[-1]["type"] = "own.Own"
    (folder / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(InputError, match="cannot load the text model"):
        TextModel(str(folder), CPU)
    assert not (tmp_path / "ran").exists()


def test_names_alone_help_only_with_a_model_which_predict_does_not_need(
    library_model, tmp_path, monkeypatch
):
    library_model.save(str(folder := tmp_path / "model"))
    rows = []
    for genre, own in enumerate(map(str.split, GENRES.values())):
        titles = [f"{a} {b}" for a in own for b in own if a != b]
        rows += [(title, "genre", f"g{genre}") for title in titles]
        rows += [(title, "shelf", f"s{n % 7}") for n, title in enumerate(titles)]
    assert Reasoner.fit(frame(rows), **QUICK | {"steps": 1}).walker.derived.numel() == 0
    Reasoner.fit(frame(rows), text_model=folder, out=tmp_path / "run", lr=0.02, **QUICK)
    shutil.move(folder, moved := tmp_path / "moved")
    new = pd.DataFrame({"id": ["n"], "name": ["a symphony for cello"]})
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "sentence_transformers", None)
        reasoner = Reasoner.load(tmp_path / "run")
        assert reasoner.evaluate()["relations"]["genre"]["tail"]["mrr"] > 0.9
        assert reasoner.with_graph(frame(rows[1:])).predict(*rows[0][:2])[0].entity.id == "g0"
    with pytest.raises(InputError, match="name it with --text-model"):
        reasoner.with_graph(nodes=new)
    best = reasoner.with_graph(nodes=new, text_model=moved).predict("n", "genre")[0]
    assert (best.entity.id, best.paths[0].steps[0].derived) == ("g5", "similar")
