"""Finds the files of a graph in a folder."""

import re
from collections.abc import Collection
from pathlib import Path

from torch_mhr.errors import InputError
from torch_mhr.io.rdf import RDF_FORMATS
from torch_mhr.io.table import OTHER_TABLES, PARQUET
from torch_mhr.io.text import file_kind

READABLE = ("", ".txt", ".tsv", ".tab", ".csv", ".triples", *PARQUET, *RDF_FORMATS)
STEMS = {"train": "train|training", "val": "valid|val|dev|validation", "test": "test|testing"}
# Tried in turn, so that train.txt wins over train2id.txt, and that over my_train.txt.
PATTERNS = ("({})", "({})2id", r"(.+[ _.-])?({})([ _.-]?(set|data|triples))?")


def find_files(folder: Path, replaced: Collection[str] = ()) -> dict[str, Path]:
    """The file of each split not in ``replaced``, and ``"names"``; or a lone graph as ``"all"``."""
    try:
        files = sorted(path for path in folder.iterdir() if path.is_file())
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}") from None
    files = [path for path in files if not path.name.startswith((".", "~$"))]
    found: dict[str, Path] = {}
    for split, stems in STEMS.items():
        patterns = [] if split in replaced else [pattern.format(stems) for pattern in PATTERNS]
        if "train" in found and re.fullmatch(PATTERNS[1].format("train"), _stem(found["train"])):
            patterns = patterns[1:2] + patterns
        if path := next(filter(None, (_only(files, pattern) for pattern in patterns)), None):
            found[split] = path
    if names := _only(files, "names"):
        found["names"] = names
    if "train" in found or "train" in replaced:
        return found

    others = [
        path
        for path in files
        if file_kind(path) in READABLE[1:]
        and path not in found.values()
        and _stem(path) not in ("readme", "license", "licence")
    ]
    if len(others) == 1:
        return {**found, "train" if found.keys() - {"names"} else "all": others[0]}
    if (folder / "raw").is_dir():  # the root of a PyG dataset
        return find_files(folder / "raw", replaced)
    held = ", ".join(path.name for path in files[:10]) or "no files"
    raise InputError(
        f"{folder} has no training file such as train.txt, train.tsv or train.csv; it holds {held}"
    )


def _stem(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).stem


def _only(files: list[Path], pattern: str) -> Path | None:
    named = [path for path in files if re.fullmatch(pattern, _stem(path))]
    matches = [path for path in named if file_kind(path) in READABLE]
    if len(matches) > 1:
        raise InputError(
            f"{matches[0].parent} holds both {matches[0].name} and {matches[1].name}; "
            "remove one, or pass the files one by one"
        )
    # A split in a format that cannot be read is refused by the reader, not passed over.
    matches = matches or [path for path in named if file_kind(path) in OTHER_TABLES]
    return matches[0] if matches else None
