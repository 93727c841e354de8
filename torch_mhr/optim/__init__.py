"""The one training loop, and what it runs on."""

from torch_mhr.optim.journal import Journal
from torch_mhr.optim.loop import Budget, seeded, train
from torch_mhr.optim.optimizer import MixedOptimizer

__all__ = ["Budget", "Journal", "MixedOptimizer", "seeded", "train"]
