"""From an answer's share of its query's score to a probability."""

from collections.abc import Callable, Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torch_mhr.segments import pick

QUERY_COLUMNS = 12


class Calibrator(nn.Module):
    """probability = gate(query) · sigmoid(a rising function of the score + a shift for the query).

    The gate is 1 for a query that looks like a held-out one and falls to 0 for one that looks like
    a random pairing of an entity and a relation. Unfitted, the probability is the score's share.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, num_relations: int, width: int = 16) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(QUERY_COLUMNS))
        self.register_buffer("scale", torch.zeros(QUERY_COLUMNS))
        self.gate_in = nn.Parameter(torch.randn(QUERY_COLUMNS, width) / 4)
        self.gate_rel = nn.Parameter(torch.zeros(2 * num_relations, width))
        self.gate_out = nn.Parameter(torch.zeros(width))
        self.gate_bias = nn.Parameter(torch.zeros(width + 1))
        self.slopes = nn.Parameter(torch.zeros(2))
        self.shift = nn.Parameter(torch.zeros(QUERY_COLUMNS + 1))
        self.shift_rel = nn.Parameter(torch.zeros(2 * num_relations))

    def _realism(self, context: Tensor, rel: Tensor) -> Tensor:
        """Log of the likelihood ratio of a held-out query to a random one."""
        hidden = (context - self.mean) * self.scale @ self.gate_in + pick(self.gate_rel, rel)
        return (hidden + self.gate_bias[1:]).tanh() @ self.gate_out + self.gate_bias[0]

    def forward(
        self, score: Tensor, query: Tensor, context: Tensor, rel: Tensor, swept: bool = False
    ) -> Tensor:
        """Probabilities for the log-shares `score` of the queries with features `context`.

        Queries that were `swept` up from a whole graph, not asked, get no benefit of the doubt.
        """
        # The margin keeps the gate open for all but clearly random queries.
        realism = self._realism(context, rel)
        gate = realism.sigmoid() if swept else (realism + 1.5).clamp(max=0).exp()
        shift = (context - self.mean) * self.scale @ self.shift[1:] + self.shift[0]
        shift = shift + pick(self.shift_rel, rel)
        rest = -torch.expm1(score.clamp(max=-1e-4))
        share, lead = self.slopes.exp()
        return (
            pick(gate, query) * (share * score - lead * rest.log() + pick(shift, query)).sigmoid()
        )

    def fit_gate(self, context: Tensor, rel: Tensor, real: Tensor) -> None:
        self.mean, self.scale = context.mean(0), 1 / context.std(0).clamp(min=0.1)
        odds = (real.sum() / (~real).sum()).log()

        def loss() -> Tensor:
            logit = self._realism(context, rel) + odds
            return F.binary_cross_entropy_with_logits(logit, real.float(), reduction="sum")

        _minimise(loss, [self.gate_in, self.gate_rel, self.gate_out, self.gate_bias], 2.0)

    def fit_scores(
        self,
        score: Tensor,
        query: Tensor,
        context: Tensor,
        rel: Tensor,
        true: Tensor,
        weight: Tensor,
    ) -> None:
        def loss() -> Tensor:
            probability = self(score, query, context, rel).clamp(1e-6, 1 - 1e-6)
            fit = F.binary_cross_entropy(probability, true.float(), weight, reduction="sum")
            return fit + 20 * (self.shift_rel.square().sum() + self.shift[1:].square().sum())

        _minimise(loss, [self.slopes, self.shift, self.shift_rel], 0.5)


def _minimise(loss: Callable[[], Tensor], params: Iterable[Tensor], prior: float) -> None:
    params = list(params)
    optimizer = torch.optim.LBFGS(
        params, max_iter=80, history_size=10, line_search_fn="strong_wolfe"
    )

    def closure() -> Tensor:
        optimizer.zero_grad()
        value = loss() + prior * sum(param.square().sum() for param in params)
        value.backward(inputs=params)
        return value

    optimizer.step(closure)
    optimizer.zero_grad()
