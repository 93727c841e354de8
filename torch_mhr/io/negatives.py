"""Keeps the rows that are marked false beside a graph, as its negatives."""

import torch
from torch_geometric.data import Data

from torch_mhr.graph.triples import SPLITS, has_splits, log
from torch_mhr.io.merge import Part, are_stated, located, named_like


def false_graphs(data: Data, splits: tuple[str, ...]) -> dict[str, Data]:
    """The negatives of a graph that was loaded before, as they are held in a ``Part``."""
    if "false_triples" not in data:
        return {}
    own = {split: SPLITS.index(split) if has_splits(data) else 0 for split in splits}
    return {s: named_like(data, data.false_triples[:, data.false_split == own[s]]) for s in splits}


def add_negatives(data: Data, parts: list[Part]) -> None:
    """Sets ``false_triples`` and ``false_split``. A false row adds no entity or relation."""
    sources = [(part, split, graph) for part in parts for split, graph in part.false.items()]
    kept = []
    for (part, split, _), triples in zip(
        sources, located(data, [graph for *_, graph in sources]), strict=True
    ):
        unknown, stated = (triples < 0).any(dim=0), are_stated(data, triples)
        own = triples[:, ~unknown & ~stated]
        kept.append(torch.cat([own, torch.full_like(own[:1], SPLITS.index(split))]))
        if part.report is None:
            continue
        counts = {
            "kept as negatives": own.size(1),
            "dropped, as no fact has one of their names": int(unknown.sum()),
            "dropped, as another row states them": int(stated.sum()),
        }
        told = "; ".join(f"{count:,} {fate}" for fate, count in counts.items() if count)
        part.report["notes"].append(f"{triples.size(1):,} rows are false: {told}")
        log.info("%s: %s.", part.where, part.report["notes"][-1])
    if any(rows.numel() for rows in kept):
        rows = torch.cat(kept, dim=1).to(data.edge_index.device)
        data.false_triples, data.false_split = rows[:3].clone(), rows[3].clone()
