"""The walker's throughput at the paper's sizes, and how near it runs to the arithmetic limit.

Each graph is measured in a process of its own, so that peak memory is its own. MultiHopKG's rates
are read from results/multihopkg.jsonl; docs/speed.md says how they were measured.
"""

from collections.abc import Callable
from itertools import chain, repeat
from pathlib import Path

import torch

from benchmarks import common
from torch_mhr import MHRWalker

# Hops, action limit and action dropout, as in Lin et al.'s configurations.
GRAPHS = {
    "FB15k-237": (3, 400, 0.5),
    "WN18RR": (3, 500, 0.1),
    "Kinship": (2, 400, 0.9),
    "UMLS": (2, 400, 0.95),
}
BATCH = 128
PRODUCTS = ("aten::mm", "aten::addmm", "aten::addmm_")


def products(step: Callable[[], None]) -> dict[str, float]:
    """The share of a step spent in matrix products, and their rate beside one large product's."""
    with torch.profiler.profile(record_shapes=True) as profile:
        for _ in range(3):
            step()
    events = profile.key_averages(group_by_input_shape=True)
    own = [event for event in events if event.key in PRODUCTS]
    pairs = [[shape for shape in event.input_shapes if len(shape) == 2][-2:] for event in own]
    work = sum(2 * e.count * a[0] * a[1] * b[1] for e, (a, b) in zip(own, pairs, strict=True))
    seconds = sum(event.self_cpu_time_total for event in own) / 1e6
    square = torch.randn(2048, 2048)
    fastest = min(common.timed(lambda: square @ square) for _ in range(9))
    return {
        "product_share": seconds * 1e6 / sum(event.self_cpu_time_total for event in events),
        "product_gflops": work / seconds / 1e9,
        "plain_gflops": 2 * 2048**3 / fastest / 1e9,
    }


def measure(name: str, folder: Path | None, device: str) -> None:
    torch.manual_seed(0)
    data = common.graph(folder, name).to(device)
    hops, limit, dropout = GRAPHS[name]
    walker = MHRWalker(
        data,
        max_hops=hops,
        max_actions=limit,
        action_dropout=dropout,
        dropout=0.3,
        entropy_weight=0.02,
        sparse=data.num_nodes > 30_000,
    )
    optimizer = walker.optimizer()
    options = {"batch_size": BATCH, "shuffle": True, "inverses": False, "drop_last": True}
    batches = chain.from_iterable(repeat(walker.loader(**options)))
    val = data.edge_index[0, data.val_mask], data.edge_type[data.val_mask]
    queries = chain.from_iterable(repeat(walker.loader(*val, val[0], **options)))

    def step() -> None:
        optimizer.zero_grad()
        loss = walker.loss(*next(batches))
        loss.backward()
        optimizer.step()
        loss.item()  # waits for a GPU

    training = BATCH * common.rate(step, 10)
    walker.eval()
    search = BATCH * common.rate(lambda: walker(*next(queries)[:2], beam_size=128), 6)
    row = {"device": device, "training": training, "search": search, "gb": common.peak_gb()}
    walker.train()
    # The peer ran on the CPU, whose rows another device must not replace.
    name = name if device == "cpu" else f"{name} on {device}"
    common.record("throughput", name, **row, **(products(step) if device == "cpu" else {}))


def measure_all(series: common.Series, folder: Path | None, device: str) -> None:
    for name in series.to_run(f"throughput {device}", GRAPHS):
        common.in_own_process(measure, name, folder, device)


def tables() -> common.Tables:
    results, peer = common.recorded("throughput"), common.recorded("multihopkg")
    out, rows, limits = {}, [], []
    for name, own in results.items():
        if name not in peer:
            rows.append(
                [name, f"{own['training']:,.0f}", "", "", f"{own['search']:,.0f}", *[""] * 4]
            )
            continue
        cells = [
            f"{own[job]:,.0f} | {peer[name][job]:.1f} | **{own[job] / peer[name][job]:.1f}×**"
            for job in ("training", "search")
        ]
        rows.append([name, *cells, f"{own['gb']:.2f}", f"{peer[name]['gb']:.1f}"])
        if "product_share" in own:
            rates = (f"{own[key]:.0f}" for key in ("product_gflops", "plain_gflops"))
            limits.append([name, f"{own['product_share']:.0%}", *rates])
    header = ["graph", "training", "peer", "ratio", "beam 128", "peer", "ratio", "peak GB", "peer"]
    out["throughput"] = common.markdown(header, rows)
    header = ["graph", "share in matrix products", "their GFLOP/s", "a 2048² product's GFLOP/s"]
    out["limit"] = common.markdown(header, limits)
    training, search = (
        results["FB15k-237"][job] / peer["FB15k-237"][job] for job in ("training", "search")
    )
    out["speed-up"] = (
        f"At the paper's sizes on FB15k-237, the walker trains {training:.0f} times and searches "
        f"{search:.0f} times as fast as MultiHopKG on the same\ntwo cores. No command here "
        "measures MultiHopKG; [Speed](docs/speed.md) says how it was run, and has the other graphs."
    )
    return out
