"""Checks on the tensors that users pass to a model, or that their own parts return."""

import torch
from torch import Tensor

from torch_mhr.errors import InputError


def check_ids(**arguments: tuple[Tensor, int]) -> list[Tensor]:
    """Checks `name=(tensor, number of ids)` pairs of equal length; returns them as int64."""
    first = next(iter(arguments))
    for name, (value, size) in arguments.items():
        if not isinstance(value, Tensor):
            raise InputError(f"{name} must be a tensor, not {type(value).__name__}")
        if value.dtype not in (torch.long, torch.int):
            raise InputError(f"{name} must hold int64 or int32 ids, not {value.dtype}")
        if value.dim() != 1:
            raise InputError(f"{name} must have one dimension, not shape {list(value.shape)}")
        if len(value) != len(arguments[first][0]):
            raise InputError(f"{name} has {len(value)} ids, {first} {len(arguments[first][0])}")
        outside = value[(value < 0) | (value >= size)]
        if len(outside):
            raise InputError(f"{name} holds {int(outside[0])}; ids run from 0 to {size - 1}")
    return [value.long() for value, _ in arguments.values()]


def check_shape(part: str, value: object, *shape: int) -> None:
    if not isinstance(value, Tensor) or value.shape != shape:
        found = list(value.shape) if isinstance(value, Tensor) else type(value).__name__
        raise InputError(f"{part} must return shape {list(shape)}, not {found}")
