"""What the walker's paths say of a candidate."""

from functools import partial

import torch
from torch import Tensor

from torch_mhr.graph.graph import Graph
from torch_mhr.ranking.features import FLOOR, Feature, log_rank
from torch_mhr.search import Candidates
from torch_mhr.segments import pick, safe_exp, segment_max, segment_sum


class PathFeatures(Feature):
    """The paths' probability and number: in all, by length, and without the effect of fan-out."""

    name, source, inductive = "paths", "paths", True
    columns = (
        *("total", "best", "behind_leader", "path_rank", "paths", "short_paths"),
        *("rule_total", "rule_best", "backward_total", "two_way_total"),
        *("one_hop", "two_hops", "three_hops", "more_hops"),
    )

    def forward(self, graph: Graph, candidates: Candidates) -> list[Tensor]:
        size, tree, segments = len(candidates), candidates.tree, candidates.segments
        (path, owner), total, best = candidates.paths, candidates.total, candidates.best
        below_best = pick(tree.log_prob, path) - pick(best, owner)

        def log_total(log_weight: Tensor) -> Tensor:
            return segment_sum(safe_exp(log_weight.clamp(max=60)), owner, size).log() + best

        # Undoing each step's split among same-relation edges leaves the weight of the path's rule.
        rule = below_best + tree.along(graph.fan, path)
        fan_in = tree.along(partial(graph.fan, backwards=True), path)
        by_hops = torch.add(tree.hops(graph, path).clamp_(max=4) - 1, owner, alpha=4)
        mass = segment_sum(safe_exp(below_best), by_hops, 4 * size).view(size, 4).log()
        count = torch.bincount(by_hops, minlength=4 * size).view(size, 4)
        leader = segments.spread(segment_max(total, segments.row, len(candidates.head)))
        columns = [
            *(total, best, total - leader, log_rank(total, segments)),
            *(count.sum(1).clamp(min=1).log(), count[:, :2].sum(1).log1p()),
            *(log_total(rule), segment_max(rule, owner, size) + best),
            *(log_total(rule - fan_in), log_total((rule + below_best - fan_in) / 2)),
            *(mass + best[:, None]).t(),
        ]
        return list(torch.stack(columns).clamp_(min=FLOOR))
