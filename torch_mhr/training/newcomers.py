"""Entities whose facts are all held out, so that a fit learns to answer for one with no edges."""

from collections.abc import Callable

import torch
from torch import Tensor

from torch_mhr.graph.triples import degrees
from torch_mhr.segments import marked, where
from torch_mhr.walk import MHRWalker

STEP_SHARE = 0.12
"""Of the walker's steps."""
_SHARE = 0.08  # of the entities, in one graph
_MOST_EXAMPLES = 400  # entities that the ranker learns from
_ENOUGH_ENTITIES, _MOST_GRAPHS = 1000, 6  # that the walker learns from
_HUBS = 0.9  # entities above this quantile of degree are never newcomers


def touching(triples: Tensor, entities: Tensor) -> Tensor:
    """Which of `triples` have an end in the mask `entities`."""
    return entities[triples[0]] | entities[triples[2]]


class Newcomers:
    """Disjoint groups of entities: one for the ranker's examples, and the others for the walker.

    Args:
        asked: The training triples of the relations to learn.
        derived: The derived edges. An entity without any could not be answered for.
    """

    def __init__(self, asked: Tensor, derived: Tensor, num_nodes: int, seed: int) -> None:
        degree = degrees(asked, num_nodes)
        eligible = where((degree > 0) & (degrees(derived, num_nodes) > 0))
        if len(eligible):
            most = degree[eligible].kthvalue(max(int(_HUBS * len(eligible)), 1)).values
            eligible = eligible[degree[eligible] <= most]
        order = torch.randperm(len(eligible), generator=torch.Generator().manual_seed(seed))
        eligible, size = eligible[order.to(eligible.device)], int(_SHARE * len(eligible))
        self.examples = marked(eligible[: min(size, _MOST_EXAMPLES)], num_nodes)
        count = min(-(-_ENOUGH_ENTITIES // size), _MOST_GRAPHS) if size else 0
        self.groups = [
            marked(eligible[n * size : (n + 1) * size], num_nodes) for n in range(1, count + 1)
        ]

    def mixed_in(
        self, walker: MHRWalker, queries: Tensor, loss: Callable[[MHRWalker, Tensor], Tensor]
    ) -> Callable[[Tensor], Tensor]:
        """The loss of a batch of `queries` or, now and then, of a group's without its facts."""
        views = []
        for group in self.groups:
            if (own := queries[:, touching(queries, group)]).size(1):
                views.append((walker.on(walker.triples[:, ~touching(walker.triples, group)]), own))

        def of_batch(index: Tensor) -> Tensor:
            if not views or torch.rand(()) >= STEP_SHARE:
                return loss(walker, queries[:, index])
            view, own = views[int(torch.randint(len(views), ()))]
            return loss(view, own[:, torch.randint(own.size(1), index.shape)])

        return of_batch
