"""The commands that start from a run: all but demo, fit and inspect."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from torch_mhr.cli import shared
from torch_mhr.cli.shared import app, open_run, show
from torch_mhr.errors import InputError


def _files(source: str | Path) -> list[Path]:
    """The files that a command may read for a file, a folder or the name of a dataset."""
    from torch_mhr.io import catalog
    from torch_mhr.io.load import holds_graph

    path = Path(source).expanduser()
    if (name := catalog.known_name(str(source))) and not (path.exists() and holds_graph(path)):
        path = catalog.fetch(name, None)[0]
    return [file for file in (path, *path.rglob("*")) if file.is_file()]


def _check_outputs(outputs: list[Path | None], run: Path, *inputs: str | Path | None) -> None:
    """Refuses, before any work, an output that has no place or would replace an input."""
    from torch_mhr.run_folder import FILES

    taken = {os.path.realpath(run / name): "a file of the run" for name in FILES}
    sources = [*(run / name for name in FILES), *filter(None, inputs)]
    for path in (path.expanduser() for path in outputs if path):
        if path.is_dir() or not path.parent.is_dir():
            raise InputError(f"cannot write {path}: give a file in a folder that exists")
        if path.exists() and not path.is_file():
            continue  # a pipe or a terminal
        use = taken.get(os.path.realpath(path))
        read = (file for source in sources for file in _files(source))
        if not use and path.exists() and any(map(path.samefile, read)):
            use = "an input of this command"
        if use:
            raise InputError(f"{path} is {use}; write to another file")
        taken[os.path.realpath(path)] = "already an output of this command"


def _steering(*values: Any) -> dict[str, Any]:
    return dict(zip(("avoid", "via_type", "facts_only", "held_out"), values, strict=True))


@app.command()
def evaluate(
    run: shared.Run,
    split: Annotated[str, Option(help="test, valid or valid+test.")] = "test",
    part: Annotated[str, Option(help="all, or walker or scorer alone.")] = "all",
    per_relation: Annotated[
        bool, Option("--per-relation", help="Add a table by relation.")
    ] = False,
    ranks: Annotated[
        Path | None, Option(metavar="FILE", help="Write each triple's ranks as CSV.")
    ] = None,
    beam_size: shared.Beam = None,
    facts_only: shared.FactsOnly = False,
    graph: shared.Graph = None,
    nodes: shared.MoreNodes = None,
    text_model: shared.MovedModel = None,
    device: shared.Device = None,
    as_json: shared.Json = False,
) -> None:
    """Report filtered MRR and Hits@1, 3 and 10, for tails, heads and both."""
    _check_outputs([ranks], run, graph, nodes)
    result = open_run(run, device, graph, nodes, text_model).evaluate(
        split, part, beam_size, facts_only, ranks
    )
    show(result, as_json)
    if per_relation and not as_json:
        print(result.per_relation().to_string(index=False, float_format="{:.3f}".format))


@app.command()
def predict(
    run: shared.Run,
    head: Annotated[str | None, Argument(metavar="HEAD", help="Or ? to ask for heads.")] = None,
    relation: Annotated[
        str | None, Argument(metavar="RELATION", help="Or ? to ask for it.")
    ] = None,
    tail: Annotated[
        str, Argument(metavar="[TAIL]", help="When asking for heads or relations.")
    ] = "?",
    queries: Annotated[
        Path | None, Option(metavar="FILE", help="One head<TAB>relation<TAB>tail a line, with ?.")
    ] = None,
    top: shared.Top = 10,
    paths: shared.Paths = 3,
    assume_answer: shared.AssumeAnswer = False,
    candidates: shared.Candidates = None,
    include_known: Annotated[
        bool, Option("--include-known", help="Also list answers that the graph states.")
    ] = False,
    threshold: Annotated[float, Option(help="Abstain below this probability.")] = 0.1,
    beam_size: shared.Beam = None,
    avoid: shared.Avoid = None,
    via_type: shared.ViaType = None,
    facts_only: shared.FactsOnly = False,
    held_out: shared.HeldOut = "show",
    graph: shared.Graph = None,
    nodes: shared.MoreNodes = None,
    text_model: shared.MovedModel = None,
    columns: shared.Columns = None,
    encoding: shared.Encoding = "utf-8",
    device: shared.Device = None,
    csv: shared.Csv = None,
    as_json: shared.Json = False,
) -> None:
    """Answer one query, or a file of them, with the paths behind each answer."""
    if (queries is None) == (head is None) or (head is None) != (relation is None):
        raise InputError("give either HEAD and RELATION, or --queries FILE")
    _check_outputs([csv], run, graph, nodes, queries, candidates)
    from torch_mhr.data import read_entities, read_queries
    from torch_mhr.explain.results import Prediction, Results

    options = {"top": top, "paths": paths, "threshold": threshold, "beam_size": beam_size}
    options |= {"include_known": include_known, "assume_answer": assume_answer}
    options |= _steering(avoid, via_type, facts_only, held_out)
    allowed = None if candidates is None else read_entities(candidates, encoding)
    asked = None if queries is None else read_queries(queries, encoding)
    reasoner = open_run(run, device, graph, nodes, text_model, columns=columns, encoding=encoding)
    if asked is None:
        show(reasoner.predict(head, relation, tail, candidates=allowed, **options), as_json, csv)
        return
    kept = Results[Prediction]()
    for prediction in reasoner.predict_stream(asked, candidates=allowed, **options):
        show(prediction, as_json)
        if csv is not None:
            kept.append(prediction)
    if csv is not None:
        kept.to_csv(csv)


@app.command()
def discover(
    run: shared.Run,
    relation: Annotated[str, Option(metavar="NAME", help="The relation to search.")],
    top: shared.Top = 20,
    per_entity: Annotated[
        int | None, Option(metavar="N", help="The most pairs that one entity may be in.")
    ] = None,
    paths: shared.Paths = 3,
    assume_answer: shared.AssumeAnswer = False,
    candidates: shared.Candidates = None,
    avoid: shared.Avoid = None,
    via_type: shared.ViaType = None,
    facts_only: shared.FactsOnly = False,
    held_out: shared.HeldOut = "show",
    graph: shared.Graph = None,
    nodes: shared.MoreNodes = None,
    text_model: shared.MovedModel = None,
    encoding: shared.Encoding = "utf-8",
    device: shared.Device = None,
    csv: shared.Csv = None,
    as_json: shared.Json = False,
) -> None:
    """List a relation's best new pairs across the whole graph."""
    _check_outputs([csv], run, graph, nodes, candidates)
    from torch_mhr.data import read_entities

    allowed = None if candidates is None else read_entities(candidates, encoding)
    reasoner = open_run(run, device, graph, nodes, text_model, encoding=encoding)
    show(
        reasoner.discover(
            relation,
            top=top,
            paths=paths,
            candidates=allowed,
            assume_answer=assume_answer,
            per_entity=per_entity,
            **_steering(avoid, via_type, facts_only, held_out),
        ),
        as_json,
        csv,
    )


@app.command()
def explain(
    run: shared.Run,
    head: Annotated[str, Argument(metavar="HEAD")],
    relation: Annotated[str, Argument(metavar="RELATION")],
    tail: Annotated[str, Argument(metavar="TAIL")],
    paths: shared.Paths = 5,
    assume_answer: shared.AssumeAnswer = False,
    html: Annotated[Path | None, Option(metavar="FILE", help="Also draw it as one page.")] = None,
    avoid: shared.Avoid = None,
    via_type: shared.ViaType = None,
    facts_only: shared.FactsOnly = False,
    held_out: shared.HeldOut = "show",
    graph: shared.Graph = None,
    nodes: shared.MoreNodes = None,
    text_model: shared.MovedModel = None,
    device: shared.Device = None,
    as_json: shared.Json = False,
) -> None:
    """Show the evidence for any triple: predicted, doubted or already known."""
    _check_outputs([html], run, graph, nodes)
    explanation = open_run(run, device, graph, nodes, text_model).explain(
        head,
        relation,
        tail,
        paths,
        assume_answer,
        **_steering(avoid, via_type, facts_only, held_out),
    )
    if html is not None:
        explanation.to_html(html)
    show(explanation, as_json)


@app.command()
def score(
    run: shared.Run,
    triples: Annotated[
        Path, Argument(metavar="FILE", help="One head<TAB>relation<TAB>tail a line.")
    ],
    paths: shared.Paths = 1,
    assume_answer: shared.AssumeAnswer = False,
    avoid: shared.Avoid = None,
    via_type: shared.ViaType = None,
    facts_only: shared.FactsOnly = False,
    held_out: shared.HeldOut = "show",
    graph: shared.Graph = None,
    nodes: shared.MoreNodes = None,
    text_model: shared.MovedModel = None,
    encoding: shared.Encoding = "utf-8",
    device: shared.Device = None,
    csv: shared.Csv = None,
    as_json: shared.Json = False,
) -> None:
    """Check a file of triples."""
    _check_outputs([csv], run, graph, nodes, triples)
    from torch_mhr.data import read_queries

    rows = read_queries(triples, encoding)
    show(
        open_run(run, device, graph, nodes, text_model, encoding=encoding).score(
            rows, paths, assume_answer, **_steering(avoid, via_type, facts_only, held_out)
        ),
        as_json,
        csv,
    )


@app.command()
def rules(
    run: shared.Run,
    relation: Annotated[str | None, Option(metavar="NAME", help="By default, each one.")] = None,
    top: Annotated[int, Option(metavar="K", help="The most rules a relation.")] = 5,
    anyburl: Annotated[
        Path | None, Option(metavar="FILE", help="Also write them in AnyBURL's syntax.")
    ] = None,
    facts_only: shared.FactsOnly = False,
    device: shared.Device = None,
    csv: shared.Csv = None,
    as_json: shared.Json = False,
) -> None:
    """List the relation patterns that the walker relies on, with support and confidence."""
    _check_outputs([anyburl, csv], run)
    found = open_run(run, device).rules(relation, top, facts_only)
    if anyburl is not None:
        found.to_anyburl(anyburl)
    show(found, as_json, csv)


@app.command()
def export(
    run: shared.Run,
    out: Annotated[Path, Option(metavar="FOLDER", help="The folder for the tables.")],
    overwrite: Annotated[bool, Option("--overwrite", help="Replace its tables.")] = False,
    device: shared.Device = None,
) -> None:
    """Write the splits, and the entity and relation embeddings, by name."""
    open_run(run, device).export(out, overwrite)
