"""Each feature's columns, worked out by hand for the query (0, r, ?).

0 -a-> 1 -b-> 3      0 -r-> 4      5 -r-> 3
0 -a-> 2 -b-> 3      0 -c-> 3      5 -a-> 1
"""

import math
from math import log

import pytest
import torch
from torch_geometric.nn import DistMult

from tests.graphs import graph_of
from torch_mhr import MHRWalker
from torch_mhr.kge import Scorer
from torch_mhr.ranking.ranker import FEATURES

A, B, C, R = range(4)
TRIPLES = [(0, A, 1), (0, A, 2), (1, B, 3), (2, B, 3), (0, R, 4), (0, C, 3), (5, R, 3), (5, A, 1)]


def columns(name, node, *extra, triples=TRIPLES):
    """Under a uniform policy, over paths of up to two hops."""
    walker = MHRWalker(graph_of(triples), hidden_channels=2, max_hops=2)
    for param in walker.parameters():
        param.data.zero_()
    found = next(walker.search(torch.tensor([0]), torch.tensor([R]))).answers()
    feature = FEATURES[name]()
    feature.prepare(walker.graph)
    place = found.node.tolist().index(node)
    values = [float(column[place]) for column in feature(found.graph, found, *extra)]
    return dict(zip(feature.columns, values, strict=True))


def test_paths():
    # Counting STOP, entities 0 to 3 have 5, 4, 3 and 5 actions.
    direct, via_1, via_2 = 1 / 5 / 5, 1 / 5 / 4, 1 / 5 / 3
    assert columns("paths", 3) == pytest.approx(
        {
            "total": log(direct + via_1 + via_2),
            "best": log(via_2),
            "behind_leader": 0,
            "path_rank": 0,
            "paths": log(3),
            "short_paths": log(4),
            # Two a-edges leave 0, two enter 1, and two b-edges enter 3.
            "rule_total": log(direct + 2 * via_1 + 2 * via_2),
            "rule_best": log(2 * via_2),
            "backward_total": log(direct + 2 * via_1 / 4 + 2 * via_2 / 2),
            "two_way_total": log(direct + via_1 * math.sqrt(2 / 4) + via_2 * math.sqrt(2 / 2)),
            "one_hop": log(direct),
            "two_hops": log(via_1 + via_2),
            "three_hops": -25,
            "more_hops": -25,
        },
        abs=1e-5,
    )
    last = columns("paths", 5)  # by 0, 1, 5 and 0, 3, 5; entities 3 and 2 lead it, and 1 ties
    assert last["behind_leader"] == pytest.approx(log((via_1 + direct) / (direct + via_1 + via_2)))


def test_embeddings():
    model = DistMult(6, 4, 2)
    model.node_emb.weight.data = torch.tensor([[1.0, 0], [0, 1], [-1, 0], [3, 4], [0, 2], [1, 1]])
    model.rel_emb.weight.data.fill_(1)
    share = 3 - log(sum(map(math.exp, (0, -1, 3, 1))))  # entities 1, 2, 3 and 5
    assert columns("embeddings", 3, Scorer(model, 6, 4)) == pytest.approx(
        {
            **{"score": 3, "score_share": share, "score_rank": 0},
            **{"reverse_score": 3, "reverse_share": share, "reverse_gap": 3 - 7},
            **dict.fromkeys(["like_answers", "most_like_answer"], 4 / 5),
            **dict.fromkeys(["like_heads", "most_like_head"], 1 / math.sqrt(2)),
            "like_head": 3 / 5,
        },
        abs=1e-5,
    )
    assert not any(columns("embeddings", 3, None).values())


def test_counts():
    # Entity 3 has b, c and r backwards. One, one and two entities have those; so many have r too.
    suits = [log(1.01 / 2), log(1.01 / 2), log(2.01 / 3)]
    assert columns("counts", 3) == pytest.approx(
        {
            **{"degree": log(5), "heads": log(2), "no_heads": 0, "room": log(0.001)},
            **{"mean_suit": sum(suits) / 3, "best_suit": max(suits), "worst_suit": min(suits)},
            **{"own_answers": 0, "is_head": 0, "link_out": log(2), "link_in": 0},
            **{"head_degree": log(5), "answers": log(2), "no_answers": 0},
        },
        abs=1e-5,
    )
