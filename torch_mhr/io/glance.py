"""Tells from the top of a file in a folder what it holds, so that no triples are passed over."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from torch_geometric.data import Data

from torch_mhr.errors import InputError
from torch_mhr.io.columns import TRIPLES, is_node_header, match_header
from torch_mhr.io.edges import read_edges
from torch_mhr.io.frames import JSON_LINES, PARQUET, UNREADABLE, first_rows, read_frame
from torch_mhr.io.layout import ReadOptions, find_header, sample_rows
from torch_mhr.io.marks import are_fractions
from torch_mhr.io.merge import are_stated, located
from torch_mhr.io.rdf import RDF_FORMATS
from torch_mhr.io.text import file_kind, file_stem, opened

GLANCE = 1 << 16  # characters
PROSE = ("readme", "license", "licence")


class Glance(NamedTuple):
    rows: list[list[str]]
    is_sure: bool = False  # by its format or header, it holds edges
    is_nodes: bool = False
    is_prose: bool = False
    is_spaced: bool = False

    def is_edges(self, entities: Collection[str] = (), relations: Collection[str] = ()) -> bool:
        """Whether it looks like edges, on its own or by sharing names with a graph."""
        if self.is_sure or self.is_nodes or not self.rows:
            return self.is_sure
        if len(self.rows) == 1 and all(map(str.isdecimal, self.rows[0])):
            return False  # the graph's counts
        width, count = Counter(map(len, self.rows)).most_common(1)[0]
        # Any sentence has spaces, so between them nearly every row must agree.
        if width < 2 or count <= (0.8 if self.is_spaced else 0.5) * (len(self.rows) - 1):
            return False
        rows = [row for row in self.rows if len(row) == width]
        linked = sum(
            sum(cell in entities or (width > 2 and cell in relations) for cell in set(row[:5])) > 1
            for row in rows
        )
        if 3 * linked > len(rows) or width != 3:
            return 3 * linked > len(rows)
        columns = [set(column) for column in zip(*rows[len(rows) > 1 :], strict=True)]
        repeats = min(map(len, columns)) < len(rows) - 1
        return (repeats or len(rows) < 10) and not any(map(are_fractions, columns))


def glance(path: Path, options: ReadOptions) -> Glance:
    kind = file_kind(path)
    if kind in (*UNREADABLE, ".md") or file_stem(path).lower() in PROSE or not path.is_file():
        return Glance([], is_prose=True)
    if kind in RDF_FORMATS:
        return Glance([], is_sure=True)
    try:
        if kind in (*PARQUET, *JSON_LINES):
            frame = read_frame(path, options.encoding)
            top = [str(cell) for cell in frame.columns]
            has_ends = match_header(top, TRIPLES, None) is not None
            return Glance(first_rows(frame), has_ends, is_node_header(top))
        # Leniently, or a file in another encoding would not show what it is.
        with opened(path, "rt", encoding=options.encoding, errors="ignore") as file:
            lines = file.read(GLANCE).replace("\0", "").removeprefix("\ufeff").split("\n")
        separator, rows = sample_rows(
            lines, path, TRIPLES, ReadOptions(separator=options.separator)
        )
    except (InputError, LookupError, UnicodeError):
        return Glance([], is_sure=kind in (".tsv", ".csv", *PARQUET))
    has_ends = find_header(rows, TRIPLES, ReadOptions())[1] is not None
    cells = [[row.cells[at].strip('"') for at in row.filled] for row in rows if not row.is_comment]
    is_nodes = not has_ends and bool(cells) and is_node_header(cells[0])
    return Glance(cells, has_ends and separator != " ", is_nodes, is_spaced=separator == " ")


def why_left(path: Path, data: Data, options: ReadOptions) -> str:
    """Why a file beside the graph's need not be read; an error if it holds other triples."""
    if path.is_dir():
        return "a folder"
    if file_kind(path) in UNREADABLE:
        return "its format is not read"
    names = (set(getattr(data, key, ())) for key in ("node_names", "relation_names"))
    if not glance(path, options).is_edges(*names):
        return "it does not look like triples"
    try:
        only = data.relation_names[0] if data.num_relations == 1 else file_stem(path)
        part = read_edges(path, str(path), "train", options, only)
        new = int((~are_stated(data, *located(data, [part.graph]))).sum())
        if new == 0 and not part.false:
            return "its triples all lie in the splits"
        found = f"holds {new:,} triples that no split has" if new else "holds rows marked false"
    except InputError:
        found = "looks like triples"
    raise InputError(
        f"{path} {found}, and its name does not say what it is for. Move it out of the folder; "
        "or pass it as one more DATA if it holds training facts, or as --valid or --test; "
        "or call it valid_neg or test_neg if its triples are false"
    )
