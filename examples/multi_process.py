"""Trains one reasoner in several processes.

    torchrun --nproc-per-node 2 examples/multi_process.py

Each process takes its own GPU if there are any, and its own batches.
"""

import argparse
import os

from torch_mhr import Reasoner

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", default="demo")
parser.add_argument("--out", default="runs/multi-process")
parser.add_argument("--minutes", type=float, default=1)
args = parser.parse_args()

reasoner = Reasoner.fit(args.data, minutes=args.minutes, out=args.out)
if os.environ.get("RANK", "0") == "0":
    print(reasoner.evaluate("test"))
