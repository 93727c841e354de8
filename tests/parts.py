"""Parts of the kind that a researcher would write."""

import torch
from torch import nn
from torch_geometric.nn import RGCNConv

from torch_mhr.ranking import Feature
from torch_mhr.search import sample_paths


class Recording(nn.Module):
    """A GNN over fixed features, which notes the edges that it is given."""

    def __init__(self, num_nodes, num_relations, width):
        super().__init__()
        self.register_buffer("x", torch.randn(num_nodes, 8))
        self.conv, self.seen = RGCNConv(8, width, num_relations), []

    def forward(self, edge_index, edge_type):
        columns = edge_index[0].tolist(), edge_type.tolist(), edge_index[1].tolist()
        self.seen.append(set(zip(*columns, strict=True)))
        return self.conv(self.x, edge_index, edge_type)


class Bilinear(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.lin = nn.Linear(3 * width, 2 * width)

    def forward(self, context, action, prefix):
        return (self.lin(context)[prefix] * action).sum(1)


def success(episode, tail):
    """The log-probability of the sampled paths that end on the answer."""
    paths = sample_paths(episode)
    hit = paths.node[:, -1] == tail.repeat_interleave(episode.settings.num_rollouts)
    return -(paths.log_prob.sum(1) * hit).sum() / len(tail)


class SameColour(Feature):
    """Whether head and candidate share something that is not in the graph."""

    name = "same_colour"

    def __init__(self, colour):
        super().__init__()
        self.register_buffer("colour", colour)

    def forward(self, graph, candidates):
        return self.colour[candidates.head[candidates.query]] == self.colour[candidates.node]
