"""Ranks and their summaries. Ties take the mean rank, and an unranked answer is a miss."""

import torch
from torch import Tensor

from torch_mhr.errors import InputError
from torch_mhr.graph.index import TripleSet
from torch_mhr.segments import pick, segment_max, segment_sum

Metrics = dict[str, float]


def check_scores(score: Tensor) -> None:
    if score.isnan().any():
        raise InputError("the model gave a NaN score; its training has diverged")


def mean_rank(rival: Tensor, target: Tensor) -> Tensor:
    """The rank of each `target` [n] among its rivals' scores [n, k]."""
    # Summing signs is several times as fast as counting two masks. Equal infinities give 0 too.
    return 1 + ((rival - target[:, None]).sign_().sum(1) + rival.size(1)) / 2


def ranks_among(
    triples: Tensor, asked: Tensor, query: Tensor, answer: Tensor, score: Tensor, known: TripleSet
) -> Tensor:
    """Ranks each triple's tail among its query's answers, leaving out other known answers.

    Args:
        triples: [3, n]. Several may share a query.
        asked: The query that each triple poses, [n], numbered from 0 without gaps.
        query, answer, score: The scored answers, in any order, each (query, answer) once.
        known: Every true triple, these included.

    Returns:
        Ranks [n]; infinite where the tail is not among the answers.
    """
    check_scores(score)
    head, rel, tail = triples
    size = int(asked.max()) + 1
    heads, rels = (value.new_zeros(size).index_copy_(0, asked, value) for value in (head, rel))
    true = known.stated(heads, rels, query, answer)
    pairs, pair = (asked * known.num_nodes + tail).unique(return_inverse=True)
    found = pick(query, true) * known.num_nodes + pick(answer, true)
    place = torch.searchsorted(pairs, found).clamp_(max=len(pairs) - 1)
    hit = pick(pairs, place) == found
    target = pick(segment_max(pick(score, true)[hit], place[hit], len(pairs)), pair)

    # Only rivals at or above a query's worst target matter, and they are few enough to sort.
    floor = -segment_max(-target.nan_to_num(neginf=torch.inf), asked, size)
    rivals = (score >= pick(floor, query)).index_fill_(0, true, False)
    level = torch.cat([target, score[rivals]]).unique(return_inverse=True)[1]
    keys = torch.cat([asked, query[rivals]]) * len(level) + level
    own, others = keys[: len(asked)], keys[len(asked) :].sort().values
    end = pick(segment_sum(rivals.long(), query, size).cumsum(0), asked)
    beaten = torch.searchsorted(others, own) + torch.searchsorted(others, own, right=True)
    return (1 + end - beaten / 2).masked_fill(target == -torch.inf, torch.inf)


def summarize(ranks: Tensor) -> Metrics:
    """MRR, Hits@1, 3 and 10, and the number of queries."""
    ranks, count = ranks.cpu().double(), max(len(ranks), 1)
    hits = {f"hits@{k}": int((ranks <= k).sum()) / count for k in (1, 3, 10)}
    return {"mrr": float(ranks.reciprocal().sum()) / count, **hits, "queries": len(ranks)}


def by_direction(ranks: Tensor) -> dict[str, Metrics]:
    """Summarizes ranks [2n] that hold n tail queries and then n head queries."""
    tail, head = ranks.view(2, -1)
    return {"tail": summarize(tail), "head": summarize(head), "both": summarize(ranks)}


def mrr_intervals(ranks: Tensor, draws: int = 400) -> list[list[float]]:
    """95% bootstrap intervals of the MRR of tails, heads and both, from ranks [2, triples].

    Triples are resampled, since the two directions of one are not independent.
    """
    reciprocal, generator = ranks.cpu().reciprocal().t(), torch.Generator().manual_seed(0)
    size = len(reciprocal)
    blocks = torch.arange(draws).split(max(2**20 // size, 1))
    samples = (torch.randint(size, (len(block), size), generator=generator) for block in blocks)
    means = torch.cat([reciprocal[sample].mean(1) for sample in samples])
    means = torch.cat([means, means.mean(1, keepdim=True)], dim=1)
    return means.quantile(torch.tensor([0.025, 0.975]), dim=0).t().tolist()


def calibration_error(probability: Tensor, correct: Tensor, bins: int = 10) -> float:
    """Expected calibration error over equally wide bins."""
    level = (probability * bins).long().clamp(max=bins - 1)
    gaps = segment_sum(probability - correct.float(), level, bins)
    return float(gaps.abs().sum()) / max(len(probability), 1)
