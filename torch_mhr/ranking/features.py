"""`Feature`: what the answer ranker sees of each candidate."""

from typing import Any

from torch import Tensor, nn

from torch_mhr.graph.graph import Graph
from torch_mhr.search import Candidates
from torch_mhr.segments import (
    Segments,
    arange_like,
    segment_argsort,
    segment_logsumexp,
    segment_max,
)

FLOOR = -25.0
"""Stands for the log-probability of no path."""


class Feature(nn.Module):
    """One or more named columns of the ranker. Subclass it, and set `name`.

    Its buffers are saved with the run under that name. It is not trained.
    """

    name: str
    """What it is saved as."""
    columns: tuple[str, ...] = ()
    """The names of its columns, if it has several."""
    source = "own features"
    """What an explanation credits it to."""
    inductive = False
    """Whether it holds nothing about particular entities, and so suits another graph."""
    uses_scorer = False
    """Whether `forward` takes the run's `Scorer`, or None, as a third argument."""

    def prepare(self, graph: Graph) -> None:
        """Counts what it needs in the training graph. It is called again when that graph grows."""

    def forward(self, graph: Graph, candidates: Candidates) -> Tensor | list[Tensor]:
        """A number for each candidate, [candidates]; or a list of such, one for each column.

        Pass `candidates.query` to the graph's methods, so that they leave out hidden edges.
        """
        raise NotImplementedError

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        for name, buffer in self._buffers.items():  # their sizes depend on the graph
            if buffer is not None and prefix + name in state:
                self._buffers[name] = buffer.new_empty(state[prefix + name].shape)
        super()._load_from_state_dict(state, prefix, *rest)


def log_rank(value: Tensor, segments: Segments) -> Tensor:
    place = arange_like(value) - segments.spread(segments.ptr[:-1])
    return place.index_copy(0, segment_argsort(value, segments.row), place).log1p()


def log_share(value: Tensor, segments: Segments) -> Tensor:
    total = segment_logsumexp(value, segments.row, len(segments.ptr) - 1)
    return (value - segments.spread(total)).clamp(min=FLOOR)


def mean_and_max(value: Tensor, segments: Segments, empty: float = 0.0) -> list[Tensor]:
    count = segments.ptr.diff()
    pair = segments.sum(value) / count.clamp(min=1), segment_max(value, segments.row, len(count))
    return [part.masked_fill(count == 0, empty) for part in pair]
