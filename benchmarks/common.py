"""What the benchmarks share: where graphs come from, and where results go."""

import argparse
import json
import multiprocessing
import os
import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch_geometric.data import Data

from torch_mhr import load_kg
from torch_mhr.data import Vocabulary

RESULTS = Path(__file__).parent / "results"
DOCS = Path(__file__).parents[1] / "docs"
CACHE = Path(__file__).parents[1] / ".cache"


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--data", type=Path, help="a folder with one folder a graph; without it they are downloaded"
    )
    parser.add_argument(
        "--only", nargs="+", default=[""], help="run rows whose name has one of these"
    )
    return parser


def graph(folder: Path | None, name: str) -> Data:
    if folder is None or name == "demo":
        return load_kg(name)
    if name == "NELL-995-2818":
        return load_kg(folder / "NELL-995", test=folder / "NELL-995" / "test_2818.txt")
    return load_kg(folder / name)


def asked(name: str, data: Data) -> list[Any]:
    """The relations to train on. As in MINERVA's split, NELL-995 asks about 12 of its 200."""
    if not name.startswith("NELL"):
        return []
    names = Vocabulary.from_data(data)
    return [names.relation_id(rel) for rel in data.edge_type[data.val_mask].unique().tolist()]


def peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return round(value, 4) if isinstance(value, float) else value


def record(table: str, name: str, **result: Any) -> None:
    """Appends one result. A later row of the same name replaces an earlier one when read."""
    row = {"name": name, "threads": torch.get_num_threads(), "cores": os.cpu_count(), **result}
    RESULTS.mkdir(exist_ok=True)
    with (RESULTS / f"{table}.jsonl").open("a", encoding="utf-8") as file:
        print(json.dumps(_rounded(row)), file=file)


def recorded(table: str) -> dict[str, dict[str, Any]]:
    path = RESULTS / f"{table}.jsonl"
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return {row["name"]: row for row in map(json.loads, lines)}


def to_run(table: str, names: list[str], only: list[str]) -> list[str]:
    """The rows that are asked for and have no result yet. Delete a row to measure it again."""
    done = recorded(table)
    return [name for name in names if name not in done and any(part in name for part in only)]


def markdown(header: list[str], rows: list[list[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines) + "\n"


def short(value: float) -> str:
    """A metric as papers print it: .409."""
    return f"{value:.3f}".removeprefix("0")


def publish(table: str, text: str) -> None:
    """Prints a table, and puts it between its two markers in the manual."""
    start, end = f"<!-- table: {table} -->", "<!-- end -->"
    for page in DOCS.glob("*.md"):
        before, found, rest = page.read_text(encoding="utf-8").partition(start)
        if found:
            after = rest.partition(end)[2]
            page.write_text(f"{before}{start}\n\n{text}\n{end}{after}", encoding="utf-8")
    print(text)


def spread(values: list[float]) -> str:
    """The mean and, for several seeds, their standard deviation."""
    deviation = f" ± {short(statistics.stdev(values))}" if len(values) > 1 else ""
    return short(statistics.mean(values)) + deviation


def timed(job: Callable[[], Any]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def rate(job: Callable[[], Any], seconds: float) -> float:
    """Calls a second, after one to warm up."""
    job()
    calls, spent = 0, 0.0
    while spent < seconds:
        calls, spent = calls + 1, spent + timed(job)
    return calls / spent


def in_own_process(job: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()
