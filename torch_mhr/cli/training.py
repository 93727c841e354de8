"""The commands that start from a graph: demo, fit and inspect."""

import json
import logging
import sys
import time
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from torch_mhr.cli import shared
from torch_mhr.cli.shared import app
from torch_mhr.errors import InputError, printable

DEMO_QUERY = "Asheville", "time_zone"


@app.command()
def demo(
    out: Annotated[Path | None, Option(metavar="RUN", help="Keep the run here.")] = None,
    minutes: Annotated[float, Option(help="The time to train for.")] = 0.6,
    device: shared.Device = None,
    as_json: shared.Json = False,
) -> None:
    """Train on a small geography graph, and ask it for Asheville's time zone."""
    from torch_mhr import Reasoner
    from torch_mhr.io.catalog import DEMO

    print(
        "Training on North American towns (from GeoNames, CC BY 4.0), "
        "with Asheville's time zone held out.",
        file=sys.stderr,
    )
    spent = time.monotonic() - shared.STARTED
    reasoner = Reasoner.fit(DEMO, out=out, minutes=minutes, device=device, spent=spent)
    shared.show(reasoner.predict(*DEMO_QUERY, top=1), as_json)


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set takes NAME=VALUE, not {text!r}")
    try:
        return name.replace("-", "_"), json.loads(value.lower())
    except json.JSONDecodeError:
        return name.replace("-", "_"), value


@app.command()
def fit(
    data: shared.Sources,
    out: Annotated[Path, Option(metavar="RUN", help="The folder for the run.")],
    method: Annotated[
        str | None, Option(help="guided (the default), rl-mhr, minerva, multihop or no-answer.")
    ] = None,
    minutes: Annotated[float | None, Option(help="A bound on the whole fit's wall time.")] = None,
    steps: Annotated[int | None, Option(help="A fixed number of steps: reproducible.")] = None,
    seed: Annotated[int | None, Option(help="0 by default.")] = None,
    resume: Annotated[bool, Option("--resume", help="Continue the fit in RUN.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a run in RUN.")] = False,
    inductive: Annotated[
        bool, Option("--inductive", help="Use no entity embeddings, to walk new graphs.")
    ] = False,
    text_model: Annotated[
        str | None,
        Option(metavar="NAME_OR_FOLDER", help="A sentence-transformers model for the texts."),
    ] = None,
    no_features: Annotated[
        bool, Option("--no-features", help="Ignore descriptions, attributes and literals.")
    ] = False,
    split_by: Annotated[
        str | None, Option(help="triple (the default), or entity: what made splits hold out.")
    ] = None,
    relation: Annotated[
        list[str] | None, Option(metavar="NAME", help="Learn this relation alone. Repeatable.")
    ] = None,
    exclude_relation: Annotated[
        list[str] | None, Option(metavar="NAME", help="Keep it out of paths. Repeatable.")
    ] = None,
    scorer: Annotated[
        str | None, Option(help="complex (the default), conve, distmult, rotate, transe or none.")
    ] = None,
    preset: Annotated[str | None, Option(help="A named set of settings, such as paper.")] = None,
    set_: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="Any other setting; null for None."),
    ] = None,
    device: shared.Device = None,
    valid: shared.Split = None,
    test: shared.Split = None,
    columns: shared.Columns = None,
    names: shared.Names = None,
    nodes: shared.Nodes = None,
    encoding: shared.Encoding = "utf-8",
    separator: shared.Separator = None,
    header: shared.Header = None,
    root: shared.Root = None,
    min_confidence: shared.MinConfidence = None,
) -> None:
    """Train a reasoner and save it."""
    from torch_mhr import Reasoner, load_kg
    from torch_mhr.io.inspection import describe_files
    from torch_mhr.optim.distributed import rank
    from torch_mhr.run_folder import CHECKPOINT
    from torch_mhr.settings import FitSettings

    settings: dict[str, Any] = {
        **{"method": method, "minutes": minutes, "steps": steps, "seed": seed, "preset": preset},
        **{"scorer": scorer, "inductive": inductive or None, "split_by": split_by},
        **{"text_model": text_model, "no_features": no_features or None},
        **{"relations": relation or None, "exclude_relations": exclude_relation or None},
    }
    extra = dict(map(_setting, set_ or ()))
    FitSettings().with_keywords(extra)  # only settings may be set, not fit's other arguments
    reading: dict[str, Any] = {"columns": columns, "names": names, "encoding": encoding}
    reading |= {"separator": separator, "header": header, "root": root, "nodes": nodes}

    def load() -> Any:
        graph = load_kg(data, val=valid, test=test, min_confidence=min_confidence, **reading)
        for line in describe_files(graph):
            logging.getLogger("torch_mhr").info("%s", line)
        return graph

    earlier = _written_at(out / CHECKPOINT)
    try:
        Reasoner.fit(
            load,
            out=out,
            resume=resume,
            overwrite=overwrite,
            device=device,
            spent=time.monotonic() - shared.STARTED,
            **(settings | extra),
        )
    except KeyboardInterrupt:
        # Until this fit has a checkpoint, --resume would find the run that it was to replace.
        if resume or (overwrite and _written_at(out / CHECKPOINT) == earlier):
            advice = "again"
        else:
            advice = f"with --resume{' in place of --overwrite' * overwrite} to continue"
        print(f"Interrupted. Run the same command {advice}.", file=sys.stderr)
        raise
    if rank() == 0:
        print(f"Saved the run in {printable(out)}.", file=sys.stderr)


def _written_at(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None


def _lines(name: str, value: Any, indent: str = "") -> list[str]:
    label = f"{indent}{printable(name).replace('_', ' ')}:"
    if isinstance(value, dict) and value:
        inner = (line for key, item in value.items() for line in _lines(key, item, indent + "  "))
        return [label, *inner]
    if isinstance(value, list) and value and isinstance(value[0], dict):
        rows = ["  ".join(f"{key} {item}" for key, item in row.items()) for row in value[:10]]
        more = [f"and {len(value) - 10} more; --json lists them"] * (len(value) > 10)
        return [label, *(f"{indent}  {printable(row)}" for row in rows + more)]
    text = ", ".join(map(str, value)) or "none" if isinstance(value, list | dict) else value
    return [f"{label} {printable(text)}"]


@app.command()
def inspect(
    data: shared.Sources,
    as_json: shared.Json = False,
    valid: shared.Split = None,
    test: shared.Split = None,
    columns: shared.Columns = None,
    names: shared.Names = None,
    nodes: shared.Nodes = None,
    encoding: shared.Encoding = "utf-8",
    separator: shared.Separator = None,
    header: shared.Header = None,
    root: shared.Root = None,
    min_confidence: shared.MinConfidence = None,
) -> None:
    """Report the files and columns read, counts, hubs, duplicates, leaks and mirrors."""
    from torch_mhr.data import inspect_kg, load_kg
    from torch_mhr.io.inspection import describe_files

    reading: dict[str, Any] = {"columns": columns, "names": names, "encoding": encoding}
    reading |= {"separator": separator, "header": header, "root": root, "nodes": nodes}
    graph = load_kg(data, val=valid, test=test, min_confidence=min_confidence, **reading)
    report = inspect_kg(graph)
    lines = list(map(printable, describe_files(graph)))
    lines += (line for key, item in report.items() if key != "files" for line in _lines(key, item))
    print(json.dumps(report) if as_json else "\n".join(lines))
