"""Embedding models alone: test MRR after a fixed time."""

import time

from benchmarks import common
from torch_mhr import kge

RUNS = {"FB15k-237 complex": 4, "FB15k-237 conve": 10}  # minutes


def tables() -> common.Tables:
    rows = [
        [*name.split(), f"{row['seconds']:.0f}", row["threads"]]
        + [common.short(row[side]["mrr"]) for side in ("tail", "head", "both")]
        for name, row in sorted(common.recorded("scorers").items())
    ]
    header = ["graph", "model", "seconds", "threads", "tails", "heads", "both"]
    return {"scorers": common.markdown(header, rows)}


def main() -> None:
    args = common.arguments(__doc__).parse_args()
    for name in common.Series("scorers", args).to_run("scorers", RUNS):
        graph, model_name = name.split()
        data = common.graph(args.data, graph)
        start = time.perf_counter()
        model = kge.pretrain(model_name, data, minutes=RUNS[name])
        seconds = time.perf_counter() - start
        common.record("scorers", name, seconds=seconds, **kge.evaluate(model, data))
    common.publish(tables())


if __name__ == "__main__":
    main()
