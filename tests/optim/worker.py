"""Run by torchrun: saves this process's gradient on its half of a batch, and its fitted weights."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from safetensors.torch import save_file
from torch.nn.parallel import DistributedDataParallel

from tests.graphs import QUICK, family_splits, graph_of, random_triples
from torch_mhr import MHRWalker, Reasoner, load_kg


def noiseless_walker():
    """Hindsight that keeps every prefix draws nothing at random that matters."""
    torch.manual_seed(0)
    options = {"objective": "hindsight", "num_rollouts": 999, "dropout": 0.0, "sparse": True}
    return MHRWalker(graph_of(random_triples(12, 2, 30), 12), hidden_channels=6, **options)


def gradients(walker):
    return {name: param.grad.to_dense() for name, param in walker.named_parameters()}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    dist.init_process_group("gloo")
    rank, walker = dist.get_rank(), noiseless_walker()
    shared = DistributedDataParallel(walker, broadcast_buffers=False)
    shared(*walker.triples[:, 8 * rank : 8 * rank + 8]).backward()
    save_file(gradients(walker), folder / f"gradient{rank}")
    for method in ("guided", "rl-mhr"):
        options = QUICK | {"steps": 6, "method": method, "sparse": True, "scorer_num_negatives": 16}
        reasoner = Reasoner.fit(load_kg(**family_splits()), out=folder / method, **options)
        reasoner.save(folder / f"{method}{rank}")
    dist.destroy_process_group()
