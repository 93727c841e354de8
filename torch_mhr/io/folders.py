"""Finds the files of a graph in a folder, by their names."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from torch_mhr.errors import InputError
from torch_mhr.io.frames import JSON_LINES, OTHER_TABLES, PARQUET
from torch_mhr.io.glance import glance
from torch_mhr.io.layout import ReadOptions
from torch_mhr.io.rdf import RDF_FORMATS
from torch_mhr.io.text import file_kind, file_stem

TABLES = (".txt", ".tsv", ".tab", ".csv", ".triples", *PARQUET, *RDF_FORMATS)
# A split is looked for among these kinds in turn: LibKGE keeps train.txt beside train.del.
KINDS = (("", *TABLES), (".del", ".sif", ".kg", ".edgelist", *JSON_LINES), OTHER_TABLES)
STEMS = {"train": "train|training", "val": "valid|val|dev|validation", "test": "test|testing"}
# Tried in turn, so that train.txt wins over train2id.txt, and that over my_train.txt.
PATTERNS = ("({})", "({})2id", r"(.+[ _.-])?({})([ _.-]?(set|data|triples|pos|positives?))?")
FALSE = "neg|negs|negatives?|false"


class NoGraphError(InputError):
    """A folder holds nothing that could be a graph."""


@dataclass
class Listing:
    """A folder's files. The key of a graph without splits is None."""

    edges: dict[str | None, list[Path]] = field(default_factory=dict)
    false: dict[str, Path] = field(default_factory=dict)
    names: Path | None = None
    nodes: list[Path] = field(default_factory=list)
    replaced: list[Path] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)


def find_files(folder: Path, options: ReadOptions, replaced: Collection[str] = ()) -> Listing:
    """Sorts a folder's files by their use; the splits in ``replaced`` come from elsewhere."""
    try:
        entries = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~$")))
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}") from None
    found, files = Listing(), [path for path in entries if path.is_file()]

    def take(*patterns: str, one: bool = True) -> list[Path]:
        matches = (_named(files, pattern, kinds) for pattern in patterns for kinds in KINDS)
        paths = next(filter(None, matches), [])
        if one and len(paths) > 1:
            raise InputError(
                f"{folder} holds both {paths[0].name} and {paths[1].name}; "
                "remove one, or pass the files one by one"
            )
        files[:] = [path for path in files if path not in paths]
        return paths

    patterns = list(PATTERNS)
    for split, stems in STEMS.items():
        false = take(f"({stems})[ _.-]?({FALSE})|({FALSE})[ _.-]?({stems})")
        paths = take(*(pattern.format(stems) for pattern in patterns), one=split not in replaced)
        if split == "train" and paths and file_stem(paths[0]).endswith("2id"):
            patterns.insert(0, PATTERNS[1])
        if paths and re.search(rf"(^|[ _.-])({FALSE})[ _.-]", file_stem(paths[0]).lower()):
            false, paths = false or paths, []
        if split in replaced:
            found.replaced += paths + false
            continue
        found.edges |= {split: paths} if paths else {}
        found.false |= {split: false[0]} if false else {}
    found.names = next(iter(take("names")), None)
    if "train" in found.edges:  # Neural LP and its heirs keep most training triples apart
        found.edges["train"][:0] = take("facts")

    seen = {path: glance(path, options) for path in files}
    found.nodes = [path for path in files if seen[path].is_nodes]
    if "train" not in found.edges and "train" not in replaced:
        graphs = [
            path
            for path in files
            if (file_kind(path) in TABLES or seen[path].is_edges())
            and not (seen[path].is_nodes or seen[path].is_prose)
        ]
        if len(graphs) != 1 and (folder / "raw").is_dir():  # the root of a PyG dataset
            return find_files(folder / "raw", options, replaced)
        if len(graphs) != 1:
            held = ", ".join(path.name for path in entries[:10]) or "no files"
            advice = ". Pass each file of the graph, and held-out ones as --valid and --test"
            kind = InputError if graphs or found.edges else NoGraphError
            raise kind(
                f"{folder} has no training file such as train.txt, train.tsv or train.csv; it "
                f"holds {held}" + advice * bool(graphs)
            )
        found.edges["train" if found.edges else None] = graphs
    used = [*(path for paths in found.edges.values() for path in paths), *found.false.values()]
    used += [*found.nodes, *found.replaced, *filter(None, [found.names])]
    found.others = [path for path in entries if path not in used]
    return found


def _named(files: list[Path], pattern: str, kinds: Collection[str]) -> list[Path]:
    named = (path for path in files if re.fullmatch(pattern, file_stem(path).lower()))
    return [path for path in named if file_kind(path) in kinds]


def relation_name(path: Path) -> str:
    """A file's name as that of a relation: without a split's name, or else its folder's."""
    split = "|".join(STEMS.values())
    stem = re.sub(rf"(?i)(^|[ _.-])({split})(?=$|[ _.-])", "", file_stem(path)).strip(" _.-")
    return stem or path.resolve().parent.name
