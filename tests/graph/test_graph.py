import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.graphs import directed, random_triples
from torch_mhr.errors import InputError
from torch_mhr.graph.graph import Graph
from torch_mhr.graph.index import TripleSet


def actions(graph, node):
    span = slice(graph.ptr[node], graph.ptr[node + 1])
    return list(zip(graph.rel[span].tolist(), graph.dest[span].tolist(), strict=True))


@given(st.integers(0, 1000))
def test_actions_are_stop_then_each_edge_and_inverse_once(seed):
    triples = random_triples(7, 3, 25, seed)
    graph, edges = Graph(torch.tensor(triples).t(), 8, 3), directed(triples, 3)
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
    graph = Graph(torch.tensor(triples).t(), 10, 3, max_actions=3)
    assert actions(graph, 0) == [(6, 0), (0, 3), (0, 5), (1, 7)]
    assert graph.dropped_edges == 4
    assert graph.count(torch.tensor([0]), torch.tensor([0])) == 6


def test_an_excluded_relation_is_known_but_not_walked():
    graph = Graph(torch.tensor([(0, 0, 1), (0, 1, 1)]).t(), 2, 2, exclude=[1])
    assert actions(graph, 1) == [(4, 1), (2, 0)]
    assert graph.has(*torch.tensor([[0], [1], [1]]))


def test_no_answer_is_every_entitys_second_action_and_a_dead_end():
    graph = Graph(torch.tensor([(0, 0, 1)]).t(), 2, 1, no_answer=True)
    assert actions(graph, 0) == [(2, 0), (3, 2), (0, 1)]
    assert actions(graph, 2) == [(2, 2)]


def test_stated_answers_of_a_hub_are_all_found():
    tails = torch.arange(1, 20_000, 2)
    facts = TripleSet(torch.stack([0 * tails, 0 * tails, tails]), 20_000, 1)
    nodes, zero = torch.arange(20_000), torch.tensor([0])
    assert torch.equal(facts.stated(zero, zero, 0 * nodes, nodes), tails)


def test_keys_that_would_overflow_are_refused():
    with pytest.raises(InputError, match="limit"):
        TripleSet(torch.zeros(3, 1, dtype=torch.long), 10**9, 100)


@given(st.integers(0, 1000))
def test_a_view_that_hides_an_edge_answers_as_a_graph_without_it(seed):
    triples = list(dict.fromkeys(random_triples(6, 2, 20, seed)))
    none, no = torch.zeros(0).long(), torch.zeros(3).bool()
    view = Graph(torch.tensor(triples).t(), 6, 2).hiding(
        *torch.tensor(triples[:3]).t(), none, no, no
    )
    node, rel = torch.cartesian_prod(torch.arange(6), torch.arange(4)).t()
    for number in range(3):
        rest = torch.tensor(triples[:number] + triples[number + 1 :]).t()
        without, query = view.with_triples(rest), torch.full_like(node, number)
        for ask in (
            lambda graph, query: (graph.count(node, rel, query), graph.degree(node, query)),
            lambda graph, query: (
                graph.answers(node, rel, query=query),
                graph.profile(node, query),
            ),
            lambda graph, query: (graph.between(node, rel, query), graph.edges_of(node, query)),
        ):
            torch.testing.assert_close(ask(view, query), ask(without, None))
        action = torch.arange(len(view.rel))
        query = torch.full_like(action, number)
        source = torch.repeat_interleave(view.ptr.diff())
        kept = ~torch.isin(action, view.hides(source, view.rel, view.dest, query))
        assert torch.allclose(view.fan(action, query)[kept], without.fan_out, atol=1e-6)
        assert torch.allclose(view.fan(action, query, True)[kept], without.fan_in, atol=1e-6)
        assert torch.equal(without.adding(torch.tensor([triples[number]]).t()).keys, view.keys)
