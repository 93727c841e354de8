"""Deletes the edges of an answer's shown paths, against as many edges of other paths."""

import random
import statistics
from pathlib import Path

import torch

from benchmarks import common
from torch_mhr import Reasoner
from torch_mhr.data import split_triples
from torch_mhr.evaluation import filtered_ranks
from torch_mhr.explain.results import Path as Chain
from torch_mhr.ranking.answers import Answerer

QUERIES = 100


def edges_of(path: Chain) -> list[tuple[int, int, int]]:
    return [(step.head.number, step.relation.number, step.tail.number) for step in path.steps]


def measure(name: str, run: Path) -> None:
    reasoner, rng = Reasoner.load(run), random.Random(0)
    engine, data = reasoner._engine, reasoner.data
    names, train = engine.vocabulary, reasoner.walker.triples
    known = engine.triple_set(
        torch.cat([split_triples(data, s) for s in ("train", "val", "test")], 1)
    )

    def fall(triple: list[int], edges: list[tuple[int, int, int]]) -> float:
        gone = torch.tensor([h * 2**40 + r * 2**20 + t for h, r, t in edges])
        facts, derived = (
            own[:, ~torch.isin(own[0] * 2**40 + own[1] * 2**20 + own[2], gone)]
            for own in (train, reasoner.walker.derived)
        )
        walker = reasoner.walker.on(facts)
        walker.derived = derived
        answerer = Answerer(walker.frozen(), engine.run.model.ranker)
        return 1 - 1 / float(filtered_ranks(answerer.answer, torch.tensor([triple]).t(), known))

    shown_falls, other_falls, counts = [], [], []
    test = split_triples(data, "test").t().tolist()
    for head, rel, tail in rng.sample(test, len(test)):
        prediction = reasoner.predict(names.entity_id(head), names.relation_id(rel), top=30)
        if not prediction.answers or prediction[0].entity.number != tail:
            continue
        shown = {edge for path in prediction[0].paths for edge in edges_of(path)}
        paths = [path for answer in prediction.answers[1:] for path in answer.paths]
        rng.shuffle(paths)
        others = list(dict.fromkeys(e for path in paths for e in edges_of(path) if e not in shown))
        if len(others) < len(shown):
            continue
        shown_falls.append(fall([head, rel, tail], list(shown)))
        other_falls.append(fall([head, rel, tail], others[: len(shown)]))
        counts.append(len(shown))
        if len(counts) == QUERIES:
            break
    means = map(statistics.mean, (shown_falls, other_falls, counts))
    common.record(
        "faithfulness",
        name,
        queries=len(counts),
        **dict(zip(("shown", "other", "edges"), means, strict=True)),
    )


def tables() -> common.Tables:
    rows = [
        [
            name,
            row["queries"],
            f"{row['edges']:.1f}",
            common.short(row["shown"]),
            common.short(row["other"]),
            f"{row['shown'] / row['other']:.1f}×" if row["other"] else "no fall to compare with",
        ]
        for name, row in common.recorded("faithfulness").items()
    ]
    header = [
        "graph",
        "queries",
        "edges deleted",
        "fall, shown paths",
        "fall, other paths",
        "ratio",
    ]
    return {"faithfulness": common.markdown(header, rows)}


def main() -> None:
    parser = common.arguments(__doc__)
    parser.add_argument("runs", nargs="*", metavar="GRAPH=RUN", help="saved guided runs")
    args = parser.parse_args()
    if not args.runs and not args.tables:
        parser.error("name the runs to measure, or give --tables")
    runs = dict(text.split("=") for text in args.runs)
    for name in common.Series("faithfulness", args).to_run("faithfulness", runs):
        measure(name, Path(runs[name]))
    common.publish(tables())


if __name__ == "__main__":
    main()
