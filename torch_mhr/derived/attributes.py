"""A column of a node table as numbers, as categories, or as free text."""

from collections import Counter
from collections.abc import Sequence
from unicodedata import normalize

import numpy as np
import pandas as pd

from torch_mhr.graph.features import SEPARATOR

_MISSING = ("", "na", "n/a", "nan", "null", "none", "-", "?", r"\n")  # among numbers
_AMOUNT = r"^([$€£¥]?) ?([-+]?\.?\d(?:[\d.,' ]*\d)?(?:[eE][-+]?\d+)?) ?(\D{0,8})$"
_NEARLY_ALL = 0.95
_MOST_RANGES, _MOST_CODES = 32, 256
_MOST_VALUES = 16  # of one cell
_PROSE_WORDS = 5


def _as_python_writes(texts: pd.Series) -> pd.Series:
    """Amounts without the column's commonest unit, and without marks between thousands."""
    parts = texts.str.extract(_AMOUNT)
    unit = parts[0] + "|" + parts[2]
    amounts = parts[1].where(unit == next(iter(unit.mode()), None)).fillna("")
    amounts = amounts.str.replace(r"[ ']", "", regex=True)
    commas = amounts[amounts.str.contains(",", regex=False)]
    if commas.str.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?").all():
        return amounts.str.replace(",", "", regex=False)
    return amounts.str.replace(r"\.(?=\d{3}(?!\d))", "", regex=True).str.replace(",", ".")


def as_numbers(cells: Sequence[str]) -> np.ndarray:
    """Each cell's number or ISO date, in years; NaN if it is neither."""
    first = (normalize("NFKC", cell.partition(SEPARATOR)[0]).strip() for cell in cells)
    texts = pd.Series([text.replace("\u2212", "-") for text in first], dtype=object)
    numbers = pd.to_numeric(texts, errors="coerce")
    if (numbers.isna() & texts.str.contains(r"\d")).any():
        numbers = pd.to_numeric(_as_python_writes(texts), errors="coerce")
    numbers = numbers.to_numpy(dtype=float, copy=True)
    if (dated := texts.str.match(r"\d{4}-\d\d").to_numpy(dtype=bool)).any():
        dates = pd.to_datetime(texts[dated], format="ISO8601", errors="coerce", utc=True)
        numbers[dated] = dates.dt.year + (dates.dt.day_of_year - 1) / 366
    return np.where(np.isfinite(numbers), numbers, np.nan)


def is_numeric(cells: Sequence[str]) -> bool:
    """Whether a column holds amounts. A few whole numbers that all recur may be codes instead."""
    given = [cell for cell in cells if cell.strip().casefold() not in _MISSING]
    numbers = as_numbers(given) if given else np.zeros(0)
    numbers = numbers[~np.isnan(numbers)]
    distinct = len(np.unique(numbers))
    codes = (numbers % 1 == 0).all() and distinct <= min(_MOST_CODES, len(numbers) / 8)
    return len(numbers) > _NEARLY_ALL * len(given) and not codes


def is_prose(cells: Sequence[str]) -> bool:
    given = [cell for cell in cells if cell]
    wordy = sum(len(cell.partition(SEPARATOR)[0].split()) for cell in given)
    return wordy > _PROSE_WORDS * len(given) and 2 * len(set(given)) > len(given)


def cuts_of(cells: Sequence[str]) -> list[float]:
    """The numbers at which ranges of about equally many entities begin, but for the first."""
    numbers = as_numbers(cells)
    numbers = numbers[~np.isnan(numbers)]
    ranges = int(np.clip(np.sqrt(len(numbers)) / 2, 2, _MOST_RANGES))
    return np.unique(np.quantile(numbers, np.arange(1, ranges) / ranges, method="higher")).tolist()


def values(cells: Sequence[str], cuts: list[float] | None) -> tuple[list[tuple[str, ...]], dict]:
    """Each entity's values as keys, and what each key that several have is shown as.

    With `cuts` a value is a range of numbers. Otherwise it is a category, in any letter case.
    """
    if cuts is not None:
        numbers = as_numbers(cells)
        given, part = ~np.isnan(numbers), np.searchsorted(cuts, numbers, side="right")
        ends = pd.Series(numbers)[given].groupby(part[given]).agg(["idxmin", "idxmax"])
        shown = {
            str(key): " to ".join(dict.fromkeys(cells[at].partition(SEPARATOR)[0] for at in own))
            for key, *own in ends.itertuples()
        }
        return [(str(key),) * has for key, has in zip(part, given.tolist(), strict=True)], shown
    shown, parsed = {}, {}
    for cell in dict.fromkeys(cells):
        own = [value.strip() for value in cell.split(SEPARATOR)[:_MOST_VALUES] if value.strip()]
        # pandas turns a column of whole numbers into floats when it has a gap.
        own = [v.removesuffix(".0") if v.removesuffix(".0").isdecimal() else v for v in own]
        parsed[cell] = tuple(dict.fromkeys(value.casefold() for value in own))
        for value in own:
            shown.setdefault(value.casefold(), value)
    keys = [parsed[cell] for cell in cells]
    uses = Counter(key for own in keys for key in own)
    return keys, {key: label for key, label in shown.items() if uses[key] > 1}
