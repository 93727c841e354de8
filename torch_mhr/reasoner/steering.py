"""From the names that paths must avoid, or pass through, to a steered engine."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import torch

from torch_mhr.errors import InputError, UnknownNameError
from torch_mhr.graph.derived import VALUE_TYPE
from torch_mhr.graph.graph import Steering
from torch_mhr.ranking.answers import Answerer
from torch_mhr.reasoner.engine import Engine
from torch_mhr.settings import Settings, check_choice


@dataclass(frozen=True)
class PathOptions(Settings):
    """What paths may use. These steer the search itself, and need no new fit."""

    avoid: Any = ()
    """Entities and relations, or kinds of derived edge, that no path may use."""
    via_type: Any = ()
    """The types that a path's inner entities may have; by default any."""
    facts_only: bool = False
    """Whether paths take no derived step."""
    held_out: Literal["show", "hide", "walk"] = "show"
    """What becomes of the facts of valid and test splits that you supplied: they are offered as
    answers and marked; or they are not offered; or they are walked like any other fact."""


class _Steered(Engine):
    """A view of `base`, which keeps the indexes."""

    def __init__(self, base: Engine, steering: Steering | None, walks_held_out: bool) -> None:
        own = {k: v for k, v in vars(base).items() if k not in ("evaluator", "predictor")}
        vars(self).update(own, held_out=base.held_out)
        self.base, self.steering, self.walks_held_out = base, steering, walks_held_out

    def _kept(self, answerer: Answerer) -> Answerer:
        if self.steering is None:
            return answerer
        return Answerer(answerer.walker.steered(self.steering), answerer.ranker)

    @cached_property
    def evaluator(self) -> Answerer:
        return self._kept(self.base.evaluator)

    @cached_property
    def predictor(self) -> Answerer:
        return self._kept(self.base.on_every_split if self.walks_held_out else self.base.predictor)


def _names(value: Any) -> Iterable[Any]:
    return [value] if isinstance(value, str | int) else value or ()


def _avoided(engine: Engine, name: Any) -> tuple[list[int], list[int]]:
    """The relations and the entities of that name."""
    derivation, names = engine.run.derivation, engine.vocabulary
    derived = enumerate(derivation.relations if derivation else (), engine.sizes.num_relations)
    relations, entities, errors = [n for n, own in derived if name in own], [], []
    try:
        relations.append(names.relation(name)[0])
    except InputError as error:
        errors.append(error)
    try:
        entities = names.namesakes(name)
    except InputError as error:
        errors.append(error)
    if not relations and not entities:
        raise UnknownNameError(f"cannot avoid it: {errors[1]}. And {errors[0]}")
    return relations, entities


def steered(engine: Engine, options: PathOptions) -> Engine:
    avoid, types = list(_names(options.avoid)), list(map(str, _names(options.via_type)))
    walks, facts_only = options.held_out == "walk", options.facts_only and engine.run.derivation
    if not (avoid or types or facts_only):
        return _Steered(engine, None, True) if walks else engine
    graph = engine.run.model.walker.graph
    relations = torch.ones_like(graph.derived[: graph.num_relations])
    entities = relations.new_ones(graph.num_nodes)
    relations[engine.sizes.num_relations :] = not facts_only
    for own_relations, own_entities in (_avoided(engine, name) for name in avoid):
        relations[[n for n in own_relations if n < len(relations)]] = False
        entities[[n for n in own_entities if n < engine.sizes.num_nodes]] = False
    inner = entities.clone()
    if types:
        known = engine.vocabulary.type_names
        if known is None or graph.node_type is None:
            raise InputError("this graph has no types to pass through; give them in a node table")
        folded = {name.casefold(): name for name in known}
        types = [name if name in known else folded.get(name.casefold(), name) for name in types]
        for name in types:
            check_choice("type", name, known + [VALUE_TYPE] * bool(engine.run.derivation))
        numbers = engine.ids(known.index(name) for name in types if name in known)
        inner[: len(graph.node_type)] &= torch.isin(graph.node_type, numbers)
        inner[engine.sizes.num_nodes :] = VALUE_TYPE in types
    every = torch.cat([relations, relations, relations.new_ones(2)])
    return _Steered(engine, Steering(every, entities, inner), walks)
