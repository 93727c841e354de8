"""Opens files, and turns their text into lines and cells."""

import csv
import gzip
import io
import operator
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice, repeat
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import numpy as np

from torch_mhr.errors import InputError

MAX_LINE = 100_000
BLOCK = 1 << 20
ROWS_AT_ONCE = 4000
# Graphs shrink to a thirtieth or so; gzip can reach a thousandth.
MAX_EXPANSION, ALWAYS_EXPANDED = 200, 8 << 20


class Rows(NamedTuple):
    """The cells of many rows end to end, each row's width, and the line on which it starts."""

    cells: list[str]
    widths: np.ndarray
    lines: np.ndarray


def file_kind(path: Path) -> str:
    """The lower-case extension under any ``.gz``, such as ``".csv"``."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def file_stem(path: Path) -> str:
    return Path(re.sub(r"(?i)\.gz$", "", path.name)).stem


class _BoundedGzip(gzip.GzipFile):
    def read(self, size: int | None = -1) -> bytes:
        return self._checked(super().read(size))

    def read1(self, size: int = -1) -> bytes:
        return self._checked(super().read1(size))

    def _checked(self, content: bytes) -> bytes:
        if self.tell() > ALWAYS_EXPANDED + MAX_EXPANSION * cast(IO, self.fileobj).tell():
            raise OSError(
                f"it expands to over {MAX_EXPANSION} times its size; if that is right, unpack it"
            )
        return content


@contextmanager
def opened(path: Path, mode: str, **options: Any) -> Iterator[IO[Any]]:
    """Open a plain or gzipped file; failures while it is open become errors that name it."""
    opener: Any = _BoundedGzip if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as file:
            yield file if mode == "rb" else io.TextIOWrapper(file, **options)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', '') or error}") from None


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    """The lines of a text file, without their endings or a byte-order mark."""
    return chain.from_iterable(_blocks(path, encoding))


def _blocks(path: Path, encoding: str) -> Iterator[list[str]]:
    done = 0
    try:
        with opened(path, "rt", encoding=encoding) as file:
            while block := file.read(BLOCK) + file.readline(MAX_LINE + 1):
                if "\0" in block:
                    raise _not_text(path, encoding, done + block.count("\n", 0, block.index("\0")))
                lines = block.removeprefix("\ufeff").removesuffix("\n").split("\n")
                if len(longest := max(lines, key=len)) > MAX_LINE:
                    raise InputError(
                        f"{path}, line {done + lines.index(longest) + 1}: "
                        f"longer than the limit of {MAX_LINE:,} characters"
                    )
                done += len(lines)
                yield lines
    except LookupError:
        raise InputError(f"encoding {encoding!r} is not the name of a text encoding") from None
    except UnicodeDecodeError as error:
        raise _not_text(path, encoding, _lines_before_error(path, encoding)) from error
    except UnicodeError as error:
        raise _not_text(path, encoding, 0) from error


def _lines_before_error(path: Path, encoding: str) -> int:
    with opened(path, "rt", encoding=encoding, errors="replace") as file:
        return next((number for number, line in enumerate(file) if "\ufffd" in line), 0)


def _not_text(path: Path, encoding: str, lines_before: int) -> InputError:
    return InputError(
        f"{path}, line {lines_before + 1}: not {encoding} text; save it as UTF-8, or name its "
        "encoding with --encoding (such as cp1252 or utf-16)"
    )


def cell_reader(lines: Iterator[str] | list[str], separator: str, strict: bool = True) -> Any:
    """A ``csv.reader``. Between tabs a quote is part of the name; see ``table._unquoted``."""
    quoting: Any = csv.QUOTE_NONE if separator == "\t" else csv.QUOTE_MINIMAL
    return csv.reader(
        lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=strict
    )


def read_rows(path: Path, encoding: str, separator: str, skip: int) -> Iterator[Rows]:
    """The rows after the first ``skip`` lines, in batches."""
    lines = islice(read_lines(path, encoding), skip, None)
    if separator == "\t":
        return _tab_rows(lines, skip)
    return _quoted_rows(lines, skip, separator, path)


def _tab_rows(lines: Iterator[str], done: int) -> Iterator[Rows]:
    while batch := list(islice(lines, ROWS_AT_ONCE)):
        widths = np.fromiter(map(str.count, batch, repeat("\t")), np.int64, len(batch)) + 1
        yield Rows("\t".join(batch).split("\t"), widths, done + 1 + np.arange(len(batch)))
        done += len(batch)


def _quoted_rows(lines: Iterator[str], skip: int, separator: str, path: Path) -> Iterator[Rows]:
    # With its ending, a line break inside quotes stays visible in the cell.
    reader = cell_reader(map(operator.add, lines, repeat("\n")), separator)
    while True:
        start = skip + reader.line_num + 1
        cells: list[str] = []
        widths: list[int] = []
        try:
            _fill(reader, cells, widths)
        except csv.Error as error:
            line = start + len(widths) + "".join(cells).count("\n")
            raise InputError(
                f"{path}, line {line}: a quote is left open or is followed by more text "
                f'({error}); put the whole value in quotes and double each " inside'
            ) from None
        if not widths:
            return
        sizes, numbers = np.array(widths), start + np.arange(len(widths))
        if skip + reader.line_num != numbers[-1]:
            breaks = np.cumsum([0, *(cell.count("\n") for cell in cells)])
            numbers += breaks[sizes.cumsum() - sizes]
        yield Rows(cells, sizes, numbers)


def _fill(reader: Iterator[list[str]], cells: list[str], widths: list[int]) -> None:
    """Flatten a batch of rows a few at a time: many live lists would wake the garbage collector."""
    while len(widths) < ROWS_AT_ONCE:
        rows: list[list[str]] = []
        try:
            rows.extend(islice(reader, 200))
        finally:
            widths.extend(map(len, rows))
            cells.extend(chain.from_iterable(rows))
        if not rows:
            return
