"""What features add: to benchmarks, to entities with no edges, and when they are noise.

`--data FOLDER` must also hold `text/GRAPH.tsv.gz`, a node table with id, name and description.
"""

import random
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch_geometric.data import Data

from benchmarks import common
from torch_mhr import Reasoner, load_kg
from torch_mhr.graph.triples import all_triples

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
INPUTS = {
    "none": "triples alone",
    "words": "descriptions",
    "model": "descriptions, all-MiniLM-L6-v2",
    "random": "a random `x`",
    "shuffled": "shuffled descriptions",
}
# A row is its table, its graph, its input and its minutes.
ROWS = [
    *("text WN18RR words 5", "text WN18RR model 12"),
    *("text FB15k-237 none 20", "text FB15k-237 model 20"),
    *("text Debian none 20", "text Debian words 20"),
    *("newcomers WN18RR words 3", "newcomers FB15k-237 model 3"),
    *(
        f"noise {graph} {kind} 1"
        for graph in ("WN18RR", "OpenFlights")
        for kind in ("none", "random", "shuffled")
    ),
]
NEWCOMERS, QUESTIONS, LIKELY = 0.05, 3000, 0.3


def load(folder: Path, graph: str, kind: str) -> Data:
    data, generator = common.graph(folder, graph), torch.Generator().manual_seed(0)
    if kind == "random":
        data.x = torch.randn(data.num_nodes, 64, generator=generator)
    elif kind != "none":
        data = load_kg(data, nodes=folder / "text" / f"{graph}.tsv.gz")
    if kind == "shuffled":
        order = torch.randperm(data.num_nodes, generator=generator).tolist()
        data.node_descriptions = [data.node_descriptions[entity] for entity in order]
    return data


def without_newcomers(data: Data) -> Data:
    """Some entities lose all their edges. Those from them to other entities are the test split."""
    new = torch.rand(data.num_nodes, generator=torch.Generator().manual_seed(0)) < NEWCOMERS
    from_new, to_new = new[data.edge_index]
    data.train_mask, data.val_mask = (
        own & ~from_new & ~to_new for own in (data.train_mask, data.val_mask)
    )
    data.test_mask = from_new & ~to_new
    return data


def promised_and_got(reasoner: Reasoner) -> list[float]:
    """For new entities and any relation: the likely answers' probabilities, and their hits."""
    data, rng = reasoner.data, random.Random(0)
    true, names = set(map(tuple, all_triples(data).t().tolist())), data.node_names
    new = data.edge_index[0, data.test_mask].unique().tolist()
    asked = {
        (rng.choice(new), rng.randrange(data.num_relations), rng.choice((1, -1)))
        for _ in range(QUESTIONS)
    }
    asked = sorted(asked)
    queries = [(names[e], data.relation_names[r], None)[::way] for e, r, way in asked]
    rows = [
        (answer.probability, (e, r, answer.entity.number)[::way] in true)
        for (e, r, way), answers in zip(
            asked, reasoner.predict_batch(queries, paths=1), strict=True
        )
        for answer in answers
        if answer.probability >= LIKELY
    ]
    return [sum(chance for chance, _ in rows), sum(hit for _, hit in rows)]


def measure(name: str, folder: Path, keep: Path | None) -> None:
    table, graph, kind, minutes = name.split()

    def data() -> Data:
        whole = load(folder, graph, kind)
        return without_newcomers(whole) if table == "newcomers" else whole

    start, model = time.perf_counter(), MODEL if kind == "model" else None
    # An empty cache, so that encoding counts in the time.
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch("torch_mhr.derived.text_model.download_root", lambda _: Path(cache)),
    ):
        reasoner = Reasoner.fit(data, minutes=float(minutes), text_model=model)
    row: dict[str, Any] = {"seconds": time.perf_counter() - start}
    if keep is not None:
        reasoner.save(keep / name.replace(" ", "-"), overwrite=True)
    result, derivation = reasoner.evaluate(), reasoner._run.derivation
    row |= {side: result[side] for side in ("tail", "head", "both")}
    row["popularity"] = result["baselines"]["popularity"]["tail"]["mrr"]
    row["kept"] = list(map(str, derivation.sources)) if derivation else []
    if table == "newcomers":
        row["likely"] = promised_and_got(reasoner)
    common.record("features", name, **row)


def tables() -> common.Tables:
    results = common.recorded("features")
    out: dict[str, list[list[Any]]] = {"text": [], "newcomers": [], "noise": []}
    for name in filter(results.__contains__, ROWS):
        (table, graph, kind, minutes), row = name.split(), results[name]
        if table == "newcomers":
            cells = [
                *map(common.short, (row["tail"]["mrr"], row["popularity"], row["head"]["mrr"]))
            ]
            cells.append("{:,.0f} / {:,}".format(*row["likely"]))
        else:
            metrics = [row["tail"]["mrr"], *(row["both"][k] for k in ("mrr", "hits@1", "hits@10"))]
            cells = [*map(common.short, metrics), ", ".join(row["kept"])]
        out[table].append([graph, INPUTS[kind], minutes, row["threads"], *cells, row["commit"]])
    start = ["graph", "input", "minutes", "threads"]
    usual = [*start, "tails", "both", "Hits@1", "Hits@10", "kept", "commit"]
    own = [*start, "tails", "popularity", "as answers", "promised / got", "commit"]
    return {k: common.markdown(own if k == "newcomers" else usual, rows) for k, rows in out.items()}


def main() -> None:
    parser = common.arguments(__doc__)
    parser.add_argument("--keep", type=Path, help="a folder in which to save the runs")
    args = parser.parse_args()
    if args.data is None and not args.tables:
        parser.error("give --data: the node tables are not downloaded")
    for name in common.Series("features", args).to_run("features", ROWS):
        measure(name, args.data, args.keep)
    common.publish(tables())


if __name__ == "__main__":
    main()
