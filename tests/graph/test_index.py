import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.graphs import directed, random_triples
from torch_mhr.errors import InputError
from torch_mhr.graph.index import Facts, GraphIndex


def actions(graph, node):
    span = slice(graph.ptr[node], graph.ptr[node + 1])
    return list(zip(graph.rel[span].tolist(), graph.dest[span].tolist(), strict=True))


@given(st.integers(0, 1000))
def test_actions_are_stop_then_each_edge_and_inverse_once(seed):
    triples = random_triples(7, 3, 25, seed)
    graph, edges = GraphIndex(torch.tensor(triples).t(), 8, 3), directed(triples, 3)
    for node in range(8):
        own = sorted((r, t) for h, r, t in edges if h == node)
        assert actions(graph, node) == [(6, node), *own]
        for place, (r, t) in enumerate(own, int(graph.ptr[node]) + 1):
            assert graph.fan_out[place] == pytest.approx(math.log(sum(e[0] == r for e in own)))
            assert graph.fan_in[place] == pytest.approx(
                math.log(sum(e[1:] == (r, t) for e in edges))
            )


def test_a_hub_keeps_its_rare_relation_and_its_best_connected_neighbours():
    triples = [(0, 0, n) for n in range(1, 7)] + [(0, 1, 7), (5, 2, 8), (5, 2, 9), (3, 2, 8)]
    graph = GraphIndex(torch.tensor(triples).t(), 10, 3, max_actions=3)
    assert actions(graph, 0) == [(6, 0), (0, 3), (0, 5), (1, 7)]
    assert graph.dropped_edges == 4
    assert graph.count(torch.tensor([0]), torch.tensor([0])) == 6


def test_an_excluded_relation_is_known_but_not_walked():
    graph = GraphIndex(torch.tensor([(0, 0, 1), (0, 1, 1)]).t(), 2, 2, exclude=[1])
    assert actions(graph, 1) == [(4, 1), (2, 0)]
    assert graph.has(*torch.tensor([[0], [1], [1]]))


def test_no_answer_is_every_entitys_second_action_and_a_dead_end():
    graph = GraphIndex(torch.tensor([(0, 0, 1)]).t(), 2, 1, no_answer=True)
    assert actions(graph, 0) == [(2, 0), (3, 2), (0, 1)]
    assert actions(graph, 2) == [(2, 2)]


def test_stated_answers_of_a_hub_are_all_found():
    tails = torch.arange(1, 20_000, 2)
    facts = Facts(torch.stack([0 * tails, 0 * tails, tails]), 20_000, 1)
    nodes, zero = torch.arange(20_000), torch.tensor([0])
    assert torch.equal(facts.stated(zero, zero, 0 * nodes, nodes), tails)


def test_keys_that_would_overflow_are_refused():
    with pytest.raises(InputError, match="limit"):
        Facts(torch.zeros(3, 1, dtype=torch.long), 10**9, 100)
