"""`Derivation`: a graph's derived edges, and all that is needed to show them and to make more."""

import copy
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain
from typing import Any, NamedTuple, get_args

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_mhr.derived import mentions
from torch_mhr.derived.content import Content
from torch_mhr.derived.sources import Edges, Kind, Source, possible_sources
from torch_mhr.derived.words import Bags, as_written, shared_tokens, words
from torch_mhr.graph.derived import given_sizes, is_derived
from torch_mhr.graph.index import Sizes
from torch_mhr.graph.triples import all_triples
from torch_mhr.graph.vocabulary import Vocabulary
from torch_mhr.storage import Tensors

_QUOTED_WORDS = 4


class Inputs(NamedTuple):
    """What the feature scorer reads of each entity."""

    bags: Bags  # words and attribute values
    blocks: dict[str, tuple[Tensor, Tensor]]  # some entities, and a vector for each


@dataclass(repr=False)
class Derivation:
    """Derived relations are numbered after the graph's, and attribute values after its entities."""

    given: Sizes
    triples: Tensor  # [3, n], on the CPU
    relations: list[tuple[Kind, str]]
    values: list[tuple[str, str]]  # a column, and what it holds
    content: Content  # only what the sources read
    sources: list[Source]
    tokens: list[str] | None = None  # of `inputs`
    text_model: str | None = None  # the fingerprint of the one that made `content.vectors`

    @classmethod
    def of(
        cls,
        content: Content,
        given: Sizes,
        keep: Callable[[Source, Edges], bool] = lambda *_: True,
        kinds: Collection[str] = get_args(Kind),
    ) -> "Derivation | None":
        """From those sources of `content` that have edges and that are to be kept, if any."""
        kept: list[Source] = []
        parts = []
        for source in possible_sources(content, kept if "attribute" in kinds else None):
            if source.kind not in kinds:
                continue
            source, edges = source.derive(content)
            if edges.triples.numel() and keep(source, edges):
                kept.append(source)
                parts.append(edges)
        return cls._joined(content, given, kept, parts) if kept else None

    def again(self, content: Content) -> "Derivation":
        """The same relations, on other entities."""
        parts = [source.derive(content)[1] for source in self.sources]
        new = self._joined(
            content, self.given._replace(num_nodes=content.size), self.sources, parts
        )
        return replace(new, tokens=self.tokens, text_model=self.text_model)

    @classmethod
    def _joined(
        cls, content: Content, given: Sizes, sources: list[Source], parts: list[Edges]
    ) -> "Derivation":
        relations: list[tuple[Kind, str]] = []
        values: list[tuple[str, str]] = []
        triples = []
        for source, edges in zip(sources, parts, strict=True):
            first_value = (given.num_nodes + len(values)) * (source.kind == "attribute")
            shift = torch.tensor([[0], [given.num_relations + len(relations)], [first_value]])
            triples.append(edges.triples + shift)
            relations += [(source.kind, name) for name in edges.relations]
            values += [(source.of, value) for value in edges.values]
        columns = {name for source in sources for name in source.columns}
        read = copy.copy(content)  # with the words that it has cached
        read.attributes = {k: cells for k, cells in content.attributes.items() if k in columns}
        if not any(source.reads_text for source in sources):
            read.descriptions = None
        read.x = content.x if Source("similar", "x") in sources else None
        read.vectors = content.vectors if Source("similar", "text") in sources else None
        return cls(given, torch.cat(triples, dim=1), relations, values, read, sources)

    @classmethod
    def found_in(cls, data: Data, content: Content) -> "Derivation":
        """That of a graph that has its derived edges already. It cannot make more."""
        given, names = given_sizes(data), Vocabulary.from_data(data)
        labels = map(names.relation_label, range(given.num_relations, data.num_relations))
        own = (name.split("__")[1] if name.count("__") == 2 else name for name in labels)
        ids = map(names.entity_id, range(given.num_nodes, data.num_nodes))
        values = [str(name).partition("=")[::2] for name in ids]
        relations = list(zip(data.derived_kinds, own, strict=True))
        return cls(
            given, all_triples(data)[:, is_derived(data)].cpu(), relations, values, content, []
        )

    @property
    def sizes(self) -> Sizes:
        """Of the graph with its derived edges."""
        nodes, relations = self.given
        return Sizes(nodes + len(self.values), relations + len(self.relations))

    def added_to(self, data: Data) -> Data:
        """A shallow copy of `data` with the derived edges, as training edges, after its own."""
        out, (head, rel, tail) = copy.copy(data), self.triples.to(data.edge_type.device)
        out.edge_index = torch.cat([data.edge_index, torch.stack([head, tail])], dim=1)
        out.edge_type = torch.cat([data.edge_type, rel])
        for key in ("train_mask", "val_mask", "test_mask", "fact_mask"):
            if key in data:
                out[key] = torch.cat([data[key], torch.full_like(rel, key == "train_mask").bool()])
        if "node_type" in data:
            own = data.node_type.new_full((len(self.values),), int(data.node_type.max()) + 1)
            out.node_type = torch.cat([data.node_type, own])
        out.num_nodes, out.num_relations = self.sizes
        out.derived_kinds, out.num_values = [kind for kind, _ in self.relations], len(self.values)
        return out

    def inputs(self, by_name: Sequence[int] = ()) -> Inputs:
        """The first call settles the tokens. The entities `by_name` get one of their own."""
        content, own = self.content, [(f"#{key}",) for key in self.content.vocabulary.entity_keys()]
        fields: list[Any] = content.word_fields if any(s.reads_text for s in self.sources) else []
        for source in self.sources:
            if source.kind == "attribute":
                keys = source.values(content)[0]
                fields.append(([tuple(f"{source.of}={k}" for k in own) for own in keys], 2.0, 0.0))
        if self.tokens is None:
            documents = zip(*(field[0] for field in fields), strict=True)
            self.tokens = shared_tokens(map(chain.from_iterable, documents))
            self.tokens += [own[entity][0] for entity in by_name]
        blocks = {k: v for source in self.sources for k, v in source.vectors(content).items()}
        return Inputs(Bags.of([*fields, (own, 4.0, 0.0)], self.tokens), blocks)

    def quote(self, head: int, relation: int, tail: int) -> str | None:
        """The words that made a derived edge, if words did."""
        (kind, name), content = self.relations[relation - self.given.num_relations], self.content
        if kind == "mentions":
            return mentions.quote(content, name, head, tail)
        if kind == "attribute":
            cell = content.attributes[name][head] if name in content.attributes else None
            return None if cell == self.values[tail - self.given.num_nodes][1] else cell
        if not name.endswith(" words"):
            return None
        own, other = (f"{content.name(end)} {content.description(end)}" for end in (head, tail))
        # Without the counts at hand, a word's length stands for its rarity.
        shared = sorted({*words(own)} & {*words(other)}, key=lambda word: (-len(word), word))
        return (
            ", ".join(as_written(own, (word,)) or word for word in shared[:_QUOTED_WORDS]) or None
        )

    def saved(self) -> tuple[dict[str, Any], Tensors]:
        """Its JSON and its tensors."""
        content = self.content
        tensors = {"triples": self.triples, "x": content.x, "vectors": content.vectors}
        plain = {key: getattr(self, key) for key in ("given", "relations", "values", "tokens")}
        plain |= {"sources": list(map(asdict, self.sources)), "text_model": self.text_model}
        plain["content"] = {k: getattr(content, k) for k in ("descriptions", "attributes", "prose")}
        return plain, {key: value for key, value in tensors.items() if value is not None}

    @classmethod
    def restored(cls, plain: dict[str, Any], tensors: Tensors, names: Vocabulary) -> "Derivation":
        return cls(
            Sizes(*plain["given"]),
            tensors["triples"],
            [(kind, name) for kind, name in plain["relations"]],
            [(column, value) for column, value in plain["values"]],
            Content(names, **plain["content"], x=tensors.get("x"), vectors=tensors.get("vectors")),
            [Source(**source) for source in plain["sources"]],
            plain["tokens"],
            plain["text_model"],
        )
