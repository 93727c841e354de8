"""Works out from the top of a text file its separator, header and columns."""

import csv
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from torch_mhr.errors import InputError
from torch_mhr.graph.triples import log
from torch_mhr.io.columns import (
    TRIPLES,
    Columns,
    Schema,
    check_unique,
    match_header,
    names_columns,
)
from torch_mhr.io.text import cell_reader, file_kind, read_lines

SAMPLE_LINES = 200
MAX_TITLE_LINES = 20
SEPARATORS = "\t,;| "
SEPARATOR_WORDS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table; see :func:`load_kg`."""

    columns: Columns | None = None
    encoding: str = "utf-8"
    separator: str | None = None
    header: bool | None = None

    def __post_init__(self) -> None:
        if self.header not in (None, True, False) or type(self.header) is int:
            raise InputError(f"header must be True, False or None, not {self.header!r}")
        if not isinstance(self.encoding, str):
            raise InputError(f"encoding must be a name such as 'utf-8', not {self.encoding!r}")
        if self.header is False and names_columns(self.columns):
            raise InputError("columns holds header names, but header is False")
        if self.separator is not None:
            separator = SEPARATOR_WORDS.get(self.separator, self.separator)
            if not isinstance(separator, str) or len(separator) != 1 or separator in '"\r\n':
                raise InputError(f"separator must be one character, not {self.separator!r}")
            object.__setattr__(self, "separator", separator)


class Layout(NamedTuple):
    separator: str
    skip: int  # lines above the data
    positions: list[int]  # the column of each role
    width: int | None  # text beyond this column is an error
    header: list[str] | None
    guessed: bool  # neither a header nor the user gave the order of the columns


class Row(NamedTuple):
    line: int
    cells: list[str]
    is_comment: bool

    @property
    def filled(self) -> tuple[int, ...]:
        return tuple(column for column, cell in enumerate(self.cells) if cell not in ("", '""'))


def find_layout(path: Path, schema: Schema, options: ReadOptions) -> Layout | None:
    """The layout of a file, or None if it holds no rows."""
    numbered = enumerate(read_lines(path, options.encoding), start=1)
    sample = list(islice((item for item in numbered if item[1].strip()), SAMPLE_LINES))
    separator = options.separator
    if sample and (hint := sample[0][1].strip('"').lower()).startswith("sep=") and len(hint) > 4:
        separator, sample = separator or hint[4], sample[1:]  # Excel's own first line
    separator = separator or _find_separator(path, sample, schema, options)
    rows = _split(sample, separator)
    if not rows:
        return None

    top, positions = _find_header(rows, schema, options)
    if positions is None and names_columns(options.columns):
        raise InputError(
            f"{path}, line {rows[0].line}: no header has the columns {options.columns}; "
            f"this line has {rows[0].cells}"
        )
    if positions is None:
        top = next((i for i, row in enumerate(rows) if not row.is_comment), None)
        if top is None:
            return None
    has_header = positions is not None or options.header is True
    _check_title(path, rows[:top], rows[top], schema)
    first, body = rows[top], rows[top + has_header :]
    if positions is not None and (options.columns is None or names_columns(options.columns)):
        check_unique(first.cells, positions, f"{path}, line {first.line}")

    guessed = positions is None and options.columns is None
    width: int | None = len(first.cells)
    if guessed:
        positions = _guess_positions(path, body or [first], schema)
        width = width if has_header else max(positions) + 1
    elif positions is None:
        positions = [int(item) - 1 for item in options.columns or ()]
        width = None if separator == "\t" else max(len(first.cells), max(positions) + 1)
    header = first.cells if has_header else None
    return Layout(separator, first.line - 1 + has_header, positions, width, header, guessed)


def _split(sample: list[tuple[int, str]], separator: str) -> list[Row]:
    rows = []
    for number, line in sample:
        try:
            cells = next(cell_reader([line], separator, strict=False))
        except csv.Error:  # reported with its line when the file is read
            continue
        # Prose holds commas but no tabs, so "# 1 Hits" before a tab is a name.
        is_comment = f"{line} ".startswith("# ") and "\t" not in line.strip()
        rows.append(Row(number, [cell.strip() for cell in cells], is_comment))
    return [row for row in rows if row.filled]


def _find_separator(
    path: Path, sample: list[tuple[int, str]], schema: Schema, options: ReadOptions
) -> str:
    tables = {separator: _split(sample, separator) for separator in SEPARATORS}
    if schema.required == 1:
        del tables[" "]
    for separator, rows in tables.items():
        top, positions = _find_header(rows, schema, options)
        if not rows:  # nothing but separators
            return separator
        if positions is not None and all(len(row.cells) > 1 for row in rows[top : top + 2]):
            return separator
    if schema.required == 1:
        # One name a line may hold commas; only a spreadsheet ends every line with a separator.
        padded = [mark for mark in ",;" if all(line.endswith(mark) for _, line in sample)]
        return padded[0] if padded else "\t"

    def share(separator: str, least: int) -> float:
        rows = [row for row in tables[separator] if not row.is_comment]
        widths = Counter(len(row.cells) for row in rows)
        if least == 2:
            return 1 - widths[1] / len(rows) if rows else 0
        return max((n for width, n in widths.items() if width >= least), default=0) / (
            len(rows) or 1
        )

    if share("\t", 2) >= 0.5:
        return "\t"
    least = max(schema.required, 2)
    best, second = sorted(",;|", key=lambda mark: -share(mark, least))[:2]
    if share(best, least) == share(second, least) >= 0.5:
        raise InputError(
            f"{path}, line {sample[0][0]}: both {best!r} and {second!r} could separate the "
            "columns; choose one with --separator"
        )
    if share(best, least) >= 0.5:
        return best
    best = max("\t,;|", key=lambda mark: share(mark, 2))
    return " " if share(best, 2) < 0.5 <= share(" ", least) else best


def _find_header(rows: list[Row], schema: Schema, options: ReadOptions) -> tuple:
    """The index of the header among ``rows``, and the column of each role; or 0 and None."""
    if options.header is False:
        return 0, None
    for index, row in enumerate(rows[: MAX_TITLE_LINES + 1]):
        positions = match_header(row.cells, schema, options.columns)
        if positions is not None and (options.header or not _is_data(row, rows, schema, options)):
            return index, positions
        if len(row.filled) >= schema.required == 1 and index >= 3:
            break
    return 0, None


def _is_data(row: Row, rows: list[Row], schema: Schema, options: ReadOptions) -> bool:
    """Whether a row of header words is a triple after all, since others share its relation."""
    if schema is not TRIPLES or names_columns(options.columns) or len(row.cells) != 3:
        return False
    sharing = (other.cells for other in rows if other.cells[1:2] == row.cells[1:2])
    return any(match_header(cells, schema, None) is None for cells in sharing)


def _check_title(path: Path, above: list[Row], first: Row, schema: Schema) -> None:
    for row in above:
        if len(row.filled) >= max(schema.required, len(first.filled)) and not row.is_comment:
            raise InputError(
                f"{path}, line {row.line}: this could be data, but line {first.line} looks like "
                "the header; remove one of them, or pass --no-header"
            )
    if above:
        log.info("%s: skipped the title above line %d.", path, first.line)


def _guess_positions(path: Path, rows: list[Row], schema: Schema) -> list[int]:
    shapes = Counter(row.filled for row in rows if len(row.filled) >= schema.required)
    filled = shapes.most_common(1)[0][0] if shapes else tuple(range(schema.required))
    if len(filled) > schema.required:
        row = next(row for row in rows if row.filled == filled)
        roles = ", ".join(schema.roles[: schema.required])
        option = ", or choose them with --columns" if schema is TRIPLES else ""
        raise InputError(
            f"{path}, line {row.line}: {len(filled)} columns, and no header says which to read; "
            f"add a header with the words {roles}{option}"
        )
    if schema is TRIPLES and file_kind(path) == ".triples":
        return [filled[0], filled[2], filled[1]]
    return list(filled)
