"""Judging given triples, and listing the rules that the walker relies on."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from torch_mhr.errors import InputError
from torch_mhr.explain.explanation import Explanation
from torch_mhr.explain.naming import Walk, best_walks, distinct_walks
from torch_mhr.explain.results import Answer, Fact
from torch_mhr.explain.rules import Rules, relied_on
from torch_mhr.graph.index import invert
from torch_mhr.ranking.answers import Answers
from torch_mhr.reasoner.engine import Engine
from torch_mhr.segments import arange_like, pick, segment_sum, where

_RULE_SAMPLES = 48  # triples of each relation whose paths are searched


def parse(engine: Engine, triple: Any) -> Fact:
    if isinstance(triple, str) or len(triple) != 3:
        raise InputError(f"each triple must be (head, relation, tail), not {triple!r}")
    head, relation, tail = triple
    number, flipped = engine.relation(relation)
    head, tail = (tail, head) if flipped else (head, tail)
    ends = engine.entity(head, number, False), engine.entity(tail, number, True)
    namer = engine.namer
    return Fact(namer.entity(ends[0]), namer.relations[number], namer.entity(ends[1]), None)


def _credit(engine: Engine, answers: Answers, index: Tensor) -> dict[str, float]:
    ranker, short = engine.run.ranker, answers.shortlist
    if ranker is None or short is None or answers.x is None:
        return {"paths": float(answers.score[index])}
    place = where(short.position == answers.index[index])
    parts = ranker.credit(answers.x, short.rel, short.segments, place)
    return {name: float(value) for name, value in parts.items()}


@torch.no_grad()
def judge(
    engine: Engine, facts: list[Fact], most_paths: int, credit: dict[str, float] | None = None
) -> None:
    """Fills in each fact's answer, rank and split; and, for a single fact, its `credit`."""
    nodes, relations = engine.sizes
    facts = [
        fact
        for fact in facts
        if max(fact.head.number, fact.tail.number) < nodes and fact.relation.number < relations
    ]
    if not facts:
        return
    triples = engine.ids((f.head.number, f.relation.number, f.tail.number) for f in facts).t()
    for fact, known in zip(facts, engine.known(*triples), strict=True):
        fact.known = known
    # The usual search first, so that a predicted answer keeps its score; then one that looks
    # for the tails that it missed.
    for steer in (False, True):
        left = [number for number, fact in enumerate(facts) if fact.answer is None]
        head, rel, tail = triples[:, left]
        hide = tail if engine.predictor.graph.has(head, rel, tail).any() else None
        for answers in engine.predictor(
            head,
            rel,
            focus=lambda query, node, tail=tail: node == pick(tail, query),  # type: ignore[misc]
            hide=hide,
            also=tail if steer else None,
        ):
            query, own = answers.query, left[answers.part]
            index = where(answers.node == pick(tail[answers.part], query))
            target = answers.score.new_zeros(len(answers))
            target[query[index]] = answers.score[index]
            ahead = segment_sum((answers.score > pick(target, query)).long(), query, len(answers))
            named = engine.named(answers, index, most_paths)
            for number, answer in zip(query[index].tolist(), named, strict=True):
                facts[own[number]].answer, facts[own[number]].rank = answer, int(ahead[number]) + 1
            if credit is not None and len(index):
                credit |= _credit(engine, answers, index)


def _walks_towards(engine: Engine, triple: Tensor, most: int) -> list[Walk]:
    walker, (head, rel, tail) = engine.predictor.walker, triple
    _, ends = next(walker.search(head, rel, max(64, 4 * most), hide=tail, towards=tail))
    return next(best_walks(walker.graph, ends, arange_like(ends.query), ends.query, head, 8 * most))


def explain(engine: Engine, triple: Any, most_paths: int, source: Any) -> Explanation:
    fact, size = parse(engine, triple), engine.sizes[1]
    ends = fact.head, fact.relation, fact.tail
    result = Explanation(*ends, None, max_hops=engine.run.walker.settings.max_hops, source=source)
    head, rel, tail = engine.ids([end.number] for end in ends)
    if max(head, tail) >= engine.sizes[0] or rel >= size:
        return result
    judge(engine, [result], most_paths, result.credit)
    walks = _walks_towards(engine, torch.stack([head, rel, tail]), most_paths)
    if not walks:  # a hub's action limit can hide an edge from one side only
        backwards = _walks_towards(engine, torch.stack([tail, rel + size, head]), most_paths)
        walks = [
            (nodes[::-1], tuple(invert(engine.ids(rels[::-1]), size).tolist()), log_prob)
            for nodes, rels, log_prob in backwards
        ]
    if walks:
        paths = [engine.namer.path(walk) for walk in distinct_walks(walks, most_paths)]
        unranked = Answer(fact.tail, walks[0][2], None, [], result.known)
        result.answer = (result.answer or unranked)._replace(paths=paths)
    for path in result.paths:
        body = tuple(step.relation.number + size * step.inverse for step in path.steps)
        result.rules.append(engine.rule(fact.relation.number, body))
    return result


def rules(engine: Engine, relations: Iterable[Any], top: int) -> Rules:
    numbers = [engine.relation(name)[0] for name in relations]
    numbers = numbers or engine.learned or list(range(engine.sizes[1]))
    found = relied_on(engine.evaluator.walker, engine.ids(numbers), _RULE_SAMPLES)
    return Rules(
        engine.rule(relation, body, share)
        for relation in dict.fromkeys(numbers)
        for body, share in found.get(relation, [])[:top]
    )
