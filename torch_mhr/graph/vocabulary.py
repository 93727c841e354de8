"""Names to ids on the way in, and ids to names on the way out."""

import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_mhr.errors import InputError, UnknownNameError
from torch_mhr.graph.lookup import Lookup

Name = str | int
MAX_LISTED = 8


@dataclass(repr=False)
class Vocabulary:
    """The names of a graph's entities and relations. Make one with :meth:`from_data`."""

    num_entities: int
    num_relations: int
    entity_names: list[Name] | None = None
    entity_labels: list[str] | None = None
    entity_types: list[int] | None = None
    type_names: list[str] | None = None
    relation_names: list[Name] | None = None
    relation_labels: list[str] | None = None
    inverse_names: dict[str, int] = field(default_factory=dict)

    @classmethod
    def from_data(cls, data: Data) -> "Vocabulary":
        """The vocabulary of a graph from :func:`load_kg`."""
        stated = data.to_dict()
        local_ids = data.local_id.tolist() if "local_id" in data else None
        return cls(
            num_entities=data.num_nodes,
            num_relations=data.num_relations,
            entity_names=stated.get("node_names", local_ids),
            entity_labels=stated.get("node_labels"),
            entity_types=data.node_type.tolist() if "node_type" in data else None,
            type_names=stated.get("node_type_names"),
            relation_names=stated.get("relation_names"),
            relation_labels=stated.get("relation_labels"),
            inverse_names=dict(stated.get("inverse_names", {})),
        )

    def to_json(self) -> dict[str, Any]:
        """The whole vocabulary as plain lists and dicts, for :meth:`from_json`."""
        return {item.name: getattr(self, item.name) for item in fields(self)}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Vocabulary":
        """The vocabulary that :meth:`to_json` wrote."""
        try:
            out = cls(**content)
            whole = len(out._relation_ids) == out.num_relations and all(
                values is None or len(values) == out.num_entities
                for values in (out.entity_names, out.entity_labels, out.entity_types)
            )
        except TypeError as error:
            raise InputError(f"not a saved vocabulary: {error}") from None
        if not whole:
            raise InputError("not a saved vocabulary: its names do not match its counts")
        return out

    def __repr__(self) -> str:
        return f"Vocabulary({self.num_entities} entities, {self.num_relations} relations)"

    def entity(self, name: Name | tuple[str, Name], types: Collection[int] | None = None) -> int:
        """The index of an entity.

        Args:
            name: Its id, its display name or, in a typed graph, ``(type, id)`` or ``"type:id"``.
                Exact ids win, then display names, then matches in another letter case.
            types: The type ids to prefer when the name occurs in several types.
        """
        found = self._matches(name)
        if len(found) > 1 and types is not None and self.entity_types is not None:
            preferred = set(map(int, types))
            found = [i for i in found if self.entity_types[i] in preferred] or found
        return self._only(name, found)

    def namesakes(self, name: Name | tuple[str, Name]) -> list[int]:
        """The index of the entity of this name in each type that has one."""
        found, types = self._matches(name), self.entity_types
        kinds = [types[i] if types else 0 for i in found]
        return [
            self._only(name, [i for i, own in zip(found, kinds, strict=True) if own == kind])
            for kind in dict.fromkeys(kinds)
        ]

    def _matches(self, name: Name | tuple[str, Name]) -> list[int]:
        if found := next(filter(None, self._entity_matches(name)), []):
            return found
        raise UnknownNameError(f"unknown entity {_spelt(name)!r}{self._entity_hint(name)}")

    def _only(self, name: Name | tuple[str, Name], found: list[int]) -> int:
        if len(found) > 1:
            raise UnknownNameError(
                f"{_spelt(name)!r} names {len(found)} entities: {_listed(found, self._describe)}"
            )
        return found[0]

    def relation(self, name: Name | tuple[str, str, str]) -> tuple[int, bool]:
        """The index of a relation, and whether ``name`` is that of its folded inverse.

        A unique ending is enough, such as ``"nationality"`` for ``"/people/person/nationality"``.
        """
        if isinstance(name, tuple):  # an edge type of a HeteroData
            joined = "__".join(name)
            name = joined if self._relations.exact(joined) or len(name) != 3 else name[1]
        text, lookup = _text(name), self._relations
        labels = self._relation_labels
        finders = (lookup.exact, labels.exact, lookup.caseless, labels.caseless)
        found = next(filter(None, (find(text) for find in (*finders, self._relation_endings))), [])
        if len(found) == 1:
            if found[0] < self.num_relations:
                return found[0], False
            return self.inverse_names[lookup.texts[found[0]]], True

        def describe(position: int) -> str:
            return repr(lookup.texts[position])

        if found:
            raise UnknownNameError(
                f"{text!r} names {len(found)} relations: {_listed(found, describe)}"
            )
        if self.relation_names is None:
            hint = f"relations are numbered 0 to {self.num_relations - 1}"
        elif close := labels.close(text) or self._relation_tails.close(text) or lookup.close(text):
            hint = f"close matches: {_listed([i for _, i in close], describe)}"
        else:
            hint = f"the graph has {_listed(range(self.num_relations), describe)}"
        raise UnknownNameError(f"unknown relation {text!r}; {hint}")

    def entity_id(self, index: int) -> Name:
        """The user's id of an entity; in a typed graph it may be unique only within its type."""
        return self._entity_ids[index]

    def entity_type(self, index: int) -> str | None:
        """The name of an entity's type, if the graph has types."""
        if self.entity_types is None or self.type_names is None:
            return None
        return self.type_names[self.entity_types[index]]

    def entity_label(self, index: int) -> str:
        """An entity's display name, or else its id; ``type:id`` where the id is a bare number."""
        if self.entity_labels is not None:
            return self.entity_labels[index]
        name, kind = str(self.entity_id(index)), self.entity_type(index)
        return f"{kind}:{name}" if kind is not None and name.isdecimal() else name

    def relation_id(self, index: int) -> Name:
        """The user's id of a relation in ``[0, R)``."""
        return self._relation_ids[index]

    def relation_label(self, index: int) -> str:
        """The display name of a relation in ``[0, R)``, or else its id."""
        if self.relation_labels is not None:
            return self.relation_labels[index]
        return str(self.relation_id(index))

    def entity_map(self, other: "Vocabulary") -> Tensor:
        """``[other.num_entities]``: the index here of each of its entities, or -1.

        Where only one of the two has types, ids alone are matched, and must be unique.
        """
        if (self.entity_types is None) == (other.entity_types is None):
            return _positions(self.entity_keys(), other.entity_keys())
        if any(len(set(names._ids.texts)) < names.num_entities for names in (self, other)):
            raise InputError(
                "ids recur in several types, so both graphs need types; only one has them"
            )
        return _positions(self._ids.texts, other._ids.texts)

    def hashes(self, triples: Tensor) -> Tensor:
        """A number for each of ``[3, n]`` triples, the same in any graph that has their ids."""
        head, rel, tail = triples.cpu().numpy()
        entities, relations = (
            pd.util.hash_array(np.array(list(map(str, ids)), dtype=object), categorize=False)
            for ids in (self._entity_ids, self._relation_ids)
        )
        mixed = pd.util.hash_array(pd.util.hash_array(entities[head]) ^ relations[rel])
        return torch.from_numpy((mixed ^ entities[tail]).view(np.int64)).to(triples.device)

    def relation_map(self, other: "Vocabulary") -> Tensor:
        """``[other.num_relations]``: the index here of each of its relations, or -1."""
        return _positions(list(map(str, self._relation_ids)), list(map(str, other._relation_ids)))

    @property
    def _entity_ids(self) -> Sequence[Name]:
        return range(self.num_entities) if self.entity_names is None else self.entity_names

    @property
    def _relation_ids(self) -> Sequence[Name]:
        return range(self.num_relations) if self.relation_names is None else self.relation_names

    @cached_property
    def _ids(self) -> Lookup:
        return Lookup(self._entity_ids)

    @cached_property
    def _labels(self) -> Lookup:
        return Lookup(self.entity_labels or [])

    @cached_property
    def _relations(self) -> Lookup:
        return Lookup([*self._relation_ids, *self.inverse_names])

    @cached_property
    def _relation_labels(self) -> Lookup:
        return Lookup(self.relation_labels or [])

    @cached_property
    def _relation_tails(self) -> Lookup:
        texts = self._relations.texts
        return Lookup([text.replace("#", "/").replace(":", "/").split("/")[-1] for text in texts])

    def entity_keys(self) -> list[str]:
        """One text for each entity, equal across graphs when its type and id are."""
        if self.entity_types is None:
            return self._ids.texts
        return [f"{self.entity_type(i)}\0{text}" for i, text in enumerate(self._ids.texts)]

    def _with_id(self, text: str) -> list[int]:
        if self.entity_names is not None:
            return self._ids.exact(text)
        is_index = text.isdecimal() and len(text) < 20 and int(text) < self.num_entities
        return [int(text)] if is_index else []

    def _readings(self, name: Name | tuple[str, Name]) -> list[tuple[str | None, str]]:
        """The (type, id) pairs that a name may stand for; ids may hold colons themselves."""
        if isinstance(name, tuple):
            if len(name) != 2:
                raise InputError(f"an entity is an id or a pair (type, id), not {name!r}")
            return [(str(name[0]), _text(name[1]))]
        text = _text(name)
        kinds = [k for k in self.type_names or [] if text[: len(k) + 1].lower() == f"{k}:".lower()]
        return [(None, text), *((kind, text[len(kind) + 1 :]) for kind in kinds)]

    def _entity_matches(self, name: Name | tuple[str, Name]) -> Iterator[list[int]]:
        """The matches of each kind, best kind first, so that later tables are rarely built."""
        finders = [self._with_id, self._labels.exact, self._ids.caseless, self._labels.caseless]
        if self.entity_names is None:
            del finders[2]
        for find in finders:
            for kind, text in self._readings(name):
                yield [i for i in find(text) if kind is None or kind == self.entity_type(i)]

    def _entity_hint(self, name: Name | tuple[str, Name]) -> str:
        kind, text = self._readings(name)[-1]
        if kind is not None and kind not in (self.type_names or []):
            return f"; the graph's types are: {', '.join(self.type_names or ['none'])}"
        close = self._labels.close(text)
        if self.entity_names is not None:
            close += self._ids.close(text)
        elif not close:
            return f"; entities are numbered 0 to {self.num_entities - 1}"
        best = list(dict.fromkeys(i for _, i in sorted(close, key=lambda item: -item[0])))[:5]
        return f"; close matches: {_listed(best, self._describe)}" if best else ""

    def _relation_endings(self, text: str) -> list[int]:
        """The relations that end in ``text`` after a separator such as a slash."""
        ending = text.casefold()
        before = {
            position: name[-len(ending) - 1]
            for position, name in enumerate(map(str.casefold, self._relations.texts))
            if 0 < len(ending) < len(name) and name.endswith(ending)
        }
        # "part_of" must not stand for "not_part_of", so an underscore counts only at the start.
        return [
            position
            for position, mark in before.items()
            if mark in "/#:."
            or ending[0] in "/#:."
            or self._relations.texts[position].casefold() == f"_{ending}"
        ]

    def _describe(self, index: int) -> str:
        name, kind = str(self.entity_id(index)), self.entity_type(index)
        shown = name if kind is None else f"{kind}:{name}"
        label = self.entity_label(index)
        return repr(shown) if label in (name, shown) else f"{shown!r} ({label})"


def _text(name: Any) -> str:
    if isinstance(name, str):
        return name
    try:
        return str(operator.index(name))
    except TypeError:
        raise InputError(f"a name must be a string or an integer, not {name!r}") from None


def _spelt(name: Any) -> str:
    return ":".join(map(_text, name)) if isinstance(name, tuple) else _text(name)


def _listed(positions: Sequence[int], describe: Callable[[int], str]) -> str:
    more = f" and {len(positions) - MAX_LISTED} more" if len(positions) > MAX_LISTED else ""
    return ", ".join(map(describe, positions[:MAX_LISTED])) + more


def _positions(keys: list[str], asked: list[str]) -> Tensor:
    position = {key: index for index, key in enumerate(keys)}
    return torch.tensor([position.get(key, -1) for key in asked], dtype=torch.long)
