"""`Reasoner`: fit, predict, explain, evaluate, save and load, all by name."""

from torch_mhr.reasoner.api import Reasoner

__all__ = ["Reasoner"]
