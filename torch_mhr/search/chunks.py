"""Searching many queries: in chunks that fit the cache, several of them side by side."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch
from torch import Tensor

from torch_mhr.errors import is_out_of_memory
from torch_mhr.graph.graph import Graph
from torch_mhr.modes import autocast, casting, evaluating
from torch_mhr.nn.policy import Policy
from torch_mhr.search.beam import STATE_COST, TooLargeError, step_cost
from torch_mhr.search.candidates import PathTree

# A chunk of queries aims at this cost a step. A GPU wants larger chunks than a CPU's cache does.
_CPU_COST, _ACCELERATOR_COST = 2**20, 2**24
_OVERSHOOT = 4  # a chunk that costs this many times its aim is split
_BYTES_AN_ACTION = 100
_MOST_LANES = 4  # more would queue for the interpreter
_ROUNDS = 3  # chunks a lane before the results are handed on

T = TypeVar("T")


def side_by_side(job: Callable[[slice], T], parts: list[slice], lanes: int) -> list[T]:
    """`job` for each part, in `lanes` threads that share out torch's own.

    Half of a search is look-ups and sorts that torch runs on one thread, so two chunks at once
    are faster than one chunk on two threads.
    """
    lanes, threads = min(lanes, len(parts)), torch.get_num_threads()
    if lanes == 1:
        return [job(part) for part in parts]
    ready = threading.Barrier(lanes + 1)

    def begin() -> None:
        torch.get_num_threads()  # a thread's first call would undo the next line
        torch.set_num_threads(threads // lanes)
        ready.wait()

    with ThreadPoolExecutor(lanes, initializer=begin) as pool:
        try:
            results = pool.map(job, parts)
            ready.wait()
        except BaseException:
            ready.abort()
            raise
        finally:
            torch.set_num_threads(threads)  # `begin` also set the default of threads yet to start
        return list(results)


def _aim(device: torch.device) -> int:
    if device.type == "cpu":
        return _CPU_COST
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 2**62
    return max(min(_ACCELERATOR_COST, free // (2 * _OVERSHOOT * _BYTES_AN_ACTION)), 1)


def chunk_bytes(device: torch.device) -> int:
    """About the most memory that one chunk of a search takes."""
    return _OVERSHOOT * _BYTES_AN_ACTION * _aim(device)


def in_chunks(
    policy: Policy,
    graph: Graph,
    head: Tensor,
    width: int,
    run: Callable[[slice, float], tuple[PathTree, T]],
) -> Iterator[T]:
    """What `run` gives beside its paths, in order, for runs of queries sized by their edges.

    `run` takes the queries' slice and the most that a step may cost. The policy is in evaluation
    mode meanwhile. A chunk that runs out of memory is tried again in smaller ones.
    """
    device, target = head.device.type, _aim(head.device)
    if not getattr(policy.action_net, "takes_rows", False):  # each action becomes a vector
        target = max(target * _BYTES_AN_ACTION // (_BYTES_AN_ACTION + 32 * policy.width), 1)
    lanes = min(torch.get_num_threads(), _MOST_LANES) if device == "cpu" else 1
    callers = casting()  # a thread does not inherit its caller's autocast

    @torch.no_grad()
    def job(part: slice) -> tuple[int, T] | None:
        nonlocal target
        several = part.stop - part.start > 1
        if several and step_cost(graph, head[part]) > _OVERSHOOT * target:
            return None
        try:
            with autocast(callers):
                tree, result = run(part, _OVERSHOOT * target)
        except TooLargeError:
            return None
        except (RuntimeError, MemoryError) as error:
            if not (several and is_out_of_memory(error)):
                raise
            target = max(target // 4, 1)
            return None
        return len(tree.query) + STATE_COST * len(tree.prefix_edges), result

    start, size = 0, max(target // (256 * width), 1)
    while start < len(head):
        left = len(head) - start
        rounds = min(-(-left // (size * lanes)), _ROUNDS if lanes > 1 else 1)
        # Threads do not pay for a job that is a small part of one chunk.
        count = min(lanes * rounds, left) if 4 * left > size else 1
        span = min(count * size, left)
        cuts = [start + span * number // count for number in range(count + 1)]
        parts, cost = list(map(slice, cuts[:-1], cuts[1:])), 0
        with evaluating(policy):
            results = side_by_side(job, parts, lanes)
        for part, result in zip(parts, results, strict=True):
            if result is None:
                size = max((part.stop - part.start) // 4, 1)
                break
            start, cost = part.stop, cost + result[0]
            yield result[1]
        else:
            size = max(min(span * target // cost, 2 * size), 1)
