"""Reads the wanted columns of a text file, a Parquet file or a DataFrame as codes of texts."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path

import numpy as np
import pandas as pd

from torch_mhr.errors import InputError
from torch_mhr.graph.lookup import canonical
from torch_mhr.graph.triples import log
from torch_mhr.io.columns import NAMES, Schema, check_unique, match_header, names_columns
from torch_mhr.io.layout import Layout, ReadOptions, find_layout
from torch_mhr.io.text import Rows, file_kind, opened, read_rows

PARQUET = (".parquet", ".pq")
OTHER_TABLES = (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".xml", ".owl", ".rdf")
UNREADABLE = (
    *OTHER_TABLES,
    *(".pt", ".pth", ".pkl", ".pickle", ".npy", ".npz", ".zip", ".tar", ".tgz", ".bz2", ".xz"),
)
QUOTED = re.compile(r'"(?:[^"]|"")*"')


@dataclass(frozen=True)
class Doubts:
    """What was assumed about a table, to be checked once all splits are read."""

    first_row: str
    order: bool  # that its columns are in the usual order
    header: bool  # that its first row is no header


@dataclass
class Table:
    """``codes[row, role]`` indexes ``texts``."""

    codes: np.ndarray
    texts: list[str]
    doubts: Doubts | None = None

    def rows(self) -> list[list[str]]:
        return np.array(self.texts, dtype=object)[self.codes].tolist()


class Numbering(defaultdict):
    """Numbers keys by first appearance, with no Python code run for each."""

    def __init__(self) -> None:
        super().__init__(count().__next__)

    def codes(self, keys: Iterable) -> np.ndarray:
        return np.fromiter(map(self.__getitem__, keys), dtype=np.int32)


def read_table(path: Path, schema: Schema, options: ReadOptions) -> Table:
    kind = file_kind(path)
    if kind in UNREADABLE:
        raise InputError(f"cannot read {path}: {kind} files are not supported; save it as CSV")
    if kind in PARQUET:
        return frame_table(_read_parquet(path), str(path), schema, options)
    layout = find_layout(path, schema, options)
    if layout is None:
        return Table(np.empty((0, schema.required), dtype=np.int32), [])

    numbering = Numbering()
    batches = [
        _pick(rows, layout, numbering, path)
        for rows in read_rows(path, options.encoding, layout.separator, layout.skip)
    ]
    if not batches:
        return Table(np.empty((0, len(layout.positions)), dtype=np.int32), [])
    codes, lines, has_more = map(np.concatenate, zip(*batches, strict=True))
    texts = [text.strip().lstrip("\ufeff") for text in numbering]
    repeats = _header_repeats(codes, texts, layout, path)
    if layout.separator == "\t":
        texts = _unquoted(texts, path)

    table = _distinct(codes, texts, str(path))
    keep = ~repeats & ~_comments(table, has_more, path)
    keep &= _complete(table, keep, has_more, schema, f"{path}, line", lines)
    _check_breaks(table, path, lines)
    table.codes = table.codes[keep]
    unsure = layout.header is None and options.header is None
    table.doubts = Doubts(f"{path}, line {lines[keep.argmax()]}", layout.guessed, unsure)
    return table


def _pick(rows: Rows, layout: Layout, numbering: Numbering, path: Path) -> tuple[np.ndarray, ...]:
    """The codes of the wanted cells, each row's line, and whether it has text in other cells."""
    widths, total = rows.widths, len(rows.cells)
    if layout.positions == list(range(widths[0])) and (widths == widths[0]).all():
        codes = numbering.codes(rows.cells).reshape(len(widths), -1)
        return codes, rows.lines, np.zeros(len(widths), dtype=bool)
    starts = widths.cumsum() - widths
    cells = np.fromiter(chain(rows.cells, [""]), object, total + 1)
    positions = np.array(layout.positions)
    wanted = np.where(positions < widths[:, None], starts[:, None] + positions, total)

    unread = np.ones(total + 1, dtype=bool)
    unread[wanted] = unread[total] = False
    others = np.flatnonzero(unread)
    texts = np.fromiter(map(str.strip, cells[others]), object, len(others))
    others = others[(texts != "") & (texts != '""')]
    row = np.searchsorted(starts, others, side="right") - 1
    stray = np.full(len(row), layout.guessed and layout.header is None)
    if layout.width is not None:
        stray |= others - starts[row] >= layout.width
    if stray.any():
        at = stray.argmax()
        raise InputError(
            f"{path}, line {rows.lines[row[at]]}: unexpected text {cells[others[at]][:60]!r} in "
            f"column {others[at] - starts[row[at]] + 1}; does a name hold the separator "
            f"{layout.separator!r} without being in quotes?"
        )
    has_more = np.bincount(row, minlength=len(widths)) > 0
    codes = numbering.codes(cells[wanted.ravel()].tolist())
    return codes.reshape(wanted.shape), rows.lines, has_more


def _header_repeats(codes: np.ndarray, texts: list[str], layout: Layout, path: Path) -> np.ndarray:
    """Files that were joined end to end hold their header more than once."""
    if layout.header is None or max(layout.positions) >= len(layout.header):
        return np.zeros(len(codes), dtype=bool)
    lowered = np.fromiter(map(str.lower, texts), object, len(texts))
    repeats = np.ones(len(codes), dtype=bool)
    for column, position in zip(codes.T, layout.positions, strict=True):
        repeats &= (lowered == layout.header[position].lower())[column]
    if repeats.any():
        log.info("%s: skipped %d repeats of the header.", path, repeats.sum())
    return repeats


def _unquoted(texts: list[str], path: Path) -> list[str]:
    """Undo quoting between tabs, if a CSV writer added it; a name may have quotes of its own."""
    quoted = [text for text in texts if '"' in text]
    if not quoted or not all(map(QUOTED.fullmatch, quoted)):
        return texts
    as_needed = all(re.search('[",;]', text[1:-1]) for text in quoted)
    if not as_needed and any('"' not in text and re.search(r"[^\d.-]", text) for text in texts):
        return texts
    log.info("%s: removed the quotes around %d values.", path, len(quoted))
    return [text[1:-1].replace('""', '"').strip() if '"' in text else text for text in texts]


def _distinct(codes: np.ndarray, texts: list[str], where: str) -> Table:
    """Join texts that cleaning made equal, or that look the same, under their first spelling."""
    distinct = len(set(texts))
    if distinct == len(texts) and all(map(str.isascii, texts)):
        return Table(codes, texts)
    joined = Numbering().codes(map(canonical, texts))
    first = np.unique(joined, return_index=True)[1].tolist()
    if len(first) < distinct:
        message = (
            "%s: joined %d names to others that differ only in how a space or accent is coded."
        )
        log.warning(message, where, distinct - len(first))
    return Table(joined[codes], [texts[code] for code in first])


def _empty_cells(table: Table) -> np.ndarray:
    return table.codes == (table.texts.index("") if "" in table.texts else -1)


def _comments(table: Table, has_more: np.ndarray, path: Path) -> np.ndarray:
    """Rows of a wider table that are one cell starting with ``#``."""
    found = _empty_cells(table)[:, 1:].all(axis=1) & ~has_more & (table.codes.shape[1] > 1)
    found[found] = [table.texts[code].startswith("#") for code in table.codes[found, 0]]
    if found.any():
        log.info("%s: skipped %d comment lines.", path, found.sum())
    return found


def _complete(
    table: Table, rows: np.ndarray, has_more: np.ndarray, schema: Schema, unit: str, at: np.ndarray
) -> np.ndarray:
    """Which rows are not blank. One of ``rows`` that is only partly filled is an error."""
    empty = _empty_cells(table)
    filled = ~empty.all(axis=1) | has_more
    if schema is NAMES:
        empty[:, 1] = False  # an entity may go without a display name
    broken = empty.any(axis=1) & filled & rows
    if broken.any():
        row = broken.argmax()
        found = [table.texts[code][:60] for code in table.codes[row] if table.texts[code]]
        hint = "; read ids such as NA with keep_default_na=False" if unit.endswith("row") else ""
        more = f" ({broken.sum() - 1} more rows lack a value)" if broken.sum() > 1 else ""
        raise InputError(
            f"{unit} {at[row]}: the {schema.roles[empty[row].argmax()]} is missing; expected "
            f"{', '.join(schema.roles[: empty.shape[1]])} but found only {found}{more}{hint}"
        )
    return filled


def _check_breaks(table: Table, path: Path, lines: np.ndarray) -> None:
    """Two stray quotes would otherwise swallow the rows between them."""
    if broken := [code for code, text in enumerate(table.texts) if "\n" in text]:
        line = lines[np.isin(table.codes, broken).any(axis=1).argmax()]
        raise InputError(f"{path}, line {line}: a quote opened here is not closed on this line")


def _read_parquet(path: Path) -> pd.DataFrame:
    try:
        import pyarrow.parquet
    except ImportError:
        raise InputError(f"reading {path} needs: pip install 'torch-mhr[parquet]'") from None
    with opened(path, "rb") as file:
        try:
            content = pyarrow.parquet.ParquetFile(file).read()
        except pyarrow.ArrowException as error:
            raise InputError(f"cannot read {path}: {error}") from None
    frame = content.to_pandas(ignore_metadata=True, integer_object_nulls=True)
    return frame.loc[:, ~frame.columns.str.startswith("__index_level_")]


def frame_table(frame: pd.DataFrame, where: str, schema: Schema, options: ReadOptions) -> Table:
    cells, columns = [str(column) for column in frame.columns], options.columns
    positions = match_header(cells, schema, columns)
    guessed = positions is None and columns is None
    if guessed and len(cells) == schema.required:
        positions = list(range(schema.required))
    elif columns is not None and not names_columns(columns):
        positions = [int(item) - 1 for item in columns]
    elif positions is not None:
        check_unique(cells, positions, where)
    if positions is None or max(positions) >= len(cells):
        raise InputError(
            f"{where} has the columns {cells}; say with columns which of them are "
            f"{', '.join(schema.roles[: schema.required])}"
            + (f", since {columns} does not fit" if columns else "")
        )

    numbering, picked = Numbering(), []
    for position in positions:
        try:
            codes, values = pd.factorize(frame.iloc[:, position])
            texts = [*map(_as_id, values.tolist()), ""]  # a missing value has the code -1
        except TypeError as error:
            raise InputError(f"{where}, column {cells[position]!r}: {error}") from None
        picked.append(numbering.codes(texts)[codes])
    table = _distinct(np.stack(picked, axis=1), list(numbering), where)
    table.doubts = Doubts(where, order=guessed, header=False)
    others = frame.iloc[:, [i for i in range(len(cells)) if i not in positions]]
    has_more = others.notna().any(axis=1).to_numpy(dtype=bool)
    every, numbers = np.ones(len(frame), dtype=bool), np.arange(1, len(frame) + 1)
    table.codes = table.codes[_complete(table, every, has_more, schema, f"{where}, row", numbers)]
    return table


def _as_id(value: object) -> str:
    if isinstance(value, float):
        # pandas turns a column of integers into floats when it has an empty row.
        if not value.is_integer() or abs(value) > 2**53:
            raise TypeError(f"{value!r} is not an id; keep the column as text or integers")
        value = int(value)
    if isinstance(value, bytes | tuple):
        raise TypeError(f"{value!r} is not an id; keep the column as text or integers")
    return str(value).strip()
