"""Finds relations that state the same fact twice: symmetric, inverse or duplicate ones.

Inside this module a directed relation is ``2 * r + flipped``, which does not depend on how many
relations the graph has.
"""

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_mhr.graph.derived import given_sizes
from torch_mhr.graph.triples import split_triples

SAMPLE_PER_RELATION = 400
# The share of a relation's triples, beyond chance, that must have the twin. Two relations also
# overlap when one merely suggests the other (born in, lives in), so they need more.
MIN_SHARE_SYMMETRIC = 0.1
MIN_SHARE = 0.3
# How many times, and how many standard deviations, the overlap must exceed chance.
MIN_LIFT = 2.5
MIN_DEVIATIONS = 4.0
# Where most pairs of entities are linked somehow, small relations coincide for no reason. With
# fewer twins than this, the overlap must exceed that density too.
MIN_TWINS_IF_DENSE = 60
# Below this many expected twins, a pair's own validation triples say too little.
MIN_EVIDENCE = 5.0


def hidden_twins(data: Data) -> Tensor:
    """The edges to hide, besides its own, while a triple is trained on.

    A pair is listed if the training triples of one relation repeat those of the other far more
    often than chance, unless validation triples have such twins in training too: then walking the
    twin is a fair way to the answer. Test triples are never read.

    Returns:
        ``[2, K]`` pairs ``(q, r)`` of relation ids in ``[0, 2R)``, ``r + R`` being the inverse of
        ``r``: when training on ``(h, q, t)``, also hide ``(h, r, t)``. Closed under inversion.
    """
    train, valid = (split_triples(data, split).cpu().numpy() for split in ("train", "val"))
    train = train[:, train[1] < given_sizes(data).num_relations]
    twins = find_twins(train)
    if valid.size and len(twins):
        twins = twins[_lacking(twins, valid, train)]
    pairs = directed_pairs(twins)
    pairs = np.unique(pairs // 2 + pairs % 2 * data.num_relations, axis=1)
    return torch.from_numpy(pairs).to(data.edge_index.device)


def find_twins(triples: np.ndarray) -> pd.DataFrame:
    """The relations of ``[3, n]`` triples that mirror each other.

    Returns:
        Rows of ``relation``, ``twin`` (directed) and ``share``, the part of the relation's triples
        that have this twin.
    """
    sample = _sample(triples)
    found = _overlaps(sample, triples)
    size = np.bincount(sample[1])[found["relation"]]
    found["share"] = found["count"] / size
    symmetric = found["twin"] // 2 == found["relation"]
    found["needed"] = np.where(symmetric, MIN_SHARE_SYMMETRIC, MIN_SHARE)
    keep = (found["share"] >= found["needed"]) & (found["count"] >= 2)
    found, size = found[keep], size[keep]
    chance = _chance(found, sample, triples)
    density = _density(triples)
    excess = found["share"] - chance
    twins = found[
        (excess >= found["needed"] * (1 - chance))
        & (found["share"] >= MIN_LIFT * chance)
        & ((found["count"] >= MIN_TWINS_IF_DENSE) | (found["share"] >= MIN_LIFT * density))
        & (excess >= MIN_DEVIATIONS * np.sqrt(chance * (1 - chance) / size))
    ]
    return twins[["relation", "twin", "share"]].reset_index(drop=True)


def directed_pairs(twins: pd.DataFrame) -> np.ndarray:
    """``[2, K]`` directed relations: each row of ``twins`` both ways round, and inverted."""
    pairs = np.stack([2 * twins["relation"].to_numpy(), twins["twin"].to_numpy()])
    pairs = np.concatenate([pairs, pairs[::-1]], axis=1)
    return np.concatenate([pairs, pairs ^ 1], axis=1)


def _sample(triples: np.ndarray) -> np.ndarray:
    """About ``SAMPLE_PER_RELATION`` distinct triples of each relation."""
    rate = SAMPLE_PER_RELATION / np.bincount(triples[1]).clip(min=1)
    chosen = np.random.default_rng(0).random(triples.shape[1]) < rate[triples[1]]
    return pd.DataFrame(triples[:, chosen].T).drop_duplicates().to_numpy().T


def _by_pair(triples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each triple's unordered pair of entities, and its relation directed from the lower one."""
    head, relation, tail = triples
    return np.minimum(head, tail) << 32 | np.maximum(head, tail), 2 * relation + (head > tail)


def _overlaps(queries: np.ndarray, triples: np.ndarray) -> pd.DataFrame:
    """For each (relation, twin), how many ``queries`` have that twin among ``triples``."""
    query_pair, query_relation = _by_pair(queries)
    pair, relation = _by_pair(triples)
    near = pd.Index(pd.unique(query_pair)).get_indexer(pair) >= 0
    edges = pd.DataFrame({"pair": pair[near], "other": relation[near]}).drop_duplicates()
    joined = pd.DataFrame({"pair": query_pair, "own": query_relation}).merge(edges, on="pair")
    own, other = joined["own"].to_numpy(), joined["other"].to_numpy()
    found = pd.DataFrame({"relation": own // 2, "twin": other ^ own % 2})[own != other]
    return found.groupby(["relation", "twin"]).size().reset_index(name="count")


def _chance(found: pd.DataFrame, sample: np.ndarray, triples: np.ndarray) -> np.ndarray:
    """Each row's share if the twin's edges were rewired at random, keeping their degrees."""
    probes = pd.DataFrame({"head": sample[0], "relation": sample[1], "tail": sample[2]})
    probes = found[["relation", "twin"]].assign(row=np.arange(len(found))).merge(probes)
    row, twin, head, tail = probes[["row", "twin", "head", "tail"]].to_numpy().T
    relation, flipped = twin // 2, twin % 2 == 1
    sizes = np.bincount(triples[1])
    edges = triples[:, np.isin(triples[1], found["twin"] // 2)]
    chance = 1 / sizes[relation]
    for end, asked in ((0, np.where(flipped, tail, head)), (2, np.where(flipped, head, tail))):
        codes, keys = pd.factorize(relation << 32 | asked)
        hits = pd.Index(keys).get_indexer(edges[1] << 32 | edges[end])
        chance = chance * np.bincount(hits[hits >= 0], minlength=len(keys))[codes]
    return np.bincount(row, chance.clip(max=1), len(found)) / np.bincount(row, None, len(found))


def _density(triples: np.ndarray) -> float:
    """The share of all pairs of entities that some edge links; 0 if it is plainly negligible."""
    entities = np.count_nonzero(np.bincount(triples[[0, 2]].ravel()))
    pairs = entities * (entities + 1) / 2
    if triples.shape[1] * MIN_LIFT <= pairs * MIN_SHARE_SYMMETRIC:
        return 0.0
    return len(pd.unique(_by_pair(triples)[0])) / pairs


def _lacking(twins: pd.DataFrame, valid: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Whether validation triples have each twin in training under half as often as expected."""
    valid = _sample(valid)
    relation, twin = twins["relation"].to_numpy(), twins["twin"].to_numpy()
    counts = pd.DataFrame(
        {
            "seen": twins.merge(_overlaps(valid, train), how="left")["count"].fillna(0),
            "due": twins["share"] * np.bincount(valid[1], minlength=relation.max() + 1)[relation],
        }
    )
    # A pair found from both of its sides is decided once.
    pair = [np.minimum(relation, twin // 2), np.maximum(relation, twin // 2), twin % 2]
    own = counts.groupby(pair).transform("sum")
    all_lack = counts["seen"].sum() <= counts["due"].sum() / 2
    return ((own["seen"] <= own["due"] / 2) & ((own["due"] >= MIN_EVIDENCE) | all_lack)).to_numpy()
