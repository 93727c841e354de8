"""The application object, and the options that several commands take.

Nothing under `cli` imports torch until a command runs, so that `--help` is quick.
"""

import gc
import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

if TYPE_CHECKING:
    from torch_mhr import Reasoner

STARTED = time.monotonic()

app = typer.Typer(
    help="Answers (head, relation, ?) on a knowledge graph, with the path behind each answer.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Sources = Annotated[
    list[str],
    Argument(metavar="DATA...", help="Files, a folder of splits, or a dataset's name: one graph."),
]
Run = Annotated[Path, Argument(metavar="RUN", help="A folder that fit wrote.")]
Json = Annotated[bool, Option("--json", help="Print JSON alone on standard output.")]
Csv = Annotated[Path | None, Option(metavar="FILE", help="Also write the result as CSV.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:1... By default a GPU, if any.")]
Graph = Annotated[str | None, Option(metavar="DATA", help="Walk this graph instead.")]
Top = Annotated[int, Option(metavar="K", help="The most results.")]
Paths = Annotated[int, Option(metavar="K", help="The most paths for each result.")]
AssumeAnswer = Annotated[
    bool,
    Option("--assume-answer", help="Give probabilities for a query that has a held-out answer."),
]
Beam = Annotated[int | None, Option(help="Prefixes kept at each step. By default, the run's.")]
Candidates = Annotated[
    Path | None, Option(metavar="FILE", help="The only possible answers, one a line.")
]
Columns = Annotated[
    str | None,
    Option(
        help="Names or positions of head,relation,tail and optionally head type,tail type. "
        "Write - for the relation if no column holds it."
    ),
]
Names = Annotated[Path | None, Option(metavar="FILE", help="Ids and their display names.")]
Nodes = Annotated[
    Path | None,
    Option(metavar="FILE", help="A node table: id, name, type, description, attributes."),
]
MoreNodes = Annotated[
    Path | None, Option(metavar="FILE", help="A node table, whose new rows are new entities.")
]
MovedModel = Annotated[
    str | None,
    Option(
        metavar="NAME_OR_FOLDER", help="The run's text model, if --nodes needs it and it moved."
    ),
]
Avoid = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="An entity or relation that no path may use. Repeatable."),
]
ViaType = Annotated[
    list[str] | None,
    Option(metavar="TYPE", help="A type that a path's inner entities may have. Repeatable."),
]
HeldOut = Annotated[
    str, Option(help="show, hide or walk the facts of the valid and test files that you supplied.")
]
MinConfidence = Annotated[
    float | None, Option(metavar="X", help="Leave out rows whose confidence is lower.")
]
FactsOnly = Annotated[bool, Option("--facts-only", help="Leave derived steps out of paths.")]
Encoding = Annotated[str, Option(help="The encoding of text files.")]
Separator = Annotated[str | None, Option(help="The character between columns.")]
Header = Annotated[bool | None, Option("--header/--no-header", help="Whether files have a header.")]
Root = Annotated[Path | None, Option(metavar="FOLDER", help="Where named datasets are kept.")]
Split = Annotated[str | None, Option(metavar="FILE", help="Replaces this split of DATA.")]


def open_run(
    run: Path,
    device: str | None,
    graph: str | None = None,
    nodes: Path | None = None,
    text_model: str | None = None,
    **reading: Any,
) -> "Reasoner":
    from torch_mhr import Reasoner, load_kg

    reasoner = Reasoner.load(run, device)
    gc.freeze()  # or each full collection, the one at exit too, walks all of torch's objects
    if graph is None and nodes is None:
        return reasoner
    data = None if graph is None else load_kg(graph, **reading)
    return reasoner.with_graph(data, nodes, text_model, reading.get("encoding", "utf-8"))


def show(result: Any, as_json: bool, csv: Path | None = None) -> None:
    if csv is not None:
        result.to_csv(csv)
    print(json.dumps(result.to_json()) if as_json else result)
