"""The graphs that are known by name, and where their files come from."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from torch_mhr.io.download import download, download_root, has_files, staged
from torch_mhr.io.ogb import OGB_NAMES, ogb_folder

HOST = "https://raw.githubusercontent.com"
OPENKE = "thunlp/OpenKE/64c4ec8157abfc39112772e9825a349091da45f1/benchmarks"
GRAIL = "kkteru/grail/2a3dffa719518e7e6250e355a2fb37cd932de91e/data"
KG_DATASETS = "ZhenfengLei/KGDatasets/3f8c12defd62c94cc512a693228906b019ff73b9"
MINERVA = "shehzaadzd/MINERVA/d2f44ad7b48490fe73627cdd357e1465d67d9d75/datasets/data_preprocessed"
TEXT_FILES = ("train.txt", "valid.txt", "test.txt")
ID_FILES = tuple(f"{kind}2id.txt" for kind in ("entity", "relation", "train", "valid", "test"))
NELL_SUBSET, NELL_SUBSET_FILE = "NELL-995-2818", "test_2818.txt"


def _under(folder: str, files: Iterable[str]) -> dict[str, str]:
    return {file: f"{folder}/{file}" for file in files}


FILES = {
    "FB15k-237": _under(f"{OPENKE}/FB15K237", ID_FILES),
    "WN18RR": _under(f"{GRAIL}/WN18RR", TEXT_FILES),
    "NELL-995": {
        **_under(f"{OPENKE}/NELL-995", ID_FILES),
        NELL_SUBSET_FILE: f"{MINERVA}/nell/test.txt",
    },
    "UMLS": _under(f"{KG_DATASETS}/UMLS", TEXT_FILES),
    "Kinship": _under(f"{KG_DATASETS}/Kinship", TEXT_FILES),
}
DEMO = Path(__file__).with_name("demo")
NAMES = ("demo", *FILES, NELL_SUBSET, *OGB_NAMES)


def known_name(text: str) -> str | None:
    """The catalogue's spelling of a name, whatever its letter case, hyphens or underscores."""
    plain = str.maketrans("", "", "-_")
    spellings = {name.lower().translate(plain): name for name in NAMES}
    return spellings.get(text.lower().translate(plain))


def fetch(name: str, root: str | PathLike | None) -> tuple[Path, Path | None]:
    """The folder of a named graph, downloaded if need be, and a file that replaces its test set."""
    if name == "demo":
        return DEMO, None
    if name in OGB_NAMES:
        return ogb_folder(name, download_root(root)), None
    if name == NELL_SUBSET:
        folder, _ = fetch("NELL-995", root)
        return folder, folder / NELL_SUBSET_FILE
    folder = download_root(root) / name / "raw"
    if not has_files(folder):
        with staged(folder) as scratch:
            for file, address in FILES[name].items():
                download(f"{HOST}/{address}", scratch / file)
    return folder, None
