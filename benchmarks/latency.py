"""The time of each user-facing job, on a saved guided run of FB15k-237."""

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


def command(*words: Any, runs: int = 1) -> float:
    """The least wall time of a command."""
    words = [str(word) for word in words]
    return min(
        timed(lambda: subprocess.run(words, capture_output=True, check=True)) for _ in range(runs)
    )


def growth(run: Path, queries: list[tuple], beam_size: int) -> list[float]:
    """Seconds for a stream of predictions, and the GB that it adds to the loaded run's peak."""
    reasoner = Reasoner.load(run)
    reasoner.predict(*queries[0])
    before = common.peak_gb()
    seconds = timed(lambda: sum(1 for _ in reasoner.predict_stream(queries, beam_size=beam_size)))
    return [seconds, common.peak_gb() - before]


def measure(run: Path, folder: Path | None) -> None:
    row: dict[str, Any] = {
        "load_kg": min(timed(lambda: common.graph(folder, "FB15k-237")) for _ in range(3))
    }
    reasoner = Reasoner.load(run)
    data, generator = reasoner.data, torch.Generator().manual_seed(0)
    names, test = Vocabulary.from_data(data), split_triples(data, "test")
    sample = test[:, torch.randperm(test.size(1), generator=generator)[:1500]]
    triples = [
        (names.entity_id(h), names.relation_id(r), names.entity_id(t))
        for h, r, t in sample.t().tolist()
    ]
    queries = [query for h, r, t in triples for query in ((h, r, "?"), ("?", r, t))]

    reasoner.predict(*queries[-1])
    times = [timed(lambda query=query: reasoner.predict(*query)) for query in queries[:400]]
    row |= {
        "predict": statistics.median(times),
        "predict_99": statistics.quantiles(times, n=100)[-1],
    }
    row["explain"] = statistics.median(
        timed(lambda t=t: reasoner.explain(*t)) for t in triples[:40]
    )
    row["rules"] = timed(Reasoner.load(run).rules)
    row["evaluate"] = timed(reasoner.evaluate)

    row["help"] = command(*COMMAND, "--help", runs=3)
    one = command(*COMMAND, "predict", run, *queries[0], runs=3)
    row["cold_predict"] = one - command(sys.executable, "-c", "import torch_geometric", runs=3)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "queries.tsv"
        path.write_text("".join("\t".join(query) + "\n" for query in queries), encoding="utf-8")
        seconds = command(*COMMAND, "predict", run, "--queries", path, "--json")
        row["batch"] = len(queries) / (seconds - one)

    model = kge.pretrain("complex", data, steps=1)
    row["ours_test"] = 2 * test.size(1) / timed(lambda: kge.evaluate(model, data))
    row["pyg_test"] = 200 / timed(
        lambda: model.test(*sample[:, :200], batch_size=20_000, log=False)
    )
    for name, count, beam in (("base", 100, 64), ("queries", 1000, 64), ("beam", 100, 640)):
        row[name] = common.in_own_process(growth, run, queries[:count], beam)
    common.record("latency", "FB15k-237", **row)


def main() -> None:
    parser = common.arguments(__doc__)
    parser.add_argument("run", type=Path, help="a saved guided run of FB15k-237")
    args = parser.parse_args()
    if common.to_run("latency", ["FB15k-237"], args.only):
        measure(args.run, args.data)
    row = common.recorded("latency")["FB15k-237"]
    ratio = row["ours_test"] / row["pyg_test"]
    rows = [
        [
            "one `predict` on a loaded reasoner",
            f"median {1e3 * row['predict']:.1f} ms; p99 {1e3 * row['predict_99']:.0f} ms",
        ],
        ["`predict --queries --json`, after start-up", f"{row['batch']:.0f} queries/s"],
        ["`evaluate`, all 40,932 test queries", f"{row['evaluate']:.0f} s"],
        ["`explain` of one triple", f"median {1e3 * row['explain']:.0f} ms"],
        ["`rules` for all relations", f"{row['rules']:.0f} s"],
        [
            "filtered evaluation of ComplEx",
            f"{row['ours_test']:,.0f} queries/s, {ratio:.0f}× `KGEModel.test`",
        ],
        ["`load_kg`", f"{row['load_kg']:.2f} s"],
        ["`torch-mhr --help`", f"{row['help']:.2f} s"],
        ["`torch-mhr predict`, beyond importing PyG", f"{row['cold_predict']:.2f} s"],
    ]
    common.publish("latency", common.markdown(["job", "measured"], rows))
    labels = {"base": "100 queries, beam 64", "queries": "1,000 queries", "beam": "beam 640"}
    rows = [[label, f"{row[key][0]:.2f}", f"{row[key][1]:.2f}"] for key, label in labels.items()]
    common.publish("growth", common.markdown(["job", "seconds", "added peak GB"], rows))


if __name__ == "__main__":
    main()
