"""Answering queries, and searching a whole relation for new pairs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_mhr.errors import InputError
from torch_mhr.explain.naming import IdPath
from torch_mhr.explain.results import Answer, Entity, Prediction, arrow
from torch_mhr.ranking.answers import Answers
from torch_mhr.reasoner.engine import Engine
from torch_mhr.reasoner.relating import relations_between
from torch_mhr.reasoner.steering import PathOptions, steered
from torch_mhr.search import Candidates
from torch_mhr.segments import marked, pick, segment_max, segment_topk, where
from torch_mhr.settings import within_range

_BLOCK = 1024  # queries that are held in memory at once


@dataclass(frozen=True)
class PredictOptions(PathOptions):
    """The options of `predict` and `predict_batch`."""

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
    assume_answer: bool = False
    """Whether probabilities assume that the query has a held-out answer, as in a benchmark."""
    beam_size: int | None = within_range(None, 1, 2**20)
    """By default, the run's."""


class Query(NamedTuple):
    blank: Prediction
    head: int = -1  # the known end; -1 if the walker cannot be asked
    rel: int = -1
    pair: tuple[Entity, Entity] | None = None  # if the relation is asked for


def _is_asked(name: Any) -> bool:
    return name is None or (isinstance(name, str) and name == "?")


def parse(engine: Engine, head: Any, relation: Any, tail: Any) -> Query:
    if sum(map(_is_asked, (head, relation, tail))) != 1:
        raise InputError("a query needs two of head, relation and tail; the other is asked")
    if _is_asked(relation):
        first, last = (engine.namer.entity(engine.vocabulary.entity(end)) for end in (head, tail))
        asked = {**first.to_json("head"), "relation": None, **last.to_json("tail")}
        return Query(Prediction(asked, f"{first} -[?]-> {last}", [], True), pair=(first, last))
    number, flipped = engine.relation(relation)
    for_heads = _is_asked(head)
    backwards = for_heads != flipped
    known = engine.namer.entity(engine.entity(tail if for_heads else head, number, backwards))
    named = engine.namer.relations[number]
    end, link = "tail" if for_heads else "head", arrow(named, flipped)
    query = {"head": None, "relation": relation if flipped else named.id, "tail": None}
    title = f"? {link} {known}" if for_heads else f"{known} {link} ?"
    blank = Prediction(query | known.to_json(end), title, [], abstain=True)
    if known.number >= engine.sizes.num_nodes or number >= engine.sizes.num_relations:
        return Query(blank)
    return Query(blank, known.number, number + engine.inverse * backwards)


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


def allowed_entities(engine: Engine, candidates: Iterable[Any] | None) -> Tensor | None:
    """A mask over entities. A name that types share allows each: a query takes its own type."""
    if candidates is None:
        return None
    names = [candidates] if isinstance(candidates, str) else candidates
    numbers = engine.ids(each for name in names for each in engine.vocabulary.namesakes(name))
    return marked(numbers, engine.vocabulary.num_entities)


def search_offers(
    engine: Engine, head: Tensor, rel: Tensor, options: PredictOptions, allowed: Tensor | None
) -> Iterator[tuple[Answers, Tensor]]:
    """Each chunk's answers, and which of them may be offered."""
    focus = None if allowed is None else lambda _, node: pick(allowed, node)
    for answers in engine.predictor(head, rel, beam_size=options.beam_size, focus=focus):
        node = answers.found.node
        offered = torch.ones_like(node, dtype=torch.bool) if allowed is None else allowed[node]
        for split in engine.held_out.values() if options.held_out == "hide" else ():
            found = answers.found
            offered[split.stated(found.head, found.rel, found.query, node)] = False
        yield answers, offered


def _stated(
    engine: Engine, found: Candidates, most: int, allowed: Tensor | None
) -> list[list[Answer]]:
    """Up to `most` answers that the graph states for each query, with that edge as the path."""
    segments, node = found.graph.answers(found.head, found.rel)
    shown = found.graph.allows(segments.spread(found.head), segments.spread(found.rel), node, True)
    index = where(shown if allowed is None else shown & pick(allowed, node))
    index = index[segment_topk(torch.zeros_like(index), segments.row[index], len(found.head), most)]
    query, namer = segments.row[index], engine.namer
    stated: list[list[Answer]] = [[] for _ in range(len(found.head))]
    columns = query, found.head[query], found.rel[query], node[index]
    for number, head, rel, tail in torch.stack(columns, dim=1).tolist():
        path = namer.path(IdPath((head, tail), (rel,), 0.0))
        stated[number].append(Answer(namer.entity(tail), 0.0, None, [path], "train"))
    return stated


def predictions(
    engine: Engine, queries: Iterable[Query], options: PredictOptions
) -> Iterator[Prediction]:
    """One prediction a query, in order."""
    engine = steered(engine, options)
    stream, most = iter(queries), min(options.top, engine.sizes.num_nodes)
    allowed = allowed_entities(engine, options.candidates)
    while block := list(islice(stream, _BLOCK)):
        asked = [query for query in block if query.head >= 0]
        asked.sort(key=lambda query: query.rel)  # queries of one relation share work
        head, rel = engine.ids(q.head for q in asked), engine.ids(q.rel for q in asked)
        for answers, offered in search_offers(engine, head, rel, options, allowed):
            own = asked[answers.found.part]
            top = answers.top(most, offered)
            probability = engine.probability(answers, top, options.assume_answer)
            named, asker = (
                engine.named(answers, top, options.paths, probability),
                answers.found.query[top],
            )
            for number, answer in zip(asker.tolist(), named, strict=True):
                own[number].blank.answers.append(answer)
            unsure = answers.declined
            if probability is not None:
                unsure = unsure | (segment_max(probability, asker, len(own)) < options.threshold)
            known: list[list[Answer]] = [[]] * len(own)
            if options.include_known:
                known = _stated(engine, answers.found, most, allowed)
            for query, stated, doubts in zip(own, known, unsure.tolist(), strict=True):
                result = query.blank
                result.answers = (stated + result.answers)[: options.top]
                result.abstain = not result.answers or (doubts and not stated)
        for query in block:
            if query.pair is not None:
                relations_between(engine, *query.pair, query.blank, options)
        yield from (query.blank for query in block)
