"""Each feature's columns, worked out by hand for the query (0, r, ?).

0 -a-> 1 -b-> 3      0 -r-> 4      5 -r-> 3
0 -a-> 2 -b-> 3      0 -c-> 3      5 -a-> 1
"""

import math
from collections import defaultdict
from math import log

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.nn import DistMult

from tests.graphs import directed, graph_of, random_triples
from torch_mhr import MHRWalker
from torch_mhr.graph.graph import Graph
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


def test_rules():
    # a, b leads from 0 and from 5 to 3, and r holds for 5. c leads from 0 alone, so no rule has it.
    confidence = log(1 / (2 + 3) + 0.002)
    assert columns("rules", 3) == pytest.approx(
        {
            **{"confidence": confidence, "open_confidence": confidence, "behind_rules": 0},
            **{"second_confidence": log(0.002), "link_confidence": log(0.002)},
            **{"any_rule": log(-log(1 - 1 / 5) + 0.002), "best_rule_of_query": confidence},
            **{"rules": log(2), "support": log(2)},
        },
        abs=1e-5,
    )


@given(st.integers(0, 1000))
def test_rule_counts_match_brute_force(seed):
    triples = random_triples(8, 2, 11, seed)
    edges, feature, pairs = directed(triples, 2), FEATURES["rules"](), defaultdict(set)
    feature.prepare(Graph(torch.tensor(triples).t(), 8, 2))
    paths = [((node,), ()) for node in range(8)]
    for _ in range(3):
        paths = [
            ((*n, t), (*b, r)) for n, b in paths for h, r, t in edges if h == n[-1] and t not in n
        ]
        for nodes, body in paths:
            pairs[body].add((nodes[0], nodes[-1]))
    expected = [
        [support, sum(any(e[:2] == (h, rel) for e in edges) for h, _ in own), len(own)]
        for body, own in pairs.items()
        for rel in range(4)
        if body != (rel,) and (support := sum((h, rel, t) in edges for h, t in own))
    ]
    assert sorted(feature.counts.tolist()) == sorted(expected)


def test_votes():
    # Entities 0 and 5 share (a, 1), which two of the six have; all their other pairs are unique.
    rare, shared = log(6) ** 2, log(3) ** 2
    cosine = shared / math.sqrt((shared + 3 * rare) * (shared + rare))
    votes, turnout = log(cosine**2 + 0.001), log(cosine**2 + 0.05)
    assert columns("votes", 3) == pytest.approx(
        {
            **{"votes": votes, "vote_share": math.exp(votes - turnout), "vote_rank": 0},
            **{"best_voter": cosine, "voters": log(2), "behind_votes": 0, "turnout": turnout},
            **{"answer_votes": log(0.001), "best_answer": 0, "head_likeness": 0},
            **{"popularity": log(1.2 / 3), "popularity_rank": 0, "relation_size": log(3)},
            **{"tail_repeats": 0, "head_repeats": 0, "density": log(16 / 6)},
        },
        abs=1e-5,
    )
    others = [columns("votes", node) for node in (1, 2, 5)]
    assert [own["vote_rank"] for own in others] == pytest.approx([log(2)] * 3)  # they tie
    assert others[2]["head_likeness"] == pytest.approx(cosine)
