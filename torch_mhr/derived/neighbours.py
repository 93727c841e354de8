"""Each entity's nearest others, by vectors or by words, in about linear time."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_mhr.derived.words import Bags
from torch_mhr.segments import (
    arange_like,
    expand,
    expand_rows,
    locate,
    offsets,
    pick,
    segment_argsort,
    segment_sum,
    segment_topk,
    spaced,
    spend,
    where,
)

MOST_EXACT = 20_000
"""Up to so many vectors, comparing all pairs is faster than building an index."""
_WIDEST, _NARROW = 384, 16
_POSTINGS, _RESCORED = 192, 16  # entities that one is compared with: roughly, and then exactly
_AT_ONCE = 4096


def _noise(*shape: int) -> Tensor:
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def comparable(table: Tensor) -> Tensor:
    """Rows between which distances mean something: of length one if they are wide."""
    if table.size(1) > _WIDEST:  # a random basis, turned towards the main directions
        sample = pick(table, spaced(len(table), 8192, table.device))
        basis = sample.t() @ (sample @ _noise(table.size(1), _WIDEST // 2))
        table = table @ torch.linalg.qr(basis).Q
    return F.normalize(table) if table.size(1) > _NARROW else table


def by_vectors(table: Tensor, k: int) -> Tensor:
    """[3, pairs]: a row, one of its `k` nearest by Euclidean distance, and that one's place."""
    size, k = len(table), min(k, len(table) - 1)
    if size > MOST_EXACT:
        from usearch.index import Index

        index: Any = Index(ndim=table.size(1), metric="l2sq", dtype="f16", expansion_add=48)
        index.add(None, table.numpy(), threads=1)  # more would build another index each time
        matches = index.search(table.numpy(), k + 1, threads=torch.get_num_threads())
        near = torch.from_numpy(matches.keys.astype("int64"))
        near[torch.arange(k + 1) >= torch.from_numpy(matches.counts)[:, None]] = -1
    else:
        # Among equal rows, the first few would be everyone's neighbours.
        table = table + 2e-3 * table.square().mean().sqrt() * _noise(*table.shape)
        half = table.square().sum(1) / 2
        parts = (torch.addmm(half, part, table.t(), alpha=-1) for part in table.split(1024))
        near = torch.cat([part.topk(k + 1, largest=False).indices for part in parts])
    row = torch.arange(size)[:, None].expand_as(near)
    other = (near != row) & (near >= 0)
    place = other.cumsum(1) - 1
    return torch.stack([row, near, place])[:, other & (place < k)]


def by_words(bags: Bags, k: int) -> Tensor:
    """The same by cosine, through an inverted index. An entity follows its rarest words first."""
    (ptr, row), token, weight = bags
    size, tokens = len(ptr) - 1, int(token.max()) + 1 if len(token) else 0
    keys, count = row * tokens + token, token.bincount()
    # A word's list is ordered by a random projection, so that like entities stand near each other.
    line = segment_sum(weight * pick(_noise(tokens), token), row, size)
    listed = segment_argsort(pick(line, row), token)
    position, start = (
        torch.empty_like(listed).scatter_(0, listed, arange_like(listed)),
        offsets(count),
    )
    found = []
    for part in torch.arange(size).split(_AT_ONCE):
        own, index = expand_rows(ptr, part)
        word = pick(token, index)
        length, first = pick(count, word), pick(start, word)
        most = spend(
            -length.float(), length.clamp(max=_POSTINGS // 2), own.row, len(part), _POSTINGS
        )
        window = (pick(position, index) - most // 2).clamp(first, first + length - most)
        sharing, at = expand(window, most)
        at, asker = pick(listed, at), sharing.spread(own.spread(part))
        pairs, place = (asker * size + pick(row, at)).unique(return_inverse=True)
        rough = segment_sum(
            sharing.spread(pick(weight, index)) * pick(weight, at), place, len(pairs)
        )
        others = where(pairs // size != pairs % size)
        pairs, rough = pick(pairs, others), pick(rough, others)
        pairs = pick(pairs, segment_topk(rough, pairs // size - part[0], len(part), _RESCORED))

        head, tail = pairs // size, pairs % size
        each, index = expand_rows(ptr, tail)
        at, shared = locate(keys, each.spread(head) * tokens + pick(token, index))
        cosine = each.sum(pick(weight, index) * pick(weight, at) * shared)
        best = segment_topk(cosine, head - part[0], len(part), k)
        head = pick(head, best)
        place = arange_like(head) - torch.searchsorted(head, head)
        found.append(torch.stack([head, pick(tail, best), place]))
    return torch.cat(found, dim=1)
