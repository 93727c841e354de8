"""Downloads, from a server on this machine."""

import hashlib
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.io.helpers import TRIPLES, as_text, named, write
from tests.io.ogb_folders import make_biokg
from torch_mhr import datasets
from torch_mhr.data import load_kg
from torch_mhr.errors import InputError
from torch_mhr.io import catalog, download, ogb

OPENKE = {
    "entity2id.txt": "3\na\t0\nb\t1\nc\t2\n",
    "relation2id.txt": "1\nr\t0\n",
    "train2id.txt": "1\n0 1 0\n",
    "valid2id.txt": "1\n1 2 0\n",
    "test2id.txt": "2\n2 0 0\n2 1 0\n",
}


@pytest.fixture
def served(monkeypatch, tmp_path_factory):
    """The served files by their last name; a name in ``served["cut"]`` arrives cut short."""
    files = {"cut": [], "valid.txt": as_text(TRIPLES[:1]), "test.txt": "c\tr\tb\n", **OPENKE}
    files["train.txt"] = as_text(TRIPLES)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.rpartition("/")[2]
            if name not in files:
                return self.send_error(404)
            body = files[name].encode() if isinstance(files[name], str) else files[name]
            self.send_response(200)
            self.send_header("Content-Length", str(len(body) + (name in files["cut"])))
            self.end_headers()
            return self.wfile.write(body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        host = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(catalog, "HOST", host)
        monkeypatch.setattr(ogb, "published", lambda name: (f"{host}/biokg.zip", "biokg"))
        sums = [
            (
                f"{host}/{address}",
                hashlib.sha256(files[address.split("/")[-1]].encode()).hexdigest(),
            )
            for addresses in catalog.FILES.values()
            for address in addresses.values()
        ]
        listing = write(tmp_path_factory.mktemp("sums") / "sums.txt", sums)
        monkeypatch.setattr(download, "CHECKSUMS", listing)
        yield files
        server.shutdown()


@pytest.mark.parametrize("kind", [datasets.WN18RR, datasets.UMLS, datasets.Kinship])
def test_datasets_keep_names_and_download_once(served, tmp_path, kind):
    assert named(kind(tmp_path)[0]) == TRIPLES
    served.clear()
    assert named(load_kg(kind(tmp_path)), "val") == TRIPLES[:1]
    assert named(load_kg(kind.name.lower(), root=tmp_path)) == TRIPLES


def test_openke_datasets_and_both_nell_test_sets(served, tmp_path):
    full, subset = [("c", "r", "a"), ("c", "r", "b")], [("c", "r", "b")]
    assert named(datasets.FB15k237(tmp_path)[0], "test") == full
    assert named(datasets.NELL995(tmp_path)[0], "test") == full
    assert named(datasets.NELL995(tmp_path, test_set="2818")[0], "test") == subset
    assert named(load_kg("NELL-995-2818", root=tmp_path), "test") == subset


def test_transforms_apply(served, tmp_path):
    dataset = datasets.UMLS(
        tmp_path, lambda d: d.update({"b": d.a + 1}), lambda d: d.update({"a": 1})
    )
    assert dataset[0].b == 2


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda files: files.pop("test.txt"), "404"),
        (lambda files: files["cut"].append("test.txt"), "IncompleteRead"),
        (lambda files: files.update({"test.txt": "<html>Sign in</html>"}), "damaged"),
    ],
)
def test_a_failed_download_leaves_nothing(served, tmp_path, fault, message):
    fault(served)
    with pytest.raises(InputError, match=message):
        datasets.UMLS(tmp_path)
    assert list((tmp_path / "UMLS").iterdir()) == []
    served.update({"test.txt": "c\tr\tb\n", "cut": []})
    assert named(datasets.UMLS(tmp_path)[0], "test") == [("c", "r", "b")]


def test_every_file_of_the_catalogue_has_a_checksum():
    known = dict(map(str.split, download.CHECKSUMS.read_text().splitlines()))
    addresses = [address for files in catalog.FILES.values() for address in files.values()]
    assert list(known) == [f"{catalog.HOST}/{address}" for address in addresses]


def test_ogb_downloads(served, tmp_path):
    served["biokg.zip"] = b"not an archive"
    with pytest.raises(InputError, match="cannot unpack"):
        load_kg("ogbl-biokg", root=tmp_path / "root")
    assert list((tmp_path / "root").iterdir()) == []
    make_biokg(tmp_path)
    (tmp_path / "ogbl_biokg").rename(tmp_path / "biokg")
    shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "biokg")
    served["biokg.zip"] = (tmp_path / "packed.zip").read_bytes()
    assert load_kg("ogbl-biokg", root=tmp_path / "root").num_edges == 340
    assert [path.name for path in (tmp_path / "root").iterdir()] == ["ogbl_biokg"]


def test_ogb_addresses_are_found_without_importing_it(monkeypatch):
    monkeypatch.delitem(sys.modules, "ogb", raising=False)
    url, folder = ogb.published("ogbl-wikikg2")
    assert url.endswith("/wikikg-v2.zip") and folder == "wikikg-v2"
    assert "ogb" not in sys.modules
