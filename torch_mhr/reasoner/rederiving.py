"""Deriving a run's edges again, for another graph's entities."""

import logging
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_mhr.data import Vocabulary
from torch_mhr.derived.content import Content
from torch_mhr.derived.derivation import Derivation
from torch_mhr.derived.sources import with_prose
from torch_mhr.derived.text_model import TextModel
from torch_mhr.errors import InputError
from torch_mhr.graph.features import take_features
from torch_mhr.run import Run

log = logging.getLogger("torch_mhr")


def derived_again(
    run: Run, data: Data, names: Vocabulary, rows: Tensor, text_model: Any
) -> Derivation:
    """An entity keeps the features that `data` does not give it. `rows` are the old numbers."""
    old: Any = run.derivation
    given = with_prose(Content.of(data, names), old.content.prose)
    if given.x is not None and old.content.x is not None:
        _drop_appended(given, old.content)
    merged, known = Data(num_nodes=data.num_nodes, **given.as_attributes()), rows >= 0
    # Bare numbers name the same entities only in a graph that is meant to be the same one.
    if "node_names" in data or not run.settings.inductive:
        place = torch.full((old.content.size,), -1).index_put_(
            (rows[known],), known.nonzero()[:, 0]
        )
        take_features(merged, Data(num_nodes=len(place), **old.content.as_attributes()), place)
    content = replace(Content.of(merged, names), prose=given.prose)
    same = rows.tolist() == list(range(old.content.size)) and content.texts == old.content.texts
    if not old.sources:
        if not same:
            raise InputError("this walker came with its derived edges, and cannot derive others")
        return old
    if old.content.vectors is not None:
        content.vectors = _vectors(run, old, content.texts, text_model)
    if not content.as_attributes() and content.vectors is None:
        log.warning("This run uses features, and the graph has none; give its node table or x.")
    return old.again(content)


def _drop_appended(new: Content, old: Content) -> None:
    """Columns of `x` after those that the run knows, as `AddEmbeddings` adds them, are not read."""
    widths = {name: table.size(1) for name, (_, table) in old.x_by_type().items()}
    for name, (rows, table) in new.x_by_type().items():
        if table.size(1) > widths.get(name, table.size(1)):
            log.warning("Reading only the first %d columns of x, as in the fit.", widths[name])
            new.x[rows, widths[name] :] = torch.nan  # type: ignore[index]


def _vectors(run: Run, old: Derivation, texts: list[str], name: Any) -> Tensor:
    """The run has the vectors of its own texts, so only new ones need its model."""
    place = {text: at for at, text in enumerate(old.content.texts)}
    vectors: Any = old.content.vectors
    if new := [text for text in dict.fromkeys(texts) if text not in place]:
        # A run from someone else must not make this machine fetch a model of their choosing.
        device, given = run.data.edge_type.device, name is not None
        try:
            model = TextModel(str(name if given else run.settings.text_model), device, given)
        except InputError as error:
            hint = "" if given else "; new texts need it, so name it with --text-model"
            raise InputError(f"{error}{hint}") from error
        if model.fingerprint != old.text_model:
            raise InputError("that text model is not the one that this run was fitted with")
        place |= {text: len(vectors) + at for at, text in enumerate(new)}
        vectors = torch.cat([vectors, model.encode(new)])
    return vectors[[place[text] for text in texts]]


def same_values(old: Derivation, new: Derivation) -> Tensor:
    """For each of `new`'s attribute values, its number in `old`, or -1."""
    place = {value: old.given.num_nodes + at for at, value in enumerate(old.values)}
    return torch.tensor([place.get(value, -1) for value in new.values], dtype=torch.long)
