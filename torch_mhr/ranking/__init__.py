"""From candidates to ranked answers: features, the answer ranker and probabilities."""

from torch_mhr.ranking.features import Feature

__all__ = ["Feature"]
