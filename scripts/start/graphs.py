"""The graphs that the start learns from: cuts of public training splits, and generated ones."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Data

from torch_mhr import load_kg
from torch_mhr.data import split_triples
from torch_mhr.graph.splits import hold_out
from torch_mhr.graph.triples import from_splits

# Each source's family and number of cuts. InGram's graphs and Hetionet forbid commercial use.
SOURCES = {
    "FB15k-237": ("freebase", 34),
    "NELL-995": ("nell", 30),
    "CoDEx-M": ("wikidata", 24),
    "ILPC-small": ("wikidata", 12),
    "WN18RR": ("wordnet", 12),
    "OpenFlights": ("flights", 8),
    "Debian": ("debian", 8),
    "UMLS": ("umls", 3),
    "Kinship": ("kinship", 3),
    "Nations": ("nations", 2),
    "Countries-S1": ("geography", 2),
    "demo": ("geography", 4),
    "generated": ("generated", 48),
}
FIT_VALID = 100  # held-out triples on which a cut's walker and scorer are validated


def _named(data: Data, split: str) -> pd.DataFrame:
    head, rel, tail = split_triples(data, split).numpy()
    nodes, relations = np.array(data.node_names), np.array(data.relation_names)
    return pd.DataFrame({"head": nodes[head], "relation": relations[rel], "tail": nodes[tail]})


@cache
def _held_out_anywhere(folder: Path) -> pd.DataFrame:
    """Graphs overlap, so one's training split holds another's test triples. They are dropped."""
    graphs = [load_kg(path.parent) for path in sorted(folder.glob("*/train.txt*"))]
    return pd.concat(_named(graph, split) for graph in graphs for split in ("val", "test"))


@cache
def training_triples(folder: Path, name: str) -> np.ndarray:
    data = load_kg(name if name == "demo" else folder / name)
    train, held = (
        pd.MultiIndex.from_frame(t) for t in (_named(data, "train"), _held_out_anywhere(folder))
    )
    return split_triples(data, "train").numpy()[:, ~train.isin(held)]


def _between(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def cut(triples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Some of the relations, thinned, among the entities that a snowball sample gathers."""
    size = _between(rng, 1500, 24_000) if rng.random() < 0.85 else _between(rng, 60, 1500)
    relations = triples[1].max() + 1
    keep = rng.random(relations) < (
        1 if relations < 15 or rng.random() < 0.3 else rng.uniform(0.3, 1)
    )
    triples = triples[:, keep[triples[1]] & (rng.random(triples.shape[1]) < rng.uniform(0.5, 1.4))]
    ends = np.concatenate([triples[[0, 2]], triples[[2, 0]]], axis=1)
    degree, fan = np.bincount(ends[0]), _between(rng, 2, 50)
    inside = np.zeros(len(degree), dtype=bool)
    for _ in range(2000):
        within = inside[triples[0]] & inside[triples[2]]
        if within.sum() >= min(size, 0.9 * len(within)):
            break
        near = inside[ends[0]] & ~inside[ends[1]]
        near &= rng.random(len(near)) < fan / degree[ends[0]]
        new = rng.permutation(np.unique(ends[1, near]))[: inside.sum() // 5 + 2]
        inside[new if len(new) else rng.choice(ends[0], 2)] = True
    return triples[:, within]


def generated(rng: np.random.Generator) -> np.ndarray:
    """Typed entities in hidden groups, with random relations and ones that follow from those."""
    scale = _between(rng, 10, 1200)
    sizes = [max(int(scale * _between(rng, 0.03, 1)), 2) for _ in range(rng.integers(1, 6))]
    sizes[0] = int(scale)
    types = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    group = rng.integers(int(_between(rng, 2, 40)), size=sum(sizes))
    tables, kinds = [], []
    for _ in range(rng.integers(2, 6)):
        kind = rng.choice(len(types), p=np.array(sizes) / sum(sizes)), rng.integers(len(types))
        heads, tails = (types[each] for each in kind)
        heads = heads[rng.random(len(heads)) < rng.uniform(0.5, 2)]
        if rng.random() < 0.5:
            heads = heads.repeat(rng.geometric(1 / _between(rng, 1.2, 6), len(heads)))
        pull = -rng.uniform(0, 1.3) * np.log(rng.permutation(len(tails)) + 1)
        pull = pull + rng.choice([0, 3, 6]) * (group[heads, None] == group[tails])
        chosen = (pull + rng.gumbel(size=pull.shape)).argmax(1)
        tables.append(pd.DataFrame({"head": heads, "tail": tails[chosen]}))
        kinds.append(kind)
    for _ in range(rng.integers(0, 8)):
        first, second = rng.integers(len(tables), size=2)
        flipped = tables[first].rename(columns={"head": "tail", "tail": "head"})
        if rng.random() < 0.3:
            table, kind = flipped, kinds[first][::-1]
        else:
            start, kind = (
                (flipped, kinds[first][::-1])
                if rng.random() < 0.2
                else (tables[first], kinds[first])
            )
            table = start.merge(tables[second], left_on="tail", right_on="head", suffixes=("", "2"))
            table = pd.DataFrame({"head": table["head"], "tail": table["tail2"]})
            kind = kind[0], kinds[second][1]
        table = table[table["head"] != table["tail"]].drop_duplicates()
        table = table[
            rng.random(len(table)) < min(rng.uniform(0.3, 1.8), 5 * scale / (len(table) + 1))
        ]
        if table is not flipped and kind == kinds[first] and rng.random() < 0.5:
            tables[first] = pd.concat([tables[first], table])  # symmetric or transitive
        elif len(table):
            tables.append(table)
            kinds.append(kind)
    rows = pd.concat(table.assign(relation=number) for number, table in enumerate(tables))
    return rows[["head", "relation", "tail"]].drop_duplicates().to_numpy().T


def source_graph(folder: Path, name: str, rng: np.random.Generator) -> Data:
    """A graph with 3% to 45% of its triples held out; a few of those are its validation split."""
    while True:
        triples = (
            generated(rng) if name == "generated" else cut(training_triples(folder, name), rng)
        )
        triples[[0, 2]] = np.unique(triples[[0, 2]], return_inverse=True)[1].reshape(2, -1)
        triples[1] = np.unique(triples[1], return_inverse=True)[1]
        size = int(
            triples.shape[1] * max(_between(rng, 0.1, 0.45) * rng.choice([1, 1, 1, 0.3]), 0.03)
        )
        wanted = np.ones(triples.shape[1], dtype=bool)
        # A user's own split may cut the graph apart, so the start sees such splits too.
        seed = int(rng.integers(2**31))
        (held,) = hold_out(triples, wanted, size, 1, seed, lone=True, may_cut=True)
        if len(held) >= 6:
            break
    held, every = rng.permutation(held), torch.from_numpy(triples)
    splits = {"val": every[:, held[:FIT_VALID]], "test": every[:, held[FIT_VALID:]]}
    return from_splits({"train": torch.from_numpy(np.delete(triples, held, axis=1)), **splits})
