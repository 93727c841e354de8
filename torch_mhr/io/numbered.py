"""Splits of numbers, beside files that list the names: the layouts of OpenKE and LibKGE.

OpenKE's files have a count line, then ``name id`` or ``head tail relation``. LibKGE's have
``id name`` or ``head relation tail``.
"""

import re
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from torch_mhr.errors import InputError
from torch_mhr.io.table import Numbering, Table
from torch_mhr.io.text import file_kind, read_lines


def listings(path: Path) -> list[Path]:
    """The files that name the entities and the relations of a split."""
    ending = "_ids.del" if file_kind(path) == ".del" else "2id.txt"
    ending += ".gz" if path.suffix == ".gz" else ""
    return [path.with_name(kind + ending) for kind in ("entity", "relation")]


def is_numbered(path: Path, encoding: str) -> bool:
    if re.fullmatch(r"(train|valid|test)2id\.txt(\.gz)?", path.name.lower()):
        return True
    if file_kind(path) not in (".del", ".txt") or not all(map(Path.exists, listings(path))):
        return False
    return file_kind(path) == ".del" or next(read_lines(path, encoding), "").strip().isdecimal()


def read_numbered(path: Path, encoding: str) -> Table:
    """The triples of one split, under the names that the files beside it give."""
    openke = file_kind(path) != ".del"
    ids = _read_ids(path, encoding, openke)[:, [0, 2, 1] if openke else [0, 1, 2]]
    numbering, codes = Numbering(), np.empty(ids.shape, dtype=np.int32)
    kinds = zip(("entity", "relation"), ([0, 2], [1]), listings(path), strict=True)
    for kind, columns, listing in kinds:
        names = _read_names(listing, encoding, openke)
        found = pd.Index(list(names)).get_indexer(ids[:, columns].ravel()).reshape(-1, len(columns))
        if (found < 0).any():
            row, column = np.argwhere(found < 0)[0]
            filled = (number for number, line in enumerate(read_lines(path, encoding), 1) if line)
            raise InputError(
                f"{path}, line {next(islice(filled, row + openke, None))}: "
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


def _read_ids(path: Path, encoding: str, openke: bool) -> np.ndarray:
    first, *lines = [""] * (not openke) + list(read_lines(path, encoding)) or ["0"]
    ids = np.empty((0, 3), dtype=np.int64)
    try:
        if any(map(str.strip, lines)):
            ids = np.loadtxt(lines, dtype=np.int64, ndmin=2, comments=None)
    except ValueError:
        ids = ids[:, :0]
    if ids.shape[1] != 3:
        row = re.compile(r"\s*((\d{1,18}\s+){2}\d{1,18}\s*)?", re.ASCII)
        number = next(i for i, line in enumerate(lines, 1 + openke) if not row.fullmatch(line))
        order = "head, tail, relation" if openke else "head, relation, tail"
        raise InputError(f"{path}, line {number}: expected three ids: {order}")
    if openke:
        _check_count(path, first, len(ids))
    return ids


def _read_names(path: Path, encoding: str, openke: bool) -> dict[int, str]:
    first, *lines = [""] * (not openke) + list(read_lines(path, encoding)) or ["0"]
    names: dict[int, str] = {}
    seen: set[str] = set()
    for number, line in enumerate(lines, start=1 + openke):
        cells = line.strip().rsplit(maxsplit=1) if openke else line.strip().split(maxsplit=1)[::-1]
        if not cells:
            continue
        if len(cells) != 2 or not cells[1].isdecimal():
            order = "a name and then its id" if openke else "an id and then its name"
            raise InputError(f"{path}, line {number}: expected {order}")
        if int(cells[1]) in names or cells[0] in seen:
            raise InputError(f"{path}, line {number}: this name or id is already listed")
        names[int(cells[1])] = cells[0]
        seen.add(cells[0])
    if openke:
        _check_count(path, first, len(names))
    return names
