"""Searching many queries: in chunks that fit the cache, several of them side by side."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch
from torch import Tensor

from torch_mhr.graph.index import GraphIndex
from torch_mhr.walk.search import STATE_COST, Ends, TooLargeError, step_cost

# A chunk of queries aims at this cost a step. A GPU wants larger chunks than a CPU's cache does.
_CPU_COST, _ACCELERATOR_COST = 2**20, 2**24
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


def in_chunks(
    graph: GraphIndex,
    head: Tensor,
    width: int,
    run: Callable[[slice, float], Ends],
    then: Callable[[slice, Ends], T],
) -> Iterator[T]:
    """`then` of `run`, in order, for runs of queries sized by the edges that they visit."""
    on_cpu = head.device.type == "cpu"
    target = _CPU_COST if on_cpu else _ACCELERATOR_COST
    lanes = min(torch.get_num_threads(), _MOST_LANES) if on_cpu else 1

    @torch.no_grad()
    def job(part: slice) -> tuple[int, T] | None:
        try:
            if part.stop - part.start > 1 and step_cost(graph, head[part]) > 4 * target:
                return None
            ends = run(part, 4 * target)
        except TooLargeError:
            return None
        return len(ends.query) + STATE_COST * len(ends.prefix_edges), then(part, ends)

    start, size = 0, max(target // (256 * width), 1)
    while start < len(head):
        left = len(head) - start
        rounds = min(-(-left // (size * lanes)), _ROUNDS if lanes > 1 else 1)
        # Threads do not pay for a job that is a small part of one chunk.
        count = min(lanes * rounds, left) if 4 * left > size else 1
        span = min(count * size, left)
        cuts = [start + span * number // count for number in range(count + 1)]
        parts, cost = list(map(slice, cuts[:-1], cuts[1:])), 0
        for part, result in zip(parts, side_by_side(job, parts, lanes), strict=True):
            if result is None:
                size = max((part.stop - part.start) // 4, 1)
                break
            start, cost = part.stop, cost + result[0]
            yield result[1]
        else:
            size = max(min(span * target // cost, 2 * size), 1)
