"""Matrices that are not built until someone needs them.

Many paths share a relation, an entity or a history. A module that is given the distinct rows and
an index can take each product once. The default parts do; any other part gets plain tensors.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from torch_mhr.segments import Segments, compact, pick, weighted_sum

_ONE_PASS_FROM = 2**17  # numbers; fewer stay in the cache, and setting up would cost more


class Rows(NamedTuple):
    """`table[index]`, or all of `table` if there is no index. A table may be a tuple of them."""

    table: Any
    at: Tensor | None = None

    def gathered(self) -> Any:
        at = self.at
        return self.table if at is None else tree_map(lambda part: pick(part, at), self.table)

    def compacted(self) -> "Rows":
        """The same rows, over a table that holds no others."""
        assert self.at is not None
        used, at = compact(self.at, len(self.table))
        return Rows(pick(self.table, used), at)

    def taken(self, index: Tensor | None) -> "Rows":
        if index is None:
            return self
        return Rows(self.table, index if self.at is None else pick(self.at, index))


class Joined(NamedTuple):
    """Some `Rows` side by side, as the paper's [a ; b]."""

    parts: tuple[Rows, ...]
    cues: Any = None  # what else the default action net reads of these actions

    def gathered(self) -> Tensor:
        return torch.cat([part.gathered() for part in self.parts], dim=1)


def call(module: nn.Module, *arguments: Any) -> Any:
    """`module(*arguments)`, with plain tensors unless the module says that it `takes_rows`."""
    if getattr(module, "takes_rows", False):
        return module(*arguments)

    def plain(value: Any) -> Any:
        if isinstance(value, Segments):
            return value.row
        return value.gathered() if isinstance(value, Rows | Joined) else value

    return module(*map(plain, arguments))


def gathered_sum(*parts: tuple[Tensor, Any]) -> Tensor:
    """Σ table[index] over (table, index) pairs, in one pass over the result if it is large."""
    last, index = parts[-1]
    if len(index) * last.size(1) < _ONE_PASS_FROM:
        total = pick(last, index)
        for table, index in parts[:-1]:
            total += pick(table, index)
        return total
    starts = [sum(len(table) for table, _ in parts[:n]) for n in range(len(parts))]
    col = torch.stack([index + start for (_, index), start in zip(parts, starts, strict=True)], 1)
    segments = Segments.from_counts(torch.full_like(parts[0][1], len(parts)))
    table = torch.cat([table.to(last.dtype) for table, _ in parts])
    return weighted_sum(table, segments, col.view(-1), table.new_ones(col.numel()))


def dropout_mask(x: Tensor, rate: float) -> Tensor:
    """Ones and zeros like `x`. Random numbers are slow, so each one gives four."""
    words = x.new_empty(x.numel() // 4 + 1, dtype=torch.long).random_(-(2**63), None)
    noise = words.view(torch.int16)[: x.numel()].view_as(x).to(x)
    return noise.ge_(2**16 * (rate - 0.5))
