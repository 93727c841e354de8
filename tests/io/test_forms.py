"""Random graphs, written in every form, read back the same or are refused."""

import json
import random
import re

import numpy as np
import pandas as pd
import pytest

from tests.io.helpers import as_text, false_named, named, write
from torch_mhr.data import load_kg
from torch_mhr.errors import InputError

STYLES = ["n{}", "{:05d}", "Ort {} é", "GO:{}"]


def draw(seed, relations=None):
    """Distinct facts, and false triples over the same names."""
    rng = random.Random(seed)
    style, size = rng.choice(STYLES), rng.choice([12, 30, 80])
    entities = [style.format(i + 10) for i in range(size)]
    kinds = [f"rel_{i}" for i in range(relations or rng.randint(2, 4))]
    # Half of the graphs lead from one kind of entity to another.
    heads, tails = (entities[::2], entities[1::2]) if seed % 2 else (entities, entities)
    every = [(h, r, t) for h in heads for r in kinds for t in tails]
    rows = rng.sample(every, min(len(every), rng.choice([3, 4, 8]) * size))
    facts, rest = rows[5:], rows[:5]
    known = {name for row in facts for name in row}
    return facts, [row for row in rest if set(row) <= known]


def table(name, header, row, separator="\t", top=""):
    def save(folder, facts, false):
        rows = [row(*triple, True) for triple in facts] + [row(*triple, False) for triple in false]
        return write(folder / name, top + as_text([header] * bool(header) + rows, separator))

    return save


def libkge(folder, facts, _):
    ids = [sorted({row[at] for row in facts for at in ats}) for ats in ((0, 2), (1,))]
    write(folder / "entity_ids.del", list(enumerate(ids[0])))
    write(folder / "relation_ids.del", list(enumerate(ids[1])))
    rows = [(ids[0].index(h), ids[1].index(r), ids[0].index(t)) for h, r, t in facts]
    write(folder / "train_sample.del", rows[:9])
    return write(folder / "train.del", rows).parent


def json_lines(folder, facts, false):
    rows = [{"o": t, "p": r, "s": h, "negated": (h, r, t) in false} for h, r, t in facts + false]
    return write(folder / "a.jsonl", "\n".join(map(json.dumps, rows)))


def parquet(folder, facts, false):
    frame = pd.DataFrame(facts + false, columns=["src", "edge_type", "dst"])
    frame.assign(is_true=frame.index < len(facts)).to_parquet(folder / "a.parquet")
    return folder / "a.parquet"


def by_relation(header):
    def save(folder, facts, _):
        return [
            write(folder / f"{kind}.tsv", header + [(h, t) for h, r, t in facts if r == kind])
            for kind in sorted({row[1] for row in facts})
        ]

    return save


def in_pieces(folder, facts, _):
    swapped = [("tail", "relation", "head"), *(row[::-1] for row in facts[9:])]
    return [write(folder / "a.tsv", facts[:9]), write(folder / "b.csv", as_text(swapped, ","))]


FACTS_ONLY = {
    "plain": table("a.tsv", None, lambda h, r, t, _: (h, r, t)),
    "gephi": table(
        "a.csv",
        ("Source", "Target", "Type", "Id", "Label", "Weight"),
        lambda h, r, t, _: (h, t, "Directed", h + r + t, r, 1.0),
        ",",
    ),
    "neo4j": table("a.csv", ("a:START_ID", ":TYPE", "b:END_ID"), lambda *row: row[:3], ","),
    "libkge": libkge,
    "edge lists": by_relation([]),
    "edge lists with headers": by_relation([("from", "to")]),
    "pieces": in_pieces,
    "array": lambda folder, facts, _: np.array(facts),
    "list": lambda folder, facts, _: facts,
    "dicts": lambda folder, facts, _: [{"tail": t, "head": h, "rel": r} for h, r, t in facts],
}
WITH_FALSE = {
    "kgx": table(
        "a.tsv",
        ("id", "relation", "subject", "predicate", "object", "negated"),
        lambda h, r, t, true: (h + t, "RO:1", h, r, t, "" if true else "True"),
    ),
    "sssom": table(
        "a.sssom.tsv",
        ("subject_id", "subject_label", "predicate_id", "predicate_modifier", "object_id"),
        lambda h, r, t, true: (h, f"The {h}", r, "" if true else "Not", t),
        top="#curie_map:\n" + "#  GO: urn:go\n" * 300,
    ),
    "signed": table("a.txt", None, lambda h, r, t, true: (h, r, t, 1 if true else -1)),
    "labelled": table(
        "a.csv", ("h", "r", "t", "label"), lambda *row: (*row[:3], row[3] * 1.0), ";"
    ),
    "json lines": json_lines,
    "parquet": parquet,
}
# These are refused, and the first advice given must lead to the graph.
MISLEADING = {
    "head, tail, relation": table("a.tsv", None, lambda h, r, t, _: (h, t, r)),
    "relation first": table("a.tsv", None, lambda h, r, t, _: (r, h, t)),
    "unknown header": table("a.tsv", ("wer", "wie", "wen"), lambda *row: row[:3]),
    "unknown relation word": table("a.tsv", ("from", "to", "verb"), lambda h, r, t, _: (h, t, r)),
    "constant relation": table(
        "a.tsv", ("from", "to", "type", "label"), lambda h, r, t, _: (h, t, "edge", r)
    ),
    "a relation a row": table(
        "a.tsv", ("from", "to", "edge", "type"), lambda h, r, t, _: (h, t, h + r + t, r)
    ),
}
SEEDS = range(12)


@pytest.mark.parametrize("form", [*FACTS_ONLY, *WITH_FALSE])
def test_supported_forms_read_back_the_same(tmp_path, form):
    refused = 0
    for seed in SEEDS:
        facts, false = draw(seed)
        false = false if form in WITH_FALSE else []
        folder = tmp_path / str(seed)
        folder.mkdir()
        source = (FACTS_ONLY | WITH_FALSE)[form](folder, facts, false)
        try:
            data = load_kg(source)
        except InputError:
            refused += 1
            continue
        assert (sorted(named(data)), false_named(data)) == (sorted(facts), false), seed
        assert set(data.node_names) == {name for row in facts for name in row[::2]}
    assert refused <= 1


def following_advice(source):
    """The graph after doing what the refusal says first."""
    with pytest.raises(InputError) as refusal:
        load_kg(source)
    columns, header = re.search(r"--columns (\S+)|--(header)", str(refusal.value)).groups()
    return load_kg(source, columns=columns, header=bool(header) or None)


@pytest.mark.parametrize("form", MISLEADING)
def test_advice_leads_to_the_graph(tmp_path, form):
    for seed in SEEDS:
        facts, _ = draw(seed, relations=2)
        assert named(following_advice(MISLEADING[form](tmp_path, facts, []))) == facts, seed


@pytest.mark.parametrize("weight", [lambda i: f"0.{i + 1}", lambda i: i % 5 + 1, lambda i: 7 * i])
def test_advice_on_weights_leads_to_one_relation(tmp_path, weight):
    facts, _ = draw(0, relations=1)
    rows = [(f"u{h}", f"i{t}", weight(i)) for i, (h, _, t) in enumerate(facts)]
    data = following_advice(write(tmp_path / "rel_0.tsv", rows))
    assert named(data) == [(f"u{h}", r, f"i{t}") for h, r, t in facts]


def test_advice_on_weights_under_an_unknown_header(tmp_path):
    facts = [(f"P{h}", r, f"P{t}") for h, r, t in draw(1, relations=1)[0]]
    rows = [(h, t, 150 + i) for i, (h, _, t) in enumerate(facts)]
    path = write(tmp_path / "rel_0.txt", [("protein1", "protein2", "combined"), *rows])
    with pytest.raises(InputError, match="pass --columns 1,-,2 --header if"):
        load_kg(path)
    assert named(load_kg(path, columns="1,-,2", header=True)) == facts


def test_a_relation_may_be_called_directed(tmp_path):
    rows = [(f"p{i}", "directed", f"f{i}") for i in range(300)] + [("p0", "wrote", "f1")]
    path = write(tmp_path / "a.csv", [("from", "rel", "to", "label"), *((*r, "x") for r in rows)])
    assert named(load_kg(path)) == rows
    assert named(following_advice(write(path, [("from", "type", "to"), *rows]))) == rows


def test_advice_keeps_types_and_marks(tmp_path):
    header = ("x_id", "x_type", "y_id", "y_type", "verb", "label")
    rows = [(1, "gene", 1, "drug", "binds", 1), (1, "gene", 2, "drug", "blocks", 1)]
    path = write(tmp_path / "a.tsv", [header, *rows, (1, "gene", 1, "drug", "blocks", 0)])
    data = following_advice(path)
    assert named(data) == [("1", "binds", "1"), ("1", "blocks", "2")] and data.num_nodes == 3
    assert false_named(data) == [("1", "blocks", "1")]


def test_no_option_is_advised_that_would_misread_another_file(tmp_path):
    facts, _ = draw(0)
    right = write(tmp_path / "a.tsv", facts)
    for rows, advice in (
        ([(h, t, r) for h, r, t in facts], "give each a header"),
        ([("wer", "wie", "wen"), *facts], "delete it"),
    ):
        with pytest.raises(InputError, match=advice) as refusal:
            load_kg([right, write(tmp_path / "b.tsv", rows)])
        assert "--" not in str(refusal.value)


def test_a_few_entities_may_have_many_relations():
    rows = [(who, f"trait{i}", f"{who}'s {i}") for who in ("Ann", "Bo", "Cy") for i in range(12)]
    assert named(load_kg(rows)) == rows


def test_lists_of_names_are_not_graphs(tmp_path):
    rows = [(f"Q{i}", f"Name {i}", f"kind{i % 3}") for i in range(30)]
    with pytest.raises(InputError, match="--names"):
        load_kg(write(tmp_path / "a.tsv", [row[:2] for row in rows]))
    with pytest.raises(InputError, match="--nodes"):
        load_kg(write(tmp_path / "a.tsv", rows))
