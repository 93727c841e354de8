"""What changes when `torchrun` has started several processes."""

import atexit
import os
from typing import TypeVar

import torch
import torch.distributed as dist

T = TypeVar("T")


def join(device: torch.device) -> None:
    """Joins the process group that torchrun describes, if there is one."""
    if int(os.environ.get("WORLD_SIZE", "1")) > 1 and not dist.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        atexit.register(dist.destroy_process_group)


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def agree(value: T) -> T:
    """The first process's value. Clocks differ, and all processes must take the same branch."""
    box = [value]
    if world_size() > 1:
        dist.broadcast_object_list(box)
    return box[0]


def sparse_gradients_work(device: torch.device) -> bool:
    """NCCL cannot average sparse gradients."""
    return world_size() == 1 or device.type == "cpu"
