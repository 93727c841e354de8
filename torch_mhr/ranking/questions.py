"""A weighted sample of all the questions that people could ask: any entity with any relation."""

import torch
from torch import Tensor

from torch_mhr.evaluation import distinct_queries
from torch_mhr.graph.graph import Graph
from torch_mhr.graph.index import TripleSet
from torch_mhr.ranking.count_features import CountFeatures
from torch_mhr.segments import pick, where

_POOL = 2**17  # pairs of each kind that are looked at, to choose the sample from
_KINDS = 9  # of questions about one relation
_SUITS = -3.0, -0.7  # of the best-suited relation: unlikely, possible and usual pairings


def empty_questions(
    graph: Graph, counts: CountFeatures, held: Tensor, relations: Tensor, size: int
) -> tuple[Tensor, Tensor, Tensor]:
    """About `size` questions with no answer in `held`, and how many such each stands for.

    Most pairings make no sense, and a few decide the top of a list. So the pairs are grouped by
    relation, by answers so far and by how well they suit, and each group is sampled by how many of
    the held-out queries fall into it. It draws from the CPU's generator.

    Args:
        held: The held-out triples and their inverses, [3, n].
        relations: The directed relations that may be asked.
    """
    graph, num_nodes, device = graph.facts(), graph.given.num_nodes, held.device

    def some(total: int) -> Tensor:
        index = torch.arange(total) if total <= _POOL else torch.randint(total, (_POOL,)).unique()
        return index.to(device)

    def paired(entities: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        total = len(entities) * len(relations)
        index, each = some(total), max(len(entities), 1)
        head, rel = entities[index % each], relations[index // each]
        weight = torch.full_like(index, total / max(len(index), 1), dtype=torch.float)
        unanswered = graph.count(head, rel) == 0
        return head[unanswered], rel[unanswered], weight[unanswered]

    # Pairs that have answers already, then any others, and apart from them those with no edges.
    asked = where(torch.isin(graph.group_rel, relations))
    group = asked[some(len(asked))]
    head = torch.searchsorted(graph.group_ptr, group, right=True) - 1
    weight = torch.full_like(head, len(asked) / max(len(group), 1), dtype=torch.float)
    bare = torch.zeros(num_nodes, device=device).bool() if graph.bare is None else graph.bare
    pools = (head, graph.group_rel[group], weight), paired(where(~bare[:num_nodes]))
    head, rel, weight = map(torch.cat, zip(*pools, paired(where(bare)), strict=True))
    keep = TripleSet(held, graph.num_nodes, graph.num_relations).count(head, rel) == 0
    head, rel, weight = head[keep], rel[keep], weight[keep]

    def kind(head: Tensor, rel: Tensor) -> Tensor:
        answers, (mean, best, _) = graph.count(head, rel), counts.suit(graph, head, rel)
        unanswered = (best > _SUITS[0]).long() + (best > _SUITS[1]).long() + (mean > _SUITS[1])
        own = (4 + answers.clamp(min=1).log2().long().clamp(max=3)).where(answers > 0, unanswered)
        return rel * _KINDS + own.masked_fill(pick(bare, head), _KINDS - 1)

    kinds, groups = kind(head, rel), _KINDS * graph.stop
    members = kinds.bincount(minlength=groups)
    real = kind(*distinct_queries(held)[:2]).bincount(minlength=groups).float()
    # A group with no held-out query gets a little too: its probabilities must come out low.
    of_relation = real.view(-1, _KINDS).sum(1).repeat_interleave(_KINDS)
    mass = real + 0.04 * of_relation + 0.11 * real.sum() / groups
    mass = mass * (members > 0)
    chance = pick(size * mass / mass.sum().clamp(min=1e-9) / members.clamp(min=1), kinds).clamp(
        max=1
    )
    drawn = where(torch.rand(len(head)).to(device) < chance)
    return head[drawn], rel[drawn], (weight / chance)[drawn]
