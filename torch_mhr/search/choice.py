"""The softmax over each prefix's actions, and drawing from it."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_mhr.segments import Segments, expand_rows, offsets, pick, safe_exp, segment_max, where

ILLEGAL = -1e5
"""An action whose logit is this far below its segment's best is hidden."""
_WHOLE = 2.0**36  # a weight of 1; the weights of 2^27 actions still add up within 64 bits


class _Normaliser(torch.autograd.Function):
    """Each segment's log Σ exp and entropy. Their joint gradient takes four passes."""

    @staticmethod
    def forward(
        ctx: Any, logit: Tensor, weight: Tensor, segments: Segments, entropy: bool
    ) -> tuple[Tensor, Tensor]:
        total = segments.sum(weight)
        mean = segments.sum(weight * logit) / total if entropy else torch.zeros_like(total)
        ctx.segments, ctx.entropy = segments, entropy
        ctx.save_for_backward(logit, weight, total, mean)
        return total.log(), (total.log() - mean) * entropy

    @staticmethod
    def backward(ctx: Any, of_norm: Tensor, of_entropy: Tensor) -> tuple[Tensor | None, ...]:
        logit, weight, total, mean = ctx.saved_tensors
        grad = ctx.segments.spread((of_norm + of_entropy * mean) / total)
        if ctx.entropy:
            grad.addcmul_(ctx.segments.spread(of_entropy / total), logit, value=-1)
        return grad.mul_(weight), None, None, None


class Choice(NamedTuple):
    """A softmax over each segment. Only the values that are picked are ever normalised."""

    segments: Segments
    logit: Tensor  # shifted so that each segment's best is zero
    weight: Tensor  # its exp, without a gradient
    log_norm: Tensor  # [segments]
    entropy: Tensor  # [segments]; zeros unless it was asked for

    @classmethod
    def of(cls, logit: Tensor, segments: Segments, entropy: bool = False) -> "Choice":
        """Takes `logit` over. A shift changes no gradient, so it is made in place."""
        plain = logit.detach()
        plain.sub_(segments.spread(segment_max(plain, segments.row, len(segments.ptr) - 1)))
        weight = safe_exp(plain)
        return cls(segments, logit, weight, *_Normaliser.apply(logit, weight, segments, entropy))

    def log_prob(self, index: Tensor) -> Tensor:
        return pick(self.logit, index) - pick(self.log_norm, pick(self.segments.row, index))

    def draw(self, segment: Tensor, dropout: float = 0.0) -> Tensor:
        """One position from each listed segment. Each draw drops its own share of the actions.

        A draw that is left with no probability is uniform over the legal actions.
        """
        ptr = self.segments.ptr
        start, end = pick(ptr, segment), pick(ptr, segment + 1)
        if dropout == 0:
            return _sample(self.weight, start, end)[0]
        # The draws' actions lie end to end; only those that survive are ever listed.
        bounds = (end - start).cumsum(0)
        kept = _survivors(int(bounds[-1]), 1 - dropout, ptr.device)
        own = Segments.from_counts(F.pad(torch.searchsorted(kept, bounds), (1, 0)).diff())
        action = kept.add_(own.spread(end - bounds))
        drawn, empty = _sample(pick(self.weight, action), own.ptr[:-1], own.ptr[1:])
        drawn, empty = pick(F.pad(action, (0, 1)), drawn), where(empty)
        own, action = expand_rows(ptr, pick(segment, empty))
        legal = pick(self.logit.detach(), action) > ILLEGAL
        uniform = pick(action, _sample(legal, own.ptr[:-1], own.ptr[1:])[0])
        return drawn.index_copy_(0, empty, uniform)


def _survivors(size: int, chance: float, device: torch.device) -> Tensor:
    """The sorted positions below `size` that each pass a coin toss, from the gaps between them."""
    parts, last = [], -1
    while last < size:
        expected = (size - last) * chance
        noise = torch.rand(int(expected + 4 * math.sqrt(expected)) + 1, device=device)
        gaps = noise.clamp_(min=1e-30).log_().div_(math.log(max(1 - chance, 1e-30))).long().add_(1)
        parts.append(gaps.cumsum_(0).add_(last))
        last = int(parts[-1][-1])
    kept = torch.cat(parts)
    return kept[: int(torch.searchsorted(kept, size))]


def _sample(weight: Tensor, start: Tensor, end: Tensor) -> tuple[Tensor, Tensor]:
    """A position in each range, in proportion to `weight`; and whether the range has no weight."""
    # Whole numbers, since a GPU's running sum of floats can fall, and then picks a hidden action.
    total = offsets((weight * _WHOLE).long())
    low, high = pick(total, start), pick(total, end)
    offset = (torch.rand(len(low), device=low.device) * (high - low)).long()
    point = torch.minimum(low + offset, high - 1).clamp_(min=0)
    return torch.searchsorted(total, point, right=True) - 1, low == high
