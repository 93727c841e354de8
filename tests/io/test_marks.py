"""A row that is marked false is never a fact."""

import pytest

from tests.io.helpers import as_text, false_named, named, write
from torch_mhr.data import inspect_kg, load_kg
from torch_mhr.errors import InputError

FACTS, FALSE = [("a", "r", "b"), ("b", "r", "c")], ("a", "r", "c")
HEADER = ("head", "relation", "tail")


def marked(path, column, true, false):
    rows = [(*row, true) for row in FACTS] + [(*FALSE, false)]
    return write(path, [(*HEADER, column)] * bool(column) + rows)


@pytest.mark.parametrize("columns", [None, "1,2,3"])
@pytest.mark.parametrize(
    ("column", "true", "false"),
    [
        ("negated", "False", "TRUE"),
        ("is_negative", 0, 1),
        ("qualifier", "contributes_to", "NOT|enables"),
        ("status", "", "Not"),
        ("Label", "1.0", "-1.0"),
        ("valid", "1E+00", "0E+00"),
        ("status", "asserted", "negated"),
        (None, 1, "\u22121"),
        ("truth", "unsure", "no"),
        ("confidence", 1, 0),
        (None, "+1", -1),
        (None, "true", "false"),
    ],
)
def test_marks(tmp_path, columns, column, true, false):
    data = load_kg(marked(tmp_path / "a.tsv", column, true, false), columns=columns)
    assert (named(data), false_named(data)) == (FACTS, [FALSE])


@pytest.mark.parametrize(("column", "other"), [("weight", 0.5), ("label", 2), ("directed", 1)])
def test_other_zeros_are_not_marks(tmp_path, caplog, column, other):
    path = marked(tmp_path / "a.tsv", column, other, 0)
    assert named(load_kg(path)) == [*FACTS, FALSE]
    assert ("call it 'truth'" in caplog.text) == (column == "directed")
    assert inspect_kg(path)["files"][0]["columns"]["attribute 1"] == column


def test_a_mark_far_down_and_a_label_beside_pairs(tmp_path):
    rows = [(i, i + 1, 1) for i in range(5000)]
    data = load_kg(write(tmp_path / "r.tsv", [("source", "target", "label"), *rows, (0, 2, 0)]))
    assert (data.num_edges, false_named(data)) == (5000, [("0", "r", "2")])


def test_false_rows_add_no_names_and_undo_no_fact(tmp_path):
    write(tmp_path / "train.txt", FACTS)
    write(tmp_path / "valid_neg.txt", [FALSE, ("a", "r", "new"), ("a", "s", "b"), FACTS[0]])
    data = load_kg(tmp_path)
    assert (data.node_names, data.relation_names, named(data)) == (list("abc"), ["r"], FACTS)
    assert (false_named(data), data.false_split.tolist()) == ([FALSE], [1])
    assert inspect_kg(data)["files"][1]["notes"] == [
        "4 rows are false: 1 kept as negatives; 2 dropped, as no fact has one of their names; "
        "1 dropped, as another row states them"
    ]
    assert false_named(load_kg(data, test=[("c", "r", "d")])) == [FALSE]
    assert false_named(load_kg(data, val=[("c", "r", "d")])) == []


def test_a_graph_of_false_rows_is_refused(tmp_path):
    with pytest.raises(InputError, match="every row is marked false"):
        load_kg(marked(tmp_path / "a.tsv", "label", 0, 0))


def test_a_comma_in_a_name_is_no_qualifier(tmp_path):
    path = write(tmp_path / "a.csv", as_text([*FACTS, ("c", "r", "Washington, D.C.")], ","))
    with pytest.raises(InputError, match="line 3: unexpected text"):
        load_kg(path, columns="1,2,3")
