"""Judging given triples, and listing the rules that the walker relies on."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from torch_mhr.errors import InputError
from torch_mhr.explain.explanation import Explanation
from torch_mhr.explain.naming import IdPath, best_paths, distinct_paths, id_paths
from torch_mhr.explain.results import Answer, Entity, Fact, Relation
from torch_mhr.explain.rules import Rules, relied_on
from torch_mhr.modes import full_precision
from torch_mhr.ranking.answers import Answers, focus_on
from torch_mhr.reasoner.engine import Engine
from torch_mhr.search.routes import shortest_paths
from torch_mhr.segments import pick, segment_sum, where

_RULE_SAMPLES = 48  # triples of each relation whose paths are searched
_HUB_DAMPING = 0.5  # a path counts for less by this power of each inner entity's degree


def parse(engine: Engine, head: Any, relation: Any, tail: Any) -> Fact:
    number, flipped = engine.relation(relation)
    head, tail = (tail, head) if flipped else (head, tail)
    try:
        first = engine.entity(head, number, False)
        last = engine.entity(tail, number, True, first)
    except InputError:  # the tail may settle which head is meant
        engine.vocabulary.namesakes(head)  # unless there is none
        last = engine.entity(tail, number, True)
        first = engine.entity(head, number, False, last)
    namer = engine.namer
    return Fact(namer.entity(first), namer.relations[number], namer.entity(last), None)


def parse_leniently(engine: Engine, triple: Any) -> Fact:
    """A triple that cannot be judged gets its error in place of a score."""
    if isinstance(triple, str) or len(triple) != 3:
        raise InputError(f"each triple must be (head, relation, tail), not {triple!r}")
    try:
        return parse(engine, *triple)
    except InputError as error:
        head, relation, tail = ((-1, name, str(name)) for name in triple)
        return Fact(Entity(*head), Relation(*relation), Entity(*tail), None, error=str(error))


@full_precision()
def _credit(engine: Engine, answers: Answers, index: Tensor) -> dict[str, float]:
    ranker, short = engine.predictor.ranker, answers.shortlist
    if ranker is None:
        return {"paths": float(answers.score[index])}
    place = where(short.node == answers.found.node[index])
    parts = ranker.credit(answers.inputs, short.rel, short.segments, place)
    return {name: float(value) for name, value in parts.items()}


@torch.no_grad()
def judge(
    engine: Engine,
    facts: list[Fact],
    most_paths: int,
    assume_answer: bool,
    credit: dict[str, float] | None = None,
) -> None:
    """Fills in each fact's answer, rank and split; and, for a single fact, its `credit`."""
    facts = [fact for fact in facts if fact.error is None]
    numbers = [(fact.head.number, fact.relation.number, fact.tail.number) for fact in facts]
    triples = engine.ids(numbers).view(-1, 3).t()
    modelled = where(engine.sizes.cover(triples))
    facts, triples = [facts[number] for number in modelled.tolist()], triples[:, modelled]
    for fact, known in zip(facts, engine.known(*triples), strict=True):
        fact.known = known
    # The usual search first, so that a predicted answer keeps its score; then one that looks
    # for the tails that it missed.
    for steer in (False, True):
        left = [number for number, fact in enumerate(facts) if fact.answer is None]
        if not left:
            break
        head, rel, tail = triples[:, left]
        hide = tail if engine.predictor.graph.has(head, rel, tail).any() else None
        options: Any = {
            "focus": focus_on(tail[:, None]),
            "hide": hide,
            "also": tail if steer else None,
        }
        for answers in engine.predictor(head, rel, **options):
            found = answers.found
            query, own, size = found.query, left[found.part], len(found.head)
            index = where(found.node == pick(tail[found.part], query))
            target = answers.score.new_zeros(size).index_copy_(
                0, query[index], answers.score[index]
            )
            ahead = segment_sum((answers.score > pick(target, query)).long(), query, size).tolist()
            named = engine.named(
                answers, index, most_paths, engine.probability(answers, index, assume_answer)
            )
            for number, answer in zip(query[index].tolist(), named, strict=True):
                facts[own[number]].answer, facts[own[number]].rank = answer, ahead[number] + 1
            if credit is not None and len(index):
                credit |= _credit(engine, answers, index)


def _evidence(engine: Engine, head: Tensor, rel: Tensor, tail: Tensor, most: int) -> list[IdPath]:
    """Up to `most` paths: likely and specific ones first, and always a shortest one."""
    walker = engine.predictor.walker
    found = next(walker.search(head, rel, max(64, 4 * most), hide=tail, towards=tail))
    graph, (path, _) = found.graph, found.paths

    def hubs(action: Tensor, _: Tensor) -> Tensor:
        size = graph.degree(pick(graph.dest, action)).clamp(min=1).log()
        return size * (pick(graph.rel, action) != graph.stop)

    merit = pick(found.tree.log_prob, path) - _HUB_DAMPING * found.tree.along(hubs, path)
    paths = next(best_paths(found, 8 * most, merit), [])
    shown, first = distinct_paths(paths, most), torch.zeros_like(head)
    for shortest in id_paths(
        shortest_paths(graph, head, first, tail, engine.predictor.max_hops), head
    ):
        if all(len(each.rels) > len(shortest.rels) for each in shown):
            shortest = next((each for each in paths if each.nodes == shortest.nodes), shortest)
            shown = distinct_paths([shortest, *paths], most)
    return shown


def explain(
    engine: Engine, triple: Any, most_paths: int, assume_answer: bool, source: Any
) -> Explanation:
    fact, size = parse(engine, *triple), engine.inverse
    ends, hops = (fact.head, fact.relation, fact.tail), engine.predictor.max_hops
    result = Explanation(*ends, None, max_hops=hops, assume_answer=assume_answer, source=source)
    numbers = engine.ids([end.number] for end in ends)
    if not engine.sizes.cover(numbers):
        return result
    judge(engine, [result], most_paths, assume_answer, result.credit)
    if paths := _evidence(engine, numbers[0], numbers[1], numbers[2], most_paths):
        unranked = Answer(fact.tail, paths[0].log_prob, None, [], result.known)
        result.answer = (result.answer or unranked)._replace(paths=[*map(engine.namer.path, paths)])
    for path in result.paths:
        body = tuple(step.relation.number + size * step.inverse for step in path.steps)
        result.rules.append(engine.rule(fact.relation.number, body))
    return result


def rules(engine: Engine, relations: Iterable[Any], top: int) -> Rules:
    numbers = [engine.relation(name)[0] for name in relations]
    numbers = numbers or engine.learned or list(range(engine.sizes.num_relations))
    found = relied_on(engine.evaluator.walker, engine.ids(numbers), _RULE_SAMPLES)
    return Rules(
        engine.rule(relation, body, share)
        for relation in dict.fromkeys(numbers)
        for body, share in found.get(relation, [])[:top]
    )
