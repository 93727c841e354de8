"""Changing a module's mode, or the precision, for a while."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Evaluation mode, after which each submodule has the mode that it had before."""
    training = [part for part in module.modules() if part.training]
    for part in training:
        part.training = False
    try:
        yield
    finally:
        for part in training:
            part.training = True


def casting() -> list[tuple[str, torch.dtype]]:
    """The kinds of device on which this thread autocasts, each with its dtype."""
    kinds = filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps"))
    return [(kind, torch.get_autocast_dtype(kind)) for kind in kinds]


@contextmanager
def autocast(kinds: list[tuple[str, torch.dtype]], enabled: bool = True) -> Iterator[None]:
    """Enters, or suspends, what `casting` found."""
    with ExitStack() as stack:
        for kind, dtype in kinds:
            stack.enter_context(torch.autocast(kind, dtype, enabled))
        yield


@contextmanager
def full_precision() -> Iterator[None]:
    """Suspends autocast. Only the policy gains from it; scores in bfloat16 would tie."""
    with autocast(casting(), enabled=False):
        yield
