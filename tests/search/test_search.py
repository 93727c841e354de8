import math
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import networkx as nx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.graphs import directed, graph_of, random_triples
from tests.walk.oracle import Oracle, sharpen
from torch_mhr import MHRWalker
from torch_mhr.errors import InputError
from torch_mhr.graph.graph import Graph
from torch_mhr.search import chunks
from torch_mhr.search.routes import Neighbourhood, distances, hops_to, shortest_paths


def listed(paths, query=0):
    own = paths.query == query
    columns = paths.rel_type[own], paths.node_index[own], paths.length[own], paths.log_prob[own]
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return [(tuple(zip(r[:n], e[:n], strict=True)), value) for r, e, n, value in rows]


@pytest.mark.parametrize("self_loop", ["stop", "no-op"])
def test_a_wide_beam_finds_every_path(self_loop):
    triples = random_triples(6, 2, 9)
    walker = MHRWalker(graph_of(triples, 6), hidden_channels=5, self_loop=self_loop)
    oracle = Oracle(sharpen(walker).eval(), triples)
    paths = walker(torch.tensor([0, 3]), torch.tensor([1, 2]), beam_size=5000)
    for number, query in enumerate([(0, 1), (3, 2)]):
        expected, found = defaultdict(list), defaultdict(list)
        for path, steps in oracle.every_path(*query, cut=self_loop == "stop"):
            if hops := tuple(step for step in path if step[0] != 4):
                expected[hops].append(steps.sum().item())
        for hops, value in listed(paths, number):
            found[hops].append(value)
        assert found.keys() == expected.keys()
        for hops, values in found.items():
            assert values == pytest.approx(sorted(expected[hops], reverse=True), abs=1e-4)
    assert torch.equal(paths.answer, paths.node_index.gather(1, paths.length[:, None] - 1)[:, 0])


def test_a_narrow_beam_matches_a_plain_one():
    triples = random_triples(12, 3, 40)
    walker = sharpen(MHRWalker(graph_of(triples, 12), hidden_channels=5)).eval()
    oracle, beam, done = Oracle(walker, triples), [((), 0.0)], []
    for _ in range(3):
        grown = [
            ((*path, action), total + value.item())
            for path, total in beam
            for action, value in oracle.step(0, 1, path).items()
        ]
        done += [(path[:-1], total) for path, total in grown if path[-1][0] == 6 and path[:-1]]
        beam = sorted((g for g in grown if g[0][-1][0] != 6), key=lambda g: -g[1])[:4]
    expected = sorted(done + beam, key=lambda g: -g[1])[:4]
    found = listed(walker(torch.tensor([0]), torch.tensor([1]), beam_size=4))
    assert [path for path, _ in found] == [path for path, _ in expected]


@given(st.integers(0, 1000), st.booleans())
def test_every_path_is_made_of_training_edges(seed, structure):
    triples, train = random_triples(10, 3, 40, seed), torch.arange(40) < 25
    data = graph_of(triples, 10, 3, train_mask=train, val_mask=~train)
    walker = MHRWalker(data, hidden_channels=4, num_layers=1, structure=structure).eval()
    paths, edges = (
        walker(torch.arange(10), torch.arange(10) % 6, beam_size=9),
        directed(triples[:25], 3),
    )
    assert len(paths) > 0
    for head in range(10):
        for hops, _ in listed(paths, head):
            starts = [head, *(node for _, node in hops)]
            assert all((h, *hop) in edges for h, hop in zip(starts, hops, strict=False))


@pytest.fixture(params=[1, 2, 5])
def threads(request):
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(1)


@pytest.mark.parametrize("structure", [False, True])
def test_chunks_threads_and_shared_heads_change_no_path(monkeypatch, threads, structure):
    data = graph_of(random_triples(30, 3, 200), 30)
    walker = sharpen(MHRWalker(data, hidden_channels=4, structure=structure)).eval()
    head, rel = torch.randint(8, (40,)), torch.arange(40) % 6
    alone = [walker(h, r, beam_size=5) for h, r in zip(head.split(1), rel.split(1), strict=True)]
    for cost, fewest in ((2**20, 1), (700, 6)):
        monkeypatch.setattr(chunks, "_CPU_COST", cost)
        assert len(list(walker.search(head, rel, 5))) >= fewest
        paths = walker(head, rel, beam_size=5)
        assert paths.query.tolist() == [n for n, own in enumerate(alone) for _ in range(len(own))]
        assert torch.equal(paths.node_index, torch.cat([own.node_index for own in alone]))
        assert torch.allclose(paths.log_prob, torch.cat([own.log_prob for own in alone]), atol=1e-4)


def test_threads_pass_errors_on_and_leave_torchs_thread_count_alone(threads):
    def fail(part):
        raise InputError(f"part {part.start}")

    parts = [slice(n, n + 1) for n in range(6)]
    with pytest.raises(InputError, match="part 0"):
        chunks.side_by_side(fail, parts, threads)
    assert chunks.side_by_side(lambda _: torch.get_num_threads(), parts, threads) == [1] * 6
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.get_num_threads).result() == torch.get_num_threads() == threads


@given(st.integers(0, 1000))
def test_distances_and_reach_match_networkx(seed):
    triples = random_triples(20, 2, 22, seed)
    plain = nx.Graph([(h, t) for h, _, t in triples])
    plain.add_nodes_from(range(20))
    lengths = nx.single_source_shortest_path_length(plain, 0)
    expected = torch.tensor([min(lengths.get(node, 6), 6) for node in range(20)])
    graph, nodes = Graph(torch.tensor(triples).t(), 20, 2), torch.arange(20)
    assert torch.equal(distances(graph, nodes, 0 * nodes, 5), expected)
    exact, limited = (Neighbourhood(graph, nodes[:1], 3, limit) for limit in (999, 2))
    assert torch.equal(exact.within(3, 0 * nodes, nodes), expected <= 3)
    assert limited.within(3, 0 * nodes, nodes)[expected <= 3].all()


def test_a_beam_past_the_limit_is_refused():
    walker = MHRWalker(
        graph_of([(0, 0, n) for n in range(1, 9000)]),
        hidden_channels=2,
        num_layers=1,
        max_actions=None,
    )
    with pytest.raises(InputError, match="lower beam_size"):
        walker(torch.tensor([0]), torch.tensor([0]), beam_size=10_000)


@given(st.integers(0, 1000))
def test_shortest_paths_are_networkxs_and_avoid_hubs(seed):
    triples = random_triples(16, 2, 24, seed)
    plain, edges = nx.Graph([(h, t) for h, _, t in triples]), directed(triples, 2)
    plain.add_nodes_from(range(16))
    head, query, tail = torch.tensor([0, 1]), torch.arange(2).repeat(14), torch.arange(4, 32) // 2
    paths = shortest_paths(Graph(torch.tensor(triples).t(), 16, 2), head, query, tail, 3)

    def crowding(nodes):
        return math.prod(sum(edge[0] == node for edge in edges) for node in nodes[:-1])

    for number, (start, end) in enumerate(zip(query.tolist(), tail.tolist(), strict=True)):
        if end not in nx.ego_graph(plain, start, radius=3):
            assert not listed(paths, number)
            continue
        ((hops, log_prob),) = listed(paths, number)
        nodes, best = (
            [start, *(node for _, node in hops)],
            [*nx.all_shortest_paths(plain, start, end)],
        )
        assert nodes in best and all(
            (h, *hop) in edges for h, hop in zip(nodes, hops, strict=False)
        )
        assert math.exp(-log_prob) == pytest.approx(min(map(crowding, best)), rel=1e-4)


def test_a_chunk_that_runs_out_of_memory_is_split():
    walker = MHRWalker(graph_of(random_triples(30, 3, 200), 30), hidden_channels=4)
    head, rel = torch.arange(30), torch.arange(30) % 6
    expected = walker(head, rel, beam_size=5)

    def small_device(_, inputs):
        if len(inputs[1].table) > 3:
            raise torch.OutOfMemoryError("CUDA out of memory")

    walker.policy.register_forward_pre_hook(small_device)
    assert torch.equal(walker(head, rel, beam_size=5).node_index, expected.node_index)


@given(st.integers(0, 1000))
def test_hops_past_a_hidden_edge_match_networkx(seed):
    triples = [
        triple
        for triple in dict.fromkeys(random_triples(12, 1, 16, seed))
        if triple[0] != triple[2]
    ]
    head, rel, tail = torch.tensor(triples[:2]).t()
    view = Graph(torch.tensor(triples).t(), 12, 1).hiding(
        head, rel, tail, rel[:0], rel > 0, rel > 0
    )
    for number, start in enumerate(head.tolist()):
        plain = nx.Graph([(h, t) for h, _, t in triples[:number] + triples[number + 1 :]])
        plain.add_node(start)
        lengths, nodes = nx.single_source_shortest_path_length(plain, start, 4), torch.arange(12)
        nodes = nodes[nodes != start]
        found = hops_to(view, head, torch.full_like(nodes, number), nodes, 4)
        assert found.tolist() == [lengths.get(node, 0) for node in nodes.tolist()]
