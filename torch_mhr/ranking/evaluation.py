"""The evaluation protocol: filtered ranks, ranks against given negatives, and abstention."""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_mhr.graph.index import Facts
from torch_mhr.metrics import calibration_error, check_scores, filtered_ranks, mean_rank
from torch_mhr.ranking.answers import Answerer
from torch_mhr.segments import arange_like, locate, pick

THRESHOLDS = (0.0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)


class Outcome(NamedTuple):
    """Ranks, one a triple, and the top answers of the distinct queries that have any."""

    ranks: Tensor
    queries: int
    correct: Tensor  # whether the top answer is among the evaluated triples
    probability: Tensor  # 0 or 1, by NO_ANSWER, without a ranker


def distinct_queries(triples: Tensor, num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct heads and relations of `triples`, and the query that each triple poses.

    They are sorted by relation, because queries of one relation share work.
    """
    keys, asked = (triples[1] * num_nodes + triples[0]).unique(return_inverse=True)
    return keys % num_nodes, keys // num_nodes, asked


def rank_triples(
    answerer: Answerer,
    triples: Tensor,
    known: Facts,
    beam_size: int | None = None,
    member: int | None = None,
    split: Facts | None = None,
) -> Outcome:
    """Searches each distinct query of `triples`, [3, n], once, and then filters by `known`.

    A top answer counts as correct if `split` holds it; by default, if `known` does.
    """
    head, rel, asked = distinct_queries(triples, known.num_nodes)
    asked, order = asked.sort()
    ranks = torch.full_like(asked, torch.inf, dtype=torch.float)
    correct, probability = [asked[:0].bool()], [ranks[:0]]
    for answers in answerer(head, rel, beam_size=beam_size, member=member):
        part = answers.part
        low, high = torch.searchsorted(asked, asked.new_tensor([part.start, part.stop])).tolist()
        own = order[low:high]
        scored = answers.query, answers.node, answers.score
        ranks[own] = filtered_ranks(triples[:, own], asked[low:high] - part.start, *scored, known)
        top = answers.top(1)
        query = pick(answers.query, top)
        correct.append((split or known).has(head[part][query], rel[part][query], answers.node[top]))
        chance = answerer.probability(answers, top)
        probability.append((~answers.declined[query]).float() if chance is None else chance)
    return Outcome(ranks, len(head), torch.cat(correct), torch.cat(probability))


def scores_of(
    answerer: Answerer,
    head: Tensor,
    rel: Tensor,
    nodes: Tensor,
    beam_size: int | None = None,
    member: int | None = None,
) -> Tensor:
    """The scores of each query's own entities, [queries, k]; -inf for one that is not reached."""
    size = max(answerer.graph.num_nodes, int(nodes.max()) + 1)
    keys = arange_like(head)[:, None] * size + nodes
    wanted = keys.flatten().sort().values
    scores = torch.full_like(keys, -torch.inf, dtype=torch.float)

    def focus(query: Tensor, node: Tensor) -> Tensor:
        return locate(wanted, query * size + node)[1]

    for answers in answerer(head, rel, beam_size=beam_size, focus=focus, member=member):
        check_scores(answers.score)
        given = (answers.query + answers.part.start) * size + answers.node
        position, found = locate(given, keys[answers.part].flatten())
        scores[answers.part].view(-1)[found] = answers.score[position[found]]
    return scores


def rank_against(scores: Tensor) -> Tensor:
    """OGB's rank of the first column of `scores` against the others."""
    return mean_rank(scores[:, 1:], scores[:, 0])


def abstention(outcomes: list[Outcome], calibrated: bool) -> dict[str, object]:
    """Precision of top answers against the share of queries that are answered."""
    correct = torch.cat([outcome.correct for outcome in outcomes])
    probability = torch.cat([outcome.probability for outcome in outcomes])
    queries = max(sum(outcome.queries for outcome in outcomes), 1)

    def at(threshold: float) -> dict[str, float]:
        answered = correct[probability >= threshold]
        precision, rate = int(answered.sum()) / max(len(answered), 1), len(answered) / queries
        qa_score = 2 * precision * rate / max(precision + rate, 1e-12)
        return {"precision": precision, "answer_rate": rate, "qa_score": qa_score}

    if not calibrated:
        return {**at(0.5)}
    curve = [{"threshold": threshold, **at(threshold)} for threshold in THRESHOLDS]
    return {"calibration_error": calibration_error(probability, correct), "curve": curve}
