"""Trains one ranker and one calibrator on the examples of many graphs."""

from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torch_mhr.ranking.ranker import COLUMNS, FEATURES, Ranker
from torch_mhr.segments import arange_like, expand_rows, offsets
from torch_mhr.storage import Tensors, read_tensors
from torch_mhr.training.adjusting import Shortlists
from torch_mhr.training.examples import Examples

RANKER_STEPS, CALIBRATOR_STEPS = 3000, 4000
# A ranker that was saved before rules and votes were counted must get probabilities too.
LATER_COLUMNS = len(FEATURES["rules"].columns) + len(FEATURES["votes"].columns)


def read_examples(paths: list[Path]) -> tuple[Examples, Tensor, Tensor]:
    """All questions; each one's held-out triples a walked one; and the number of its source."""
    parts = [read_tensors(path)[0] for path in paths]
    rate = torch.cat([part.pop("rate") for part in parts])
    source = torch.repeat_interleave(torch.tensor([len(part["rel"]) for part in parts]))
    examples = Examples.join([Examples(**part) for part in parts])
    # One member, with no fold of its own, and no bias for any relation.
    return examples._replace(rel=0 * examples.rel, fold=(examples.fold >= 0) * 2 - 1), rate, source


def descend(params: list[nn.Parameter], loss: Callable[[], Tensor], steps: int, lr: float) -> None:
    optimizer = torch.optim.AdamW(params, lr, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, lr, total_steps=steps, pct_start=0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        loss().backward()
        nn.utils.clip_grad_norm_(params, 1.0)
        optimizer.step()
        schedule.step()


def _draws(weight: Tensor, steps: int, size: int) -> Callable[[], Tensor]:
    return iter(torch.multinomial(weight, steps * size, True).split(size)).__next__


def train_ranker(
    examples: Examples, source: Tensor, steps: int = RANKER_STEPS, width: int = 48
) -> Ranker:
    ranker = Ranker(1, [kind() for kind in FEATURES.values()], width, members=1)
    sample = examples.inputs[::50].float()
    ranker.mean, ranker.scale = sample.mean(0), 1 / sample.std(0).clamp(min=0.05)
    lists = Shortlists(ranker, examples)
    # A tiny graph has few questions, which must not be learned by heart; nor should a dense one,
    # with many answers to each, outweigh the rest.
    useful = (lists.answers > 0).float()
    draw = _draws(useful / source.bincount(useful)[source].clamp(min=1).sqrt(), steps, 96)

    def loss() -> Tensor:
        questions = draw()
        return (lists.losses(questions) / lists.answers[questions].sqrt()).mean()

    descend([p for name, p in ranker.network().items() if name != "rel_bias"], loss, steps, 0.006)
    return ranker


def train_calibrator(
    ranker: Ranker, examples: Examples, rate: Tensor, source: Tensor, steps: int = CALIBRATOR_STEPS
) -> None:
    """Half of a source's held-out triples stand for a validation split."""
    tops, calibrator = Shortlists(ranker, examples).tops(arange_like(rate)), ranker.calibrator
    x = torch.cat([tops.context, rate.log()[:, None]], dim=1)
    calibrator.mean = x.nanmean(0)
    calibrator.scale = 1 / (x - calibrator.mean).square().nanmean(0).sqrt().clamp(min=0.05)
    ptr = offsets(tops.query.bincount(minlength=len(rate)))
    # Questions are drawn by the root of their weight, and the loss takes the other root.
    root = examples.weight.sqrt()
    draw = _draws(root / source.bincount()[source].sqrt(), steps, 512)

    def loss() -> Tensor:
        questions = draw()
        segments, index = expand_rows(ptr, questions)
        context = tops.context[questions]
        context[torch.rand(len(questions)) < 0.15, -LATER_COLUMNS:] = torch.nan
        read = calibrator.read(context, rate[questions] / 2)
        chance = calibrator.chance(tops.gap[index], segments.row, read, 0 * questions)
        weight, true = segments.spread(root[questions]), tops.true[index] / 2
        surprise = F.binary_cross_entropy(chance.clamp(min=1e-9), true, weight, reduction="sum")
        return surprise / len(questions)

    # The ceiling stays at one half, until a graph's own validation triples move it.
    for param in calibrator.lin3.parameters():
        param.data[-1] = 0
        param.register_hook(lambda grad: grad.index_fill(0, torch.tensor(3), 0))
    descend(
        [p for name, p in calibrator.named_parameters() if name != "by_rel"], loss, steps, 0.004
    )


def make_start(paths: list[Path]) -> Tensors:
    torch.manual_seed(0)
    examples, rate, source = read_examples(paths)
    assert examples.inputs.size(1) == len(COLUMNS), "the features have changed: collect again"
    ranker = train_ranker(examples, source)
    train_calibrator(ranker, examples, rate, source)
    return ranker.as_start()
