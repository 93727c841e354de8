"""Seeded validation and test splits for graphs that come without them."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch_geometric.data import Data

from torch_mhr.errors import InputError
from torch_mhr.graph.derived import is_derived
from torch_mhr.graph.features import has_features
from torch_mhr.graph.triples import all_triples, has_splits
from torch_mhr.graph.twins import directed_pairs, find_twins

HELD_OUT_SHARE = 0.1
HELD_OUT_ENTITIES = 0.05
MAX_HELD_OUT = 20_000
# More triples are drawn than needed, since some go back to keep the graph in one piece.
OVERDRAW = 1.5


def ensure_splits(
    data: Data, seed: int = 0, relations: Sequence[int] | None = None, by: str = "triple"
) -> Data:
    """A shallow copy of ``data`` with three split masks and ``fact_mask``, each ``[num_edges]``.

    Without splits, validation and test each take about a tenth of the triples, up to 20,000.
    With splits but no validation triples (of ``relations``), these are taken from training.
    Every entity and relation stays in training, entities that a path joins stay joined, and
    duplicates and twins stay together.
    ``fact_mask`` marks the edges that were given as facts to walk, held out here or not.

    Args:
        data: A graph from :func:`load_kg`.
        seed: Decides which triples are held out.
        relations: Hold out only triples of these relation ids, and their twins.
        by: With ``"entity"``, each split takes every triple of a twentieth of the entities, which
            then have no edges in training. If some have features, only those are taken.
    """
    if by not in ("triple", "entity"):
        raise InputError(f"by must be 'triple' or 'entity', not {by!r}")
    wanted = _wanted(data, relations)
    out = copy.copy(data)
    missing = ["val_mask"]
    if not has_splits(data):
        missing.append("test_mask")
        out.train_mask = torch.ones_like(wanted)
        out.val_mask, out.test_mask = torch.zeros_like(wanted), torch.zeros_like(wanted)
    if "fact_mask" not in out:
        out.fact_mask = out.train_mask & ~is_derived(data)
    if (out.val_mask & wanted).any():
        return out

    edges = (out.train_mask & ~is_derived(data)).nonzero().squeeze(1)
    triples = all_triples(out)[:, edges].cpu().numpy()
    asked = wanted[edges].cpu().numpy()
    size = min(MAX_HELD_OUT, round(HELD_OUT_SHARE * int(asked.sum())))
    if by == "triple":
        parts = hold_out(triples, asked, size, len(missing), seed)
    else:
        parts = _whole_entities(
            triples, asked, size, len(missing), seed, has_features(data).numpy()
        )
    for key, part in zip(missing, parts, strict=True):
        held = edges[torch.from_numpy(part).to(edges.device)]
        out[key] = out[key].index_fill(0, held, True)
        out.train_mask = out.train_mask.index_fill(0, held, False)
    if "val_neg" in out:  # no longer aligned with the validation edges
        del out.val_neg
    return out


def _wanted(data: Data, relations: Sequence[int] | None) -> torch.Tensor:
    if relations is None or len(relations) == 0:
        return torch.ones_like(data.edge_type, dtype=torch.bool)
    for relation in relations:
        if isinstance(relation, str) or not 0 <= relation < data.num_relations:
            raise InputError(
                f"relations must hold ids from 0 to {data.num_relations - 1}, not {relation!r}"
            )
    return torch.isin(data.edge_type, torch.as_tensor(relations, device=data.edge_type.device))


def hold_out(
    triples: np.ndarray,
    wanted: np.ndarray,
    size: int,
    parts: int,
    seed: int,
    lone: bool = False,
    may_cut: bool = False,
) -> list[np.ndarray]:
    """The positions of `parts` disjoint sets of about `size` of the `wanted` triples each.

    Their twins go with them, unless they are to be `lone`. Unless it `may_cut` the graph, a path
    still joins each one's ends, as one does for any fact that a connected graph lacks.
    """
    if size == 0:
        return [np.empty(0, dtype=np.int64)] * parts
    ticket = _tickets(triples, seed, lone)
    last = int(OVERDRAW * parts * size)
    drawn = np.flatnonzero(ticket <= np.partition(ticket[wanted], last)[last])
    drawn = drawn[np.isin(ticket[drawn], ticket[drawn[wanted[drawn]]])]
    drawn = drawn[np.argsort(ticket[drawn], kind="stable")]

    needed = [_last_uses(triples[rows], drawn) for rows in ([0, 2], [1])]
    if not may_cut:
        needed.append(_bridges(triples[[0, 2]], drawn))
    drawn = drawn[~np.isin(ticket[drawn], ticket[np.concatenate(needed)])]

    # A fact goes where its first triple falls, so no boundary cuts through one.
    before = np.cumsum(wanted[drawn]) - wanted[drawn]
    before = before[np.searchsorted(ticket[drawn], ticket[drawn])]
    size = min(size, -(-int(wanted[drawn].sum()) // parts))
    return [drawn[before // max(size, 1) == part] for part in range(parts)]


def _whole_entities(
    triples: np.ndarray, wanted: np.ndarray, size: int, parts: int, seed: int, featured: np.ndarray
) -> list[np.ndarray]:
    """As `hold_out`, but a set has every triple of some entities, and `size` is its most."""
    ends = triples[[0, 2]]
    degree = np.bincount(ends[:, wanted].ravel(), minlength=ends.max() + 1)
    eligible = (degree > 0) & (featured[: len(degree)] | ~featured.any())
    order = np.random.default_rng(seed).permutation(np.flatnonzero(eligible))
    count = round(HELD_OUT_ENTITIES * len(order))
    order = order[degree[order] <= size / 4]  # one hub would be the whole split
    part = np.full(len(degree), -1)
    for number in range(parts):
        own = order[number * count : (number + 1) * count]
        part[own[degree[own].cumsum() <= 1.5 * size]] = number
    last = part[ends].max(0)
    # A relation must stay in training, and so must the entities that would take all of it along.
    lost = ~np.isin(triples[1], triples[1, last < 0])
    part[ends[:, lost]] = -1
    last = part[ends].max(0)
    return [np.flatnonzero(last == number) for number in range(parts)]


def _last_uses(ids: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """One drawn edge for each id in ``[k, n]`` that has no edge outside ``drawn``."""
    total = np.bincount(ids.ravel())
    taken = ids[:, drawn].T.ravel()
    lost = np.bincount(taken, minlength=len(total))[taken] == total[taken]
    _, first = np.unique(taken[lost][::-1], return_index=True)
    return np.repeat(drawn, len(ids))[lost][::-1][first]


def _bridges(ends: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """The drawn edges of a spanning forest that prefers the others, and then the last drawn."""
    order = np.concatenate([np.delete(np.arange(ends.shape[1]), drawn), drawn[::-1]])
    pieces, ends = np.arange(ends.max() + 1), ends[:, order]
    in_forest = np.zeros(len(order), dtype=bool)
    # Borůvka's algorithm: in each round, every piece joins another by its first edge out.
    while (out := ends[0] != ends[1]).any():
        order, ends = order[out], ends[:, out]
        first = np.full_like(pieces, len(order))
        for end in ends:
            np.minimum.at(first, end, np.arange(len(order)))
        joining, root = np.flatnonzero(first < len(order)), pieces.copy()
        in_forest[order[first[joining]]] = True
        root[joining] = ends[:, first[joining]].sum(0) - joining
        root = np.where(root[root] == pieces, np.minimum(root, pieces), root)
        while (root != root[root]).any():
            root = root[root]
        ends = root[ends]
    return drawn[in_forest[drawn]]


def _tickets(triples: np.ndarray, seed: int, lone: bool) -> np.ndarray:
    """A random uint64 for each triple, the same for all triples that state one fact."""
    head, relation, tail = triples
    family = np.arange(2 * relation.max() + 2)
    first, second = np.zeros((2, 0), int) if lone else directed_pairs(find_twins(triples))
    while (family[first] != family[second]).any():
        np.minimum.at(family, first, family[second])
    forward, backward = family[2 * relation], family[2 * relation + 1]
    kind = np.where(head < tail, forward, backward)
    loops = head == tail
    kind[loops] = np.minimum(forward[loops], backward[loops])

    ticket = np.full(len(head), seed % 2**64, dtype=np.uint64)
    for field in (np.int64(1), kind, np.minimum(head, tail), np.maximum(head, tail)):
        # The SplitMix64 finaliser.
        ticket += field.astype(np.uint64)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            ticket ^= ticket >> np.uint64(shift)
            ticket *= np.uint64(factor)
    return ticket
