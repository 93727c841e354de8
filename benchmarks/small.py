"""Small graphs, fitted on their training file alone; and Hetionet, with its own splits.

Each is also fitted from a start that never saw its family: `python -m scripts.start --without`.
"""

import statistics
import time
from pathlib import Path

from benchmarks import common
from torch_mhr import Reasoner

# Each graph's family, and ULTRA's and TRIX's published MRR.
SIX = {
    "NL-0": ("nell", 0.342, 0.386),
    "NL-100": ("nell", 0.471, 0.468),
    "WK-25": ("wikidata", 0.316, 0.307),
    "WK-100": ("wikidata", 0.164, 0.188),
    "FB-25": ("freebase", 0.388, 0.393),
    "FB-100": ("freebase", 0.449, 0.439),
}
OTHERS = {"ILPC-small": ("wikidata", 0.302, 0.303), "WN18RR_v2_ind": ("wordnet", 0.663, 0.680)}
SECONDS = {**dict.fromkeys(SIX, (30, 6)), "ILPC-small": (60,), "WN18RR_v2_ind": (30,)}
RUNS = [
    *(f"{g} {s}s {start}" for start in ("shipped", "unseen") for g in SECONDS for s in SECONDS[g]),
    *(f"Hetionet seed{seed}" for seed in range(3)),
]


def measure(folder: Path, starts: Path, name: str) -> None:
    graph, *words = name.split()
    began, side = time.perf_counter(), "both"
    if graph == "Hetionet":
        options = {"relations": ["CtD"], "seed": int(words[0].removeprefix("seed"))}
        reasoner, side = Reasoner.fit(folder / graph, progress=False, **options), "tail"
        seconds = time.perf_counter() - began
    else:
        family = (SIX | OTHERS)[graph][0]
        start = None if words[1] == "shipped" else starts / f"without-{family}.safetensors"
        options = {"minutes": int(words[0][:-1]) / 60, "start": start}
        reasoner = Reasoner.fit(folder / graph / "train.txt", progress=False, **options)
        seconds, reasoner = time.perf_counter() - began, reasoner.with_graph(folder / graph)
    result = reasoner.evaluate()
    baselines = {key: own[side]["mrr"] for key, own in result["baselines"].items()}
    common.record("small", name, seconds=seconds, **result[side], **baselines)


def tables() -> common.Tables:
    results, rows = common.recorded("small"), []

    def line(label: str, graphs: list[str], seconds: int) -> list[str]:
        own = [
            [results[f"{g} {seconds}s {start}"] for g in graphs] for start in ("shipped", "unseen")
        ]
        columns = [[row["mrr"] for row in each] for each in own]
        columns += [[row[key] for row in own[0]] for key in ("popularity", "neighbours")]
        columns += [[(SIX | OTHERS)[g][place] for g in graphs] for place in (1, 2)]
        return [label, str(seconds), *(common.short(statistics.mean(c)) for c in columns)]

    for seconds in (30, 6):
        rows += [line(graph, [graph], seconds) for graph in SIX]
        rows.append(line("**mean of the six**", list(SIX), seconds))
    rows += [line(graph, [graph], SECONDS[graph][0]) for graph in OTHERS]
    header = ["graph", "seconds", "shipped start", "family unseen", "popularity", "neighbour vote"]
    seeds = [row for name, row in results.items() if name.startswith("Hetionet")]
    cells = [
        common.spread([row["mrr"] for row in seeds]),
        f"{statistics.mean(row['seconds'] for row in seeds):.0f}",
    ]
    cells += [common.short(seeds[0][key]) for key in ("popularity", "neighbours")]
    return {
        "small": common.markdown([*header, "ULTRA", "TRIX"], rows),
        "hetionet": common.markdown(["MRR", "seconds a fit", *header[4:]], [cells]),
    }


def main() -> None:
    parser = common.arguments(__doc__)
    parser.add_argument("--starts", type=Path, default=common.CACHE / "start")
    args = parser.parse_args()
    for name in common.Series("small", args).to_run("small", RUNS):
        measure(args.data, args.starts, name)
    if common.recorded("small").keys() >= set(RUNS):
        common.publish(tables())


if __name__ == "__main__":
    main()
