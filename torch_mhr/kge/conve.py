"""ConvE, which PyG lacks."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torch_mhr.kge.base import VectorModel


class ConvE(VectorModel, name="conve"):
    """ConvE, from "Convolutional 2D Knowledge Graph Embeddings" (Dettmers et al. 2018).

    The score is f(W vec(f([head ; relation] * ω))) · tail + b_tail, where the two embeddings are
    reshaped into one image, ω is a bank of 3 × 3 filters and f is ReLU.

    Args:
        num_nodes: The number of entities.
        num_relations: The number of relations.
        hidden_channels: The width of the embeddings.
        num_filters: The number of filters.
        dropout: Dropout on the image, the feature maps and the query vector.
        sparse: Whether the embeddings get sparse gradients.
    """

    options = ("num_filters", "dropout")
    reversible = False

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int,
        num_filters: int = 8,
        dropout: float = 0.2,
        sparse: bool = False,
    ) -> None:
        super().__init__(num_nodes, num_relations, hidden_channels, sparse)
        self.num_filters, self.dropout = num_filters, dropout
        sides = range(1, math.isqrt(hidden_channels) + 1)
        height = max(side for side in sides if hidden_channels % side == 0)
        self.node_bias = nn.Embedding(num_nodes, 1, sparse=sparse)
        self.encoder = nn.Sequential(
            nn.Unflatten(1, (1, 2 * height, hidden_channels // height)),
            nn.BatchNorm2d(1),
            nn.Dropout(dropout),
            nn.Conv2d(1, num_filters, 3, padding=1, bias=False),
            nn.BatchNorm2d(num_filters),
            nn.ReLU(inplace=True),
            nn.Dropout2d(dropout),
            nn.Flatten(),
            nn.Linear(2 * hidden_channels * num_filters, hidden_channels),
            nn.Dropout(dropout),
            nn.BatchNorm1d(hidden_channels),
            nn.ReLU(),
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.node_emb.weight, std=0.02)
        nn.init.normal_(self.rel_emb.weight, std=0.02)
        nn.init.zeros_(self.node_bias.weight)
        for layer in self.encoder:
            if isinstance(layer, nn.Conv2d | nn.Linear | nn.BatchNorm1d | nn.BatchNorm2d):
                layer.reset_parameters()

    def nodes(self, index: Tensor) -> Tensor:
        return torch.cat([self.node_emb(index), self.node_bias(index)], dim=1)

    def combine(self, node: Tensor, rel: Tensor) -> Tensor:
        # The final 1 meets each tail's bias.
        return F.pad(self.encoder(torch.cat([node[:, :-1], rel], dim=1)), (0, 1), value=1.0)

    def forward(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        """The score of each triple, in the shape of the indices."""
        query = self.combine(self.nodes(head_index.flatten()), self.relations(rel_type.flatten()))
        return (query * self.nodes(tail_index.flatten())).sum(1).view_as(head_index)

    def loss(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        """Logistic loss against one corrupted triple each, as in PyG's ComplEx."""
        true = self(head_index, rel_type, tail_index)
        false = self(*self.random_sample(head_index, rel_type, tail_index))
        return F.softplus(torch.cat([-true, false])).mean()
