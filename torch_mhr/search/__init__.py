"""Walking a `Graph` under a `Policy`: episodes, samples, beams and what they find."""

from torch_mhr.search.beam import Goal, beam_search
from torch_mhr.search.candidates import Candidates, Paths, PathTree
from torch_mhr.search.episode import Episode
from torch_mhr.search.sampling import Samples, sample_paths

__all__ = [
    "Candidates",
    "Episode",
    "Goal",
    "PathTree",
    "Paths",
    "Samples",
    "beam_search",
    "sample_paths",
]
