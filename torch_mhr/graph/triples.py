"""The one form in which every graph is held: a validated PyG ``Data`` without inverse edges."""

import copy
import logging
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_mhr.errors import InputError
from torch_mhr.graph.features import check_features

log = logging.getLogger("torch_mhr")

SPLITS = ("train", "val", "test")
MASKS = tuple(f"{split}_mask" for split in SPLITS)


def split_triples(data: Data, split: str) -> Tensor:
    """The triples of one split, in edge order.

    Args:
        data: A graph from :func:`load_kg`. Without masks, every edge is in ``"train"``.
        split: ``"train"``, ``"val"`` (or ``"valid"``) or ``"test"``.

    Returns:
        ``[3, n]``: a row each of heads, relations and tails.
    """
    name = "val" if split == "valid" else split
    if name not in SPLITS:
        raise InputError(f"split must be 'train', 'valid' or 'test', not {split!r}")
    rows = [data.edge_index[0], data.edge_type, data.edge_index[1]]
    if f"{name}_mask" in data:
        return torch.stack([row[data[f"{name}_mask"]] for row in rows])
    return torch.stack(rows if name == "train" else [row[:0] for row in rows])


def all_triples(data: Data) -> Tensor:
    """``[3, num_edges]``: the triples of every split."""
    return torch.stack([data.edge_index[0], data.edge_type, data.edge_index[1]])


def degrees(triples: Tensor, num_nodes: int) -> Tensor:
    """``[num_nodes]``: how often each entity is an end of ``triples``."""
    return torch.bincount(triples[[0, 2]].flatten(), minlength=num_nodes)


def has_splits(data: Data) -> bool:
    return "train_mask" in data


def from_triples(triples: Tensor, **attributes: Any) -> Data:
    """A graph without splits from ``[3, n]`` triples; attributes that are None are left out."""
    given = {key: value for key, value in attributes.items() if value is not None}
    return Data(edge_index=triples[[0, 2]].contiguous(), edge_type=triples[1].clone(), **given)


def from_splits(splits: dict[str, Tensor], **attributes: Any) -> Data:
    """A graph with all three masks, from the ``[3, n]`` triples of one split or more."""
    given = [split for split in SPLITS if split in splits]
    data = from_triples(torch.cat([splits[split] for split in given], dim=1), **attributes)
    start = 0
    for split in SPLITS:
        size = splits[split].size(1) if split in splits else 0
        mask = torch.zeros_like(data.edge_type, dtype=torch.bool)
        mask[start : start + size] = True
        data[f"{split}_mask"] = mask
        start += size
    return data


def triple_keys(triples: Tensor, num_nodes: int, num_relations: int) -> np.ndarray:
    """One int64 for each of ``[3, n]`` triples, equal only for equal triples."""
    head, relation, tail = triples.cpu().numpy()
    return (head * num_relations + relation) * num_nodes + tail


def checked_ids(value: Any, name: str, *shape: int | str) -> Tensor:
    """``value`` as int64 ids. In ``shape``, a string stands for any size."""
    if not isinstance(value, Tensor):
        raise InputError(f"{name} must be a tensor of integer ids, not {type(value).__name__}")
    if value.is_floating_point() or value.is_complex() or value.dtype == torch.bool:
        raise InputError(f"{name} must hold integer ids, not {value.dtype}")
    if value.dim() != len(shape) or any(
        isinstance(want, int) and want != got for want, got in zip(shape, value.shape, strict=True)
    ):
        wanted = ", ".join(map(str, shape))
        raise InputError(f"{name} must have shape [{wanted}], not {list(value.shape)}")
    return value.long()


def checked_count(ids: Tensor, name: str, count: int | None, count_name: str) -> int:
    """How many things ``ids`` refer to: ``count`` if it covers them, else the largest id plus 1."""
    low, high = map(int, torch.aminmax(ids)) if ids.numel() else (0, -1)
    if low < 0:
        raise InputError(f"{name} holds the negative id {low}")
    if count is not None and high >= count:
        raise InputError(f"{name} holds the id {high}, but {count_name} is {count}")
    return high + 1 if count is None else int(count)


def checked_mask(value: Any, name: str, num_edges: int) -> Tensor:
    if not isinstance(value, Tensor) or value.dtype != torch.bool:
        found = value.dtype if isinstance(value, Tensor) else type(value).__name__
        raise InputError(f"{name} must be a tensor of dtype torch.bool, not {found}")
    if value.shape != (num_edges,):
        raise InputError(
            f"{name} must have shape [{num_edges}], one entry an edge, not {list(value.shape)}"
        )
    return value


def validated(source: Data, argument: str) -> Data:
    """A shallow copy of a plain ``Data`` with its counts and masks filled in and checked."""
    data = copy.copy(source)
    for key in ("edge_index", "edge_type"):
        if key not in data:
            raise InputError(f"{argument} has no {key}; a graph needs edge_index and edge_type")
    data.edge_index = checked_ids(data.edge_index, f"{argument}.edge_index", 2, "num_edges")
    data.edge_type = checked_ids(data.edge_type, f"{argument}.edge_type", data.edge_index.size(1))
    data.num_nodes = checked_count(
        data.edge_index,
        f"{argument}.edge_index",
        _stated_count(data, "num_nodes", "node_names", "x", "node_type"),
        "num_nodes",
    )
    data.num_relations = checked_count(
        data.edge_type,
        f"{argument}.edge_type",
        _stated_count(data, "num_relations", "relation_names"),
        "num_relations",
    )
    if 2 * data.num_relations * data.num_nodes**2 >= 2**63:
        raise InputError(
            f"{argument} has {data.num_nodes:,} entities and {data.num_relations:,} relations, but "
            "entities squared times relations must stay below 2^62; are its ids numbered from 0?"
        )
    _fill_masks(data, argument)
    _check_names(data, argument)
    _check_false(data, argument)
    check_features(data, argument)
    for key in ("edge_type", "node_type", "fact_mask", *MASKS):
        if key in data and data[key].device != data.edge_index.device:
            raise InputError(
                f"{argument}.{key} is on {data[key].device}, "
                f"but edge_index is on {data.edge_index.device}"
            )
    return data


def _stated_count(data: Data, count: str, *sized: str) -> int | None:
    # Data.num_nodes would guess from edge_index, with a warning.
    stated = data.to_dict()
    if stated.get(count) is not None:
        return int(stated[count])
    return next((len(stated[key]) for key in sized if key in stated), None)


def _fill_masks(data: Data, argument: str) -> None:
    num_edges = data.edge_type.numel()
    for key in MASKS:
        # Node classification sets use the same names for masks over nodes.
        if key in data and "y" in data and len(data[key]) == data.num_nodes != num_edges:
            log.info("%s.%s splits nodes, not edges, and is not used.", argument, key)
            del data[key]
    if "valid_mask" in data and "val_mask" not in data:
        data.val_mask = data.valid_mask
    for key in (*MASKS, "fact_mask"):
        if key in data:
            checked_mask(data[key], f"{argument}.{key}", num_edges)
    if not any(key in data for key in MASKS):
        return
    for key in MASKS[1:]:
        if key not in data:
            data[key] = torch.zeros_like(data.edge_type, dtype=torch.bool)
    if "train_mask" not in data:
        data.train_mask = ~(data.val_mask | data.test_mask)


def _check_false(data: Data, argument: str) -> None:
    if "false_triples" not in data:
        return
    name = f"{argument}.false_triples"
    data.false_triples = triples = checked_ids(data.false_triples, name, 3, "n")
    checked_count(triples[::2], name, data.num_nodes, "num_nodes")
    checked_count(triples[1], name, data.num_relations, "num_relations")
    split, name = getattr(data, "false_split", triples[0] * 0), f"{argument}.false_split"
    data.false_split = checked_ids(split, name, triples.size(1))
    checked_count(data.false_split, name, len(SPLITS), "the number of splits")


def _check_names(data: Data, argument: str) -> None:
    for key, count in (
        ("node_names", "num_nodes"),
        ("node_labels", "num_nodes"),
        ("relation_names", "num_relations"),
        ("relation_labels", "num_relations"),
    ):
        if key not in data:
            continue
        if not isinstance(data[key], list):
            data[key] = data[key].tolist() if hasattr(data[key], "tolist") else list(data[key])
        if len(data[key]) != data[count]:
            raise InputError(
                f"{argument}.{key} has {len(data[key])} entries, but {count} is {data[count]}"
            )
    if "node_type" in data:
        name = f"{argument}.node_type"
        data.node_type = checked_ids(data.node_type, name, data.num_nodes)
        # HeteroData.to_homogeneous leaves the names in a private attribute.
        names = getattr(data, "node_type_names", None) or getattr(data, "_node_type_names", None)
        size = len(names) if names else None
        size = checked_count(data.node_type, name, size, "the length of node_type_names")
        data.node_type_names = [str(name) for name in names or range(size)]
