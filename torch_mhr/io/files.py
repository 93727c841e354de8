"""Files and DataFrames of queries, and lists of entities."""

from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from torch_mhr.errors import InputError
from torch_mhr.io.columns import ENTITIES, QUERIES, Schema, match_header
from torch_mhr.io.frames import first_rows, read_table
from torch_mhr.io.heading import Heading, settled
from torch_mhr.io.layout import ReadOptions
from torch_mhr.io.table import Table


def read_queries(path: str | PathLike, encoding: str = "utf-8") -> list[tuple[str, str, str]]:
    """The (head, relation, tail) rows of a file, where ``?`` stands for the end that is asked for.

    The header is read as a graph's is, and may leave out that end. With type columns, an entity
    comes back as ``"type:id"``.
    """
    table = _filled(path, QUERIES, encoding)
    heads, tails = (
        map(_typed, table.column(end, "?"), table.column(f"{end} type", table.heading.space(end)))
        for end in ("head", "tail")
    )
    return list(zip(heads, table.column("relation"), tails, strict=True))


def frame_queries(frame: pd.DataFrame) -> list[tuple]:
    """The (head, relation, tail) rows of a DataFrame, whose header is read as a graph's is.

    A missing value or end column gives None. With a type column, an entity is ``(type, id)``.
    """
    cells = [str(column) for column in frame.columns]
    roles = match_header(cells, QUERIES, None) or {}
    guessed = len(cells) == 3 and not roles
    if guessed:
        roles = {role: at for at, role in enumerate(QUERIES.roles)}
    if not roles:
        raise InputError(f"queries need columns such as head, relation and tail, not {cells}")
    heading = Heading(roles, cells, len(cells), guessed)
    heading = settled(heading, QUERIES, first_rows(frame), chosen=False)

    def column(role: str, default: Any = None) -> list:
        if role not in heading.roles:
            return [default] * len(frame)
        return list(map(_asked, frame.iloc[:, heading.roles[role]].tolist()))

    heads, tails = (
        map(_paired, column(end), column(f"{end} type", heading.space(end)))
        for end in ("head", "tail")
    )
    return list(zip(heads, column("relation"), tails, strict=True))


def _asked(value: Any) -> Any:
    if isinstance(value, str):
        return value.strip() or None
    if pd.isna(value) is True:
        return None
    # pandas turns a column of integers into floats when it has a gap.
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _paired(name: Any, kind: Any) -> Any:
    return name if kind is None or name in (None, "?") else (str(kind), name)


def read_entities(path: str | PathLike, encoding: str = "utf-8") -> list[str]:
    """The entities of a file that lists one a line; ``"type:id"`` if it has a type column."""
    table = _filled(path, ENTITIES, encoding)
    return list(map(_typed, table.column("entity"), table.column("type")))


def _filled(path: str | PathLike, schema: Schema, encoding: str) -> Table:
    table = read_table(Path(path).expanduser(), str(path), schema, ReadOptions(encoding=encoding))
    if len(table.codes) == 0:
        raise InputError(f"{path} is empty")
    return table


def _typed(name: str, kind: str | None) -> str:
    return name if kind is None or name == "?" else f"{kind}:{name}"
