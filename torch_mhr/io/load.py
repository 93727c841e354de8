"""One entry point for every kind of graph."""

import difflib
from collections.abc import Collection
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
from torch_geometric.data import Data, Dataset, HeteroData

from torch_mhr.errors import InputError
from torch_mhr.graph.triples import SPLITS, has_splits, validated
from torch_mhr.io import catalog, pyg
from torch_mhr.io.columns import Columns, checked_columns
from torch_mhr.io.files import add_labels, check_doubts, read_triples
from torch_mhr.io.folders import find_files
from torch_mhr.io.layout import ReadOptions
from torch_mhr.io.merge import Part, merge
from torch_mhr.io.ogb import is_ogb_folder, read_ogb


def load_kg(
    source: Any = None,
    *,
    train: Any = None,
    val: Any = None,
    test: Any = None,
    columns: Columns | None = None,
    names: Any = None,
    encoding: str = "utf-8",
    separator: str | None = None,
    header: bool | None = None,
    root: str | PathLike | None = None,
) -> Data:
    """Load a knowledge graph as a PyG ``Data``. The input is never changed.

    Args:
        source: A file, a folder of splits, a DataFrame, a PyG ``Data``, ``HeteroData`` or
            dataset, an OGB dataset, a PyKEEN ``TriplesFactory``, or a name such as ``"demo"``,
            ``"FB15k-237"`` or ``"ogbl-biokg"``. An existing path wins over a name.
        train: The training split, in any of these forms. It replaces that of ``source``.
        val: The validation split, likewise.
        test: The test split, likewise.
        columns: The header names, or positions counted from 1, of head, relation and tail, then
            optionally of head type and tail type.
        names: Display names: a file or DataFrame of ids and names, or a dict. By default, a
            folder's ``names.tsv``.
        encoding: The encoding of text files.
        separator: The character between columns; by default it is worked out.
        header: Whether text files have a header; by default it is worked out.
        root: The folder for downloads; by default ``~/.cache/torch_mhr``.

    Returns:
        A graph with ``edge_index`` ``[2, E]``, ``edge_type`` ``[E]``, ``num_nodes`` and
        ``num_relations``, and no inverse edges. If any split was supplied, it has ``train_mask``,
        ``val_mask`` and ``test_mask``, each ``[E]``. Where the source has them, it has
        ``node_names``, ``relation_names``, ``node_labels``, ``node_type`` ``[N]`` with
        ``node_type_names``, and OGB's ``val_neg`` and ``test_neg`` ``[2, n, K]``.
    """
    options = ReadOptions(checked_columns(columns), encoding, separator, header)
    given = {
        split: _located(value, split, root)
        for split, value in zip(SPLITS, (train, val, test), strict=True)
        if value is not None
    }
    if source is None and "train" not in given:
        raise InputError("load_kg needs a source, or train= with any other splits")
    source = None if source is None else _located(source, "data", root)

    found = _listing(source, given)
    if found is not None:
        source = found.pop("all", None)
        given = found | given
    own_names = given.pop("names", None)
    parts = [_split_part(given[split], split, options) for split in SPLITS if split in given]
    if source is not None:
        graph = _graph(source, "data", options)
        if "train" in given and not has_splits(graph):
            raise InputError(
                "pass the training triples either as the source or as train=, not both"
            )
        held = SPLITS if has_splits(graph) else ("train",)
        parts.insert(
            0, Part(graph, tuple(s for s in held if s not in given), _name(source, "data"))
        )

    doubts = {part.splits[0]: part.graph.pop("doubts") for part in parts if "doubts" in part.graph}
    training = next(part for part in parts if "train" in part.splits)
    if training.graph.edge_type.numel() == 0:
        raise InputError(f"{training.where} is empty: it holds no triples")
    data = validated(merge(parts), "data") if given else parts[0].graph
    if has_splits(data) and not data.train_mask.any():
        raise InputError(f"{training.where} has no training edges: its train_mask is all False")
    if "node_names" in data and "relation_names" in data:
        check_doubts(data, doubts)
    if names is not None or own_names is not None:
        add_labels(data, own_names if names is None else names, encoding, names is not None)
    return data


def _located(source: Any, argument: str, root: str | PathLike | None) -> Any:
    """A path for a path or an OGB object; the files of each split for a name; else ``source``."""
    if hasattr(type(source), "get_edge_split") and hasattr(source, "root"):
        if not is_ogb_folder(Path(source.root)):
            raise InputError(f"{argument}: {source.root} lacks the raw/ or split/ files of OGB")
        return Path(source.root)
    if not isinstance(source, str | PathLike):
        return source
    path = Path(source).expanduser()
    try:
        if source != "" and path.exists():
            return path
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if name := catalog.known_name(str(source)):
        folder, test = catalog.fetch(name, root)
        return folder if test is None else _Files(find_files(folder), test=test)
    beside = [str(p) for p in path.parent.glob("*")] if path.parent.is_dir() else []
    close = difflib.get_close_matches(
        str(source), [*catalog.NAMES, *beside[:2000]], n=1, cutoff=0.8
    )
    hint = f"did you mean {close[0]!r}?" if close else f"the names are {', '.join(catalog.NAMES)}"
    raise InputError(f"{str(source)!r} is not a file, a folder or the name of a dataset; {hint}")


class _Files(dict[str, Path]):
    """The files of a named dataset whose splits are not simply those of its folder."""


def _listing(source: Any, replaced: Collection[str] = ()) -> dict[str, Path] | None:
    """The files of a source that is a folder of them."""
    if isinstance(source, _Files):
        return dict(source)
    if isinstance(source, Path) and source.is_dir() and not is_ogb_folder(source):
        return find_files(source, replaced)
    return None


def _split_part(source: Any, split: str, options: ReadOptions) -> Part:
    if (found := _listing(source)) is not None:
        if split not in found and "all" not in found:
            raise InputError(f"{split}: {source} has no file for this split")
        source = found.get(split) or found["all"]
    return Part(_graph(source, split, options), (split,), _name(source, split))


def _name(source: Any, argument: str) -> str:
    return str(source) if isinstance(source, Path) else argument


def _graph(source: Any, argument: str, options: ReadOptions) -> Data:
    if isinstance(source, Dataset):
        if len(source) != 1:
            raise InputError(f"{argument} holds {len(source)} graphs; pass one of them")
        source = source[0]
    if isinstance(source, Data):
        return pyg.from_data(source, argument)
    if isinstance(source, HeteroData):
        return pyg.from_hetero(source, argument)
    if isinstance(source, Path) and source.is_dir():
        return read_ogb(source)
    if isinstance(source, Path | pd.DataFrame):
        return read_triples(source, argument, options)
    if hasattr(source, "mapped_triples"):
        return pyg.from_factory(source, argument)
    raise InputError(
        f"{argument} must be a path, a dataset name, a DataFrame, or a PyG, OGB or PyKEEN graph, "
        f"not {type(source).__name__}"
    )
