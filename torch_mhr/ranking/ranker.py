"""The answer ranker: a few small networks that rescore each query's shortlist."""

import itertools
import math

import torch
from torch import Tensor, nn

from torch_mhr.ranking.calibration import Calibrator
from torch_mhr.ranking.features import COLUMNS, GROUPS
from torch_mhr.segments import Segments, pick

FOLDS = 4


def fold_of(triples: Tensor) -> Tensor:
    """The member that is never fitted on each triple. Both directions and twins share one."""
    head, _, tail = triples
    return (torch.minimum(head, tail) * 40503 + torch.maximum(head, tail) * 9973) % 65521 % FOLDS


def fixed_mix(total: Tensor, score: Tensor) -> Tensor:
    """The order without a fitted ranker, from the walker's and the scorer's log-probabilities."""
    return (total + score) / 2


class Ranker(nn.Module):
    """Adds a learned correction to `fixed_mix`; unfitted, it adds nothing.

    Each of `FOLDS` members leaves out a share of the validation triples, so each of those has an
    honest score from one member. Answers use the members' mean.

    Args:
        fit: The table of `relation_fit`, kept with the weights.
    """

    fit: Tensor
    mean: Tensor
    scale: Tensor

    def __init__(self, num_relations: int, fit: Tensor, width: int = 48) -> None:
        super().__init__()
        columns = len(COLUMNS)
        self.register_buffer("fit", fit)
        self.register_buffer("mean", torch.zeros(columns))
        self.register_buffer("scale", torch.zeros(columns))  # zero switches an input off
        self.lin1 = nn.Linear(columns, FOLDS * width)
        self.lin2 = nn.Parameter(torch.randn(FOLDS, width, width // 2) / math.sqrt(width))
        self.bias2 = nn.Parameter(torch.zeros(FOLDS, 1, width // 2))
        self.lin3 = nn.Parameter(torch.zeros(FOLDS, width // 2, 1))
        self.linear = nn.Parameter(torch.zeros(columns, FOLDS))
        self.rel_bias = nn.Parameter(torch.zeros(2 * num_relations, FOLDS * width))
        self.calibrator = Calibrator(num_relations)

    def forward(self, x: Tensor, rel: Tensor) -> Tensor:
        """Each member's score, [candidates, FOLDS], from features and each one's relation."""
        prior = fixed_mix(x[:, COLUMNS.index("total")], x[:, COLUMNS.index("score")])
        x = (x - self.mean) * self.scale
        hidden = pick(self.rel_bias + self.lin1.bias, rel).addmm_(x, self.lin1.weight.t()).relu_()
        hidden = hidden.unflatten(1, (FOLDS, -1)).transpose(0, 1)
        hidden = torch.baddbmm(self.bias2, hidden, self.lin2).relu_()
        return prior[:, None] + x @ self.linear + (hidden @ self.lin3).squeeze(2).t()

    def credit(
        self, x: Tensor, rel: Tensor, segments: Segments, index: Tensor
    ) -> dict[str, Tensor]:
        """Splits the lead of the candidates `index` over their shortlist's average candidate.

        The parts are Shapley values of the groups of inputs, in the units of the score.
        """
        query = pick(segments.row, index)
        usual = pick(segments.sum(x) / segments.ptr.diff().clamp(min=1)[:, None], query)
        group = torch.tensor([n for n, names in enumerate(GROUPS.values()) for _ in names])
        orders = list(itertools.permutations(range(len(GROUPS))))
        parts = x.new_zeros(len(GROUPS), len(index))
        for order in orders:
            shown = [torch.isin(group, torch.tensor(order[:n])) for n in range(len(order) + 1)]
            inputs = [pick(x, index).where(mask.to(x.device), usual) for mask in shown]
            scores = torch.stack([self(each, pick(rel, query)).mean(1) for each in inputs])
            parts[list(order)] += scores.diff(dim=0) / len(orders)
        return dict(zip(GROUPS, parts, strict=True))
