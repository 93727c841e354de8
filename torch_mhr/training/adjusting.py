"""Fitting the answer ranker and its probabilities on validation triples."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_mhr.evaluation import distinct_queries
from torch_mhr.graph.index import TripleSet
from torch_mhr.optim import Budget, Journal, MixedOptimizer, seeded, train
from torch_mhr.optim.distributed import agree
from torch_mhr.ranking.answers import Answerer
from torch_mhr.ranking.ranker import FOLDS, Ranker, fold_of
from torch_mhr.segments import (
    Segments,
    arange_like,
    expand_rows,
    offsets,
    pick,
    segment_logsumexp,
    segment_max,
    segment_sum,
    segment_topk,
    where,
)
from torch_mhr.storage import Tensors, under_prefix, with_prefix

FEWEST_ANSWERS = 50
"""With fewer shortlisted validation answers, two a triple, the ranker stays the fixed mix."""
MOST_QUERIES = 24_000
_RANDOM_EVERY = 8  # a random entity is paired with a relation for each so many queries
_BATCH, _EPOCHS = 64, 8


class Examples(NamedTuple):
    """Shortlists of searched queries."""

    rel: Tensor  # [queries]
    context: Tensor
    real: Tensor  # whether the query comes from a held-out triple
    length: Tensor  # of its shortlist
    inputs: Tensor  # [candidates, columns]
    fold: Tensor  # less FOLDS unless the candidate is a held-out answer

    @classmethod
    def join(cls, parts: list["Examples"]) -> "Examples":
        return cls(*(torch.cat(column) for column in zip(*parts, strict=True)))


def collect(
    stage: str,
    answerer: Answerer,
    held: Tensor,
    lone: bool,
    until: float,
    journal: Journal,
    seed: int,
) -> Examples:
    """Searches the queries of `held`, [3, n] with inverses, in random order while time lasts.

    Unless some triples were held out `lone`, without their twins, a candidate whose twin is
    walked had no chance of being among them, and says nothing.
    """
    graph = answerer.graph
    truth = TripleSet(held, graph.num_nodes, graph.num_relations)
    head, rel, _ = distinct_queries(held)
    with seeded(head.device, seed, stage):
        order = torch.randperm(len(head))[:MOST_QUERIES].to(head.device)
        copied = order.repeat(4)[: max(len(order) // _RANDOM_EVERY, 1000)]
        anyone = torch.randint(graph.num_nodes, copied.shape).to(head.device)
        head, rel = torch.cat([head[order], anyone]), torch.cat([rel[order], rel[copied]])
        real = arange_like(head) < len(order)
        order = torch.randperm(len(head)).to(head.device)
        order = order[(real | (truth.count(head, rel) == 0))[order]]
    head, rel, real = head[order], rel[order], real[order]

    saved = under_prefix(stage, journal.tensors)
    parts = [Examples(**{k: v.to(head.device) for k, v in saved.items()})] if saved else []

    def tensors() -> Tensors:
        parts[:] = [Examples.join(parts)]
        return with_prefix(stage, parts[0]._asdict())

    state = journal.notes.setdefault(stage, {"searched": 0, "done": False})
    while not state["done"]:
        # Whole blocks, so that a resumed fit chunks its searches as an unbroken one does.
        block = slice(state["searched"], state["searched"] + 256)
        for answers in answerer(head[block], rel[block]):
            short = answers.shortlist
            triples = torch.stack([short.head[short.query], short.rel[short.query], short.node])
            fold = fold_of(triples) - FOLDS * ~truth.has(*triples)
            keep = (fold >= 0) | lone | ~graph.restated(triples, answerer.walker.twins)
            length = torch.bincount(short.query[keep], minlength=len(short.head))
            own = short.rel, answers.context, real[block][short.part], length
            parts.append(Examples(*own, answers.inputs[keep], fold[keep]))
        state["searched"] = block.stop
        state["done"] = block.stop >= len(head) or journal.now() > until or journal.stopped
        journal.advance(stage, min(block.stop / len(head), 1.0))
        journal.checkpoint(tensors)
    journal.tensors |= tensors()
    return parts[0]


class RankerLoss:
    """Softmax cross-entropy of each validation answer against its query's wrong candidates."""

    def __init__(self, ranker: Ranker, examples: Examples) -> None:
        self.ranker, self.examples = ranker, examples
        self.ptr = offsets(examples.length)
        answers = segment_sum(
            examples.fold >= 0, Segments.from_counts(examples.length).row, len(examples.rel)
        )
        self.useful = where(answers)

    def _scores(self, queries: Tensor) -> tuple[Segments, Tensor, Tensor]:
        segments, index = expand_rows(self.ptr, queries)
        rel = segments.spread(pick(self.examples.rel, queries))
        scores = self.ranker(pick(self.examples.inputs, index), rel)
        return segments, scores, pick(self.examples.fold, index)

    def loss(self, index: Tensor) -> Tensor:
        segments, scores, fold = self._scores(
            pick(self.useful, index.to(self.useful.device) % len(self.useful))
        )
        member, true = torch.arange(FOLDS, device=fold.device), where(fold >= 0)
        # To a member, the answers of its own fold are wrong like any unknown fact, so that they
        # stand exactly where test answers do.
        right = (fold[:, None] >= 0) & (fold[:, None] != member)
        wrong = scores.masked_fill(right, -1e4).flatten()
        group = (segments.row[:, None] * FOLDS + member).flatten()
        rivals = segment_logsumexp(wrong, group, len(index) * FOLDS).view(-1, FOLDS)
        gaps = pick(rivals, pick(segments.row, true)) - pick(scores, true)
        fitted = F.softplus(gaps) * pick(right, true)
        ranker = self.ranker
        layers = ranker.lin1.weight, ranker.lin2, ranker.lin3
        decay = ranker.rel_bias.square().sum() + sum(w.square().sum() for w in layers) / 2
        return fitted.sum() / len(index) + decay / len(self.useful)

    def reciprocal_ranks(self, queries: Tensor) -> Tensor:
        """Of the queries' shortlisted answers, each by the member that is not fitted on it."""
        segments, scores, fold = self._scores(queries)
        true = where(fold >= 0)
        pairs, rival = expand_rows(segments.ptr, pick(segments.row, true))
        rivals = scores.index_fill(0, true, -torch.inf)[rival, pairs.spread(fold[true])]
        return 1 / (1 + pairs.sum((rivals > pairs.spread(scores[true, fold[true]])).float()))

    def validate(self) -> float:
        parts = [self.reciprocal_ranks(part) for part in self.useful[:4096].split(256)]
        return float(torch.cat(parts).mean())

    def calibrate(self) -> None:
        examples, calibrator = self.examples, self.ranker.calibrator
        if not examples.real.all():
            calibrator.fit_gate(examples.context, examples.rel, examples.real)
        columns = []
        for queries in where(examples.real)[:12_000].split(256):
            with torch.no_grad():
                segments, scores, fold = self._scores(queries)
            size = len(queries)
            totals = [segment_logsumexp(own, segments.row, size) for own in scores.t()]
            scores = scores - segments.spread(torch.stack(totals, dim=1))
            score = scores[arange_like(fold), fold % FOLDS]
            top = segment_topk(score, segments.row, size, 10)
            row = pick(segments.row, top)
            first = score[top] == pick(segment_max(score, segments.row, size), row)
            columns.append((score[top], queries[row], fold[top] >= 0, 0.1 + 0.9 * first))
        score, query, true, weight = (torch.cat(column) for column in zip(*columns, strict=True))
        calibrator.fit_scores(score, query, examples.context, examples.rel, true, weight)


def adjust_ranker(
    ranker: Ranker,
    examples: Examples,
    unused: tuple[str, ...],
    budget: Budget,
    journal: Journal,
    seed: int,
) -> None:
    """Fits `ranker`, with the inputs named in `unused` switched off, and then its calibrator."""
    job = RankerLoss(ranker, examples)
    # A GPU's sums differ from process to process, and all must take the same steps.
    useful, answers = agree((len(job.useful), int((examples.fold >= 0).sum())))
    if answers >= FEWEST_ANSWERS:
        sample = examples.inputs[:: math.ceil(len(examples.inputs) / 200_000)]
        ranker.mean, ranker.scale = sample.mean(0), 1 / sample.std(0).clamp(min=0.25)
        ranker.scale[[ranker.columns.index(name) for name in unused]] = 0
        network = [p for name, p in ranker.named_parameters() if not name.startswith("calibrator")]
        ranker.calibrator.requires_grad_(False)
        train(
            "ranker",
            ranker,
            MixedOptimizer(network, 0.01),
            job.loss,
            examples=useful,
            batch_size=_BATCH,
            budget=Budget(budget.until, min(max(_EPOCHS * useful // _BATCH, 300), budget.steps)),
            journal=journal,
            seed=seed,
            validate=job.validate,
            validations=4,
        )
        ranker.calibrator.requires_grad_(True)
    if examples.length[examples.real].any():
        job.calibrate()
