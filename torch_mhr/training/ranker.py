"""Fitting the answer ranker and its probabilities on validation triples."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_mhr.graph.index import Facts
from torch_mhr.optim import Budget, Journal, MixedOptimizer, seeded, train
from torch_mhr.ranking.answers import Answerer
from torch_mhr.ranking.evaluation import distinct_queries
from torch_mhr.ranking.features import COLUMNS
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
    z: Tensor
    real: Tensor  # whether the query comes from a validation triple
    length: Tensor  # of its shortlist
    x: Tensor  # [candidates, features]
    fold: Tensor  # less FOLDS unless the candidate is a validation answer


def collect(answerer: Answerer, val: Tensor, until: float, journal: Journal, seed: int) -> Examples:
    """Searches the queries of `val`, [3, n] with inverses, in random order while time lasts."""
    graph = answerer.graph
    truth = Facts(val, graph.num_nodes, graph.num_relations)
    head, rel, _ = distinct_queries(val, graph.num_nodes)
    with seeded(seed, "examples"):
        order = torch.randperm(len(head))[:MOST_QUERIES].to(head.device)
        copied = order.repeat(4)[: max(len(order) // _RANDOM_EVERY, 1000)]
        anyone = torch.randint(graph.num_nodes, copied.shape).to(head.device)
        head, rel = torch.cat([head[order], anyone]), torch.cat([rel[order], rel[copied]])
        real = arange_like(head) < len(order)
        order = torch.randperm(len(head)).to(head.device)
        order = order[(real | (truth.count(head, rel) == 0))[order]]
    head, rel, real = head[order], rel[order], real[order]

    saved = under_prefix("examples", journal.tensors)
    parts = [Examples(**saved)] if saved else []

    def joined() -> Examples:
        parts[:] = [Examples(*(torch.cat(column) for column in zip(*parts, strict=True)))]
        return parts[0]

    def tensors() -> Tensors:
        return with_prefix("examples", joined()._asdict())

    parts = [Examples(*(value.to(head.device) for value in part)) for part in parts]
    state = journal.notes.setdefault("examples", {"searched": 0, "done": False})
    while not state["done"]:
        # Whole blocks, so that a resumed fit chunks its searches as an unbroken one does.
        block = slice(state["searched"], state["searched"] + 256)
        for answers in answerer(head[block], rel[block]):
            assert answers.shortlist is not None and answers.x is not None and answers.z is not None
            heads, rels, segments, _, node, _ = answers.shortlist
            triples = torch.stack([segments.spread(heads), segments.spread(rels), node])
            fold = fold_of(triples) - FOLDS * ~truth.has(*triples)
            own = rels, answers.z, real[block][answers.part], segments.ptr.diff()
            parts.append(Examples(*own, answers.x, fold))
        state["searched"] = block.stop
        state["done"] = block.stop >= len(head) or journal.now() > until
        journal.advance("examples", min(block.stop / len(head), 1.0))
        journal.checkpoint(tensors)
    journal.tensors |= tensors()
    return joined()


class RankerFit:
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
        scores = self.ranker(pick(self.examples.x, index), rel)
        return segments, scores, pick(self.examples.fold, index)

    def loss(self, index: Tensor) -> Tensor:
        segments, scores, fold = self._scores(pick(self.useful, index.to(self.useful.device)))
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
            calibrator.fit_gate(examples.z, examples.rel, examples.real)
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
        calibrator.fit_scores(score, query, examples.z, examples.rel, true, weight)


def fit_ranker(
    ranker: Ranker,
    examples: Examples,
    unused: tuple[str, ...],
    budget: Budget,
    journal: Journal,
    seed: int,
) -> None:
    """Fits `ranker`, with the inputs named in `unused` switched off, and then its calibrator."""
    job = RankerFit(ranker, examples)
    useful = len(job.useful)
    if int((examples.fold >= 0).sum()) >= FEWEST_ANSWERS:
        sample = examples.x[:: math.ceil(len(examples.x) / 200_000)]
        ranker.mean, ranker.scale = sample.mean(0), 1 / sample.std(0).clamp(min=0.25)
        ranker.scale[[COLUMNS.index(name) for name in unused]] = 0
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
