"""What a walker is trained on: REINFORCE on sampled paths, or the likelihood of searched ones."""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_mhr import rewards
from torch_mhr.segments import arange_like, pick, segment_logsumexp, segment_sum
from torch_mhr.settings import WalkerSettings
from torch_mhr.walk.episode import Episode
from torch_mhr.walk.search import Goal, search


class Samples(NamedTuple):
    """`num_rollouts` consecutive rows a query."""

    edges: Tensor  # [paths, T]
    log_prob: Tensor  # [paths, T]
    entropy: Tensor  # the mean over paths and steps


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
    steps = len(prefix) * settings.max_hops
    return Samples(torch.stack(edges, 1), torch.stack(log_probs, 1), entropy / steps)


def method_reward(settings: WalkerSettings, paths: rewards.Rollouts) -> Tensor:
    """The reward that goes with the settings: No-Answer's, Multi-Hop's or RL-MHR's (eq. 7)."""
    s, at_answer = settings, paths.at_answer
    if s.no_answer:
        return rewards.ternary_reward(at_answer, paths.declined, s.positive, s.negative)
    if s.self_loop == "no-op":
        return rewards.terminal_reward(at_answer, paths.worth)
    return rewards.worth_trying_reward(at_answer, paths.worth) + rewards.stop_signal_reward(
        at_answer, paths.stopped, s.positive, s.encourage, s.negative, s.hop_penalty
    )


def discounted_returns(reward: Tensor, discount: float) -> Tensor:
    """G_t = Σ_k discount^k · reward_(t+k), [paths, T]."""
    step = torch.arange(reward.size(1), device=reward.device)
    return reward @ (discount ** (step[:, None] - step).clamp(min=0).to(reward)).tril()


def reinforce_loss(
    settings: WalkerSettings, samples: Samples, reward: Tensor, moving_average: Tensor
) -> Tensor:
    """Eq. 8. `moving_average` is the running baseline, which this updates."""
    weight = discounted_returns(reward.detach().to(samples.log_prob), settings.discount)
    if settings.baseline == "clip":
        # Action dropout samples off-policy, where a negative weight would drive down actions
        # that are improbable already.
        weight = weight.clamp(min=0)
    elif settings.baseline == "mean" and settings.num_rollouts > 1:
        # Leaving a rollout out of its own baseline keeps the gradient unbiased.
        grouped = weight.view(-1, settings.num_rollouts, weight.size(1))
        others = (grouped.sum(1, keepdim=True) - grouped) / (settings.num_rollouts - 1)
        weight = (grouped - others).view_as(weight)
    elif settings.baseline == "moving":
        mean, weight = weight.mean(), weight - moving_average
        moving_average.lerp_(mean, 0.05)
    if settings.standardize:
        weight = weight / (weight.square().mean().sqrt() + 1e-6)
    return -(weight * samples.log_prob).sum(1).mean() - settings.entropy_weight * samples.entropy


def _gumbel(like: Tensor) -> Tensor:
    return -(-torch.rand_like(like).clamp_(min=1e-20).log()).log()


def _touching(episode: Episode, loss: Tensor) -> Tensor:
    # A search that finds nothing uses only some weights; DistributedDataParallel needs them all.
    dense = [*episode.policy.lstm.parameters(), *episode.policy.lin2.parameters()]
    return loss + 0 * sum(param.view(-1)[0] for param in dense)


def hindsight_loss(episode: Episode, tail: Tensor) -> Tensor:
    """-log of the total probability of the paths that a search towards the answer finds."""
    settings, graph = episode.settings, episode.graph
    ends = search(episode, settings.num_rollouts, Goal(tail, lambda x: x + _gumbel(x)))
    hops = ends.hops(graph, arange_like(ends.query))
    total = segment_logsumexp(ends.log_prob - settings.hop_penalty * hops, ends.query, len(tail))
    return _touching(episode, -total[total.isfinite()].sum() / len(tail))


def imitation_loss(episode: Episode, tail: Tensor) -> Tensor:
    """Supervision by random paths to the answer, or by NO_ANSWER where there is none."""
    ends = search(episode, episode.settings.num_rollouts, Goal(tail, torch.rand_like))
    found = torch.bincount(ends.query, minlength=len(tail))
    log_prob = segment_sum(ends.log_prob, ends.query, len(tail)) / found.clamp(min=1)
    if episode.settings.no_answer:
        first = episode.actions(episode.start())
        log_prob = log_prob.where(found > 0, first.choice.log_prob(first.stops + 1))
    return _touching(episode, -log_prob.mean())
