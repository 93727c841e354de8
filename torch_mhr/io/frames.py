"""DataFrames as tables, and what becomes one: Parquet, JSON lines, arrays and lists."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like, is_numeric_dtype
from torch import Tensor

from torch_mhr.errors import InputError
from torch_mhr.graph.features import as_text
from torch_mhr.io.columns import (
    TRIPLES,
    Schema,
    check_unique,
    chosen_roles,
    is_header_word,
    match_header,
    names_columns,
)
from torch_mhr.io.heading import Heading, check_not_nodes, settled
from torch_mhr.io.layout import SAMPLE_LINES, ReadOptions
from torch_mhr.io.marks import is_mark
from torch_mhr.io.table import Numbering, Table, complete, distinct, text_table
from torch_mhr.io.text import file_kind, opened, read_lines

PARQUET, JSON_LINES = (".parquet", ".pq"), (".jsonl", ".ndjson")
OTHER_TABLES = (".xlsx", ".xls", ".ods", ".json", ".xml")
UNREADABLE = (
    *OTHER_TABLES,
    *(".pt", ".pth", ".pkl", ".pickle", ".npy", ".npz", ".zip", ".tar", ".tgz", ".bz2", ".xz"),
    ".safetensors",
)


def read_table(
    source: Path | pd.DataFrame, where: str, schema: Schema, options: ReadOptions
) -> Table:
    if isinstance(source, Path):
        kind = file_kind(source)
        if kind in UNREADABLE:
            raise InputError(f"cannot read {where}: {kind} files are not supported; save it as CSV")
        if kind not in (*PARQUET, *JSON_LINES):
            return text_table(source, schema, options)
        source = read_frame(source, options.encoding)
    return _frame_table(source, where, schema, options)


def read_frame(path: Path, encoding: str) -> pd.DataFrame:
    if file_kind(path) in PARQUET:
        return _read_parquet(path)
    rows = []
    for number, line in enumerate(read_lines(path, encoding), start=1):
        try:
            if line.strip():
                rows.append(json.loads(line, parse_int=str, parse_float=str))  # ids are text
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}, line {number}: not JSON ({error})") from None
    return as_frame(rows, str(path))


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


def as_frame(rows: Any, where: str) -> pd.DataFrame:
    """An array, or a list of rows that are all sequences or all dicts."""
    if isinstance(rows, Tensor | np.ndarray):
        if rows.ndim != 2 or rows.shape[1] > max(len(rows), 5):
            raise InputError(f"{where} must have one row a triple, not shape {list(rows.shape)}")
        frame = pd.DataFrame(rows.detach().cpu().numpy() if isinstance(rows, Tensor) else rows)
    elif any(
        all(isinstance(row, kind) for row in rows) for kind in (dict, (tuple, list, np.ndarray))
    ):
        frame = pd.DataFrame(list(rows), dtype=object)
    else:
        raise InputError(f"{where}: every row must be (head, relation, tail), or every row a dict")
    first = [str(cell) for cell in frame.iloc[0]] if len(frame) else []
    if sum(map(is_header_word, first)) >= 3 and isinstance(frame.columns, pd.RangeIndex):
        return frame.iloc[1:].set_axis(first, axis=1)
    return frame if len(frame) else pd.DataFrame(columns=list(TRIPLES.roles))


def first_rows(frame: pd.DataFrame) -> list[list[str]]:
    return _texts(frame.iloc[:SAMPLE_LINES]).tolist()


def _texts(frame: pd.DataFrame) -> np.ndarray:
    cells = np.where(frame.isna().to_numpy(dtype=bool), "", frame.to_numpy(dtype=object))
    return np.asarray(np.frompyfunc(as_text, 1, 1)(cells))


def _heading(frame: pd.DataFrame, where: str, schema: Schema, options: ReadOptions) -> Heading:
    cells, columns = [str(column) for column in frame.columns], options.columns
    header = None if cells == list(map(str, range(len(cells)))) else cells
    roles, sample = match_header(cells, schema, columns), first_rows(frame)
    guessed = roles is None and columns is None
    if guessed:
        usual = schema.roles
        if schema is TRIPLES:
            check_not_nodes(cells, where)
            usual = ("head", "tail") if len(cells) == 2 else usual
        marked = header is None and len(cells) == 4 and all(is_mark(row[3]) for row in sample)
        if len(cells) - marked == len(usual):
            roles = {role: at for at, role in enumerate(usual)}
    elif columns is not None and not names_columns(columns):
        roles = chosen_roles(cells, columns)
    elif roles is not None:
        check_unique(cells, roles, where)
    if roles is None or max(roles.values()) >= len(cells):
        raise InputError(
            f"{where} has the columns {cells}; say with columns which of them are "
            f"{', '.join(schema.roles)}" + (f", since {columns} does not fit" if columns else "")
        )
    return settled(Heading(roles, header, len(cells), guessed), schema, sample, columns is not None)


def _frame_table(frame: pd.DataFrame, where: str, schema: Schema, options: ReadOptions) -> Table:
    heading = _heading(frame, where, schema, options)
    numbering, picked = Numbering(), []
    for role, position in heading.roles.items():
        column = frame.iloc[:, position]
        if role == "type":  # KGX lists a node's categories, of which the first is used
            column = column.map(lambda v: next(iter(v), None) if is_list_like(v) else v)
        try:
            codes, values = _factorized(column)
            shown = str if role.endswith("name") else _as_id
            texts = [*(shown(value).strip() for value in values), ""]  # a gap has the code -1
        except TypeError as error:
            weights = heading.guessed and schema is TRIPLES and position == 2
            hint = ", or pass --columns 1,-,2 if it holds weights" if weights else ""
            raise InputError(f"{where}, {heading.name(position)!r}: {error}{hint}") from None
        picked.append(numbering.codes(texts)[codes])
    table = Table(*distinct(np.stack(picked, axis=1), list(numbering), where), heading)
    table.spare = {at: _texts(frame.iloc[:, [at]])[:, 0] for at in heading.spare}
    others = frame.iloc[:, [i for i in range(heading.width) if i not in heading.roles.values()]]
    has_more = others.notna().any(axis=1).to_numpy(dtype=bool)
    every, numbers = np.ones(len(frame), dtype=bool), np.arange(1, len(frame) + 1)
    table.keep(complete(table, every, has_more, f"{where}, row", numbers))
    return table


def _factorized(column: pd.Series) -> tuple[np.ndarray, list]:
    if is_numeric_dtype(column):
        codes, values = pd.factorize(column)
        return codes, values.tolist()
    # Before 3.1, pandas takes texts for equal that differ only after a NUL.
    numbering, given = Numbering(), column.notna().to_numpy()
    codes = np.full(len(column), -1)
    codes[given] = numbering.codes(column[given].tolist())
    return codes, list(numbering)


def _as_id(value: object) -> str:
    if isinstance(value, float):
        # pandas turns a column of integers into floats when it has an empty row.
        if not value.is_integer() or abs(value) > 2**53:
            raise TypeError(f"{value!r} is not an id; keep the column as text or integers")
        value = int(value)
    if isinstance(value, bytes | tuple):
        raise TypeError(f"{value!r} is not an id; keep the column as text or integers")
    return str(value)
