"""RL-MHR's and MINERVA's walkers under each graph's preset, beside the published figures."""

from pathlib import Path

from benchmarks import common
from torch_mhr import Reasoner

# Each fit's budget, and a published tail MRR. RL-MHR's is not available, so it gets Multi-Hop's.
RUNS: dict[str, tuple[dict[str, int], float]] = {
    "FB15k-237 rl-mhr": ({"minutes": 22}, 0.407),
    "WN18RR rl-mhr": ({"minutes": 3}, 0.472),
    # A time budget would leave the scorer too little on so many entities.
    "NELL-995-2818 rl-mhr": ({"steps": 600, "scorer_steps": 2000}, 0.727),
    "UMLS rl-mhr": ({"minutes": 1}, 0.940),
    "Kinship rl-mhr": ({"minutes": 5}, 0.878),
    "FB15k-237 minerva": ({"minutes": 2}, 0.293),
    "WN18RR minerva": ({"minutes": 1}, 0.448),
    "UMLS minerva": ({"minutes": 1}, 0.825),
    "Kinship minerva": ({"steps": 2000, "scorer_steps": 600}, 0.720),
}


def preset(name: str) -> str:
    graph, method = name.split()
    return f"{method}-{graph.removesuffix('-2818').lower()}"


def measure(folder: Path | None, name: str) -> None:
    data = common.graph(folder, name.split()[0])
    options = {"relations": common.asked(name, data), "progress": False}
    reasoner = Reasoner.fit(data, preset=preset(name), **RUNS[name][0], **options)
    validation = reasoner.history.query("stage == 'walker'")
    row = {"steps": int(validation["step"].max()), "validation": validation["mrr"].tolist()}
    common.record("literature", name, **row, tail=reasoner.evaluate()["tail"])


def tables() -> common.Tables:
    results, rows = common.recorded("literature"), []
    for name in filter(results.__contains__, RUNS):
        (budget, published), row = RUNS[name], results[name]
        figures = map(common.short, (row["tail"]["mrr"], row["tail"]["hits@1"], published))
        given = ", ".join(f"`{key}={value}`" for key, value in budget.items())
        rows.append([f"`{preset(name)}`", given, row["threads"], f"{row['steps']:,}", *figures])
    header = [
        "preset",
        "budget",
        "threads",
        "walker's steps",
        "MRR",
        "Hits@1",
        "published MRR, not rerun",
    ]
    return {"literature": common.markdown(header, rows)}


def main() -> None:
    args = common.arguments(__doc__).parse_args()
    for name in common.Series("literature", args).to_run("literature", RUNS):
        measure(args.data, name)
    common.publish(tables())


if __name__ == "__main__":
    main()
