"""Files, PyG, OGB and named datasets as one kind of ``Data``, with its names and splits."""

from torch_mhr.data.files import read_entities, read_queries
from torch_mhr.data.graph import split_triples
from torch_mhr.data.inspection import inspect_kg
from torch_mhr.data.load import load_kg
from torch_mhr.data.splits import ensure_splits
from torch_mhr.data.twins import hidden_twins
from torch_mhr.data.vocabulary import Vocabulary

__all__ = [
    "Vocabulary",
    "ensure_splits",
    "hidden_twins",
    "inspect_kg",
    "load_kg",
    "read_entities",
    "read_queries",
    "split_triples",
]
