"""The training loop that scorers, walkers and rankers share."""

import hashlib
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from torch_mhr.errors import InputError
from torch_mhr.modes import evaluating
from torch_mhr.optim.distributed import agree, rank, world_size
from torch_mhr.optim.journal import Journal
from torch_mhr.storage import Tensors, under_prefix, with_prefix

# A stage that levels is validated each time that its steps have grown by half. Three times in a
# row without gain, it lowers its learning rate over a quarter as many steps again, and ends.
_FIRST_CHECK, _GROWTH, _GAIN, _PATIENCE, _COOLING = 40, 1.5, 0.002, 3, 0.25
_GPUS = ("cuda", "mps", "xpu")


@dataclass(frozen=True)
class Budget:
    """A stage ends at `until` seconds on the journal's clock or after `steps`, if sooner.

    If it `levels`, it also ends soon after its validation score has stopped rising.
    """

    until: float = math.inf
    steps: float = math.inf
    levels: bool = False


def _mix(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=7).digest())


@contextmanager
def seeded(device: torch.device, *parts: object) -> Iterator[None]:
    """Seeds the CPU and `device` from `parts`, and puts their random states back afterwards."""
    gpu = device.type in _GPUS
    with torch.random.fork_rng([device] * gpu, device_type=device.type if gpu else "cuda"):
        _reseed(device, *parts)
        yield


def _reseed(device: torch.device, *parts: object) -> None:
    torch.default_generator.manual_seed(_mix(*parts))
    if device.type in _GPUS:
        state = torch.Generator(device).manual_seed(_mix(*parts)).get_state()
        torch.get_device_module(device).set_rng_state(state, device)


class _Task(nn.Module):
    """Routes a loss through `forward`, the only call that DistributedDataParallel watches."""

    def __init__(self, model: nn.Module, loss: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.model, self.loss = model, loss

    def forward(self, index: Tensor) -> Tensor:
        return self.loss(index)


@torch.enable_grad()
def train(
    stage: str,
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    loss: Callable[[Tensor], Tensor],
    *,
    examples: int,
    batch_size: int,
    budget: Budget,
    journal: Journal,
    seed: int,
    validate: Callable[[], float] | None = None,
    validations: int = 8,
    validate_first: bool = False,
) -> float | None:
    """Trains `model` and leaves it with its best weights; returns their validation score.

    A step's batch and random draws depend on the seed and the step's number alone, so a stage
    that resumes from a checkpoint continues exactly. One that the journal has finished is loaded.

    Args:
        stage: The name under which the journal keeps this stage.
        loss: Maps the numbers of a batch's examples to their loss.
        validate: Scores the model, higher being better, at `validations` even intervals.
        validate_first: Whether the weights that it starts with may be the best.
    """
    fresh: dict[str, Any] = {
        "step": 0,
        "start": journal.now(),
        "checks": 0,
        "best": None,
        "pause": 0,
    }
    fresh |= {"due": _FIRST_CHECK, "level": -1, "stale": 0, "cooling": None, "best step": 0}
    state = journal.notes.setdefault(stage, fresh)
    state["done"] = state.get("done") or journal.stopped
    rates = [group["lr"] for group in optimizer.param_groups]
    device = next(model.parameters()).device
    best = _restore(stage, model, optimizer, journal)
    task: nn.Module = _Task(model, loss)
    if world_size() > 1 and not state["done"]:
        stepped = {param for group in optimizer.param_groups for param in group["params"]}
        idle = any(param.requires_grad and param not in stepped for param in model.parameters())
        task = DistributedDataParallel(task, broadcast_buffers=False, find_unused_parameters=idle)
    batch_size = min(batch_size, examples)
    batches = max(examples // (batch_size * world_size()), 1)

    @lru_cache(maxsize=1)
    def order(epoch: int) -> Tensor:
        generator = torch.Generator().manual_seed(_mix(seed, stage, "order", epoch))
        return torch.randperm(examples, generator=generator)

    def progress() -> float:
        # The last validation has to fit in the budget too.
        seconds = max(budget.until - state["start"] - state["pause"], 1e-9)
        by_time = (journal.now() - state["start"]) / seconds if state["step"] else 0.0
        cooled = state["cooling"] and 0.5 + (state["step"] / state["cooling"] - 1) / (2 * _COOLING)
        return max(by_time, state["step"] / budget.steps, cooled or 0)

    def check() -> float | None:
        if validate is None:
            state["best step"] = state["step"]
            return None
        with evaluating(model), torch.no_grad():
            score = agree(validate())
        if state["best"] is None or score >= state["best"]:
            state["best"], state["best step"] = score, state["step"]
            best.clear()
            best.update(_copied(model))
        if state["step"] >= state["due"]:
            state["due"] = math.ceil(_GROWTH * state["step"])
            state["stale"] = 0 if score > state["level"] + _GAIN else state["stale"] + 1
            state["level"] = max(state["level"], score)
            if budget.levels and state["stale"] >= _PATIENCE:
                state["cooling"] = state["cooling"] or state["step"]
        return score

    def snapshot() -> Tensors:
        tensors = with_prefix("model", model.state_dict()) | with_prefix("best", best)
        for number, moments in optimizer.state_dict()["state"].items():
            tensors |= with_prefix(f"optimizer.{number}", moments)
        return with_prefix(f"running.{stage}", tensors)

    with seeded(device, seed):
        model.train()
        if validate_first and state["best"] is None and not state["done"]:
            check()
        fraction = progress()
        while not state["done"]:
            _reseed(device, seed, stage, state["step"], rank())
            epoch, number = divmod(state["step"], batches)
            start = (number * world_size() + rank()) * batch_size % examples
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = rate * min(1.0, max(2 * (1 - fraction), 0.02))
            optimizer.zero_grad()
            value = task(order(epoch)[start : start + batch_size])
            if not value.isfinite():
                raise InputError(f"the {stage}'s loss is {value}: lower its learning rate")
            value.backward()
            optimizer.step()
            torch.clear_autocast_cache()  # it would keep the weights of the first step
            state["step"] += 1

            fraction = progress()
            journal.advance(stage, min(fraction, 1.0))
            due = budget.levels and validate is not None and state["step"] >= state["due"]
            even = fraction >= 1 if budget.levels else fraction * validations >= state["checks"] + 1
            if due or even:
                state["checks"], began = int(fraction * validations), journal.now()
                score = check()
                state["pause"] = journal.now() - began
                journal.log(stage=stage, step=state["step"], loss=value.item(), mrr=score)
                state["done"] = fraction >= 1 or journal.stopped
            if not state["done"]:
                journal.checkpoint(snapshot)

    optimizer.zero_grad()
    model.eval().load_state_dict(best or model.state_dict())
    # Copies, because a later stage may train this model further.
    journal.tensors |= with_prefix(stage, best or _copied(model))
    return state["best"]


def _copied(model: nn.Module) -> Tensors:
    return {key: value.clone() for key, value in model.state_dict().items()}


def _restore(
    stage: str, model: nn.Module, optimizer: torch.optim.Optimizer, journal: Journal
) -> Tensors:
    """Takes up what the journal holds of this stage; returns the best weights so far."""
    if journal.notes[stage].get("done"):
        return under_prefix(stage, journal.tensors)
    prefix = f"running.{stage}"
    saved = under_prefix(prefix, journal.tensors)
    for key in saved:
        del journal.tensors[f"{prefix}.{key}"]
    if saved:
        model.load_state_dict(under_prefix("model", saved))
        groups = optimizer.state_dict()["param_groups"]
        numbers = [number for group in groups for number in group["params"]]
        moments = {number: under_prefix(f"optimizer.{number}", saved) for number in numbers}
        optimizer.load_state_dict({"state": moments, "param_groups": groups})
    return under_prefix("best", saved)
