"""One file or DataFrame of edges as a graph, with the rows that it marks false set apart."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Data

from torch_mhr.errors import InputError
from torch_mhr.graph.columns import set_cells
from torch_mhr.graph.triples import from_triples, log
from torch_mhr.graph.vocabulary import Vocabulary
from torch_mhr.io.columns import TRIPLES, word
from torch_mhr.io.frames import read_table
from torch_mhr.io.layout import ReadOptions
from torch_mhr.io.marks import false_marks, is_mark, polarity
from torch_mhr.io.merge import Part
from torch_mhr.io.numbered import is_numbered, read_numbered
from torch_mhr.io.rdf import RDF_FORMATS, read_rdf
from torch_mhr.io.table import Table
from torch_mhr.io.text import file_kind

CONFIDENCE_WORDS = "confidence", "probability", "score", "weight"
CONFIDENCE_NOTE = "are left out, as their"
_NO_NUMBER = "", "na", "n/a", "nan", "null", "none"


def read_edges(
    source: Path | pd.DataFrame,
    where: str,
    split: str,
    options: ReadOptions,
    relation: str = "",
    all_false: bool = False,
) -> Part:
    """Names are numbered by first appearance. ``relation`` stands in if no column holds one."""
    literals = None
    if isinstance(source, Path) and file_kind(source) in RDF_FORMATS:
        table, literals = read_rdf(source, options.encoding)
    elif isinstance(source, Path) and is_numbered(source, options.encoding):
        table = read_numbered(source, options.encoding)
    else:
        table = read_table(source, where, TRIPLES, options)
    false, marks = _false_rows(table, where)
    false |= all_false
    heading = table.heading
    kept = {heading.name(at): at for at in heading.features if at not in marks.values()}
    kept = {name: at for name, at in kept.items() if (table.spare[at] != "").any()}
    shown = {f"attribute {number}": at for number, at in enumerate(kept.values(), 1)}
    true = ~false & ~_doubtful(table, where, options.min_confidence)
    report = table.report(where, split.replace("val", "valid"), **marks, **shown)
    if "relation" not in table.heading.roles:
        table.notes.append(f"every row has the relation {relation!r}")
    data = _graph(table, slice(None) if true.all() else true, relation)
    set_cells(data, {name: table.spare[at][true] for name, at in kept.items()})
    if literals is not None:
        table.notes += literals.describe(data)
    denied = {split: _graph(table, false, relation)} if false.any() else {}
    if not true[:1].all():
        table.first_line = None
    return Part(data, (split,), where, denied, table, report)


def _doubtful(table: Table, where: str, least: float | None) -> np.ndarray:
    """Which rows have a confidence below `least`. One that has none stays."""
    words = {word(table.heading.name(at)): at for at in table.heading.features}
    found = (at for end in CONFIDENCE_WORDS for name, at in words.items() if name.endswith(end))
    if least is None or (column := next(found, None)) is None:
        return np.zeros(len(table.codes), dtype=bool)
    texts, name = pd.Series(table.spare[column], dtype=object), table.heading.name(column)
    numbers = pd.to_numeric(texts.str.replace(",", "."), errors="coerce")
    if len(wrong := texts[numbers.isna() & ~texts.str.lower().isin(_NO_NUMBER)]):
        raise InputError(
            f"{where}: the column {name!r} holds {wrong.iloc[0]!r}, which is no number"
        )
    below = (numbers < least).to_numpy()
    table.notes.append(f"{below.sum():,} rows {CONFIDENCE_NOTE} {name!r} is below {least:g}")
    return below


def _false_rows(table: Table, where: str) -> tuple[np.ndarray, dict[str, int]]:
    """Which rows are marked false, and the columns that say so."""
    heading, false = table.heading, np.zeros(len(table.codes), dtype=bool)
    used: dict[str, int] = {}
    for column in heading.marks:
        name, texts = heading.name(column), table.spare[column]
        values = set(texts)
        yes_or_no = all(map(is_mark, values)) and 0 < len(false_marks(values, True)) < len(values)
        if heading.header is not None:
            meaning = polarity(name)
        else:  # one of several unnamed columns may be padding, so it must hold both marks
            is_last = heading.guessed or heading.width == len(heading.roles) + 1
            meaning = True if yes_or_no or is_last else None
        if marks := false_marks(values, meaning):
            false |= np.fromiter(map(marks.__contains__, texts), bool, len(texts))
            used["false mark" + f" {len(used) + 1}" * bool(used)] = column
        elif yes_or_no and meaning is None:
            log.warning(
                "%s: the column %r marks no row. If it says which rows are true or false, "
                "call it 'truth' or 'negated'.",
                *(where, name),
            )
    return false, used


def _graph(table: Table, rows: np.ndarray | slice, relation: str) -> Data:
    heading, texts = table.heading, [*table.texts, relation]
    roles = {role: table[role][rows] for role in heading.roles}
    size = len(roles["head"])
    roles.setdefault("relation", np.full(size, len(table.texts)))
    spaces = [heading.space(end) for end in ("head", "tail")]
    if all(spaces) and "head type" not in roles:
        texts += filter(None, spaces)
        roles["head type"], roles["tail type"] = (
            np.full(size, texts.index(s or "")) for s in spaces
        )

    def both(ending: str) -> np.ndarray:
        absent = np.full(size, -1)
        return np.stack([roles.get(end + ending, absent) for end in ("head", "tail")], 1).ravel()

    names, ends, typed = np.array(texts, dtype=object), both(""), "head type" in roles
    if typed:
        ends = both(" type").astype(np.int64) * len(names) + ends
    ends, nodes = pd.factorize(ends)
    kinds, relations = pd.factorize(roles["relation"])
    data = from_triples(
        torch.from_numpy(np.stack([ends[::2], kinds, ends[1::2]])),
        num_nodes=len(nodes),
        num_relations=len(relations),
        node_names=names[nodes % len(names)].tolist(),
        relation_names=names[relations].tolist(),
    )
    if typed and size:
        node_type, types = pd.factorize(nodes // len(names))
        data.node_type, data.node_type_names = torch.from_numpy(node_type), names[types].tolist()
    if "head name" in roles or "tail name" in roles:
        plain = map(Vocabulary.from_data(data).entity_label, range(len(nodes)))
        data.node_labels = _labels(list(plain), ends, both(" name"), names)
    if "relation name" in roles:
        data.relation_labels = _labels(data.relation_names, kinds, roles["relation name"], names)
    return data


def _labels(plain: list[str], ids: np.ndarray, codes: np.ndarray, names: np.ndarray) -> list[str]:
    """``plain``, with the first name that stands beside each id in its place."""
    given = (codes >= 0) & (names != "")[codes]
    named, first = np.unique(ids[given], return_index=True)
    labels = np.array(plain, dtype=object)
    labels[named] = names[codes[given][first]]
    return labels.tolist()
