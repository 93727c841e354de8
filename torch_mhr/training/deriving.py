"""The first stage of a fit: encoding texts, deriving edges, and keeping those that are of use."""

import logging
from dataclasses import replace
from functools import partial

import torch
from torch_geometric.data import Data

from torch_mhr.data import split_triples
from torch_mhr.derived.content import Content
from torch_mhr.derived.derivation import Derivation
from torch_mhr.derived.sources import Edges, Source, with_prose, word_edges
from torch_mhr.derived.text_model import AT_ONCE, TextModel
from torch_mhr.errors import InputError
from torch_mhr.graph.index import Sizes
from torch_mhr.optim import Journal
from torch_mhr.optim.distributed import agree
from torch_mhr.settings import FitSettings
from torch_mhr.training.learning import of_relations
from torch_mhr.training.usefulness import Usefulness

log = logging.getLogger("torch_mhr")


def derive(
    data: Data, content: Content, settings: FitSettings, journal: Journal
) -> Derivation | None:
    """The edges to walk besides the facts, if any are of use. `data` has all its masks."""
    content, fingerprint, began = with_prose(content), None, journal.now()
    if settings.text_model is not None:
        if not any(content.texts):
            raise InputError("a text model needs names or descriptions, and this graph has none")
        model = TextModel(settings.text_model, data.edge_type.device)
        vectors = model.encode(content.texts, partial(_show, journal))
        content, fingerprint = replace(content, vectors=vectors), model.fingerprint

    journal.advance("deriving edges", 0.0)
    sizes = Sizes(data.num_nodes, data.num_relations)
    wanted = [content.vocabulary.relation(name)[0] for name in settings.relations]
    train, val = split_triples(data, "train"), of_relations(split_triples(data, "val"), wanted)
    asked = torch.isin(train[1], train.new_tensor(wanted or range(sizes.num_relations)))
    usefulness = Usefulness(train, val, asked, sizes, settings.seed)
    verdicts: dict[bool, list[str]] = {True: [], False: []}

    def keep(source: Source, edges: Edges) -> bool:
        kept = usefulness.accepts(edges)
        has_text = "similar text" in verdicts[True]
        if not (kept or has_text) and source == Source("similar", "words"):
            kept = usefulness.accepts(word_edges(content))
        verdicts[kept := agree(kept)].append(str(source))
        return kept

    derivation = Derivation.of(content, sizes, keep)
    if derivation is not None:
        count, derivation.text_model = f"{derivation.triples.size(1):,}", fingerprint
        log.info("Walking %s derived edges too: %s.", count, ", ".join(verdicts[True]))
    if verdicts[False]:
        log.info("Left out, as held-out triples gain nothing: %s.", ", ".join(verdicts[False]))
    _make_time(settings, journal, journal.now() - began)
    return derivation


def _show(journal: Journal, done: int, total: int) -> None:
    journal.advance(f"encoding texts, {done / total:.0%}", done / total)
    if done == 0 or done * 5 // total > (done - AT_ONCE) * 5 // total:
        log.info("Encoded %s of %s new texts.", f"{done:,}", f"{total:,}")


def _make_time(settings: FitSettings, journal: Journal, took: float) -> None:
    """Features get half of a budget at most, and none of a default one; training keeps the rest."""
    if settings.minutes is None or "extra seconds" in journal.notes:
        return
    is_default = "levels" in journal.notes
    extra = took if is_default else max(took - 30 * settings.minutes, 0)
    journal.notes["extra seconds"] = extra
    if extra >= 1 and not is_default:
        log.warning(
            "Features took over half of the budget, so the fit will take %.0f s more.", extra
        )
