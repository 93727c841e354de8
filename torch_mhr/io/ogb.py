"""OGB's knowledge graphs, read from the folders that the ``ogb`` package lays out.

The package is never imported: that starts a version check over the network, and its loaders
prompt on standard input and unpickle without limits.
"""

import importlib.util
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_mhr.errors import InputError
from torch_mhr.graph.triples import checked_count, checked_ids, from_splits, validated
from torch_mhr.io.download import download, has_files, staged
from torch_mhr.io.pickles import load_arrays
from torch_mhr.io.pyg import typed_nodes
from torch_mhr.io.text import opened

OGB_NAMES = ("ogbl-biokg", "ogbl-wikikg2")
SPLIT_FILES = {"train": "train", "val": "valid", "test": "test"}


def is_ogb_folder(folder: Path) -> bool:
    return (folder / "raw").is_dir() and any(folder.glob("split/*/*.pt"))


def ogb_folder(name: str, root: Path) -> Path:
    """The folder of a dataset under ``root``, downloaded if it is not there."""
    folder = root / name.replace("-", "_")
    for existing in (folder.with_name(f"{folder.name}_pyg"), folder):
        if has_files(existing):
            if not is_ogb_folder(existing):
                raise InputError(f"{existing} lacks the raw/ or split/ files of {name}; remove it")
            return existing
    url, inner = published(name)
    with staged(folder) as scratch:
        archive = scratch.with_name("archive.zip")
        download(url, archive)
        try:
            with zipfile.ZipFile(archive) as content:
                content.extractall(scratch.with_name("unpacked"))
        except zipfile.BadZipFile as error:
            raise InputError(f"cannot unpack {url}: {error}") from None
        unpacked = scratch.with_name("unpacked") / inner
        if not is_ogb_folder(unpacked):
            raise InputError(f"{url} does not hold {name} in a folder called {inner}")
        scratch.rmdir()
        unpacked.rename(scratch)
    return folder


def published(name: str) -> tuple[str, str]:
    """The address of a dataset's archive and the folder inside it, from ``ogb``'s own table."""
    spec = importlib.util.find_spec("ogb")
    if spec is None or spec.origin is None:
        raise InputError(f"downloading {name} needs: pip install 'torch-mhr[ogb]'")
    table = pd.read_csv(Path(spec.origin).parent / "linkproppred" / "master.csv", index_col=0)
    return table[name]["url"], table[name]["download_name"]


def read_ogb(folder: Path) -> Data:
    """A graph with splits, and ``val_neg`` and ``test_neg``: ``[2, n, K]``, tails then heads."""
    counts = folder / "raw" / "num-node-dict.csv.gz"
    typed = counts.exists()
    if typed:
        kinds, numbers = _read_csv(counts).to_numpy()[:2]
        sizes = dict(sorted(zip(kinds, map(int, numbers), strict=True)))
        attributes = typed_nodes(sizes)
        labels = [_mapping(folder, f"{kind}_entidx2name", size) for kind, size in sizes.items()]
        if all(labels):
            attributes["node_labels"] = [label for part in labels for label in part or ()]
    else:
        sizes = {"": int(_read_csv(counts.with_name("num-node-list.csv.gz")).iloc[0, 0])}
        names = _mapping(folder, "nodeidx2entityid", sizes[""])
        attributes = {"num_nodes": sizes[""], "node_names": names}
    attributes["relation_names"] = _mapping(folder, "relidx2relname" if typed else "reltype2relid")

    splits = {}
    files = min(folder.glob("split/*/*.pt")).parent
    joined = load_arrays(files / "split_dict.pt") if (files / "split_dict.pt").exists() else None
    for split, stem in SPLIT_FILES.items():
        path = files / f"{stem}.pt"
        content = joined[stem] if joined else load_arrays(path)
        if not isinstance(content, dict) or not {"head", "relation", "tail"} <= content.keys():
            raise InputError(f"{path} holds no triples; OGB's knowledge graphs are {OGB_NAMES}")
        relation = checked_ids(torch.as_tensor(content["relation"]), f"{path}: relation", "n")
        size = len(relation)
        head, tail = (_ids(content, key, sizes, path, size) for key in ("head", "tail"))
        splits[split] = torch.stack([head, relation, tail])
        if "tail_neg" in content:
            # As int32, and one end at a time, since ogbl-wikikg2 has a billion negatives.
            negatives = torch.empty(2, *np.shape(content["tail_neg"]), dtype=torch.int32)
            for row, key in zip(negatives, ("tail_neg", "head_neg"), strict=True):
                row.copy_(_ids(content, key, sizes, path, size, row.size(-1)))
            attributes[f"{split}_neg"] = negatives
    return validated(from_splits(splits, **attributes), str(folder))


def _ids(content: dict, key: str, sizes: dict[str, int], path: Path, *shape: int | str) -> Tensor:
    """Global ids. Takes ``key`` out of ``content``, to free its memory."""
    ids = checked_ids(torch.as_tensor(content.pop(key, ())), f"{path}: {key}", *shape)
    checked_count(ids, f"{path}: {key}", max(sizes.values()), "the number of entities")
    if "" in sizes:
        return ids
    kinds = np.asarray(content.get(f"{key[:4]}_type", ()), dtype=object)
    kind = torch.from_numpy(pd.Index(list(sizes)).get_indexer(kinds))
    if len(kind) != len(ids) or (kind < 0).any():
        raise InputError(f"{path}: {key[:4]}_type must give each triple one of {list(sizes)}")
    counts = torch.tensor(list(sizes.values()))
    kind = kind.view(-1, *[1] * (ids.dim() - 1))
    if (ids >= counts[kind]).any():
        raise InputError(f"{path}: {key} holds an id beyond the entities of its type")
    return ids + (counts.cumsum(0) - counts)[kind]


def _read_csv(path: Path) -> pd.DataFrame:
    with opened(path, "rb") as file:
        try:
            return pd.read_csv(file, header=None, dtype=object, na_filter=False)
        except ValueError as error:
            raise InputError(f"cannot read {path}: {error}") from None


def _mapping(folder: Path, stem: str, size: int | None = None) -> list[str] | None:
    """The names in a file of (index, name) rows, by index."""
    path = folder / "mapping" / f"{stem}.csv.gz"
    if not path.exists():
        return None
    rows = _read_csv(path)
    rows = rows if rows.iloc[0, 0].isdecimal() else rows.iloc[1:]
    index = pd.to_numeric(rows[0], errors="coerce").to_numpy()
    size = len(rows) if size is None else size
    if rows.shape[1] < 2 or not np.array_equal(np.sort(index), np.arange(size)):
        raise InputError(f"{path} must give one name to each index from 0 to {size - 1}")
    return rows[1].to_numpy()[np.argsort(index)].tolist()
