"""The accuracy tables: each row is one fit with default settings, evaluated on its test split."""

import copy
import statistics
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from benchmarks import common
from torch_mhr import Reasoner
from torch_mhr.data import split_triples
from torch_mhr.graph.index import with_inverses
from torch_mhr.graph.triples import all_triples
from torch_mhr.optim import Journal
from torch_mhr.ranking.votes import BASELINES
from torch_mhr.run import Model
from torch_mhr.training import RECIPES
from torch_mhr.training.stages import Stages

SMALL = ("UMLS", "Kinship", "Nations", "Countries-S3", "demo")
# Short fits, which only show how the default stands beside the untrained baselines.
BRIEF = {"Debian": 2, "NELL-995": 1.5, "CoDEx-M": 1, "OpenFlights": 1}
BRIEF |= dict.fromkeys(("Countries-S1", "Countries-S2", "WN18RR_v1", "fb237_v1"), 0.25)
BRIEF |= dict.fromkeys(("UMLS", "Kinship", "WN18RR_v1_ind", "fb237_v1_ind"), 0.25)
RUNS: dict[str, dict[str, Any]] = {
    "FB15k-237 guided 20": {},
    "FB15k-237 guided 5": {},
    "WN18RR guided 8": {},
    "NELL-995-2818 guided 8": {},
    **{f"{graph} guided 1 seed{seed}": {"seed": seed} for graph in SMALL[:2] for seed in range(3)},
    **{f"{graph} guided 0.5": {} for graph in SMALL[2:]},
    "FB15k-237/10 guided 0.5": {},
    "WN18RR/2 guided 0.5": {},
    "WN18RR_v1 guided 3": {"inductive": True},
    "fb237_v1 guided 1.5": {"inductive": True},
    "UMLS rl-mhr 1": {},
    **{f"{graph} guided {minutes}": {} for graph, minutes in BRIEF.items()},
}
# The README's rows, with NBFNet's published MRR for tails and for both directions.
HEADLINE = {
    "FB15k-237 guided 20": ".509 / .415",
    "WN18RR guided 8": ".557 / .551",
    "UMLS guided 1": "",
    "Kinship guided 1": "",
}


def load(folder: Path | None, name: str) -> Any:
    """A graph by name; "name/k" keeps a random k-th of each split."""
    name, _, part = name.partition("/")
    data = common.graph(folder, name)
    if part:
        draw = torch.rand(data.num_edges, generator=torch.Generator().manual_seed(0))
        data = data.edge_subgraph(draw < 1 / int(part))
    return data


def summary(result: dict[str, Any]) -> dict[str, Any]:
    return {key: result[key] for key in ("tail", "head", "both", "top_answers") if key in result}


def without_direct_link(reasoner: Reasoner) -> Reasoner:
    """The same scorer and walker under a ranker that is fitted again without that input."""
    run = reasoner._run
    settings = run.settings.updated({"direct_link": False, "minutes": None})
    stages = Stages(run.data, run.vocabulary, settings, RECIPES["guided"], {}, Journal())
    model = Model(run.model.walker, stages.new_ranker())
    model.ranker.prepare(model.walker.graph)
    stages.judging.fit_ranker(model, spare=0)
    return Reasoner(replace(run, model=model))


def misses(reasoner: Reasoner, most: int = 2000) -> dict[str, Any]:
    """The reciprocal rank that validation queries lose, by cause and by relation."""
    engine = reasoner._engine
    val = engine.modelled(split_triples(engine.run.data, "val"))
    val = val[:, torch.randperm(val.size(1), generator=torch.Generator().manual_seed(0))[:most]]
    sample = copy.copy(engine.run.data)
    keys = [(t[0] * 2**40 + t[1] * 2**20 + t[2]) for t in (all_triples(sample), val)]
    sample.val_mask = sample.val_mask & torch.isin(*keys)
    result = Reasoner(replace(engine.run, data=sample)).evaluate("valid")
    out = {}
    sides = with_inverses(val, engine.sizes.num_relations).chunk(2, dim=1)
    for side, (head, rel, tail) in zip(("tail", "head"), sides, strict=True):
        found = sum(
            int((answers.found.node == tail[answers.found.part][answers.found.query]).sum())
            for answers in engine.evaluator(head, rel)
        )
        lost = {
            relation: (1 - own[side]["mrr"]) * own[side]["queries"] / len(head)
            for relation, own in result["relations"].items()
        }
        out[side] = {
            "not_reached": 1 - found / len(head),
            "misranked": found / len(head) - result[side]["mrr"],
            "worst_relations": dict(sorted(lost.items(), key=lambda item: -item[1])[:3]),
        }
    return out


def unanswerable(reasoner: Reasoner) -> dict[str, float]:
    """How often it abstains on random (entity, relation) pairs with no held-out answer."""
    engine, generator = reasoner._engine, torch.Generator().manual_seed(1)
    head, rel = (torch.randint(size, (500,), generator=generator) for size in engine.sizes)
    empty = sum(facts.count(head, rel) for facts in engine.held_out.values()) == 0
    names = engine.vocabulary
    pairs = zip(head[empty].tolist(), rel[empty].tolist(), strict=True)
    queries = [(names.entity_id(h), names.relation_id(r), None) for h, r in pairs]
    results = reasoner.predict_batch(queries, top=1, paths=1)
    chances = [result[0].probability if result.answers else 0.0 for result in results]
    abstains = statistics.mean(float(result.abstain) for result in results)
    return {"abstains": abstains, "mean_probability": statistics.mean(chances)}


def measure(name: str, folder: Path | None, keep: Path | None) -> None:
    graph, method, minutes = name.split()[:3]
    start = time.perf_counter()
    reasoner = Reasoner.fit(
        lambda: load(folder, graph),
        method=method,
        minutes=float(minutes),
        no_features=True,
        **RUNS[name],
    )
    row: dict[str, Any] = {"seconds": time.perf_counter() - start}
    if keep is not None:
        reasoner.save(keep / name.replace(" ", "-").replace("/", "-"), overwrite=True)
    split = "test"
    if RUNS[name].get("inductive"):
        reasoner, split = reasoner.with_graph(common.graph(folder, f"{graph}_ind")), "valid+test"
    result = reasoner.evaluate(split)
    row |= {"hops": reasoner.walker.settings.max_hops, **summary(result)}
    row["baselines"] = {key: own["both"]["mrr"] for key, own in result["baselines"].items()}
    if method == "guided" and BRIEF.get(graph) != float(minutes):
        for part in ("walker",) if split != "test" else ("walker", "scorer"):
            row[part] = summary(reasoner.evaluate(split, part))
        row["unanswerable"] = unanswerable(reasoner)
        if float(minutes) >= 8:
            row["misses"] = misses(reasoner)
    common.record("accuracy", name, **row)
    if name == "FB15k-237 guided 20":
        common.record(
            "accuracy", name, **row, no_link=summary(without_direct_link(reasoner).evaluate())
        )


def tables() -> common.Tables:
    groups, results = defaultdict(list), common.recorded("accuracy")
    for name in RUNS:
        if name in results:
            groups[tuple(name.split()[:3])].append(results[name])

    def cell(rows: list[dict[str, Any]], *keys: Any) -> str:
        values = rows
        for key in keys:
            if isinstance(key, str) and key not in values[0]:
                return ""
            values = [value[key] for value in values]
        return common.spread(values)

    def pair(rows: list[dict[str, Any]], part: str) -> str:
        sides = (cell(rows, part, side, "mrr").split(" ")[0] for side in ("tail", "both"))
        return " / ".join(sides) if part in rows[0] else ""

    out, headline, main, parts, trust, lost = {}, [], [], [], [], []
    for (graph, method, minutes), rows in groups.items():
        label = f"{graph}, {minutes} min"
        metrics = [cell(rows, side, "mrr") for side in ("tail", "head", "both")]
        hits = [cell(rows, "both", f"hits@{k}").split(" ")[0] for k in (1, 10)]
        hits += [cell(rows, "baselines", key).split(" ")[0] for key in BASELINES]
        budget = minutes, rows[0]["threads"], len(rows)
        main.append([graph, method, *budget, *metrics, *hits, rows[0]["commit"]])
        if "walker" not in rows[0]:
            continue
        if (published := HEADLINE.get(f"{graph} {method} {minutes}")) is not None:
            headline.append([graph, minutes, *(m.split(" ")[0] for m in metrics[::2]), published])
        whole = " / ".join(metric.split(" ")[0] for metric in metrics[::2])
        parts.append(
            [
                label,
                rows[0]["hops"],
                pair(rows, "scorer"),
                pair(rows, "walker"),
                whole,
                pair(rows, "no_link"),
            ]
        )
        curve = [
            " at ".join(
                cell(rows, "top_answers", "curve", n, key).split(" ")[0]
                for key in ("precision", "answer_rate")
            )
            for n in (0, 2, 5, 7)
        ]
        error = cell(rows, "top_answers", "calibration_error")
        trust.append([label, error, *curve, cell(rows, "unanswerable", "abstains").split(" ")[0]])
        for side, own in rows[0].get("misses", {}).items():
            worst = ", ".join(
                f"`{r.split('/')[-1]}` {common.short(v)}" for r, v in own["worst_relations"].items()
            )
            lost.append(
                [
                    graph,
                    f"{side}s",
                    common.short(own["not_reached"]),
                    common.short(own["misranked"]),
                    worst,
                ]
            )
    header = [
        "graph",
        "method",
        "minutes",
        "threads",
        "seeds",
        "tails",
        "heads",
        "both",
        "Hits@1",
        "Hits@10",
        "popularity",
        "neighbour vote",
        "commit",
    ]
    out["accuracy"] = common.markdown(header, main)
    header = ["run", "hops", "scorer alone", "walker alone", "whole", "whole, no direct link"]
    out["parts"] = common.markdown(header, parts)
    header = [
        "run",
        "calibration error",
        "threshold 0",
        "0.1",
        "0.5",
        "0.9",
        "abstains without an answer",
    ]
    out["calibration"] = common.markdown(header, trust)
    header = ["graph", "asking for", "not reached", "reached but misranked", "largest losses"]
    out["misses"] = common.markdown(header, lost)
    header = ["graph", "minutes", "tails", "both directions", "NBFNet, published and not rerun"]
    return out | {"headline": common.markdown(header, headline)}


def main() -> None:
    parser = common.arguments(__doc__)
    parser.add_argument("--keep", type=Path, help="a folder in which to save the runs")
    args = parser.parse_args()
    for name in common.Series("accuracy", args).to_run("accuracy", RUNS):
        measure(name, args.data, args.keep)
    common.publish(tables())


if __name__ == "__main__":
    main()
