"""What an entity's features say of a candidate: the feature scorer's opinion, and derived links."""

from typing import Any, cast

import torch
from torch import Tensor

from torch_mhr.graph.graph import Graph
from torch_mhr.kge import Scorer
from torch_mhr.kge.features import FeatureModel
from torch_mhr.ranking.embedding_features import EmbeddingFeatures
from torch_mhr.ranking.features import Feature
from torch_mhr.ranking.votes import VoteFeatures
from torch_mhr.search import Candidates
from torch_mhr.segments import pick

_VOTES = 10  # the first columns of `VoteFeatures`; the rest would be the same again


class FeatureScores(Feature):
    """The columns of `EmbeddingFeatures` by the feature scorer, and votes over derived edges too.

    Args:
        num_relations: R, with the derived relations.
    """

    name, source, inductive = "features", "features", True
    columns = (
        *(f"feature_{name}" for name in EmbeddingFeatures.columns),
        *(f"feature_{name}" for name in VoteFeatures.columns[:_VOTES]),
        *("no_edges", "head_no_edges", "derived_out", "derived_in"),
    )

    def __init__(self, model: FeatureModel, num_relations: int) -> None:
        super().__init__()
        self.num_relations, self.scorer = num_relations, cast(Any, None)
        self.use(model)

    def use(self, model: FeatureModel) -> None:
        """Replaces the model with one that is trained further, or has read other entities."""
        known, old = (model.num_nodes, model.num_relations // 2), self.scorer
        self.scorer = Scorer(
            model.requires_grad_(False), known[0], self.num_relations, False, known
        )
        if old is not None:
            self.scorer.calibration = old.calibration

    def forward(self, graph: Graph, candidates: Candidates) -> list[Tensor]:
        head, node = pick(candidates.head, candidates.query), candidates.node
        links, link = graph.between(head, node)
        keys = (2 * links.row + (link >= graph.num_relations))[pick(graph.derived, link)]
        linked = torch.bincount(keys, minlength=2 * len(node)).view(-1, 2)
        return [
            *EmbeddingFeatures().forward(graph, candidates, self.scorer),
            *VoteFeatures.votes(graph, candidates),
            *(pick(graph.bare, node), pick(graph.bare, head), *linked.log1p().t()),
        ]
