"""`Source`: one way to turn one kind of feature into edges."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_mhr.derived import attributes, mentions, neighbours
from torch_mhr.derived.content import Content, standardized
from torch_mhr.graph.triples import log
from torch_mhr.segments import where

NEAREST, NEIGHBOURS = 2, 6
"""An entity's nearest few have a relation of their own."""
MOST_COLUMNS = 64
"""Of a table, the fullest so many are tried as attributes."""
_MOST_AMOUNTS = 16  # more columns of numbers are a vector, and mean little one by one

Kind = Literal["mentions", "similar", "attribute"]


class Edges(NamedTuple):
    """What one source gives."""

    relations: list[str]
    triples: Tensor  # [3, n]: a relation is a position in `relations`
    values: Sequence[str] = ()  # if there are any, a tail is a position among these


@dataclass(frozen=True)
class Source:
    """It holds whatever must stay the same when edges are derived for another graph."""

    kind: Kind
    of: str
    """A column's name; "descriptions"; or, for similar, "text", "words", "numbers" or "x"."""
    detail: Any = None
    """The words before mentions; a numeric column's cuts; or the columns of "numbers"."""

    def __str__(self) -> str:
        return {"mentions": "mentions", "similar": f"similar {self.of}"}.get(self.kind, self.of)

    @property
    def reads_text(self) -> bool:
        return self.kind == "mentions" or (self.kind == "similar" and self.of in ("text", "words"))

    @property
    def columns(self) -> list[str]:
        """Those of the node table that it reads."""
        return (
            [self.of] if self.kind == "attribute" else self.detail if self.of == "numbers" else []
        )

    def values(self, content: Content) -> tuple[list[tuple[str, ...]], dict[str, str]]:
        return attributes.values(content.attributes.get(self.of, [""] * content.size), self.detail)

    def vectors(self, content: Content) -> dict[str, tuple[Tensor, Tensor]]:
        """Groups of entities that can be compared with each other, and their rows."""
        if self.kind != "similar" or self.of == "words":
            return {}
        if self.of == "x":
            groups = content.x_by_type().items()
            return {f"x {name}": (rows, standardized(table)) for name, (rows, table) in groups}
        if self.of == "text":
            assert content.vectors is not None
            table = content.vectors[rows := where(content.vectors.any(1))].float()
            return {"text": (rows, torch.nn.functional.normalize(table - table.mean(0)))}
        cells = (content.attributes.get(name, [""] * content.size) for name in self.detail)
        table = torch.from_numpy(np.stack([attributes.as_numbers(own) for own in cells], axis=1))
        rows = where(~table.isnan().all(1))
        return {"numbers": (rows, standardized(table[rows]).float())} if len(rows) else {}

    def derive(self, content: Content) -> tuple["Source", Edges]:
        """The source, with any `detail` that it lacked, and its edges."""
        if self.kind == "mentions":
            pairs, contexts = mentions.find(content, self.detail)
            names = mentions.relations(contexts)
            ends = [torch.tensor(pairs[name], dtype=torch.long).view(-1, 2).t() for name in names]
            parts = [torch.stack([a, torch.full_like(a, n), b]) for n, (a, b) in enumerate(ends)]
            return replace(self, detail=contexts), Edges(names, torch.cat(parts, dim=1))
        if self.kind == "attribute":
            keys, shown = self.values(content)
            place = {key: at for at, key in enumerate(shown)}
            rows = [(e, 0, place[key]) for e, own in enumerate(keys) for key in own if key in place]
            triples = torch.tensor(rows, dtype=torch.long).view(-1, 3).t()
            return self, Edges([self.of], triples, list(shown.values()))
        head, tail, place = torch.cat([torch.zeros(3, 0).long(), *self._near(content)], dim=1)
        names = [f"most similar {self.of}", f"similar {self.of}"]
        return self, Edges(names, torch.stack([head, (place >= NEAREST).long(), tail]))

    def _near(self, content: Content) -> Iterator[Tensor]:
        if self.of == "words":
            yield neighbours.by_words(content.bags, NEIGHBOURS)
        for rows, table in self.vectors(content).values():
            if table.any():  # or all rows are the same
                head, tail, place = neighbours.by_vectors(neighbours.comparable(table), NEIGHBOURS)
                yield torch.stack([rows[head], rows[tail], place])


def word_edges(content: Content) -> Edges:
    """From each entity to its words, as if they were values.

    Nearest entities share rare words, so only these edges show what the common ones could tell.
    """
    (_, row), token, _ = content.bags
    telling = token.bincount()[token] <= content.size / 2
    words = [""] * (int(token.max()) + 1)
    return Edges(["words"], torch.stack([row, torch.zeros_like(row), token])[:, telling], words)


def with_prose(content: Content, prose: list[str] | None = None) -> Content:
    """The same, with the columns of free text, `prose`, joined to the descriptions."""
    columns = content.attributes
    prose = (
        [name for name in columns if attributes.is_prose(columns[name])] if prose is None else prose
    )
    texts = [content.descriptions or [""] * content.size, *filter(None, map(columns.get, prose))]
    if len(texts) == 1:
        return replace(content, prose=prose)
    descriptions = [" ".join(filter(None, own)) for own in zip(*texts, strict=True)]
    rest = {name: cells for name, cells in columns.items() if name not in prose}
    return replace(content, descriptions=descriptions, attributes=rest, prose=prose)


def possible_sources(content: Content, kept: list[Source] | None) -> Iterator[Source]:
    """What `content` offers, the easiest to read first. The caller adds its choices to `kept`."""
    if content.descriptions is not None or content.vectors is not None:
        yield Source("mentions", "descriptions")
    columns = sorted(content.attributes.items(), key=lambda item: item[1].count(""))
    amounts = [name for name, cells in columns if attributes.is_numeric(cells)]
    if len(amounts) > _MOST_AMOUNTS:
        columns = [item for item in columns if item[0] not in amounts]
    if len(columns) > MOST_COLUMNS:
        log.warning("Only the fullest %d of %d attributes are tried.", MOST_COLUMNS, len(columns))
    for name, cells in columns[:MOST_COLUMNS]:
        yield Source("attribute", name, attributes.cuts_of(cells) if name in amounts else None)
    if kept is not None and len(amounts) <= _MOST_AMOUNTS:  # a useless one would blur distances
        amounts = [name for name in amounts if any(name in source.columns for source in kept)]
    if amounts:
        yield Source("similar", "numbers", amounts)
    if content.x is not None:
        yield Source("similar", "x")
    if content.vectors is not None:
        yield Source("similar", "text")
    if content.descriptions is not None or content.vectors is not None:
        yield Source("similar", "words")
