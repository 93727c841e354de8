"""Runs the package's jobs on a stand-in for a GPU, and prints which fail.

python -m tests.devices.jobs [GRAPH] [--only WORD ...] [--waits]
"""

import argparse
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from unittest import mock

import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import TransE

from tests.devices.stand_in import CPU, DEVICE, check_the_stand_in, operators, waits
from tests.graphs import family_splits, library
from torch_mhr import MHRWalker, Reasoner, kge, load_kg
from torch_mhr.data import split_triples
from torch_mhr.optim import journal
from torch_mhr.run_folder import CHECKPOINT
from torch_mhr.transforms import AddDerivedEdges, AddEmbeddings, AddPredictedEdges


def jobs(graph, folder):
    """Each job's name and function. Fits are made once, by the first job that needs them."""
    head, rel, tail = split_triples(graph, "test")[:, 0].tolist()
    fact = graph.node_names[head], graph.relation_names[rel], graph.node_names[tail]
    fit = partial(Reasoner.fit, steps=5, device=DEVICE, progress=False, beam_size=8)
    fitted = cache(lambda method: fit(graph, method=method, out=folder / method))

    def on_device():
        return graph.clone().to(DEVICE)

    def unsplit():
        return Data(edge_index=graph.edge_index, edge_type=graph.edge_type).to(DEVICE)

    def typed():
        data = HeteroData()
        for number in graph.edge_type.bincount().topk(3).indices.tolist():
            kind = "a", f"r{number}", "ab"[number % 2]
            data[kind].edge_index = graph.edge_index[:, graph.edge_type == number]
        return data.to(DEVICE)

    def across_devices(method):
        expected = fitted(method).predict(*fact[:2]).to_frame()["entity"].tolist()
        for device in (CPU, DEVICE):
            loaded = Reasoner.load(folder / method, device)
            assert loaded.predict(*fact[:2]).to_frame()["entity"].tolist() == expected
            loaded.save(folder / method, overwrite=True)

    def resume(stage):
        def interrupt(self, running, fraction):
            if running == stage and fraction > 0.5:
                raise KeyboardInterrupt

        # Each checkpoint postpones the next one; this makes all of them due.
        always = mock.patch.object(
            journal.Journal, "_next_save", property(lambda _: 0, lambda *_: None), create=True
        )
        interrupting = mock.patch.object(journal.Journal, "advance", interrupt)
        with always, interrupting, suppress(KeyboardInterrupt):
            fit(graph, out=folder / stage)
        assert (folder / stage / CHECKPOINT).exists()
        fit(graph, out=folder / stage, resume=True)

    def own_loop(data, scorer, **settings):
        walker = MHRWalker(data, scorer, hidden_channels=8, num_rollouts=2, **settings).to(DEVICE)
        optimizer, batch = walker.optimizer(), next(iter(walker.loader(batch_size=8, shuffle=True)))
        walker.loss(*batch).backward()
        optimizer.step()
        walker.eval()(*batch[:2], beam_size=4)
        walker.test(*split_triples(data, "test")[:, :8], beam_size=4)
        walker.cpu().test(*split_triples(data, "test")[:, :8], beam_size=4)

    def pretrain(name, **settings):
        model = kge.pretrain(name, on_device(), steps=2, hidden_channels=16, **settings)
        kge.evaluate(model, graph)
        model.save_pretrained(folder / name)
        kge.evaluate(kge.from_pretrained(folder / name), on_device())

    def negatives():
        data = graph.clone()
        data.test_neg = torch.randint(data.num_nodes, (2, int(data.test_mask.sum()), 4)).int()
        reasoner = fit(data, method="rl-mhr", steps=1)
        return reasoner.evaluate(), reasoner.evaluate(part="scorer")

    def back_into_pyg(data):
        reasoner = fit(data(), steps=1)
        names = reasoner.data.relation_names if "relation_names" in reasoner.data else [0]
        found = reasoner.discover(names[0], top=1)[0]
        ends = [e.id if e.type is None else (e.type, e.id) for e in (found.head, found.tail)]
        for own in (data(), data().cpu()):
            reasoner.explain(ends[0], names[0], ends[1]).to_pyg(own)
            AddPredictedEdges(reasoner, 0.0, relations=names[:1], top=2)(own)
            AddEmbeddings(reasoner)(own)

    def features():
        facts, nodes = library(100)
        data = load_kg(facts, nodes=nodes)
        data.x = torch.randn(data.num_nodes, 3)
        fit(data.clone().to(DEVICE), out=folder / "features")
        reasoner = Reasoner.load(folder / "features", DEVICE)
        reasoner.evaluate(), reasoner.evaluate(part="scorer"), reasoner.discover("genre")
        moved = reasoner.with_graph(nodes=nodes[:1].assign(id="new"))
        found = moved.predict("new", "genre")[0]
        moved.explain("new", "genre", found.entity.id).to_html()
        moved.predict("b1", "genre", facts_only=True)
        walker = MHRWalker(AddDerivedEdges()(data.to(DEVICE)), hidden_channels=8, num_rollouts=2)
        walker.loss(*next(iter(walker.loader(batch_size=8))))

    uses = {
        "fit": lambda r: r,
        "evaluate": lambda r: [r.evaluate(), r.evaluate("valid"), r.evaluate(part="scorer")],
        "predict": lambda r: str(r.predict(*fact[:2], include_known=True, candidates=fact[::2])),
        "predict_batch": lambda r: r.predict_batch([(None, *fact[1:]), ("?", "?", "?")]).to_json(),
        "explain": lambda r: [r.explain(*fact).to_html(), r.explain(*fact).to_pyg()],
        "rules": lambda r: str(r.rules(fact[1])),
        "discover": lambda r: str(r.discover(fact[1])),
        "score": lambda r: r.score([fact]).to_frame(),
        "embeddings": lambda r: r.embeddings(),
        "with_graph": lambda r: [r.with_graph(g).predict(*fact[:2]) for g in (graph, on_device())],
    }
    for method in ("guided", "rl-mhr"):
        for name, use in uses.items():
            yield f"{method} {name}", lambda use=use, method=method: use(fitted(method))
        yield f"{method} save and load", partial(across_devices, method)
    for method in ("minerva", "multihop", "no-answer"):
        yield f"{method} fit", lambda method=method: fitted(method).evaluate()
    for stage in ("walker", "ranker"):
        yield f"resume the {stage}", partial(resume, stage)
    for name in ("complex", "distmult", "transe", "rotate", "conve"):
        yield f"pretrain {name}", partial(pretrain, name)
    own = partial(TransE, graph.num_nodes, graph.num_relations, 8)
    yield "pretrain with sparse gradients", partial(pretrain, "complex", num_negatives=2)
    yield "own loop, moved by .to()", lambda: own_loop(graph, own())
    yield "own loop, sparse", lambda: own_loop(on_device(), own().to(DEVICE), sparse=True)
    yield "own loop, scorer on the CPU", lambda: own_loop(on_device(), own())
    yield "fit with a scorer on the CPU", lambda: fit(graph, scorer=own(), steps=1).evaluate()
    yield "inductive fit", lambda: fit(graph, inductive=True, steps=1).with_graph(graph).evaluate()
    yield "features", features
    yield "given negatives", negatives
    yield "unsplit Data", partial(back_into_pyg, unsplit)
    yield "HeteroData", partial(back_into_pyg, typed)
    yield "splits joined", lambda: load_kg(train=unsplit(), test=unsplit())
    yield "splits joined, typed", lambda: load_kg(train=typed(), test=typed())


@contextmanager
def counting(title):
    waits.clear()
    operators.clear()
    yield
    kinds = Counter()
    for (kind, _), count in waits.items():
        kinds[kind] += count
    print(f"{title}: {waits.total()} waits, {operators.total()} operators")
    print("   ", ", ".join(f"{count} {kind}" for kind, count in kinds.most_common()))
    print("   ", ", ".join(f"{count} {line}" for (_, line), count in waits.most_common(4)))


def count_waits(graph):
    for method, size in (("guided", 64), ("rl-mhr", 128)):
        options = {"steps": 1, "max_hops": 3, "beam_size": 8, "progress": False}
        with tempfile.TemporaryDirectory() as folder:
            Reasoner.fit(graph, method=method, device=CPU, out=folder, **options)
            reasoner = Reasoner.load(folder, DEVICE)
        walker, query = reasoner.walker.train(), (graph.node_names[0], graph.relation_names[0])
        optimizer, batch = walker.optimizer(), next(iter(walker.loader(batch_size=size)))
        for title in ("first step", "training step"):
            with counting(f"{method}, {title} of {size} queries"):
                walker.loss(*batch).backward()
                optimizer.step()
        with counting(f"{method}, beam search of {size} queries"):
            walker.eval()(*batch[:2])
        reasoner.predict(*query)
        with counting(f"{method}, one predict"):
            reasoner.predict(*query)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("graph", nargs="?", help="by default, a small generated one")
    parser.add_argument("--only", nargs="+", default=[""], help="jobs with one of these words")
    parser.add_argument("--waits", action="store_true", help="count the host's waits instead")
    args = parser.parse_args()
    # Backward passes stay in this thread, so that waits are traced to their callers.
    torch.autograd.set_multithreading_enabled(False)
    check_the_stand_in()
    graph = load_kg(args.graph) if args.graph else load_kg(**family_splits())
    failures = 0
    if args.waits:
        return count_waits(graph)
    with tempfile.TemporaryDirectory() as folder:
        for name, job in jobs(graph, Path(folder)):
            if not any(word in name for word in args.only):
                continue
            try:
                job()
                print(f"ok    {name}", flush=True)
            except Exception as error:
                failures += 1
                print(
                    f"FAIL  {name}\n", *traceback.format_exception(error, limit=-9), file=sys.stderr
                )
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
