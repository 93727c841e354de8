"""Searching a whole relation for new pairs."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_mhr.errors import InputError
from torch_mhr.explain.results import Fact
from torch_mhr.graph.graph import Graph
from torch_mhr.ranking.answers import Answers
from torch_mhr.reasoner.engine import MOST_PROBABLE, Engine
from torch_mhr.reasoner.predicting import PredictOptions, allowed_entities, search_offers
from torch_mhr.reasoner.steering import steered
from torch_mhr.segments import segment_max, where
from torch_mhr.settings import within_range

log = logging.getLogger("torch_mhr")

MOST_HEADS = 100_000
"""`discover` asks at most this many heads: those that suit the relation best."""
_PAIRS_AT_ONCE = 200_000


@dataclass(frozen=True)
class DiscoverOptions(PredictOptions):
    """The options of `discover`."""

    per_entity: int | None = within_range(None, 1)
    """The most pairs of the list that any one entity may be in."""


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


def _chosen(pairs: Tensor, most: int, per_entity: int | None, symmetric: bool) -> list[int]:
    """The first `most` of `pairs`, [2, n], that are new and leave each entity within its cap."""
    chosen, seen, uses = [], set(), Counter[int]()
    for place, (head, tail) in enumerate(zip(*pairs.tolist(), strict=True)):
        key = (tail, head) if symmetric and tail < head else (head, tail)
        if key in seen or (per_entity and max(uses[head], uses[tail]) >= per_entity):
            continue
        seen.add(key)
        uses.update({head, tail})
        chosen.append(place)
        if len(chosen) == most:
            break
    return chosen


def _merits(engine: Engine, answers: Answers, index: Tensor, assume_answer: bool) -> Tensor:
    chance = engine.probability(answers, index, assume_answer)
    if chance is None:
        return answers.score[index]
    # The surest all have one probability, but not one raw chance.
    return chance + 1e-3 * engine.predictor.chances(answers, index)[0] * (chance >= MOST_PROBABLE)


def discover(engine: Engine, relation: Any, options: DiscoverOptions) -> list[Fact]:
    """The best new pairs. For a symmetric relation each is listed once, in its better order."""
    engine = steered(engine, options)
    (number, flipped), graph = engine.relation(relation), engine.predictor.graph
    if number >= graph.given.num_relations:
        raise InputError(f"relation {relation!r} has no training triples")
    directed, allowed = (
        number + engine.inverse * flipped,
        allowed_entities(engine, options.candidates),
    )
    choose = partial(_chosen, per_entity=options.per_entity, symmetric=is_symmetric(graph, number))

    def offers(head: Tensor) -> Iterator[tuple[Answers, Tensor]]:
        rel, hiding = torch.full_like(head, directed), replace(options, held_out="hide")
        return search_offers(engine, head, rel, hiding, allowed)

    def best(parts: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
        merit, pairs = (torch.cat(column, dim=-1) for column in zip(*parts, strict=True))
        order = merit.argsort(descending=True, stable=True)
        # A cap may rule out a chosen pair when better ones come, but at most every second one.
        enough = choose(pairs[:, order], 2 * options.top)
        order = order[: enough[-1] + 1] if len(enough) == 2 * options.top else order
        return merit[order], pairs[:, order]

    parts, limit = [(graph.fan_out[:0], graph.triples[:2, :0])], _PAIRS_AT_ONCE
    for answers, offered in offers(_plausible_heads(graph, directed)):
        index = answers.top(min(options.top, graph.num_nodes), offered)
        own = answers.found.only(index)
        merit = _merits(engine, answers, index, options.assume_answer)
        parts.append((merit, torch.stack([own.head[own.query], own.node])))
        if sum(len(merit) for merit, _ in parts) > limit:
            parts = [best(parts)]
            limit = max(limit, 2 * len(parts[0][0]))
    pairs = best(parts)[1]
    pairs = pairs[:, choose(pairs, options.top)]

    # Only the few heads that made the list are searched again, for their paths.
    keys, facts = pairs[0] * graph.num_nodes + pairs[1], {}
    for answers, _ in offers(pairs[0].unique()):
        found = answers.found
        own_keys = found.head[found.query] * graph.num_nodes + found.node
        index = where(torch.isin(own_keys, keys))
        chance = engine.probability(answers, index, options.assume_answer)
        for key, answer in zip(
            own_keys[index].tolist(),
            engine.named(answers, index, options.paths, chance),
            strict=True,
        ):
            ends = (engine.namer.entity(key // graph.num_nodes), answer.entity)[:: 1 - 2 * flipped]
            facts[key] = Fact(ends[0], engine.namer.relations[number], ends[1], answer)
    listed: Any = [facts[key] for key in keys.tolist() if key in facts]
    # Rounding differs between the two searches.
    return sorted(listed, key=lambda fact: -(fact.answer.probability or 0))
