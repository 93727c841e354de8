"""Fits the default reasoner on an OGB graph, and ranks against its given negatives."""

import argparse

from torch_mhr import Reasoner, load_kg

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--name", default="ogbl-biokg", choices=["ogbl-biokg", "ogbl-wikikg2"])
parser.add_argument("--root", default="data")
parser.add_argument("--out", default="runs/ogb")
parser.add_argument("--minutes", type=float, default=60)
args = parser.parse_args()

data = load_kg(args.name, root=args.root)
# With resume=True, running this again continues an interrupted fit.
reasoner = Reasoner.fit(data, minutes=args.minutes, out=args.out, resume=True)
print(reasoner.evaluate("test"))
