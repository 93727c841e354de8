"""A generated power-law graph of ogbl-wikikg2's size, against one a tenth of it."""

import tempfile
from pathlib import Path

import pandas as pd
import torch
from torch_geometric.data import Data

from benchmarks import common
from torch_mhr import MHRWalker, Reasoner, load_kg
from torch_mhr.graph.graph import Graph
from torch_mhr.graph.triples import all_triples

SIZES = {"tenth": (250_000, 1_600_000), "full": (2_500_000, 16_000_000)}
RELATIONS = 535
FIT_MINUTES = 3


def power_law(nodes: int, edges: int) -> Data:
    """Heads are uniform. Tails and relations follow Zipf's law, so one hub gets 6% of edges."""
    generator = torch.Generator().manual_seed(0)

    def zipf(size: int, power: float) -> torch.Tensor:
        total = torch.arange(1, size + 1).double().pow(-power).cumsum(0)
        draw = torch.rand(edges, generator=generator, dtype=torch.double) * total[-1]
        return torch.searchsorted(total, draw)

    tail = torch.randperm(nodes, generator=generator)[zipf(nodes, 1.0)]
    head = torch.randint(nodes, (edges,), generator=generator)
    sizes = {"num_nodes": nodes, "num_relations": RELATIONS}
    return Data(edge_index=torch.stack([head, tail]), edge_type=zipf(RELATIONS, 1.0), **sizes)


def steps(size: str) -> None:
    data = power_law(*SIZES[size])
    triples = all_triples(data)
    row = {"index": common.timed(lambda: Graph(triples, data.num_nodes, RELATIONS, 400))}
    walker = MHRWalker(data, hidden_channels=64, num_layers=1, sparse=True)
    optimizer = walker.optimizer()

    def step() -> None:
        optimizer.zero_grad()
        walker.loss(*triples[:, torch.randint(data.num_edges, (128,))]).backward()
        optimizer.step()

    row["step"] = 1 / common.rate(step, 6)
    walker.eval()
    row["search"] = 128 * common.rate(lambda: walker(*triples[:2, :128]), 3)
    row["hub"] = int(walker.graph.edge_ptr.diff().max())
    common.record(
        "scale", f"steps {size}", **row, dropped=walker.graph.dropped_edges, gb=common.peak_gb()
    )


def fit(size: str) -> None:
    data = power_law(*SIZES[size])
    with tempfile.TemporaryDirectory() as folder:
        seconds = common.timed(lambda: Reasoner.fit(data, minutes=FIT_MINUTES, out=folder))
    common.record("scale", f"fit {size}", seconds=seconds, gb=common.peak_gb())


def load(size: str) -> None:
    triples = all_triples(power_law(*SIZES[size]))
    table = pd.DataFrame(triples.t().numpy(), columns=["head", "relation", "tail"]).astype(str)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "graph.tsv"
        lines = "Q" + table["head"] + "\tP" + table["relation"] + "\tQ" + table["tail"]
        path.write_text("\n".join(lines.tolist()), encoding="utf-8")
        del table, lines
        common.record("scale", f"load {size}", seconds=common.timed(lambda: load_kg(path)))


def measure_all(series: common.Series) -> None:
    jobs = {"steps": steps, "load": load, "fit": fit}
    names = [f"{job} {size}" for job in jobs for size in SIZES if (job, size) != ("fit", "tenth")]
    for name in series.to_run("scale", names):
        common.in_own_process(jobs[name.split()[0]], name.split()[1])


def tables() -> common.Tables:
    results = common.recorded("scale")
    lines = [
        ("edges at the largest hub", "steps", "hub", "{:,}"),
        ("directed edges dropped by the limit of 400", "steps", "dropped", "{:,}"),
        ("`load_kg` from TSV, s", "load", "seconds", "{:.1f}"),
        ("building the index, s", "steps", "index", "{:.1f}"),
        ("one RL-MHR step of 128 queries, s", "steps", "step", "{:.3f}"),
        ("beam 128, queries/s", "steps", "search", "{:.0f}"),
        ("peak GB for those three", "steps", "gb", "{:.1f}"),
        (f"`Reasoner.fit(minutes={FIT_MINUTES})`, s", "fit", "seconds", "{:.0f}"),
        ("peak GB for that fit", "fit", "gb", "{:.1f}"),
    ]
    rows = [
        [label]
        + [
            form.format(results[n][key]) if (n := f"{job} {size}") in results else ""
            for size in SIZES
        ]
        for label, job, key, form in lines
    ]
    header = ["", *(f"{nodes:,} entities, {edges:,} edges" for nodes, edges in SIZES.values())]
    return {"scale": common.markdown(header, rows)}


if __name__ == "__main__":
    measure_all(common.Series("scale", common.arguments(__doc__).parse_args()))
    common.publish(tables())
