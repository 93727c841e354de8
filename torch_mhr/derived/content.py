"""`Content`: what is known of a graph's entities besides their facts."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_mhr.derived.words import Bags, Words, shared_tokens, words
from torch_mhr.graph.features import dense_x
from torch_mhr.graph.vocabulary import Vocabulary
from torch_mhr.segments import where


@dataclass(repr=False)
class Content:
    """Each list has a text for each entity, empty where it is missing. Tensors are on the CPU."""

    vocabulary: Vocabulary
    descriptions: list[str] | None = None
    attributes: dict[str, list[str]] = field(default_factory=dict)
    x: Tensor | None = None
    vectors: Tensor | None = None  # of `texts`, by a text model; zeros for no text
    prose: list[str] = field(default_factory=list)  # the columns that joined the descriptions

    @classmethod
    def of(cls, data: Data, vocabulary: Vocabulary) -> "Content":
        texts = getattr(data, "node_descriptions", None), getattr(data, "node_attributes", {})
        return cls(vocabulary, *texts, dense_x(data))

    def as_attributes(self) -> dict[str, Any]:
        """For a `Data`."""
        given = self.descriptions, self.attributes or None, self.x
        pairs = zip(("node_descriptions", "node_attributes", "x"), given, strict=True)
        return {key: value for key, value in pairs if value is not None}

    def fingerprint(self) -> str:
        digest = hashlib.sha256(json.dumps([self.descriptions, self.attributes]).encode())
        digest.update(b"" if self.x is None else self.x.contiguous().numpy().data)
        return digest.hexdigest()

    @property
    def size(self) -> int:
        return self.vocabulary.num_entities

    def name(self, entity: int) -> str:
        """Its display name or its id, unless that is a bare number."""
        given, labels = self.vocabulary.entity_id(entity), self.vocabulary.entity_labels
        name = str(given) if labels is None else labels[entity]
        return "" if name.rpartition(":")[2] == str(given) and str(given).isdecimal() else name

    def description(self, entity: int) -> str:
        return self.descriptions[entity] if self.descriptions else ""

    @cached_property
    def texts(self) -> list[str]:
        """What a text model reads."""
        parts = ((self.name(entity), self.description(entity)) for entity in range(self.size))
        return [": ".join(filter(None, own)) for own in parts]

    @cached_property
    def name_words(self) -> list[Words]:
        return [words(self.name(entity)) for entity in range(self.size)]

    @cached_property
    def description_words(self) -> list[Words]:
        return [words(self.description(entity)) for entity in range(self.size)]

    @property
    def word_fields(self) -> list[tuple[list[Words], float, float]]:
        """For `Bags.of`. A name says more than a description, and that most at its start."""
        return [(self.name_words, 2.0, 0.0), (self.description_words, 1.0, 0.2)]

    @cached_property
    def bags(self) -> Bags:
        both = map(tuple.__add__, self.name_words, self.description_words)
        return Bags.of(self.word_fields, shared_tokens(both))

    def x_by_type(self) -> dict[str, tuple[Tensor, Tensor]]:
        """Each type's entities that have a row of `x`, and those rows without their padding."""
        if self.x is None:
            return {}
        names, given, found = self.vocabulary, ~self.x.isnan(), {}
        types = torch.tensor(names.entity_types or [0] * self.size)
        for number, name in enumerate(names.type_names or [""]):
            if len(rows := where((types == number) & given.any(1))):
                found[name] = rows, self.x[rows, : int(where(given[rows].any(0))[-1]) + 1]
        return found


def standardized(table: Tensor) -> Tensor:
    """Each column in standard deviations from its mean, with far values drawn in; 0 for a NaN."""
    centred = table - table.nanmean(0)
    centred = centred / centred.abs().nan_to_num(0).amax(0)  # or its squares may overflow
    return (centred / centred.square().nanmean(0).sqrt()).nan_to_num(0, 0, 0).asinh()
