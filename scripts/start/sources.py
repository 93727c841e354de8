"""Fits a scorer and a walker on each source graph, for as long as a user might, and asks it."""

import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from scripts.start.graphs import source_graph
from torch_mhr import Reasoner, kge
from torch_mhr.graph.index import with_inverses
from torch_mhr.graph.triples import all_triples
from torch_mhr.optim import Journal
from torch_mhr.ranking.answers import Answerer
from torch_mhr.ranking.calibration import held_out_rates
from torch_mhr.ranking.ranker import FEATURES, Ranker
from torch_mhr.storage import dump_tensors
from torch_mhr.training import RECIPES
from torch_mhr.training.examples import collect

QUERIES = 700  # of each source, with and without an answer


def fit_source(folder: Path, name: str, number: int, out: Path) -> None:
    if (out / "run.json").exists():
        return
    rng = np.random.default_rng([zlib.crc32(name.encode()), number])
    data = source_graph(folder, name, rng)
    steps, scorer_steps = np.exp(rng.uniform(np.log([25, 25]), np.log([330, 400]))).astype(int)
    options = {"scorer": "none"}
    if rng.random() < 0.8:
        options = {"scorer": kge.pretrain("complex", data, steps=int(scorer_steps), seed=number)}
    walker_alone = replace(RECIPES["guided"], ranking=False)
    fitted = Reasoner.fit(data, method=walker_alone, steps=int(steps), progress=False, **options)
    fitted.save(out)
    print(out.name, fitted, f"{data.num_edges:,} triples,", fitted.history.iloc[-1].to_dict())


def collect_source(run: Path, out: Path) -> None:
    if out.exists():
        return
    reasoner = Reasoner.load(run)
    walker, data = reasoner.walker.frozen(), reasoner.data
    ranker = Ranker(walker.num_relations, [kind() for kind in FEATURES.values()])
    ranker.prepare(walker.graph)
    held = with_inverses(all_triples(data)[:, ~data.train_mask], walker.num_relations)
    options = {"lone": True, "journal": Journal(), "seed": 0, "most": QUERIES}
    relations = torch.arange(walker.graph.stop)
    examples = collect("examples", Answerer(walker, ranker), held, relations, **options)
    # Each relation's held-out triples for each walked one, as `fit` estimates it.
    rate = held_out_rates(
        held[1].bincount(minlength=len(relations)), walker.graph.rel_size, relations
    )[examples.rel]
    out.parent.mkdir(parents=True, exist_ok=True)
    dump_tensors(out, examples._asdict() | {"inputs": examples.inputs.half(), "rate": rate})
