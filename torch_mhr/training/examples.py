"""Searched questions with their held-out answers: what the ranker and the calibrator learn from."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torch_mhr.evaluation import distinct_queries
from torch_mhr.graph.index import TripleSet
from torch_mhr.optim import Journal, seeded
from torch_mhr.ranking.answers import Answerer
from torch_mhr.ranking.questions import empty_questions
from torch_mhr.ranking.ranker import FOLDS, fold_of
from torch_mhr.segments import arange_like
from torch_mhr.storage import Tensors, under_prefix, with_prefix

MOST_QUERIES = 24_000
FEWEST_EMPTY, MOST_EMPTY = 600, 6000  # questions with no held-out answer
_BLOCK = 192


class Examples(NamedTuple):
    """Shortlists of searched questions."""

    head: Tensor  # [questions]
    rel: Tensor
    counts: Tensor  # [questions, columns]: `CountFeatures.of_queries`
    real: Tensor  # whether it has a held-out answer
    weight: Tensor  # how many questions it stands for
    length: Tensor  # of its shortlist
    inputs: Tensor  # [candidates, columns]
    fold: Tensor  # less FOLDS unless the candidate is a held-out answer

    @classmethod
    def join(cls, parts: list["Examples"]) -> "Examples":
        return cls(*(torch.cat(column) for column in zip(*parts, strict=True)))


def num_empty(queries: int) -> int:
    return min(max(queries * 3 // 2, FEWEST_EMPTY), MOST_EMPTY)


def collect(
    stage: str,
    answerer: Answerer,
    held: Tensor,
    relations: Tensor | None,
    lone: bool,
    journal: Journal,
    seed: int,
    until: float = math.inf,
    most: float = math.inf,
) -> Examples:
    """Searches the queries of `held`, [3, n] with inverses, in random order while time lasts.

    Args:
        relations: Questions with no answer in `held` are asked too, of these directed relations.
        lone: Whether triples were held out without their twins. If not, a candidate whose twin is
            walked had no chance of being among them, and says nothing.
        most: Ends the search after about so many questions, as `until` does at a time.
    """
    graph, ranker = answerer.graph, answerer.ranker
    assert ranker is not None
    truth, counts = TripleSet(held, graph.num_nodes, graph.num_relations), ranker.features["counts"]
    head, rel, _ = distinct_queries(held)
    with seeded(head.device, seed, stage):
        order = torch.randperm(len(head))[:MOST_QUERIES].to(head.device)
        weight = torch.full_like(order, len(head) / len(order), dtype=torch.float)
        head, rel = head[order], rel[order]
        if relations is not None:
            empty = empty_questions(graph, counts, held, relations, num_empty(len(head)))
            head, rel, weight = map(torch.cat, zip((head, rel, weight), empty, strict=True))
        if answerer.left_out is not None:
            head, rel, weight = (value[~answerer.left_out[head]] for value in (head, rel, weight))
        real = arange_like(head) < len(order)
        order = torch.randperm(len(head)).to(head.device)
    head, rel, real, weight = head[order], rel[order], real[order], weight[order]

    saved = under_prefix(stage, journal.tensors)
    parts = [Examples(**{k: v.to(head.device) for k, v in saved.items()})] if saved else []

    def tensors() -> Tensors:
        parts[:] = [Examples.join(parts)]
        return with_prefix(stage, parts[0]._asdict())

    state = journal.notes.setdefault(stage, {"searched": 0, "done": False})
    while not state["done"]:
        # Whole blocks, so that a resumed fit chunks its searches as an unbroken one does.
        block = slice(state["searched"], state["searched"] + _BLOCK)
        for answers in answerer(head[block], rel[block]):
            short = answers.shortlist
            triples = torch.stack([short.head[short.query], short.rel[short.query], short.node])
            fold = fold_of(triples) - FOLDS * ~truth.has(*triples)
            keep = (fold >= 0) | lone | ~graph.restated(triples, answerer.walker.twins)
            length = torch.bincount(short.query[keep], minlength=len(short.head))
            questions = short.head, short.rel, counts.of_queries(graph, short.head, short.rel)
            own = real[block][short.part], weight[block][short.part], length
            parts.append(Examples(*questions, *own, answers.inputs[keep], fold[keep]))
        state["searched"] = block.stop
        state["done"] = (
            block.stop >= min(len(head), most) or journal.now() > until or journal.stopped
        )
        journal.advance(stage, min(block.stop / len(head), 1.0))
        journal.checkpoint(tensors)
    journal.tensors |= tensors()
    return parts[0]
