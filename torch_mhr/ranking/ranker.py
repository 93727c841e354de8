"""The answer ranker: features, and a few small networks that rescore each query's shortlist."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from torch_mhr.errors import InputError
from torch_mhr.graph.checks import check_shape
from torch_mhr.graph.graph import Graph
from torch_mhr.kge import Scorer
from torch_mhr.modes import evaluating
from torch_mhr.ranking.calibration import Calibrator
from torch_mhr.ranking.count_features import CountFeatures
from torch_mhr.ranking.embedding_features import EmbeddingFeatures
from torch_mhr.ranking.features import Feature, mean_and_max
from torch_mhr.ranking.path_features import PathFeatures
from torch_mhr.search import Candidates
from torch_mhr.segments import Segments, pick

FOLDS = 4
FEATURES = {kind.name: kind for kind in (PathFeatures, EmbeddingFeatures, CountFeatures)}
"""The default features, by name."""
DIRECT_LINK = ("link_out", "link_in", "one_hop")


def fold_of(triples: Tensor) -> Tensor:
    """The member that is never fitted on each triple. Both directions and twins share one."""
    head, _, tail = triples
    return (torch.minimum(head, tail) * 40503 + torch.maximum(head, tail) * 9973) % 65521 % FOLDS


def fixed_mix(total: Tensor, score: Tensor) -> Tensor:
    """The order without a fitted ranker, from the walker's and the scorer's log-probabilities."""
    return (total + score) / 2


def check_features(features: Any) -> list[Feature]:
    """A user's own features, as a list."""
    features = list(features) if isinstance(features, Sequence) else [features]
    names = list(FEATURES)
    for feature in features:
        name = getattr(feature, "name", None)
        if not isinstance(feature, Feature) or not isinstance(name, str) or not name.isidentifier():
            raise InputError("each of features must be a Feature whose name is one word")
        if name in names or hasattr(nn.ModuleDict(), name):
            raise InputError(f"the name {name!r} is taken; give your feature another")
        if any(param.requires_grad for param in feature.parameters()):
            raise InputError(f"a feature is not trained: freeze the parameters of {name!r}")
        names.append(name)
    return features


class Ranker(nn.Module):
    """Adds a learned correction to `fixed_mix`; unfitted, it adds nothing.

    Each of `FOLDS` members leaves out a share of the validation triples, so each of those has an
    honest score from one member. Answers use the members' mean.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, num_relations: int, features: Sequence[Feature], width: int = 48) -> None:
        super().__init__()
        self.features: Any = nn.ModuleDict({feature.name: feature for feature in features})
        self.columns = [name for each in features for name in each.columns or [each.name]]
        self.sources = [each.source for each in features for _ in each.columns or [each.name]]
        columns = len(self.columns)
        self.register_buffer("mean", torch.zeros(columns))
        self.register_buffer("scale", torch.zeros(columns))  # zero switches an input off
        self.lin1 = nn.Linear(columns, FOLDS * width)
        self.lin2 = nn.Parameter(torch.randn(FOLDS, width, width // 2) / math.sqrt(width))
        self.bias2 = nn.Parameter(torch.zeros(FOLDS, 1, width // 2))
        self.lin3 = nn.Parameter(torch.zeros(FOLDS, width // 2, 1))
        self.linear = nn.Parameter(torch.zeros(columns, FOLDS))
        self.rel_bias = nn.Parameter(torch.zeros(2 * num_relations, FOLDS * width))
        self.calibrator = Calibrator(num_relations)

    @torch.no_grad()
    def prepare(self, graph: Graph) -> None:
        for feature in self.features.values():
            feature.prepare(graph)

    def inputs(self, shortlist: Candidates, scorer: Scorer | None) -> Tensor:
        """Every feature's columns, [candidates, columns]."""
        columns: list[Tensor] = []
        for name, feature in self.features.items():
            with evaluating(feature):
                own = feature(shortlist.graph, shortlist, *[scorer] * feature.uses_scorer)
            own = [own] if isinstance(own, Tensor) else own
            if name not in FEATURES:
                check_shape(name, torch.stack(own), len(feature.columns) or 1, len(shortlist))
                if not all(column.isfinite().all() for column in own):
                    raise InputError(f"the feature {name!r} gave a number that is not finite")
            columns += own
        return torch.stack([column.float() for column in columns]).t().contiguous()

    def context(self, shortlist: Candidates, inputs: Tensor) -> Tensor:
        """[queries, columns]: what the calibrator sees of each query."""
        peaks = ("total", "rule_best", "score", "reverse_score", "best_suit")
        columns = self.features["counts"].of_queries(shortlist.graph, shortlist.head, shortlist.rel)
        for column in inputs.t()[list(map(self.columns.index, peaks))]:
            columns.append(mean_and_max(column, shortlist.segments)[1])
        return torch.stack(columns, dim=1)

    def forward(self, inputs: Tensor, rel: Tensor) -> Tensor:
        """Each member's score, [candidates, FOLDS], from features and each one's relation."""
        prior = fixed_mix(*(inputs[:, self.columns.index(name)] for name in ("total", "score")))
        x = (inputs - self.mean) * self.scale
        hidden = pick(self.rel_bias + self.lin1.bias, rel).addmm_(x, self.lin1.weight.t()).relu_()
        hidden = hidden.unflatten(1, (FOLDS, -1)).transpose(0, 1)
        hidden = torch.baddbmm(self.bias2, hidden, self.lin2).relu_()
        return prior[:, None] + x @ self.linear + (hidden @ self.lin3).squeeze(2).t()

    def credit(
        self, inputs: Tensor, rel: Tensor, segments: Segments, index: Tensor
    ) -> dict[str, Any]:
        """Splits the lead of the candidates `index` over their shortlist's average candidate.

        The parts are Shapley values of the sources of the inputs, in the units of the score.
        """
        query, names = pick(segments.row, index), list(dict.fromkeys(self.sources))
        usual = pick(segments.sum(inputs) / segments.ptr.diff().clamp(min=1)[:, None], query)
        worth: dict[frozenset[str], Any] = {}
        for size in range(len(names) + 1):
            for shown in itertools.combinations(names, size):
                mask = index.new_tensor([source in shown for source in self.sources]).bool()
                scores = self(pick(inputs, index).where(mask, usual), pick(rel, query))
                worth[frozenset(shown)] = scores.mean(1)
        return {
            name: sum(
                (worth[others | {name}] - value) / math.comb(len(names) - 1, len(others))
                for others, value in worth.items()
                if name not in others
            )
            / len(names)
            for name in names
        }
