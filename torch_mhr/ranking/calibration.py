"""From an answer's score to its probability."""

import torch
from torch import Tensor, nn

from torch_mhr.segments import pick

QUERY_COLUMNS = 12
"""The first columns of a query's context, which are all that `GivenAnswer` reads."""
RATES = 0.04, 0.8
"""The range of held-out triples for each walked one that the shipped start has seen."""
_RATE_PRIOR = 8.0  # held-out triples


def held_out_rates(held: Tensor, walked: Tensor, asked: Tensor) -> Tensor:
    """Each relation's `held` triples for each `walked` one. A small one follows all the `asked`."""
    overall = held.sum().clamp(min=1) / walked[asked].sum()
    return (held + _RATE_PRIOR) / (walked + _RATE_PRIOR / overall)


class GivenAnswer(nn.Module):
    """The chance that an answer is in one held-out split, for a query that has an answer there.

    It is the sigmoid of a rising function of the score, plus a shift for the query. Unfitted, it
    is the score's share.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, num_relations: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(QUERY_COLUMNS))
        self.register_buffer("scale", torch.zeros(QUERY_COLUMNS))
        self.slopes = nn.Parameter(torch.zeros(2))
        self.shift = nn.Parameter(torch.zeros(QUERY_COLUMNS + 1))
        self.shift_rel = nn.Parameter(torch.zeros(2 * num_relations))

    def forward(self, score: Tensor, query: Tensor, context: Tensor, rel: Tensor) -> Tensor:
        """For the log-shares `score` of the queries with `context` and `rel`."""
        shift = (context[:, :QUERY_COLUMNS] - self.mean) * self.scale @ self.shift[1:]
        shift = shift + self.shift[0] + pick(self.shift_rel, rel)
        rest = -torch.expm1(score.clamp(max=-1e-4))
        share, lead = self.slopes.exp()
        return (share * score - lead * rest.log() + pick(shift, query)).sigmoid()


class Calibrator(nn.Module):
    """The chance that a triple is among the validation triples, whoever asked for it.

    A network reads the query and its best answer. It gives that answer's odds, and how fast they
    fall with the score, so that probabilities keep the answers' order. They stay below a ceiling:
    even a sure fact that training lacks may be in the test split, or in none.

    `lin1` and `lin2` are pretrained, and never fitted to one graph.
    """

    mean: Tensor
    scale: Tensor
    rate: Tensor  # [2R]: validation triples for each training triple
    measured: Tensor  # whether it was fitted on this graph's validation triples

    def __init__(self, num_relations: int, columns: int, width: int = 64) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(columns + 1))
        self.register_buffer("scale", torch.zeros(columns + 1))
        self.register_buffer("rate", torch.full((2 * num_relations,), 0.125))
        self.register_buffer("measured", torch.tensor(False))
        self.lin1, self.lin2 = nn.Linear(columns + 1, 2 * width), nn.Linear(2 * width, width)
        self.lin3 = nn.Linear(width, 4)
        self.by_rel = nn.Parameter(torch.zeros(2 * num_relations, 4))

    @torch.no_grad()
    def expect_all_facts(self) -> None:
        """From the start, which expects half of some facts to be in validation, to all of them."""
        self.rate.fill_(RATES[1] / 2)
        self.lin3.bias.add_(self.rate.new_tensor([1.0, 0, 0, 3]))

    def read(self, context: Tensor, rate: Tensor) -> tuple[Tensor, Tensor]:
        """The last hidden layer, and what is added to the log-odds. NaN is an unknown input."""
        # The start counts both held-out splits, and takes them to be of one size.
        held_out = (2 * rate).log()
        seen = (2 * rate).clamp(*RATES).log()
        x = (torch.cat([context, seen[:, None]], dim=1) - self.mean) * self.scale
        x = x.nan_to_num(0.0).clamp(-5, 5)
        return self.lin2(self.lin1(x).relu()).relu(), held_out - seen

    def chance(
        self, gap: Tensor, query: Tensor, read: tuple[Tensor, Tensor], rel: Tensor
    ) -> Tensor:
        """For answers whose score is `gap` below the best of their query."""
        odds, fall, early_fall, ceiling = (self.lin3(read[0]) + pick(self.by_rel, rel)).t()
        ceiling, fall, early_fall = (
            ceiling.sigmoid(),
            *nn.functional.softplus(torch.stack([fall, early_fall])),
        )
        logit = pick(odds + read[1], query) - pick(fall, query) * gap
        return pick(ceiling, query) * (logit - pick(early_fall, query) * gap.log1p()).sigmoid()

    def forward(self, gap: Tensor, query: Tensor, context: Tensor, rel: Tensor) -> Tensor:
        return self.chance(gap, query, self.read(context, pick(self.rate, rel)), rel)
