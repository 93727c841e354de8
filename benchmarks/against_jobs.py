"""The jobs of `benchmarks.against`. They use only names that every release has."""

import gc
import inspect
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from torch_mhr import MHRWalker, Reasoner, load_kg
from torch_mhr.allocator import keep_freed_memory
from torch_mhr.data import split_triples


def rate(job: Callable[[Any], Any], items: Any, queries: int) -> float:
    """Queries a second, after the first item has warmed up."""
    job(items[0])
    gc.freeze()  # or a full collection, which takes 0.2 s, falls on one job by chance
    start = time.perf_counter()
    for item in items[1:]:
        job(item)
    return queries * (len(items) - 1) / (time.perf_counter() - start)


def rates(name: str, walker: MHRWalker, steps: int, searches: int) -> dict[str, float]:
    optimizer, train = walker.optimizer(), split_triples(walker.data, "train")
    order = torch.randperm(train.size(1), generator=torch.Generator().manual_seed(0))
    batches = train[:, order].split(128, dim=1)

    def step(batch: torch.Tensor) -> None:
        optimizer.zero_grad()
        walker.loss(*batch).backward()
        optimizer.step()

    out = {}
    if searches:  # first, while the weights do not depend on the release's random draws
        search = walker.eval()
        out[f"search {name}"] = rate(lambda b: search(*b[:2]), batches[: searches + 1], 128)
    walker.train()
    return out | {f"train {name}": rate(step, batches[: steps + 1], 128)}


def main(run: Path, folder: str) -> None:
    keep_freed_memory()
    torch.manual_seed(0)
    large, small = (load_kg(Path(folder, n) if folder else n) for n in ("FB15k-237", "UMLS"))
    if not run.exists():
        Reasoner.fit(large, minutes=2, out=run)
    out = rates("FB15k-237", MHRWalker(large), 6, 3) | rates(
        "UMLS", MHRWalker(small, max_hops=2), 16, 8
    )
    out |= rates("LSTM", MHRWalker(large, num_layers=1), 6, 3)
    if "history" in inspect.signature(MHRWalker).parameters:
        out |= rates("GRUCell", MHRWalker(large, history=torch.nn.GRUCell(400, 200)), 6, 3)
    reasoner = Reasoner.load(run)
    triples = split_triples(large, "test")[:, ::50].t().tolist()
    queries = [(large.node_names[h], large.relation_names[r], None) for h, r, _ in triples]
    out["predict"] = rate(lambda query: reasoner.predict(*query), queries[:120], 1)
    out["batch"] = rate(reasoner.predict_batch, [queries[:40], queries], len(queries))
    print(json.dumps(out | rates("guided", reasoner.walker, 12, 0)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
