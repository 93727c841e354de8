"""Answering queries, and searching a whole relation for new pairs."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_mhr.errors import InputError
from torch_mhr.explain.results import Answer, Fact, Prediction, arrow
from torch_mhr.ranking.answers import Answers
from torch_mhr.reasoner.engine import Engine
from torch_mhr.segments import arange_like, pick, segment_max, segment_topk, where
from torch_mhr.settings import Settings, within_range

log = logging.getLogger("torch_mhr")

_BLOCK = 1024  # queries that are held in memory at once
MOST_HEADS = 100_000
"""`discover` asks at most this many heads: those that suit the relation best."""


@dataclass(frozen=True)
class PredictOptions(Settings):
    """The options of `predict`, `predict_batch` and `discover`."""

    top: int = within_range(10, 1)
    """The most answers."""
    paths: int = within_range(3, 1, 1000)
    """The most paths an answer."""
    candidates: Iterable[Any] | None = None
    """The only entities that may be answers."""
    include_known: bool = False
    """Whether answers that the walked graph states are listed too. They come first."""
    threshold: float = within_range(0.1, 0, 1)
    """The reasoner abstains when its best answer's probability is lower."""
    beam_size: int | None = within_range(None, 1, 2**20)
    """By default, the run's."""


class Query(NamedTuple):
    blank: Prediction
    head: int = -1  # the known end; -1 if the walker cannot be asked
    rel: int = -1


def _is_asked(name: Any) -> bool:
    return name is None or (isinstance(name, str) and name == "?")


def parse(engine: Engine, head: Any, relation: Any, tail: Any) -> Query:
    if _is_asked(head) == _is_asked(tail) or _is_asked(relation):
        raise InputError("a query needs a relation and one of head and tail; the other is asked")
    number, flipped = engine.relation(relation)
    for_heads = _is_asked(head)
    backwards = for_heads != flipped
    known = engine.namer.entity(engine.entity(tail if for_heads else head, number, backwards))
    named = engine.namer.relations[number]
    end, link = "tail" if for_heads else "head", arrow(named, flipped)
    query = {"head": None, "relation": relation if flipped else named.id, "tail": None}
    title = f"? {link} {known}" if for_heads else f"{known} {link} ?"
    blank = Prediction(query | known.to_json(end), title, [], abstain=True)
    if known.number >= engine.sizes[0] or number >= engine.sizes[1]:
        return Query(blank)
    return Query(blank, known.number, number + engine.sizes[1] * backwards)


def parse_leniently(engine: Engine, query: Any) -> Query:
    """A query that cannot be asked gets its error in place of answers."""
    keys = ("head", "relation", "tail")
    if isinstance(query, Mapping):
        query = [query.get(key) for key in keys]
    if isinstance(query, str) or not isinstance(query, Sequence) or len(query) != 3:
        raise InputError(f"each query must be (head, relation, tail), not {query!r}")
    try:
        return parse(engine, *query)
    except InputError as error:
        asked = {k: None if _is_asked(v) else v for k, v in zip(keys, query, strict=True)}
        title = " ".join("?" if name is None else str(name) for name in asked.values())
        return Query(Prediction(asked, title, [], abstain=True, error=str(error)))


def _allowed(engine: Engine, candidates: Iterable[Any] | None, rel: Tensor) -> Tensor | None:
    """A mask over entities. The first query's relation settles names that types share."""
    if candidates is None:
        return None
    first, size = int(rel[0]) if len(rel) else 0, engine.sizes[1]
    names = [candidates] if isinstance(candidates, str) else candidates
    numbers = engine.ids(engine.entity(name, first % size, first < size) for name in names)
    return torch.bincount(numbers, minlength=engine.vocabulary.num_entities) > 0


def _search(
    engine: Engine, head: Tensor, rel: Tensor, options: PredictOptions, allowed: Tensor | None
) -> Iterator[tuple[Answers, Tensor]]:
    """Each chunk's answers, and which of them may be offered."""
    focus = None if allowed is None else lambda _, node: pick(allowed, node)
    for answers in engine.predictor(head, rel, beam_size=options.beam_size, focus=focus):
        node = answers.node
        yield answers, torch.ones_like(node, dtype=torch.bool) if allowed is None else allowed[node]


def _stated(
    engine: Engine, answers: Answers, most: int, allowed: Tensor | None
) -> list[list[Answer]]:
    """Up to `most` answers that the graph states for each query, with that edge as the path."""
    segments, node = engine.predictor.graph.answers(answers.head, answers.rel)
    index = arange_like(node) if allowed is None else where(pick(allowed, node))
    index = index[segment_topk(torch.zeros_like(index), segments.row[index], len(answers), most)]
    query, namer = segments.row[index], engine.namer
    stated: list[list[Answer]] = [[] for _ in range(len(answers))]
    columns = query, answers.head[query], answers.rel[query], node[index]
    for number, head, rel, tail in torch.stack(columns, dim=1).tolist():
        path = namer.path(((head, tail), (rel,), 0.0))
        stated[number].append(Answer(namer.entity(tail), 0.0, None, [path], "train"))
    return stated


def predictions(
    engine: Engine, queries: Iterable[Query], options: PredictOptions
) -> Iterator[Prediction]:
    """One prediction a query, in order."""
    stream, allowed, most = iter(queries), None, min(options.top, engine.sizes[0])
    while block := list(islice(stream, _BLOCK)):
        asked = [query for query in block if query.head >= 0]
        if allowed is None:
            allowed = _allowed(engine, options.candidates, engine.ids(q.rel for q in asked[:1]))
        asked.sort(key=lambda query: query.rel)  # queries of one relation share work
        head, rel = engine.ids(q.head for q in asked), engine.ids(q.rel for q in asked)
        for answers, offered in _search(engine, head, rel, options, allowed):
            own = asked[answers.part]
            top = answers.top(most, offered)
            named = engine.named(answers, top, options.paths)
            for number, answer in zip(answers.query[top].tolist(), named, strict=True):
                own[number].blank.answers.append(answer)
            known: list[list[Answer]] = [[]] * len(own)
            if options.include_known:
                known = _stated(engine, answers, most, allowed)
            for query, stated, declined in zip(own, known, answers.declined.tolist(), strict=True):
                result = query.blank
                result.answers = (stated + result.answers)[: options.top]
                declined &= not stated
                if result.answers:
                    chance = result.answers[0].probability
                    result.abstain = declined or (chance is not None and chance < options.threshold)
        yield from (query.blank for query in block)


def _plausible_heads(engine: Engine, rel: int) -> Tensor:
    """Entities of a type that has the relation, or that share a relation with its heads."""
    answerer, graph = engine.predictor, engine.predictor.graph
    owner = torch.repeat_interleave(graph.group_ptr.diff())
    has = torch.bincount(owner[graph.group_rel == rel], minlength=graph.num_nodes) > 0
    together = torch.bincount(graph.group_rel[has[owner]], minlength=graph.stop)
    share = together / torch.bincount(graph.group_rel, minlength=graph.stop).clamp(min=1)
    fit = segment_max(share[graph.group_rel], owner, graph.num_nodes)[: engine.sizes[0]]
    if answerer.takes is not None:
        inverse = (rel + engine.sizes[1]) % graph.stop
        heads = where(answerer.takes[inverse, answerer.node_type] & fit.isfinite())
    else:
        heads = where(fit >= max(float(has.float().mean()) / 10, 1e-12))
    if len(heads) > MOST_HEADS:
        log.warning("Asking the %d likeliest of %d possible heads.", MOST_HEADS, len(heads))
        heads = heads[fit[heads].argsort(descending=True, stable=True)[:MOST_HEADS]]
    return heads


def discover(engine: Engine, relation: Any, options: PredictOptions) -> list[Fact]:
    number, flipped = engine.relation(relation)
    if number >= engine.sizes[1]:
        raise InputError(f"relation {relation!r} has no training triples")
    directed = number + engine.sizes[1] * flipped
    head = _plausible_heads(engine, directed)
    rel = torch.full_like(head, directed)
    best: list[tuple[float, Fact]] = []
    allowed = _allowed(engine, options.candidates, engine.ids([directed]))
    for answers, offered in _search(engine, head, rel, options, allowed):
        for facts in engine.held_out.values():
            offered[facts.stated(answers.head, answers.rel, answers.query, answers.node)] = False
        index = answers.top(min(options.top, engine.sizes[0]), offered)
        merit = engine.predictor.probability(answers, index, swept=True)
        merit = answers.score[index] if merit is None else merit
        order = merit.argsort(descending=True, stable=True)[: options.top]
        order = order[merit[order] > (best[-1][0] if len(best) == options.top else -math.inf)]
        if len(order) == 0:
            continue
        starts = map(engine.namer.entity, answers.head[answers.query[index[order]]].tolist())
        named = engine.named(answers, index[order], options.paths, swept=True)
        for value, start, answer in zip(merit[order].tolist(), starts, named, strict=True):
            ends = (answer.entity, start) if flipped else (start, answer.entity)
            best.append((value, Fact(ends[0], engine.namer.relations[number], ends[1], answer)))
        best = sorted(best, key=lambda entry: -entry[0])[: options.top]
    return [fact for _, fact in best]
