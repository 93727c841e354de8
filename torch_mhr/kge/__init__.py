"""Embedding models on PyG's `KGEModel`: pretraining, fast scoring and evaluation."""

from torch_mhr.kge.base import VectorModel, from_pretrained, save_pretrained
from torch_mhr.kge.conve import ConvE
from torch_mhr.kge.models import ComplEx, DistMult, RotatE, TransE
from torch_mhr.kge.pretraining import pretrain
from torch_mhr.kge.scorer import Scorer, evaluate

__all__ = [
    "ComplEx",
    "ConvE",
    "DistMult",
    "RotatE",
    "Scorer",
    "TransE",
    "VectorModel",
    "evaluate",
    "from_pretrained",
    "pretrain",
    "save_pretrained",
]
