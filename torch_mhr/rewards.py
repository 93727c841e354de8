"""Rewards as pure functions of tensors, and the protocol for a reward of your own.

Every function returns one reward a step, [paths, T], so they compose by addition.
"""

from dataclasses import dataclass
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_mhr.errors import InputError


@dataclass(frozen=True)
class Rollouts:
    """Sampled T-step paths, one row each."""

    head_index: Tensor
    """The query's head, [paths]."""
    rel_type: Tensor
    """The query's relation, [paths]."""
    tail_index: Tensor
    """The query's answer, [paths]."""
    step_node: Tensor
    """The entity after each step, [paths, T]."""
    step_rel: Tensor
    """The relation of each step, [paths, T]. 2R is STOP and 2R + 1 is NO_ANSWER."""
    stopped: Tensor
    """Whether each step is the self-loop, bool [paths, T]."""
    declined: Tensor
    """Whether the path took NO_ANSWER, bool [paths]."""
    worth: Tensor
    """The scorer's opinion of the last entity, in [0, 1); zeros without a scorer. [paths]."""

    @property
    def at_answer(self) -> Tensor:
        """Whether each step ends on the answer, bool [paths, T]."""
        return self.step_node == self.tail_index[:, None]


class Reward(Protocol):
    """Any callable from `Rollouts` to float rewards [paths, T]."""

    def __call__(self, rollouts: Rollouts, /) -> Tensor: ...


def _check_steps(**masks: Tensor) -> None:
    shape = next(iter(masks.values())).shape
    for name, mask in masks.items():
        if mask.dtype != torch.bool or mask.dim() != 2 or mask.shape != shape:
            raise InputError(
                f"{name} must be bool [paths, T], alike for all arguments; "
                f"got {mask.dtype} {list(mask.shape)}"
            )


def _at_last_step(value: Tensor, like: Tensor) -> Tensor:
    if value.shape != like.shape[:1]:
        raise InputError(f"worth must have shape [{len(like)}], not {list(value.shape)}")
    return F.pad(value[:, None].float(), (like.size(1) - 1, 0))


def path_reward(
    at_answer: Tensor,
    stopped: Tensor,
    positive: float = 1.0,
    encourage: float = 1.5,
    negative: float = -0.5,
) -> Tensor:
    """Eq. 4: pays for hops towards the answer and STOPs on it, and charges for other steps."""
    _check_steps(at_answer=at_answer, stopped=stopped)
    arrived = at_answer.cumsum(1) > at_answer.long()
    stops = stopped.cumsum(1)
    after_last_stop = (stops > 0) & (stops == stops[:, -1:])
    hop = torch.where(arrived | after_last_stop, negative, positive)
    reward = torch.where(stopped, torch.where(at_answer, encourage, negative), hop)
    return (reward * at_answer.any(1, keepdim=True)).float()


def hop_penalty_reward(at_answer: Tensor, hop_penalty: float = 0.1) -> Tensor:
    """Eq. 5: charges each step before the one that first reaches the answer."""
    _check_steps(at_answer=at_answer)
    early = (at_answer.cumsum(1) == 0) & at_answer.any(1, keepdim=True)
    return early * -float(hop_penalty)


def stop_signal_reward(
    at_answer: Tensor,
    stopped: Tensor,
    positive: float = 1.0,
    encourage: float = 1.5,
    negative: float = -0.5,
    hop_penalty: float = 0.1,
) -> Tensor:
    """The stop signal, eqs. 4 and 5; zeros for a path that never reaches the answer.

    Args:
        at_answer: Whether each step ends on the answer, bool [paths, T].
        stopped: Whether each step is STOP, bool [paths, T].
    """
    reward = path_reward(at_answer, stopped, positive, encourage, negative)
    return reward + hop_penalty_reward(at_answer, hop_penalty)


def worth_trying_reward(at_answer: Tensor, worth: Tensor) -> Tensor:
    """Eq. 6: a path that never reaches the answer earns `worth` [paths] at its last step."""
    _check_steps(at_answer=at_answer)
    return _at_last_step(worth, at_answer) * ~at_answer.any(1, keepdim=True)


def terminal_reward(at_answer: Tensor, worth: Tensor) -> Tensor:
    """At the last step, 1 for a path that ends on the answer and `worth` [paths] otherwise."""
    _check_steps(at_answer=at_answer)
    otherwise = _at_last_step(worth, at_answer) * ~at_answer[:, -1:]
    return _at_last_step(at_answer[:, -1], at_answer) + otherwise


def ternary_reward(
    at_answer: Tensor, declined: Tensor, right: float = 1.0, wrong: float = -0.1
) -> Tensor:
    """At the last step, `right` for the answer, 0 for NO_ANSWER and `wrong` for anything else."""
    _check_steps(at_answer=at_answer)
    return _at_last_step(torch.where(at_answer[:, -1], right, wrong) * ~declined, at_answer)
