"""The public functions of `io` and `graph`: loading a graph, and its names and splits."""

from torch_mhr.graph.splits import ensure_splits
from torch_mhr.graph.triples import split_triples
from torch_mhr.graph.twins import hidden_twins
from torch_mhr.graph.vocabulary import Vocabulary
from torch_mhr.io.files import read_entities, read_queries
from torch_mhr.io.inspection import inspect_kg
from torch_mhr.io.load import load_kg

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
