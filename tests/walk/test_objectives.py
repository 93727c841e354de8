import pytest
import torch

from tests.graphs import graph_of, random_triples
from tests.walk.oracle import Oracle, gradient, sharpen
from torch_mhr import MHRWalker
from torch_mhr.nn.rows import Rows
from torch_mhr.rewards import stop_signal_reward
from torch_mhr.search import Samples, sample_paths
from torch_mhr.settings import WalkerSettings
from torch_mhr.walk import objectives

TINY = [(0, 0, 1), (1, 1, 2), (0, 2, 2), (0, 1, 3), (3, 0, 2), (0, 2, 3)]
NO_TWINS = torch.zeros(2, 0, dtype=torch.long)


def make(triples, num_nodes=None, **settings):
    settings = {"hidden_channels": 5, "num_layers": 2, "dropout": 0.0} | settings
    walker = sharpen(MHRWalker(graph_of(triples, num_nodes), twins=NO_TWINS, **settings))
    return walker, Oracle(walker, triples)


@pytest.mark.parametrize(
    ("nodes", "relations"), [(4, 1), (6, 3), (150, 60)], ids=["folded", "dense", "sampled"]
)
@pytest.mark.parametrize("sparse", [False, True])
def test_log_probabilities_entropy_and_gradients_match_padded_eq_2(nodes, relations, sparse):
    triples = random_triples(nodes, relations, 3 * nodes)
    walker, oracle = make(triples, nodes, num_rollouts=3, sparse=sparse, hidden_channels=8)
    batch = torch.tensor(triples[:12]).t()
    samples = sample_paths(walker.episode(*batch)[0])
    plain, entropy = [], []
    for number, (rels, nodes) in enumerate(zip(samples.rel, samples.node, strict=True)):
        head, rel, tail = triples[number // 3]
        path = list(zip(rels.tolist(), nodes.tolist(), strict=True))
        for step in range(3):
            options = oracle.step(head, rel, path[:step], tail)
            plain.append(options[path[step]])
            entropy.append(-sum(value * value.exp() for value in options.values()))
    plain, entropy, weight = torch.stack(plain), torch.stack(entropy).mean(), torch.randn(108)
    assert torch.allclose(samples.log_prob.flatten(), plain, atol=1e-4)
    assert torch.allclose(samples.entropy, entropy, atol=1e-4)
    ours = gradient(walker, samples.log_prob.flatten() @ weight + 50 * samples.entropy)
    assert torch.allclose(ours, gradient(walker, plain @ weight + 50 * entropy), atol=2e-3)


@pytest.mark.parametrize("baseline", ["none", "mean"])
def test_sampled_gradient_approaches_the_exact_one(baseline):
    options = {"action_dropout": 0.0, "entropy_weight": 0.0, "discount": 0.9, "max_hops": 2}
    walker, oracle = make(TINY, num_rollouts=4000, baseline=baseline, **options)
    exact = 0
    for path, log_probs in oracle.every_path(0, 2, tail=2):
        rel, node = torch.tensor(path).t()
        first, second = stop_signal_reward(node[None] == 2, rel[None] == 6)[0]
        returns = torch.stack([first + 0.9 * second, second])
        exact = exact - log_probs.sum().exp().detach() * (returns @ log_probs)
    exact = gradient(walker, exact)
    sampled = gradient(walker, walker.loss(*torch.tensor([[0, 2, 2]] * 50).t()))
    assert (sampled - exact).norm() < 0.03 * exact.norm()


def test_a_terminal_reward_gives_the_gradient_of_the_chance_of_success():
    options = {"action_dropout": 0.0, "entropy_weight": 0.0, "discount": 1.0, "max_hops": 2}
    walker, oracle = make(TINY, num_rollouts=4000, self_loop="no-op", baseline="mean", **options)
    paths = oracle.every_path(0, 2, tail=2)
    exact = gradient(walker, -sum(steps.sum().exp() for path, steps in paths if path[-1][1] == 2))
    sampled = gradient(walker, walker.loss(*torch.tensor([[0, 2, 2]] * 50).t()))
    assert (sampled - exact).norm() < 0.03 * exact.norm()


def test_action_dropout_gives_each_rollout_its_own_mask():
    walker, oracle = make([(0, 0, 1), (0, 1, 2)], max_hops=2, num_rollouts=4000, action_dropout=0.5)
    stop, hop = (value.exp().item() for value in oracle.step(0, 0, (), tail=1).values())
    paths = walker.rollouts(*torch.tensor([[0, 0, 1]] * 10).t())
    # Both kept: the policy decides. One kept: that one. Neither: an even draw.
    assert paths.stopped[:, 0].float().mean() == pytest.approx(stop / 4 + 1 / 4 + 1 / 8, abs=0.01)
    assert stop + hop == pytest.approx(1)


def test_wide_hindsight_is_the_probability_of_all_paths_that_end_on_arrival():
    triples = random_triples(7, 2, 16, seed=3)
    walker, oracle = make(triples, 7, objective="hindsight", num_rollouts=500, hop_penalty=0.2)
    plain_legal = oracle.legal

    def legal(head, rel, path, tail):
        actions = plain_legal(head, rel, path, tail)
        known = path and (head, rel, path[-1][1]) in oracle.edges and path[-1][1] != tail
        hops = [action for action in actions if action[0] != 4]
        return (hops or actions) if not path or known else actions

    oracle.legal, expected = legal, []
    queries = [triple for triple in triples if triple[0] != triple[2]][:6]
    for head, rel, tail in queries:
        found = []
        for path, steps in oracle.every_path(head, rel, tail, cut=True):
            nodes = [node for r, node in path if r != 4]
            if nodes and nodes[-1] == tail and tail not in nodes[:-1]:
                found.append(steps.sum() - 0.2 * len(nodes))
        expected += [-torch.stack(found).logsumexp(0)] if found else []
    ours, expected = walker.loss(*torch.tensor(queries).t()), sum(expected) / 6
    assert torch.allclose(ours, expected, atol=1e-4)
    assert torch.allclose(gradient(walker, ours), gradient(walker, expected), atol=1e-3)


@pytest.mark.parametrize("hide_links", [False, True])
def test_hiding_an_edge_looks_the_same_as_a_graph_without_it(hide_links):
    """Otherwise the profiles and fan-outs of its two ends would give the answer away."""
    rest = [(0, 0, 1), (1, 1, 2), (0, 1, 3), (3, 0, 2), (4, 2, 1), (0, 2, 4), (4, 2, 2), (3, 2, 2)]
    links = [(0, 2, 2), (2, 0, 0)] if hide_links else [(0, 2, 2)]
    options = {"structure": True, "objective": "hindsight", "hide_links": hide_links}
    full, without = make(rest + links, **options)[0], make(rest, **options)[0]
    without.load_state_dict(full.state_dict())
    query = torch.tensor([[0], [2], [2]])
    assert full.loss(*query).item() == pytest.approx(without.loss(*query).item(), abs=1e-5)


def test_the_warm_start_teaches_paths_and_declining():
    walker, _ = make(
        [*TINY, (4, 0, 5)], no_answer=True, self_loop="no-op", max_hops=2, action_dropout=0
    )
    batch, optimizer = torch.tensor([(0, 2, 2), (4, 0, 5)]).t(), walker.optimizer(0.05)
    for _ in range(80):
        optimizer.zero_grad()
        walker.imitation_loss(*batch).backward()
        optimizer.step()
    paths = walker.rollouts(*batch)
    assert paths.at_answer[:20, -1].float().mean() > 0.9
    assert paths.declined[20:].float().mean() > 0.9


def test_standardised_returns_do_not_depend_on_the_rewards_scale():
    settings = WalkerSettings(standardize=True, baseline="none", discount=0, entropy_weight=0)
    log_prob = torch.tensor([[-1.0], [-2.0]])
    samples = Samples(log_prob.long(), log_prob.long(), log_prob, torch.zeros(()))
    for scale in (0.1, 30):
        reward = scale * torch.tensor([[1.0], [7.0]])  # the root mean square of 1 and 7 is 5
        loss = objectives.reinforce_loss(settings, samples, reward, torch.zeros(()))
        assert loss.item() == pytest.approx((1 / 5 + 2 * 7 / 5) / 2, rel=1e-4)


def test_dropout_keeps_the_mean_and_passes_no_gradient_through_dropped_units():
    walker = make(TINY, dropout=0.3)[0]
    dropped = walker.policy._dropped(Rows(torch.ones(301, 333))).table
    assert dropped.unique().tolist() == pytest.approx([0, 1 / 0.7])
    assert dropped.mean().item() == pytest.approx(1, abs=0.01)

    def log_prob():
        torch.manual_seed(1)
        episode = walker.episode(*torch.tensor(TINY).t())[0]
        actions = episode.actions(episode.start())
        return actions.choice.log_prob(actions.stops).sum()

    bias = walker.double().policy.action_net.bias1
    (grad,), before, change = torch.autograd.grad(log_prob(), bias), log_prob(), torch.randn(10)
    bias.data += 1e-6 * change
    assert (log_prob() - before).item() / 1e-6 == pytest.approx(
        (grad @ change.double()).item(), 1e-3
    )
