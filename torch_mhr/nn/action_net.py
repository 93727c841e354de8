"""Eq. 2's default: each action's product with a two-layer network's reading of the state."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torch_mhr.nn.rows import Joined, Rows, dropout_mask, gathered_sum
from torch_mhr.segments import Segments, pick, sampled_dot
from torch_mhr.settings import PolicySettings


class Cues(NamedTuple):
    """What a policy with `structure` sees of actions, besides their relation and entity."""

    fan_out: Tensor  # [actions]: log of the number of edges with that source and relation
    home: Tensor  # the positions of those that return to the head
    back: Tensor  # and of those that step straight back


class ActionNet(nn.Module):
    """logit = action · W₂ ReLU(W₁ context), with biases. `Cues` count as three more columns."""

    takes_rows = True

    def __init__(self, settings: PolicySettings) -> None:
        super().__init__()
        self.width = width = settings.hidden_channels
        self.dropout, self.cues = settings.dropout, len(Cues._fields) * settings.structure
        self.weight1 = nn.Parameter(torch.empty(2 * width, 3 * width))
        self.bias1 = nn.Parameter(torch.empty(2 * width))
        self.weight2 = nn.Parameter(torch.empty(2 * width + self.cues, 2 * width))
        self.bias2 = nn.Parameter(torch.empty(2 * width + self.cues))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for param in self.parameters():
            (nn.init.xavier_uniform_ if param.dim() > 1 else nn.init.zeros_)(param)
        self.bias2.data[2 * self.width :] = -1.0  # at first, all three cues count against

    def forward(self, context: Joined, actions: Joined, segments: Segments) -> Tensor:
        """The logits of `actions`, which lie in one segment for each row of `context`."""
        history, entity, question = context.parts
        of_history, of_entity, of_question = self.weight1.chunk(3, dim=1)
        x = gathered_sum(
            (F.linear(entity.table, of_entity), entity.at),
            (F.linear(question.table, of_question, self.bias1), question.at),
        )
        x.addmm_(history.gathered().to(x), of_history.t().to(x))
        weight: Tensor = self.weight2
        if self.training and self.dropout:
            # The ReLU passes no gradient to a zero, so autograd need not see the mask.
            x.detach().mul_(dropout_mask(x, self.dropout))
            weight = weight / (1 - self.dropout)  # cheaper than rescaling x
        x.relu_()

        # The product with [relation ; entity] is the sum of two products.
        sizes = [self.width, self.width, self.cues]
        layers = list(zip(weight.split(sizes), self.bias2.split(sizes), strict=True))
        logit = self._match(x, layers[0], actions.parts[0], segments)
        logit = logit + self._match(x, layers[1], actions.parts[1], segments)
        if self.cues:
            fan_out, home, back = actions.cues
            spread, homing, backing = F.linear(x, *layers[2]).t().to(logit).contiguous()
            logit.addcmul_(segments.spread(spread), fan_out.to(logit))
            bonus = pick(homing, pick(segments.row, home)), pick(backing, pick(segments.row, back))
            logit.index_add_(0, torch.cat([home, back]), torch.cat(bonus))
        return logit

    def _match(self, x: Tensor, layer: Any, rows: Rows, segments: Segments) -> Tensor:
        """layer(x)[segment] · row, for each of `rows`, at the weights' own precision."""
        table, col = rows.table, rows.at
        assert col is not None
        if len(table) >= min(self.width, len(x)):
            return sampled_dot(F.linear(x, *layer), table, segments, col).to(self.bias2.dtype)
        # A short table is cheaper to pass through the layer than the prefixes are.
        logits = F.linear(x, table @ layer[0], table @ layer[1]).to(self.bias2.dtype)
        return pick(logits.view(-1), torch.add(col, segments.row, alpha=len(table)))
