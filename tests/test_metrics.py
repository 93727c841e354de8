import math
import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.graphs import random_triples
from torch_mhr import metrics
from torch_mhr.errors import InputError
from torch_mhr.graph.index import TripleSet


def ranks_of(triples, scored, known):
    queries = sorted({(h, r) for h, r, _ in triples})
    rows = [(n, node, s) for n, q in enumerate(queries) for node, s in scored.get(q, {}).items()]
    query, node, score = torch.tensor(rows).view(-1, 3).t()
    asked = torch.tensor([queries.index(triple[:2]) for triple in triples])
    facts = TripleSet(torch.tensor(triples + known).t(), 8, 2)
    arguments = asked, query.long(), node.long(), score.float(), facts
    return metrics.ranks_among(torch.tensor(triples).t(), *arguments).tolist()


def test_worked_ranks_with_a_filter_a_tie_and_a_miss():
    scored = {(0, 0): {1: 0.9, 2: 0.8, 3: 0.5, 4: 0.5, 5: 0.1}}
    ranks = ranks_of([(0, 0, 3), (0, 0, 5), (0, 0, 6), (1, 0, 2)], scored, known=[(0, 0, 1)])
    assert ranks == [2.5, 3, math.inf, math.inf]
    assert metrics.summarize(torch.tensor(ranks)) == pytest.approx(
        {"mrr": (1 / 2.5 + 1 / 3) / 4, "hits@1": 0, "hits@3": 0.5, "hits@10": 0.5, "queries": 4}
    )


@given(st.integers(0, 1000))
def test_ranks_match_counting(seed):
    rng = random.Random(seed)
    triples, known = random_triples(8, 2, 12, seed), random_triples(8, 2, 20, seed + 1)
    scored = {
        (h, r): {node: rng.randrange(-2, 2) for node in rng.sample(range(8), rng.randrange(9))}
        for h, r, _ in triples
    }

    def plain(h, r, t):
        own = scored[h, r]
        rivals = [s for node, s in own.items() if (h, r, node) not in triples + known]
        if t not in own:
            return math.inf
        return 1 + sum(s > own[t] for s in rivals) + rivals.count(own[t]) / 2

    assert ranks_of(triples, scored, known) == [plain(*triple) for triple in triples]


def test_a_nan_score_is_an_error():
    with pytest.raises(InputError, match="NaN"):
        ranks_of([(0, 0, 1)], {(0, 0): {1: math.nan}}, [])


def test_calibration_error_of_worked_bins():
    probability, correct = torch.tensor([0.95, 0.95, 0.25, 0.25]), torch.tensor([1, 0, 0, 0])
    assert metrics.calibration_error(probability, correct) == pytest.approx((0.45 + 0.25) / 2)
