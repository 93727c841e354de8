"""OpenKE's id files: a count line, then ``name id`` or ``head tail relation``."""

import re
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from torch_mhr.errors import InputError
from torch_mhr.io.table import Numbering, Table
from torch_mhr.io.text import read_lines


def is_openke_split(path: Path) -> bool:
    return re.fullmatch(r"(train|valid|test)2id\.txt(\.gz)?", path.name.lower()) is not None


def read_openke(path: Path, encoding: str) -> Table:
    """The triples of one split, under the names that the files beside it give."""
    ids = _read_ids(path, encoding)[:, [0, 2, 1]]
    numbering, codes = Numbering(), np.empty(ids.shape, dtype=np.int32)
    for kind, columns in (("entity", [0, 2]), ("relation", [1])):
        listing = path.with_name(f"{kind}2id.txt{'.gz' if path.suffix == '.gz' else ''}")
        names = _read_names(listing, encoding)
        found = pd.Index(list(names)).get_indexer(ids[:, columns].ravel()).reshape(-1, len(columns))
        if (found < 0).any():
            row, column = np.argwhere(found < 0)[0]
            filled = (number for number, line in enumerate(read_lines(path, encoding), 1) if line)
            raise InputError(
                f"{path}, line {next(islice(filled, row + 1, None))}: "
                f"the {kind} {ids[row, columns[column]]} is not in {listing.name}"
            )
        codes[:, columns] = numbering.codes(names.values())[found]
    return Table(codes, list(numbering))


def _check_count(path: Path, first_line: str, rows: int) -> None:
    if first_line.strip() != str(rows):
        raise InputError(
            f"{path}, line 1: expected the number of rows, {rows}, but found {first_line[:60]!r}; "
            "is the file complete?"
        )


def _read_ids(path: Path, encoding: str) -> np.ndarray:
    first, *lines = list(read_lines(path, encoding)) or ["0"]
    ids = np.empty((0, 3), dtype=np.int64)
    try:
        if any(map(str.strip, lines)):
            ids = np.loadtxt(lines, dtype=np.int64, ndmin=2, comments=None)
    except ValueError:
        ids = ids[:, :0]
    if ids.shape[1] != 3:
        row = re.compile(r"\s*((\d{1,18}\s+){2}\d{1,18}\s*)?", re.ASCII)
        number = next(i for i, line in enumerate(lines, 2) if not row.fullmatch(line))
        raise InputError(f"{path}, line {number}: expected three ids: head, tail, relation")
    _check_count(path, first, len(ids))
    return ids


def _read_names(path: Path, encoding: str) -> dict[int, str]:
    first, *lines = list(read_lines(path, encoding)) or ["0"]
    names: dict[int, str] = {}
    seen: set[str] = set()
    for number, line in enumerate(lines, start=2):
        cells = line.strip().rsplit(maxsplit=1)
        if not cells:
            continue
        if len(cells) != 2 or not cells[1].isdecimal():
            raise InputError(f"{path}, line {number}: expected a name and then its id")
        if int(cells[1]) in names or cells[0] in seen:
            raise InputError(f"{path}, line {number}: this name or id is already listed")
        names[int(cells[1])] = cells[0]
        seen.add(cells[0])
    _check_count(path, first, len(names))
    return names
