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
from torch_mhr.ranking.feature_scores import FeatureScores
from torch_mhr.ranking.features import Feature
from torch_mhr.ranking.path_features import PathFeatures
from torch_mhr.ranking.rule_features import RuleFeatures
from torch_mhr.ranking.votes import VoteFeatures
from torch_mhr.search import Candidates
from torch_mhr.segments import Segments, marked, pick, segment_max, segment_topk, where
from torch_mhr.storage import Tensors, read_tensors, under_prefix, with_prefix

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
_SCORED = slice(COLUMNS.index("score"), COLUMNS.index("score") + len(EmbeddingFeatures.columns))
_READ = slice(len(COLUMNS), len(COLUMNS) + len(EmbeddingFeatures.columns))  # the same, by features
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
    names = [*FEATURES, FeatureScores.name]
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
        features: Default ones first, in their order, then any `FeatureScores`, and then the user's.
    """

    mean: Tensor
    scale: Tensor
    newcomers_apart: Tensor  # whether `newcomer_network` is in use
    newcomer_offset: Tensor  # of such an answer's score, beside those that have edges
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
        if self.feature_scores is not None:
            # Pairs with an entity that has no edges are unlike all others, and must not sway them.
            self.register_buffer("newcomers_apart", torch.tensor(False))
            self.register_buffer("newcomer_offset", torch.zeros(()))
            copies = {k.replace(".", "_"): v.detach().clone() for k, v in self.network().items()}
            self.newcomer_network = nn.ParameterDict(copies)
            self.feature_share = nn.Parameter(torch.ones(()))
            self.newcomer_calibrator = Calibrator(num_relations, CONTEXT_COLUMNS)
            self.newcomer_given_answer = GivenAnswer(num_relations)

    @property
    def feature_scores(self) -> Any:
        """Its `FeatureScores`, if it has any."""
        return getattr(self.features, FeatureScores.name, None)

    def network(self, newcomers: bool = False) -> dict[str, nn.Parameter]:
        """The parameters that rank, by name: all entities, or those with no edges."""
        if newcomers:
            return {k.replace("lin1_", "lin1."): v for k, v in self.newcomer_network.items()}
        return dict(self.named_parameters(recurse=False)) | dict(self.lin1.named_parameters("lin1"))

    @torch.no_grad()
    def set_newcomers_apart(self) -> None:
        """From now on they have weights of their own, which start as the others'."""
        for name, param in self.network(newcomers=True).items():
            param.copy_(self.network()[name])
        self.newcomers_apart.fill_(True)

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
        if ranker.feature_scores is not None:
            weights |= with_prefix("newcomer_calibrator", under_prefix("calibrator", start))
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
            if name not in (*FEATURES, FeatureScores.name):
                check_shape(name, torch.stack(own), len(feature.columns) or 1, len(shortlist))
                if not all(column.isfinite().all() for column in own):
                    raise InputError(f"the feature {name!r} gave a number that is not finite")
            columns += own
        return torch.stack([column.float() for column in columns]).t().contiguous()

    def opinion(self, found: Candidates, scorer: Scorer | None) -> Tensor:
        """The scorers' score of each candidate, as `blended` has it."""
        pairs = found.head, found.rel, found.segments, found.node
        score = torch.zeros_like(found.total)
        if scorer is not None:
            score = scorer.calibration[0] * scorer.pairs(*pairs)
        if self.feature_scores is None:
            return score
        bare = found.graph.either_bare(found.segments.spread(found.head), found.node)
        own = self.feature_scores.scorer
        return score.lerp(
            own.calibration[0] * own.pairs(*pairs), self.feature_share.where(~bare, 1)
        )

    def bare(self, inputs: Tensor) -> Tensor:
        """Whether each candidate, or its query's head, has no edges."""
        at = self.columns.index("no_edges")
        return inputs[:, at : at + 2].amax(1) > 0.5

    def blended(self, inputs: Tensor) -> Tensor:
        """The start knows one scorer, so it is shown a mix of the scorer and the feature scorer.

        For an entity with no edges, that is the feature scorer alone.
        """
        if self.feature_scores is None:
            return inputs
        share = self.feature_share.where(~self.bare(inputs), 1)[:, None]
        mixed = inputs[:, _SCORED].lerp(inputs[:, _READ], share)
        return torch.cat([inputs[:, : _SCORED.start], mixed, inputs[:, _SCORED.stop :]], dim=1)

    def about_newcomers(self, inputs: Tensor, score: Tensor, segments: Segments) -> Tensor:
        """[queries]: whether the head or the best answer has no edges."""
        size = len(segments.ptr) - 1
        if self.feature_scores is None:
            return torch.zeros(size, dtype=torch.bool, device=score.device)
        top = segment_topk(score, segments.row, size, 1)
        return marked(segments.row[top][self.bare(inputs[top])], size)

    def context(self, counts: Tensor, inputs: Tensor, score: Tensor, segments: Segments) -> Tensor:
        """[queries, CONTEXT_COLUMNS]: what the calibrators see of each query.

        That is its `counts`; its shortlist's peaks; the shape of its log-shares, `score`; and its
        best answer's inputs. NaN stands for those of a default feature that this ranker lacks.
        """
        size, known = (
            len(counts),
            sum(len(FEATURES[k].columns) for k in self.features if k in FEATURES),
        )
        inputs, index = self.blended(inputs), segments.row[:, None].expand(-1, len(_PEAKS))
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
        inputs = self.blended(inputs)
        scores = self._scores(self.network(), inputs, rel)
        if self.feature_scores is None or not self.newcomers_apart:
            return scores
        bare = where(self.bare(inputs))
        own = self._scores(self.network(newcomers=True), pick(inputs, bare), pick(rel, bare))
        return scores.index_copy(0, bare, own + self.newcomer_offset)

    def _scores(self, weights: dict[str, Any], inputs: Tensor, rel: Tensor) -> Tensor:
        prior = fixed_mix(*(inputs[:, self.columns.index(name)] for name in ("total", "score")))
        x, bias = (inputs - self.mean) * self.scale, weights["rel_bias"] + weights["lin1.bias"]
        hidden = pick(bias, rel).addmm_(x, weights["lin1.weight"].t()).relu_()
        hidden = hidden.unflatten(1, self.lin2.shape[:2]).transpose(0, 1)
        hidden = torch.baddbmm(weights["bias2"], hidden, weights["lin2"]).relu_()
        return prior[:, None] + x @ weights["linear"] + (hidden @ weights["lin3"]).squeeze(2).t()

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
