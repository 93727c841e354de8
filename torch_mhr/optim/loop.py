"""The training loop that scorers, walkers and rankers share."""

import hashlib
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from torch_mhr.errors import InputError
from torch_mhr.optim.distributed import agree, rank, world_size
from torch_mhr.optim.journal import Journal
from torch_mhr.storage import Tensors, under_prefix, with_prefix

_GPUS = ("cuda", "mps", "xpu")


@dataclass(frozen=True)
class Budget:
    """A stage ends at `until` seconds on the journal's clock or after `steps`, if sooner."""

    until: float = math.inf
    steps: float = math.inf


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
) -> float | None:
    """Trains `model` and leaves it with its best weights; returns their validation score.

    A step's batch and random draws depend on the seed and the step's number alone, so a stage
    that resumes from a checkpoint continues exactly. One that the journal has finished is loaded.

    Args:
        stage: The name under which the journal keeps this stage.
        loss: Maps the numbers of a batch's examples to their loss.
        validate: Scores the model, higher being better, at `validations` even intervals.
    """
    fresh = {"step": 0, "start": journal.now(), "checks": 0, "best": None, "pause": 0}
    state = journal.notes.setdefault(stage, fresh)
    state["done"] = state.get("done") or journal.stopped
    device = next(model.parameters()).device
    best = _restore(stage, model, optimizer, journal)
    task: nn.Module = _Task(model, loss)
    if world_size() > 1 and not state["done"]:
        task = DistributedDataParallel(task, broadcast_buffers=False)
    base_lr, batch_size = optimizer.defaults["lr"], min(batch_size, examples)
    batches = max(examples // (batch_size * world_size()), 1)

    @lru_cache(maxsize=1)
    def order(epoch: int) -> Tensor:
        generator = torch.Generator().manual_seed(_mix(seed, stage, "order", epoch))
        return torch.randperm(examples, generator=generator)

    def progress() -> float:
        # The last validation has to fit in the budget too.
        seconds = max(budget.until - state["start"] - state["pause"], 1e-9)
        by_time = (journal.now() - state["start"]) / seconds if state["step"] else 0.0
        return max(by_time, state["step"] / budget.steps)

    def snapshot() -> Tensors:
        tensors = with_prefix("model", model.state_dict()) | with_prefix("best", best)
        for number, moments in optimizer.state_dict()["state"].items():
            tensors |= with_prefix(f"optimizer.{number}", moments)
        return with_prefix(f"running.{stage}", tensors)

    with seeded(device, seed):
        model.train()
        fraction = progress()
        while not state["done"]:
            _reseed(device, seed, stage, state["step"], rank())
            epoch, number = divmod(state["step"], batches)
            start = (number * world_size() + rank()) * batch_size % examples
            for group in optimizer.param_groups:
                group["lr"] = base_lr * min(1.0, max(2 * (1 - fraction), 0.02))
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
            if fraction * validations >= state["checks"] + 1:
                state["checks"], began = int(fraction * validations), journal.now()
                score = None
                if validate is not None:
                    model.eval()
                    with torch.no_grad():
                        score = agree(validate())
                    model.train()
                    if state["best"] is None or score >= state["best"]:
                        state["best"] = score
                        best.clear()
                        best.update(_copied(model))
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
