"""A summary of a graph, and of what in it could distort a result."""

from itertools import combinations
from typing import Any

import numpy as np
from torch_geometric.data import Data

from torch_mhr.graph.triples import SPLITS, all_triples, has_splits, triple_keys
from torch_mhr.graph.twins import find_twins, hidden_twins
from torch_mhr.graph.vocabulary import Vocabulary
from torch_mhr.io.load import load_kg

NUM_HUBS = 10
NUM_EXAMPLES = 5


def inspect_kg(data: Any) -> dict[str, Any]:
    """The files read, counts, hubs, duplicates, unseen entities, leaks and mirrors, for JSON.

    Args:
        data: Anything that :func:`load_kg` takes.
    """
    data = load_kg(data)
    names = Vocabulary.from_data(data)
    triples = all_triples(data).cpu()
    keys = triple_keys(triples, data.num_nodes, data.num_relations)
    masks = {"train": np.ones(len(keys), dtype=bool)}
    if has_splits(data):
        masks = {s.replace("val", "valid"): data[f"{s}_mask"].cpu().numpy() for s in SPLITS}
    split_keys = {split: _distinct(keys[mask]) for split, mask in masks.items()}

    distinct = _distinct(keys)
    rest, tail = np.divmod(distinct, data.num_nodes)
    head, relation = np.divmod(rest, data.num_relations)
    degree = np.bincount(np.concatenate([head, tail]), minlength=data.num_nodes)
    sizes = np.bincount(relation, minlength=data.num_relations)
    hubs = np.argsort(-degree, kind="stable")[:NUM_HUBS].tolist()
    train = triples.numpy()[:, masks["train"]]
    types = np.bincount(names.entity_types or [], minlength=len(names.type_names or []))
    return {
        "files": getattr(data, "_files", []),
        "entities": data.num_nodes,
        "relations": data.num_relations,
        "triples": len(distinct),
        "splits": {split: len(own) for split, own in split_keys.items() if has_splits(data)},
        "false_triples": data.false_triples.size(1) if "false_triples" in data else 0,
        "duplicates": sum(int(masks[split].sum()) - len(own) for split, own in split_keys.items()),
        "self_loops": int((head == tail).sum()),
        "isolated_entities": int((degree == 0).sum()),
        "types": dict(zip(names.type_names or [], types.tolist(), strict=True)),
        "relation_counts": [
            {"relation": names.relation_id(r), "triples": int(sizes[r])}
            for r in np.argsort(-sizes, kind="stable").tolist()
        ],
        "hubs": [{**_entity(names, i), "degree": int(degree[i])} for i in hubs if degree[i]],
        "unseen": {
            split: _unseen(train, triples.numpy()[:, mask], names)
            for split, mask in masks.items()
            if split != "train"
        },
        "shared": {
            f"{a}_{b}": len(np.intersect1d(split_keys[a], split_keys[b], assume_unique=True))
            for a, b in combinations(split_keys, 2)
        },
        "mirrors": _mirrors(data, train, names),
    }


def describe_files(data: Data) -> list[str]:
    """The files and columns that :func:`load_kg` used and ignored, as lines of text."""
    lines = []
    for entry in getattr(data, "_files", []):
        if entry["used_as"] is None:
            lines.append(f"Ignored {entry['file']}: {entry['notes'][0]}")
            continue
        rows = "" if entry["rows"] is None else f", {entry['rows']:,} rows"
        lines.append(f"Read {entry['file']} as {entry['used_as']}{rows}")
        columns = [f"{role} = {name}" for role, name in entry["columns"].items()]
        for title, items in (("columns", columns), ("ignored columns", entry["ignored_columns"])):
            lines += [f"  {title}: {', '.join(items)}"] if items else []
        lines += [f"  {note}" for note in entry["notes"]]
    return lines


def _distinct(keys: np.ndarray) -> np.ndarray:
    # np.unique hashes integers, which is slower than sorting for millions of distinct ones.
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=-1) != 0]


def _entity(names: Vocabulary, index: int) -> dict[str, Any]:
    entry = {"entity": names.entity_id(index), "label": names.entity_label(index)}
    return entry if names.type_names is None else {**entry, "type": names.entity_type(index)}


def _unseen(train: np.ndarray, held: np.ndarray, names: Vocabulary) -> dict[str, Any]:
    """What a held-out split uses and training lacks."""
    known = np.bincount(train[[0, 2]].ravel(), minlength=names.num_entities) > 0
    ends = held[[0, 2]]
    entities = np.unique(ends[~known[ends]])
    relations = np.setdiff1d(held[1], np.flatnonzero(np.bincount(train[1])))
    return {
        "entities": len(entities),
        "triples": np.unique(held[:, ~known[ends].all(axis=0)], axis=1).shape[1],
        "examples": [names.entity_id(i) for i in entities[:NUM_EXAMPLES].tolist()],
        "relations": [names.relation_id(r) for r in relations.tolist()],
    }


def _mirrors(data: Data, train: np.ndarray, names: Vocabulary) -> list[dict[str, Any]]:
    hidden = set(map(tuple, hidden_twins(data).t().tolist()))
    twins = find_twins(train).sort_values("share", ascending=False, kind="stable")
    mirrors: dict[tuple, dict[str, Any]] = {}
    for relation, twin, share in twins.itertuples(index=False):
        other, flipped = divmod(twin, 2)
        kind = "symmetric" if other == relation else "inverse" if flipped else "duplicate"
        entry = {
            "relation": names.relation_id(relation),
            "twin": names.relation_id(other),
            "kind": kind,
            "share": round(share, 3),
            "hidden": (relation, other + flipped * data.num_relations) in hidden,
        }
        mirrors.setdefault((*sorted([relation, other]), flipped), entry)
    return list(mirrors.values())
