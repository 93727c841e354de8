"""A run's splits, names and embeddings as tables that other programs read."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torch_mhr.errors import InputError
from torch_mhr.explain.results import write_csv
from torch_mhr.graph.columns import cells
from torch_mhr.graph.triples import all_triples
from torch_mhr.reasoner.engine import Engine

_MASKS = {"train": "train_mask", "valid": "val_mask", "test": "test_mask"}
_VECTORS = "embeddings"  # a folder, so that a reader of the graph passes over it


def named_triples(engine: Engine, triples: Tensor, labels: bool = False) -> pd.DataFrame:
    """The user's ids, and any types; with `labels`, after the display names."""
    names, table = engine.vocabulary, dict[str, Any]()

    def column(name: Any, numbers: Tensor) -> np.ndarray:
        distinct, place = np.unique(numbers.cpu().numpy(), return_inverse=True)
        return np.array(list(map(name, distinct.tolist())), dtype=object)[place]

    ends = {"head": triples[0], "tail": triples[2]}
    if labels:
        table["head_label"] = column(names.entity_label, triples[0])
        table["relation_label"] = column(lambda n: engine.namer.relations[n].label, triples[1])
        table["tail_label"] = column(names.entity_label, triples[2])
    table["head"] = column(names.entity_id, triples[0])
    table["relation"] = column(names.relation_id, triples[1])
    table["tail"] = column(names.entity_id, triples[2])
    if names.type_names is not None:
        table |= {f"{end}_type": column(names.entity_type, own) for end, own in ends.items()}
    return pd.DataFrame(table)


def _with_vectors(named: dict[str, Any], vectors: Tensor) -> pd.DataFrame:
    numbers = pd.DataFrame(vectors.detach().float().cpu().numpy()).add_prefix("e")
    return pd.concat([pd.DataFrame(named, dtype=object), numbers], axis=1)


def export(engine: Engine, entity_vectors: Tensor, folder: Path, overwrite: bool) -> None:
    """The folder loads as the same graph."""
    data, names, walker = engine.run.data, engine.vocabulary, engine.run.model.walker
    edges = named_triples(engine, all_triples(data))
    edges = edges.assign(**{k: own for k, own in cells(data).items() if k not in edges})
    tables = {f"{split}.csv": edges[data[key].cpu().numpy()] for split, key in _MASKS.items()}
    tables = {name: table for name, table in tables.items() if len(table)}

    every = range(names.num_entities)
    entities = {
        "id": list(map(names.entity_id, every)),
        "name": list(map(names.entity_label, every)),
    }
    entities |= {"type": list(map(names.entity_type, every))} if names.type_names else {}
    tables["nodes.csv"] = pd.DataFrame(entities, dtype=object)
    tables[f"{_VECTORS}/entities.csv"] = _with_vectors(entities, entity_vectors)
    rel = engine.ids(range(engine.sizes.num_relations))
    rel = torch.cat([rel, rel + engine.inverse])
    vectors = walker.policy.rel_emb(rel) if walker.scorer is None else walker.scorer.relations(rel)
    directed = [engine.namer.directed(number) for number in rel.tolist()]
    relations = {"id": [own.id for own, _ in directed], "name": [own.label for own, _ in directed]}
    relations["inverse"] = [inverse for _, inverse in directed]
    tables[f"{_VECTORS}/relations.csv"] = _with_vectors(relations, vectors)

    ours = [folder / name for name in (*tables, *(f"{split}.csv" for split in _MASKS))]
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; name a folder")
    if not overwrite and (taken := next(filter(Path.exists, ours), None)):
        raise InputError(f"{taken} exists; choose another folder, or use --overwrite")
    (folder / _VECTORS).mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        write_csv(table, folder / name)
    for split in _MASKS:
        if f"{split}.csv" not in tables:  # another run's would be taken for this one's
            (folder / f"{split}.csv").unlink(missing_ok=True)
