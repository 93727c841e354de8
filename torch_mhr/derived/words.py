"""Texts as words, and as weighted bags of them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_mhr.graph.lookup import canonical
from torch_mhr.segments import Segments, pick, segment_sum

# Chinese and Japanese have no spaces, so there a character is a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W\d_{_UNSPACED}]+|\d+")
_PLURAL = re.compile(r"(?<=..)ies$|(?:(?<=ss)|(?<=[cs]h)|(?<=x))es$|(?<=..[^s])s$")
MOST_CHARACTERS = 1000
"""Of a description. What comes later says little of what a thing is, and takes time."""
MOST_TOKENS = 100_000

Words = tuple[str, ...]


@lru_cache(maxsize=2**18)
def _plain(word: str) -> str:
    return _PLURAL.sub(lambda match: "y" * (match[0] == "ies"), word.casefold())


def _start(text: str) -> str:
    return canonical(text[:MOST_CHARACTERS])


def words(text: str) -> Words:
    """In lower case, and without the endings of English plurals."""
    return tuple(map(_plain, _WORD.findall(_start(text))))


def as_written(text: str, phrase: Words, around: int = 0) -> str | None:
    """The first place where `text` has `phrase`, with up to `around` words on each side."""
    text, own = _start(text), words(text)
    spans = list(_WORD.finditer(text))
    for at in range(len(own) if phrase else 0):
        if own[at : at + len(phrase)] == phrase:
            first, last = max(at - around, 0), min(at + len(phrase) + around, len(own)) - 1
            return " ".join(text[spans[first].start() : spans[last].end()].split())
    return None


def shared_tokens(documents: Iterable[Iterable[str]]) -> list[str]:
    """The commonest tokens that two documents or more have."""
    counts = Counter(chain.from_iterable(map(dict.fromkeys, documents)))
    return [token for token, count in counts.most_common(MOST_TOKENS) if count > 1]


class Bags(NamedTuple):
    """One segment of distinct tokens an entity, sorted, with weights of length one."""

    segments: Segments
    token: Tensor
    weight: Tensor

    @classmethod
    def of(
        cls, fields: Sequence[tuple[Sequence[Words], float, float]], tokens: list[str]
    ) -> "Bags":
        """TF-IDF over `tokens`. A field is each entity's words, their weight, and how it fades."""
        number, size = {token: at for at, token in enumerate(tokens)}, len(fields[0][0])
        keys, weights = [], []
        for documents, weight, fading in fields:
            found = (number.get(word, -1) for document in documents for word in document)
            token = torch.from_numpy(np.fromiter(found, np.int64))
            own = Segments.from_counts(torch.tensor(list(map(len, documents))))
            place = torch.arange(len(token)) - own.spread(own.ptr[:-1])
            keys.append((own.row * len(tokens) + token)[token >= 0])
            weights.append((weight / (1 + fading * place.clamp(max=9)))[token >= 0])
        distinct, place = torch.cat(keys).unique(return_inverse=True)
        row, token = distinct // max(len(tokens), 1), distinct % max(len(tokens), 1)
        rarity = ((size + 1) / token.bincount(minlength=len(tokens))).log()
        value = segment_sum(torch.cat(weights), place, len(distinct)).sqrt() * pick(rarity, token)
        length = segment_sum(value.square(), row, size).sqrt()
        return cls(Segments.from_rows(row, size), token, value / pick(length, row))
