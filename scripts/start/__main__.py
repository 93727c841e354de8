"""Makes the ranker's and the calibrator's start from the training splits of many graphs.

It takes about half an hour of one core. What it has fitted and searched is kept, and reused.
"""

import argparse
from pathlib import Path

from scripts.start.graphs import SOURCES
from scripts.start.sources import collect_source, fit_source
from scripts.start.training import make_start
from torch_mhr import storage

ROOT = Path(__file__).parents[2]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="a folder with one folder a graph")
parser.add_argument("--cache", type=Path, default=ROOT / ".cache" / "start")
families = sorted({family for family, _ in SOURCES.values()})
parser.add_argument("--without", choices=families, help="leave a family out, for the benchmarks")
args = parser.parse_args()

paths = []
for name, (family, cuts) in SOURCES.items():
    for number in range(cuts) if family != args.without else ():
        run = args.cache / "runs" / f"{name}.{number}"
        paths.append(args.cache / "examples" / f"{run.name}.safetensors")
        fit_source(args.data, name, number, run)
        collect_source(run, paths[-1])
out = ROOT / "torch_mhr" / "ranking" / "start.safetensors"
if args.without:
    out = args.cache / f"without-{args.without}.safetensors"
with storage.output(out) as scratch:
    storage.dump_tensors(scratch, make_start(paths))
    scratch.chmod(0o644)
print(f"Wrote {out}")
