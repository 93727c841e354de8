"""The default parts against plain torch modules, and parts of one's own."""

import pytest
import torch
from torch import nn

from tests.graphs import directed, graph_of, random_triples
from tests.parts import Bilinear, Recording
from tests.walk.oracle import Oracle, gradient, sharpen
from torch_mhr import MHRWalker
from torch_mhr.errors import InputError
from torch_mhr.search import sample_paths

TRIPLES = list(dict.fromkeys(random_triples(9, 2, 30)))
NO_TWINS = torch.zeros(2, 0, dtype=torch.long)


def make(**options):
    options = {"hidden_channels": 6, "dropout": 0.0, "twins": NO_TWINS} | options
    return MHRWalker(graph_of(TRIPLES, 9), **options)


def test_a_policy_with_structure_matches_a_plain_one():
    """Profiles, the start from the query's relation, and the three cues."""
    walker = sharpen(make(structure=True, entity_embeddings=False, num_layers=2, num_rollouts=2))
    policy, oracle, plain = walker.policy, Oracle(walker, TRIPLES), []
    queries = [triple for triple in TRIPLES if triple[0] != triple[2]][:8]
    samples = sample_paths(walker.episode(*torch.tensor(queries).t())[0])
    for row, (rels, nodes) in enumerate(zip(samples.rel, samples.node, strict=True)):
        head, rel, tail = queries[row // 2]
        edges = directed(TRIPLES, 2) - directed([queries[row // 2]], 2)

        def fan(node, r, edges=edges):
            return sum(edge[:2] == (node, r) for edge in edges)

        def entity(node):
            count, table = (
                torch.tensor([fan(node, r) for r in range(4)]),
                policy.encoder.profile_emb,
            )
            weight = count.log1p() / (count.log1p().square().sum() + 1).sqrt()
            return weight @ table[:4] + count.sum().log1p() / 4 * table[4]

        def embed(r, node):
            return torch.cat([policy.rel_emb.weight[r], entity(node)])

        path = list(zip(rels.tolist(), nodes.tolist(), strict=True))
        for step in range(3):
            history = [(rel, head), *path[:step]]
            here, before = history[-1][1], history[-2][1] if step else None
            hidden = oracle.lstm(torch.stack([embed(*move) for move in history]))
            x = oracle.network(torch.cat([hidden, entity(here), policy.rel_emb.weight[rel]]))
            actions = oracle.legal(head, rel, path[:step], tail)
            cues = [[max(fan(here, r), 1), t == head, t == before] for r, t in actions]
            cues = torch.tensor(cues).float()
            cues[:, 0].log_()
            logits = torch.cat([torch.stack([embed(*action) for action in actions]), cues], 1) @ x
            plain.append(logits.log_softmax(0)[actions.index(path[step])])
    plain, weight = torch.stack(plain), torch.randn(48)
    assert torch.allclose(samples.log_prob.flatten(), plain, atol=1e-4)
    ours = gradient(walker, samples.log_prob.flatten() @ weight)
    assert torch.allclose(ours, gradient(walker, plain @ weight), atol=2e-3)


def test_torchs_own_cell_and_a_plain_action_net_give_the_default_policy():
    tuned = sharpen(make(num_layers=1))
    cell, weights = nn.LSTMCell(12, 6), tuned.policy.history.state_dict()
    cell.weight_ih.data, cell.weight_hh.data = weights["weight_ih_l0"], weights["weight_hh_l0"]
    cell.bias_ih.data, cell.bias_hh.data = weights["bias_l0"], torch.zeros(24)

    class Plain(nn.Module):
        def forward(self, context, action, prefix):
            x = torch.stack([Oracle(tuned, TRIPLES).network(row) for row in context])
            return (x[prefix] * action).sum(1)

    plain = make(history=cell, action_net=Plain())
    plain.policy.rel_emb, plain.policy.encoder = tuned.policy.rel_emb, tuned.policy.encoder
    batch = torch.tensor(TRIPLES).t()
    losses = [(torch.manual_seed(0), walker.loss(*batch))[1] for walker in (tuned, plain)]
    assert torch.allclose(*losses, atol=1e-4)
    first, second = (walker(*batch[:2], beam_size=5) for walker in (tuned, plain))
    assert torch.equal(first.node_index, second.node_index)
    assert torch.allclose(first.log_prob, second.log_prob, atol=1e-4)


@pytest.mark.parametrize("structure", [False, True])
def test_own_parts_give_a_path_the_same_probability_in_training_and_in_search(structure):
    parts = {"history": nn.GRUCell(12, 6), "encoder": Recording(9, 4, 6), "action_net": Bilinear(6)}
    walker = sharpen(make(structure=structure, self_loop="no-op", num_rollouts=30, **parts))
    head, rel, tail = torch.tensor(TRIPLES[:1]).t()
    samples = sample_paths(walker.episode(head, rel, tail)[0])
    found = next(walker.search(head, rel, 10**4, skip_known=True, hide=tail))
    moved = (samples.rel != 4).any(1)
    gaps = samples.log_prob.sum(1)[moved, None] - found.tree.log_prob
    same_end = samples.node[moved, -1:] == found.tree.answer
    assert moved.any() and ((gaps.abs() < 1e-4) & same_end).any(1).all()
    walker.loss(*torch.tensor(TRIPLES[:8]).t()).backward()
    assert all(p.grad.abs().sum() > 0 for part in parts.values() for p in part.parameters())


def test_an_encoder_gets_the_walked_graph_less_every_edge_that_the_batch_hides():
    triples = [(0, 0, 1), (1, 1, 0), (1, 0, 2), (2, 0, 3), (3, 2, 0), (0, 0, 2)]
    encoder, twins = Recording(4, 6, 6), torch.tensor([[0, 4, 1, 3], [4, 0, 3, 1]])
    options = {"encoder": encoder, "hidden_channels": 6, "twins": twins, "exclude_relations": [2]}
    walker, batch = (
        MHRWalker(graph_of(triples), **options),
        torch.tensor([(0, 0, 1), (3, 3, 2)]).t(),
    )
    for call in (walker.loss, walker.imitation_loss, walker.test):
        encoder.seen.clear()
        call(*batch)
        assert encoder.seen == [directed([(1, 0, 2), (0, 0, 2)], 3)]
    walker(*batch[:2])
    assert encoder.seen[-1] == directed([*triples[:4], triples[5]], 3)


def test_hooks_fire_on_every_module_in_training_and_in_search():
    walker, fired = make(structure=True), set()
    for name, module in walker.policy.named_modules():
        module.register_forward_hook(lambda *_, name=name: fired.add(name))
    for tail in (walker.triples[2], None):
        fired.clear()
        walker(*walker.triples[:2], tail)
        assert fired == {name for name, _ in walker.policy.named_modules()}
    walker.policy.action_net.register_forward_hook(lambda _, inputs, logit: logit * 0)
    head, degree = (
        torch.tensor([0]),
        sum(edge[0] == 0 for edge in directed(TRIPLES, 2) - {(0, 0, 8)}),
    )
    choice = (episode := walker.episode(head, head, head + 8)[0]).actions(episode.start()).choice
    assert choice.log_prob(head).exp().item() == pytest.approx(1 / (degree + 1))


@pytest.mark.parametrize(
    "options",
    [{}, {"structure": True, "objective": "hindsight"}, {"history": nn.GRUCell(12, 6)}],
    ids=["rl-mhr", "guided", "gru"],
)
@pytest.mark.parametrize("nodes", [9, 400])
def test_bfloat16_autocast_trains_and_searches(options, nodes):
    data = graph_of(random_triples(nodes, 2, 3 * nodes), nodes)
    walker, kinds = MHRWalker(data, hidden_channels=6, **options), set()
    walker.policy.history.register_forward_hook(lambda _, inputs, out: kinds.add(out[0].dtype))
    queries = walker.triples[:2, :20]
    with torch.autocast("cpu", torch.bfloat16):
        loss, paths = walker.loss(*walker.triples[:, :20]), walker(*queries, beam_size=1)
    assert kinds == {torch.bfloat16} or "history" in options
    loss.backward()
    assert all(param.grad.isfinite().all() for param in walker.parameters())
    assert paths.log_prob.dtype == torch.float
    exact = walker(*queries, beam_size=1)
    same = (paths.node_index == exact.node_index).all(1)
    assert same.any() and torch.allclose(paths.log_prob[same], exact.log_prob[same], atol=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"history": nn.GRU(12, 6)}, "pass a GRUCell"),
        ({"history": nn.GRUCell(12, 5)}, r"history must return shape \[\d+, 6\]"),
        ({"history": nn.GRUCell(12, 6), "num_layers": 2}, "default history"),
        ({"history": lambda x, state: x}, "must be a torch.nn.Module"),
        ({"encoder": Recording(9, 4, 5)}, r"encoder must return shape \[9, 6\]"),
        ({"encoder": Recording(9, 4, 6), "sparse": True}, "default encoder"),
        ({"objective": "hindsight", "reward": lambda paths: 0}, "uses no reward"),
        ({"objective": lambda episode, tail: tail.float()}, "must return a loss"),
    ],
)
def test_a_part_that_cannot_be_honoured_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        make(**options).loss(*torch.tensor(TRIPLES).t())


def test_a_module_that_would_be_bypassed_is_refused():
    with pytest.raises(InputError, match="would never call 'lstm'"):
        make().policy.lstm = nn.LSTM(12, 6)
