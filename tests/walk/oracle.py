"""Eqs. 1 and 2 written plainly: torch's own LSTM, and a padded matrix of action embeddings."""

import torch

from tests.graphs import directed


class Oracle:
    def __init__(self, walker, triples):
        self.policy, self.relations = walker.policy, walker.num_relations
        self.hops, self.stop = walker.settings.max_hops, 2 * walker.num_relations
        self.edges = directed(triples, self.relations)

    def embed(self, rel, node):
        return torch.cat(
            [self.policy.rel_emb.weight[rel], self.policy.encoder.node_emb.weight[node]]
        )

    def lstm(self, sequence):
        own = self.policy.history
        plain, weights = torch.nn.LSTM(2 * own.width, own.width, own.num_layers), {}
        for name, value in own.named_parameters():
            if name.startswith("bias"):
                weights |= {name.replace("_", "_ih_"): value, name.replace("_", "_hh_"): 0 * value}
            else:
                weights[name] = value
        return torch.func.functional_call(plain, weights, sequence)[0][-1]

    def network(self, state):
        own = self.policy.action_net
        return own.weight2 @ (own.weight1 @ state + own.bias1).relu() + own.bias2

    def legal(self, head, rel, path, tail):
        node = path[-1][1] if path else head
        edges = self.edges
        if tail is not None:
            edges = edges - {(head, rel, tail), (tail, (rel + self.relations) % self.stop, head)}
        actions = [(self.stop, node), *sorted((r, t) for h, r, t in edges if h == node)]
        if tail is not None and len(path) == self.hops - 1:
            others = {t for h, r, t in self.edges if (h, r) == (head, rel)} - {tail}
            actions = [action for action in actions if action[1] not in others] or actions[:1]
        return actions

    def step(self, head, rel, path, tail=None):
        policy, history = self.policy, [(self.policy.start, head), *path]
        hidden = self.lstm(torch.stack([self.embed(*action) for action in history]))
        state = [hidden, policy.encoder.node_emb.weight[history[-1][1]], policy.rel_emb.weight[rel]]
        x = self.network(torch.cat(state))
        actions = self.legal(head, rel, path, tail)
        padding = 40 - len(actions)
        matrix = torch.stack([self.embed(*action) for action in actions + [(0, 0)] * padding])
        logits = (matrix @ x).masked_fill(torch.arange(40) >= len(actions), -torch.inf)
        return dict(zip(actions, logits.log_softmax(0), strict=False))

    def every_path(self, head, rel, tail=None, cut=False, path=(), log_probs=()):
        """Yields each T-step path, or each path up to its first STOP, with its steps' log p."""
        if len(path) == self.hops or (cut and path and path[-1][0] == self.stop):
            yield path, torch.stack(log_probs)
            return
        for action, value in self.step(head, rel, path, tail).items():
            yield from self.every_path(head, rel, tail, cut, (*path, action), (*log_probs, value))


def sharpen(walker):
    """Fresh weights give a nearly uniform policy, which would hide most mistakes."""
    for param in walker.parameters():
        torch.nn.init.normal_(param, std=0.6)
    return walker


def gradient(walker, loss):
    grads = torch.autograd.grad(loss, list(walker.parameters()), materialize_grads=True)
    return torch.cat([grad.to_dense().flatten() for grad in grads])
