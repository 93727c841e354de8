"""RL-MHR's and MINERVA's walkers under each graph's preset, beside the published figures.

Results are kept as they arrive, so the command can be stopped and run again.
"""

from pathlib import Path

from benchmarks import common
from torch_mhr import Reasoner

# Minutes for the whole fit, the scorer included.
MINUTES = {
    "rl-mhr": {"FB15k-237": 22, "WN18RR": 3, "NELL-995-2818": 2, "UMLS": 2, "Kinship": 5},
    "minerva": {"FB15k-237": 2, "WN18RR": 1, "UMLS": 1, "Kinship": 3},
}
# Tail MRR. RL-MHR's own is not available, so it stands beside Multi-Hop's best variant.
PUBLISHED = {
    "rl-mhr": {
        "FB15k-237": 0.407,
        "WN18RR": 0.472,
        "NELL-995-2818": 0.727,
        "UMLS": 0.940,
        "Kinship": 0.878,
    },
    "minerva": {"FB15k-237": 0.293, "WN18RR": 0.448, "UMLS": 0.825, "Kinship": 0.720},
}


def preset(method: str, graph: str) -> str:
    return f"{method}-{graph.removesuffix('-2818').lower()}"


def measure(folder: Path | None, name: str) -> None:
    graph, method = name.split()
    data = common.graph(folder, graph)
    reasoner = Reasoner.fit(
        data,
        preset=preset(method, graph),
        minutes=MINUTES[method][graph],
        relations=common.asked(graph, data),
        progress=False,
    )
    validation = reasoner.history.query("stage == 'walker'")
    row = {"steps": int(validation["step"].max()), "validation": validation["mrr"].tolist()}
    common.record("literature", name, **row, tail=reasoner.evaluate()["tail"])


def main() -> None:
    args = common.arguments(__doc__).parse_args()
    names = [f"{graph} {method}" for method, graphs in MINUTES.items() for graph in graphs]
    for name in common.to_run("literature", names, args.only):
        measure(args.data, name)
    results, rows = common.recorded("literature"), []
    for name in filter(results.__contains__, names):
        (graph, method), row = name.split(), results[name]
        figures = row["tail"]["mrr"], row["tail"]["hits@1"], PUBLISHED[method][graph]
        budget = MINUTES[method][graph], row["threads"], f"{row['steps']:,}"
        rows.append([f"`{preset(method, graph)}`", *budget, *map(common.short, figures)])
    header = ["preset", "minutes", "threads", "steps", "MRR", "Hits@1", "published MRR"]
    common.publish("literature", common.markdown(header, rows))


if __name__ == "__main__":
    main()
