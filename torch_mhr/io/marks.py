"""Columns that say whether a row is true."""

import re
from collections.abc import Collection

from torch_mhr.io.columns import word

YES = {"1", "true", "t", "yes", "y", "positive", "pos", "correct"}
NO = {"0", "-1", "false", "f", "no", "n", "negative", "neg", "incorrect", "wrong"}
DENIALS = {"not", "negated", "refuted"}  # these need no header to be understood
TRUTH_WORDS = {
    *("label", "truth", "true", "groundtruth", "gold", "correct", "valid", "positive", "fact"),
    *("holds", "exists", "verdict", "class", "target", "y", "sign", "polarity", "value"),
    *("weight", "score", "confidence", "probability", "status", "outcome", "assertion"),
}
NEGATION_WORDS = {"negated", "negation", "negative", "neg", "false", "not", "refuted", "incorrect"}
NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?")


def _plain(value: str) -> str:
    text = value.strip(' "').lower().partition("|")[0].replace("\u2212", "-")
    return f"{float(text.replace(',', '.')):g}" if NUMBER.fullmatch(text) else text


def polarity(header: str) -> bool | None:
    """Whether a yes under this header means that the row is true; None if it does not say."""
    name = re.sub(r"^is|(?<=.)(flag|label|value)$", "", word(header))
    return True if name in TRUTH_WORDS else False if name in NEGATION_WORDS else None


def is_mark(value: str) -> bool:
    plain = _plain(value)
    return not plain or plain in YES or plain in NO or plain in DENIALS


def false_marks(values: Collection[str], yes_is_true: bool | None) -> set[str]:
    """Those of a column's distinct ``values`` that mark a row as false."""
    plain = {value: _plain(value) for value in values}
    false = DENIALS | (set() if yes_is_true is None else NO if yes_is_true else YES)
    if any(NUMBER.fullmatch(text) and not is_mark(text) for text in plain.values()):
        false -= {"1", "0", "-1"}  # among other numbers, these are amounts
    return {value for value, text in plain.items() if text in false}


def are_fractions(values: Collection[str]) -> bool:
    """Whether values are measurements: numbers, and not all of them whole."""
    return all(map(NUMBER.fullmatch, values)) and not all(
        value.lstrip("+-").isdecimal() for value in values
    )
