"""Searching a whole relation for new pairs."""

import logging
import math
from typing import Any

import torch
from torch import Tensor

from torch_mhr.errors import InputError
from torch_mhr.explain.results import Fact
from torch_mhr.graph.graph import Graph
from torch_mhr.reasoner.engine import MOST_PROBABLE, Engine
from torch_mhr.reasoner.predicting import PredictOptions, allowed_entities, search_offers
from torch_mhr.segments import segment_max, where

log = logging.getLogger("torch_mhr")

MOST_HEADS = 100_000
"""`discover` asks at most this many heads: those that suit the relation best."""


def _plausible_heads(graph: Graph, rel: int) -> Tensor:
    """Entities of a type that has the relation, or that share a relation with its heads.

    One with no facts may have any relation.
    """
    graph = graph.facts()
    owner = torch.repeat_interleave(graph.group_ptr.diff())
    has = torch.bincount(owner[graph.group_rel == rel], minlength=graph.num_nodes) > 0
    together = torch.bincount(graph.group_rel[has[owner]], minlength=graph.stop)
    share = together / torch.bincount(graph.group_rel, minlength=graph.stop).clamp(min=1)
    suit = segment_max(share[graph.group_rel], owner, graph.num_nodes)[: graph.sink]
    if graph.bare is not None:
        suit = suit.masked_fill(graph.bare[: graph.sink], 1)
    if graph.node_type is not None:
        types = graph.node_type.new_tensor([head for head, _ in graph.type_pairs(rel)])
        heads = where(torch.isin(graph.node_type, types) & suit.isfinite())
    else:
        heads = where(suit >= max(float(has.float().mean()) / 10, 1e-12))
    if len(heads) > MOST_HEADS:
        log.warning("Asking the %d likeliest of %d possible heads.", MOST_HEADS, len(heads))
        heads = heads[suit[heads].argsort(descending=True, stable=True)[:MOST_HEADS]]
    return heads


def is_symmetric(graph: Graph, rel: int) -> bool:
    """Whether most of a relation's triples are stated both ways."""
    head, own, tail = graph.triples[:, graph.triples[1] == rel]
    return 2 * int(graph.has(tail, own, head).sum()) > len(head)


def discover(engine: Engine, relation: Any, options: PredictOptions) -> list[Fact]:
    """The best new pairs. For a symmetric relation each is listed once, in its better order."""
    engine = engine.walking(options.facts_only)
    (number, flipped), graph = engine.relation(relation), engine.predictor.graph
    if number >= graph.given.num_relations:
        raise InputError(f"relation {relation!r} has no training triples")
    directed, symmetric = number + graph.num_relations * flipped, is_symmetric(graph, number)
    head, allowed = _plausible_heads(graph, directed), allowed_entities(engine, options.candidates)
    best: list[tuple[float, Fact]] = []
    rel, most = torch.full_like(head, directed), options.top * (1 + symmetric)
    for answers, offered in search_offers(engine, head, rel, options, allowed):
        found = answers.found
        for split in engine.held_out.values():
            offered[split.stated(found.head, found.rel, found.query, found.node)] = False
        index = answers.top(min(options.top, graph.num_nodes), offered)
        merit, chance = (
            answers.score[index],
            engine.probability(answers, index, options.assume_answer),
        )
        if chance is not None:  # the surest all have one probability, but not one raw chance
            merit = chance + 1e-3 * engine.predictor.chances(answers, index)[0] * (
                chance >= MOST_PROBABLE
            )
        order = merit.argsort(descending=True, stable=True)[:most]
        order = order[merit[order] > (best[-1][0] if len(best) == most else -math.inf)]
        if len(order) == 0:
            continue
        starts = map(engine.namer.entity, found.head[found.query[index[order]]].tolist())
        named = engine.named(
            answers, index[order], options.paths, None if chance is None else chance[order]
        )
        for value, start, answer in zip(merit[order].tolist(), starts, named, strict=True):
            ends = (answer.entity, start) if flipped else (start, answer.entity)
            best.append((value, Fact(ends[0], engine.namer.relations[number], ends[1], answer)))
        best = sorted(best, key=lambda entry: -entry[0])[:most]
    pairs: dict[Any, Fact] = {}
    for _, fact in best:
        pairs.setdefault((frozenset if symmetric else tuple)((fact.head, fact.tail)), fact)
    return list(pairs.values())[: options.top]
