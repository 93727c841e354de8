"""Answering (head, ?, tail): each relation that could join the two is judged as a triple."""

from typing import Any

import torch

from torch_mhr.explain.naming import IdPath
from torch_mhr.explain.results import Answer, Entity, Fact, Prediction
from torch_mhr.reasoner.engine import Engine
from torch_mhr.reasoner.explaining import judge


def relations_between(
    engine: Engine, head: Entity, tail: Entity, result: Prediction, options: Any
) -> None:
    """Fills `result` with the likeliest relations. `options` are `PredictOptions`."""
    if max(head.number, tail.number) >= engine.sizes.num_nodes:
        return
    graph, namer = engine.predictor.graph, engine.namer
    rel = engine.ids(engine.learned or range(engine.sizes.num_relations))
    triples = torch.stack(
        [torch.full_like(rel, head.number), rel, torch.full_like(rel, tail.number)]
    )
    triples = triples[:, graph.joins(*triples)]
    stated, facts = [], []
    rows = (
        triples[1].tolist(),
        engine.known(*triples),
        graph.allows(triples[0], triples[1], triples[2], True).tolist(),
    )
    for number, known, allowed in zip(*rows, strict=True):
        if known == "train":
            path = namer.path(IdPath((head.number, tail.number), (number,), 0.0))
            stated += [Answer(namer.relations[number], 0.0, None, [path], known)] * allowed
        elif known is None or options.held_out != "hide":
            facts.append(Fact(head, namer.relations[number], tail, None))
    judge(engine, facts, options.paths, options.assume_answer)
    found = [fact.answer._replace(entity=fact.relation) for fact in facts if fact.answer]
    found.sort(key=lambda answer: (answer.probability or 0, answer.score), reverse=True)
    stated *= options.include_known
    result.answers = (stated + found)[: options.top]
    doubts = found and found[0].probability is not None and found[0].probability < options.threshold
    result.abstain = not result.answers or bool(doubts and not stated)
