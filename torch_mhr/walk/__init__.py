"""`MHRWalker`: a graph, a policy and a search put together, and its training objectives."""

from torch_mhr.search import Paths
from torch_mhr.walk.walker import MHRWalker

__all__ = ["MHRWalker", "Paths"]
