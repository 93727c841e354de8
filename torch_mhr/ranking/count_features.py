"""What plain counts in the graph say of a candidate, and of a query."""

import torch
from torch import Tensor

from torch_mhr.graph.graph import Graph
from torch_mhr.graph.index import invert
from torch_mhr.ranking.features import Feature, mean_and_max
from torch_mhr.search import Candidates
from torch_mhr.segments import arange_like, pick, spaced

_BUCKETS = 2048  # more relations than this share rows of the co-occurrence table
_COUNTED = 2**17  # entities that the table is counted on


class CountFeatures(Feature):
    """Degrees, direct links, and how well the candidate's relations go with the query's."""

    name, source, inductive = "counts", "counts", True
    columns = (
        *("degree", "heads", "no_heads", "room", "own_answers"),
        *("mean_suit", "best_suit", "worst_suit", "is_head", "link_out", "link_in"),
        *("head_degree", "answers", "no_answers"),
    )
    together: Tensor  # [a, b]: log of the chance that an entity with relation b has a too

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("together", torch.zeros(0, 0))

    def prepare(self, graph: Graph) -> None:
        graph = graph.facts()
        size, device = min(graph.stop, _BUCKETS), graph.ptr.device
        both = torch.zeros(size, size, device=device)
        for node in spaced(graph.num_nodes, _COUNTED, device).split(4096):
            segments, rel, _ = graph.profile(node)
            has = both.new_zeros(len(node), size)
            has[segments.row, rel % size] = 1
            both.addmm_(has.t(), has)
        self.together = ((both + 0.01) / (both.diag() + 1)).log()

    def suit(
        self, graph: Graph, node: Tensor, rel: Tensor, query: Tensor | None = None
    ) -> list[Tensor]:
        """How well each node's relations go with having `rel`: on average, at best, at worst."""
        segments, has, _ = graph.profile(node, query)
        size = len(self.together)
        value = pick(self.together.view(-1), segments.spread(rel % size * size) + has % size)
        return [*mean_and_max(value, segments, -10), -mean_and_max(-value, segments, 10)[1]]

    def forward(self, graph: Graph, candidates: Candidates) -> list[Tensor]:
        head, rel, query, node = candidates.head, candidates.rel, candidates.query, candidates.node
        graph, every = graph.facts(), arange_like(head)
        answers = pick(graph.count(head, rel, every), query)
        head_degree = pick(graph.degree(head, every), query)
        head, rel = pick(head, query), pick(rel, query)
        inverse = invert(rel, graph.num_relations)
        heads = graph.count(node, inverse, query)
        links, link = graph.between(head, node, query)
        against = (link < graph.num_relations) != links.spread(rel < graph.num_relations)
        linked = torch.bincount(2 * links.row + against, minlength=2 * len(node)).view(-1, 2)
        return [
            *(graph.degree(node, query).log1p(), heads.log1p(), heads == 0),
            *(_room(graph, inverse, heads), graph.count(node, rel, query).log1p()),
            *self.suit(graph, node, inverse, query),
            *(node == head, *linked.log1p().t()),
            *(head_degree.log1p(), answers.log1p(), answers == 0),
        ]

    def of_queries(self, graph: Graph, head: Tensor, rel: Tensor) -> Tensor:
        """[queries, 7]: signs of whether a query has any answer left to find."""
        graph, every = graph.facts(), arange_like(head)
        answers = graph.count(head, rel, every)
        sizes = graph.degree(head, every).log1p(), answers.log1p(), (answers == 0).float()
        suits = self.suit(graph, head, rel, every)
        return torch.stack([*sizes, _room(graph, rel, answers), *suits], dim=1)


def _room(graph: Graph, rel: Tensor, answers: Tensor) -> Tensor:
    """Very negative where an answer is known and the relation seldom has a second."""
    return (pick(graph.repeats, rel) + 1e-3).log() * (answers > 0)
