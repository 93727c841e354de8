"""The other columns of the rows that edges came from, such as a source or a confidence.

`edge_cells`, [num_edges, columns], numbers texts in `cell_texts`, of which the first is empty.
`cell_columns` names the columns. As a tensor, `edge_cells` follows its edges through PyG's methods.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Data

from torch_mhr.graph.triples import all_triples, triple_keys

LISTS = ("cell_columns", "cell_texts")
_MOST_REPEATS = 8  # rows of one triple whose cells are shown


def set_cells(data: Data, columns: Mapping[str, np.ndarray]) -> None:
    """Gives `data` those of `columns`, a text for each edge, that are not empty."""
    columns = {name: texts for name, texts in columns.items() if (texts != "").any()}
    if columns:
        number: dict[str, int] = {"": 0}
        codes = [[number.setdefault(text, len(number)) for text in own] for own in columns.values()]
        data.edge_cells = (
            torch.tensor(codes, dtype=torch.int32).t().contiguous().to(data.edge_type.device)
        )
        data.cell_columns, data.cell_texts = list(columns), list(number)


def cells(data: Data) -> dict[str, np.ndarray]:
    """Each column's text for each edge."""
    if "edge_cells" not in data:
        return {}
    texts = np.array(data.cell_texts, dtype=object)[data.edge_cells.cpu().numpy()]
    return dict(zip(data.cell_columns, texts.T, strict=True))


def join_cells(data: Data, pieces: Sequence[tuple[Data, np.ndarray]]) -> None:
    """For `data` whose edges are, in order, those of some graphs at some positions."""
    if any("edge_cells" in graph for graph, _ in pieces):
        frames = (
            pd.DataFrame(cells(graph), range(graph.num_edges), dtype=object) for graph, _ in pieces
        )
        table = pd.concat(frame.iloc[at] for frame, (_, at) in zip(frames, pieces, strict=True))
        set_cells(data, {name: table[name].fillna("").to_numpy(dtype=object) for name in table})


class RowColumns:
    """Looks up the cells of a triple."""

    def __init__(self, data: Data) -> None:
        self.data = data

    @classmethod
    def of(cls, data: Data) -> "RowColumns | None":
        return cls(data) if "edge_cells" in data else None

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, Any]:
        keys = triple_keys(all_triples(self.data), self.data.num_nodes, self.data.num_relations)
        order = keys.argsort(kind="stable")
        return keys[order], self.data.edge_cells.cpu().numpy()[order]

    def row(self, head: int, relation: int, tail: int) -> tuple[tuple[str, str], ...]:
        """Its filled columns and their texts. Those of several rows are joined by a bar."""
        data, (keys, codes) = self.data, self._sorted
        key = (head * data.num_relations + relation) * data.num_nodes + tail
        start, end = keys.searchsorted([key, key + 1])
        own = codes[start : min(end, start + _MOST_REPEATS)].T.tolist()
        texts = (
            "|".join(data.cell_texts[code] for code in dict.fromkeys(each) if code) for each in own
        )
        return tuple(pair for pair in zip(data.cell_columns, texts, strict=True) if pair[1])
