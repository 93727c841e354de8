import tracemalloc
from pathlib import Path

import pytest
import torch

from tests.io.helpers import named
from tests.io.ogb_folders import make_biokg, make_wikikg2, ogb_dataset
from torch_mhr.data import Vocabulary, load_kg, split_triples
from torch_mhr.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:Environment variable TORCH_FORCE")


def test_wikikg2_by_name(tmp_path):
    splits = make_wikikg2(tmp_path)
    (tmp_path / "ogbl_wikikg2" / "RELEASE_v1.txt").unlink()  # ogb itself would prompt
    data = load_kg("ogbl-wikikg2", root=tmp_path)
    for split, given in splits.items():
        rows = zip(given["head"], given["relation"], given["tail"], strict=True)
        assert named(data, split) == [
            (f"Q{100 + h}", f"P{10 + r}", f"Q{100 + t}") for h, r, t in rows
        ]
    assert data.val_neg[0].tolist() == splits["valid"]["tail_neg"].tolist()
    assert data.test_neg[1].tolist() == splits["test"]["head_neg"].tolist()


def test_biokg_ids_and_negatives_are_local_to_their_type(tmp_path):
    test = make_biokg(tmp_path)["test"]
    data = load_kg("ogbl-biokg", root=tmp_path)
    names = Vocabulary.from_data(data)

    def local(ids):
        return [(names.entity_type(i), names.entity_id(i)) for i in ids.tolist()]

    head, relation, tail = split_triples(data, "test")
    assert data.num_nodes == 47 and relation.tolist() == test["relation"].tolist()
    for row, (end, ids) in enumerate((("tail", tail), ("head", head))):
        kinds = test[f"{end}_type"]
        assert local(ids) == list(zip(kinds, test[end], strict=True))
        for kind, negatives, given in zip(
            kinds, data.test_neg[row], test[f"{end}_neg"], strict=True
        ):
            assert local(negatives) == [(kind, i) for i in given]
    assert names.entity("DRUG003") == names.entity("drug:3") == 15


@pytest.mark.parametrize("kind", ["PygLinkPropPredDataset", "LinkPropPredDataset"])
@pytest.mark.parametrize(("name", "make"), [("biokg", make_biokg), ("wikikg2", make_wikikg2)])
def test_dataset_objects(tmp_path, kind, name, make):
    splits = make(tmp_path)
    data = load_kg(ogb_dataset(f"ogbl-{name}", tmp_path, kind))
    assert split_triples(data, "train")[1].tolist() == splits["train"]["relation"].tolist()
    assert data.val_neg.shape == (2, 20, 10)


def test_files_from_older_numpy_load(tmp_path):
    splits = make_wikikg2(tmp_path)
    path = tmp_path / "ogbl_wikikg2" / "split" / "time" / "test.pt"
    torch.save(splits["test"], path, _use_new_zipfile_serialization=False)
    path.write_bytes(path.read_bytes().replace(b"numpy._core", b"numpy.core"))
    allowed = set(torch.serialization.get_safe_globals())
    data = load_kg(tmp_path / "ogbl_wikikg2")
    assert split_triples(data, "test")[0].tolist() == splits["test"]["head"].tolist()
    assert set(torch.serialization.get_safe_globals()) == allowed


@pytest.mark.parametrize("zipped", [True, False])
def test_large_negatives_are_held_once(tmp_path, zipped):
    test = make_wikikg2(tmp_path, num_nodes=300, negatives=100_000)["test"]
    path = tmp_path / "ogbl_wikikg2" / "split" / "time" / "test.pt"
    torch.save(test, path, _use_new_zipfile_serialization=zipped)
    tracemalloc.start()
    data = load_kg(tmp_path / "ogbl_wikikg2")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (data.test_neg[1].numpy() == test["head_neg"]).all()
    assert peak < 1.5 * (test["head_neg"].nbytes + test["tail_neg"].nbytes)


def test_splits_of_tensors_load(tmp_path):
    test = make_wikikg2(tmp_path)["test"]
    mixed = test | {"head_neg": torch.from_numpy(test["head_neg"])}
    torch.save(mixed, tmp_path / "ogbl_wikikg2" / "split" / "time" / "test.pt")
    assert load_kg(tmp_path / "ogbl_wikikg2").test_neg[1].tolist() == test["head_neg"].tolist()


def test_a_split_file_cannot_run_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    make_wikikg2(tmp_path)
    torch.save({"head": Touch()}, tmp_path / "ogbl_wikikg2" / "split" / "time" / "train.pt")
    with pytest.raises(InputError, match="not safe to load"):
        load_kg("ogbl-wikikg2", root=tmp_path)
    assert not (tmp_path / "ran").exists()


def test_negatives_beyond_their_type_are_refused(tmp_path):
    test = make_biokg(tmp_path)["test"]
    test["head_neg"][test["head_type"].index("drug"), 0] = 15
    torch.save(test, tmp_path / "ogbl_biokg" / "split" / "random" / "test.pt")
    with pytest.raises(InputError, match="head_neg holds an id beyond"):
        load_kg("ogbl-biokg", root=tmp_path)
