"""What a `Data` says of its entities besides facts: `x`, descriptions and attributes.

`node_descriptions` is a list of texts, and `node_attributes` maps a column's name to such a list.
An empty text is a missing value, and so is a NaN in `x`.
"""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data

from torch_mhr.errors import InputError

log = logging.getLogger("torch_mhr")

FEATURES = ("x", "node_descriptions", "node_attributes")
SEPARATOR = "|"
"""Between the values of a cell that has several, as in KGX."""
MOST_NUMBERS = 2**30
"""A larger `x`, counted as a dense matrix, is not used."""


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple | np.ndarray):
        return SEPARATOR.join(map(as_text, value))
    return "" if pd.isna(value) is True else str(value)


def filled(texts: list[str], others: list[str] | None) -> list[str]:
    """`texts`, with `others` where they are missing."""
    return texts if others is None else [a or b for a, b in zip(texts, others, strict=True)]


def check_features(data: Data, argument: str) -> None:
    """Makes lists of texts out of a user's descriptions and attributes, in place."""

    def texts(values: Any, name: str) -> list[str]:
        values = values.tolist() if hasattr(values, "tolist") else values
        if isinstance(values, str) or not isinstance(values, Sequence):
            raise InputError(f"{argument}.{name} must be a list, not {type(values).__name__}")
        if len(values) != data.num_nodes:
            raise InputError(
                f"{argument}.{name} has {len(values)} entries, but num_nodes is {data.num_nodes}"
            )
        return list(map(as_text, values))

    if "node_descriptions" in data:
        data.node_descriptions = texts(data.node_descriptions, "node_descriptions")
    if "node_attributes" in data:
        if not isinstance(data.node_attributes, Mapping | pd.DataFrame):
            raise InputError(f"{argument}.node_attributes must be a dict of lists, or a DataFrame")
        columns = data.node_attributes.items()
        data.node_attributes = {str(k): texts(v, f"node_attributes[{k!r}]") for k, v in columns}


def _too_large(numbers: int) -> bool:
    if numbers > MOST_NUMBERS:
        log.warning("x is not used: it would hold over %s numbers.", f"{MOST_NUMBERS:,}")
    return numbers > MOST_NUMBERS


def dense_x(data: Data) -> Tensor | None:
    """`x` as floats on the CPU, [num_nodes, width], with NaN for what is not finite."""
    x = getattr(data, "x", None)
    if x is None:
        return None
    x = torch.as_tensor(x) if isinstance(x, np.ndarray) and x.dtype.kind in "biuf" else x
    if not isinstance(x, Tensor) or x.is_complex() or x.shape[:1] != (data.num_nodes,):
        log.warning("x is not used: it is no tensor of real numbers with one row an entity.")
        return None
    if x.numel() == 0 or _too_large(x.numel()):
        return None
    x = x.detach().cpu().to_dense().reshape(len(x), -1).float()
    return x.nan_to_num(torch.nan, torch.nan, torch.nan)


def has_features(data: Data) -> Tensor:
    """[num_nodes], on the CPU."""
    x, columns = dense_x(data), [*getattr(data, "node_attributes", {}).values()]
    columns += [data.node_descriptions] if "node_descriptions" in data else []
    found = torch.zeros(data.num_nodes, dtype=torch.bool) if x is None else ~x.isnan().all(1)
    return found | torch.tensor(list(map(any, zip(*columns, strict=True))) or False)


def take_features(data: Data, source: Data, place: Tensor) -> None:
    """Fills what `data` lacks from `source`, whose entities are at `place` in it, or at -1."""
    own, place = (place >= 0).nonzero().view(-1), place[place >= 0]

    def spread(texts: list[str]) -> list[str]:
        cells = np.full(data.num_nodes, "", dtype=object)
        cells[place.numpy()] = np.array(texts, dtype=object)[own.numpy()]
        return cells.tolist()

    if "node_descriptions" in source:
        new = spread(source.node_descriptions)
        data.node_descriptions = filled(getattr(data, "node_descriptions", new), new)
    for name, texts in getattr(source, "node_attributes", {}).items():
        old, new = getattr(data, "node_attributes", {}), spread(texts)
        data.node_attributes = old | {name: filled(old.get(name, new), new)}
    if (x := dense_x(source)) is None or _too_large(data.num_nodes * x.size(1)):
        return
    table = dense_x(data)
    table = torch.zeros(data.num_nodes, 0) if table is None else table
    # Types of different widths share one matrix, and NaN pads the narrower.
    width = max(x.size(1), table.size(1))
    x, table = (F.pad(t, (0, width - t.size(1)), value=torch.nan) for t in (x, table))
    lacking = table[place].isnan().all(1)
    table.index_copy_(0, place[lacking], x[own[lacking]])
    data.x = table.to(data.edge_index.device) if "edge_index" in data else table


def add_entities(data: Data, names: list[Any], types: list[str] | None = None) -> None:
    """Appends entities that have no edges and no features, in place; `types` if it has types."""
    if not names:
        return
    old = Data(num_nodes=data.num_nodes, **{key: data[key] for key in FEATURES if key in data})
    for key in (*FEATURES, "local_id"):
        if key in data:
            del data[key]
    data.num_nodes = old.num_nodes + len(names)
    take_features(data, old, torch.arange(old.num_nodes))
    data.node_names = [*data.node_names, *names]
    if "node_labels" in data:
        data.node_labels = [*data.node_labels, *map(str, names)]
    if types is not None:
        data.node_type_names = list(dict.fromkeys([*data.node_type_names, *types]))
        codes = pd.Index(data.node_type_names).get_indexer(types)
        data.node_type = torch.cat([data.node_type, torch.from_numpy(codes).to(data.node_type)])
