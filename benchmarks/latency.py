"""The time of each job that users call, on saved runs of the default method."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

from benchmarks import common
from benchmarks.common import timed
from torch_mhr import Reasoner, kge
from torch_mhr.data import Vocabulary, split_triples

COMMAND = [sys.executable, "-m", "torch_mhr"]
# Minutes of fitting. Speed was tuned on the first alone.
GRAPHS = {"FB15k-237": 20, "NELL-995-2818": 8, "demo": 0.5}
QUERIES = 3000
GROWTH = {"200 queries, beam 64": (200, 64), "2,000 queries": (2000, 64), "beam 640": (200, 640)}


def command(*words: Any) -> float:
    """A command's wall time."""
    return timed(lambda: subprocess.run(list(map(str, words)), capture_output=True, check=True))


def sample(reasoner: Reasoner) -> tuple[list[tuple], list[tuple]]:
    """Random test triples by name, and the tail query and head query of each."""
    names, test = Vocabulary.from_data(reasoner.data), split_triples(reasoner.data, "test")
    order = torch.randperm(test.size(1), generator=torch.Generator().manual_seed(0))
    triples = [
        (names.entity_id(h), names.relation_id(r), names.entity_id(t))
        for h, r, t in test[:, order[: QUERIES // 2]].t().tolist()
    ]
    return triples, [query for h, r, t in triples for query in ((h, r, "?"), ("?", r, t))]


def in_python(run: Path) -> dict[str, Any]:
    reasoner = Reasoner.load(run)
    triples, queries = sample(reasoner)
    reasoner.predict(*queries[-1])
    times = [timed(lambda query=query: reasoner.predict(*query)) for query in queries[:400]]
    explain = [timed(lambda triple=triple: reasoner.explain(*triple)) for triple in triples[:40]]
    result: dict[str, Any] = {}
    return {
        "predict": 1e3 * statistics.median(times),
        "predict_99": 1e3 * statistics.quantiles(times, n=100)[-1],
        "explain": 1e3 * statistics.median(explain),
        "rules": timed(Reasoner.load(run).rules),
        "evaluate": timed(lambda: result.update(reasoner.evaluate())),
        **result["both"],
    }


def on_the_command_line(run: Path) -> dict[str, float]:
    queries = sample(Reasoner.load(run))[1]
    jobs = (
        (*COMMAND, "--help"),
        # The command freezes its objects, which shortens its exit, so the baseline does too.
        (sys.executable, "-c", "import gc, torch_geometric; gc.freeze()"),
        (*COMMAND, "predict", run, *queries[0]),
    )
    rounds = [[command(*job) for job in jobs] for _ in range(3)]
    helping, importing, one = map(min, zip(*rounds, strict=True))
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "queries.tsv"
        path.write_text("".join("\t".join(query) + "\n" for query in queries), encoding="utf-8")
        seconds = command(*COMMAND, "predict", run, "--queries", path, "--json")
    return {"help": helping, "cold": one - importing, "batch": len(queries) / (seconds - one)}


def without_a_run(folder: Path | None, name: str) -> dict[str, float]:
    data = common.graph(folder, name)
    model, test = kge.pretrain("complex", data, steps=1), split_triples(data, "test")
    ours = 2 * test.size(1) / timed(lambda: kge.evaluate(model, data))
    pygs = 100 / timed(lambda: model.test(*test[:, :100], batch_size=20_000, log=False))
    loading = min(timed(lambda: common.graph(folder, name)) for _ in range(3))
    return {"load_kg": loading, "complex": ours, "over_pyg": ours / pygs}


def growth(run: Path, count: int, beam_size: int) -> dict[str, float]:
    reasoner = Reasoner.load(run)
    queries = sample(reasoner)[1][:count]
    reasoner.predict(*queries[0])
    seconds = timed(lambda: sum(1 for _ in reasoner.predict_stream(queries, beam_size=beam_size)))
    return {"seconds": seconds, "gb": common.peak_gb()}


def saved_run(folder: Path | None, name: str, runs: Path) -> Path:
    run = runs / f"{name}-guided-{GRAPHS[name]}"
    if not (run / "run.json").exists():
        Reasoner.fit(common.graph(folder, name), minutes=GRAPHS[name], out=run, resume=True)
    return run


LINES = {
    "one `predict` on a loaded reasoner, median ms": "{predict:.1f}",
    "the same, 99th percentile": "{predict_99:.0f}",
    "`predict --queries --json` after start-up, queries/s": "{batch:.0f}",
    "`evaluate` on the test split, s": "{evaluate:.1f} for {queries:,} queries",
    "`explain`, median ms": "{explain:.0f}",
    "`rules` for all relations, s": "{rules:.1f}",
    "filtered evaluation of ComplEx, queries/s": "{complex:,.0f}",
    "the same, as a multiple of PyG's `KGEModel.test`": "{over_pyg:.0f}×",
    "`load_kg`, s": "{load_kg:.2f}",
    "`torch-mhr --help`, s": "{help:.2f}",
    "`torch-mhr predict` beyond importing PyG, s": "{cold:.2f}",
}


def measure_all(series: common.Series, folder: Path | None, runs: Path) -> None:
    for name in series.to_run("latency", GRAPHS):
        run = saved_run(folder, name, runs)
        # A child inherits this process's peak memory, so nothing is loaded here.
        row = common.in_own_process(in_python, run)
        row |= common.in_own_process(on_the_command_line, run)
        common.record("latency", name, **row, **common.in_own_process(without_a_run, folder, name))
    for name in series.to_run("growth", GROWTH):
        run = saved_run(folder, "FB15k-237", runs)
        common.record("growth", name, **common.in_own_process(growth, run, *GROWTH[name]))


def tables() -> common.Tables:
    out, results = {}, common.recorded("latency")
    rows = [[job, *(form.format(**row) for row in results.values())] for job, form in LINES.items()]
    out["latency"] = common.markdown(["job", *results], rows)
    results = common.recorded("growth")
    rows = [[name, f"{row['seconds']:.1f}", f"{row['gb']:.2f}"] for name, row in results.items()]
    out["growth"] = common.markdown(["job", "seconds", "the process's peak GB"], rows)
    return out
