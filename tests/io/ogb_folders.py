"""Tiny random datasets in the layout of OGB's downloads."""

import sys
from unittest import mock

import numpy as np
import pandas as pd
import torch

BIOKG_SIZES = {"disease": 12, "drug": 15, "protein": 20}
BIOKG_RELATIONS = [
    ("drug", "drug-disease", "disease"),
    ("protein", "protein-protein_binding", "protein"),
    ("drug", "drug-protein", "protein"),
]


def import_linkproppred():
    """``ogb.linkproppred``, without the version check that runs if ``outdated`` is there."""
    sys.modules["outdated"] = None
    try:
        import ogb.linkproppred
    finally:
        del sys.modules["outdated"]
    return ogb.linkproppred


def ogb_dataset(name, root, kind="PygLinkPropPredDataset"):
    """OGB's own dataset object for a folder made here; it can only load by full unpickling."""
    with mock.patch.dict("os.environ", TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="1"):
        return getattr(import_linkproppred(), kind)(name, root=str(root))


def _csv(path, rows, header=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(rows).to_csv(f"{path}.csv.gz", header=header or False, index=False)


def _edges(folder, head, relation, tail):
    _csv(folder / "edge", np.stack([head, tail], axis=1))
    _csv(folder / "edge_reltype", relation)
    _csv(folder / "num-edge-list", [len(head)])


def _draw(limits, counts, negatives, seed):
    """Distinct triples; ``limits[r]`` is the number of possible heads and tails of relation r."""
    rng = np.random.default_rng(seed)
    every = [(h, r, t) for r, (a, b) in enumerate(limits) for h in range(a) for t in range(b)]
    chosen = rng.choice(every, sum(counts), replace=False)
    splits = {}
    parts = np.split(chosen, np.cumsum(counts)[:2])
    for name, rows in zip(("train", "valid", "test"), parts, strict=True):
        splits[name] = dict(zip(("head", "relation", "tail"), rows.T.copy(), strict=True))
        for column, end in enumerate(("head", "tail") if name != "train" else ()):
            high = np.array(limits)[rows[:, 1], column, None]
            splits[name][f"{end}_neg"] = rng.integers(0, high, (len(rows), negatives))
    return splits


def _finish(folder, split_type, splits):
    (folder / "split" / split_type).mkdir(parents=True)
    for name, content in splits.items():
        torch.save(content, folder / "split" / split_type / f"{name}.pt")
    (folder / "processed").mkdir()
    (folder / "RELEASE_v1.txt").write_text("This is the first release.\n")
    return splits


def make_wikikg2(root, num_nodes=40, num_relations=3, counts=(300, 20, 20), negatives=10, seed=0):
    """Write ``root/ogbl_wikikg2``, and return its splits as OGB's dicts of arrays."""
    folder = root / "ogbl_wikikg2"
    splits = _draw([(num_nodes, num_nodes)] * num_relations, counts, negatives, seed)
    _edges(folder / "raw", **splits["train"])
    _csv(folder / "raw" / "num-node-list", [num_nodes])
    entities = [(i, f"Q{100 + i}") for i in range(num_nodes)]
    relations = [(r, f"P{10 + r}") for r in range(num_relations)]
    _csv(folder / "mapping" / "nodeidx2entityid", entities, ["node idx", "entity id"])
    _csv(folder / "mapping" / "reltype2relid", relations, ["reltype", "rel id"])
    return _finish(folder, "time", splits)


def make_biokg(root, counts=(300, 20, 20), negatives=10, seed=0):
    """Write ``root/ogbl_biokg``, and return its splits, whose ids are local to each type."""
    folder = root / "ogbl_biokg"
    limits = [(BIOKG_SIZES[head], BIOKG_SIZES[tail]) for head, _, tail in BIOKG_RELATIONS]
    splits = _draw(limits, counts, negatives, seed)
    for r, kind in enumerate(BIOKG_RELATIONS):
        own = {key: ids[splits["train"]["relation"] == r] for key, ids in splits["train"].items()}
        _edges(folder / "raw" / "relations" / "___".join(kind), **own)
    for content in splits.values():
        content["head_type"] = [BIOKG_RELATIONS[r][0] for r in content["relation"]]
        content["tail_type"] = [BIOKG_RELATIONS[r][2] for r in content["relation"]]
    _csv(folder / "raw" / "num-node-dict", [list(BIOKG_SIZES.values())], list(BIOKG_SIZES))
    _csv(folder / "raw" / "triplet-type-list", BIOKG_RELATIONS)
    for kind, size in BIOKG_SIZES.items():
        entities = [(i, f"{kind.upper()}{i:03}") for i in range(size)]
        _csv(folder / "mapping" / f"{kind}_entidx2name", entities, ["ent idx", "ent name"])
    relations = [(r, kind[1]) for r, kind in enumerate(BIOKG_RELATIONS)]
    _csv(folder / "mapping" / "relidx2relname", relations, ["rel idx", "rel name"])
    return _finish(folder, "random", splits)
