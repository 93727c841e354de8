"""What the benchmarks share: where graphs come from, and where results go."""

import argparse
import json
import multiprocessing
import os
import re
import resource
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import quote

import torch
from filelock import FileLock
from torch_geometric.data import Data

from torch_mhr import load_kg, storage
from torch_mhr.allocator import keep_freed_memory
from torch_mhr.data import Vocabulary

ROOT = Path(__file__).parents[1]
RESULTS, DOCS, CACHE = ROOT / "benchmarks" / "results", ROOT / "docs", ROOT / ".cache"
BLOCK = re.compile(r"<!-- table: (\S+) -->\s*(.*?)\s*<!-- end -->", re.DOTALL)

Tables = dict[str, str]


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--data", type=Path, help="a folder with one folder a graph; without it they are downloaded"
    )
    parser.add_argument(
        "--only", nargs="+", default=[""], help="run rows whose name has one of these"
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--resume", action="store_true", help="continue this interrupted command")
    mode.add_argument("--tables", action="store_true", help="only write the tables from the rows")
    return parser


class Series:
    """One command's measurements. Its folder holds what `--resume` need not do again."""

    def __init__(self, command: str, args: argparse.Namespace) -> None:
        self.only = [] if args.tables else args.only
        self.folder = CACHE / "series" / quote(" ".join([command, *args.only]), safe="")
        if not args.tables:
            keep_freed_memory()  # as the command line does
            if not args.resume:
                shutil.rmtree(self.folder, ignore_errors=True)
            self.folder.mkdir(parents=True, exist_ok=True)

    def to_run(self, table: str, names: Iterable[str]) -> Iterator[str]:
        """The rows that are asked for and that this series has not measured."""
        return self.once(table, (name for name in names if any(part in name for part in self.only)))

    def once(self, table: str, names: Iterable[str]) -> Iterator[str]:
        """A name counts as measured when the loop over these comes back for the next."""
        for name in names:
            done = self.folder / quote(f"{table} {name}", safe="")
            if not done.exists():
                yield name
                done.touch()


def source(root: Path) -> dict[str, Any]:
    """The commit, and whether the code differs from it. Both are None outside a git checkout."""

    def git(*words: str) -> str:
        return subprocess.check_output(["git", "-C", root, *words], text=True).strip()

    if not (root / ".git").exists():
        return {"commit": None, "dirty": None}
    # Measuring itself changes the results and the pages.
    changes = git("status", "--porcelain", "--", ".", ":!benchmarks/results", ":!docs", ":!*.md")
    return {"commit": git("rev-parse", "--short", "HEAD"), "dirty": bool(changes)}


SOURCE = source(ROOT)  # of the code that was imported, whatever is committed while it runs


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
    """Keeps one result, in place of any earlier one of the same name."""
    row = {"name": name, **SOURCE, "threads": torch.get_num_threads(), "cores": os.cpu_count()}
    with FileLock(CACHE / "results.lock"), storage.output(RESULTS / f"{table}.jsonl") as scratch:
        storage.dump_lines(scratch, (recorded(table) | {name: _rounded(row | result)}).values())


def recorded(table: str) -> dict[str, dict[str, Any]]:
    path = RESULTS / f"{table}.jsonl"
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return {row["name"]: row for row in map(json.loads, lines)}


def markdown(header: list[str], rows: list[list[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def short(value: float) -> str:
    """A metric as papers print it: .409."""
    return f"{value:.3f}".removeprefix("0")


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


def publish(tables: Tables) -> None:
    """Prints each table, and puts it between its two markers in the README and the manual."""

    def filled(block: re.Match[str]) -> str:
        return f"<!-- table: {block[1]} -->\n\n{tables.get(block[1], block[2])}\n\n<!-- end -->"

    for page in pages():
        text = page.read_text(encoding="utf-8")
        if (written := BLOCK.sub(filled, text)) != text:
            page.write_text(written, encoding="utf-8")
    print(*tables.values(), sep="\n\n")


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
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), keep_freed_memory) as pool:
        return pool.submit(job, *arguments).result()
