"""The study's tables and plots, from whatever results it has so far."""

from collections import defaultdict
from statistics import mean
from typing import Any

from matplotlib.figure import Figure

from benchmarks import common

LABELS = {
    "rl-mhr": "RL-MHR, ComplEx",
    "rl-mhr+conve": "RL-MHR, ConvE",
    "minerva": "MINERVA",
    "multihop": "Multi-Hop",
    "no-answer": "No-Answer",
    "complex": "ComplEx alone",
    "conve": "ConvE alone",
    "no-stop-signal": "without the stop signal",
    "no-worth-trying": "without worth-trying",
}
Runs = dict[tuple[str, str, int], list[dict[str, Any]]]
Graphs = dict[str, tuple[int, int, int, int]]  # as `study.GRAPHS`


def _cell(rows: list[dict[str, Any]], key: str) -> str:
    values = [(row | row["tail"]).get(key) for row in rows]
    return "" if None in values else common.spread(values)


def _mean_list(rows: list[dict[str, Any]], key: str) -> list[float]:
    return [mean(column) for column in zip(*(row[key] for row in rows), strict=True)]


def _loops_plot(runs: Runs, models: tuple[str, ...]) -> None:
    cases = sorted({(graph, hops) for graph, model, hops in runs if model in models})
    figure = Figure(figsize=(3 * len(cases), 4.6), layout="constrained")
    columns = figure.subplots(2, len(cases), sharey=True, squeeze=False).T
    for (graph, hops), axes in zip(cases, columns, strict=True):
        for ax, key, label in zip(axes, ("at_step", "lengths"), ("step", "hops"), strict=True):
            for number, model in enumerate(models):
                if rows := runs.get((graph, model, hops)):
                    places = [step + (number - 1) / 4 for step in range(1, hops + 1)]
                    style = {"label": LABELS[model], "color": f"C{number}"}
                    ax.bar(places, _mean_list(rows, key), 0.25, **style)
            ax.set(xticks=range(1, hops + 1), xlabel=label)
        axes[0].set_title(f"{graph}, T = {hops}")
    columns[0][0].set_ylabel("share of self-loops")
    columns[0][1].set_ylabel("share of best paths")
    columns[0][0].legend()
    figure.savefig(common.DOCS / "images" / "self-loops.png", dpi=90)


def _hops_plot(curves: dict[str, dict[int, float]]) -> None:
    figure = Figure(figsize=(4.5, 3), layout="constrained")
    ax = figure.subplots()
    for model, curve in curves.items():
        ax.plot(list(curve), list(curve.values()), marker="o", label=LABELS[model])
    ax.set(xticks=range(2, 6), xlabel="hop limit T", ylabel="Hits@1, FB15k-237 tails")
    ax.set_ylim(bottom=0)
    ax.legend(loc="lower right")
    figure.savefig(common.DOCS / "images" / "hops.png", dpi=90)


def _runs() -> Runs:
    runs: Runs = defaultdict(list)
    for name, row in common.recorded("study").items():
        graph, model, hops, _ = name.split()
        runs[graph, model, int(hops[1:])].append(row)
    return runs


def _budgets(runs: Runs, graphs: Graphs) -> str:
    rows = []
    for graph, (hops, steps, scorer_steps, _) in graphs.items():
        own = (row for model in LABELS for row in runs.get((graph, model, hops), []))
        if seconds := [row["seconds"] for row in own if "seconds" in row]:
            took = f"{min(seconds):.0f} to {max(seconds):.0f}"
            rows.append([graph, hops, f"{steps:,}", took, f"{scorer_steps:,}"])
    return common.markdown(
        ["graph", "T", "walker's steps", "seconds a run", "scorer's steps"], rows
    )


def tables(graphs: Graphs, by_hops: tuple[str, ...]) -> common.Tables:
    runs = _runs()
    out = {"budgets": _budgets(runs, graphs)}

    def table(name: str, models: list[str], keys: dict[str, str]) -> None:
        rows = [
            [graph, LABELS[model], len(own), *(_cell(own, key) for key in keys)]
            for graph, (hops, *_) in graphs.items()
            for model in models
            if (own := runs.get((graph, model, hops)))
        ]
        out[name] = common.markdown(["graph", "method", "seeds", *keys.values()], rows)

    ranks = {"mrr": "MRR", "hits@1": "Hits@1", "hits@3": "Hits@3", "hits@10": "Hits@10"}
    table("comparison", list(LABELS)[:7], ranks)
    kinds = {"hits@1": "Hits@1", "one_to_many": "one-to-many", "many_to_one": "many-to-one"}
    table("ablation", ["rl-mhr", *list(LABELS)[7:]], kinds)
    declining = {"precision": "precision", "answer_rate": "answer rate", "qa_score": "QA score"}
    table("declining", ["no-answer"], declining)

    rows = []
    for (graph, model, hops), own in sorted(runs.items()):
        if model in by_hops:
            loops, repeated = (sum(row[key] for row in own) for key in ("loops", "repeated"))
            lists = (
                " ".join(map(common.short, _mean_list(own, k))) for k in ("at_step", "lengths")
            )
            again = common.short(repeated / loops) if loops >= 100 else ""
            rows.append([graph, LABELS[model], hops, _cell(own, "hits@1"), *lists, again])
    header = [
        "graph",
        "method",
        "T",
        "Hits@1",
        "self-loops at each step",
        "best paths of each length",
        "self-loop repeated",
    ]
    out["hops"] = common.markdown(header, rows)
    return out


def draw(graphs: Graphs, by_hops: tuple[str, ...]) -> None:
    runs = _runs()
    if any(model in by_hops for _, model, _ in runs):
        _loops_plot({key: own for key, own in runs.items() if key[2] == graphs[key[0]][0]}, by_hops)
    curves = {
        model: {
            t: own[0]["tail"]["hits@1"]
            for t in range(2, 6)
            if (own := runs.get(("FB15k-237", model, t)))
        }
        for model in by_hops
    }
    if any(len(curve) > 1 for curve in curves.values()):
        _hops_plot(curves)
