"""Rollouts: paths that are drawn from the policy, step by step."""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_mhr.search.episode import Episode
from torch_mhr.segments import arange_like, pick


class Samples(NamedTuple):
    """Uncut T-step paths, in `num_rollouts` consecutive rows for each query."""

    node: Tensor
    """The entity after each step, [paths, T]."""
    rel: Tensor
    """The relation of each step, [paths, T]; 2R is STOP."""
    log_prob: Tensor
    """Each step's log-probability, with its gradient, [paths, T]."""
    entropy: Tensor
    """The policy's mean entropy over paths and steps; zero unless `entropy_weight` is set."""


def sample_paths(episode: Episode) -> Samples:
    """Takes T steps in each rollout. Rollouts that have taken the same edges share a prefix."""
    settings, prefixes = episode.settings, episode.start()
    prefix = arange_like(episode.head).repeat_interleave(settings.num_rollouts)
    edges, log_probs, entropy = [], [], prefixes.log_prob.new_zeros(())
    for step in range(settings.max_hops):
        actions = episode.actions(prefixes, entropy=settings.entropy_weight > 0)
        chosen = actions.choice.draw(prefix, settings.action_dropout * episode.policy.training)
        edges.append(pick(actions.edge, chosen))
        log_probs.append(actions.choice.log_prob(chosen))
        entropy = entropy + pick(actions.choice.entropy, prefix).sum()
        if step < settings.max_hops - 1:
            chosen, prefix = chosen.unique(return_inverse=True)
            prefixes = episode.advance(prefixes, actions, chosen)
    edge, graph = torch.stack(edges, 1), episode.graph
    return Samples(
        graph.dest[edge], graph.rel[edge], torch.stack(log_probs, 1), entropy / edge.numel()
    )
