"""Do probabilities come true? Each graph is fitted on train and valid, with its test file withheld.

The probabilities of a list, scaled by the two files' sizes, promise so many hits in that file.
"""

import math
import random
from collections import Counter
from pathlib import Path
from typing import Any

from torch_geometric.data import Data

from benchmarks import common
from benchmarks.small import SIX
from torch_mhr import Reasoner
from torch_mhr.data import split_triples

GRAPHS: dict[str, dict[str, Any]] = {
    **{graph: {"minutes": 0.5} for graph in ("demo", *SIX)},
    "Hetionet": {"relations": ["CtD"]},
    "OpenFlights": {"minutes": 1.5},
    "FB15k-237": {"minutes": 4},
}
RELATIONS = 3  # the commonest in validation are swept
QUERIES = 2000  # of each kind
BANDS = {"under .1": (0, 0.1), ".1 to .5": (0.1, 0.5), "over .5": (0.5, 2)}
FACTOR, DEVIATIONS = 1.3, 2


def backtest(data: Data, **options: Any) -> dict[str, list[float]]:
    """Each list's promised hits, its hits, and the variance that chance alone gives them."""
    test = set(map(tuple, split_triples(data, "test").t().tolist()))
    scale = len(test) / int(data.val_mask.sum())
    reasoner = Reasoner.fit(data.edge_subgraph(~data.test_mask), progress=False, **options)
    nodes, names, rng = data.node_names, data.relation_names, random.Random(0)

    def tally(rows: list[tuple[float, bool]]) -> list[float]:
        chances = [min(probability * scale, 1) for probability, _ in rows]
        # The promise rests on validation triples, which are a sample too.
        return [sum(chances), sum(hit for _, hit in rows), sum(chances) * (1 + scale)]

    asked = [rel for rel, _ in Counter(data.edge_type[data.val_mask].tolist()).most_common()]
    lists = [reasoner.discover(names[rel], top=1000, paths=1) for rel in asked[:RELATIONS]]
    out = {
        f"discover {top}": tally(
            [
                (f.answer.probability, (f.head.number, f.relation.number, f.tail.number) in test)
                for facts in lists
                for f in facts[:top]
            ]
        )
        for top in (100, 1000)
    }
    asked = asked if "relations" in options else range(len(names))
    train = split_triples(data, "train").t().tolist()
    ordinary = sorted({(h, r, 0) for h, r, _ in train} | {(t, r, 1) for _, r, t in train})
    ordinary = [query for query in ordinary if query[1] in asked]
    kinds = {
        "ordinary": rng.sample(ordinary, min(QUERIES, len(ordinary))),
        "random": {
            (rng.randrange(len(nodes)), rng.choice(asked), rng.randrange(2)) for _ in range(QUERIES)
        },
    }
    for kind, queries in kinds.items():
        queries, rows = sorted(queries), []
        named = [(nodes[e], names[r], None)[:: 1 - 2 * back] for e, r, back in queries]
        for (e, r, back), prediction in zip(
            queries, reasoner.predict_batch(named, paths=1), strict=True
        ):
            new = (answer for answer in prediction if answer.known is None)
            rows += [(a.probability, (e, r, a.entity.number)[:: 1 - 2 * back] in test) for a in new]
        for band, (low, high) in BANDS.items():
            out[f"{kind} {band}"] = tally([row for row in rows if low <= row[0] < high])
    return out


def agrees(promised: float, hits: int, variance: float) -> bool:
    near = promised / FACTOR <= hits <= promised * FACTOR
    return near or abs(hits - promised) <= DEVIATIONS * math.sqrt(max(variance, 1))


def tables() -> common.Tables:
    def cell(counts: list[Any]) -> str:
        text = f"{counts[0]:.0f} / {counts[1]}"
        return text if agrees(*counts) else f"**{text}**"

    results = common.recorded("backtest")
    rows = [
        [name, *map(cell, results[name]["lists"].values())] for name in GRAPHS if name in results
    ]
    return {"backtest": common.markdown(["graph", *next(iter(results.values()))["lists"]], rows)}


def measure(folder: Path | None, name: str) -> None:
    common.record("backtest", name, lists=backtest(common.graph(folder, name), **GRAPHS[name]))


def main() -> None:
    args = common.arguments(__doc__).parse_args()
    for name in common.Series("backtest", args).to_run("backtest", GRAPHS):
        measure(args.data, name)
    common.publish(tables())


if __name__ == "__main__":
    main()
