"""What a walker is trained on: REINFORCE on sampled paths, or the likelihood of searched ones."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_mhr import rewards
from torch_mhr.errors import InputError
from torch_mhr.graph.checks import check_shape
from torch_mhr.kge import Scorer
from torch_mhr.modes import full_precision
from torch_mhr.optim.distributed import world_size
from torch_mhr.search import Episode, Goal, Samples, beam_search, sample_paths
from torch_mhr.segments import Segments, arange_like, segment_logsumexp, segment_sum
from torch_mhr.settings import ObjectiveSettings, WalkerSettings, check_parts

Objective = Callable[[Episode, Tensor], Tensor]
"""Maps a batch's episode, in which each query's own edge is hidden, and its answers to a loss."""


def loss(walker: Any, episode: Episode, tail: Tensor, objective: Objective | None = None) -> Tensor:
    """`objective`, by default the walker's, with every weight that several processes share."""
    check_parts(walker.settings, {}, reward=walker.reward)  # it may have been set since
    built_in: Any = {"reinforce": partial(_reinforce, walker), "hindsight": hindsight_loss}
    objective = objective or walker.objective or built_in.get(walker.settings.objective)
    if objective is None:
        raise InputError("this walker has an objective of your own: pass it as objective")
    value = objective(episode, tail)
    if not isinstance(value, Tensor) or value.dim():
        raise InputError("objective must return a loss: a tensor with no dimensions")
    if world_size() == 1:
        return value
    # A search that finds nothing uses only some weights; DistributedDataParallel needs them all.
    dense = [part for part in walker.modules() if not getattr(part, "sparse", False)]
    params = (param for part in dense for param in part.parameters(recurse=False))
    return value + 0 * sum(param.view(-1)[0] for param in params)


def _reinforce(walker: Any, episode: Episode, tail: Tensor) -> Tensor:
    samples = sample_paths(episode)
    with full_precision():
        paths = described(episode, tail, samples, walker.scorer)
        reward = (walker.reward or partial(method_reward, walker.settings))(paths)
        check_shape("reward", reward, *samples.node.shape)
        return reinforce_loss(walker.settings, samples, reward, walker.moving_average)


def described(
    episode: Episode, tail: Tensor, samples: Samples, scorer: Scorer | None
) -> rewards.Rollouts:
    """What a reward sees of `samples`."""
    segments = Segments.from_counts(torch.full_like(tail, episode.settings.num_rollouts))
    node, rel = samples.node, samples.rel
    declined = (rel == episode.graph.stop + 1).any(1)
    worth = torch.zeros(len(node), device=node.device)
    if scorer is not None and episode.settings.worth_trying:
        last = node[:, -1].masked_fill(declined, 0)
        worth = scorer.worth(episode.head, episode.rel, segments, last) * ~declined
    queries = map(segments.spread, (episode.head, episode.rel, tail))
    return rewards.Rollouts(*queries, node, rel, rel == episode.graph.stop, declined, worth)  # type: ignore[call-arg]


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
    settings: ObjectiveSettings, samples: Samples, reward: Tensor, moving_average: Tensor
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


def hindsight_loss(episode: Episode, tail: Tensor) -> Tensor:
    """-log of the total probability of the paths that a search towards the answer finds."""
    settings, graph = episode.settings, episode.graph
    tree = beam_search(episode, settings.num_rollouts, Goal(tail, lambda x: x + _gumbel(x)))
    hops = tree.hops(graph, arange_like(tree.query))
    total = segment_logsumexp(tree.log_prob - settings.hop_penalty * hops, tree.query, len(tail))
    return -total[total.isfinite()].sum() / len(tail)


def imitation_loss(episode: Episode, tail: Tensor) -> Tensor:
    """Supervision by random paths to the answer, or by NO_ANSWER where there is none."""
    tree = beam_search(episode, episode.settings.num_rollouts, Goal(tail, torch.rand_like))
    found = torch.bincount(tree.query, minlength=len(tail))
    log_prob = segment_sum(tree.log_prob, tree.query, len(tail)) / found.clamp(min=1)
    if episode.settings.no_answer:
        first = episode.actions(episode.start())
        log_prob = log_prob.where(found > 0, first.choice.log_prob(first.stops + 1))
    return -log_prob.mean()
