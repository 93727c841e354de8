"""One entry point for every kind of graph."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Data

from torch_mhr.data.graph import from_splits, validated


def load_kg(source: Any = None, **options: Any) -> Data:
    """Read a folder of splits, or validate a ``Data``."""
    if isinstance(source, Data):
        return validated(source, "data")
    folder = Path(source)
    read: dict[str, Any] = {"sep": "\t", "header": None, "dtype": object, "na_filter": False}
    files = {"train": "train.txt", "val": "valid.txt", "test": "test.txt"}
    tables = {
        split: pd.read_csv(folder / name, quoting=3, **read).to_numpy()
        for split, name in files.items()
        if (folder / name).exists()
    }
    rows = np.concatenate(list(tables.values()))
    ends, nodes = pd.factorize(rows[:, [0, 2]].ravel())
    relation, relations = pd.factorize(rows[:, 1])
    triples = torch.from_numpy(np.stack([ends[::2], relation, ends[1::2]]))
    parts = triples.split([len(table) for table in tables.values()], dim=1)
    names = {"node_names": nodes.tolist(), "relation_names": relations.tolist()}
    return validated(from_splits(dict(zip(tables, parts, strict=True)), **names), "data")
