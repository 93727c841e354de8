"""Trains RL-MHR at the paper's sizes on PyG's FB15k-237, in a plain PyG loop."""

import argparse

import torch
from torch_geometric.datasets import FB15k_237

from torch_mhr import MHRWalker, load_kg
from torch_mhr.data import split_triples
from torch_mhr.kge import pretrain

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--root", default="data/fb")
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--scorer-steps", type=int, default=4000)
args = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
splits = {split: FB15k_237(args.root, split) for split in ("train", "val", "test")}
data = load_kg(**splits).to(device)

scorer = pretrain("complex", data, steps=args.scorer_steps, progress=True)
walker = MHRWalker(data, scorer=scorer)
optimizer = walker.optimizer(lr=1e-3)

for epoch in range(1, args.epochs + 1):
    for batch in walker.loader(batch_size=128, shuffle=True, inverses=False):
        optimizer.zero_grad()
        walker.loss(*batch).backward()
        optimizer.step()
    print(f"Epoch {epoch}, validation tails:", walker.test(*split_triples(data, "val")[:, :2000]))

print("Test tails:", walker.test(*split_triples(data, "test")))
