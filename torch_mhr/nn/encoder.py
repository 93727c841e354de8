"""The default encoder: an entity's vector from its own embedding, its relations, or both."""

import torch
from torch import Tensor, nn

from torch_mhr.graph.graph import Graph
from torch_mhr.segments import weighted_sum
from torch_mhr.settings import PolicySettings


class EntityEncoder(nn.Module):
    """Encodes only the entities that a step touches, so its cost does not grow with the graph."""

    def __init__(self, num_nodes: int, num_relations: int, settings: PolicySettings) -> None:
        super().__init__()
        self.width = width = settings.hidden_channels
        self.node_emb = None
        if settings.entity_embeddings:
            self.node_emb = nn.Embedding(num_nodes, width, sparse=settings.sparse)
        self.profile_emb = None
        if settings.structure:  # a row for each relation that an entity may have, and its degree
            self.profile_emb = nn.Parameter(torch.empty(2 * num_relations + 1, width))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.node_emb is not None:
            nn.init.xavier_uniform_(self.node_emb.weight)
        if self.profile_emb is not None:
            nn.init.normal_(self.profile_emb, std=0.25)

    def forward(
        self, graph: Graph, node: Tensor | None = None, query: Tensor | None = None
    ) -> Tensor:
        """The vectors of `node`, by default of all, as `query` sees them: [n, width]."""
        if node is None:
            if self.profile_emb is None and self.node_emb is not None and not self.training:
                return self.node_emb.weight  # a search needs no copy
            node = torch.arange(graph.num_nodes, device=graph.ptr.device)
        if self.profile_emb is None:
            if self.node_emb is None:
                return torch.zeros(len(node), self.width, device=node.device)
            return self.node_emb(node)
        segments, rel, count = graph.profile(node, query)
        table, count = self.profile_emb, count.to(self.profile_emb.dtype)
        weight = count.log1p()
        weight /= segments.spread(segments.sum(weight.square()).add_(1).sqrt_())
        vector = weighted_sum(table, segments, rel, weight)
        vector = torch.addcmul(vector, segments.sum(count).log1p()[:, None] / 4, table[-1])
        return vector if self.node_emb is None else vector + self.node_emb(node)
