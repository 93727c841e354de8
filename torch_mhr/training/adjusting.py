"""Adjusting the ranker's pretrained start, and its probabilities, to one graph's examples."""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_mhr.optim import Budget, Journal, MixedOptimizer, train
from torch_mhr.optim.distributed import agree
from torch_mhr.ranking.calibration import QUERY_COLUMNS, Calibrator, GivenAnswer
from torch_mhr.ranking.ranker import COLUMNS, FOLDS, Ranker
from torch_mhr.segments import (
    Segments,
    arange_like,
    expand_rows,
    marked,
    offsets,
    pick,
    segment_logsumexp,
    segment_max,
    segment_topk,
    where,
)
from torch_mhr.training.examples import Examples

FEWEST_ANSWERS = 50
"""With fewer shortlisted held-out answers, two a triple, the ranker stays as it started."""
_BATCH, _EPOCHS = 64, 6
# How hard the weights are held to their start, against the summed loss of all answers.
_STIFFNESS, _RELATION_STIFFNESS = 50.0, 15.0
# The start has seen no derived edge, and knows nothing of the further columns.
_DERIVED_STIFFNESS, _FURTHER_STIFFNESS = 10.0, 2.0
# The questions, and the answers of each, that probabilities are fitted on.
_CALIBRATED, _TOP = 14_000, 16
# How hard the calibrator's last weights, its biases and its terms for each relation are held, for
# the odds, their two falls and the ceiling. Where nearly all that is missing is held out, sure
# facts need looser odds, under a ceiling that follows the question or only its relation. These
# holds were chosen by cross-validated likelihood on validation triples.
_CAUTIOUS = (40, 40, 40, 40), (2, 2, 2, 2), (3, 3, 3, 3)
_LOOSE = (
    ((0.4, 40, 40, 0.4), (0.1, 2, 2, 0.1), (3, 3, 3, 3)),
    ((0.4, 40, 40, 40), (0.1, 2, 2, 0.1), (3, 3, 3, 0.1)),
)
_FREE = (0.4, 4, 4, 4), (0.1, 0.5, 0.5, 0.5), (0.3, 1, 1, 1)  # the start has seen no newcomer
# A smaller gain in log-loss may be noise, which the top of a long list would then collect.
_HITS_TO_CHOOSE, _CLEAR_GAIN = 300, 0.01
_OFFSETS = 0.0, -0.75, -1.5, -3.0, -5.0


class Tops(NamedTuple):
    """The best answers of some questions."""

    score: Tensor  # [answers]: a log-share
    gap: Tensor  # below the question's best
    true: Tensor
    query: Tensor
    question: Tensor  # [questions]: a position in the `Examples`
    context: Tensor
    newcomer: Tensor  # whether its head or its best answer has no edges


class Shortlists:
    """Examples under a ranker. A held-out answer is judged by the member that never saw it."""

    def __init__(self, ranker: Ranker, examples: Examples) -> None:
        self.ranker, self.examples, self.ptr = ranker, examples, offsets(examples.length)
        self.answers = Segments.from_counts(examples.length).sum((examples.fold >= 0).float())
        self.useful = where(self.answers)

    def keep_newcomers(self) -> None:
        """Only questions that involve an entity with no edges stay useful."""
        row = Segments.from_counts(self.examples.length).row
        self.answers *= marked(row[self.ranker.bare(self.examples.inputs)], len(self.answers))
        self.useful = where(self.answers)

    def _scores(self, questions: Tensor) -> tuple[Segments, Tensor, Tensor, Tensor]:
        segments, index = expand_rows(self.ptr, questions)
        inputs = pick(self.examples.inputs, index).float()
        scores = self.ranker(inputs, segments.spread(pick(self.examples.rel, questions)))
        return segments, scores, pick(self.examples.fold, index), inputs

    def losses(self, questions: Tensor) -> Tensor:
        """[questions]: the softmax cross-entropy of each answer against the wrong candidates."""
        segments, scores, fold, _ = self._scores(questions)
        members, true = scores.size(1), where(fold >= 0)
        member = torch.arange(members, device=fold.device)
        # To a member, the answers of its own fold are wrong like any unknown fact, so that they
        # stand exactly where test answers do.
        right = (fold[:, None] >= 0) & (fold[:, None] != member)
        wrong = scores.masked_fill(right, -1e4).flatten()
        group = (segments.row[:, None] * members + member).flatten()
        rivals = segment_logsumexp(wrong, group, len(questions) * members).view(-1, members)
        gaps = pick(rivals, pick(segments.row, true)) - pick(scores, true)
        each = (F.softplus(gaps) * pick(right, true)).sum(1)
        return Segments.from_rows(pick(segments.row, true), len(questions)).sum(each)

    @torch.no_grad()
    def reciprocal_ranks(self, questions: Tensor) -> float:
        """Their sum, over the questions' shortlisted answers."""
        total = 0.0
        for part in questions.split(256):
            segments, scores, fold, _ = self._scores(part)
            true, member = where(fold >= 0), fold[fold >= 0] % scores.size(1)
            pairs, rival = expand_rows(segments.ptr, pick(segments.row, true))
            rivals = scores.index_fill(0, true, -torch.inf)[rival, pairs.spread(member)]
            ahead = pairs.sum((rivals > pairs.spread(scores[true, member])).float())
            total += float((1 / (1 + ahead)).sum())
        return total

    @torch.no_grad()
    def tops(self, questions: Tensor) -> Tops:
        parts, done = [], 0
        for part in questions.split(256):
            segments, scores, fold, inputs = self._scores(part)
            totals = [segment_logsumexp(own, segments.row, len(part)) for own in scores.t()]
            scores = scores - segments.spread(torch.stack(totals, dim=1))
            score = scores[arange_like(fold), fold % scores.size(1)]
            context = self.ranker.context(self.examples.counts[part], inputs, score, segments)
            new = self.ranker.about_newcomers(inputs, score, segments)
            top = segment_topk(score, segments.row, len(part), _TOP)
            row = pick(segments.row, top)
            gap = pick(segment_max(score, segments.row, len(part)), row) - score[top]
            parts.append((score[top], gap, fold[top] >= 0, row + done, part, context, new))
            done += len(part)
        return Tops(*(torch.cat(column) for column in zip(*parts, strict=True)))


def adjust_ranker(
    ranker: Ranker,
    examples: Examples,
    validated: Tensor,
    budget: Budget,
    journal: Journal,
    seed: int,
    newcomers: bool = False,
) -> None:
    """Moves the ranker from its start as far as its `examples` justify.

    It keeps the weights, those of the start among them, that rank the questions `validated` best.
    With `newcomers`, only the weights for entities with no edges move, from where the others are.
    """
    lists, own = Shortlists(ranker, examples), slice(len(COLUMNS), None)
    if newcomers:
        lists.keep_newcomers()
    # A GPU's sums differ from process to process, and all must take the same steps.
    useful, answers = agree((len(lists.useful), int(lists.answers.sum())))
    if answers < FEWEST_ANSWERS:
        return
    if newcomers:
        ranker.set_newcomers_apart()
    elif len(ranker.columns) > len(COLUMNS):  # the start knows nothing of the further columns
        sample = examples.inputs[:: math.ceil(len(examples.inputs) / 200_000), own]
        ranker.mean[own], ranker.scale[own] = sample.mean(0), 1 / sample.std(0).clamp(min=1e-6)
        if ranker.feature_scores is not None:  # a rare flag must not become a huge input
            ranker.scale[own][: len(ranker.feature_scores.columns)].clamp_(max=4)
    network = ranker.network(newcomers)
    for param in ranker.network().values():
        param.requires_grad_(not newcomers)
    start = {name: param.detach().clone() for name, param in network.items()}
    stiffness, epochs, hold = _STIFFNESS, _EPOCHS, torch.ones_like(ranker.scale)
    if ranker.feature_scores is not None:
        stiffness, epochs = _DERIVED_STIFFNESS, 2 * _EPOCHS
        hold[own] = _FURTHER_STIFFNESS / stiffness
    questions = where(validated & (lists.answers > 0))[:4096]

    def loss(index: Tensor) -> Tensor:
        fitted = lists.losses(pick(lists.useful, index.to(lists.useful.device) % len(lists.useful)))
        moved = {name: (param - start[name]).square() for name, param in network.items()}
        moved["rel_bias"] = moved["rel_bias"] * (_RELATION_STIFFNESS / stiffness)
        moved["lin1.weight"] = moved["lin1.weight"] * hold
        moved["linear"] = moved["linear"][: len(COLUMNS)]
        return fitted.mean() + stiffness * sum(each.sum() for each in moved.values()) / useful

    def validate() -> float:
        return lists.reciprocal_ranks(questions) / max(float(lists.answers[questions].sum()), 1)

    train(
        "ranker, newcomers" if newcomers else "ranker",
        ranker,
        MixedOptimizer(network.values(), 0.004),
        loss,
        examples=useful,
        batch_size=_BATCH,
        budget=Budget(budget.until, min(max(epochs * useful // _BATCH, 100), budget.steps)),
        journal=journal,
        seed=seed,
        validate=validate,
        validations=3,
        validate_first=True,
    )


@torch.no_grad()
def offset_newcomers(ranker: Ranker, validation: Examples) -> None:
    """Held-out entities had as many facts as any other. Real ones with no edges may have fewer."""
    lists = Shortlists(ranker, validation)
    lists.keep_newcomers()

    def loss(offset: float) -> float:
        ranker.newcomer_offset.fill_(offset)
        parts = filter(len, lists.useful[:2048].split(256))
        return sum(float(lists.losses(part).sum()) for part in parts) / FOLDS + offset**2 / 8

    ranker.newcomer_offset.fill_(agree(min(_OFFSETS, key=loss)))


def _surprise(chance: Tensor, true: Tensor, weight: Tensor) -> Tensor:
    return F.binary_cross_entropy(
        chance.clamp(1e-7, 1 - 1e-6), true.float(), weight, reduction="sum"
    )


def calibrate(
    ranker: Ranker, examples: Examples, given_answer: bool = True, newcomers: bool = False
) -> None:
    """Fits the probabilities on the questions of the held-out triples, and on those without.

    Questions about entities with no edges, `newcomers`, have calibrators of their own.
    """
    tops = Shortlists(ranker, examples).tops(arange_like(examples.rel)[:_CALIBRATED])
    rel, own = examples.rel[tops.question], (tops.newcomer == newcomers)[tops.query]
    calibrator = ranker.newcomer_calibrator if newcomers else ranker.calibrator
    real, weight = (value[tops.question][tops.query] for value in (examples.real, examples.weight))
    real, weight = real & own, weight * own
    calibrator.measured.fill_(not newcomers or bool(real.any()))
    if not real.any():
        return
    with torch.no_grad():
        read = calibrator.read(tops.context, pick(calibrator.rate, rel))
    weight = weight / weight[real].min()  # as many hits as were really seen

    def surprise(model: Calibrator, among: Tensor) -> Tensor:
        return _surprise(model.chance(tops.gap, tops.query, read, rel), tops.true, weight * among)

    def fitted(model: Calibrator, among: Tensor, stiffness: Any) -> Calibrator:
        weights, biases, terms = weight.new_tensor(stiffness)
        held = {model.lin3.weight: weights[:, None], model.lin3.bias: biases, model.by_rel: terms}
        _minimise(partial(surprise, model, among), held)
        return model

    @torch.no_grad()
    def cross_validated(stiffness: Any) -> float:
        halves = tops.query % 2 == 0, tops.query % 2 == 1
        models = (fitted(copy.deepcopy(calibrator), ~half, stiffness) for half in halves)
        return float(sum(map(surprise, models, halves)))

    stiffness: Any = _FREE if newcomers else _CAUTIOUS
    if not newcomers and (tops.true & own).sum() >= _HITS_TO_CHOOSE:
        losses: dict[Any, float] = {hold: cross_validated(hold) for hold in _LOOSE}
        losses[_CAUTIOUS] = (1 - _CLEAR_GAIN) * cross_validated(_CAUTIOUS)
        stiffness = agree(min(losses, key=losses.__getitem__))
    fitted(calibrator, torch.ones_like(tops.true), stiffness)
    if given_answer:
        model = ranker.newcomer_given_answer if newcomers else ranker.given_answer
        _fit_given_answer(model, tops, real, rel)


def _fit_given_answer(model: GivenAnswer, tops: Tops, real: Tensor, rel: Tensor) -> None:
    context = tops.context[:, :QUERY_COLUMNS]
    model.mean, model.scale = context.mean(0), 1 / context.std(0, correction=0).clamp(min=0.1)
    score, query, true = tops.score[real], tops.query[real], tops.true[real]
    weight = 0.1 + 0.9 * (tops.gap[real] == 0)  # the first answer matters most
    shift = torch.full_like(model.shift, 20.0).index_fill_(0, rel.new_zeros(1), 0.5)
    _minimise(
        lambda: _surprise(model(score, query, context, rel), true, weight),
        {model.slopes: 0.5, model.shift: shift, model.shift_rel: 20.0},
    )


@torch.enable_grad()
def _minimise(loss: Callable[[], Tensor], stiffness: dict[Tensor, Any]) -> None:
    """`loss` plus each parameter's squared distance from where it starts, times its stiffness."""
    start = {param: param.detach().clone() for param in stiffness}
    params = list(start)
    optimizer = torch.optim.LBFGS(
        params, max_iter=50, history_size=10, line_search_fn="strong_wolfe"
    )

    def closure() -> Tensor:
        optimizer.zero_grad()
        value = loss() + sum((stiffness[p] * (p - start[p]).square()).sum() for p in params)
        value.backward(inputs=params)
        return value

    optimizer.step(closure)
    optimizer.zero_grad()
