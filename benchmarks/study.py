"""RL-MHR against its baselines, its ablations and other hop limits.

Every walker gets the same sizes, steps and starting embeddings, the same search over entropy
weights, and its pooling chosen on validation triples.
`--only UMLS Kinship` is the quick version.
"""

from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch_geometric.data import Data

from benchmarks import common, study_report
from benchmarks.common import Series
from torch_mhr import Reasoner, kge
from torch_mhr.data import Vocabulary, split_triples
from torch_mhr.graph.index import Sizes

# Hops, walker steps, scorer steps and seeds.
GRAPHS = {
    "UMLS": (2, 1000, 400, 3),
    "Kinship": (2, 1000, 400, 3),
    "FB15k-237": (3, 1000, 3000, 1),
    "WN18RR": (3, 2000, 2000, 1),
    "NELL-995-2818": (3, 1200, 2000, 1),
}
WALKERS: dict[str, dict[str, Any]] = {
    "rl-mhr": {"method": "rl-mhr"},
    "rl-mhr+conve": {"method": "rl-mhr", "scorer": "conve"},
    "minerva": {"method": "minerva"},
    "multihop": {"method": "multihop"},
    "no-answer": {"method": "no-answer"},
    "no-stop-signal": {"method": "rl-mhr", "self_loop": "no-op"},
    "no-worth-trying": {"method": "rl-mhr", "worth_trying": False},
}
# Three to try for each method, in the range where its validation MRR peaks.
ENTROPY_WEIGHTS = defaultdict(lambda: (0.04, 0.1, 0.25), {"rl-mhr": (0.12, 0.3, 0.75)})
BY_HOPS = ("rl-mhr", "multihop", "minerva")

graph = cache(common.graph)


def scorer(
    series: Series, folder: Path | None, name: str, model: str, seed: int
) -> kge.VectorModel:
    steps = GRAPHS[name][2]
    kept = series.folder / f"{name}-{model}-{steps}-{seed}"
    if not (kept / "config.json").exists():
        kge.pretrain(model, graph(folder, name), steps=steps, seed=seed).save_pretrained(kept)
    return kge.from_pretrained(kept)


def fit(
    series: Series, folder: Path | None, name: str, walker: str, seed: int, **settings: Any
) -> Reasoner:
    data, own = graph(folder, name), dict(WALKERS[walker])
    own["scorer"] = scorer(series, folder, name, own.get("scorer", "complex"), seed)
    options = {"directions": "tail", "beam_size": 64, "progress": False, "seed": seed}
    return Reasoner.fit(data, relations=common.asked(name, data), **own, **options, **settings)


def entropy_weight(series: Series, folder: Path | None, name: str, walker: str) -> float:
    """The weight with the best validation MRR after a quarter of the steps."""
    walker = walker.removesuffix("+conve")
    key, (hops, steps, _, _) = f"{name} {walker}", GRAPHS[name]
    weights = ENTROPY_WEIGHTS[WALKERS[walker]["method"]]
    for _ in series.once("study-tuning", [key]):
        short = {"max_hops": hops, "steps": steps // 4, "pooling": "sum"}
        fits = (fit(series, folder, name, walker, 0, entropy_weight=w, **short) for w in weights)
        common.record("study-tuning", key, mrr=[float(f.history["mrr"].iloc[-1]) for f in fits])
    return max(zip(common.recorded("study-tuning")[key]["mrr"], weights, strict=True))[1]


def by_cardinality(data: Data, relations: dict[str, Any]) -> dict[str, float]:
    """Hits@1 of one-to-many and many-to-one relations, many being 1.5 or more on average."""
    names, train = Vocabulary.from_data(data), split_triples(data, "train")
    totals = {"one_to_many": [0.0, 0], "many_to_one": [0.0, 0]}
    for name, sides in relations.items():
        head, _, tail = train[:, train[1] == names.relation(name)[0]]
        tails, heads = (len(head) >= 1.5 * len(end.unique()) for end in (head, tail))
        if tails != heads:
            total = totals["one_to_many" if tails else "many_to_one"]
            total[0] += sides["tail"]["hits@1"] * sides["tail"]["queries"]
            total[1] += sides["tail"]["queries"]
    return {kind: hits / count for kind, (hits, count) in totals.items() if count >= 20}


def self_loops(reasoner: Reasoner) -> dict[str, Any]:
    """Where the self-loop falls in sampled T-step paths, and how long the best paths are."""
    walker, test = reasoner.walker.eval(), split_triples(reasoner.data, "test")
    test = test[:, Sizes(walker.num_nodes, walker.num_relations).cover(test)][:, :1000]
    torch.manual_seed(0)
    stopped = torch.cat([walker.rollouts(*part).stopped for part in test.split(128, dim=1)])
    paths = walker(*test[:2])
    best = paths.length[paths.query.diff(prepend=paths.query[:1] - 1) > 0]
    return {
        "at_step": stopped.float().mean(0).tolist(),
        "loops": int(stopped[:, :-1].sum()),
        "repeated": int((stopped[:, :-1] & stopped[:, 1:]).sum()),
        "lengths": (best.bincount(minlength=stopped.size(1) + 1)[1:] / len(best)).tolist(),
    }


def measure(series: Series, folder: Path | None, row: str) -> None:
    name, model, hops, seed = row.split()
    data, seed = graph(folder, name), int(seed.removeprefix("seed"))
    if model not in WALKERS:
        common.record(
            "study", row, tail=kge.evaluate(scorer(series, folder, name, model, seed), data)["tail"]
        )
        return
    settings = {
        "entropy_weight": entropy_weight(series, folder, name, model),
        "steps": GRAPHS[name][1],
    }
    reasoner = fit(series, folder, name, model, seed, max_hops=int(hops[1:]), **settings)
    settings["seconds"] = float(reasoner.history["seconds"].iloc[-1])
    result = reasoner.evaluate()
    details = by_cardinality(data, result["relations"]) | result.get("top_answers", {})
    common.record("study", row, tail=result["tail"], **settings, **details, **self_loops(reasoner))


def tables() -> common.Tables:
    return study_report.tables(GRAPHS, BY_HOPS)


def main() -> None:
    args = common.arguments(__doc__).parse_args()
    rows = [
        f"{name} {model} T{hops} seed{seed}"
        for name, (hops, _, _, seeds) in GRAPHS.items()
        for seed in range(seeds)
        for model in (*WALKERS, "complex", "conve")
    ]
    rows += [f"FB15k-237 {model} T{hops} seed0" for hops in (2, 4, 5) for model in BY_HOPS]
    series = Series("study", args)
    for row in series.to_run("study", rows):
        measure(series, args.data, row)
    common.publish(tables())
    study_report.draw(GRAPHS, BY_HOPS)


if __name__ == "__main__":
    main()
