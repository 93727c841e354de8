"""Knowledge graph reasoning for PyTorch Geometric, with a path behind every answer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch_mhr.data import load_kg
    from torch_mhr.reasoner import Reasoner
    from torch_mhr.walk import MHRWalker

__all__ = ["MHRWalker", "Reasoner", "load_kg"]

_HOMES = {"MHRWalker": "walk", "Reasoner": "reasoner", "load_kg": "data"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `torch-mhr --help` does not wait for torch.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
