"""Reads the wanted columns of a text file as codes of texts."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np

from torch_mhr.errors import InputError
from torch_mhr.graph.lookup import canonical
from torch_mhr.graph.triples import log
from torch_mhr.io.columns import TRIPLES, Schema
from torch_mhr.io.heading import Heading
from torch_mhr.io.layout import Layout, ReadOptions, find_layout
from torch_mhr.io.text import Rows, cell_reader, read_lines, read_rows

QUOTED = re.compile(r'"(?:[^"]|"")*"')
MAY_BE_EMPTY = ("name", "head name", "relation name", "tail name")


@dataclass
class Table:
    """``codes[row, i]`` indexes ``texts``, for the i-th of the heading's roles."""

    codes: np.ndarray
    texts: list[str]
    heading: Heading = Heading({role: at for at, role in enumerate(TRIPLES.roles)})
    spare: dict[int, np.ndarray] = field(default_factory=dict)  # the texts of `heading.spare`
    first_line: int | None = None  # if that row was only assumed to be no header
    notes: list[str] = field(default_factory=list)

    def __getitem__(self, role: str) -> np.ndarray:
        return self.codes[:, list(self.heading.roles).index(role)]

    def column(self, role: str, default: Any = None) -> list:
        if role not in self.heading.roles:
            return [default] * len(self.codes)
        return np.array(self.texts, dtype=object)[self[role]].tolist()

    def keep(self, rows: np.ndarray) -> None:
        self.codes = self.codes[rows]
        self.spare = {column: texts[rows] for column, texts in self.spare.items()}

    def report(self, where: str, used_as: str, **also: int) -> dict[str, Any]:
        """What was read and left, for ``inspect_kg``; ``also`` gives further columns in use."""
        heading = self.heading
        roles = sorted((heading.roles | also).items(), key=lambda item: item[1])
        used = {column for _, column in roles}
        return file_report(
            where,
            used_as,
            rows=len(self.codes),
            columns={role: heading.name(column) for role, column in roles if heading.width},
            ignored_columns=[heading.name(at) for at in range(heading.width) if at not in used],
            notes=self.notes,
        )


def file_report(where: object, used_as: str | None, **content: Any) -> dict[str, Any]:
    blank: dict = {"rows": None, "columns": {}, "ignored_columns": [], "notes": []}
    return {"file": str(where), "used_as": used_as, **blank, **content}


class Numbering(defaultdict):
    """Numbers keys by first appearance, with no Python code run for each."""

    def __init__(self) -> None:
        super().__init__(count().__next__)

    def codes(self, keys: Iterable) -> np.ndarray:
        return np.fromiter(map(self.__getitem__, keys), dtype=np.int32)


def text_table(path: Path, schema: Schema, options: ReadOptions) -> Table:
    layout = find_layout(path, schema, options)
    heading = layout.heading if layout else Heading({r: at for at, r in enumerate(schema.roles)})
    numbering, apart = Numbering(), Numbering()
    batches = layout and [
        _pick(rows, layout, numbering, apart)
        for rows in read_rows(path, options.encoding, layout.separator, layout.skip)
    ]
    if layout is None or not batches:
        return Table(np.empty((0, len(heading.roles)), np.int32), [], Heading(heading.roles))
    codes, spare, lines, has_more, too_long = map(np.concatenate, zip(*batches, strict=True))
    notes = _check_lengths(path, lines[too_long], layout, options)
    texts = [text.strip().lstrip("\ufeff") for text in numbering]
    repeats = _header_repeats(codes, texts, heading, path)
    if layout.separator == "\t":
        texts = _unquoted(texts, path)

    table = Table(*distinct(codes, texts, str(path)), heading, notes=notes)
    spare = np.array([_plain(text.strip()) for text in apart], dtype=object)[spare]
    table.spare = dict(zip(heading.spare, spare.T, strict=True))
    keep = ~repeats & ~_comments(table, has_more, path)
    keep &= complete(table, keep, has_more, f"{path}, line", lines)
    _check_breaks(table, path, lines)
    table.keep(keep)
    if heading.header is None and options.header is None:
        table.first_line = int(lines[keep.argmax()])
    return table


def _plain(text: str) -> str:
    return text[1:-1].replace('""', '"').strip() if QUOTED.fullmatch(text) else text


def _pick(rows: Rows, layout: Layout, main: Numbering, apart: Numbering) -> tuple[np.ndarray, ...]:
    """Row by row: the codes of its roles and of its spare columns, its line, whether it has text
    outside its roles, and whether it has text beyond the last column."""
    widths, total, heading = rows.widths, len(rows.cells), layout.heading
    positions, spare = list(heading.roles.values()), heading.spare
    if not spare and sorted(positions) == list(range(widths[0])) and (widths == widths[0]).all():
        codes = main.codes(rows.cells).reshape(len(widths), -1)[:, positions]
        never = np.zeros(len(widths), dtype=bool)
        return codes, codes[:, :0], rows.lines, never, never
    starts = widths.cumsum() - widths
    cells = np.fromiter(chain(rows.cells, [""]), object, total + 1)
    columns = np.array(positions + spare)
    wanted = np.where(columns < widths[:, None], starts[:, None] + columns, total)
    parts = np.split(wanted, [len(positions)], axis=1)

    unread = np.ones(total + 1, dtype=bool)
    unread[parts[0]] = unread[total] = False
    others = np.flatnonzero(unread)
    texts = np.fromiter(map(str.strip, cells[others]), object, len(others))
    others = others[(texts != "") & (texts != '""')]
    row = np.searchsorted(starts, others, side="right") - 1
    column = others - starts[row]
    stray = ~np.isin(column, spare) & (heading.guessed and heading.header is None)
    if layout.limit is not None:
        stray |= column >= layout.limit
    return (
        main.codes(cells[parts[0].ravel()].tolist()).reshape(parts[0].shape),
        apart.codes(cells[parts[1].ravel()].tolist()).reshape(parts[1].shape),
        rows.lines,
        np.bincount(row, minlength=len(widths)) > 0,
        np.bincount(row[stray], minlength=len(widths)) > 0,
    )


def _check_lengths(path: Path, long: np.ndarray, layout: Layout, options: ReadOptions) -> list[str]:
    """Rows may run on, as statements with qualifiers do, only where the user chose the columns."""
    if len(long) == 0:
        return []
    mark, heading, numbers = layout.separator, layout.heading, set(long.tolist())
    allowed = options.columns is not None and heading.header is None and mark != " "
    for number, line in enumerate(read_lines(path, options.encoding), start=1):
        # In a name such as "Washington, D.C.", a space follows the separator.
        if number in numbers and (not allowed or f"{mark} " in line):
            cells = [cell.strip() for cell in next(cell_reader([line], mark, strict=False))]
            at = max(column for column, cell in enumerate(cells) if cell)
            raise InputError(
                f"{path}, line {number}: unexpected text {cells[at][:60]!r} in column {at + 1}; "
                f"does a name hold the separator {mark!r} without being in quotes?"
            )
    note = f"ignored the end of {len(long):,} longer rows, first on line {long[0]}"
    log.warning("%s: %s.", path, note)
    return [note]


def _header_repeats(
    codes: np.ndarray, texts: list[str], heading: Heading, path: Path
) -> np.ndarray:
    """Files that were joined end to end hold their header more than once."""
    if heading.header is None or max(heading.roles.values()) >= len(heading.header):
        return np.zeros(len(codes), dtype=bool)
    lowered = np.fromiter(map(str.lower, texts), object, len(texts))
    repeats = np.ones(len(codes), dtype=bool)
    for column, position in zip(codes.T, heading.roles.values(), strict=True):
        repeats &= (lowered == heading.header[position].lower())[column]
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


def distinct(codes: np.ndarray, texts: list[str], where: str) -> tuple[np.ndarray, list[str]]:
    """Join texts that cleaning made equal, or that look the same, under their first spelling."""
    spellings = len(set(texts))
    if spellings == len(texts) and all(map(str.isascii, texts)):
        return codes, texts
    joined = Numbering().codes(map(canonical, texts))
    first = np.unique(joined, return_index=True)[1].tolist()
    if len(first) < spellings:
        message = (
            "%s: joined %d names to others that differ only in how a space or accent is coded."
        )
        log.warning(message, where, spellings - len(first))
    return joined[codes], [texts[code] for code in first]


def _empty_cells(table: Table) -> np.ndarray:
    return table.codes == (table.texts.index("") if "" in table.texts else -1)


def _comments(table: Table, has_more: np.ndarray, path: Path) -> np.ndarray:
    """Rows of a wider table that are one cell starting with ``#``."""
    first = table.codes[:, np.argmin(list(table.heading.roles.values()))]
    found = ((~_empty_cells(table)).sum(axis=1) == 1) & ~has_more & (table.codes.shape[1] > 1)
    found[found] = [table.texts[code].startswith("#") for code in first[found]]
    if found.any():
        log.info("%s: skipped %d comment lines.", path, found.sum())
    return found


def complete(
    table: Table, rows: np.ndarray, has_more: np.ndarray, unit: str, at: np.ndarray
) -> np.ndarray:
    """Which rows are not blank. One of ``rows`` that is only partly filled is an error."""
    empty = _empty_cells(table)
    filled = ~empty.all(axis=1) | has_more
    roles = list(table.heading.roles)
    optional = (*MAY_BE_EMPTY, "type") if "id" in roles else MAY_BE_EMPTY
    needed = [role for role in roles if role not in optional]
    empty = empty[:, [roles.index(role) for role in needed]]
    broken = empty.any(axis=1) & filled & rows
    if broken.any():
        row = broken.argmax()
        found = [table.texts[code][:60] for code in table.codes[row] if table.texts[code]]
        hint = "; read ids such as NA with keep_default_na=False" if unit.endswith("row") else ""
        more = f" ({broken.sum() - 1} more rows lack a value)" if broken.sum() > 1 else ""
        raise InputError(
            f"{unit} {at[row]}: the {needed[empty[row].argmax()]} is missing; expected "
            f"{', '.join(needed)} but found only {found}{more}{hint}"
        )
    return filled


def _check_breaks(table: Table, path: Path, lines: np.ndarray) -> None:
    """Two stray quotes would otherwise swallow the rows between them."""
    if broken := [code for code, text in enumerate(table.texts) if "\n" in text]:
        line = lines[np.isin(table.codes, broken).any(axis=1).argmax()]
        raise InputError(f"{path}, line {line}: a quote opened here is not closed on this line")
