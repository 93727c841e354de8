"""Works out from the top of a text file its separator, header and columns."""

import csv
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from torch_mhr.errors import InputError
from torch_mhr.graph.triples import log
from torch_mhr.io.columns import (
    NODES,
    TRIPLES,
    Columns,
    Roles,
    Schema,
    check_unique,
    chosen_roles,
    match_header,
    names_columns,
    word,
)
from torch_mhr.io.heading import Heading, check_not_nodes, settled
from torch_mhr.io.marks import is_mark
from torch_mhr.io.text import cell_reader, file_kind, read_lines
from torch_mhr.settings import check_number

SAMPLE_LINES = 200
MAX_TITLE_LINES = 20
MAX_COMMENT_LINES = 5000  # SSSOM lists its prefixes above the header
SEPARATORS = "\t,;| "
SEPARATOR_WORDS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table; see :func:`load_kg`."""

    columns: Columns | None = None
    encoding: str = "utf-8"
    separator: str | None = None
    header: bool | None = None
    min_confidence: float | None = None

    def __post_init__(self) -> None:
        if self.min_confidence is not None:
            check_number("min_confidence", self.min_confidence, -math.inf, whole=False)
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
    limit: int | None  # text beyond this column is unexpected
    heading: Heading


class Row(NamedTuple):
    line: int
    cells: list[str]
    is_comment: bool

    @property
    def filled(self) -> tuple[int, ...]:
        return tuple(column for column, cell in enumerate(self.cells) if cell not in ("", '""'))


def sample_rows(
    lines: Iterable[str], path: Path, schema: Schema, options: ReadOptions
) -> tuple[str, list[Row]]:
    """The separator of a file, and its first rows."""
    filled = (item for item in enumerate(lines, start=1) if item[1].strip())
    sample = list(islice(filled, SAMPLE_LINES))
    while sample and sample[-1][1].startswith("#") and len(sample) < MAX_COMMENT_LINES:
        if not (more := list(islice(filled, SAMPLE_LINES))):
            break
        sample += more
    separator = options.separator
    if sample and (hint := sample[0][1].strip('"').lower()).startswith("sep=") and len(hint) > 4:
        separator, sample = separator or hint[4], sample[1:]  # Excel's own first line
    separator = separator or _find_separator(path, sample, schema, options)
    return separator, _split(sample, separator, schema)


def find_layout(path: Path, schema: Schema, options: ReadOptions) -> Layout | None:
    """The layout of a file, or None if it holds no rows."""
    separator, rows = sample_rows(read_lines(path, options.encoding), path, schema, options)
    if not rows:
        return None

    top, roles = find_header(rows, schema, options)
    if roles is None and names_columns(options.columns):
        raise InputError(
            f"{path}, line {rows[0].line}: no header has the columns {options.columns}; "
            f"this line has {rows[0].cells}"
        )
    if roles is None:
        top = next((i for i, row in enumerate(rows) if not row.is_comment), None)
        if top is None:
            return None
    has_header = roles is not None or options.header is True
    _check_title(path, rows[:top], rows[top])
    first, body = rows[top], [row for row in rows[top + has_header :] if not row.is_comment]
    where = f"{path}, line {first.line}"
    if roles is not None and (options.columns is None or names_columns(options.columns)):
        check_unique(first.cells, roles, where)

    guessed = roles is None and options.columns is None
    limit: int | None = len(first.cells)
    width = len(first.cells) if has_header else max(len(row.cells) for row in body)
    if guessed:
        if schema is TRIPLES and options.header is not False:
            check_not_nodes(first.cells, where)
        roles, used = _guess_roles(path, body or [first], schema)
        limit = limit if has_header else used
        width = width if has_header else used
    elif roles is None:
        roles = chosen_roles([], options.columns or ()) or {}
        limit = None if separator == "\t" else max(len(first.cells), max(roles.values()) + 1)
    heading = Heading(roles, first.cells if has_header else None, width, guessed)
    sample = [row.cells for row in body if row.cells != heading.header]
    heading = settled(heading, schema, sample, options.columns is not None)
    return Layout(separator, first.line - 1 + has_header, limit, heading)


def _split(sample: list[tuple[int, str]], separator: str, schema: Schema) -> list[Row]:
    rows = []
    for number, line in sample:
        try:
            cells = next(cell_reader([line], separator, strict=False))
        except csv.Error:  # reported with its line when the file is read
            continue
        # Prose holds commas but no tabs, so "# 1 Hits" before a tab is a name.
        is_comment = f"{line} ".startswith("# ") and "\t" not in line.strip()
        is_comment |= line.startswith("#") and len(cells) == 1 < len(schema.roles)
        rows.append(Row(number, [cell.strip() for cell in cells], is_comment))
    return [row for row in rows if row.filled]


def _find_separator(
    path: Path, sample: list[tuple[int, str]], schema: Schema, options: ReadOptions
) -> str:
    tables = {separator: _split(sample, separator, schema) for separator in SEPARATORS}
    if len(schema.roles) == 1:
        del tables[" "]
    for separator, rows in tables.items():
        top, roles = find_header(rows, schema, options)
        if not rows:  # nothing but separators
            return separator
        if roles is not None and all(len(row.cells) > 1 for row in rows[top : top + 2]):
            return separator
    if len(schema.roles) == 1:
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
    least = max(len(schema.roles), 2)
    best, second = sorted(",;|", key=lambda mark: -share(mark, least))[:2]
    if share(best, least) == share(second, least) >= 0.5:
        raise InputError(
            f"{path}, line {sample[0][0]}: both {best!r} and {second!r} could separate the "
            "columns; choose one with --separator"
        )
    if share(best, least) >= 0.5:
        return best
    best = max("\t,;|", key=lambda mark: share(mark, 2))
    spaced = share(" ", 2 if schema is TRIPLES else least)
    return " " if share(best, 2) < 0.5 <= spaced else best


def find_header(rows: list[Row], schema: Schema, options: ReadOptions) -> tuple:
    """The index of the header among ``rows``, and the column of each role; or 0 and None."""
    if options.header is False:
        return 0, None
    titles = 0
    for index, row in enumerate(rows):
        roles = match_header(row.cells, schema, options.columns)
        if roles is not None and not _is_data(index, rows, schema, options):
            return index, roles
        titles += not row.is_comment
        if titles > MAX_TITLE_LINES or (len(schema.roles) == 1 and index >= 3):
            break
    return 0, None


def _is_data(index: int, rows: list[Row], schema: Schema, options: ReadOptions) -> bool:
    """Whether a row of header words is a triple after all."""
    if len(schema.roles) < 3 or names_columns(options.columns):
        return False
    cells = rows[index].cells
    roles = match_header(cells, schema, None) or {}
    others = [row.cells for row in rows if list(map(word, row.cells)) != list(map(word, cells))]
    if all(role in roles for role in schema.roles):
        sharing = (other for other in others if other[1:2] == cells[1:2])
        is_shared = any(len(match_header(other, schema, None) or ()) < 3 for other in sharing)
        return len(cells) == 3 and is_shared and not options.header
    # Two words are thin evidence, so the row must also come first and share no name.
    width = len(rows[index].filled)
    if any(len(row.filled) >= width and not row.is_comment for row in rows[:index]):
        return True
    named = [roles[role] for role in schema.roles if role in roles]
    return not options.header and (
        "?" in cells
        or all(len(word(cells[column])) <= 2 for column in named)
        or (len(cells) == 3 and sorted(named) == [0, 2])
        or not {cell for other in others for cell in other}.isdisjoint(filter(None, cells))
    )


def _check_title(path: Path, above: list[Row], first: Row) -> None:
    for row in above:
        if len(row.filled) >= len(first.filled) and not row.is_comment:
            raise InputError(
                f"{path}, line {row.line}: this could be data, but line {first.line} looks like "
                "the header; remove one of them, or pass --no-header"
            )
    if above:
        log.info("%s: skipped the title above line %d.", path, first.line)


def _guess_roles(path: Path, rows: list[Row], schema: Schema) -> tuple[Roles, int]:
    """The roles by their usual order, and the number of columns that this accounts for."""
    roles = schema.roles
    if schema is TRIPLES and 2 * sum(len(row.filled) == 2 for row in rows) > len(rows):
        # A gap between two names is a missing relation.
        gapless = all(row.filled[-1] - row.filled[0] == 1 for row in rows if len(row.filled) == 2)
        roles = ("head", "tail") if gapless else roles
    elif len(roles) == 3 and file_kind(path) == ".triples":
        roles = ("head", "tail", "relation")
    shapes = Counter(row.filled for row in rows if len(row.filled) >= len(roles))
    filled = shapes.most_common(1)[0][0] if shapes else tuple(range(len(roles)))
    last = max(shapes, key=len, default=filled)
    beyond = (cell for row in rows for cell in row.cells[last[-1] :])
    if len(roles) == 3 and len(last) == 4 and all(map(is_mark, beyond)):
        filled = last
    elif len(filled) > len(roles):
        line = next(row.line for row in rows if row.filled == filled)
        raise too_wide(f"{path}, line {line}", len(filled), schema)
    return dict(zip(roles, filled, strict=False)), filled[-1] + 1


def too_wide(where: str, width: int, schema: Schema) -> InputError:
    roles = (
        "id, name, type, description" if schema.roles == NODES.roles else ", ".join(schema.roles)
    )
    return InputError(
        f"{where}: {width} columns, and no header says which to read; add a header with the "
        f"words {roles}" + (", or choose them with --columns" if schema is TRIPLES else "")
    )
