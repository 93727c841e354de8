import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric.data import Data

from tests.graphs import family_splits, graph_of, random_triples
from torch_mhr import MHRWalker, load_kg
from torch_mhr.data import split_triples
from torch_mhr.errors import InputError

SMALL = {"hidden_channels": 8, "num_layers": 1}


def steps_taken(paths):
    before = torch.cat([paths.head_index[:, None], paths.step_node[:, :-1]], dim=1)
    steps = torch.stack([before, paths.step_rel, paths.step_node], dim=2).view(-1, 3)
    return set(map(tuple, steps.tolist()))


@pytest.mark.parametrize("query", [(0, 0, 1), (1, 2, 0), (3, 0, 3)])
def test_training_never_walks_the_query_edge_its_inverse_or_a_duplicate(query):
    triples = [(0, 0, 1), (0, 0, 1), (0, 1, 1), (1, 1, 2), (2, 1, 0), (3, 0, 3), (3, 1, 0)]
    walker = MHRWalker(
        graph_of(triples), num_rollouts=3000, max_hops=4, action_dropout=0.9, **SMALL
    )
    taken = steps_taken(walker.rollouts(*torch.tensor([query]).t()))
    head, rel, tail = query
    assert not taken & {query, (tail, (rel + 2) % 4, head)}
    assert {(0, 1, 1), (1, 3, 0)} <= taken


def test_other_known_answers_are_hidden_at_the_last_step_only():
    walker = MHRWalker(graph_of([(0, 0, 1), (0, 0, 2), (2, 1, 1)]), num_rollouts=2000, **SMALL)
    visited = walker.rollouts(*torch.tensor([[0], [0], [1]])).step_node == 2
    assert visited[:, 0].any() and not visited[:, -1].any()


def test_twins_are_hidden_together():
    pairs = {(h, t) for h, _, t in random_triples(200, 1, 400) if h < t}
    triples = [edge for h, t in sorted(pairs) for edge in ((h, 0, t), (t, 1, h))]
    walker = MHRWalker(graph_of(triples), max_hops=1, **SMALL)
    assert not walker.rollouts(*torch.tensor(triples).t()).at_answer.any()


@pytest.mark.parametrize("sparse", [False, True])
def test_the_plain_loop_learns_the_rule(sparse):
    data = load_kg(**family_splits())
    walker = MHRWalker(data, sparse=sparse, hidden_channels=16, num_layers=1, num_rollouts=8)
    train, optimizer = split_triples(data, "train"), walker.optimizer(0.02)
    citizenship = train[:, train[1] == data.relation_names.index("citizen_of")]
    for _ in range(12):
        for batch in walker.loader(*citizenship, inverses=False, batch_size=32, shuffle=True):
            optimizer.zero_grad()
            walker.loss(*batch).backward()
            optimizer.step()
    assert walker.policy.encoder.node_emb.weight.grad.is_sparse == sparse
    assert walker.test(*split_triples(data, "test"))["mrr"] > 0.9


def test_a_reward_of_ones_own_drives_training():
    data = graph_of(random_triples(9, 2, 30), 9)
    walker = MHRWalker(
        data, reward=lambda paths: paths.stopped.float(), action_dropout=0.0, **SMALL
    )
    optimizer = torch.optim.Adam(walker.parameters(), 0.05)
    for _ in range(30):
        optimizer.zero_grad()
        walker(*walker.triples).backward()
        optimizer.step()
    assert walker.rollouts(*walker.triples).stopped.float().mean() > 0.9
    walker.reward = lambda paths: paths.worth
    with pytest.raises(InputError, match="reward must return shape"):
        walker.loss(*walker.triples)


def test_testing_a_training_triple_hides_it():
    walker = MHRWalker(graph_of([(0, 0, 1), (2, 0, 3)]), **SMALL)
    assert walker.test(*walker.triples)["mrr"] == 0


def test_no_tensor_grows_with_the_graph():
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            out = func(*args, **(kwargs or {}))
            if isinstance(out, torch.Tensor) and out.layout == torch.strided and not func.is_view:
                Largest.size = max(Largest.size, out.numel())
            return out

    walker = MHRWalker(graph_of(random_triples(50, 2, 200), 400_000), sparse=True, **SMALL)
    batch = walker.triples[:, :16]
    with Largest():
        walker.loss(*batch).backward()
        walker(*batch[:2], beam_size=8)
    assert 0 < Largest.size < 100_000


def test_a_head_without_edges_and_an_empty_batch_get_no_paths():
    walker = MHRWalker(graph_of([(0, 0, 1)], 3), **SMALL)
    assert len(walker(torch.tensor([2]), torch.tensor([0]))) == 0
    assert walker(torch.tensor([2, 0]), torch.tensor([0, 0])).query.unique().tolist() == [1]
    assert len(walker(torch.tensor([]).long(), torch.tensor([]).long())) == 0


@pytest.mark.parametrize(
    ("head", "rel", "message"),
    [
        (torch.tensor([[0]]), torch.tensor([0]), "head_index must have one dimension"),
        (torch.tensor([0.0]), torch.tensor([0]), "head_index must hold int"),
        (torch.tensor([2]), torch.tensor([0]), "head_index holds 2"),
        (torch.tensor([0]), torch.tensor([-1]), "rel_type holds -1"),
        (torch.tensor([0]), torch.tensor([0, 1]), "rel_type has 2 ids"),
        ([0], torch.tensor([0]), "head_index must be a tensor"),
    ],
)
def test_bad_ids_name_the_argument(head, rel, message):
    with pytest.raises(InputError, match=message):
        MHRWalker(graph_of([(0, 0, 1)]), **SMALL)(head, rel)


def test_bad_graphs_and_settings_are_named():
    empty = Data(edge_index=torch.zeros(2, 0).long(), edge_type=torch.zeros(0).long(), num_nodes=2)
    with pytest.raises(InputError, match="data"):
        MHRWalker(empty)
    with pytest.raises(InputError, match="max_hops must be a whole number"):
        MHRWalker(graph_of([(0, 0, 1)]), max_hops=0)
    with pytest.raises(InputError, match="did you mean 'num_rollouts'"):
        MHRWalker(graph_of([(0, 0, 1)]), num_rolouts=3)
