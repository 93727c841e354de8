"""Queries are read by the header rules of graphs."""

import pandas as pd
import pytest

from torch_mhr.errors import InputError
from torch_mhr.io.files import frame_queries


@pytest.mark.parametrize(
    ("columns", "rows"),
    [
        ({"Object": ["b"], "Subject": ["a"], "Predicate": ["r"], "note": [1]}, [("a", "r", "b")]),
        ({"drug": ["a"], "effect": ["r"], "disease": ["?"]}, [("a", "r", "?")]),
        ({"relation": ["r"], "tail": ["b"]}, [(None, "r", "b")]),
        ({"source": ["a"], "rel": ["r"], "source_type": ["gene"]}, [(("gene", "a"), "r", None)]),
        ({"head": [1, None], "relation": [0, 0], "tail": [None, 2]}, [(1, 0, None), (None, 0, 2)]),
        (
            {"x_id": [1], "x_type": ["gene"], "relation": ["r"], "y_id": ["?"], "y_type": ["drug"]},
            [(("gene", 1), "r", "?")],
        ),
    ],
)
def test_frames_of_queries(columns, rows):
    found = frame_queries(pd.DataFrame(columns))
    assert repr(found) == repr(rows)


def test_a_frame_of_unknown_columns_is_refused():
    with pytest.raises(InputError, match="head, relation and tail"):
        frame_queries(pd.DataFrame([list("abcd")]))
