"""The walker: its policy, its rollouts and searches, and its training objectives."""

from torch_mhr.walk.search import Paths
from torch_mhr.walk.walker import MHRWalker

__all__ = ["MHRWalker", "Paths"]
