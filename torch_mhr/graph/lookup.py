"""Finds texts in a long list: exactly, without regard to case, or approximately."""

import difflib
import unicodedata
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

# difflib compares one name at a time, so longer lists are narrowed first.
MAX_COMPARED = 3000


def canonical(text: str) -> str:
    """One form for spellings that look the same: composed accents and ordinary spaces."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").replace("\u202f", " ")


class Lookup:
    """Positions by text. Texts may repeat; each table is built when it is first needed."""

    def __init__(self, texts: Sequence[object]) -> None:
        self._source = texts

    @cached_property
    def texts(self) -> list[str]:
        return list(map(str, self._source))

    @cached_property
    def _folded(self) -> "Lookup":
        return Lookup([canonical(text).strip().casefold() for text in self.texts])

    @cached_property
    def _table(self) -> tuple[pd.Index, np.ndarray, np.ndarray]:
        codes, distinct = pd.factorize(np.array(self.texts, dtype=object))
        starts = np.concatenate([[0], np.bincount(codes).cumsum()])
        return pd.Index(distinct, dtype=object), starts, np.argsort(codes, kind="stable")

    def exact(self, text: str) -> list[int]:
        distinct, starts, positions = self._table
        if text not in distinct:
            return []
        code = distinct.get_loc(text)
        return positions[starts[code] : starts[code + 1]].tolist()

    def caseless(self, text: str) -> list[int]:
        return self._folded.exact(canonical(text).strip().casefold())

    def close(self, text: str, count: int = 5) -> list[tuple[float, int]]:
        """The similarity and position of up to ``count`` texts like ``text``, best first."""
        text, texts = text.casefold()[:200], self._folded.texts
        shortlist = self._folded._sharing_pairs(text)
        matcher = difflib.SequenceMatcher(b=text)
        scored = []
        for position in shortlist:
            matcher.set_seq1(texts[position])
            floor = 0.6 if len(text) >= 3 and text in texts[position] else 0.0
            if floor or (matcher.real_quick_ratio() >= 0.6 and matcher.quick_ratio() >= 0.6):
                scored.append((max(matcher.ratio(), floor), position))
        return sorted((item for item in scored if item[0] >= 0.6), key=lambda x: -x[0])[:count]

    @cached_property
    def _byte_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Every two adjacent bytes of the joined texts, and where each text starts."""
        joined = "\0".join(text.replace("\0", " ") for text in self.texts) + "\0\0"
        pairs = _pairs_of(joined)
        return pairs, np.concatenate([[0], np.flatnonzero(pairs < 256)[:-1] + 1])

    def _sharing_pairs(self, text: str) -> list[int]:
        if len(self.texts) <= MAX_COMPARED:
            return list(range(len(self.texts)))
        pairs, starts = self._byte_pairs
        asked = np.zeros(2**16, dtype=np.uint8)
        asked[_pairs_of(text + "\0")] = 1
        shared = np.add.reduceat(asked[pairs], starts, dtype=np.uint8)
        score = shared / (np.diff(starts, append=len(pairs)) + len(text))
        return np.sort(np.argpartition(-score, MAX_COMPARED)[:MAX_COMPARED]).tolist()


def _pairs_of(text: str) -> np.ndarray:
    codes = np.frombuffer(text.encode(errors="replace"), dtype=np.uint8)
    return codes[:-1].astype(np.uint16) << 8 | codes[1:]
