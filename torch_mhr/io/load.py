"""One entry point for every kind of graph."""

import difflib
from collections.abc import Collection
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor
from torch_geometric.data import Data, Dataset, HeteroData

from torch_mhr.errors import InputError
from torch_mhr.graph.triples import SPLITS, has_splits, log, validated
from torch_mhr.io import catalog, pyg
from torch_mhr.io.columns import Columns, checked_columns
from torch_mhr.io.doubts import check_files, check_first_rows
from torch_mhr.io.edges import CONFIDENCE_NOTE, CONFIDENCE_WORDS, read_edges
from torch_mhr.io.folders import Listing, NoGraphError, find_files, relation_name
from torch_mhr.io.frames import as_frame
from torch_mhr.io.glance import why_left
from torch_mhr.io.layout import ReadOptions
from torch_mhr.io.merge import Part, merge
from torch_mhr.io.negatives import add_negatives, false_graphs
from torch_mhr.io.nodes import add_nodes
from torch_mhr.io.numbered import is_numbered, listings
from torch_mhr.io.ogb import is_ogb_folder, read_ogb
from torch_mhr.io.table import file_report

UNNAMED_RELATION = "related_to"
PYKEEN_SPLITS = dict(zip(SPLITS, ("training", "validation", "testing"), strict=True))


class _Input(NamedTuple):
    source: Any
    split: str | None  # None for a whole graph, with or without splits of its own
    all_false: bool = False


def load_kg(
    source: Any = None,
    *,
    train: Any = None,
    val: Any = None,
    test: Any = None,
    columns: Columns | None = None,
    names: Any = None,
    nodes: Any = None,
    encoding: str = "utf-8",
    separator: str | None = None,
    header: bool | None = None,
    root: str | PathLike | None = None,
    min_confidence: float | None = None,
) -> Data:
    """Load a knowledge graph as a PyG ``Data``. The input is never changed.

    Args:
        source: A file, a folder of splits, a DataFrame, an array or list of triples, a PyG
            ``Data``, ``HeteroData`` or dataset, an OGB dataset, a PyKEEN ``TriplesFactory`` or
            ``Dataset``, or a name such as ``"demo"``, ``"FB15k-237"`` or ``"ogbl-biokg"``. A file
            or a folder of triples wins over a name. A list of sources is one graph.
        train: The training split, in any of these forms. It replaces that of ``source``.
        val: The validation split, likewise.
        test: The test split, likewise.
        columns: The header names, or positions counted from 1, of head, relation and tail, then
            optionally of head type and tail type. The relation is ``"-"`` if no column holds it.
        names: Display names: a file or DataFrame of ids and names, or a dict. By default, a
            folder's ``names.tsv``.
        nodes: A node table: a file or DataFrame whose header has an id, and a name or a type.
            By default, a folder's one node table.
        encoding: The encoding of text files.
        separator: The character between columns; by default it is worked out.
        header: Whether text files have a header; by default it is worked out.
        root: The folder for downloads; by default ``~/.cache/torch_mhr``.
        min_confidence: Rows whose confidence, probability, score or weight is lower are left out.

    Returns:
        A graph with ``edge_index`` ``[2, E]``, ``edge_type`` ``[E]``, ``num_nodes`` and
        ``num_relations``, and no inverse edges. If any split was supplied, it has ``train_mask``,
        ``val_mask`` and ``test_mask``, each ``[E]``. Where the source has them, it has
        ``node_names``, ``relation_names``, ``node_labels``, ``node_type`` ``[N]`` with
        ``node_type_names``, and OGB's ``val_neg`` and ``test_neg`` ``[2, n, K]``. Rows that
        are marked false are in ``false_triples`` ``[3, n]``, with ``false_split`` ``[n]``.
        :func:`inspect_kg` tells which files and columns were read.
    """
    options = ReadOptions(checked_columns(columns), encoding, separator, header, min_confidence)
    given = {s: v for s, v in zip(SPLITS, (train, val, test), strict=True) if v is not None}
    if source is None and "train" not in given:
        raise InputError("load_kg needs a source, or train= with any other splits")
    inputs: list[_Input] = []
    folders: list[Listing] = []
    for split, value in [*[(None, source)] * (source is not None), *given.items()]:
        for item in _several(value):
            item = _located(item, split or "data", root)
            inputs += _inputs(item, split, given if split is None else (), options, folders)
    inputs.sort(key=lambda item: (item.all_false, (None, *SPLITS).index(item.split)))

    parts: list[Part] = []
    for item in inputs:
        parts.append(_part(item, given, options, parts))
    notes = (note for part in parts if part.table for note in part.table.notes)
    if min_confidence is not None and not any(CONFIDENCE_NOTE in note for note in notes):
        raise InputError(f"min_confidence needs a column called {', or '.join(CONFIDENCE_WORDS)}")
    masked = any(item.split for item in inputs) or any(has_splits(part.graph) for part in parts)
    data = _joined(parts, masked, options)

    report = [entry for part in parts for entry in _reports(part, masked)]
    found = {
        "nodes": [folder.nodes[0] for folder in folders if len(folder.nodes) == 1],
        "names": [folder.names for folder in folders if folder.names],
    }
    chosen = {"nodes": nodes, "names": names}
    # A later table overrides an earlier one, so those that the user chose come last.
    tables = [(key, path) for key in found if chosen[key] is None for path in found[key]]
    for key, table in tables + [item for item in chosen.items() if item[1] is not None]:
        report.append(add_nodes(data, table, key, encoding, required=chosen[key] is not None))
    read = [item.source for item in inputs if isinstance(item.source, Path)]
    # PyG neither batches, moves nor prints an attribute that starts with an underscore.
    data._files = report + _left(folders, read, report, data, options)
    return data


def _several(value: Any) -> list[Any]:
    kinds = (str, PathLike, pd.DataFrame, Data, HeteroData)
    if isinstance(value, list | tuple) and value and all(isinstance(v, kinds) for v in value):
        return list(value)
    return [value]


def _inputs(
    source: Any, split: str | None, replaced: Collection[str], options: ReadOptions, folders: list
) -> list[_Input]:
    """What a source holds, for one split or for all. Adds whole folders to ``folders``."""
    if isinstance(source, Path) and source.is_dir() and not is_ogb_folder(source):
        source = find_files(source, options, replaced)
    if isinstance(source, Listing):
        found = [_Input(path, own) for own, paths in source.edges.items() for path in paths]
        found += [_Input(path, own, all_false=True) for own, path in source.false.items()]
        if split is None:
            folders.append(source)
    elif hasattr(source, "training") and hasattr(source, "testing"):
        found = [_Input(getattr(source, name, None), own) for own, name in PYKEEN_SPLITS.items()]
    else:
        return [_Input(source, split)]
    found = [item for item in found if item.source is not None and item.split not in replaced]
    if split is not None:
        found = [item._replace(split=split) for item in found if item.split in (split, None)]
        if not found:
            raise InputError(f"{split}: this source has no file for that split")
    return found


def _part(item: _Input, given: Collection[str], options: ReadOptions, earlier: list[Part]) -> Part:
    source, argument = item.source, item.split or "data"
    where = str(source) if isinstance(source, Path) else argument
    if isinstance(source, list | tuple | np.ndarray | Tensor):
        source = as_frame(source, argument)
    if isinstance(source, pd.DataFrame) or (isinstance(source, Path) and not source.is_dir()):
        relation = _relation(item, earlier)
        part = read_edges(source, where, item.split or "train", options, relation, item.all_false)
    else:
        graph = _graph(source, argument)
        held = (item.split,) if item.split else SPLITS if has_splits(graph) else ("train",)
        splits = tuple(split for split in held if item.split or split not in given)
        part = Part(graph, splits, where, false_graphs(graph, splits))
    if item.split is None and "train" in given and not has_splits(part.graph):
        raise InputError("pass the training triples either as the source or as train=, not both")
    return part


def _relation(item: _Input, earlier: list[Part]) -> str:
    """The relation of an edge list. The splits of a graph with one relation all have that one."""
    known = {name for part in earlier for name in getattr(part.graph, "relation_names", ())}
    if item.split and len(known) == 1 and (item.split != "train" or item.all_false):
        return str(known.pop())
    return relation_name(item.source) if isinstance(item.source, Path) else UNNAMED_RELATION


def _joined(parts: list[Part], masked: bool, options: ReadOptions) -> Data:
    training = [part for part in parts if "train" in part.splits]
    if not any(part.graph.edge_type.numel() for part in training):
        cause = "every row is marked false" if training[0].false else "it holds no triples"
        raise InputError(f"{training[0].where} is empty: {cause}")
    check_files(parts, chosen=options.columns is not None)
    whole = len(parts) == 1 and has_splits(parts[0].graph) == masked
    data = parts[0].graph if whole else validated(merge(parts, masked), "data")
    if has_splits(data) and not data.train_mask.any():
        raise InputError(f"{training[0].where} has no training edges: its train_mask is all False")
    if "node_names" in data and "relation_names" in data:
        check_first_rows(data, parts)
    if not whole or parts[0].table is not None:
        add_negatives(data, parts)
    return data


def _reports(part: Part, masked: bool) -> list[dict[str, Any]]:
    if part.report is None:
        return list(getattr(part.graph, "_files", ()))
    return [part.report if masked else part.report | {"used_as": "graph"}]


def _left(
    folders: list[Listing], read: list[Path], report: list[dict], data: Data, options: ReadOptions
) -> list[dict[str, Any]]:
    """The report on the folders' other files."""
    if not folders:
        return []
    numbered = (path for path in read if path.is_file() and is_numbered(path, options.encoding))
    found = [
        file_report(path, "ids") for path in sorted({p for n in numbered for p in listings(n)})
    ]
    used = {Path(entry["file"]).expanduser().resolve() for entry in report + found}
    for folder in folders:
        tables = [*folder.nodes, *filter(None, [folder.names])]
        reasons = dict.fromkeys(folder.replaced + tables, "another file was given in its place")
        if len(folder.nodes) > 1 and not any(entry["used_as"] == "nodes" for entry in report):
            reasons |= dict.fromkeys(
                folder.nodes, "one of several node tables; choose with --nodes"
            )
            log.warning("%s has several node tables; choose with --nodes.", tables[0].parent)
        for path in [*reasons, *folder.others]:
            if path.resolve() not in used:
                reason = reasons.get(path) or why_left(path, data, options)
                found.append(file_report(path, None, notes=[reason]))
    return found


def _located(source: Any, argument: str, root: str | PathLike | None) -> Any:
    """A path for a path or an OGB object; the files of each split for a name; else ``source``."""
    if hasattr(type(source), "get_edge_split") and hasattr(source, "root"):
        if not is_ogb_folder(Path(source.root)):
            raise InputError(f"{argument}: {source.root} lacks the raw/ or split/ files of OGB")
        return Path(source.root)
    if not isinstance(source, str | PathLike):
        return source
    path = Path(source).expanduser()
    name = catalog.known_name(str(source))
    try:
        if source != "" and path.exists() and (name is None or holds_graph(path)):
            return path
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if name is not None:
        folder, test = catalog.fetch(name, root)
        if test is None:
            return folder
        listing = find_files(folder, ReadOptions(), replaced=["test"])
        listing.edges["test"] = [test]
        return listing
    beside = [str(p) for p in path.parent.glob("*")] if path.parent.is_dir() else []
    close = difflib.get_close_matches(
        str(source), [*catalog.NAMES, *beside[:2000]], n=1, cutoff=0.8
    )
    hint = f"did you mean {close[0]!r}?" if close else f"the names are {', '.join(catalog.NAMES)}"
    raise InputError(f"{str(source)!r} is not a file, a folder or the name of a dataset; {hint}")


def holds_graph(path: Path) -> bool:
    """An empty folder, or that of a run, does not hide the dataset of its name."""
    try:
        return path.is_file() or is_ogb_folder(path) or bool(find_files(path, ReadOptions()))
    except InputError as error:
        return not isinstance(error, NoGraphError)


def _graph(source: Any, argument: str) -> Data:
    if isinstance(source, Dataset):
        if len(source) != 1:
            raise InputError(f"{argument} holds {len(source)} graphs; pass one of them")
        source = source[0]
    if isinstance(source, Data):
        return pyg.from_data(source, argument)
    if isinstance(source, HeteroData):
        return pyg.from_hetero(source, argument)
    if isinstance(source, Path):
        return read_ogb(source)
    if hasattr(source, "mapped_triples"):
        return pyg.from_factory(source, argument)
    raise InputError(
        f"{argument} must be a path, a dataset name, a DataFrame, a list or array of triples, or a "
        f"PyG, OGB or PyKEEN graph, not {type(source).__name__}"
    )
