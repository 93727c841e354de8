"""The answer ranker: features, and a few small networks that rescore each query's shortlist."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torch_mhr.errors import InputError
from torch_mhr.graph.checks import check_shape
from torch_mhr.graph.graph import Graph
from torch_mhr.kge import Scorer
from torch_mhr.modes import evaluating
from torch_mhr.ranking.calibration import QUERY_COLUMNS, Calibrator, GivenAnswer
from torch_mhr.ranking.count_features import CountFeatures
from torch_mhr.ranking.embedding_features import EmbeddingFeatures
from torch_mhr.ranking.features import Feature
from torch_mhr.ranking.path_features import PathFeatures
from torch_mhr.ranking.rule_features import RuleFeatures
from torch_mhr.ranking.votes import VoteFeatures
from torch_mhr.search import Candidates
from torch_mhr.segments import Segments, pick, segment_max, segment_topk
from torch_mhr.storage import Tensors, read_tensors

FOLDS = 4
LONGEST = 8
FEATURES = {
    kind.name: kind
    for kind in (PathFeatures, EmbeddingFeatures, CountFeatures, RuleFeatures, VoteFeatures)
}
"""The default features, by name."""
DIRECT_LINK = ("link_out", "link_in", "one_hop", "link_confidence")
COLUMNS = [name for kind in FEATURES.values() for name in kind.columns]
_PEAKS = [
    COLUMNS.index(name) for name in ("total", "rule_best", "score", "reverse_score", "best_suit")
]
CONTEXT_COLUMNS = QUERY_COLUMNS + 3 + len(COLUMNS)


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


def read_start(path: str | None = None) -> Tensors:
    """What `Ranker.as_start` gave: by default, the weights that ship with the package."""
    return read_tensors(Path(path) if path else Path(__file__).with_name("start.safetensors"))[0]


class Ranker(nn.Module):
    """Adds a learned correction to `fixed_mix`. No input depends on which graph it is.

    Its members start alike. Each then leaves out a share of the validation triples, so each of
    those has an honest score from one member. Answers use the members' mean.

    Args:
        features: Default ones first, in their order, and then the user's.
    """

    mean: Tensor
    scale: Tensor
    longest: Tensor  # hops to a common answer that the beam missed; 0 if it cannot place those

    def __init__(
        self, num_relations: int, features: Sequence[Feature], width: int = 64, members: int = FOLDS
    ) -> None:
        super().__init__()
        self.features: Any = nn.ModuleDict({feature.name: feature for feature in features})
        self.columns = [name for each in features for name in each.columns or [each.name]]
        self.sources = [each.source for each in features for _ in each.columns or [each.name]]
        columns = len(self.columns)
        self.register_buffer("mean", torch.zeros(columns))
        self.register_buffer("scale", torch.zeros(columns))  # zero switches an input off
        self.register_buffer("longest", torch.tensor(LONGEST))
        self.lin1 = nn.Linear(columns, members * width)
        self.lin2 = nn.Parameter(torch.randn(members, width, width // 2) / math.sqrt(width))
        self.bias2 = nn.Parameter(torch.zeros(members, 1, width // 2))
        self.lin3 = nn.Parameter(torch.zeros(members, width // 2, 1))
        self.linear = nn.Parameter(torch.zeros(columns, members))
        self.rel_bias = nn.Parameter(torch.zeros(2 * num_relations, members * width))
        self.calibrator = Calibrator(num_relations, CONTEXT_COLUMNS)
        self.given_answer = GivenAnswer(num_relations)

    def network(self) -> dict[str, nn.Parameter]:
        """The parameters that rank, by name."""
        return dict(self.named_parameters(recurse=False)) | dict(self.lin1.named_parameters("lin1"))

    def as_start(self) -> Tensors:
        """Those weights of a ranker with one member that belong to no graph."""
        own = ("features", "rel_bias", "given_answer", "calibrator.by_rel", "calibrator.rate")
        return {key: value for key, value in self.state_dict().items() if not key.startswith(own)}

    @classmethod
    def from_start(cls, start: Tensors, num_relations: int, own: Sequence[Feature]) -> "Ranker":
        """The default features and `own`, with each member a copy of `start`."""
        features = [*(kind() for kind in FEATURES.values()), *own]
        ranker = cls(num_relations, features, start["lin2"].size(1))
        weights, extra = dict(start), len(ranker.columns) - len(COLUMNS)
        for key in ("mean", "scale", "lin1.weight"):
            weights[key] = F.pad(start[key], (0, extra))
        weights["linear"] = F.pad(start["linear"], (0, 0, 0, extra)).repeat(1, FOLDS)
        for key in ("lin1.weight", "lin1.bias", "lin2", "bias2", "lin3"):
            weights[key] = torch.cat([weights[key]] * FOLDS)
        ranker.load_state_dict(ranker.state_dict() | weights)
        return ranker.eval()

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

    def context(self, counts: Tensor, inputs: Tensor, score: Tensor, segments: Segments) -> Tensor:
        """[queries, CONTEXT_COLUMNS]: what the calibrators see of each query.

        That is its `counts`; its shortlist's peaks; the shape of its log-shares, `score`; and its
        best answer's inputs. NaN stands for those of a default feature that this ranker lacks.
        """
        size, known = (
            len(counts),
            sum(len(FEATURES[k].columns) for k in self.features if k in FEATURES),
        )
        index = segments.row[:, None].expand(-1, len(_PEAKS))
        peaks = inputs.new_zeros(size, len(_PEAKS))
        peaks.scatter_reduce_(0, index, inputs[:, _PEAKS], "amax", include_self=False)
        top = segment_topk(score, segments.row, size, 1)
        second = segment_max(score.index_fill(0, top, -12), segments.row, size).clamp(min=-12)
        best = inputs.new_full((size, 1 + len(COLUMNS)), torch.nan)
        best[segments.row[top], : 1 + known] = torch.cat([score[top, None], inputs[top, :known]], 1)
        entropy = -segments.sum(score.clamp(min=-30).exp() * score)
        return torch.cat([counts, peaks, entropy[:, None], second[:, None], best], dim=1)

    def forward(self, inputs: Tensor, rel: Tensor) -> Tensor:
        """Each member's score, [candidates, members], from features and each one's relation."""
        prior = fixed_mix(*(inputs[:, self.columns.index(name)] for name in ("total", "score")))
        x = (inputs - self.mean) * self.scale
        hidden = pick(self.rel_bias + self.lin1.bias, rel).addmm_(x, self.lin1.weight.t()).relu_()
        hidden = hidden.unflatten(1, self.lin2.shape[:2]).transpose(0, 1)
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
