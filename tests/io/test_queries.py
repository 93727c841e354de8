"""Queries are read by the header rules of graphs."""

import pandas as pd
import pytest

from tests.io.helpers import write
from torch_mhr.errors import InputError
from torch_mhr.io.files import frame_queries, read_queries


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


@pytest.mark.parametrize(
    ("name", "content", "rows"),
    [
        ("a.csv", "Tail,Predicate\nb,r\n", [("?", "r", "b")]),
        ("a.csv", "object,relation,predicate,subject,label\nb,RO:1,r,a,0\n", [("a", "r", "b")]),
        ("a.csv", ":START_ID(A),:END_ID(B),:TYPE\n1,?,r\n", [("A:1", "r", "?")]),
        ("a.csv", "Source,Target,Type,Label\na,b,Directed,r\n", [("a", "r", "b")]),
        ("a.tsv", "start\ttype\t?\n", [("start", "type", "?")]),
        ("a.jsonl", '{"relation": "r", "head": 7}', [("7", "r", "?")]),
    ],
)
def test_files_of_queries(tmp_path, name, content, rows):
    assert read_queries(write(tmp_path / name, content)) == rows


def test_a_frame_of_unknown_columns_is_refused():
    with pytest.raises(InputError, match="head, relation and tail"):
        frame_queries(pd.DataFrame([list("abcd")]))
